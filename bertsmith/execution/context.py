"""How a model is computed, as opposed to what it computes: precision, dropout's key, recomputation.

The Estimator sets these around `model_fn`, so that `BertModel` keeps the original's arguments.
"""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator

import tensorflow as tf

LONG = 256


@dataclasses.dataclass
class Execution:
    dtype: tf.DType = tf.float32  # Of matrix products and activations. Weights stay float32.
    recompute_activations: bool = False
    dropout_key: tf.Tensor | None = None  # An int32 scalar. Without one, dropout is not repeatable.
    is_training: bool = False
    in_blocks: bool = False  # For attention, where rows may be longer than LONG.
    dropout_calls: int = 0


_current: contextvars.ContextVar[Execution] = contextvars.ContextVar("execution")


def has_long_rows(batch: object) -> bool:
    """For tensors or their specs."""
    return any(len(x.shape) > 1 and (x.shape[1] or 0) > LONG for x in tf.nest.flatten(batch))


def current_execution() -> Execution:
    return _current.get(Execution())


@contextlib.contextmanager
def in_float32() -> Iterator[None]:
    """Computes a part of the model in float32, whatever the precision of the run."""
    execution = current_execution()  # It is changed in place, since a copy would count dropout's calls apart.
    dtype = execution.dtype
    execution.dtype = tf.float32
    try:
        yield
    finally:
        execution.dtype = dtype


@contextlib.contextmanager
def executing(execution: Execution) -> Iterator[None]:
    token = _current.set(execution)
    try:
        yield
    finally:
        _current.reset(token)
