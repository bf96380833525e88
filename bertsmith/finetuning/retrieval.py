"""Measures how well vectors find each query's relevant passages, by trec_eval's definitions."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from bertsmith.finetuning.task import Evaluation

_SCORES_AT_ONCE = 2**22
_NDCG_DEPTH = 10
_RECALL_DEPTHS = (1, 10, 100)
_GAINS = 1 / np.log2(np.arange(_NDCG_DEPTH) + 2)  # This is what a hit at each rank is worth.


def score_retrieval(
    queries: np.ndarray,
    passages: np.ndarray,
    relevant: Sequence[Collection[int]],
    own: Sequence[int] | None = None,
) -> Evaluation:
    """Ranks passages by dot product. If the queries are among the passages, `own` has the index of each."""
    metrics_by_query = []
    first_ranks = []
    for index, scores in enumerate(_scores(queries, passages)):
        is_relevant = np.zeros(len(passages), bool)
        is_relevant[list(relevant[index])] = True
        if own:  # A query must not find itself.
            scores[own[index]] = -np.inf
            is_relevant[own[index]] = False
        is_hit = is_relevant[_top_passages(scores, is_relevant)]  # [ranks]
        relevant_count = is_relevant.sum()
        first_rank = is_hit.argmax() + 1
        ndcg = _GAINS[: len(is_hit)] @ is_hit[:_NDCG_DEPTH] / _GAINS[:relevant_count].sum()
        recalls = [is_hit[:depth].sum() / relevant_count for depth in _RECALL_DEPTHS]
        metrics_by_query.append([ndcg, 1 / first_rank, *recalls])
        first_ranks.append(first_rank)

    names = [f"eval_ndcg_at_{_NDCG_DEPTH}", "eval_mrr", *(f"eval_recall_at_{n}" for n in _RECALL_DEPTHS)]
    values = np.array(metrics_by_query)  # [queries, metrics]
    table = [
        ["queries", "passages", "median rank of the first hit"],
        [f"{len(queries):,}", f"{len(passages):,}", f"{np.median(first_ranks):g}"],
    ]
    return Evaluation(dict(zip(names, values.mean(axis=0), strict=True)), table, values[:, 0])


def _top_passages(scores: np.ndarray, is_relevant: np.ndarray) -> np.ndarray:
    """Returns the best passages in order, as deep as any metric looks and down to the first relevant one."""
    depth = min(max(_RECALL_DEPTHS), len(scores))
    lowest_score = min(np.partition(scores, -depth)[-depth], scores[is_relevant].max())
    top = np.flatnonzero(scores >= lowest_score)
    # Of equal scores, trec_eval ranks the later one first.
    return top[np.argsort(scores[top], kind="stable")[::-1]]


def _scores(queries: np.ndarray, passages: np.ndarray) -> Iterator[np.ndarray]:
    """Yields each query's scores, [passages], and holds only some at a time."""
    batch_size = max(_SCORES_AT_ONCE // len(passages), 1)
    for start in range(0, len(queries), batch_size):
        yield from queries[start : start + batch_size] @ passages.T
