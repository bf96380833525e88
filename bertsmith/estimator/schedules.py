"""The learning rate as a function of the step."""

import dataclasses

import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class LinearSchedule:
    """A line from `learning_rate` at step 0 to zero at the last step; during warm-up, a rising one."""

    learning_rate: float
    num_train_steps: int
    num_warmup_steps: int

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        step = tf.cast(step, tf.float32)
        rising, falling = step / max(self.num_warmup_steps, 1), tf.maximum(1 - step / self.num_train_steps, 0)
        return self.learning_rate * tf.where(step < self.num_warmup_steps, rising, falling)


@dataclasses.dataclass(frozen=True)
class WarmupStableDecay:
    """Warm-up, a constant rate, and a line to zero over the last fifth of the steps.

    Up to `decay_start` the rate does not depend on the run's length, so a longer run can go on from there.
    """

    learning_rate: float
    num_train_steps: int
    num_warmup_steps: int
    decay_start: int = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "decay_start", self.num_train_steps - self.num_train_steps // 5)

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        rising = tf.cast(step, tf.float32) / max(self.num_warmup_steps, 1)
        left = tf.cast(tf.maximum(self.num_train_steps - step, 0), tf.float32)
        falling = left / max(self.num_train_steps - self.decay_start, 1)
        stable = self.learning_rate * tf.where(step < self.num_warmup_steps, rising, 1.0)
        return stable * tf.where(step < self.decay_start, 1.0, falling)


SCHEDULES: dict[str, type] = {"linear": LinearSchedule, "wsd": WarmupStableDecay}
