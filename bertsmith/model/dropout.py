"""Stateless dropout: a mask is a hash of a key and each element's place.

A resumed run therefore drops the same elements. XLA also fuses the few integer operations into the
loop that uses them, where it would write a general generator's bits to memory first.
"""

import math

import tensorflow as tf

from bertsmith.execution.keys import as_unsigned, next_key, scramble
from bertsmith.model.layers import get_shape_list


def keyed_dropout(inputs: tf.Tensor, rate: float, key: tf.Tensor, rows: tf.Tensor | None = None) -> tf.Tensor:
    """Where the inputs are part of a larger tensor, `rows` [..., 1] has their rows' numbers in that."""
    if not rate:
        return inputs
    *leading, width = get_shape_list(inputs)
    rows = as_unsigned(tf.reshape(tf.range(math.prod(leading)), [*leading, 1]) if rows is None else rows)
    columns, key = as_unsigned(tf.range(width)), as_unsigned(key)
    bits = scramble(scramble(rows + key) + scramble(columns + scramble(key)))
    return tf.where(bits >= int(rate * 2**32), inputs * (1 / (1 - rate)), 0)


def dropout(input_tensor: tf.Tensor, dropout_prob: float | tf.Tensor | None) -> tf.Tensor:
    """Zeroes a share `dropout_prob` of the elements, and scales the others to keep the mean."""
    inputs = tf.convert_to_tensor(input_tensor)
    if tf.is_tensor(dropout_prob) and not tf.executing_eagerly():  # As a session's script feeds it.
        return tf.nn.experimental.stateless_dropout(inputs, dropout_prob, [next_key(), 0])
    return keyed_dropout(inputs, dropout_prob, next_key()) if dropout_prob else inputs
