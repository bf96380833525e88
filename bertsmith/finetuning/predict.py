"""Runs a fine-tuned model over a file."""

import json
import tempfile
from typing import Any

from bertsmith import files, outputs
from bertsmith.errors import BertsmithError
from bertsmith.estimator.config import RunConfig
from bertsmith.estimator.estimator import Estimator
from bertsmith.finetuning.batches import Batches
from bertsmith.finetuning.classify import Classify
from bertsmith.finetuning.options import PredictOptions
from bertsmith.finetuning.qa import AnswerQuestions
from bertsmith.finetuning.tag import Tag
from bertsmith.finetuning.task import Prediction, Row, Task
from bertsmith.formats.task_heads import TaskName
from bertsmith.progress import Progress, no_progress
from bertsmith.text.data_file import DataFile

TASKS: dict[TaskName, type[Task]] = {task.NAME: task for task in (Classify, Tag, AnswerQuestions)}


def predict(options: PredictOptions, *, progress: Progress = no_progress) -> int:
    """`bertsmith predict`: writes a line of JSON for each example, and returns how many."""
    file = DataFile(options.input_file, options.input_encoding)
    outputs.check_files([("--output_file", options.output_file)], inputs=[file.path])
    model = options.load_model()
    if model.task is None:
        raise BertsmithError(f"{model.name} is not fine-tuned. Run `bertsmith finetune` on it first.")
    options.check_for(model.task.name)
    task = TASKS[model.task.name](model.assets, options)
    examples = task.read(file, "predict")
    rows = task.encode(file, examples)
    with files.atomic_write(options.output_file) as output, tempfile.TemporaryDirectory() as empty:
        task.first_weights, config = model.weights, RunConfig(jit_compile=False)
        estimator = Estimator(task.model_fn, empty, config, predict_batch_size=options.predict_batch_size)
        predictions, _ = run_model(estimator, task, examples, rows, progress)
        for prediction in predictions:
            line = json.dumps(prediction, ensure_ascii=False, default=str)  # An id may be a date.
            output.write(
                line.encode(errors="backslashreplace") + b"\n"
            )  # JSON may hold half a surrogate pair.
    return len(predictions)


def run_model(
    estimator: Estimator, task: Task, examples: list[Any], groups: list[list[Row]], progress: Progress
) -> tuple[list[Prediction], float]:
    """Each example's prediction, and the mean loss."""
    rows = [row for group in groups for row in group]
    batches = Batches(rows, task.CHOICES, task.LABEL_TYPE, one_shape=estimator.config.use_tpu)
    logits: list[Any] = [None] * len(rows)
    loss = 0.0
    results = zip(batches.order(), estimator.predict(batches.for_prediction), strict=False)
    for done, (index, output) in enumerate(results, 1):
        logits[index] = output["logits"]
        loss += float(output["loss"])
        progress("predicting", done, len(rows))
    in_order = iter(logits)
    predictions = [
        task.decode(example, group, [next(in_order) for _ in group])
        for example, group in zip(examples, groups, strict=True)
    ]
    return predictions, loss / max(sum(label is not None for row in rows for label in row.labels), 1)
