"""For the last lines of `finetune`: how well the model fits its data, and how it compares with a teacher."""

import math
import time
from collections.abc import Callable
from typing import Any

from bertsmith.finetuning.examples import Compute, Examples
from bertsmith.finetuning.inputs import FinetuneInputs
from bertsmith.finetuning.task import NothingToScore
from bertsmith.progress import no_progress
from bertsmith.runs.run import Metrics

_SAMPLED = 500  # The examples on which the fit to the training data, and a model's speed, are measured.


def measure_outcome(
    inputs: FinetuneInputs,
    metrics: Metrics,
    student: Compute,
    start_teacher: Callable[[], Compute],
    batch_size: int,
) -> dict[str, Any]:
    """Returns the content of outcome.json. `metrics` are the student's, on the held-out data."""
    metric = inputs.task.MAIN_METRIC

    def score(data: Examples, compute: Compute) -> float | None:
        try:
            return data.score(compute, batch_size, no_progress).metrics[metric]
        except NothingToScore:
            return None

    def costs(texts: Examples, compute: Compute) -> dict[str, Any]:
        for each in (texts.sample(1), texts):  # The first pass pays for tracing.
            began = time.perf_counter()
            list(each.outputs(compute, batch_size, no_progress))
        speed = len(texts.examples) / (time.perf_counter() - began)
        return {"parameters": sum(map(math.prod, texts.task.shapes.values())), "texts_per_second": speed}

    outcome: dict[str, Any] = {"metric": metric}
    if inputs.labelled:
        outcome["training_score"] = score(inputs.labelled.sample(_SAMPLED), student)
    if inputs.distillation:
        teacher = inputs.distillation.teacher
        texts = inputs.distillation.texts.sample(_SAMPLED)
        compute = start_teacher()
        teachers_score = score(teacher.in_own_tokens(inputs.held_out), compute) if inputs.held_out else None
        outcome["teacher"] = {"score": teachers_score, **costs(teacher.in_own_tokens(texts), compute)}
        outcome["student"] = {"score": metrics.get(metric), **costs(texts, student)}
    return outcome
