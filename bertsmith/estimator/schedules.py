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
