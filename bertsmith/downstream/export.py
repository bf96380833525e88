"""`bertsmith export`. `formats/` writes the model, and this scores its int8 file on the user's data.

What needs ONNX Runtime or TensorFlow is imported inside the functions, since most exports do without.
"""

from __future__ import annotations

import functools
import itertools
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from bertsmith.data import corpus_files
from bertsmith.errors import BertsmithError
from bertsmith.finetuning.options import EvaluateOptions
from bertsmith.formats.export import ExportOptions, ExportSummary, write_export
from bertsmith.formats.loading import Model
from bertsmith.progress import Progress, no_progress
from bertsmith.readers.texts import TextsOptions
from bertsmith.text.framing import pad

if TYPE_CHECKING:
    from bertsmith.formats.onnx.quantizing import Measure
    from bertsmith.formats.onnx.runtime import Session

_MIN_TEXTS = 10
_MAX_TEXTS = 1000
_SAMPLE_ROWS = 16


def export(options: ExportOptions, *, progress: Progress = no_progress) -> ExportSummary:
    """Writes a model for other tools, as `bertsmith export` does."""
    if not options.eval_file:
        return write_export(options)
    return write_export(options, functools.partial(_measure_on_file, options.eval_file, progress))


def _measure_on_file(path: str, progress: Progress, model: Model, exact: Session) -> Measure:
    from bertsmith.formats.onnx import quantizing

    if model.task or model.search:
        return _task_metric(model, path, progress)
    return quantizing.agreement(model, _read_examples(path), exact, f"agreement on {os.path.basename(path)}")


def _read_examples(path: str) -> list[tuple[str, ...]]:
    """Returns the first texts, or pairs of texts, in the user's file."""
    rows = TextsOptions(input_file=path).texts(corpus_files.find_files(path))
    examples = [row.texts for row in itertools.islice(rows, _MAX_TEXTS)]
    if len(set(examples)) < _MIN_TEXTS:
        raise BertsmithError(f"{path} has too few texts to measure on. Give {_MIN_TEXTS} or more.")
    return examples


def _task_metric(model: Model, path: str, progress: Progress) -> Measure:
    """Returns a measure that scores an ONNX file as `bertsmith evaluate` would score the model."""
    from bertsmith.finetuning.examples import Examples
    from bertsmith.finetuning.predict import task_of
    from bertsmith.finetuning.scoring import score_all
    from bertsmith.formats.onnx.quantizing import Measure

    options = EvaluateOptions(checkpoint=model.name, eval_file=path)
    task = task_of(model, options)
    data = Examples.read(task, path, "evaluate")

    def outputs_of(session: Session, features: Any) -> list[dict[str, Any]]:
        result = session.result(features)  # [batch, 1 or length, outputs]
        if model.task is None:  # The task of search scores vectors of length 1.
            return [{"logits": vector / np.linalg.norm(vector)} for vector in result[:, 0]]
        return [{"logits": logits, "loss": 0} for logits in np.asarray(task.arranged(result, features))]

    def score(session: Session) -> float:
        evaluation = score_all(
            data, functools.partial(outputs_of, session), options.eval_batch_size, progress
        )
        return evaluation.metrics[task.MAIN_METRIC]

    name = f"{task.MAIN_METRIC.removeprefix('eval_')} on {os.path.basename(path)}"
    spacing = max(len(data.rows) // _SAMPLE_ROWS, 1)
    return Measure(name, score, sample=pad([row.inputs for row in data.rows[::spacing]]))
