"""The tokenized corpus, as one array that is spread over scratch files and read by position.

Each token is a uint32: its id, then a bit for "continues a Chinese word", then one for "starts a sentence".
Positions count tokens from the start of the stream, so they do not depend on how its files were cut up.

There are two streams over the same files. `WHOLE` has every token. `PAIRED` has those that become records,
so it lacks the text that is held out.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from bertsmith import files
from bertsmith.data.tasks import read_blocks, read_rows, write_scratch

STARTS_SENTENCE, CONTINUES_WORD, FLAG_BITS = 1, 2, 2
WHOLE, PAIRED = "whole", "paired"
_EDGES_A_BLOCK = 1 << 16


def tokens_name(index: int) -> str:
    return f"tokens-{index}"


def breaks_name(index: int) -> str:
    return f"breaks-{index}"


class TokenStream:
    """A stream is a list of pieces, each of which is a run of tokens in one file."""

    def __init__(self, scratch: Path, name: str = PAIRED) -> None:
        self.scratch = scratch
        # [pieces, 3]: the file's number, the piece's first token in that file, and its length.
        self.pieces = np.fromfile(scratch / f"{name}.pieces", np.int64).reshape(-1, 3)
        self.piece_edges = np.append(0, np.cumsum(self.pieces[:, 2]))
        self.size = int(self.piece_edges[-1])
        # Document d is [document_edges[d], document_edges[d + 1]). Mapped, since there may be billions.
        self.document_edges = np.asarray(np.memmap(scratch / f"{name}.documents", np.int64, "r"))

    def documents_at(self, positions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.document_edges, positions, "right") - 1

    def pieces_between(self, start: int, stop: int) -> Iterable[tuple[int, int, int]]:
        """Yields the parts of pieces that make up a range of positions, in the form of `pieces`."""
        while start < stop:
            index = int(self.piece_edges.searchsorted(start, "right")) - 1
            file_number, first_token, _ = self.pieces[index].tolist()
            end = min(stop, int(self.piece_edges[index + 1]))
            yield file_number, first_token + start - int(self.piece_edges[index]), end - start
            start = end

    def read_into(self, tokens: np.ndarray, start: int) -> None:
        """Fills `tokens` from `start` on, as far as the stream goes."""
        filled = 0
        for file_number, first_token, length in self.pieces_between(
            start, min(start + len(tokens), self.size)
        ):
            read_rows(self.scratch / tokens_name(file_number), first_token, tokens[filled : filled + length])
            filled += length

    def read(self, start: int, stop: int) -> np.ndarray:
        tokens = np.empty(stop - start, np.uint32)
        self.read_into(tokens, start)
        return tokens

    def next_sentence(self, position: int) -> int:
        """Where the first sentence at or after `position` starts, or the stream ends."""
        for start in range(position, self.size, 4096):
            found = sentence_starts(self.read(start, min(start + 4096, self.size)))
            if len(found):
                return start + int(found[0])
        return self.size


def sentence_starts(tokens: np.ndarray) -> np.ndarray:
    return np.flatnonzero((tokens & STARTS_SENTENCE) != 0)


def write_whole(scratch: Path, token_counts: Sequence[int]) -> int:
    """Writes the index of `WHOLE`, given the length of each file. Returns the number of documents."""
    offsets = np.cumsum([0, *token_counts], dtype=np.int64)
    pieces = [(index, 0, count) for index, count in enumerate(token_counts)]
    breaks = (
        np.frombuffer(block, np.int64) + offsets[index]
        for index in range(len(token_counts))
        for block in read_blocks(scratch / breaks_name(index))
    )
    return _write_index(scratch, WHOLE, pieces, breaks)


def write_paired(whole: TokenStream, left_out: np.ndarray) -> None:
    """Writes the index of `PAIRED`. `left_out` is [n, 2]: ascending ranges that each end a document."""
    kept = np.concatenate([[0], left_out.ravel(), [whole.size]]).reshape(-1, 2)
    pieces = [piece for start, stop in kept.tolist() for piece in whole.pieces_between(start, stop)]
    tokens_left_out = np.append(0, np.cumsum(left_out[:, 1] - left_out[:, 0]))

    def moved(edges: np.ndarray) -> np.ndarray:
        ranges_before = np.searchsorted(left_out[:, 1], edges, "right")
        return edges - tokens_left_out[ranges_before]

    edges = whole.document_edges
    breaks = (moved(edges[first : first + _EDGES_A_BLOCK]) for first in range(0, len(edges), _EDGES_A_BLOCK))
    _write_index(whole.scratch, PAIRED, pieces, breaks)


def _write_index(
    scratch: Path, name: str, pieces: Sequence[tuple[int, int, int]], breaks: Iterable[np.ndarray]
) -> int:
    """Returns the number of documents. Breaks at the same position count once, so none is empty."""
    write_scratch(scratch / f"{name}.pieces", np.array(pieces, np.int64).tobytes())
    documents = 0
    last_break = 0
    with files.atomic_write(scratch / f"{name}.documents", scratch=True) as file:
        file.write(np.int64(0).tobytes())
        for block in breaks:
            distinct = block[np.diff(block, prepend=last_break) > 0]
            file.write(distinct.tobytes())
            documents += len(distinct)
            last_break = block[-1]
    return documents
