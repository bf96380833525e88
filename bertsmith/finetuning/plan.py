"""Resolves the options of `finetune` into its plan. Every function here is pure.

Each value is the flag's if that was given, or else that of the run which resumes, or else a default for the
task, the model's size and the amount of data. `resolve_settings` says which files to read and how, and
`resolve_schedule` needs the facts that reading them gives.
"""

import dataclasses
import math

from bertsmith.errors import BertsmithError
from bertsmith.finetuning.options import FinetuneOptions
from bertsmith.finetuning.settings import BATCH_SIZE_FOR_SEARCH, WARMUP_PROPORTION, FinetuneSettings
from bertsmith.options import given_or
from bertsmith.runs.options import resolve_shared_settings
from bertsmith.runs.plan import SchedulePlan
from bertsmith.runs.stored import StoredRun

StoredFinetuning = StoredRun[FinetuneSettings]

_FEWEST_EPOCHS = 2
_MOST_EPOCHS = 20
# A head that is fitted to a sentence encoder has little left to learn.
_MOST_EPOCHS_FROM_SENTENCE_VECTORS = 5
_ENOUGH_STEPS_FOR_A_STUDENT = 3000  # A teacher's outputs are hard to overfit.
_TINY_WIDTH = 128
_BASE_WIDTH = 768
_HIGHEST_RATE = 2e-3
_HIGHEST_RATE_FOR_BASE = 5e-5  # This is the top of the range that BERT's paper gives.


def resolve_settings(options: FinetuneOptions, stored: StoredFinetuning) -> FinetuneSettings:
    if stored.plan:
        fallback = stored.plan.settings
    elif options.task == "embed":
        fallback = FinetuneSettings(train_batch_size=BATCH_SIZE_FOR_SEARCH)
    else:
        fallback = FinetuneSettings()
    return dataclasses.replace(
        resolve_shared_settings(options, fallback),
        train_batch_size=given_or(options.train_batch_size, fallback.train_batch_size),
        head_start=given_or(options.head_start, fallback.head_start),
        eval_file=given_or(options.eval_file, fallback.eval_file),
        eval_share=given_or(options.eval_share, fallback.eval_share),
        eval_batch_size=given_or(options.eval_batch_size, fallback.eval_batch_size),
        corpus_file=given_or(options.corpus_file, fallback.corpus_file),
        query_file=given_or(options.query_file, fallback.query_file),
        teacher=given_or(options.teacher, fallback.teacher),
        unlabeled_file=given_or(options.unlabeled_file, fallback.unlabeled_file),
        input_encoding=given_or(options.input_encoding, fallback.input_encoding),
        column_names=given_or(options.column_names, fallback.column_names),
        repair_answers=given_or(options.repair_answers, fallback.repair_answers),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScheduleFacts:
    """What the schedule depends on, apart from the options and the stored run."""

    rows_per_epoch: int
    has_held_out: bool
    hidden_size: int
    is_student: bool
    starts_from_sentence_vectors: bool  # The task reads the very vectors that the model was trained to give.
    # These are the task's. Its learning rate suits BERT-Tiny, in a run of `enough_steps`.
    learning_rate: float
    enough_steps: int
    student_lr_multiplier: float
    sentence_vectors_lr_multiplier: float


def resolve_schedule(
    options: FinetuneOptions, stored: StoredFinetuning, settings: FinetuneSettings, facts: ScheduleFacts
) -> SchedulePlan:
    earlier = stored.plan.schedule if stored.plan else None
    epochs = options.num_train_epochs
    learning_rate = options.learning_rate
    warmup_proportion = options.warmup_proportion
    patience = options.early_stopping_patience
    if earlier:
        epochs = given_or(epochs, earlier.num_train_epochs)
        learning_rate = given_or(learning_rate, earlier.learning_rate)
        warmup_proportion = given_or(warmup_proportion, earlier.warmup_proportion)
        patience = given_or(patience, earlier.early_stopping_patience)
    if patience and not facts.has_held_out:
        raise BertsmithError("--early_stopping_patience needs an --eval_file. Give one, or a patience of 0.")

    steps_per_epoch = math.ceil(facts.rows_per_epoch / settings.train_batch_size)
    if epochs is None:
        epochs = default_epochs(facts, steps_per_epoch)
    steps = math.ceil(epochs * steps_per_epoch)
    if learning_rate is None:
        learning_rate = default_learning_rate(facts, steps)
    if warmup_proportion is None:
        warmup_proportion = WARMUP_PROPORTION
    return SchedulePlan(
        learning_rate=learning_rate,
        num_train_steps=steps,
        num_train_epochs=epochs,
        num_warmup_steps=int(steps * warmup_proportion),
        warmup_proportion=warmup_proportion,
        early_stopping_patience=patience or None,
        eval_every_steps=steps_per_epoch,
    )


def default_epochs(facts: ScheduleFacts, steps_per_epoch: int) -> float:
    """Returns the whole epochs that give the task enough steps, within bounds."""
    enough = math.ceil(_enough_steps(facts) / steps_per_epoch)
    most = _MOST_EPOCHS_FROM_SENTENCE_VECTORS if facts.starts_from_sentence_vectors else _MOST_EPOCHS
    return float(min(max(enough, _FEWEST_EPOCHS), most))


def default_learning_rate(facts: ScheduleFacts, steps: int) -> float:
    """Returns the task's rate, lowered for a wider model and for a longer run."""
    multiplier = math.sqrt(_enough_steps(facts) / steps)
    multiplier = min(max(multiplier, 0.5), 2)
    if facts.is_student:
        multiplier *= facts.student_lr_multiplier
    elif facts.starts_from_sentence_vectors:
        multiplier = min(multiplier, 1) * facts.sentence_vectors_lr_multiplier
    rate = facts.learning_rate * _TINY_WIDTH / facts.hidden_size * multiplier

    highest = _HIGHEST_RATE
    if facts.hidden_size >= _BASE_WIDTH:
        highest = _HIGHEST_RATE_FOR_BASE * _BASE_WIDTH / facts.hidden_size
    return float(f"{min(rate, highest):.2g}")


def _enough_steps(facts: ScheduleFacts) -> int:
    return _ENOUGH_STEPS_FOR_A_STUDENT if facts.is_student else facts.enough_steps
