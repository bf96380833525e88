"""Text to WordPiece ids."""

import functools
import itertools
import re
from collections.abc import Callable, Container, Sequence
from typing import TypeVar

import numpy as np

from bertsmith.text import characters
from bertsmith.text.array_tokenizer import BLOCK_CHARACTERS, ArrayTokenizer
from bertsmith.text.casing import Casing
from bertsmith.text.framing import Framed
from bertsmith.text.vocabulary import CONTINUATION, MAX_WORD_CHARACTERS, UNK, Vocabulary

Value = TypeVar("Value")

# Ids never depend on text beyond a space or a Chinese character.
_CHUNKS = re.compile(f"[{characters.CHINESE}]|[^ {characters.CHINESE}]+")
MAX_CACHED_CHUNKS, _MAX_CACHED_CHARACTERS = 200_000, 32


def split_pieces(word: str, vocab: Container[str], max_characters: int = MAX_WORD_CHARACTERS) -> list[str]:
    """Takes the longest known piece again and again. Empty if the word is too long or cannot be covered."""
    if len(word) > max_characters:
        return []
    pieces: list[str] = []
    shortest = 1
    while word not in vocab:
        for end in range(len(word) - 1, shortest - 1, -1):
            if word[:end] in vocab:
                break
        else:
            return []
        pieces.append(word[:end])
        word, shortest = CONTINUATION + word[end:], len(CONTINUATION) + 1
    pieces.append(word)
    return pieces


class _Cache(dict[str, Value]):
    """Remembers a function of short strings, and starts afresh when full. A hit runs no Python code."""

    def __init__(self, compute: Callable[[str], Value]) -> None:
        self._compute = compute

    def __missing__(self, chunk: str) -> Value:
        value = self._compute(chunk)
        if len(chunk) <= _MAX_CACHED_CHARACTERS:
            if len(self) >= MAX_CACHED_CHUNKS:
                self.clear()
            self[chunk] = value
        return value


class Encoder:
    """Gives the original's ids, many times faster: for many lines with arrays, for one with a cache."""

    def __init__(self, vocabulary: Vocabulary, casing: Casing) -> None:
        self.vocabulary, self.casing = vocabulary, casing
        self._cached_ids, self._cached_spans = _Cache(self._ids_of), _Cache(self._locate_ids)
        self._normal_forms = _Cache(lambda character: "".join(self._words(character)))

    def __reduce__(self) -> tuple[type["Encoder"], tuple[Vocabulary, Casing]]:
        return Encoder, (self.vocabulary, self.casing)

    @functools.cached_property
    def _arrays(self) -> ArrayTokenizer:
        return ArrayTokenizer(self.vocabulary, self.casing)

    def encode(self, text: str) -> list[int]:
        return list(itertools.chain.from_iterable(map(self._cached_ids.__getitem__, _CHUNKS.findall(text))))

    def encode_lines(self, lines: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The int32 ids of all lines, end to end, and how many each line has."""
        sizes = np.fromiter(map(len, lines), np.int64, len(lines)) + 1
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        blocks, start = [(np.zeros(0, np.int32), sizes[:0])], 0
        while start < len(lines):
            stop = int(np.searchsorted(offsets, offsets[start] + BLOCK_CHARACTERS, "right")) - 1
            if stop > start:
                blocks.append(self._encode_block(lines[start:stop], sizes[start:stop]))
            else:  # One line that is longer than a block.
                line_ids = self.encode(lines[start])
                blocks.append((np.array(line_ids, np.int32), np.array([len(line_ids)])))
            start = max(stop, start + 1)
        ids, lengths = zip(*blocks, strict=True)
        return np.concatenate(ids), np.concatenate(lengths)

    def encode_with_spans(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """The ids, and each one's [start, end) in `text`. Pieces of one character share its span."""
        ids, spans = [], []
        for chunk in _CHUNKS.finditer(text):
            offset = chunk.start()
            for piece_id, start, end in self._cached_spans[chunk[0]]:
                ids.append(piece_id)
                spans.append((offset + start, offset + end))
        return ids, spans

    def frame(self, texts: Sequence[Sequence[int]]) -> Framed:
        """[CLS] A [SEP] B [SEP]"""
        ids = [self.vocabulary.cls_id, *(i for text in texts for i in (*text, self.vocabulary.sep_id))]
        return Framed(np.array(ids, np.int32), len(texts[0]) + 2)

    def ids_for_piece(self, spelling: str) -> list[int]:
        """To an uncased vocabulary, "Gene" is "gene"."""
        known, words = self.vocabulary.ids, self._words(spelling) or [""]
        if not spelling.startswith(" "):
            words[0] = CONTINUATION + words[0]
        return [known[piece] for word in words for piece in self._pieces(word)]

    def _words(self, text: str) -> list[str]:
        if self.vocabulary.follows_transformers and not text.isascii():
            text = characters.as_transformers_reads(text, self.casing)
        return characters.split_words(text, self.casing)

    def _pieces(self, word: str) -> list[str]:
        return split_pieces(word, self.vocabulary.ids, self.vocabulary.longest_word) or [UNK]

    def _encode_block(self, lines: Sequence[str], sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ids, lengths, left_out = self._arrays.encode(lines, sizes)
        if len(left_out):
            encoded = [self.encode(lines[index]) for index in left_out]
            places = np.repeat(np.cumsum(lengths)[left_out], list(map(len, encoded)))
            ids = np.insert(ids, places, list(itertools.chain.from_iterable(encoded)))
            lengths[left_out] = list(map(len, encoded))
        return ids, lengths

    def _ids_of(self, chunk: str) -> tuple[int, ...]:
        known, words = self.vocabulary.ids, self._words(chunk)
        return tuple([known[piece] for word in words for piece in self._pieces(word)])

    def _locate_ids(self, chunk: str) -> list[tuple[int, int, int]]:
        # Context can change which characters a character is normalised to, but never how many.
        origins = [index for index, character in enumerate(chunk) for _ in self._normal_forms[character]]
        known, located, position = self.vocabulary.ids, [], 0
        for word in self._words(chunk):
            for piece in self._pieces(word):
                start = origins[position]
                position += len(word if piece == UNK else piece.removeprefix(CONTINUATION))
                end = origins[position - 1] + 1
                while self.casing.strip_accents and end < len(chunk) and characters.is_accent(chunk[end]):
                    end += 1
                located.append((known[piece], start, end))
        return located
