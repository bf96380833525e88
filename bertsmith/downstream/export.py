"""`bertsmith export`. `formats/` writes the model, and this measures what quantising costs it."""

from __future__ import annotations

import functools
import itertools
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from bertsmith.data import corpus_files
from bertsmith.errors import BertsmithError
from bertsmith.finetuning.options import EvaluateOptions
from bertsmith.formats.export import ExportOptions, ExportSummary, Facts, write_export
from bertsmith.formats.loading import Model
from bertsmith.progress import Progress, no_progress
from bertsmith.readers.texts import TextsOptions

if TYPE_CHECKING:
    from bertsmith.formats.onnx.quantizing import Measure
    from bertsmith.formats.onnx.runtime import Session

_FEWEST_TEXTS, _MOST_TEXTS = 10, 1000


def export(options: ExportOptions, *, progress: Progress = no_progress) -> ExportSummary:
    """`bertsmith export`"""
    return write_export(
        options, functools.partial(_quantize, options, progress) if options.quantize else None
    )


def _quantize(options: ExportOptions, progress: Progress, model: Model, folder: str) -> Facts:
    from bertsmith.formats.onnx import quantizing, runtime, writer
    from bertsmith.formats.onnx.writer import FLOAT_FILE, INT8_FILE

    exact = runtime.Session(os.path.join(folder, FLOAT_FILE))
    if options.eval_file and (model.task or model.search):
        measure = _task_metric(model, options.eval_file, progress)
    else:
        where = os.path.basename(options.eval_file or "sample texts")
        measure = quantizing.agreement(
            model, _texts(model, options.eval_file), exact, f"agreement on {where}"
        )
    before = measure.score(exact)
    after, matrices = quantizing.write_int8(
        model, os.path.join(folder, INT8_FILE), measure, before, options.max_int8_loss
    )
    sizes = (writer.size(folder, name) for name in (FLOAT_FILE, INT8_FILE))
    return {
        "ONNX files": "{:,.1f} MB in float32, {:,.1f} MB in int8".format(*(size / 1e6 for size in sizes)),
        "in int8": f"the embeddings and {matrices}, in {INT8_FILE}",
        measure.name: f"{100 * before:.2f} in float32, {100 * after:.2f} in int8",
    }


def _texts(model: Model, path: str | None) -> list[tuple[str, ...]]:
    from bertsmith.formats.onnx.runtime import sample_texts

    if not path:
        reads_pairs = model.task and (model.task.name == "qa" or model.task.settings.get("texts_a_row") == 2)
        return (
            list(itertools.pairwise(sample_texts())) if reads_pairs else [(text,) for text in sample_texts()]
        )
    rows = TextsOptions(input_file=path).texts(corpus_files.find_files(path))
    texts = [row.texts for row in itertools.islice(rows, _MOST_TEXTS)]
    if len(set(texts)) < _FEWEST_TEXTS:
        raise BertsmithError(f"{path} has too few texts to measure on. Give {_FEWEST_TEXTS} or more.")
    return texts


def _task_metric(model: Model, path: str, progress: Progress) -> Measure:
    from bertsmith.finetuning.examples import Examples
    from bertsmith.finetuning.predict import task_of
    from bertsmith.formats.onnx.quantizing import Measure
    from bertsmith.text.framing import pad

    options = EvaluateOptions(checkpoint=model.name, eval_file=path)
    task = task_of(model, options)
    data = Examples.read(task, path, "evaluate")

    def score(session: Session) -> float:
        def compute(features: Any) -> list[Any]:
            if not model.task:
                return [{"logits": row / np.linalg.norm(row)} for (row,) in session.result(features)]
            return [
                {"logits": row, "loss": 0}
                for row in np.asarray(task.arranged(session.result(features), features))
            ]

        return data.score(compute, options.eval_batch_size, progress).metrics[task.MAIN_METRIC]

    name = f"{task.MAIN_METRIC.removeprefix('eval_')} on {os.path.basename(path)}"
    return Measure(name, score, pad([row.inputs for row in data.rows[:: max(len(data.rows) // 16, 1)]]))
