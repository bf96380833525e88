"""Runs a fine-tuned model over a file: `predict` writes what it finds, and `evaluate` scores that."""

import json
import tempfile
from collections.abc import Iterator

from bertsmith import files, outputs
from bertsmith.errors import BertsmithError
from bertsmith.estimator.config import RunConfig
from bertsmith.estimator.estimator import Estimator
from bertsmith.finetuning.classify import Classify
from bertsmith.finetuning.examples import Examples, Output
from bertsmith.finetuning.multilabel import Multilabel
from bertsmith.finetuning.options import EvaluateOptions, PredictOptions
from bertsmith.finetuning.qa import AnswerQuestions
from bertsmith.finetuning.regress import Regress
from bertsmith.finetuning.tag import Tag
from bertsmith.finetuning.task import Evaluation, Task
from bertsmith.formats.task_heads import TaskName
from bertsmith.progress import Progress, no_progress
from bertsmith.runs.summary import write_metrics

TASKS: dict[TaskName, type[Task]] = {
    task.NAME: task for task in (Classify, Regress, Multilabel, Tag, AnswerQuestions)
}


def predict(options: PredictOptions, *, progress: Progress = no_progress) -> int:
    """`bertsmith predict`: writes a line of JSON for each example, and returns how many."""
    outputs.check_files([("--output_file", options.output_file)], inputs=[options.input_file])
    task = _load_task(options)
    data = Examples(task, options.input_file, "predict")
    with files.atomic_write(options.output_file) as output:
        for prediction in data.decode(_run(task, data, options.predict_batch_size, progress)):
            # An id may be a date. JSON can spell half of a surrogate pair, and UTF-8 cannot.
            line = json.dumps(prediction, ensure_ascii=False, default=str)
            output.write(line.encode(errors="backslashreplace") + b"\n")
    return len(data.examples)


def evaluate(options: EvaluateOptions, *, progress: Progress = no_progress) -> Evaluation:
    """`bertsmith evaluate`"""
    if options.output_file:
        outputs.check_files([("--output_file", options.output_file)], inputs=[options.eval_file])
    task = _load_task(options)
    data = Examples(task, options.eval_file, "evaluate")
    evaluation = data.score(_run(task, data, options.eval_batch_size, progress))
    if options.output_file:
        write_metrics(options.output_file, evaluation.metrics)
    return evaluation


def _load_task(options: PredictOptions | EvaluateOptions) -> Task:
    model = options.load_model()
    if model.task is None:
        raise BertsmithError(f"{model.name} is not fine-tuned. Run `bertsmith finetune` on it first.")
    options.check_for(model.task.name)
    task = TASKS[model.task.name](model.assets, options)
    task.first_weights = model.weights
    return task


def _run(task: Task, data: Examples, batch_size: int, progress: Progress) -> Iterator[Output]:
    with tempfile.TemporaryDirectory() as empty:
        estimator = Estimator(
            task.model_fn, empty, RunConfig(jit_compile=False), predict_batch_size=batch_size
        )
        return data.counted(estimator.predict(data.batches.for_prediction), progress)
