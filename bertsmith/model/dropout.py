"""Stateless dropout: a mask is a hash of a key and each element's place.

A resumed run therefore drops the same elements. XLA also fuses the few integer operations into the
loop that uses them, where it would write a general generator's bits to memory first.
"""

import math

import tensorflow as tf

from bertsmith.model.execution import current_execution
from bertsmith.model.layers import get_shape_list

# Odd multipliers with good avalanche, from MurmurHash3's finaliser.
_MULTIPLIERS = (0x85EBCA6B, 0xC2B2AE35)


def _unsigned(numbers: tf.Tensor | int) -> tf.Tensor:
    """Outside XLA, a GPU does arithmetic on int32 in the host's memory, and on uint32 in its own."""
    return tf.bitcast(tf.cast(numbers, tf.int32), tf.uint32)


def _scramble(bits: tf.Tensor) -> tf.Tensor:
    """A permutation of uint32 whose high bits depend on every bit of the input."""
    bits *= _MULTIPLIERS[0]
    return (bits ^ tf.bitwise.right_shift(bits, 16)) * _MULTIPLIERS[1]


def fold_in(key: tf.Tensor | int, *numbers: tf.Tensor | int) -> tf.Tensor:
    """A key that is unrelated to `key` and to that of any other numbers."""
    bits = _unsigned(key)
    for number in numbers:
        bits = _scramble(_scramble(bits + 1) ^ _unsigned(number))
    return tf.bitcast(bits, tf.int32)


def site_key(key: tf.Tensor | int, site: int) -> tf.Tensor:
    """Multiples of the golden ratio stay far apart, which is all that `keyed_dropout` asks of its keys."""
    return key + (site * 0x9E3779B9 % 2**32 - 2**31)


def next_key() -> tf.Tensor:
    """The key of the next call site. Its own sites 0 to 3 are free for the caller to use."""
    execution = current_execution()
    if execution.dropout_key is None:
        return tf.random.uniform([], tf.int32.min, tf.int32.max, tf.int32)
    execution.dropout_calls += 1
    return site_key(tf.cast(execution.dropout_key, tf.int32), 4 * execution.dropout_calls)


def keyed_dropout(inputs: tf.Tensor, rate: float, key: tf.Tensor, rows: tf.Tensor | None = None) -> tf.Tensor:
    """Where the inputs are part of a larger tensor, `rows` [..., 1] has their rows' numbers in that."""
    if not rate:
        return inputs
    *leading, width = get_shape_list(inputs)
    rows = _unsigned(tf.reshape(tf.range(math.prod(leading)), [*leading, 1]) if rows is None else rows)
    columns, key = _unsigned(tf.range(width)), _unsigned(key)
    bits = _scramble(_scramble(rows + key) + _scramble(columns + _scramble(key)))
    return tf.where(bits >= int(rate * 2**32), inputs * (1 / (1 - rate)), 0)


def dropout(input_tensor: tf.Tensor, dropout_prob: float | tf.Tensor | None) -> tf.Tensor:
    """Zeroes a share `dropout_prob` of the elements, and scales the others to keep the mean."""
    inputs = tf.convert_to_tensor(input_tensor)
    if tf.is_tensor(dropout_prob) and not tf.executing_eagerly():  # As a session's script feeds it.
        return tf.nn.experimental.stateless_dropout(inputs, dropout_prob, [next_key(), 0])
    return keyed_dropout(inputs, dropout_prob, next_key()) if dropout_prob else inputs
