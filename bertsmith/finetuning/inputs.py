"""Reads and checks what a fine-tuning run is made of: the model, the task and its files."""

import dataclasses
import logging

from bertsmith.finetuning.classify import Classify
from bertsmith.finetuning.examples import Examples
from bertsmith.finetuning.multilabel import Multilabel
from bertsmith.finetuning.options import TrainingOptions
from bertsmith.finetuning.qa import AnswerQuestions
from bertsmith.finetuning.regress import Regress
from bertsmith.finetuning.tag import Tag
from bertsmith.finetuning.task import Task
from bertsmith.formats.assets import Assets
from bertsmith.formats.sources import Source, Weights
from bertsmith.formats.warm_start import fit_weights
from bertsmith.model.architecture import all_shapes
from bertsmith.model.task_heads import TaskInfo, TaskName
from bertsmith.text.casing import warn_of_lost_tokens

logger = logging.getLogger(__name__)

_BY_LABEL = ("output_weights", "output_bias")
TASKS: dict[TaskName, type[Task]] = {
    task.NAME: task for task in (Classify, Regress, Multilabel, Tag, AnswerQuestions)
}


class Inputs:
    """`model` is the one to start from, or else what describes the run that resumes."""

    def __init__(self, options: TrainingOptions, model: Source | Assets) -> None:
        self.start = model if isinstance(model, Source) else None
        assets = options.describe(model, to_train=True) if isinstance(model, Source) else model
        # A head for the same task may be trained further, but with settings of this run's own.
        old = assets.task
        self._old_head = TaskInfo(old.name, old.labels) if old and old.name == options.task else None
        begun = self._old_head if self.start else old
        self.task = TASKS[options.task](dataclasses.replace(assets, task=begun), options)
        if self.start and assets.vocabulary and assets.casing:
            warn_of_lost_tokens(assets.vocabulary, assets.casing)

        self.training = Examples(self.task, options.train_file, "train")
        eval_file = options.get("eval_file")
        self.held_out = Examples(self.task, eval_file, "evaluate") if eval_file else None
        if self.held_out and self.held_out.examples == self.training.examples:
            logger.warning("The evaluation uses the training examples, so its metrics are not held out.")
        self.assets = dataclasses.replace(assets, task=self.task.info)

    def first_weights(self, seed: int) -> Weights:
        if not self.start:
            return {}
        task, vocabulary = self.task, self.assets.vocabulary
        shapes = all_shapes(task.config, task.info)
        if self._old_head and self._old_head.labels == task.labels:
            return fit_weights(self.start, shapes, vocabulary=vocabulary)
        if self._old_head and sorted(self._old_head.labels) == sorted(task.labels):
            weights = fit_weights(self.start, shapes, vocabulary=vocabulary)
            old_ids = {label: index for index, label in enumerate(self._old_head.labels)}
            order = [old_ids[label] for label in task.labels]
            return weights | {name: weights[name][order] for name in _BY_LABEL if name in weights}
        head = task.config.parts(task.info)["task head"]
        return fit_weights(self.start, shapes, vocabulary=vocabulary, fresh=head) | task.new_head(seed)
