"""How a model is computed, as opposed to what it computes: precision, dropout's key, recomputation.

The Estimator sets these around `model_fn`, so that `BertModel` keeps the original's arguments.
"""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator

import tensorflow as tf

LONG = 256  # Only on rows with more tokens than this does attention ever run in blocks.
# On an accelerator, inference takes whole attention up to this many scores for each head. With 16 heads, a
# layer then needs about 4 GB.
_MOST_SCORES_IN_INFERENCE = 2**25


@dataclasses.dataclass
class Execution:
    """How the model that is being built is computed."""

    dtype: tf.DType = tf.float32  # Matrix products and activations have this type. Weights stay float32.
    recompute_activations: bool = False
    dropout_key: tf.Tensor | None = None  # This is an int32 scalar. Without one, dropout is not repeatable.
    is_training: bool = False
    in_blocks: bool = False  # Attention runs in blocks of queries, and stores nothing of length × length.
    on_accelerator: bool = False
    dropout_calls: int = 0  # This counts the calls so far, so that each gets a key of its own.


_current: contextvars.ContextVar[Execution] = contextvars.ContextVar("execution")


def longest_row(batch: object) -> int:
    """Returns the longest second dimension that is known of a batch's tensors, or of their specs."""
    lengths = [tensor.shape[1] for tensor in tf.nest.flatten(batch) if len(tensor.shape) > 1]
    return max(filter(None, lengths), default=0)


def inference_needs_blocks(rows: int, length: int, *, on_accelerator: bool) -> bool:
    """Blocks make a CPU faster, since they fit its caches. On an accelerator they only save memory."""
    return length > LONG and (not on_accelerator or rows * length**2 > _MOST_SCORES_IN_INFERENCE)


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
