"""How a model is computed, as opposed to what it computes: precision, dropout's key, recomputation.

The Estimator sets these around `model_fn`, so that `BertModel` keeps the original's arguments.
"""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator

import tensorflow as tf


@dataclasses.dataclass
class Execution:
    dtype: tf.DType = tf.float32  # Of matrix products and activations. Weights stay float32.
    recompute_activations: bool = False
    dropout_key: tf.Tensor | None = None  # An int32 scalar. Without one, dropout is not repeatable.
    dropout_calls: int = 0


_current: contextvars.ContextVar[Execution] = contextvars.ContextVar("execution")


def current_execution() -> Execution:
    return _current.get(Execution())


@contextlib.contextmanager
def executing(execution: Execution) -> Iterator[None]:
    token = _current.set(execution)
    try:
        yield
    finally:
        _current.reset(token)
