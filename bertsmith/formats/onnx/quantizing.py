"""Writes the int8 file, with as few matrices left in float as keep its loss within a limit."""

import dataclasses
import itertools
import math
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bertsmith.errors import BertsmithError
from bertsmith.formats.loading import Model
from bertsmith.formats.onnx.encoders import build
from bertsmith.formats.onnx.graph import int8_error
from bertsmith.formats.onnx.runtime import Batch, Session, at_tokens, batch_of, sample_texts
from bertsmith.formats.onnx.writer import FLOAT_FILE, INT8_FILE, size

_SHARES_IN_FLOAT = (0, 1 / 16, 1 / 8, 1 / 4, 1 / 2)  # These are tried in turn.
_BATCH_SIZE = 16
_SAMPLE_LENGTH = 128


@dataclasses.dataclass(frozen=True)
class Measure:
    """A way to score an ONNX file. A higher score is better, and the highest is 1."""

    name: str
    score: Callable[[Session], float]
    sample: Batch  # These typical inputs show which matrices suffer most.


MakeMeasure = Callable[[Model, Session], Measure]  # The session runs the model's float32 file.


class Int8File(NamedTuple):
    score: float
    quantized_matrices: int
    all_matrices: int


def add_int8(model: Model, folder: str, make_measure: MakeMeasure, max_loss: float) -> dict[str, str]:
    """Adds the int8 file to a folder that has the float32 one, and returns how the two compare."""
    exact = Session(os.path.join(folder, FLOAT_FILE))
    measure = make_measure(model, exact)
    float_score = measure.score(exact)
    int8 = write_int8(model, os.path.join(folder, INT8_FILE), measure, float_score, max_loss)

    float_megabytes = size(folder, FLOAT_FILE) / 1e6
    int8_megabytes = size(folder, INT8_FILE) / 1e6
    matrices = f"{int8.quantized_matrices} of {int8.all_matrices} matrices"
    return {
        "ONNX files": f"{float_megabytes:,.1f} MB in float32, {int8_megabytes:,.1f} MB in int8",
        "in int8": f"the embeddings and {matrices}, in {INT8_FILE}",
        measure.name: f"{100 * float_score:.2f} in float32, {100 * int8.score:.2f} in int8",
    }


def agreement_on_sample_texts(model: Model, exact: Session) -> Measure:
    """Returns the `agreement` on built-in texts, which are in pairs if the model's task reads pairs."""
    texts: list[tuple[str, ...]] = [(text,) for text in sample_texts()]
    task = model.task
    if task and (task.name == "qa" or task.settings.get("texts_a_row") == 2):
        texts = list(itertools.pairwise(sample_texts()))
    return agreement(model, texts, exact, "agreement on sample texts")


def agreement(model: Model, texts: Sequence[Sequence[str]], exact: Session, name: str) -> Measure:
    """Returns a measure of how a file's outputs correlate with the exact ones.

    Unlike a cosine, a correlation counts only what differs between texts.
    """
    batches = [
        batch_of(model, texts[start : start + _BATCH_SIZE], _SAMPLE_LENGTH)
        for start in range(0, len(texts), _BATCH_SIZE)
    ]

    def centered_outputs(session: Session) -> np.ndarray:
        outputs = np.concatenate([at_tokens(session.result(batch), batch) for batch in batches])
        return (outputs - outputs.mean(axis=0)).ravel()

    expected = centered_outputs(exact)

    def correlation(session: Session) -> float:
        return float(np.corrcoef(centered_outputs(session), expected)[0, 1])

    return Measure(name, correlation, sample=batches[0])


def write_int8(model: Model, path: str, measure: Measure, float_score: float, max_loss: float) -> Int8File:
    """Writes the file. It may score at most `max_loss` points, of 100, below the `float_score`."""
    most_sensitive_first: list[str] = []
    for share in _SHARES_IN_FLOAT:
        if share > 0 and not most_sensitive_first:  # Most models never need the ranking.
            most_sensitive_first = _rank_by_sensitivity(model, path, measure.sample)
        in_float = most_sensitive_first[: math.ceil(share * len(most_sensitive_first))]
        graph = build(model, in_float)
        graph.save(path)
        score = measure.score(Session(path))
        loss = 100 * (float_score - score)
        if loss <= max_loss + 1e-9:
            return Int8File(score, len(graph.products) - len(in_float), len(graph.products))
    raise BertsmithError(
        f"In int8, the {measure.name} falls from {100 * float_score:.1f} to {100 * score:.1f}, even with "
        "half of the matrices left in float32. Leave out --quantize, or raise --max_int8_loss."
    )


def _rank_by_sensitivity(model: Model, scratch_path: str, sample: Batch) -> list[str]:
    """Returns the matrices' names, beginning with the one whose product suffers most in int8.

    The usual cause is a few large inputs, which leave the others too few levels.
    """
    graph = build(model)
    for name, product in graph.products.items():
        graph.output(name, product.inputs)
    graph.save(scratch_path)
    inputs = Session(scratch_path).outputs(sample)
    errors = {
        name: int8_error(inputs[name].reshape(-1, len(product.kernel)), product.kernel)
        for name, product in graph.products.items()
    }
    return sorted(errors, key=lambda name: errors[name], reverse=True)
