"""The tokenizer as NumPy operations on a block of code points, with no Python object for any word.

A table gives each character's normal form and kind, and the kinds give the words. A running polynomial hash
gives the 64-bit key of any substring in constant time, by which pieces are found. A substring that is no
piece is taken for one once in 2**64 / vocabulary size tries, which is about once in a petabyte of text.
"""

import unicodedata
from collections.abc import Sequence

import numpy as np

from bertsmith.text import characters
from bertsmith.text.casing import Casing
from bertsmith.text.vocabulary import CONTINUATION, Vocabulary

BLOCK_CHARACTERS = 1 << 17  # The arrays of such a block stay in the processor's cache.

# These are the kinds of character. The two that are part of a word must come last.
_UNSEEN = 0  # The table has no entry for it yet.
_IRREGULAR = 1  # It becomes several characters, or depends on its neighbours. Its line is left to the caller.
_DROPPED = 2
_SPACE = 3
_STANDALONE = 4  # It is a word of its own, as punctuation marks and Chinese characters are.
_LETTER = 5

# A string's key is the sum of its ith code point × _BASE ** (i + 1), modulo 2 ** 64.
_BASE = 0x9E3779B97F4A7C15
_CONTINUATION_KEY = np.uint64(0xD6E8FEB86659FD93)  # This is added to the key of a piece inside a word.


class ArrayTokenizer:
    def __init__(self, vocabulary: Vocabulary, casing: Casing) -> None:
        self._casing = casing
        self._unk_id = vocabulary.unk_id
        self._longest_word = vocabulary.longest_word

        # A code point's entry is its normal form << 8 | its kind. Most are filled in when they are first met.
        self._table = np.zeros(0x110000, np.uint32)
        self._add_to_table(np.arange(128))
        common_chinese = np.arange(0x4E00, 0xA000)
        self._table[common_chinese] = common_chinese << 8 | _STANDALONE

        # The ith power is _BASE ** (i + 1), and the ith inverse power is _BASE ** -i.
        self._powers = np.full(BLOCK_CHARACTERS, _BASE, np.uint64).cumprod()
        self._inverse_powers = np.full(BLOCK_CHARACTERS, pow(_BASE, -1, 2**64), np.uint64).cumprod()
        self._inverse_powers *= np.uint64(_BASE)
        self._index_pieces(vocabulary)

    def encode(self, lines: Sequence[str], sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the lines' ids, how many each line has, and the indices of the lines that were skipped.

        `sizes` counts each line's characters and its end, and adds up to a block at most. A line with an
        irregular character is skipped, and gets no ids.
        """
        code_points = _code_points(" ".join(lines) + " ")
        line_ends = np.cumsum(sizes) - 1
        entries = self._table.take(code_points)
        if not entries.all():
            self._add_to_table(np.unique(code_points[entries == _UNSEEN]))
            entries = self._table.take(code_points)
        kinds = entries.astype(np.uint8)

        skipped_lines = np.unique(np.searchsorted(line_ends, np.flatnonzero(kinds == _IRREGULAR)))
        line_starts = line_ends - sizes + 1
        kinds[_ranges(line_starts[skipped_lines], sizes[skipped_lines])] = _SPACE

        dropped = np.flatnonzero(kinds == _DROPPED)
        if len(dropped) > 0:
            entries = np.delete(entries, dropped)
            kinds = np.delete(kinds, dropped)
            line_ends -= np.searchsorted(dropped, line_ends)

        is_in_word = kinds > _SPACE
        is_letter = kinds == _LETTER
        # This says of each gap, from before the first character to after the last, whether a word spans it.
        is_joined = np.concatenate([[False], is_letter[:-1] & is_letter[1:], [False]])
        word_starts = np.flatnonzero(is_in_word & ~is_joined[:-1])
        word_ends = np.flatnonzero(is_in_word & ~is_joined[1:]) + 1

        id_at = self._cut_words(entries >> 8, word_starts, word_ends)
        piece_starts = np.flatnonzero(id_at >= 0)
        lengths = np.diff(np.searchsorted(piece_starts, line_ends), prepend=0)
        return id_at.take(piece_starts), lengths, skipped_lines

    def _cut_words(self, text: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Returns, for each character, the id of the piece that starts there, or -1."""
        running_sums = np.zeros(len(text) + 1, np.uint64)
        np.cumsum(text * self._powers[: len(text)], out=running_sums[1:])

        def keys_of(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
            return (running_sums.take(ends) - running_sums.take(starts)) * self._inverse_powers.take(starts)

        # Most words are one piece, and only the others go on.
        id_at = np.full(len(text), -1, np.int32)
        whole_word_ids = self._find(keys_of(starts, ends))
        id_at[starts] = whole_word_ids
        to_split = np.flatnonzero(whole_word_ids < 0)
        starts = starts[to_split]
        ends = ends[to_split]
        is_unknown = ends - starts > self._longest_word

        # Each round takes one more piece from every unfinished word, by trying all lengths at once.
        words = np.flatnonzero(~is_unknown)
        piece_starts = starts[words]
        key_offset = np.uint64(0)
        while len(words) > 0:
            tries = np.minimum(ends[words] - piece_starts, self._longest_piece)  # [words]
            tried_ends = _ranges(piece_starts + 1, tries)  # [all tries]
            tried_ids = self._find(keys_of(np.repeat(piece_starts, tries), tried_ends) + key_offset)

            # A word's longest piece is its last try that was found. Its index is -1 if none was.
            numbers_if_found = np.arange(1, len(tried_ids) + 1) * (tried_ids >= 0)
            longest = np.maximum.reduceat(numbers_if_found, np.cumsum(tries) - tries) - 1  # [words]
            id_at[piece_starts] = tried_ids[longest]
            is_unknown[words[longest < 0]] = True

            is_unfinished = (longest >= 0) & (tried_ends[longest] < ends[words])
            words = words[is_unfinished]
            piece_starts = tried_ends[longest[is_unfinished]]
            key_offset = _CONTINUATION_KEY

        # A word that pieces cannot cover is one [UNK], whatever pieces it began with.
        id_at[_ranges(starts[is_unknown], (ends - starts)[is_unknown])] = -1
        id_at[starts[is_unknown]] = self._unk_id
        return id_at

    def _index_pieces(self, vocabulary: Vocabulary) -> None:
        """Sorts the pieces' keys, and notes where each bucket of keys with the same leading bits begins."""
        texts = [token.removeprefix(CONTINUATION) for token in vocabulary.ids]
        sizes = np.fromiter(map(len, texts), np.int64)
        indices_in_piece = _ranges(np.zeros_like(sizes), sizes)
        terms = _code_points("".join(texts)) * self._powers.take(indices_in_piece, mode="clip")
        running_sums = np.concatenate([np.zeros(1, np.uint64), terms.cumsum()])
        keys = np.diff(running_sums[np.concatenate([[0], sizes.cumsum()])])
        is_continuation = sizes != np.fromiter(map(len, vocabulary.ids), np.int64)
        keys[is_continuation] += _CONTINUATION_KEY

        can_occur = (sizes > 0) & (sizes <= self._longest_word)
        keys = keys[can_occur]
        ids = np.fromiter(vocabulary.ids.values(), np.int32)[can_occur]
        self._longest_piece = sizes[can_occur].max()

        order = np.argsort(keys)
        self._keys = np.append(keys[order], np.uint64(2**64 - 1))  # The last key stops every search.
        self._ids = np.append(ids[order], np.int32(-1))

        bucket_bits = len(keys).bit_length() + 3  # With so many buckets, few have more than one key.
        self._bucket_shift = np.uint64(64 - bucket_bits)
        bucket_sizes = np.bincount(self._buckets(keys), minlength=1 << bucket_bits)
        self._bucket_starts = (bucket_sizes.cumsum() - bucket_sizes).astype(np.int32)

    def _buckets(self, keys: np.ndarray) -> np.ndarray:
        return (keys >> self._bucket_shift).view(np.int64)

    def _find(self, keys: np.ndarray) -> np.ndarray:
        """Returns the id for each key, or -1."""
        # Each search begins at its bucket, and steps on until the stored key is no smaller than its own.
        rows = self._bucket_starts.take(self._buckets(keys)).astype(np.int64)
        stored_keys = self._keys.take(rows)
        searching = np.flatnonzero(stored_keys < keys)
        while len(searching) > 0:
            rows[searching] += 1
            stored_keys[searching] = self._keys[rows[searching]]
            searching = searching[stored_keys[searching] < keys[searching]]
        # This is `np.where(is_match, ids, -1)` without a branch for each element.
        is_match = stored_keys == keys
        return (self._ids.take(rows) + 1) * is_match - 1

    def _add_to_table(self, code_points: np.ndarray) -> None:
        self._table[code_points] = [self._entry(chr(code_point)) for code_point in code_points.tolist()]

    def _entry(self, character: str) -> int:
        """Returns the table's entry for a character, from what the plain tokenizer does with it."""
        normal = characters.normalize_between_digits(character, self._casing)
        if normal == "":
            return _DROPPED
        if normal == " ":
            return _SPACE

        # It must come out as one character, with a space on neither side or on both.
        is_one_character = len(normal.strip()) == 1 and len(normal) != 2
        may_be_final_sigma = character == "Σ" and self._casing.do_lower_case
        is_private = unicodedata.category(character) == "Co"  # Some models drop these.
        # Stripping accents sorts neighbouring marks, including the few that it keeps.
        can_move = self._casing.strip_accents and unicodedata.combining(normal[0])
        if not is_one_character or may_be_final_sigma or is_private or can_move:
            return _IRREGULAR
        kind = _LETTER if len(normal) == 1 else _STANDALONE
        return ord(normal.strip()) << 8 | kind


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


def _ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Returns `range(start, start + size)` for each pair, end to end."""
    offsets = np.cumsum(sizes) - sizes
    return np.repeat(starts - offsets, sizes) + np.arange(sizes.sum())
