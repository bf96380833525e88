"""A whole fine-tuning run: read and check both files, train, evaluate."""

import dataclasses
import hashlib
import logging
import math
from typing import Any

import numpy as np

from bertsmith import files, outputs
from bertsmith.errors import BertsmithError
from bertsmith.estimator import devices, stopping
from bertsmith.estimator.estimator import Estimator
from bertsmith.finetuning.batches import Batches
from bertsmith.finetuning.options import FinetuneOptions
from bertsmith.finetuning.predict import TASKS, run_model
from bertsmith.finetuning.task import Evaluation, Row, Task
from bertsmith.formats import checkpoint, names
from bertsmith.formats.assets import Assets
from bertsmith.formats.sources import Source, Weights, open_model
from bertsmith.formats.task_heads import TaskInfo
from bertsmith.formats.warm_start import fit_weights
from bertsmith.progress import Progress, no_progress
from bertsmith.runs.summary import write_eval_results
from bertsmith.text import marks
from bertsmith.text.data_file import DataFile

logger = logging.getLogger(__name__)

_RATE_TIMES_WIDTH = 3e-5 * 768
_ENOUGH_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 1000, 2, 20


def finetune(options: FinetuneOptions, *, progress: Progress = no_progress) -> Evaluation | None:
    """`bertsmith finetune`: returns the scores on `eval_file`, if any. May raise `TrainingStopped`."""
    with stopping.at_once(options.output_dir), devices.connect(options).in_this_process():
        return _finetune(options, progress)


def _finetune(options: FinetuneOptions, progress: Progress) -> Evaluation | None:
    outputs.check_folder("--output_dir", options.output_dir, may_hold_run=True)
    # A run that resumes does not need its --init_checkpoint, which may be gone by now.
    saved_step = max(checkpoint.list_steps(options.output_dir), default=0)
    source = None if saved_step else open_model(options.init_checkpoint, options.bert_config_file)
    before = options.describe(source, may_change_size=True) if source else _saved_run(options)
    # A head for the same task may be trained further. Its settings come from this run's flags alone.
    old = before.task if before.task and before.task.name == options.task else None
    old = old and TaskInfo(old.name, old.labels)
    task = TASKS[options.task](dataclasses.replace(before, task=old), options)

    if source:
        marks.warn_of_lost_tokens(task.encoder.vocabulary, task.encoder.casing)
    train_file = DataFile(options.train_file, options.input_encoding)
    examples = task.read(train_file, "train")
    if options.eval_file:
        eval_file = DataFile(options.eval_file, options.input_encoding)
        held_out = task.read(eval_file, "evaluate")
        held_out_rows = task.encode(eval_file, held_out)
        if held_out == examples:
            logger.warning("The evaluation uses the training examples, so its metrics are not held out.")
    rows = [row for group in task.encode(train_file, examples) for row in group]

    params = _plan(options, task, rows)
    if files.as_path(spelled := before.facts.get("init_checkpoint", "")) == options.init_checkpoint:
        params["init_checkpoint"] = spelled  # A stored run may have it with ~.
    if saved_step >= params["num_train_steps"]:
        _check_same_run(options, before.facts, params)
    windows = f" in {len(rows):,} windows" * (len(rows) > len(examples))
    logger.info(
        f"Data: {len(examples):,} {task.UNIT}{windows}. {params['num_train_steps']:,} steps of "
        f"{options.train_batch_size} are {params['num_train_epochs']:g} epochs, at a peak rate of "
        f"{params['learning_rate']:.2g}."
    )
    if source:
        task.first_weights = _first_weights(source, task, keeps_head=bool(old and old.labels == task.labels))
    estimator = Estimator(
        task.model_fn,
        options.output_dir,
        options.run_config(jit_compile=options.use_tpu),  # Compiling each length would not pay.
        params,
        train_batch_size=options.train_batch_size,
        predict_batch_size=options.eval_batch_size,
        assets=dataclasses.replace(before, task=task.info, facts=params),
    )
    batches = Batches(rows, task.CHOICES, task.LABEL_TYPE, one_shape=options.use_tpu)
    estimator.train(batches.for_training, max_steps=params["num_train_steps"], progress=progress)
    if not options.eval_file:
        return None

    predictions, loss = run_model(estimator, task, held_out, held_out_rows, progress)
    scores = task.score(held_out, predictions)
    metrics = {name: float(value) for name, value in scores.metrics.items()}
    metrics |= {"eval_loss": loss, "global_step": params["num_train_steps"]}
    if estimator.is_chief:
        write_eval_results(options.output_dir, metrics)
    return Evaluation(metrics, scores.table)


def _saved_run(options: FinetuneOptions) -> Assets:
    saved = Assets.load(options.output_dir)
    is_same_task = saved.task and saved.task.name == options.task
    if not (is_same_task and saved.config and saved.vocabulary and saved.casing):
        raise BertsmithError(
            f"{options.output_dir} holds a run that is not one of finetune --task={options.task}. "
            "Choose another --output_dir."
        )
    return saved


def _first_weights(source: Source, task: Task, *, keeps_head: bool) -> Weights:
    parts, vocabulary = names.parts(task.config, task.info), task.encoder.vocabulary
    shapes = {name: shape for part in parts.values() for name, shape in part.items()}
    # A vocabulary that fits the embeddings stands in for the model's own, and leaves them as they are.
    grown = vocabulary if len(vocabulary) > len(source.weights.get(names.WORD_EMBEDDINGS, ())) else None
    return fit_weights(source, shapes, vocabulary=grown, fresh=() if keeps_head else parts["task head"])


def _plan(options: FinetuneOptions, task: Task, rows: list[Row]) -> dict[str, Any]:
    """All that decides the weights, with defaults for the model's size and the amount of data."""
    steps_per_epoch = math.ceil(len(rows) / options.train_batch_size)
    enough = min(max(math.ceil(_ENOUGH_STEPS / steps_per_epoch), _FEWEST_EPOCHS), _MOST_EPOCHS)
    epochs, rate = options.num_train_epochs or enough, options.learning_rate
    usual_rate = float(f"{_RATE_TIMES_WIDTH / task.config.hidden_size:.2g}")
    digest = hashlib.sha256()
    for row in rows:
        labels = [-1 if label is None else label for label in row.labels]
        digest.update(row.inputs.input_ids.tobytes() + np.array(labels, task.LABEL_TYPE).tobytes())
    return {
        "init_checkpoint": options.init_checkpoint,
        "training_data": f"{len(rows)} rows of up to {task.max_length} tokens ({digest.hexdigest()[:12]})",
        "learning_rate": usual_rate if rate is None else rate,
        "train_batch_size": options.train_batch_size,
        "num_train_epochs": epochs,
        "num_train_steps": math.ceil(epochs * steps_per_epoch),
        "warmup_proportion": options.warmup_proportion,
        "random_seed": options.random_seed,
    }


def _check_same_run(options: FinetuneOptions, saved: dict[str, Any], asked: dict[str, Any]) -> None:
    """With nothing left to train, the old model's scores would pass for those of the new settings."""
    if changes := [f"{n} {saved.get(n)}, not {value}" for n, value in asked.items() if saved.get(n) != value]:
        raise BertsmithError(
            f"{options.output_dir} holds a finished run with {'; '.join(changes)}. "
            "Choose another --output_dir."
        )
