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

# Ids never depend on text beyond a space or a Chinese character, so each such chunk can be cached.
_CHUNKS = re.compile(f"[{characters.CHINESE}]|[^ {characters.CHINESE}]+")
MAX_CACHED_CHUNKS = 200_000
_MAX_CACHED_CHARACTERS = 32


def split_pieces(word: str, vocab: Container[str], max_characters: int = MAX_WORD_CHARACTERS) -> list[str]:
    """Cuts a word by taking the longest known piece again and again.

    The result is empty if the word is too long, or if the pieces cannot cover it.
    """
    if len(word) > max_characters:
        return []
    pieces: list[str] = []
    rest = word
    shortest = 1  # A piece has at least one character besides its ##.
    while rest not in vocab:
        for end in range(len(rest) - 1, shortest - 1, -1):
            if rest[:end] in vocab:
                break
        else:
            return []
        pieces.append(rest[:end])
        rest = CONTINUATION + rest[end:]
        shortest = len(CONTINUATION) + 1
    pieces.append(rest)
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


class BertTokenizer:
    """Gives the original's ids, many times faster: for many lines with arrays, and for one with a cache.

    Its public name is `bertsmith.tokenization.Encoder`.
    """

    def __init__(self, vocabulary: Vocabulary, casing: Casing) -> None:
        self.vocabulary = vocabulary
        self.casing = casing
        self._cached_ids = _Cache(self._ids_of)
        self._cached_spans = _Cache(self._ids_and_spans_of)
        self._normal_forms = _Cache(lambda character: "".join(self._words(character)))

    def __reduce__(self) -> tuple[type["BertTokenizer"], tuple[Vocabulary, Casing]]:
        """Leaves the caches and the arrays out of a pickle."""
        return BertTokenizer, (self.vocabulary, self.casing)

    @functools.cached_property
    def _array_tokenizer(self) -> ArrayTokenizer:
        return ArrayTokenizer(self.vocabulary, self.casing)

    def encode(self, text: str) -> list[int]:
        """Returns a text's ids, without special tokens."""
        # With `map` and `chain`, a text whose chunks are all cached runs no Python code.
        ids_of_chunks = map(self._cached_ids.__getitem__, _CHUNKS.findall(text))
        return list(itertools.chain.from_iterable(ids_of_chunks))

    def encode_lines(self, lines: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the int32 ids of all lines, end to end, and how many each line has."""
        sizes = np.fromiter(map(len, lines), np.int64, len(lines)) + 1  # Each line's end counts too.
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        all_ids = [np.zeros(0, np.int32)]
        all_lengths = [np.zeros(0, np.int64)]
        start = 0
        while start < len(lines):
            stop = int(np.searchsorted(offsets, offsets[start] + BLOCK_CHARACTERS, "right")) - 1
            if stop > start:
                ids, lengths = self._encode_block(lines[start:stop], sizes[start:stop])
            else:  # This one line is longer than a block.
                ids = np.array(self.encode(lines[start]), np.int32)
                lengths = np.array([len(ids)])
                stop = start + 1
            all_ids.append(ids)
            all_lengths.append(lengths)
            start = stop
        return np.concatenate(all_ids), np.concatenate(all_lengths)

    def encode_with_spans(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Returns the ids, and each one's [start, end) in `text`. Pieces of one character share its span."""
        ids = []
        spans = []
        for chunk in _CHUNKS.finditer(text):
            offset = chunk.start()
            for piece_id, start, end in self._cached_spans[chunk[0]]:
                ids.append(piece_id)
                spans.append((offset + start, offset + end))
        return ids, spans

    def frame(self, texts: Sequence[Sequence[int]]) -> Framed:
        """Returns `[CLS] A [SEP]` for the ids of one text, and `[CLS] A [SEP] B [SEP]` for those of two."""
        ids = [self.vocabulary.cls_id]
        for text in texts:
            ids.extend(text)
            ids.append(self.vocabulary.sep_id)
        return Framed(np.array(ids, np.int32), second_start=len(texts[0]) + 2)

    def ids_for_piece(self, spelling: str) -> list[int]:
        """Returns the ids for a token of another vocabulary. To an uncased one, "Gene" is "gene"."""
        words = self._words(spelling) or [""]
        if not spelling.startswith(" "):
            words[0] = CONTINUATION + words[0]
        return self._ids_of_words(words)

    def _words(self, text: str) -> list[str]:
        if self.vocabulary.follows_transformers and not text.isascii():
            text = characters.as_transformers_reads(text, self.casing)
        return characters.split_words(text, self.casing)

    def _pieces(self, word: str) -> list[str]:
        return split_pieces(word, self.vocabulary.ids, self.vocabulary.longest_word) or [UNK]

    def _ids_of_words(self, words: list[str]) -> list[int]:
        ids = self.vocabulary.ids
        return [ids[piece] for word in words for piece in self._pieces(word)]

    def _ids_of(self, chunk: str) -> tuple[int, ...]:
        return tuple(self._ids_of_words(self._words(chunk)))

    def _encode_block(self, lines: Sequence[str], sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Encodes lines with arrays, and fills in those few that the arrays cannot do."""
        ids, lengths, skipped_lines = self._array_tokenizer.encode(lines, sizes)
        if len(skipped_lines) > 0:
            missing_ids = [self.encode(lines[index]) for index in skipped_lines]
            missing_lengths = [len(line_ids) for line_ids in missing_ids]
            positions = np.repeat(np.cumsum(lengths)[skipped_lines], missing_lengths)
            ids = np.insert(ids, positions, list(itertools.chain.from_iterable(missing_ids)))
            lengths[skipped_lines] = missing_lengths
        return ids, lengths

    def _ids_and_spans_of(self, chunk: str) -> list[tuple[int, int, int]]:
        """Returns the id, the start and the end of each piece of a chunk."""
        # For each normalised character, this has the index of the one that it came from. Context can change
        # which characters a character is normalised to, but never how many.
        origins = [index for index, character in enumerate(chunk) for _ in self._normal_forms[character]]
        located = []
        position = 0
        for word in self._words(chunk):
            for piece in self._pieces(word):
                start = origins[position]
                position += len(word if piece == UNK else piece.removeprefix(CONTINUATION))
                end = origins[position - 1] + 1
                # An accent that was stripped still belongs to the letter before it.
                while self.casing.strip_accents and end < len(chunk) and characters.is_accent(chunk[end]):
                    end += 1
                located.append((self.vocabulary.ids[piece], start, end))
        return located
