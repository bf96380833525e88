"""For the last lines of `finetune`: how well the model fits its data, and how it compares with a teacher."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any

from bertsmith.finetuning.examples import Compute, Examples
from bertsmith.finetuning.inputs import FinetuneInputs
from bertsmith.finetuning.scoring import score_all
from bertsmith.finetuning.settings import FinetuneSettings
from bertsmith.finetuning.task import NothingToScore
from bertsmith.finetuning.unseen import SEEN_EXAMPLES, UNSEEN_SUFFIX
from bertsmith.progress import no_progress
from bertsmith.runs.run import Metrics

_SAMPLED = 500  # The examples on which the fit to the training data, and a model's speed, are measured.


def measure_outcome(
    inputs: FinetuneInputs,
    settings: FinetuneSettings,
    metrics: Metrics,
    student: Compute,
    start_teacher: Callable[[], Compute],
    batch_size: int,
) -> dict[str, Any]:
    """Returns the content of outcome.json. `metrics` are the student's, on the held-out data."""
    metric = inputs.task.MAIN_METRIC

    def costs(texts: Examples, compute: Compute) -> dict[str, Any]:
        for each in (texts.sample(1), texts):  # The first pass pays for tracing.
            began = time.perf_counter()
            list(each.outputs(compute, batch_size, no_progress))
        speed = len(texts.examples) / (time.perf_counter() - began)
        return {"parameters": sum(map(math.prod, texts.task.shapes.values())), "texts_per_second": speed}

    outcome: dict[str, Any] = {"metric": metric}
    if inputs.labelled:
        with contextlib.suppress(NothingToScore):
            fit = score_all(inputs.labelled.sample(_SAMPLED), student, batch_size, no_progress)
            outcome["training_score"] = fit.metrics[metric]
    if not inputs.distillation:
        return outcome

    teacher = inputs.distillation.teacher
    compute = start_teacher()
    teachers_metrics: Metrics = {}
    # A teacher that does not tell what it was trained on has most likely seen all of --train_file.
    # A published encoder has not, and no task of ours has trained it.
    is_published_encoder = inputs.task.NAME == "embed" and teacher.task.is_new
    may_have_seen_all = teacher.trained_texts is None and settings.eval_share and not is_published_encoder
    if inputs.held_out and not may_have_seen_all:
        held_out = dataclasses.replace(inputs.held_out, data=teacher.in_own_tokens(inputs.held_out.data))
        teachers_metrics = held_out.score(compute, batch_size, no_progress).metrics

    def held_out_score(own_metrics: Metrics) -> float | None:
        """Returns the score on the examples that neither model has seen, or None if there are none."""
        return own_metrics.get(metric + UNSEEN_SUFFIX if SEEN_EXAMPLES in own_metrics else metric)

    texts = inputs.distillation.texts.sample(_SAMPLED)
    outcome["teacher"] = {
        "score": held_out_score(teachers_metrics),
        **costs(teacher.in_own_tokens(texts), compute),
    }
    outcome["student"] = {"score": held_out_score(metrics), **costs(texts, student)}
    return outcome
