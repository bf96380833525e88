"""A whole fine-tuning run: read and check both files, train, and score after each epoch."""

import dataclasses
import logging
import os
from collections.abc import Iterable
from typing import Any

from bertsmith import files, outputs
from bertsmith.errors import BertsmithError
from bertsmith.estimator import devices, stopping
from bertsmith.estimator.estimator import Estimator
from bertsmith.estimator.precision import choose_precision
from bertsmith.estimator.spec import Scorer
from bertsmith.finetuning import plan
from bertsmith.finetuning.examples import Examples, Output
from bertsmith.finetuning.options import FinetuneOptions
from bertsmith.finetuning.predict import TASKS
from bertsmith.finetuning.task import Evaluation, Task
from bertsmith.formats import checkpoint, names
from bertsmith.formats.assets import Assets
from bertsmith.formats.sources import Weights, open_model
from bertsmith.formats.task_heads import TaskInfo
from bertsmith.formats.warm_start import fit_weights
from bertsmith.progress import Progress, no_progress
from bertsmith.runs.folder import check_resumable
from bertsmith.runs.summary import BEST_FOLDER, read_settings, write_eval_results
from bertsmith.text.casing import warn_of_lost_tokens

logger = logging.getLogger(__name__)


def finetune(options: FinetuneOptions, *, progress: Progress = no_progress) -> Evaluation | None:
    """`bertsmith finetune`: returns the last scores on `eval_file`, if any. May raise `TrainingStopped`."""
    with stopping.at_once(options.output_dir), devices.connect(options).in_this_process():
        return Run(options).train(progress)


class Run:
    """Making one reads and checks everything, and writes nothing."""

    def __init__(self, options: FinetuneOptions) -> None:
        folder = options.output_dir
        outputs.check_folder("--output_dir", folder, may_hold_run=True)
        # A run that resumes does not need its --init_checkpoint, which may be gone by now.
        self._saved_step = checkpoint.last_step(folder)
        if self._saved_step:
            options = options.continuing(folder, read_settings(folder))
        self._options = options
        self.source = (
            None if self._saved_step else open_model(options.init_checkpoint, options.bert_config_file)
        )
        self._start = (
            options.describe(self.source, may_change_size=True) if self.source else _saved_run(options)
        )
        check_resumable(folder)
        # A head for the same task may be trained further. Its settings come from this run's flags alone.
        old = self._start.task
        self._old_head = TaskInfo(old.name, old.labels) if old and old.name == options.task else None
        self.task: Task = TASKS[options.task](dataclasses.replace(self._start, task=self._old_head), options)
        self.task.frozen = options.frozen_scopes(self.task.config)
        if self.source:
            warn_of_lost_tokens(self.task.encoder.vocabulary, self.task.encoder.casing)

        self._training = Examples(self.task, options.train_file, "train")
        self._held_out = Examples(self.task, options.eval_file, "evaluate") if options.eval_file else None
        if self._held_out and self._held_out.examples == self._training.examples:
            logger.warning("The evaluation uses the training examples, so its metrics are not held out.")

        saved = {} if self.source else self._start.facts
        self._epoch = plan.steps_per_epoch(options, self._training.rows)
        self.plan = plan.make_plan(options, self.task, self._training.rows, saved)
        if files.as_path(spelled := saved.get("init_checkpoint", "")) == options.init_checkpoint:
            self.plan["init_checkpoint"] = spelled  # A stored run may have it with ~.
        if self._has_ended():
            _check_same_run(options, saved, self.plan)
        self._scores: Evaluation | None = None

    def train(self, progress: Progress) -> Evaluation | None:
        options, task, held_out = self._options, self.task, self._held_out
        examples, rows = len(self._training.examples), len(self._training.rows)
        logger.info(
            f"Data: {examples:,} {task.UNIT}{f' in {rows:,} windows' * (rows > examples)}. "
            f"{self.plan['num_train_steps']:,} steps of {options.train_batch_size} are "
            f"{self.plan['num_train_epochs']:g} epochs, at a peak rate of {self.plan['learning_rate']:.2g}."
        )
        task.first_weights = self.first_weights()
        # The Estimator keeps its params, and drops the best score when `eval_file` changes.
        params = self.plan | {"eval_file": plan.identity(task, held_out.rows) if held_out else "none"}
        is_scored = self._scores_each_epoch()
        wanted, is_asked = options.precision or options.usual_precision, options.is_asked("precision")
        precision = choose_precision(wanted, devices.connect(options), is_asked=is_asked)
        estimator = Estimator(
            task.model_fn,
            options.output_dir,
            options.run_config(
                precision, jit_compile=options.use_tpu
            ),  # Compiling each length would not pay.
            params if is_scored else self.plan,
            train_batch_size=options.train_batch_size,
            predict_batch_size=options.eval_batch_size,
            assets=dataclasses.replace(self._start, task=task.info, facts=self.plan),
        )
        estimator.train(
            self._training.batches.for_training,
            max_steps=self.plan["num_train_steps"],
            scorer=self._scorer(held_out) if held_out and is_scored else None,
            eval_every_steps=self._epoch if held_out and is_scored else None,
            origin=options.origin("finetune"),
            progress=progress,
        )
        if not held_out:
            return None
        scores = self._scores or held_out.score(
            held_out.counted(estimator.predict(held_out.batches.for_prediction), progress)
        )
        metrics = scores.metrics | {checkpoint.STEP: checkpoint.last_step(options.output_dir)}
        if estimator.is_chief:
            write_eval_results(options.output_dir, metrics)
        return Evaluation(metrics, scores.table)

    def first_weights(self) -> Weights:
        if not (source := self.source):
            return {}
        task, vocabulary = self.task, self.task.encoder.vocabulary
        parts = names.parts(task.config, task.info)
        shapes = {name: shape for part in parts.values() for name, shape in part.items()}
        # A vocabulary that fits the embeddings stands in for the model's own, and leaves them as they are.
        grown = vocabulary if len(vocabulary) > len(source.weights.get(names.WORD_EMBEDDINGS, ())) else None
        if self._old_head and self._old_head.labels == task.labels:
            return fit_weights(source, shapes, vocabulary=grown)
        encoder = fit_weights(source, shapes, vocabulary=grown, fresh=parts["task head"])
        return encoder | task.new_head(self._options.random_seed)

    def _scores_each_epoch(self) -> bool:
        """A run from before there were such scores goes on without, or its best would be that of a part."""
        settings = read_settings(self._options.output_dir) if self._saved_step else {}
        return not settings or "eval_file" in settings or bool(self._options.early_stopping_patience)

    def _scorer(self, held_out: Examples) -> Scorer:
        def score(outputs: Iterable[Output], step: int) -> dict[str, float]:
            self._scores = held_out.score(outputs)
            return {"epoch": step / self._epoch, **self._scores.metrics}

        patience = self._options.early_stopping_patience
        return Scorer(held_out.batches.for_prediction, score, self.task.MAIN_METRIC, patience)

    def _has_ended(self) -> bool:
        patience = self._options.early_stopping_patience
        best_step = checkpoint.last_step(os.path.join(self._options.output_dir, BEST_FOLDER))
        stopped_early = patience and best_step and self._saved_step >= best_step + patience * self._epoch
        return bool(stopped_early) or self._saved_step >= self.plan["num_train_steps"]


def _saved_run(options: FinetuneOptions) -> Assets:
    saved = Assets.load(options.output_dir)
    is_same_task = saved.task and saved.task.name == options.task
    if not (is_same_task and saved.config and saved.vocabulary and saved.casing):
        raise BertsmithError(
            f"{options.output_dir} holds a run that is not one of finetune --task={options.task}. "
            "Choose another --output_dir."
        )
    return saved


def _check_same_run(options: FinetuneOptions, saved: dict[str, Any], asked: dict[str, Any]) -> None:
    """With nothing left to train, the old model's scores would pass for those of the new settings."""
    if changes := [f"{n} {saved.get(n)}, not {value}" for n, value in asked.items() if saved.get(n) != value]:
        raise BertsmithError(
            f"{options.output_dir} holds a finished run with {'; '.join(changes)}. "
            "Choose another --output_dir."
        )
