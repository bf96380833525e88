"""Stateless dropout: a mask is a hash of a key and each element's place.

A resumed run therefore drops the same elements. XLA also fuses the few integer operations into the
loop that uses them, where it would write a general generator's bits to memory first.
"""

import math

import tensorflow as tf

from bertsmith.execution.keys import as_unsigned, next_key, scramble
from bertsmith.model.layers import get_shape_list


def keyed_dropout(inputs: tf.Tensor, rate: float, key: tf.Tensor, rows: tf.Tensor | None = None) -> tf.Tensor:
    """Drops a share `rate` of the elements. Which ones is a function of the key and of their places.

    Where the inputs are part of a larger tensor, `rows` [..., 1] has their rows' numbers in that tensor.
    """
    if not rate:
        return inputs
    *leading, width = get_shape_list(inputs)
    if rows is None:
        rows = tf.reshape(tf.range(math.prod(leading)), [*leading, 1])
    rows = as_unsigned(rows)
    columns = as_unsigned(tf.range(width))
    key = as_unsigned(key)
    random_bits = scramble(scramble(rows + key) + scramble(columns + scramble(key)))
    is_kept = random_bits >= int(rate * 2**32)
    return tf.where(is_kept, inputs * (1 / (1 - rate)), 0)


def dropout(input_tensor: tf.Tensor, dropout_prob: float | tf.Tensor | None) -> tf.Tensor:
    """Zeroes a share `dropout_prob` of the elements, and scales the others to keep the mean."""
    inputs = tf.convert_to_tensor(input_tensor)
    if tf.is_tensor(dropout_prob) and not tf.executing_eagerly():
        # A TensorFlow 1 script may feed the rate through a placeholder.
        return tf.nn.experimental.stateless_dropout(inputs, dropout_prob, [next_key(), 0])
    if not dropout_prob:
        return inputs
    return keyed_dropout(inputs, dropout_prob, next_key())
