"""Keys for stateless dropout. A key is an int32 that is a hash of the seed, the step and the call site."""

import tensorflow as tf

from bertsmith.execution.context import current_execution

# These odd multipliers are those of MurmurHash3's finaliser, and spread a change of one bit over all bits.
_MULTIPLIERS = (0x85EBCA6B, 0xC2B2AE35)
_GOLDEN_RATIO = 0x9E3779B9
_SITES_OF_A_CALL = 4


def as_unsigned(numbers: tf.Tensor | int) -> tf.Tensor:
    """Returns uint32. Outside XLA, a GPU does arithmetic on int32 in the host's memory."""
    return tf.bitcast(tf.cast(numbers, tf.int32), tf.uint32)


def scramble(bits: tf.Tensor) -> tf.Tensor:
    """Applies a permutation of uint32 whose high bits depend on every bit of the input."""
    bits *= _MULTIPLIERS[0]
    return (bits ^ tf.bitwise.right_shift(bits, 16)) * _MULTIPLIERS[1]


def fold_in(key: tf.Tensor | int, *numbers: tf.Tensor | int) -> tf.Tensor:
    """Returns a key that is unrelated to `key` and to the key of any other numbers."""
    bits = as_unsigned(key)
    for number in numbers:
        bits = scramble(scramble(bits + 1) ^ as_unsigned(number))
    return tf.bitcast(bits, tf.int32)


def site_key(key: tf.Tensor | int, site: int) -> tf.Tensor:
    """Returns the key of a numbered call site.

    Multiples of the golden ratio stay far apart, which is all that dropout asks of its keys.
    """
    return key + (site * _GOLDEN_RATIO % 2**32 - 2**31)


def next_key() -> tf.Tensor:
    """Returns the key of the next call of dropout. Its own sites 0 to 3 are free for the caller to use."""
    execution = current_execution()
    if execution.dropout_key is None:
        return tf.random.uniform([], tf.int32.min, tf.int32.max, tf.int32)
    execution.dropout_calls += 1
    return site_key(tf.cast(execution.dropout_key, tf.int32), _SITES_OF_A_CALL * execution.dropout_calls)
