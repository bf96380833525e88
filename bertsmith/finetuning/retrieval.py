"""How well vectors find each query's relevant passages, by trec_eval's definitions."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from bertsmith.finetuning.task import Evaluation

_SCORES_AT_ONCE = 2**22
_NDCG_DEPTH, _RECALL_DEPTHS = 10, (1, 10, 100)
_GAINS = 1 / np.log2(np.arange(_NDCG_DEPTH) + 2)


def score_retrieval(
    queries: np.ndarray,
    passages: np.ndarray,
    relevant: Sequence[Collection[int]],
    own: Sequence[int] | None = None,
) -> Evaluation:
    """Ranks by dot product. If the queries are among the passages, `own` has the place of each."""
    rows, firsts = [], []
    for index, scores in enumerate(_scores(queries, passages)):
        is_wanted = np.zeros(len(passages), bool)
        is_wanted[list(relevant[index])] = True
        if own:
            scores[own[index]], is_wanted[own[index]] = -np.inf, False
        # Down to the first relevant passage at least. Of equal scores, trec_eval ranks the later one first.
        depth = min(max(_RECALL_DEPTHS), len(scores))
        top = np.flatnonzero(scores >= min(np.partition(scores, -depth)[-depth], scores[is_wanted].max()))
        hits, count = is_wanted[top[np.argsort(scores[top], kind="stable")[::-1]]], is_wanted.sum()
        firsts.append(hits.argmax() + 1)
        gain = _GAINS[: len(hits)] @ hits[:_NDCG_DEPTH] / _GAINS[:count].sum()
        rows.append([gain, 1 / firsts[-1], *(hits[:depth].sum() / count for depth in _RECALL_DEPTHS)])
    names = [f"eval_ndcg_at_{_NDCG_DEPTH}", "eval_mrr", *(f"eval_recall_at_{n}" for n in _RECALL_DEPTHS)]
    counts = [f"{len(queries):,}", f"{len(passages):,}", f"{np.median(firsts):g}"]
    table = [["queries", "passages", "median rank of the first hit"], counts]
    return Evaluation(dict(zip(names, np.mean(rows, 0), strict=True)), table, np.array(rows)[:, 0])


def _scores(queries: np.ndarray, passages: np.ndarray) -> Iterator[np.ndarray]:
    size = max(_SCORES_AT_ONCE // len(passages), 1)
    for start in range(0, len(queries), size):
        yield from queries[start : start + size] @ passages.T
