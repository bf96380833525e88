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

BLOCK_CHARACTERS = 1 << 17  # So that a block's arrays stay in the processor's cache.

# An intricate character becomes several, or depends on its neighbours. Its line is left to the caller.
_UNSEEN, _INTRICATE, _DROPPED, _SPACE, _STANDALONE, _LETTER = range(6)
_BASE = 0x9E3779B97F4A7C15
_CONTINUATION_KEY = np.uint64(0xD6E8FEB86659FD93)


class ArrayTokenizer:
    def __init__(self, vocabulary: Vocabulary, casing: Casing) -> None:
        self._casing, self._unk_id, self._longest_word = casing, vocabulary.unk_id, vocabulary.longest_word
        self._table = np.zeros(0x110000, np.uint32)  # By code point: normal form << 8 | kind.
        self._learn(np.arange(128))
        common_chinese = np.arange(0x4E00, 0xA000)
        self._table[common_chinese] = common_chinese << 8 | _STANDALONE

        self._powers = np.full(BLOCK_CHARACTERS, _BASE, np.uint64).cumprod()
        self._inverse_powers = np.full(BLOCK_CHARACTERS, pow(_BASE, -1, 2**64), np.uint64).cumprod()
        self._inverse_powers *= np.uint64(_BASE)
        self._index_pieces(vocabulary)

    def encode(self, lines: Sequence[str], sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Takes lines whose sizes, each with its end, add up to a block at most.

        Returns the ids, how many each line has, and the indices of intricate lines, which are given none.
        """
        code_points, line_ends = _code_points(" ".join(lines) + " "), np.cumsum(sizes) - 1
        entries = self._table.take(code_points)
        if not entries.all():
            self._learn(np.unique(code_points[entries == _UNSEEN]))
            entries = self._table.take(code_points)
        kinds = entries.astype(np.uint8)
        intricate = np.unique(np.searchsorted(line_ends, np.flatnonzero(kinds == _INTRICATE)))
        kinds[_ranges((line_ends - sizes + 1)[intricate], sizes[intricate])] = _SPACE
        if len(dropped := np.flatnonzero(kinds == _DROPPED)):
            entries, kinds = np.delete(entries, dropped), np.delete(kinds, dropped)
            line_ends -= np.searchsorted(dropped, line_ends)

        in_word, letter = kinds > _SPACE, kinds == _LETTER
        joined = np.concatenate([[False], letter[:-1] & letter[1:], [False]])
        starts, ends = np.flatnonzero(in_word & ~joined[:-1]), np.flatnonzero(in_word & ~joined[1:]) + 1
        id_at = self._cut_words(entries >> 8, starts, ends)
        positions = np.flatnonzero(id_at >= 0)
        return id_at.take(positions), np.diff(np.searchsorted(positions, line_ends), prepend=0), intricate

    def _cut_words(self, text: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """For each character, the id of the piece that starts there, or -1."""
        sums = np.zeros(len(text) + 1, np.uint64)
        np.cumsum(text * self._powers[: len(text)], out=sums[1:])

        def keys(first: np.ndarray, last: np.ndarray) -> np.ndarray:
            return (sums.take(last) - sums.take(first)) * self._inverse_powers.take(first)

        id_at = np.full(len(text), -1, np.int32)
        id_at[starts] = whole_ids = self._find(keys(starts, ends))
        several = np.flatnonzero(whole_ids < 0)
        starts, ends = starts[several], ends[several]
        unknown = ends - starts > self._longest_word

        # Each round takes one more piece from every unfinished word, trying all lengths at once.
        words = np.flatnonzero(~unknown)
        at, salt = starts[words], np.uint64(0)
        while len(words):
            tries = np.minimum(ends[words] - at, self._longest)
            last = _ranges(at + 1, tries)
            found = self._find(keys(np.repeat(at, tries), last) + salt)
            best = (
                np.maximum.reduceat(np.arange(1, len(found) + 1) * (found >= 0), np.cumsum(tries) - tries) - 1
            )
            id_at[at] = found[best]
            unknown[words[best < 0]] = True
            unfinished = (best >= 0) & (last[best] < ends[words])
            words, at, salt = words[unfinished], last[best[unfinished]], _CONTINUATION_KEY

        id_at[_ranges(starts[unknown], (ends - starts)[unknown])] = -1
        id_at[starts[unknown]] = self._unk_id
        return id_at

    def _index_pieces(self, vocabulary: Vocabulary) -> None:
        """Sorts the pieces' keys, and notes where those with the same leading bits begin."""
        texts = [token.removeprefix(CONTINUATION) for token in vocabulary.ids]
        sizes = np.fromiter(map(len, texts), np.int64)
        usable = (sizes > 0) & (sizes <= self._longest_word)
        terms = _code_points("".join(texts)) * self._powers.take(_ranges(0 * sizes, sizes), mode="clip")
        sums = np.concatenate([np.zeros(1, np.uint64), terms.cumsum()])
        keys = np.diff(sums[np.concatenate([[0], sizes.cumsum()])])
        keys[sizes != np.fromiter(map(len, vocabulary.ids), np.int64)] += _CONTINUATION_KEY
        keys, ids = keys[usable], np.fromiter(vocabulary.ids.values(), np.int32)[usable]

        order, bits = np.argsort(keys), len(keys).bit_length() + 3
        self._keys = np.append(keys[order], np.uint64(2**64 - 1))  # The last one stops every search.
        self._ids = np.append(ids[order], np.int32(-1))
        self._shift, self._longest = np.uint64(64 - bits), sizes[usable].max()
        per_bucket = np.bincount((keys >> self._shift).view(np.int64), minlength=1 << bits)
        self._bucket_starts = (per_bucket.cumsum() - per_bucket).astype(np.int32)

    def _find(self, keys: np.ndarray) -> np.ndarray:
        """The id for each key, or -1."""
        rows = self._bucket_starts.take((keys >> self._shift).view(np.int64)).astype(np.int64)
        found = self._keys.take(rows)
        behind = np.flatnonzero(found < keys)
        while len(behind):
            rows[behind] += 1
            found[behind] = self._keys[rows[behind]]
            behind = behind[found[behind] < keys[behind]]
        return (self._ids.take(rows) + 1) * (found == keys) - 1

    def _learn(self, code_points: np.ndarray) -> None:
        self._table[code_points] = [self._entry(chr(code_point)) for code_point in code_points.tolist()]

    def _entry(self, character: str) -> int:
        normal = characters.normalize_between_digits(character, self._casing)
        if normal in ("", " "):
            return _SPACE if normal else _DROPPED
        may_be_final_sigma = character == "Σ" and self._casing.do_lower_case
        is_private = unicodedata.category(character) == "Co"  # Some models drop these.
        # Stripping accents sorts neighbouring marks, including the few that it keeps.
        can_move = self._casing.strip_accents and unicodedata.combining(normal[0])
        if len(normal.strip()) != 1 or len(normal) == 2 or may_be_final_sigma or is_private or can_move:
            return _INTRICATE
        return ord(normal.strip()) << 8 | (_LETTER if len(normal) == 1 else _STANDALONE)


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


def _ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`range(start, start + size)` for each pair, end to end."""
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
