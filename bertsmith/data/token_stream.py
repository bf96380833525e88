"""The tokenized corpus, as one array that is spread over scratch files and read by position.

Each token is a uint32: its id, then a bit for "continues a Chinese word", then one for "starts a sentence".
Positions count tokens from the start of the corpus, so they do not depend on how its files were cut up.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bertsmith import files
from bertsmith.data.tasks import read_blocks, read_rows, write_scratch

STARTS_SENTENCE, CONTINUES_WORD, FLAG_BITS = 1, 2, 2


def tokens_name(index: int) -> str:
    return f"tokens-{index}"


def breaks_name(index: int) -> str:
    return f"breaks-{index}"


def write_index(scratch: Path, token_counts: Sequence[int]) -> int:
    """Joins each file's document breaks into one list of positions. Returns the number of documents."""
    offsets = np.cumsum([0, *token_counts], dtype=np.int64)
    write_scratch(scratch / "offsets", offsets.tobytes())
    documents, last = 0, 0
    with files.atomic_write(scratch / "documents", scratch=True) as file:
        file.write(np.int64(0).tobytes())
        for index in range(len(token_counts)):
            for block in read_blocks(scratch / breaks_name(index)):
                breaks = np.frombuffer(block, np.int64) + offsets[index]
                distinct = breaks[np.diff(breaks, prepend=last) > 0]
                file.write(distinct.tobytes())
                documents, last = documents + len(distinct), breaks[-1]
    return documents


class TokenStream:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._offsets = np.fromfile(scratch / "offsets", np.int64)
        self.size = int(self._offsets[-1])
        # Document d is [document_edges[d], document_edges[d + 1]). Mapped, since there may be billions.
        self.document_edges = np.asarray(np.memmap(scratch / "documents", np.int64, "r"))

    def documents_at(self, positions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.document_edges, positions, "right") - 1

    def read_into(self, tokens: np.ndarray, start: int) -> None:
        """Fills `tokens` from `start` on, as far as the corpus goes."""
        position, stop = start, min(start + len(tokens), self.size)
        while position < stop:
            index = int(self._offsets.searchsorted(position, "right")) - 1
            end = min(stop, int(self._offsets[index + 1]))
            read_rows(
                self._scratch / tokens_name(index),
                position - self._offsets[index],
                tokens[position - start : end - start],
            )
            position = end

    def next_sentence(self, position: int) -> int:
        """Where the first sentence at or after `position` starts, or the corpus ends."""
        for start in range(position, self.size, 4096):
            self.read_into(tokens := np.zeros(4096, np.uint32), start)
            if len(found := np.flatnonzero(tokens & STARTS_SENTENCE)):
                return start + int(found[0])
        return self.size
