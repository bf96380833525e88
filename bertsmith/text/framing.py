"""The ids of one or two texts as a model's inputs: cut to length, framed by special tokens, and padded.

`data/pairing.py` and `formats/saved_model.py` follow the same rules, on whole arrays and inside a graph.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

Truncation = Literal["head", "tail", "head_tail"]
# Of a text that is cut, this share comes from its beginning, and the rest from its end.
HEAD_SHARES: dict[Truncation, float] = {"head": 1.0, "tail": 0.0, "head_tail": 0.25}


class Framed(NamedTuple):
    input_ids: np.ndarray
    second_start: int  # Where segment B begins, or the length if there is none.
    has_segments: bool = True  # Whether B's segment id is 1.


def truncate(texts: list[list[int]], room: int, truncation: Truncation = "head") -> list[list[int]]:
    """To `room` tokens in all. As in the original, the longer of two texts gives way first."""
    first = min(len(texts[0]), max(room - sum(map(len, texts[1:])), (room + 1) // 2))
    kept = []
    for ids, share in zip(texts, (first, room - first), strict=False):
        head = {"head": share, "tail": 0, "head_tail": share // 4}[truncation]
        kept.append(ids if len(ids) <= share else ids[:head] + ids[len(ids) - share + head :])
    return kept


def pad(rows: Sequence[Framed], length: int | None = None) -> dict[str, np.ndarray]:
    """Each [batch, length], by default of the longest row. Only the mask says what is padding."""
    inputs = np.zeros((3, len(rows), length or max(len(row.input_ids) for row in rows)), np.int32)
    for index, (ids, second_start, has_segments) in enumerate(rows):
        inputs[0, index, : len(ids)] = ids
        inputs[1, index, : len(ids)] = 1
        inputs[2, index, second_start : len(ids)] = has_segments
    return dict(zip(("input_ids", "input_mask", "segment_ids"), inputs, strict=True))
