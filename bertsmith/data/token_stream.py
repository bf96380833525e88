"""The tokenized corpus, as one array that is spread over scratch files and read by position.

Each token is a uint32: its id, then a bit for "continues a Chinese word", then one for "starts a sentence".
Positions count tokens from the start of the stream, so they do not depend on how its files were cut up.

There are two streams over the same files. `WHOLE` has every token. `TRAINING` has those that become training
records, so it lacks the text that is held out.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bertsmith import files
from bertsmith.jobs.tasks import read_blocks, read_rows, write_scratch

STARTS_SENTENCE = 0b01
CONTINUES_WORD = 0b10
FLAG_BITS = 2

WHOLE = "whole"
TRAINING = "training"

_EDGES_PER_BLOCK = 1 << 16
_TOKENS_PER_SEARCH = 4096


def tokens_name(index: int) -> str:
    """Returns the name of the file that holds the tokens of one task."""
    return f"tokens-{index}"


def breaks_name(index: int) -> str:
    """Returns the name of the file that says where, among the tokens of one task, documents end."""
    return f"breaks-{index}"


def pack(ids: np.ndarray, sentence_starts: np.ndarray, inside_words: np.ndarray) -> np.ndarray:
    """Returns tokens in the stream's form, given their ids and the indices of those with each flag."""
    tokens = ids.astype(np.uint32) << np.uint32(FLAG_BITS)
    tokens[sentence_starts] |= STARTS_SENTENCE
    tokens[inside_words] |= CONTINUES_WORD
    return tokens


def sentence_starts(tokens: np.ndarray) -> np.ndarray:
    """Returns the indices of the tokens that start a sentence."""
    return np.flatnonzero((tokens & STARTS_SENTENCE) != 0)


def sentence_edges(tokens: np.ndarray) -> np.ndarray:
    """Returns [sentences + 1]: where each sentence starts, and then where the last one stops."""
    return np.append(sentence_starts(tokens), len(tokens))


class Piece(NamedTuple):
    """Consecutive tokens of one file."""

    file_number: int
    first_token: int
    length: int


class TokenStream:
    """Reads a stream, whose index lists its pieces and the edges of its documents."""

    def __init__(self, scratch: Path, name: str) -> None:
        self.scratch = scratch
        self._pieces = np.fromfile(scratch / f"{name}.pieces", np.int64).reshape(-1, len(Piece._fields))
        self._piece_edges = np.append(0, np.cumsum(self._pieces[:, 2]))  # [pieces + 1]
        self.size = int(self._piece_edges[-1])
        # Document d is [document_edges[d], document_edges[d + 1]). It is mapped, as there may be billions.
        self.document_edges = np.asarray(np.memmap(scratch / f"{name}.documents", np.int64, "r"))
        self.document_count = len(self.document_edges) - 1

    def documents_at(self, positions: np.ndarray) -> np.ndarray:
        """Returns the number of the document that each position lies in."""
        return np.searchsorted(self.document_edges, positions, "right") - 1

    def document_bounds(self, documents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the positions at which these documents start, and those at which they stop."""
        return self.document_edges[documents], self.document_edges[documents + 1]

    def pieces_between(self, start: int, stop: int) -> Iterator[Piece]:
        """Yields the parts of pieces that make up a range of positions."""
        while start < stop:
            index = int(self._piece_edges.searchsorted(start, "right")) - 1
            piece = Piece(*self._pieces[index].tolist())
            skipped = start - int(self._piece_edges[index])
            length = min(piece.length - skipped, stop - start)
            yield Piece(piece.file_number, piece.first_token + skipped, length)
            start += length

    def read_into(self, tokens: np.ndarray, start: int) -> None:
        """Fills `tokens` from `start` on, as far as the stream goes."""
        stop = min(start + len(tokens), self.size)
        filled = 0
        for piece in self.pieces_between(start, stop):
            path = self.scratch / tokens_name(piece.file_number)
            read_rows(path, piece.first_token, tokens[filled : filled + piece.length])
            filled += piece.length

    def read(self, start: int, stop: int) -> np.ndarray:
        tokens = np.empty(stop - start, np.uint32)
        self.read_into(tokens, start)
        return tokens

    def next_sentence(self, position: int) -> int:
        """Returns where the first sentence at or after `position` starts, or else where the stream ends."""
        for start in range(position, self.size, _TOKENS_PER_SEARCH):
            found = sentence_starts(self.read(start, min(start + _TOKENS_PER_SEARCH, self.size)))
            if len(found):
                return start + int(found[0])
        return self.size


def index_whole(scratch: Path, token_counts: Sequence[int]) -> TokenStream:
    """Writes the index of `WHOLE`, given the number of tokens in each file, and returns that stream."""
    pieces = [Piece(number, 0, count) for number, count in enumerate(token_counts)]

    def breaks() -> Iterator[np.ndarray]:
        tokens_before = 0
        for piece in pieces:
            for block in read_blocks(scratch / breaks_name(piece.file_number)):
                yield np.frombuffer(block, np.int64) + tokens_before
            tokens_before += piece.length

    return _write_index(scratch, WHOLE, pieces, breaks())


def index_training(whole: TokenStream, left_out: np.ndarray) -> TokenStream:
    """Writes the index of `TRAINING`, and returns that stream.

    `left_out` is [n, 2]: ascending ranges of `whole`, each of which ends a document.
    """
    kept = np.concatenate([[0], left_out.ravel(), [whole.size]]).reshape(-1, 2)
    pieces = [piece for start, stop in kept.tolist() for piece in whole.pieces_between(start, stop)]
    tokens_left_out = np.append(0, np.cumsum(left_out[:, 1] - left_out[:, 0]))  # [n + 1]

    def breaks() -> Iterator[np.ndarray]:
        for first in range(0, len(whole.document_edges), _EDGES_PER_BLOCK):
            edges = whole.document_edges[first : first + _EDGES_PER_BLOCK]
            ranges_before = np.searchsorted(left_out[:, 1], edges, "right")
            yield edges - tokens_left_out[ranges_before]

    return _write_index(whole.scratch, TRAINING, pieces, breaks())


def _write_index(scratch: Path, name: str, pieces: list[Piece], breaks: Iterable[np.ndarray]) -> TokenStream:
    """Writes a stream's index. Breaks at the same position count once, so no document is empty."""
    write_scratch(scratch / f"{name}.pieces", np.array(pieces, np.int64).tobytes())
    last_break = 0
    with files.atomic_write(scratch / f"{name}.documents", scratch=True) as file:
        file.write(np.int64(0).tobytes())
        for block in breaks:
            is_new = np.diff(block, prepend=last_break) > 0
            file.write(block[is_new].tobytes())
            last_break = block[-1]
    return TokenStream(scratch, name)
