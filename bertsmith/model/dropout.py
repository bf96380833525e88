"""Stateless dropout: a mask is a hash of a key and each element's place.

A resumed run therefore drops the same elements. XLA also fuses the few integer operations into the
loop that uses them, where it would write a general generator's bits to memory first.
"""

import tensorflow as tf

from bertsmith.model.execution import current_execution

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


def next_key() -> tf.Tensor:
    """The key of the next call site."""
    execution = current_execution()
    if execution.dropout_key is None:
        return tf.random.uniform([], tf.int32.min, tf.int32.max, tf.int32)
    execution.dropout_calls += 1
    return fold_in(execution.dropout_key, execution.dropout_calls)


def keyed_dropout(inputs: tf.Tensor, rate: float, key: tf.Tensor) -> tf.Tensor:
    if not rate:
        return inputs
    shape = tf.shape(inputs)
    rows = tf.reshape(tf.range(tf.reduce_prod(shape[:-1])), tf.concat([shape[:-1], [1]], 0))
    bits = _scramble(fold_in(key, 0, rows) + fold_in(key, 1, tf.range(shape[-1])))
    kept = bits >= tf.int32.min + int(rate * 2**32)
    return inputs * (tf.cast(kept, inputs.dtype) * (1 / (1 - rate)))


def dropout(input_tensor: tf.Tensor, dropout_prob: float | None) -> tf.Tensor:
    """Zeroes a share `dropout_prob` of the elements, and scales the others to keep the mean."""
    return keyed_dropout(input_tensor, dropout_prob, next_key()) if dropout_prob else input_tensor
