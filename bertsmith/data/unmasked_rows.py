"""The form in which records wait on disk between pairing and masking.

A row is [CLS] A [SEP] B [SEP] and padding, L = max_seq_length cells in all. Three more cells follow: the
record's length, the column at which B starts, and whether B is random. A token's cell is its id and then its
bit for "continues a Chinese word".
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bertsmith.data.context import Job

_EXTRA_CELLS = 3
_BATCH_CELLS = 1 << 17


class Pairs(NamedTuple):
    """The segments of n records, as indices into an array of tokens. Without pairs, each B is empty."""

    a_start: np.ndarray
    a_length: np.ndarray
    b_start: np.ndarray
    b_length: np.ndarray
    is_random: np.ndarray


class UnpackedRows(NamedTuple):
    ids: np.ndarray  # [n, L]
    cells: np.ndarray  # [n, L]
    length: np.ndarray  # [n, 1]
    b_column: np.ndarray  # [n, 1]
    is_random: np.ndarray  # [n, 1]

    def continues_word(self) -> np.ndarray:
        """Returns [n, L]: whether each token continues a Chinese word."""
        return (self.cells & 1) != 0


def batch_size(job: Job) -> int:
    """Returns as many rows as keep a batch's arrays in the processor's cache."""
    return _BATCH_CELLS // job.settings.max_seq_length


def empty(job: Job, count: int) -> np.ndarray:
    """Returns an array for `count` rows."""
    return np.empty((count, job.settings.max_seq_length + _EXTRA_CELLS), _cell_type(job))


def _cell_type(job: Job) -> type:
    return np.uint16 if len(job.vocabulary) <= 1 << 15 else np.uint32


def unpack(rows: np.ndarray) -> UnpackedRows:
    cells = rows[:, :-_EXTRA_CELLS]
    length, b_column, is_random = np.split(rows[:, -_EXTRA_CELLS:], _EXTRA_CELLS, axis=1)
    return UnpackedRows(cells >> 1, cells, length, b_column, is_random)


class RowBuilder:
    """Makes rows of segments that lie in `token_arrays`, which are indexed as if they were joined."""

    def __init__(self, job: Job, token_arrays: list[np.ndarray]) -> None:
        self._job = job
        self._width = job.settings.max_seq_length
        # A margin at either end lets a window hang over. The shift drops the bit for "starts a sentence".
        margin = np.zeros(self._width, np.uint32)
        parts = [(tokens >> 1).astype(_cell_type(job)) for tokens in (margin, *token_arrays, margin)]
        self._windows = sliding_window_view(np.concatenate(parts), self._width)

    def build(self, pairs: Pairs) -> np.ndarray:
        """Returns [n, L + 3]."""
        width = self._width
        count = len(pairs.a_start)
        b_column = 1 + pairs.a_length + 1  # B follows [CLS], A and [SEP].
        length = b_column + pairs.b_length + (1 if self._job.settings.next_sentence_prediction else 0)
        rows = empty(self._job, count)
        rows[:, width:] = np.stack([length, b_column, pairs.is_random], axis=1)

        # Each segment is copied with its surroundings, as a window that has the segment in its columns.
        a_windows = self._windows[width + pairs.a_start - 1]  # [n, L]
        b_windows = self._windows[width + pairs.b_start - b_column]  # [n, L]
        columns = np.arange(width, dtype=rows.dtype)
        is_before_b = columns < b_column.astype(rows.dtype)[:, None]
        is_in_record = columns < length.astype(rows.dtype)[:, None]
        is_in_b = is_in_record ^ is_before_b
        rows[:, :width] = a_windows * is_before_b + b_windows * is_in_b

        vocabulary = self._job.vocabulary
        rows[:, 0] = vocabulary.cls_id << 1
        rows[np.arange(count), b_column - 1] = vocabulary.sep_id << 1
        rows[np.arange(count), length - 1] = vocabulary.sep_id << 1
        return rows
