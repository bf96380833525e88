"""The `optimization` of a script that has none. Where ours describes an update, this one makes the ops."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from bertsmith.estimator import optimizers
from bertsmith.tf1.bridge import as_train_op

__all__ = ["AdamWeightDecayOptimizer", "create_optimizer"]


def create_optimizer(
    loss: tf.Tensor, init_lr: float, num_train_steps: int, num_warmup_steps: int | None, use_tpu: bool = False
) -> tf.Operation:
    return as_train_op(optimizers.create_optimizer(loss, init_lr, num_train_steps, num_warmup_steps))


class AdamWeightDecayOptimizer(tf.compat.v1.train.Optimizer):
    """Takes the arguments of ours, and has `compute_gradients` and `minimize` from TensorFlow."""

    def __init__(self, *arguments: Any, **named: Any) -> None:
        self._ours = optimizers.AdamWeightDecayOptimizer(*arguments, **named)
        super().__init__(use_locking=False, name=self._ours.name)
        self.learning_rate = self._ours.learning_rate

    def apply_gradients(
        self, grads_and_vars: Iterable[tuple[Any, Any]], global_step: Any = None, name: str | None = None
    ) -> tf.Operation:
        return self._ours.apply_gradients(grads_and_vars, global_step, name)
