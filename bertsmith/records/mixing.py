"""Takes rows from several streams by turns, so that each has its share of every stretch of a run."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from bertsmith.records.sets import LEAST_SHARE


class Mixture:
    """A pattern of turns that repeats. In it, each stream's turns are evenly spaced."""

    def __init__(self, shares: Sequence[float]) -> None:
        self._turns = np.rint(np.array(shares) / LEAST_SHARE).astype(np.int64)
        times = np.concatenate([(np.arange(count) + 0.5) / count for count in self._turns])
        self._pattern = np.repeat(np.arange(len(shares)), self._turns)[np.argsort(times, kind="stable")]

    def taken_before(self, row: int) -> list[int]:
        """How many of the rows before `row` each stream has given."""
        rounds, rest = divmod(row, len(self._pattern))
        return (rounds * self._turns + np.bincount(self._pattern[:rest], minlength=len(self._turns))).tolist()

    def rows(self, streams: Sequence[tf.data.Dataset], first_row: int) -> tf.data.Dataset:
        """The rows from `first_row` on. Each stream must begin at its place in `taken_before(first_row)`."""
        turns = tf.data.Dataset.from_tensor_slices(np.roll(self._pattern, -(first_row % len(self._pattern))))
        return tf.data.Dataset.choose_from_datasets(list(streams), turns.repeat())
