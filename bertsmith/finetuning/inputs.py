"""Reads and checks what a fine-tuning run is made of: the model, the task, its files and any teacher."""

import dataclasses
import logging

import numpy as np

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.finetuning import head_start
from bertsmith.finetuning.examples import Examples
from bertsmith.finetuning.held_out import (
    NO_FINGERPRINTS,
    Fingerprints,
    HeldOut,
    fingerprints_of,
    read_trained_texts,
    require_some_unseen,
    split,
    trained_texts_of,
)
from bertsmith.finetuning.options import MAX_UNKNOWN_SHARE, TEXT_TASKS, FinetuneOptions
from bertsmith.finetuning.plan import ScheduleFacts, StoredFinetuning
from bertsmith.finetuning.predict import TASKS
from bertsmith.finetuning.settings import FinetuneSettings, HeadStart
from bertsmith.finetuning.task import Task
from bertsmith.finetuning.teacher import Distillation, Teacher
from bertsmith.formats.assets import Assets
from bertsmith.formats.sentence_transformers import modules_for_search
from bertsmith.formats.sources import Source, Weights, open_model
from bertsmith.formats.warm_start import fit_weights
from bertsmith.model.task_heads import TaskInfo
from bertsmith.options import given_or
from bertsmith.runs.plan import DataFacts
from bertsmith.text.casing import warn_of_lost_tokens

logger = logging.getLogger(__name__)

_WEIGHTS_BY_LABEL = ("output_weights", "output_bias")


@dataclasses.dataclass(frozen=True, kw_only=True)
class FinetuneInputs:
    start: Source | None  # A resumed run does without its --init_checkpoint, which may be gone by then.
    model: Assets
    task: Task
    labelled: Examples | None  # These are from --train_file, which a student can do without.
    held_out: HeldOut | None
    trained_texts: Fingerprints  # The model will have seen these, by itself or through another model.
    distillation: Distillation | None
    training: Examples  # These are the labelled examples, mixed with any texts for the teacher.
    head_start: HeadStart | None
    kept_head: TaskInfo | None  # This is the start's own head, if the run trains that further.

    @property
    def data_facts(self) -> DataFacts:
        return DataFacts(
            train_data=self.training.digest,
            train_rows=self.training.epoch_size,
            max_seq_length=self.task.max_length,
            eval_data=self.held_out.digest if self.held_out else None,
        )

    @property
    def schedule_facts(self) -> ScheduleFacts:
        task = self.task
        is_student = self.distillation is not None
        reads_the_mean = task.NAME == "embed" or (task.NAME == "classify" and self.head_start == "mean")
        may_start_from_vectors = reads_the_mean and not is_student
        return ScheduleFacts(
            rows_per_epoch=self.training.epoch_size,
            has_held_out=self.held_out is not None,
            hidden_size=task.config.hidden_size,
            is_student=is_student,
            starts_from_sentence_vectors=bool(
                may_start_from_vectors and self.start and self.start.pools_mean
            ),
            learning_rate=task.LEARNING_RATE,
            enough_steps=task.ENOUGH_STEPS,
            student_lr_multiplier=task.STUDENT_LR_MULTIPLIER,
            sentence_vectors_lr_multiplier=task.SENTENCE_VECTORS_LR_MULTIPLIER,
        )

    def inherited_weights(self) -> Weights:
        """Returns the weights that come from the start. A run that resumes has none."""
        start = self.start
        if not start:
            return {}
        shapes = self.task.shapes
        vocabulary = self.model.vocabulary
        if self.task.NAME == "embed":  # Nothing reads a pooler, so the start need not have one.
            needed = {name for name in shapes if "/pooler/" not in name or name in start.weights}
            shapes = {name: shape for name, shape in shapes.items() if name in needed}
            return fit_weights(start, shapes, vocabulary=vocabulary)
        if self.kept_head:
            weights = fit_weights(start, shapes, vocabulary=vocabulary)
            old_ids = {label: index for index, label in enumerate(self.kept_head.labels)}
            new_order = [old_ids[label] for label in self.task.labels]
            return weights | {name: weights[name][new_order] for name in _WEIGHTS_BY_LABEL if name in weights}
        fresh = list(self.task.config.parts(self.task.info)["task head"])
        fresh += head_start.fresh_names(self.task.config, self.head_start or "random", shapes)
        return fit_weights(start, shapes, vocabulary=vocabulary, fresh=fresh)

    def new_head(self, seed: int) -> Weights:
        """Returns the first values that the task gives a new head, if it has any and the run needs one."""
        return self.task.new_head(seed) if self.start and not self.kept_head else {}


def read_inputs(
    options: FinetuneOptions, settings: FinetuneSettings, stored: StoredFinetuning
) -> FinetuneInputs:
    start = None
    if stored.step:
        model = _model_of_resumed_run(options, stored.model)
    else:
        start = open_model(options.init_checkpoint, options.bert_config_file)
        model = _model_of_new_run(options, start)
    teacher = Teacher(settings.teacher, options) if settings.teacher else None

    # Reading the training file gives the task its labels, and the settings that depend on the data.
    task = _make_task(_options_for_reading(options, settings, stored), model, teacher, is_resuming=not start)
    labelled, scored = _read_labelled(task, options.train_file, settings)
    distillation = None
    if teacher and settings.unlabeled_file:
        left_out = NO_FINGERPRINTS
        if scored and settings.holds_out_copies:
            left_out = fingerprints_of(task, scored.examples)
        distillation = Distillation(teacher, task, settings.unlabeled_file, labelled, left_out)
    training = distillation.without_targets() if distillation else labelled
    assert training  # The options demand a --train_file or a teacher.
    trained_texts = np.union1d(
        fingerprints_of(task, training.examples), _inherited_texts(options, start, model, teacher)
    )
    held_out = HeldOut.of(scored, trained_texts) if scored else None
    if held_out and held_out.is_seen.any():
        logger.info(
            f"{held_out.data.file}: {held_out.is_seen.sum():,} of the {held_out.data.count()} to score were "
            f"also in {'the training of the student or its teacher' if teacher else 'training'}."
        )

    kept_head = _head_to_keep(model.task, task, settings.head_start) if start else None
    chosen_start = settings.head_start
    if start and labelled and task.NAME in TEXT_TASKS and not chosen_start:
        chosen_start = "random" if kept_head else head_start.usual_start(start, labelled)
    # A resumed run's own config has the added layer already.
    if chosen_start == "mean" and (start or options.bert_config_file):
        task.config = head_start.with_mean_layer(task.config)
    if task.NAME == "embed":
        task.modules = modules_for_search(model.modules, task.config.hidden_size, task.max_length)

    modules = task.modules if task.NAME == "embed" else None
    return FinetuneInputs(
        start=start,
        model=dataclasses.replace(model, config=task.config, task=task.info, modules=modules),
        task=task,
        labelled=labelled,
        held_out=held_out,
        trained_texts=trained_texts,
        distillation=distillation,
        training=training,
        head_start=chosen_start,
        kept_head=kept_head,
    )


def _model_of_new_run(options: FinetuneOptions, start: Source) -> Assets:
    model = options.describe(start, to_train=True)
    if model.vocabulary and model.casing:
        warn_of_lost_tokens(model.vocabulary, model.casing)
    if options.task == "embed":
        model = dataclasses.replace(model, modules=start.read_sentence_modules())
    return model


def _model_of_resumed_run(options: FinetuneOptions, stored: Assets) -> Assets:
    if not (stored.config and stored.vocabulary and stored.task and stored.task.name == options.task):
        raise BertsmithError(
            f"{options.output_dir} holds a run that is not one of finetune --task={options.task}. "
            "Choose another --output_dir."
        )
    without_weights = Source(options.output_dir, stored, dict)
    model = options.describe(without_weights, to_train=True)
    return dataclasses.replace(model, task=stored.task, modules=stored.modules)


def _options_for_reading(
    options: FinetuneOptions, settings: FinetuneSettings, stored: StoredFinetuning
) -> FinetuneOptions:
    """Returns the options with which the task reads its files. A resumed run reads them as it did before."""
    stored_task_settings = stored.model.task.settings if stored.model.task else {}
    return dataclasses.replace(
        options,
        input_encoding=settings.input_encoding,
        column_names=settings.column_names,
        repair_answers=settings.repair_answers,
        corpus_file=settings.corpus_file,
        query_file=settings.query_file,
        # A run that has begun has passed this check.
        max_unknown_share=1 if stored.step else given_or(options.max_unknown_share, MAX_UNKNOWN_SHARE),
        skip_bad_lines=given_or(options.skip_bad_lines, stored_task_settings.get("skip_bad_lines")),
    )


def _make_task(
    options: FinetuneOptions, model: Assets, teacher: Teacher | None, *, is_resuming: bool
) -> Task:
    """Returns the task, with whatever labels and settings it inherits before it has read any file."""
    if is_resuming:
        inherited = model.task
    elif teacher:
        inherited = teacher.task_for_student
    elif model.task and model.task.name == options.task:
        # A head for the same task may be trained further, but the new run has settings of its own.
        inherited = TaskInfo(model.task.name, model.task.labels)
    else:
        inherited = None
    task = TASKS[options.task](dataclasses.replace(model, task=inherited), options)
    if teacher:
        task.is_new = False  # A student keeps its teacher's labels.
    return task


def _read_labelled(
    task: Task, train_file: str | None, settings: FinetuneSettings
) -> tuple[Examples | None, Examples | None]:
    """Returns the examples to train on, and those that are held out."""
    if settings.eval_share and (settings.eval_file or not train_file):
        raise BertsmithError(
            "--eval_share takes part of --train_file in the place of --eval_file. Choose one."
        )
    labelled = Examples.read(task, train_file, "train") if train_file else None
    held_out = Examples.read(task, settings.eval_file, "evaluate") if settings.eval_file else None
    if labelled and settings.eval_share:
        labelled, held_out = split(
            labelled, settings.eval_share, keeps_copies_together=settings.holds_out_copies
        )
        logger.info(f"Holding out {held_out.count()} of {train_file}.")
    elif labelled and held_out and settings.holds_out_copies:
        # One who names the same file twice wants to see the fit, and is told that it is not held out.
        is_on_purpose = files.absolute(labelled.file.path) == files.absolute(held_out.file.path)
        if not is_on_purpose:
            require_some_unseen(held_out, fingerprints_of(task, labelled.examples), "--eval_file")
    return labelled, held_out


def _inherited_texts(
    options: FinetuneOptions, start: Source | None, model: Assets, teacher: Teacher | None
) -> Fingerprints:
    """Returns what the teacher, a start with this task, or the run's earlier starts were trained on."""
    found = [teacher.trained_texts if teacher else None]
    if not start:
        found.append(read_trained_texts(options.output_dir))
    elif model.task and model.task.name == options.task:
        found.append(trained_texts_of(start.name))
    return np.concatenate([NO_FINGERPRINTS, *(each for each in found if each is not None)])


def _head_to_keep(head: TaskInfo | None, task: Task, asked_start: HeadStart | None) -> TaskInfo | None:
    """Returns the start's head if it has this task's labels, unless --head_start asks for a new fit."""
    if not head or head.name != task.NAME or sorted(head.labels) != sorted(task.labels):
        return None
    return head if asked_start in (None, "random") else None
