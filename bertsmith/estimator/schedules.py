"""The learning rate as a function of the step."""

import abc
import dataclasses
from collections.abc import Callable

import tensorflow as tf

LearningRate = Callable[[tf.Tensor], tf.Tensor]  # It is a function of the step.

_LARGEST_JUMP = 1.1


@dataclasses.dataclass(frozen=True)
class Schedule(abc.ABC):
    """A learning rate that depends on the step.

    A run that was made longer warms up again. From step `rewarm_start` to step `rewarm_end`, it gets a share
    of the schedule's rate that rises from `rewarm_share` to 1.
    """

    learning_rate: float
    num_train_steps: int
    num_warmup_steps: int
    rewarm_start: int = 0
    rewarm_end: int = 0
    rewarm_share: float = 1.0

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        steps = self.rewarm_end - self.rewarm_start
        if not steps:
            return self._rate(step)
        left = tf.clip_by_value(tf.cast(self.rewarm_end - step, tf.float32), 0, steps)
        return self._rate(step) * (1 - (1 - self.rewarm_share) * left / steps)

    @abc.abstractmethod
    def _rate(self, step: tf.Tensor) -> tf.Tensor: ...

    @property
    def decay_start(self) -> int:
        """The last step whose rate does not depend on the run's length. A longer run can go on from it."""
        return 0

    def continuing(self, before: "Schedule", step: int) -> "Schedule":
        """Returns this schedule, fitted to a run that has followed `before` up to `step`."""
        previous_step = tf.constant(step - 1, tf.int64)
        old_rate = float(before(previous_step))
        new_rate = float(self(previous_step))
        is_longer = self.num_train_steps > max(before.num_train_steps, step)
        if not (is_longer and new_rate > _LARGEST_JUMP * old_rate):
            return dataclasses.replace(
                self,
                rewarm_start=before.rewarm_start,
                rewarm_end=before.rewarm_end,
                rewarm_share=before.rewarm_share,
            )
        # The second warm-up is as long as the first, but between a twentieth and a third of the steps left.
        steps_left = self.num_train_steps - step
        warmup_steps = max(min(self.num_warmup_steps, steps_left // 3), steps_left // 20, 1)
        return dataclasses.replace(
            self, rewarm_start=step, rewarm_end=step + warmup_steps, rewarm_share=old_rate / new_rate
        )


@dataclasses.dataclass(frozen=True)
class LinearSchedule(Schedule):
    """The original's schedule. After warm-up, it joins a line from the peak at step 0 to zero at the end."""

    def _rate(self, step: tf.Tensor) -> tf.Tensor:
        step = tf.cast(step, tf.float32)
        rising = step / max(self.num_warmup_steps, 1)
        falling = tf.maximum(1 - step / self.num_train_steps, 0)
        return self.learning_rate * tf.where(step < self.num_warmup_steps, rising, falling)


@dataclasses.dataclass(frozen=True)
class WarmupStableDecay(Schedule):
    """After warm-up the rate stays level, and it falls to zero over the last fifth of the steps."""

    @property
    def decay_start(self) -> int:
        return self.num_train_steps - self.num_train_steps // 5

    def _rate(self, step: tf.Tensor) -> tf.Tensor:
        rising = tf.cast(step, tf.float32) / max(self.num_warmup_steps, 1)
        left = tf.cast(tf.maximum(self.num_train_steps - step, 0), tf.float32)
        falling = left / max(self.num_train_steps - self.decay_start, 1)
        stable = self.learning_rate * tf.where(step < self.num_warmup_steps, rising, 1.0)
        return stable * tf.where(step < self.decay_start, 1.0, falling)


SCHEDULES: dict[str, type[Schedule]] = {"linear": LinearSchedule, "wsd": WarmupStableDecay}
