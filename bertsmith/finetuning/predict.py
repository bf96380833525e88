"""Runs a fine-tuned model over a file: `predict` writes what it finds, and `evaluate` scores that."""

import dataclasses

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.estimator.inference import local_function
from bertsmith.files import outputs
from bertsmith.finetuning.classify import Classify
from bertsmith.finetuning.embed import Embed
from bertsmith.finetuning.examples import Examples
from bertsmith.finetuning.held_out import HeldOut, trained_texts_of
from bertsmith.finetuning.multilabel import Multilabel
from bertsmith.finetuning.options import EvaluateOptions, PredictOptions, TaskOptions
from bertsmith.finetuning.qa import AnswerQuestions
from bertsmith.finetuning.regress import Regress
from bertsmith.finetuning.tag import Tag
from bertsmith.finetuning.task import Evaluation, Task
from bertsmith.formats.loading import Model
from bertsmith.model.task_heads import TaskName
from bertsmith.progress import Progress, no_progress
from bertsmith.readers.json_objects import json_line
from bertsmith.runs.summary import write_metrics

TASKS: dict[TaskName, type[Task]] = {
    task.NAME: task for task in (Classify, Regress, Multilabel, Tag, AnswerQuestions, Embed)
}


def predict(options: PredictOptions, *, progress: Progress = no_progress) -> int:
    """Runs `bertsmith predict`. It writes a line of JSON for each example, and returns how many."""
    outputs.check_files([("--output_file", options.output_file)], inputs=options.input_paths())
    model = options.load_model()
    if not model.task:
        raise BertsmithError(
            f"{model.name} is not fine-tuned to give labels. Run `bertsmith finetune` on it first, "
            "or `bertsmith embed` for its vectors."
        )
    data = Examples.read(task_of(model, options), options.input_file, "predict")
    compute = local_function(data.task.outputs, model.variables)
    with files.atomic_write(options.output_file) as output:
        for prediction, _ in data.predictions(
            compute, options.predict_batch_size, progress, with_details=True
        ):
            output.write(json_line(prediction))
    return len(data.examples)


def evaluate(options: EvaluateOptions, *, progress: Progress = no_progress) -> Evaluation:
    """Runs `bertsmith evaluate`, and returns the scores."""
    if options.output_file:
        outputs.check_files([("--output_file", options.output_file)], inputs=options.input_paths())
    model = options.load_model()
    is_meant = model.task or options.task or model.sentence_modules or options.corpus_file
    unfit = (
        f"{model.name} is not fine-tuned. Run `bertsmith finetune` on it first, "
        "or give --task=embed to score its vectors on search."
    )
    try:
        data = Examples.read(task_of(model, options), options.eval_file, "evaluate")
    except BertsmithError as error:
        raise error if is_meant else BertsmithError(f"{unfit} As a file for search: {error}") from None
    if not is_meant and data.examples[0].label is not None:
        raise BertsmithError(unfit)
    compute = local_function(data.task.outputs, model.variables)
    held_out = HeldOut.of(data, trained_texts_of(model.name))
    evaluation = held_out.score(compute, options.eval_batch_size, progress, with_bm25=True)
    if options.output_file:
        write_metrics(options.output_file, evaluation.metrics)
    return evaluation


def task_of(model: Model, options: TaskOptions) -> Task:
    """Returns the task that runs a model. A model without a head gives vectors."""
    options.check_for(model.task.name if model.task else "embed")
    if model.task:
        return TASKS[model.task.name](model.assets, options)
    return Embed(
        dataclasses.replace(model.assets, task=model.search, modules=model.sentence_modules), options
    )
