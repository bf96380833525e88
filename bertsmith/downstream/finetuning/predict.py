"""Runs a fine-tuned model over a file."""

import json
import os
import tempfile
from typing import Any

from bertsmith import files
from bertsmith.downstream.finetuning.batches import Batches
from bertsmith.downstream.finetuning.classify import Classify
from bertsmith.downstream.finetuning.model_fn import model_fn_builder
from bertsmith.downstream.finetuning.options import PredictOptions
from bertsmith.downstream.finetuning.qa import AnswerQuestions
from bertsmith.downstream.finetuning.reading import DataFile
from bertsmith.downstream.finetuning.tag import Tag
from bertsmith.downstream.finetuning.task import NO_LABEL, Prediction, Row, Task
from bertsmith.errors import BertsmithError
from bertsmith.formats.assets import TaskName
from bertsmith.formats.sources import Weights
from bertsmith.progress import Progress, no_progress
from bertsmith.text import corpus
from bertsmith.training.estimator import Estimator
from bertsmith.training.run_config import RunConfig
from bertsmith.training.spec import Shapes

TASKS: dict[TaskName, type[Task]] = {"classify": Classify, "tag": Tag, "qa": AnswerQuestions}


def predict_file(options: PredictOptions, *, progress: Progress = no_progress) -> int:
    """Writes a line of JSON for each text, sentence or question, and returns how many."""
    file = DataFile(os.path.expanduser(options.input_file), options.input_encoding)
    corpus.check_outputs({"--output_file": options.output_file}, inputs=[file.path])
    model = options.load_model()
    if model.task is None:
        raise BertsmithError(
            f"{model.name} is not fine-tuned for a task. Run `bertsmith finetune` on it first."
        )
    options.check_for(model.task.name)
    task = TASKS[model.task.name](model.assets, options)
    examples = task.read_unlabelled(file, options)
    rows = task.encode(file, examples)

    def weights(shapes: Shapes) -> Weights:
        return {name: value for name, value in model.weights.items() if name in shapes}

    with (
        files.atomic_write(os.path.expanduser(options.output_file)) as output,
        tempfile.TemporaryDirectory() as empty,
    ):
        estimator = Estimator(
            model_fn_builder(task, weights),
            empty,
            RunConfig(jit_compile=False),
            predict_batch_size=options.predict_batch_size,
        )
        predictions, _ = run_model(estimator, task, examples, rows, progress)
        for prediction in predictions:
            # JSON can spell half of a surrogate pair, and UTF-8 cannot.
            output.write(json.dumps(prediction, ensure_ascii=False).encode(errors="backslashreplace") + b"\n")
    return len(predictions)


def run_model(
    estimator: Estimator, task: Task, examples: list[Any], groups: list[list[Row]], progress: Progress
) -> tuple[list[Prediction], float]:
    """Each example's prediction, and the mean loss."""
    rows = [row for group in groups for row in group]
    batches = Batches(rows, task.CHOICES, one_shape=estimator.config.use_tpu)
    logits: list[Any] = [None] * len(rows)
    loss = 0.0
    outputs = zip(batches.order(), estimator.predict(batches.for_prediction), strict=False)
    for done, (index, output) in enumerate(outputs, 1):
        logits[index] = output["logits"]
        loss += float(output["loss"])
        progress("predicting", done, len(rows))
    in_order = iter(logits)
    predictions = [
        task.decode(example, group, [next(in_order) for _ in group])
        for example, group in zip(examples, groups, strict=True)
    ]
    return predictions, loss / max(sum(label != NO_LABEL for row in rows for label in row.label_ids), 1)
