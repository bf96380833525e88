"""The learning rate as a function of the step."""

import abc
import dataclasses

import tensorflow as tf

_LARGEST_JUMP = 1.1


@dataclasses.dataclass(frozen=True)
class Schedule(abc.ABC):
    """A run that was made longer warms up again, from `rewarm_share` of the rate to all of it."""

    learning_rate: float
    num_train_steps: int
    num_warmup_steps: int
    rewarm_start: int = 0
    rewarm_end: int = 0
    rewarm_share: float = 1.0

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        if not (steps := self.rewarm_end - self.rewarm_start):
            return self._rate(step)
        left = tf.clip_by_value(tf.cast(self.rewarm_end - step, tf.float32), 0, steps)
        return self._rate(step) * (1 - (1 - self.rewarm_share) * left / steps)

    @abc.abstractmethod
    def _rate(self, step: tf.Tensor) -> tf.Tensor: ...

    @property
    def decay_start(self) -> int:
        """Up to this step the rate does not depend on the run's length, so a longer run can go on from it."""
        return 0

    def continuing(self, before: "Schedule", step: int) -> "Schedule":
        """This schedule, for a run that has followed `before` up to `step`."""
        last, now = (float(each(tf.constant(step - 1, tf.int64))) for each in (before, self))
        start, end, share = before.rewarm_start, before.rewarm_end, before.rewarm_share
        if self.num_train_steps > max(before.num_train_steps, step) and now > _LARGEST_JUMP * last:
            left = self.num_train_steps - step
            start, end, share = (
                step,
                step + max(min(self.num_warmup_steps, left // 3), left // 20, 1),
                last / now,
            )
        return dataclasses.replace(self, rewarm_start=start, rewarm_end=end, rewarm_share=share)


@dataclasses.dataclass(frozen=True)
class LinearSchedule(Schedule):
    """A line from `learning_rate` at step 0 to zero at the last step; during warm-up, a rising one."""

    def _rate(self, step: tf.Tensor) -> tf.Tensor:
        step = tf.cast(step, tf.float32)
        rising, falling = step / max(self.num_warmup_steps, 1), tf.maximum(1 - step / self.num_train_steps, 0)
        return self.learning_rate * tf.where(step < self.num_warmup_steps, rising, falling)


@dataclasses.dataclass(frozen=True)
class WarmupStableDecay(Schedule):
    """Warm-up, a constant rate, and a line to zero over the last fifth of the steps."""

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
