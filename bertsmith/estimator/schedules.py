"""The learning rate as a function of the step."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

_LARGEST_JUMP = 1.1


@dataclasses.dataclass(frozen=True)
class Schedule(abc.ABC):
    """A run that was made longer warms up again, from `rewarm_share` of the rate to all of it."""

    learning_rate: float
    num_train_steps: int
    num_warmup_steps: int
    rewarm_start: int | None = None
    rewarm_end: int | None = None
    rewarm_share: float | None = None

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        if self.rewarm_start is None or self.rewarm_end is None or self.rewarm_share is None:
            return self._rate(step)
        left = tf.cast(tf.maximum(self.rewarm_end - step, 0), tf.float32)
        held_back = (1 - self.rewarm_share) * left / (self.rewarm_end - self.rewarm_start)
        return self._rate(step) * tf.where(step < self.rewarm_start, 1.0, 1 - held_back)

    @abc.abstractmethod
    def _rate(self, step: tf.Tensor) -> tf.Tensor: ...

    def continuing(self, saved: Mapping[str, Any], step: int) -> "Schedule":
        """This schedule for a run that resumes at `step`, and whose settings have the fields of its last."""
        stored: dict[str, Any] = {field.name: saved.get(field.name) for field in dataclasses.fields(Schedule)}
        rewarming = {name: value for name, value in stored.items() if name.startswith("rewarm_")}
        if None in (stored[name] for name in stored.keys() - rewarming):
            return self
        before = (WarmupStableDecay if "decay_start" in saved else LinearSchedule)(**stored)
        last, now = (float(each(tf.constant(step - 1, tf.int64))) for each in (before, self))
        if self.num_train_steps <= max(before.num_train_steps, step) or now <= _LARGEST_JUMP * last:
            return dataclasses.replace(self, **rewarming)
        left = self.num_train_steps - step
        steps = max(min(self.num_warmup_steps, left // 3), left // 20, 1)
        return dataclasses.replace(self, rewarm_start=step, rewarm_end=step + steps, rewarm_share=last / now)


@dataclasses.dataclass(frozen=True)
class LinearSchedule(Schedule):
    """A line from `learning_rate` at step 0 to zero at the last step; during warm-up, a rising one."""

    def _rate(self, step: tf.Tensor) -> tf.Tensor:
        step = tf.cast(step, tf.float32)
        rising, falling = step / max(self.num_warmup_steps, 1), tf.maximum(1 - step / self.num_train_steps, 0)
        return self.learning_rate * tf.where(step < self.num_warmup_steps, rising, falling)


@dataclasses.dataclass(frozen=True)
class WarmupStableDecay(Schedule):
    """Warm-up, a constant rate, and a line to zero over the last fifth of the steps.

    Up to `decay_start` the rate does not depend on the run's length, so a longer run can go on from there.
    """

    decay_start: int = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "decay_start", self.num_train_steps - self.num_train_steps // 5)

    def _rate(self, step: tf.Tensor) -> tf.Tensor:
        rising = tf.cast(step, tf.float32) / max(self.num_warmup_steps, 1)
        left = tf.cast(tf.maximum(self.num_train_steps - step, 0), tf.float32)
        falling = left / max(self.num_train_steps - self.decay_start, 1)
        stable = self.learning_rate * tf.where(step < self.num_warmup_steps, rising, 1.0)
        return stable * tf.where(step < self.decay_start, 1.0, falling)


SCHEDULES: dict[str, type] = {"linear": LinearSchedule, "wsd": WarmupStableDecay}
