"""Puts several examples in one row, so that little of it is padding.

Shapes: n examples, R rows, L = max_seq_length, E = examples a row, P = predictions a row.
"""

import bisect
import dataclasses
import math

import numpy as np

from bertsmith.records.schema import feature_widths

WINDOW = 2048  # Records that are packed together.


@dataclasses.dataclass(frozen=True)
class RowLayout:
    """What a row has room for."""

    length: int
    examples: int
    predictions: int

    @classmethod
    def of(cls, length: int, max_predictions_per_seq: int, short_length: float) -> "RowLayout":
        """`short_length` is that of the shorter examples, which fill the last rows of a window."""
        usual = max(length // 64, 4)
        examples = max(usual, math.ceil(length / short_length))
        # Each example's count is rounded, so a full row can hold a few more than one full example.
        spare = max(length // 128, 1) + (examples - usual + 1) // 2
        return cls(length, examples, max(max_predictions_per_seq, math.ceil(0.15 * length)) + spare)

    def widths(self) -> dict[str, int]:
        return {
            **feature_widths(self.length, self.predictions, self.examples),
            "position_ids": self.length,
            "cls_positions": self.examples,
            "next_sentence_weights": self.examples,
        }

    def assign(self, lengths: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """Best fit, longest first. Returns each row's examples [R, E], padded with -1."""
        order = np.argsort(-lengths, kind="stable")
        # Most examples leave no room for even the shortest other one, and need no search.
        shortest = int(lengths.min())
        rows = int(np.count_nonzero(lengths > self.length - shortest))
        members = np.full((len(order), self.examples), -1, np.int32)
        members[:rows, 0], order = order[:rows], order[rows:]
        open_rows: list[tuple[int, ...]] = []  # Sorted (free tokens, free predictions, row, examples).
        for example, length, wanted in np.stack([order, lengths[order], predictions[order]], 1).tolist():
            place = bisect.bisect_left(open_rows, (length,))
            while place < len(open_rows) and open_rows[place][1] < wanted:
                place += 1
            if place < len(open_rows):
                free_tokens, free_predictions, row, count = open_rows.pop(place)
            else:
                free_tokens, free_predictions, row, count = self.length, self.predictions, rows, 0
                rows += 1
            members[row, count] = example
            if count + 1 < self.examples and free_tokens - length >= shortest:
                bisect.insort(open_rows, (free_tokens - length, free_predictions - wanted, row, count + 1))
        return members[:rows]

    def lay_out(self, examples: dict[str, np.ndarray], taken: np.ndarray) -> dict[str, np.ndarray]:
        """Joins `examples` [n, ...] into rows; `taken` [R, E] is true at n places, in their order.

        `input_mask` then numbers a row's examples from 1.
        """
        is_token, is_prediction = examples["input_mask"] > 0, examples["masked_lm_weights"] > 0
        lengths, predictions = np.zeros((2, *taken.shape), np.int32)  # [R, E]
        lengths[taken], predictions[taken] = is_token.sum(1), is_prediction.sum(1)
        starts = (np.cumsum(lengths, 1) - lengths)[taken][:, None]  # [n, 1]
        numbers = np.nonzero(taken)[1][:, None] + 1  # [n, 1]
        # For each kind of feature: the cells of the examples to take, and those of the rows to fill.
        tokens = is_token, np.arange(self.length) < lengths.sum(1, keepdims=True)
        masks = is_prediction, np.arange(self.predictions) < predictions.sum(1, keepdims=True)
        pairs = np.ones_like(starts, bool), taken

        def joined(values: np.ndarray, cells: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
            rows = np.zeros(cells[1].shape, np.int32)
            rows[cells[1]] = np.broadcast_to(values, cells[0].shape)[cells[0]]
            return rows

        return {
            "input_ids": joined(examples["input_ids"], tokens),
            "input_mask": joined(numbers, tokens),
            "segment_ids": joined(examples["segment_ids"], tokens),
            "position_ids": joined(np.arange(self.length), tokens),
            "masked_lm_positions": joined(examples["masked_lm_positions"] + starts, masks),
            "masked_lm_ids": joined(examples["masked_lm_ids"], masks),
            "masked_lm_weights": masks[1].astype(np.float32),
            "cls_positions": joined(starts, pairs),
            "next_sentence_labels": joined(examples["next_sentence_labels"], pairs),
            "next_sentence_weights": joined(examples["segment_ids"].max(1)[:, None], pairs).astype(
                np.float32
            ),
        }
