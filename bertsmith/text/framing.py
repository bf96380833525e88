"""From the ids of one or two texts to BERT's inputs: [CLS] A [SEP] B [SEP], cut to length and padded.

`data/pairing.py` and `formats/saved_model.py` follow the same rules, on whole arrays and inside a graph.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from bertsmith.text.vocabulary import Vocabulary

Truncation = Literal["head", "tail", "head_tail"]


class Framed(NamedTuple):
    input_ids: np.ndarray
    second_start: int  # Where segment B begins, or the length if there is none.


def truncate(texts: list[list[int]], max_length: int, truncation: Truncation = "head") -> list[list[int]]:
    """Makes room for [CLS] and each [SEP]. As in the original, the longer of two texts gives way first."""
    room = max_length - 1 - len(texts)
    first = min(len(texts[0]), max(room - sum(map(len, texts[1:])), (room + 1) // 2))
    kept = []
    for ids, share in zip(texts, (first, room - first), strict=False):
        head = {"head": share, "tail": 0, "head_tail": share // 4}[truncation]
        kept.append(ids if len(ids) <= share else ids[:head] + ids[len(ids) - share + head :])
    return kept


def frame(vocabulary: Vocabulary, texts: Sequence[Sequence[int]]) -> Framed:
    ids = [vocabulary.cls_id, *(i for text in texts for i in (*text, vocabulary.sep_id))]
    return Framed(np.array(ids, np.int32), len(texts[0]) + 2)


def pad(rows: Sequence[Framed], length: int | None = None) -> np.ndarray:
    """`input_ids`, `input_mask` and `segment_ids` as [3, batch, length], by default of the longest row."""
    inputs = np.zeros((3, len(rows), length or max(len(row.input_ids) for row in rows)), np.int32)
    for index, (ids, second_start) in enumerate(rows):
        inputs[0, index, : len(ids)] = ids
        inputs[1, index, : len(ids)] = 1
        inputs[2, index, second_start : len(ids)] = 1
    return inputs
