"""Reads and checks what a fine-tuning run is made of: the model, the task, its files and any teacher."""

import dataclasses
import logging

from bertsmith.errors import BertsmithError
from bertsmith.finetuning import head_start
from bertsmith.finetuning.examples import Examples
from bertsmith.finetuning.options import TEXT_TASKS, CompareOptions, FinetuneOptions, HeadStart
from bertsmith.finetuning.predict import TASKS
from bertsmith.finetuning.teacher import Teacher
from bertsmith.formats.assets import Assets
from bertsmith.formats.sentence_transformers import modules_for_search
from bertsmith.formats.sources import Source, Weights
from bertsmith.formats.warm_start import fit_weights
from bertsmith.model.task_heads import TaskInfo
from bertsmith.text.casing import warn_of_lost_tokens

logger = logging.getLogger(__name__)

_BY_LABEL = ("output_weights", "output_bias")


class Inputs:
    """`model` is the one to start from, or else what describes the run that resumes."""

    def __init__(self, options: FinetuneOptions | CompareOptions, model: Source | Assets) -> None:
        self.start = model if isinstance(model, Source) else None
        assets = options.describe(model, to_train=True) if isinstance(model, Source) else model
        self.teacher = Teacher(options) if isinstance(options, FinetuneOptions) and options.teacher else None
        # A head for the same task may be trained further, but with settings of this run's own.
        old = assets.task
        self._old_head = TaskInfo(old.name, old.labels) if old and old.name == options.task else None
        begun = old if not self.start else self.teacher.students_task if self.teacher else self._old_head
        if self.start and options.task == "embed":
            assets = dataclasses.replace(assets, modules=self.start.read_sentence_modules())
        self.task = task = TASKS[options.task](dataclasses.replace(assets, task=begun), options)
        task.is_new &= not self.teacher  # A student keeps its teacher's labels.
        if self.start and assets.vocabulary and assets.casing:
            warn_of_lost_tokens(assets.vocabulary, assets.casing)

        if options.eval_share and (options.eval_file or not options.train_file):
            raise BertsmithError(
                "--eval_share takes part of --train_file in the place of --eval_file. Choose one."
            )
        self.labelled = Examples.read(task, options.train_file, "train") if options.train_file else None
        self.held_out = Examples.read(task, options.eval_file, "evaluate") if options.eval_file else None
        if self.labelled and options.eval_share:
            self.labelled, self.held_out = self.labelled.split(options.eval_share)
            logger.info(f"Holding out {len(self.held_out.examples):,} {task.UNIT} of {options.train_file}.")
        if self.labelled and self.held_out and self.held_out.examples == self.labelled.examples:
            logger.warning("The evaluation uses the training examples, so its metrics are not held out.")
        training = self.teacher.read(task, self.labelled) if self.teacher else self.labelled
        assert training
        self.training = training

        self.keeps_head = bool(self._old_head and sorted(self._old_head.labels) == sorted(task.labels))
        self.head_start: HeadStart | None = options.head_start
        if self.start and self.labelled and options.task in TEXT_TASKS:
            self.keeps_head &= self.head_start in (None, "random")
            usual = "random" if self.keeps_head else head_start.usual_start(self.start, self.labelled)
            self.head_start = self.head_start or usual
        if self.head_start == "mean" and (self.start or options.bert_config_file):
            task.config = head_start.with_mean_layer(task.config)
        self.assets = dataclasses.replace(assets, config=task.config, task=task.info, modules=None)
        if options.task == "embed":
            task.modules = modules_for_search(assets.modules, task.config.hidden_size, task.max_length)
            self.assets = dataclasses.replace(self.assets, modules=task.modules)

    def inherited_weights(self) -> Weights:
        """Those that come from the start. A run that resumes has none."""
        if not self.start:
            return {}
        task, shapes, vocabulary = self.task, self.task.shapes, self.assets.vocabulary
        if task.NAME == "embed":  # Nothing reads a pooler, so the start need not have one.
            shapes = {
                n: shape for n, shape in shapes.items() if "/pooler/" not in n or n in self.start.weights
            }
            return fit_weights(self.start, shapes, vocabulary=vocabulary)
        if self._old_head and self.keeps_head:
            weights = fit_weights(self.start, shapes, vocabulary=vocabulary)
            old_ids = {label: index for index, label in enumerate(self._old_head.labels)}
            order = [old_ids[label] for label in task.labels]
            return weights | {name: weights[name][order] for name in _BY_LABEL if name in weights}
        fresh = [*task.config.parts(task.info)["task head"]]
        fresh += head_start.fresh_names(task.config, self.head_start or "random", shapes)
        return fit_weights(self.start, shapes, vocabulary=vocabulary, fresh=fresh)

    def new_head(self, seed: int) -> Weights:
        return self.task.new_head(seed) if self.start and not self.keeps_head else {}
