"""Runs a fine-tuned model over a file: `predict` writes what it finds, and `evaluate` scores that."""

from bertsmith import files, outputs
from bertsmith.errors import BertsmithError
from bertsmith.estimator.inference import local_function
from bertsmith.finetuning.examples import Compute, Examples
from bertsmith.finetuning.inputs import TASKS
from bertsmith.finetuning.options import EvaluateOptions, PredictOptions
from bertsmith.finetuning.task import Evaluation, Task
from bertsmith.progress import Progress, no_progress
from bertsmith.readers.json_objects import json_line
from bertsmith.runs.summary import write_metrics


def predict(options: PredictOptions, *, progress: Progress = no_progress) -> int:
    """`bertsmith predict`: writes a line of JSON for each example, and returns how many."""
    outputs.check_files(options)
    task, compute = _load(options)
    data = Examples(task, options.input_file, "predict")
    with files.atomic_write(options.output_file) as output:
        for prediction, _ in data.predictions(
            compute, options.predict_batch_size, progress, with_details=True
        ):
            output.write(json_line(prediction))
    return len(data.examples)


def evaluate(options: EvaluateOptions, *, progress: Progress = no_progress) -> Evaluation:
    """`bertsmith evaluate`"""
    if options.output_file:
        outputs.check_files(options)
    task, compute = _load(options)
    evaluation = Examples(task, options.eval_file, "evaluate").score(
        compute, options.eval_batch_size, progress
    )
    if options.output_file:
        write_metrics(options.output_file, evaluation.metrics)
    return evaluation


def _load(options: PredictOptions | EvaluateOptions) -> tuple[Task, Compute]:
    model = options.load_model()
    if model.task is None:
        raise BertsmithError(f"{model.name} is not fine-tuned. Run `bertsmith finetune` on it first.")
    options.check_for(model.task.name)
    task = TASKS[model.task.name](model.assets, options)
    return task, local_function(task.outputs, model.variables)
