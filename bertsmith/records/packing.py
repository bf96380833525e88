"""Puts several examples in one row, so that little of it is padding.

Shapes: n examples, R rows, L = max_seq_length, E = examples a row, P = predictions a row.
"""

import bisect
import dataclasses
import math

import numpy as np

from bertsmith.records.schema import feature_widths

WINDOW = 2048  # This many consecutive records are packed together.
_USUAL_MASKED_SHARE = 0.15


@dataclasses.dataclass(frozen=True)
class RowLayout:
    """What a row has room for."""

    length: int
    examples: int
    predictions: int

    @classmethod
    def of(cls, length: int, max_predictions_per_seq: int, short_length: float) -> "RowLayout":
        """Returns a layout, given the length of the short examples, which fill the last rows of a window."""
        min_examples = max(length // 64, 4)
        examples = max(min_examples, math.ceil(length / short_length))
        predictions = max(max_predictions_per_seq, math.ceil(_USUAL_MASKED_SHARE * length))
        # Each example's count is rounded, so a full row can hold a few more than one full example.
        spare_predictions = max(length // 128, 1) + (examples - min_examples + 1) // 2
        return cls(length, examples, predictions + spare_predictions)

    def widths(self) -> dict[str, int]:
        """Returns the width of each feature of a packed row."""
        return {
            **feature_widths(self.length, self.predictions, self.examples),
            "position_ids": self.length,
            "cls_positions": self.examples,
            "next_sentence_weights": self.examples,
        }

    def assign(self, lengths: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """Returns [R, E]: the indices of each row's examples, padded with -1.

        The longest example goes first, and each goes into the fullest row that has room for it.
        """
        longest_first = np.argsort(-lengths, kind="stable")
        rows = np.full((len(lengths), self.examples), -1, np.int32)
        # Most examples leave no room for even the shortest other one, and need no search.
        shortest = int(lengths.min())
        row_count = int(np.count_nonzero(lengths > self.length - shortest))
        rows[:row_count, 0] = longest_first[:row_count]
        rest = longest_first[row_count:]

        # These are the rows that have room, as sorted (free tokens, free predictions, row, next slot).
        open_rows: list[tuple[int, ...]] = []
        for example, length, wanted in np.stack([rest, lengths[rest], predictions[rest]], axis=1).tolist():
            index = bisect.bisect_left(open_rows, (length,))
            while index < len(open_rows) and open_rows[index][1] < wanted:
                index += 1
            if index < len(open_rows):
                free_tokens, free_predictions, row, slot = open_rows.pop(index)
            else:
                free_tokens = self.length
                free_predictions = self.predictions
                row = row_count
                slot = 0
                row_count += 1
            rows[row, slot] = example
            if slot + 1 < self.examples and free_tokens - length >= shortest:
                bisect.insort(open_rows, (free_tokens - length, free_predictions - wanted, row, slot + 1))
        return rows[:row_count]

    def lay_out(self, examples: dict[str, np.ndarray], is_taken: np.ndarray) -> dict[str, np.ndarray]:
        """Joins `examples` [n, ...] into rows. `is_taken` [R, E] is true at n slots, in their order.

        `input_mask` then numbers a row's examples from 1.
        """
        is_token = examples["input_mask"] > 0  # [n, L]
        is_prediction = examples["masked_lm_weights"] > 0
        lengths = np.zeros(is_taken.shape, np.int32)  # [R, E]
        lengths[is_taken] = is_token.sum(axis=1)
        prediction_counts = np.zeros(is_taken.shape, np.int32)  # [R, E]
        prediction_counts[is_taken] = is_prediction.sum(axis=1)
        starts = (np.cumsum(lengths, axis=1) - lengths)[is_taken][:, None]  # [n, 1]
        numbers = np.nonzero(is_taken)[1][:, None] + 1  # [n, 1]
        has_pair = examples["segment_ids"].max(axis=1, keepdims=True)  # [n, 1]

        row_has_token = np.arange(self.length) < lengths.sum(axis=1, keepdims=True)  # [R, L]
        row_has_prediction = np.arange(self.predictions) < prediction_counts.sum(axis=1, keepdims=True)
        tokens = _Copy(is_token, row_has_token)
        predictions = _Copy(is_prediction, row_has_prediction)
        slots = _Copy(np.ones_like(starts, bool), is_taken)
        return {
            "input_ids": tokens.of(examples["input_ids"]),
            "input_mask": tokens.of(numbers),
            "segment_ids": tokens.of(examples["segment_ids"]),
            "position_ids": tokens.of(np.arange(self.length)),
            "masked_lm_positions": predictions.of(examples["masked_lm_positions"] + starts),
            "masked_lm_ids": predictions.of(examples["masked_lm_ids"]),
            "masked_lm_weights": row_has_prediction.astype(np.float32),
            "cls_positions": slots.of(starts),
            "next_sentence_labels": slots.of(examples["next_sentence_labels"]),
            "next_sentence_weights": slots.of(has_pair).astype(np.float32),
        }


@dataclasses.dataclass(frozen=True)
class _Copy:
    """Copies the examples' cells where `is_source` is true to the rows' cells where `is_target` is."""

    is_source: np.ndarray  # [n, ...]
    is_target: np.ndarray  # [R, ...]

    def of(self, values: np.ndarray) -> np.ndarray:
        rows = np.zeros(self.is_target.shape, np.int32)
        rows[self.is_target] = np.broadcast_to(values, self.is_source.shape)[self.is_source]
        return rows
