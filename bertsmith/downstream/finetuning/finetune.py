"""A whole fine-tuning run: read and check both files, train, evaluate."""

import dataclasses
import hashlib
import logging
import math
import os
from typing import Any

import numpy as np

from bertsmith.downstream.finetuning.batches import Batches
from bertsmith.downstream.finetuning.model_fn import model_fn_builder
from bertsmith.downstream.finetuning.options import FinetuneOptions
from bertsmith.downstream.finetuning.predict import TASKS, run_model
from bertsmith.downstream.finetuning.reading import DataFile
from bertsmith.downstream.finetuning.task import Evaluation, Row, Task
from bertsmith.errors import BertsmithError
from bertsmith.formats import assets, checkpoint, names
from bertsmith.formats.assets import Assets
from bertsmith.formats.loading import load_model
from bertsmith.formats.sources import Weights
from bertsmith.progress import Progress, no_progress
from bertsmith.training import devices
from bertsmith.training.estimator import Estimator
from bertsmith.training.run_summary import write_eval_results
from bertsmith.training.spec import Shapes

logger = logging.getLogger(__name__)

_RATE_TIMES_WIDTH = 3e-5 * 768
_ENOUGH_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 1000, 2, 20


def finetune(options: FinetuneOptions, *, progress: Progress = no_progress) -> Evaluation | None:
    """Returns the scores on `eval_file`, if there is one. Raises `TrainingStopped` if asked to stop early."""
    options = dataclasses.replace(options, output_dir=os.path.expanduser(options.output_dir))
    devices.connect(options)
    saved_step = max(checkpoint.list_steps(options.output_dir), default=0)
    before, weights = _saved_run(options) if saved_step else _pretrained(options)
    # A head for the same task may be trained further. Its settings come from this run's flags alone.
    old_head = (
        assets.Task(options.task, before.task.labels)
        if before.task and before.task.name == options.task
        else None
    )
    task = TASKS[options.task](dataclasses.replace(before, task=old_head), options)

    train_file = DataFile(os.path.expanduser(options.train_file), options.input_encoding)
    examples = task.read_training(train_file, options)
    if options.eval_file:
        eval_file = DataFile(os.path.expanduser(options.eval_file), options.input_encoding)
        held_out = task.read_evaluation(eval_file, options)
        held_out_rows = task.encode(eval_file, held_out)
        if held_out == examples:
            logger.warning("The evaluation uses the training examples, so its figures are not held out.")
    rows = [row for group in task.encode(train_file, examples) for row in group]

    params = _plan(options, task, rows)
    if saved_step >= params["num_train_steps"]:
        _check_same_run(options, before.facts, params)
    windows = f" in {len(rows):,} windows" * (len(rows) > len(examples))
    logger.info(
        f"Data: {len(examples):,} {task.UNIT}{windows}. {params['num_train_steps']:,} steps of "
        f"{options.train_batch_size} are {params['num_train_epochs']:g} epochs, at a peak rate of "
        f"{params['learning_rate']:.2g}."
    )
    after = dataclasses.replace(
        before, task=assets.Task(options.task, task.labels, task.settings), facts=params
    )
    keeps_head = old_head and old_head.labels == task.labels
    new = {} if keeps_head else names.parts(task.config, after.task)["task head"]

    def start(shapes: Shapes) -> Weights:
        return {name: weights.pop(name) for name in shapes if name in weights and name not in new}

    estimator = Estimator(
        model_fn_builder(task, start),
        # XLA would compile each length anew, which costs more than it gains.
        config=options.run_config(jit_compile=options.use_tpu),
        params=params,
        train_batch_size=options.train_batch_size,
        predict_batch_size=options.eval_batch_size,
        assets=after,
    )
    batches = Batches(rows, task.CHOICES, one_shape=options.use_tpu)
    estimator.train(batches.for_training, max_steps=params["num_train_steps"], progress=progress)
    if not options.eval_file:
        return None

    predictions, loss = run_model(estimator, task, held_out, held_out_rows, progress)
    scores = task.score(held_out, predictions)
    figures = {name: float(value) for name, value in scores.figures.items()}
    figures |= {"eval_loss": loss, "global_step": params["num_train_steps"]}
    if estimator.is_chief:
        write_eval_results(options.output_dir, figures)
    return Evaluation(figures, scores.table)


def _pretrained(options: FinetuneOptions) -> tuple[Assets, Weights]:
    model = load_model(
        options.init_checkpoint,
        bert_config_file=options.bert_config_file,
        vocab_file=options.vocab_file,
        do_lower_case=options.do_lower_case,
    )
    return model.assets, model.weights


def _saved_run(options: FinetuneOptions) -> tuple[Assets, Weights]:
    """A run that resumes does not need its --init_checkpoint, which may be gone by now."""
    saved = Assets.load(options.output_dir)
    if not (
        saved.config and saved.vocabulary and saved.casing and saved.task and saved.task.name == options.task
    ):
        raise BertsmithError(
            f"{options.output_dir} holds a run that is not one of finetune --task={options.task}. "
            "Choose another --output_dir."
        )
    return saved, {}


def _plan(options: FinetuneOptions, task: Task, rows: list[Row]) -> dict[str, Any]:
    """All that decides the weights, with defaults for the model's size and the amount of data."""
    steps_an_epoch = math.ceil(len(rows) / options.train_batch_size)
    enough = min(max(math.ceil(_ENOUGH_STEPS / steps_an_epoch), _FEWEST_EPOCHS), _MOST_EPOCHS)
    epochs, rate = options.num_train_epochs or enough, options.learning_rate
    digest = hashlib.sha256()
    for row in rows:
        digest.update(row.input_ids.tobytes() + np.array(row.label_ids, np.int32).tobytes())
    return {
        "init_checkpoint": options.init_checkpoint,
        "training_data": f"{len(rows)} rows of up to {task.max_length} tokens ({digest.hexdigest()[:12]})",
        "learning_rate": float(f"{_RATE_TIMES_WIDTH / task.config.hidden_size:.2g}")
        if rate is None
        else rate,
        "train_batch_size": options.train_batch_size,
        "num_train_epochs": epochs,
        "num_train_steps": math.ceil(epochs * steps_an_epoch),
        "warmup_proportion": options.warmup_proportion,
        "random_seed": options.random_seed,
    }


def _check_same_run(options: FinetuneOptions, saved: dict[str, Any], asked: dict[str, Any]) -> None:
    """With nothing left to train, the old model's scores would pass for those of the new settings."""
    if changes := [
        f"{name} {saved.get(name)}, not {asked[name]}" for name in asked if saved.get(name) != asked[name]
    ]:
        raise BertsmithError(
            f"{options.output_dir} holds a finished run with {'; '.join(changes)}. "
            "Choose another --output_dir."
        )
