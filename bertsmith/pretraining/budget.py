"""A run's steps, warm-up and peak rate. They are fixed at the first start, so that a resume is exact."""

import dataclasses
import logging
import math
from collections.abc import Callable, Mapping
from typing import Any

from bertsmith.estimator.rehearsal import Rehearsal
from bertsmith.pretraining.inputs import Inputs
from bertsmith.pretraining.options import BUDGETS, WARMUPS, PretrainOptions

logger = logging.getLogger(__name__)

_SHARE_FOR_STEPS = 0.97  # The rest is for saving checkpoints, which a rehearsal does not time.
_IN_STEPS = ("num_train_steps", "num_warmup_steps")


@dataclasses.dataclass(frozen=True)
class Budget:
    steps: int
    warmup_steps: int
    learning_rate: float
    asked: dict[str, float]  # The options that those came from, for the run's settings.


@dataclasses.dataclass(frozen=True)
class Pace:
    """What a run's parts take, in seconds."""

    start: float
    step: float
    evaluation: float
    steps_between_evaluations: int

    @classmethod
    def of(cls, options: PretrainOptions, rehearsal: Rehearsal, eval_batches: int) -> "Pace":
        period = options.eval_every_steps or options.save_checkpoints_steps
        evaluation = rehearsal.eval_batch_seconds * eval_batches
        return cls(rehearsal.start_seconds, rehearsal.step_seconds, evaluation, period)

    @property
    def each_step(self) -> float:
        """With its share of evaluating and saving."""
        return (self.step + self.evaluation / self.steps_between_evaluations) / _SHARE_FOR_STEPS

    def seconds_for(self, steps: int) -> float:
        """With an evaluation at the start and one at the end."""
        return self.start + 2 * self.evaluation + steps * self.each_step


def choose_budget(
    options: PretrainOptions,
    inputs: Inputs,
    steps_per_epoch: float,
    steps_in_hours: Callable[[float], int],
    share: Callable[[], float],
) -> Budget:
    """`share` is that of the recipe's rate and length. Both functions measure, so they are called at need."""
    recipe, saved, records = inputs.recipe, inputs.saved, inputs.records
    length, warmup = (_asked(options, names, saved) for names in (BUDGETS, WARMUPS))
    if options.num_train_steps:
        steps = options.num_train_steps
    elif "num_train_steps" in saved and length.items() <= saved.items():
        steps = saved["num_train_steps"]
    elif epochs := length.get("num_train_epochs"):
        steps = math.ceil(epochs * steps_per_epoch)
    elif (hours := length.get("train_hours")) and "train_hours" in saved:
        steps = math.ceil(saved["num_train_steps"] * hours / saved["train_hours"])
    elif hours:
        steps = steps_in_hours(hours)
    else:
        steps = recipe.usual_steps(steps_per_epoch / records.passes, share())

    # The same share of a longer run is not warmed up again.
    if "num_warmup_steps" in saved and warmup.items() <= saved.items():
        warmup_steps = saved["num_warmup_steps"]
    elif "warmup_proportion" in warmup:
        warmup_steps = int(steps * warmup["warmup_proportion"])
    else:
        warmup_steps = int(warmup.get("num_warmup_steps", recipe.warmup_steps(steps)))
    if (rate := recipe.learning_rate) is None:
        rate = recipe.usual_rate(inputs.config, options.train_batch_size * records.max_seq_length, share())
    asked = {name: value for name, value in (length | warmup).items() if name not in _IN_STEPS}
    return Budget(steps, warmup_steps, rate, asked)


def _asked(options: PretrainOptions, names: tuple[str, ...], saved: Mapping[str, Any]) -> dict[str, float]:
    """The one of `names` that is given, or else the one that the run was planned by."""
    given = {name: value for name, value in options.given().items() if name in names}
    return given or {name: saved[name] for name in names if name in saved and name not in _IN_STEPS}


def fit_to_time(hours: float, pace: Pace, seconds_gone: float, steps_done: int) -> int:
    """`seconds_gone` went into measuring the pace, and into any earlier steps."""
    seconds, overhead = 3600 * hours, seconds_gone + pace.seconds_for(0)
    if overhead > 0.75 * seconds and not steps_done:
        logger.warning(
            f"--train_hours is {hours:g}, and measuring, starting and evaluating take {overhead / 3600:.2g}. "
            "The steps get a quarter of the time anyway."
        )
        overhead = 0.75 * seconds
    return max(steps_done + int(max(seconds - overhead, 0) / pace.each_step), 1)
