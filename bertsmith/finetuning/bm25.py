"""Scores passages by their words alone, with BM25. A model is worth serving only if it does better.

The formula is Lucene's, as `bm25s` has it. English stop words are left out, and the others are stemmed.
"""

import array
import functools
from collections.abc import Iterable, Iterator, Sequence

import bm25s
import numpy as np
import Stemmer

from bertsmith.text import characters

_STOP_WORDS = frozenset(bm25s.stopwords.STOPWORDS_EN)
_CACHED_WORDS = 2**18
# A word that no query has adds to no score, but it counts towards its passage's length.
_UNASKED_WORD = 0


class _WordBreaks(dict[int, str]):
    """A table for `str.translate` that puts spaces between words. Each Chinese character is a word."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if characters.is_chinese(character):
            self[code] = f" {character} "
        else:
            self[code] = character if characters.continues_word(character) else " "
        return self[code]


def bm25_scores(
    queries: Sequence[str], passages: Iterable[tuple[int, str]], passage_count: int
) -> Iterator[np.ndarray]:
    """Yields each query's scores, [passages]. Each passage comes with its place among those."""
    breaks = _WordBreaks()
    stem = Stemmer.Stemmer("english").stemWord

    def words_of(text: str) -> list[str]:
        return [word for word in text.casefold().translate(breaks).split() if word not in _STOP_WORDS]

    stem_ids = {"": _UNASKED_WORD}
    query_ids = [
        [stem_ids.setdefault(stem(word), len(stem_ids)) for word in words_of(query)] for query in queries
    ]

    @functools.lru_cache(_CACHED_WORDS)
    def id_of(word: str) -> int:
        return stem_ids.get(stem(word), _UNASKED_WORD)

    # An array takes half the memory of a list, or less.
    type_code = "H" if len(stem_ids) <= 2**16 else "I"
    passage_ids = [array.array(type_code)] * passage_count
    for place, text in passages:
        passage_ids[place] = array.array(type_code, map(id_of, words_of(text)))
    if not any(passage_ids):  # The mean length would be 0.
        yield from (np.zeros(passage_count, np.float32) for _ in queries)
        return

    index = bm25s.BM25(csc_backend="scipy")
    index.index((passage_ids, stem_ids), show_progress=False)
    del passage_ids
    yield from map(index.get_scores_from_ids, query_ids)
