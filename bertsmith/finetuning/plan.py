"""Settles what `finetune` does, with defaults for the task, the model's size and the amount of data."""

import dataclasses
import math
from typing import Any

from bertsmith.errors import BertsmithError
from bertsmith.finetuning.inputs import Inputs
from bertsmith.finetuning.options import FinetuneOptions, TrainingOptions
from bertsmith.runs.plan import Plan, incidental

_FEWEST_EPOCHS, _MOST_EPOCHS = 2, 20
_EPOCHS_FROM_GOOD_VECTORS = 5  # A head that is fitted to a sentence encoder has little left to learn.
_STUDENTS_STEPS = 3000  # A teacher's outputs are hard to overfit.
_TINY_WIDTH, _BASE_WIDTH = 128, 768
_HIGHEST_RATE, _HIGHEST_FOR_BASE = 2e-3, 5e-5  # The second is the top of the range that BERT's paper gives.
_FACTS = (
    *("init_checkpoint", "teacher", "head_start", "learning_rate", "train_batch_size", "num_train_epochs"),
    *("num_train_steps", "warmup_proportion", "random_seed", "freeze"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FinetunePlan(Plan):
    FIXED = ("train_data", "teacher_data", "head_start")

    head_start: str | None = None
    teacher: str | None = incidental(None)
    teacher_data: str | None = None  # A digest of its weights and its texts.
    # The original's Adam has no bias correction, which makes a short run's first steps too large.
    optimizer: str = "adamw"
    weight_decay_rate: float = 0.01
    beta_1: float = 0.9
    beta_2: float = 0.999
    max_gradient_norm: float = 1.0
    schedule: str = "linear"
    # How the files are read. The digests show whether that changes anything.
    input_encoding: str | None = incidental(None)
    column_names: str | None = incidental(None)
    repair_answers: bool = incidental(False)
    eval_share: float | None = incidental(None)
    unlabeled_file: str | None = incidental(None)

    def facts(self) -> dict[str, Any]:
        """For the model card."""
        return {name: value for name in _FACTS if (value := getattr(self, name)) is not None}


def make_plan(options: FinetuneOptions, inputs: Inputs, origin: dict[str, Any]) -> FinetunePlan:
    if options.early_stopping_patience and not inputs.held_out:
        raise BertsmithError("--early_stopping_patience needs an --eval_file. Give one, or a patience of 0.")
    steps = usual_steps(options, inputs)
    return FinetunePlan.of(
        options,
        **origin,
        train_data=inputs.training.digest,
        train_rows=inputs.training.epoch_size,
        max_seq_length=inputs.task.max_length,
        eval_data=inputs.held_out and inputs.held_out.digest,
        head_start=inputs.head_start,
        teacher=options.with_absolute_paths().get("teacher", options.teacher),
        teacher_data=inputs.teacher and inputs.teacher.digest,
        precision=options.precision or options.usual_precision,
        learning_rate=usual_rate(options, inputs) if options.learning_rate is None else options.learning_rate,
        num_train_epochs=_epochs(options, inputs),
        num_train_steps=steps,
        num_warmup_steps=int(steps * options.warmup_proportion),
        eval_every_steps=_steps_per_epoch(options, inputs),
        early_stopping_patience=options.early_stopping_patience or None,
    )


def usual_steps(options: TrainingOptions, inputs: Inputs) -> int:
    return math.ceil(_epochs(options, inputs) * _steps_per_epoch(options, inputs))


def usual_rate(options: TrainingOptions, inputs: Inputs) -> float:
    """A task's rate suits BERT-Tiny and its usual steps. Wider models and longer runs want a lower one."""
    task, width = inputs.task, inputs.task.config.hidden_size
    pace = min(max(math.sqrt(_enough_steps(inputs) / usual_steps(options, inputs)), 0.5), 2)
    if inputs.teacher:
        pace *= task.STUDENTS_PACE
    elif _has_good_vectors(inputs):
        pace = min(pace, 1) * task.PACE_FROM_GOOD_VECTORS
    highest = _HIGHEST_RATE if width < _BASE_WIDTH else _HIGHEST_FOR_BASE * _BASE_WIDTH / width
    return float(f"{min(task.LEARNING_RATE * _TINY_WIDTH / width * pace, highest):.2g}")


def _has_good_vectors(inputs: Inputs) -> bool:
    """Whether the task starts from a sentence encoder's own vectors."""
    reads_them = inputs.task.NAME == "embed" or (inputs.task.NAME, inputs.head_start) == ("classify", "mean")
    return bool(reads_them and inputs.start and not inputs.teacher and inputs.start.pools_mean)


def _enough_steps(inputs: Inputs) -> int:
    return _STUDENTS_STEPS if inputs.teacher else inputs.task.ENOUGH_STEPS


def _steps_per_epoch(options: TrainingOptions, inputs: Inputs) -> int:
    return math.ceil(inputs.training.epoch_size / options.train_batch_size)


def _epochs(options: TrainingOptions, inputs: Inputs) -> float:
    enough = math.ceil(_enough_steps(inputs) / _steps_per_epoch(options, inputs))
    most = _EPOCHS_FROM_GOOD_VECTORS if _has_good_vectors(inputs) else _MOST_EPOCHS
    return options.num_train_epochs or float(min(max(enough, _FEWEST_EPOCHS), most))
