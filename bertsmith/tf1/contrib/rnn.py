"""What `tf.contrib.rnn` had beside the cells, which TensorFlow has kept."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

__all__ = ["stack_bidirectional_dynamic_rnn"]

v1 = tf.compat.v1


def stack_bidirectional_dynamic_rnn(
    cells_fw: Sequence[Any],
    cells_bw: Sequence[Any],
    inputs: tf.Tensor,
    initial_states_fw: Sequence[Any] | None = None,
    initial_states_bw: Sequence[Any] | None = None,
    dtype: tf.DType | None = None,
    sequence_length: tf.Tensor | None = None,
    *,
    scope: Any = None,
    **loop_options: Any,
) -> tuple[tf.Tensor, tuple, tuple]:
    """Each layer reads both directions of the one below. Returns the outputs, and each direction's states."""
    unset = [None] * len(cells_fw)
    states = []
    layers = zip(cells_fw, cells_bw, initial_states_fw or unset, initial_states_bw or unset, strict=True)
    with v1.variable_scope(scope or "stack_bidirectional_rnn"):
        for index, (forward, backward, *first_states) in enumerate(layers):
            with v1.variable_scope(f"cell_{index}"):
                outputs, last_states = v1.nn.bidirectional_dynamic_rnn(
                    forward, backward, inputs, sequence_length, *first_states, dtype, **loop_options
                )
                inputs = tf.concat(outputs, 2)
            states.append(last_states)
    forward_states, backward_states = zip(*states, strict=True)
    return inputs, forward_states, backward_states
