"""Measures how well a ranking finds each query's matches, by trec_eval's definitions.

Of passages with equal scores, trec_eval ranks the later one first. No ranking is ever sorted in full.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

_NDCG_DEPTH = 10
_RECALL_DEPTHS = (1, 10, 100)
_DEPTH = max(_RECALL_DEPTHS)
METRICS = (f"ndcg_at_{_NDCG_DEPTH}", "mrr", *(f"recall_at_{depth}" for depth in _RECALL_DEPTHS))

_SCORES_AT_ONCE = 2**22
_SAMPLING_STRIDE = 16
_DISCOUNTS = 1 / np.log2(np.arange(_NDCG_DEPTH) + 2)  # This is what a grade of 1 at each rank is worth.
_NO_PASSAGES = np.zeros(0, int)


class Judgements(NamedTuple):
    """What one query should find. A passage is known by its place among the scores."""

    matches: np.ndarray  # They are in ascending order.
    grades: np.ndarray  # Each match has one, which is above 0.
    left_out: np.ndarray = _NO_PASSAGES  # These passages are not ranked, even if they are among the matches.


def dot_products(queries: np.ndarray, passages: np.ndarray) -> Iterator[np.ndarray]:
    """Yields each query's scores, [passages]. Each is overwritten once the next is asked for."""
    # A product with few queries would spend its time reading the passages. With a quarter as many as the
    # vectors are wide, their scores take a quarter of the passages' memory.
    batch_size = min(max(_SCORES_AT_ONCE // len(passages), passages.shape[1] // 4, 1), len(queries))
    scores = np.empty((batch_size, len(passages)), np.result_type(queries, passages))
    for start in range(0, len(queries), batch_size):
        batch = queries[start : start + batch_size]
        yield from np.matmul(batch, passages.T, out=scores[: len(batch)])


def score_rankings(all_scores: Iterable[np.ndarray], all_judgements: Sequence[Judgements]) -> np.ndarray:
    """Returns [queries, METRICS]. A query without a match gets 0 in each, as in pytrec_eval."""
    metrics = np.zeros((len(all_judgements), len(METRICS)))
    for index, (scores, (matches, grades, left_out)) in enumerate(
        zip(all_scores, all_judgements, strict=True)
    ):
        if len(left_out):
            scores[left_out] = -np.inf
            is_ranked = scores[matches] > -np.inf
            matches = matches[is_ranked]
            grades = grades[is_ranked]
        if len(matches):
            metrics[index] = _score_ranking(scores, matches, grades)
    return metrics


def _score_ranking(scores: np.ndarray, matches: np.ndarray, grades: np.ndarray) -> list[float]:
    first_rank = _rank_of_best(scores, matches)
    found = np.zeros(_DEPTH)  # This is the grade of the passage at each rank.
    if first_rank <= _DEPTH and len(matches) == 1:
        found[first_rank - 1] = grades[0]
    elif first_rank <= _DEPTH:
        top = _top_passages(scores)
        nearest = np.searchsorted(matches, top).clip(max=len(matches) - 1)
        found[: len(top)] = np.where(matches[nearest] == top, grades[nearest], 0)

    ideal = np.sort(grades)[::-1][:_NDCG_DEPTH]
    ndcg = (found[:_NDCG_DEPTH] @ _DISCOUNTS) / (ideal @ _DISCOUNTS[: len(ideal)])
    recalls = [np.count_nonzero(found[:depth]) / len(matches) for depth in _RECALL_DEPTHS]
    return [ndcg, 1 / first_rank, *recalls]


def _rank_of_best(scores: np.ndarray, matches: np.ndarray) -> int:
    """Returns the rank of the first match, from 1, by counting the passages that are ahead of it."""
    best_score = scores[matches].max()
    place = matches[scores[matches] == best_score][-1]
    earlier_ones = np.count_nonzero(scores[:place] > best_score)
    later_ones = np.count_nonzero(scores[place + 1 :] >= best_score)
    return 1 + int(earlier_ones) + int(later_ones)


def _top_passages(scores: np.ndarray) -> np.ndarray:
    """Returns the best passages in order, as deep as any metric looks."""
    # At least that many passages reach the bound that a sample gives, and few others do.
    sample = scores[::_SAMPLING_STRIDE]
    bound = np.partition(sample, -_DEPTH)[-_DEPTH] if len(sample) > _DEPTH else -np.inf
    candidates = np.flatnonzero(scores >= bound)
    if len(candidates) > _DEPTH:
        bound = np.partition(scores[candidates], -_DEPTH)[-_DEPTH]
        candidates = candidates[scores[candidates] >= bound]
    return candidates[np.argsort(scores[candidates], kind="stable")[::-1][:_DEPTH]]
