"""Grows word pieces by merging the best pair of neighbours, again and again."""

import array
import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from bertsmith.text.vocabulary import CONTINUATION

Pair = tuple[int, int]


def merged_pieces(
    words: Iterable[tuple[Sequence[str], int]], *, likelihood: bool, min_count: int
) -> Iterator[str]:
    """Yields the piece that each merge makes, given each word's pieces and count.

    The best pair AB has the highest count(AB), or with `likelihood` count(AB) / (count(A) × count(B)), among
    those with a count of `min_count` or more. Ties go to the commoner pair, then to the older pieces; the
    pieces that the words start with are as old as their place in alphabetical order.
    """
    merger = _Merger(list(words), min_count)
    while pair := merger.best_pair(likelihood):
        yield merger.merge(pair)


class _Merger:
    """Keeps the counts of pairs as words are merged. A merge visits only the words that have the pair.

    Scores are an array, which is searched anew for each merge.
    A heap would not pay: under `likelihood`, merging AB changes the score of every pair with A or B in it.
    """

    def __init__(self, words: list[tuple[Sequence[str], int]], min_count: int) -> None:
        self._min_count = min_count
        self._pieces = sorted({piece for pieces, _ in words for piece in pieces})
        self._numbers = {piece: number for number, piece in enumerate(self._pieces)}
        self._words = [[self._numbers[piece] for piece in pieces] for pieces, _ in words]
        self._word_counts = [count for _, count in words]
        self._piece_counts = array.array("d", [0] * len(self._pieces))

        self._pair_counts: dict[Pair, int] = collections.defaultdict(int)
        # Words that have, or once had, the pair.
        self._words_with: dict[Pair, list[int]] = collections.defaultdict(list)
        # A row for each pair that has reached the minimum count. Its count here is 0 while it is below.
        self._rows: dict[Pair, int] = {}
        self._lefts = array.array("q")
        self._rights = array.array("q")
        self._counts = array.array("q")

        changes: dict[Pair, int] = collections.defaultdict(int)
        for index, (word, count) in enumerate(zip(self._words, self._word_counts, strict=True)):
            for number in word:
                self._piece_counts[number] += count
            for pair in itertools.pairwise(word):
                changes[pair] += count
                self._words_with[pair].append(index)
        self._apply(changes)

    def best_pair(self, likelihood: bool) -> Pair | None:
        counts, lefts, rights = map(np.asarray, (self._counts, self._lefts, self._rights))
        scores = counts
        if likelihood:
            piece_counts = np.maximum(self._piece_counts, 1)
            scores = counts / (piece_counts[lefts] * piece_counts[rights])
        best_score = scores.max(initial=0)
        if best_score == 0:
            return None
        tied = np.flatnonzero(scores == best_score)
        tied = tied[counts[tied] == counts[tied].max()]
        best = tied[np.argmin(lefts[tied] * len(self._pieces) + rights[tied])]
        return self._lefts[best], self._rights[best]

    def merge(self, pair: Pair) -> str:
        """Joins the pair in every word, and returns the piece that it makes."""
        left, right = pair
        piece = self._pieces[left] + self._pieces[right].removeprefix(CONTINUATION)
        merged = self._numbers.setdefault(piece, len(self._pieces))
        if merged == len(self._pieces):
            self._pieces.append(piece)
            self._piece_counts.append(0)

        changes: dict[Pair, int] = collections.defaultdict(int)
        for index in self._words_with.pop(pair):
            word = self._words[index]
            count = self._word_counts[index]
            at = 0
            while at < len(word) - 1:
                if word[at] == left and word[at + 1] == right:
                    word[at : at + 2] = [merged]
                    changes[pair] -= count
                    if at > 0:
                        changes[word[at - 1], left] -= count
                        changes[word[at - 1], merged] += count
                        self._words_with[word[at - 1], merged].append(index)
                    if at < len(word) - 1:
                        changes[right, word[at + 1]] -= count
                        changes[merged, word[at + 1]] += count
                        self._words_with[merged, word[at + 1]].append(index)
                    self._piece_counts[left] -= count
                    self._piece_counts[right] -= count
                    self._piece_counts[merged] += count
                at += 1
        self._apply(changes)
        return piece

    def _apply(self, changes: dict[Pair, int]) -> None:
        for pair, change in changes.items():
            self._pair_counts[pair] += change
            count = self._pair_counts[pair]
            if pair in self._rows:
                self._counts[self._rows[pair]] = count if count >= self._min_count else 0
            elif count >= self._min_count:
                self._rows[pair] = len(self._rows)
                self._lefts.append(pair[0])
                self._rights.append(pair[1])
                self._counts.append(count)
