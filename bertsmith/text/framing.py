"""The ids of one or two texts as a model's inputs: cut to length, framed by special tokens, and padded.

`data/pairing.py` and `formats/saved_model_inputs.py` follow the same rules, on arrays and inside a graph.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

Truncation = Literal["head", "tail", "head_tail"]
# Of a text that is cut, this share comes from its beginning, and the rest from its end.
HEAD_SHARES: dict[Truncation, float] = {"head": 1.0, "tail": 0.0, "head_tail": 0.25}


class Framed(NamedTuple):
    """The ids of one or two texts, with the special tokens around them."""

    input_ids: np.ndarray
    second_start: int  # Segment B begins here. Without one, this is the length.
    has_segments: bool = True  # If not, B's segment id is 0 too.


def truncate(texts: list[list[int]], room: int, truncation: Truncation = "head") -> list[list[int]]:
    """Cuts one text or two to `room` tokens in all. As in the original, the longer loses its tokens first."""
    if len(texts) == 1:
        return [_cut(texts[0], room, truncation)]
    first, second = texts
    first_length = min(len(first), max(room - len(second), (room + 1) // 2))
    return [_cut(first, first_length, truncation), _cut(second, room - first_length, truncation)]


def _cut(ids: list[int], length: int, truncation: Truncation) -> list[int]:
    if len(ids) <= length:
        return ids
    head = int(HEAD_SHARES[truncation] * length)
    tail = length - head
    return ids[:head] + ids[len(ids) - tail :]


def pad(rows: Sequence[Framed], length: int | None = None) -> dict[str, np.ndarray]:
    """Returns the model's three inputs, each [batch, length]. The default length is the longest row's.

    Padding has the id 0, which may be any token, so only the mask says what is padding.
    """
    shape = (len(rows), length or max(len(row.input_ids) for row in rows))
    input_ids = np.zeros(shape, np.int32)
    input_mask = np.zeros(shape, np.int32)
    segment_ids = np.zeros(shape, np.int32)
    for index, row in enumerate(rows):
        end = len(row.input_ids)
        input_ids[index, :end] = row.input_ids
        input_mask[index, :end] = 1
        if row.has_segments:
            segment_ids[index, row.second_start : end] = 1
    return {"input_ids": input_ids, "input_mask": input_mask, "segment_ids": segment_ids}
