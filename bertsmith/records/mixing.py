"""Takes rows from several streams by turns, so that each has its share of every stretch of a run."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from bertsmith.records.sets import LEAST_SHARE


class Mixture:
    """A pattern of turns that repeats. In it, each stream's turns are evenly spaced."""

    def __init__(self, shares: Sequence[float]) -> None:
        self._turn_counts = np.rint(np.array(shares) / LEAST_SHARE).astype(np.int64)  # [streams]
        # Each turn gets a time between 0 and 1, and the pattern has the turns in the order of their times.
        streams = np.repeat(np.arange(len(shares)), self._turn_counts)  # [turns]
        times = np.concatenate([(np.arange(count) + 0.5) / count for count in self._turn_counts])  # [turns]
        self._pattern = streams[np.argsort(times, kind="stable")]

    def taken_before(self, row: int) -> list[int]:
        """Returns how many of the rows before `row` each stream has given."""
        whole_patterns, rest = divmod(row, len(self._pattern))
        turns_in_rest = np.bincount(self._pattern[:rest], minlength=len(self._turn_counts))
        return (whole_patterns * self._turn_counts + turns_in_rest).tolist()

    def rows(self, streams: Sequence[tf.data.Dataset], first_row: int) -> tf.data.Dataset:
        """Returns the rows from `first_row` on. The streams must begin at `taken_before(first_row)`."""
        pattern_from_first_row = np.roll(self._pattern, -(first_row % len(self._pattern)))
        turns = tf.data.Dataset.from_tensor_slices(pattern_from_first_row).repeat()
        return tf.data.Dataset.choose_from_datasets(list(streams), turns)
