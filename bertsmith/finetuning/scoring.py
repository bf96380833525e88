"""Runs a model once over a file's examples, and then scores any selection of them."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from bertsmith.finetuning.embed import Embed
from bertsmith.finetuning.examples import Compute, Examples
from bertsmith.finetuning.search import Search
from bertsmith.finetuning.task import Evaluation
from bertsmith.progress import Progress
from bertsmith.readers.search_corpus import SearchCorpus

Scorer = Callable[[Sequence[int]], Evaluation]  # It gets the indices of the examples that count.


def make_scorer(
    data: Examples,
    compute: Compute,
    batch_size: int,
    progress: Progress,
    corpus: SearchCorpus | None = None,
    *,
    with_bm25: bool = False,
) -> Scorer:
    """Runs the model. `corpus` and `with_bm25` are only for search."""
    task = data.task
    if isinstance(task, Embed):
        search = Search(task, data, corpus)
        return search.scorer(compute, batch_size, progress, with_bm25=with_bm25)

    predictions, losses = zip(*data.predictions(compute, batch_size, progress), strict=True)

    def score(indices: Sequence[int]) -> Evaluation:
        evaluation = task.score([data.examples[at] for at in indices], [predictions[at] for at in indices])
        metrics = {name: float(value) for name, value in evaluation.metrics.items()}
        if task.HAS_ROW_LOSS:
            rows = [row for at in indices for row in data.groups[at]]
            labelled = sum(np.count_nonzero(np.isfinite(np.array(row.labels, float))) for row in rows)
            metrics["eval_loss"] = sum(losses[at] for at in indices) / max(int(labelled), 1)
        return dataclasses.replace(evaluation, metrics=metrics)

    return score


def score_all(data: Examples, compute: Compute, batch_size: int, progress: Progress) -> Evaluation:
    return make_scorer(data, compute, batch_size, progress)(range(len(data.examples)))
