"""Stateless dropout: a mask is a hash of a key and each element's place.

A resumed run therefore drops the same elements. XLA also fuses the few integer operations into the
loop that uses them, where it would write a general generator's bits to memory first.
"""

import math

import tensorflow as tf

from bertsmith.model.execution import current_execution
from bertsmith.model.layers import get_shape_list

# Odd multipliers with good avalanche, from MurmurHash3's finaliser, as signed 32-bit numbers.
_MULTIPLIERS = (0x85EBCA6B - 2**32, 0xC2B2AE35 - 2**32)


def _scramble(bits: tf.Tensor) -> tf.Tensor:
    """A permutation of int32 whose high bits depend on every bit of the input."""
    bits *= _MULTIPLIERS[0]
    return (bits ^ (tf.bitwise.right_shift(bits, 16) & 0xFFFF)) * _MULTIPLIERS[1]


def fold_in(key: tf.Tensor | int, *numbers: tf.Tensor | int) -> tf.Tensor:
    """A key that is unrelated to `key` and to that of any other numbers."""
    for number in numbers:
        key = _scramble(_scramble(tf.cast(key, tf.int32) + 1) ^ tf.cast(number, tf.int32))
    return key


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


def keyed_dropout(inputs: tf.Tensor, rate: float, key: tf.Tensor) -> tf.Tensor:
    if not rate:
        return inputs
    *leading, width = get_shape_list(inputs)
    rows = tf.reshape(tf.range(math.prod(leading)), [*leading, 1])
    bits = _scramble(_scramble(rows + key) + _scramble(tf.range(width) + _scramble(key)))
    kept = bits >= tf.int32.min + int(rate * 2**32)
    return inputs * (tf.cast(kept, inputs.dtype) * (1 / (1 - rate)))


def dropout(input_tensor: tf.Tensor, dropout_prob: float | None) -> tf.Tensor:
    """Zeroes a share `dropout_prob` of the elements, and scales the others to keep the mean."""
    inputs = tf.convert_to_tensor(input_tensor)
    return keyed_dropout(inputs, dropout_prob, next_key()) if dropout_prob else inputs
