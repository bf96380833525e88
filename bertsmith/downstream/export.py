"""`bertsmith export`. `formats/` writes the model, and this measures what quantising costs it.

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
from bertsmith.formats.export import DEFAULT_MAX_INT8_LOSS, ExportOptions, ExportSummary, Facts, write_export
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
    quantize = functools.partial(_quantize, options, progress) if options.quantize else None
    return write_export(options, quantize)


def _quantize(options: ExportOptions, progress: Progress, model: Model, folder: str) -> Facts:
    """Adds the int8 file to a folder that has the float32 one, and returns how the two compare."""
    from bertsmith.formats.onnx import quantizing, runtime, writer
    from bertsmith.formats.onnx.writer import FLOAT_FILE, INT8_FILE

    exact = runtime.Session(os.path.join(folder, FLOAT_FILE))
    if not options.eval_file:
        measure = quantizing.agreement(model, _sample_examples(model), exact, "agreement on sample texts")
    elif model.task or model.search:
        measure = _task_metric(model, options.eval_file, progress)
    else:
        name = f"agreement on {os.path.basename(options.eval_file)}"
        measure = quantizing.agreement(model, _read_examples(options.eval_file), exact, name)

    max_loss = DEFAULT_MAX_INT8_LOSS if options.max_int8_loss is None else options.max_int8_loss
    float_score = measure.score(exact)
    int8 = quantizing.write_int8(model, os.path.join(folder, INT8_FILE), measure, float_score, max_loss)

    float_megabytes = writer.size(folder, FLOAT_FILE) / 1e6
    int8_megabytes = writer.size(folder, INT8_FILE) / 1e6
    matrices = f"{int8.quantized_matrices} of {int8.all_matrices} matrices"
    return {
        "ONNX files": f"{float_megabytes:,.1f} MB in float32, {int8_megabytes:,.1f} MB in int8",
        "in int8": f"the embeddings and {matrices}, in {INT8_FILE}",
        measure.name: f"{100 * float_score:.2f} in float32, {100 * int8.score:.2f} in int8",
    }


def _sample_examples(model: Model) -> list[tuple[str, ...]]:
    """Returns built-in texts, in pairs if the model's task reads pairs."""
    from bertsmith.formats.onnx.runtime import sample_texts

    task = model.task
    if task and (task.name == "qa" or task.settings.get("texts_a_row") == 2):
        return list(itertools.pairwise(sample_texts()))
    return [(text,) for text in sample_texts()]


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
        evaluation = data.score(functools.partial(outputs_of, session), options.eval_batch_size, progress)
        return evaluation.metrics[task.MAIN_METRIC]

    name = f"{task.MAIN_METRIC.removeprefix('eval_')} on {os.path.basename(path)}"
    spacing = max(len(data.rows) // _SAMPLE_ROWS, 1)
    return Measure(name, score, sample=pad([row.inputs for row in data.rows[::spacing]]))
