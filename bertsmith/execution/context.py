"""How a model is computed, as opposed to what it computes: precision, dropout's key, recomputation.

The Estimator sets these around `model_fn`, so that `BertModel` keeps the original's arguments.
"""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator

import tensorflow as tf

LONG = 256  # Attention on rows with more tokens than this runs in blocks.


@dataclasses.dataclass
class Execution:
    """How the model that is being built is computed."""

    dtype: tf.DType = tf.float32  # Matrix products and activations have this type. Weights stay float32.
    recompute_activations: bool = False
    dropout_key: tf.Tensor | None = None  # This is an int32 scalar. Without one, dropout is not repeatable.
    is_training: bool = False
    in_blocks: bool = False  # Attention runs in blocks of queries, since rows may be longer than LONG.
    dropout_calls: int = 0  # This counts the calls so far, so that each gets a key of its own.


_current: contextvars.ContextVar[Execution] = contextvars.ContextVar("execution")


def has_long_rows(batch: object) -> bool:
    """Returns whether any of a batch's tensors, or of their specs, is known to have rows longer than LONG."""
    lengths = [tensor.shape[1] for tensor in tf.nest.flatten(batch) if len(tensor.shape) > 1]
    return any(length is not None and length > LONG for length in lengths)


def current_execution() -> Execution:
    """Returns the innermost `executing` one, or else the defaults."""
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
    """Computes the models that are built inside it in this way."""
    token = _current.set(execution)
    try:
        yield
    finally:
        _current.reset(token)
