"""A run's plan: everything that was decided about the run, with no choice left open.

Each command resolves its options into a plan once. The plan is then printed, stored in `run.json`, compared
with the stored one when the run resumes, and carried out. A field that has a flag's name holds that flag's
value. Data and weights are known by their digests.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from bertsmith.estimator.bfloat16 import Precision
from bertsmith.estimator.config import RunConfig
from bertsmith.options import PathList

RANDOM_WEIGHTS = "random"


def bookkeeping(default: Any) -> Any:
    """Declares a field that is not compared when a run resumes.

    Either the result does not depend on it, or something that follows from it is compared in its place:
    the digest of a file, or the steps of a number of epochs.
    """
    return dataclasses.field(default=default, metadata={"affects_result": False})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Origin:
    """The weights from which the run took its first step."""

    init_checkpoint: str | None = None
    first_weights: str | None = None  # This is a digest, RANDOM_WEIGHTS, or None if it was not recorded.


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataFacts:
    """What the run trains on and is evaluated on."""

    train_data: str
    train_rows: int = bookkeeping(0)
    max_seq_length: int = 0
    eval_data: str | None = None
    eval_sample: int | None = bookkeeping(None)  # An evaluation reads this many records, or all if None.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """How the run trains. The defaults here are those of a new run, and each command adds its own fields."""

    # A run cannot go on with another value of these fields, even if it is unfinished.
    FIXED: ClassVar[tuple[str, ...]] = ()

    train_batch_size: int = 32
    random_seed: int = RunConfig.random_seed
    precision: Precision = "bfloat16"  # It gives way to float32 on hardware that lacks it.
    freeze: str | None = None
    # The original's Adam has no bias correction, which makes a short run's first steps too large.
    optimizer: str = "adamw"
    weight_decay_rate: float = 0.01
    beta_1: float = 0.9
    beta_2: float = 0.999
    max_gradient_norm: float = 1.0

    eval_file: PathList | None = bookkeeping(None)
    eval_batch_size: int = bookkeeping(8)
    gradient_accumulation_steps: int = bookkeeping(RunConfig.gradient_accumulation_steps)
    recompute_activations: bool = bookkeeping(RunConfig.recompute_activations)
    save_checkpoints_steps: int = bookkeeping(RunConfig.save_checkpoints_steps)
    keep_checkpoint_max: int = bookkeeping(RunConfig.keep_checkpoint_max)
    save_summary_steps: int = bookkeeping(RunConfig.save_summary_steps)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SchedulePlan:
    """The run's length, its learning rate at each step, and when it is evaluated."""

    schedule: str = "linear"
    learning_rate: float
    learning_rate_chosen_by: str | None = bookkeeping(None)  # It is None unless pretrain chose the rate.
    num_train_steps: int
    num_warmup_steps: int
    early_stopping_patience: int | None = None
    eval_every_steps: int | None = bookkeeping(None)

    # Each of these is set only if the numbers of steps were worked out from it.
    num_train_epochs: float | None = bookkeeping(None)
    train_hours: float | None = bookkeeping(None)
    warmup_proportion: float | None = bookkeeping(None)

    # A run that was made longer warms up a second time. See `estimator.schedules.Schedule`.
    rewarm_start: int = bookkeeping(0)
    rewarm_end: int = bookkeeping(0)
    rewarm_share: float = bookkeeping(1.0)


SettingsT = TypeVar("SettingsT", bound=Settings)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan(Generic[SettingsT]):
    origin: Origin
    data: DataFacts
    settings: SettingsT
    schedule: SchedulePlan
    # A stored plan from an earlier release may lack some fields.
    # They have their defaults, and are named here.
    unrecorded: frozenset[str] = frozenset()

    @staticmethod
    def from_dict(values: Mapping[str, Any], settings_class: type[SettingsT]) -> "Plan[SettingsT]":
        """Reads what `to_dict` gave. Raises a ValueError if a value has the wrong type or is missing."""
        plan = Plan(
            origin=msgspec.convert(values, Origin),
            data=msgspec.convert(values, DataFacts),
            settings=msgspec.convert(values, settings_class),
            schedule=msgspec.convert(values, SchedulePlan),
        )
        return dataclasses.replace(plan, unrecorded=frozenset(plan.to_dict().keys() - values.keys()))

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields of all four parts in one flat dictionary, as `run.json` holds them."""
        return {field.name: value for field, value in self._fields_and_values()}

    def values_that_affect_result(self) -> dict[str, Any]:
        """Returns the recorded fields that a resumed run is compared by. The origin is compared apart."""
        origin_names = vars(self.origin).keys()
        return {
            field.name: value
            for field, value in self._fields_and_values()
            if field.metadata.get("affects_result", True)
            and field.name not in origin_names
            and field.name not in self.unrecorded
        }

    def _fields_and_values(self) -> Iterator[tuple[dataclasses.Field, Any]]:
        for part in (self.origin, self.data, self.settings, self.schedule):
            for field in dataclasses.fields(part):
                yield field, getattr(part, field.name)
