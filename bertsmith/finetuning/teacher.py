"""Distillation: a teacher's outputs for unlabelled text, computed once and kept in the student's run."""

import dataclasses
import functools
import hashlib
import logging
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from bertsmith.errors import BertsmithError
from bertsmith.estimator.devices import Devices
from bertsmith.finetuning.checked_arrays import read_array, write_array
from bertsmith.finetuning.examples import Compute, Examples
from bertsmith.finetuning.held_out import Fingerprints, trained_texts_of, without_copies_of
from bertsmith.finetuning.options import FinetuneOptions, TaskOptions
from bertsmith.finetuning.predict import task_of
from bertsmith.finetuning.task import Task
from bertsmith.formats.loading import WrongTask, load_model
from bertsmith.formats.sources import digest_of
from bertsmith.model.task_heads import TaskInfo
from bertsmith.progress import Progress, quietly
from bertsmith.readers.data_file import DataFile
from bertsmith.text.batches import Row

logger = logging.getLogger(__name__)

_TEXTS_IN_A_FILE = 2048
_MOST_OUTPUTS = 500_000_000  # They are held in memory, as float32.
_LEAST_LABELLED_SHARE = 0.2  # Labelled examples are repeated to make up about this much of an epoch.
_NOT_INHERITED = ("max_seq_length", "skip_bad_lines")


class Teacher:
    """A fine-tuned model, with the task that runs it."""

    def __init__(self, name: str, options: FinetuneOptions) -> None:
        self.name = name
        try:
            self.model = load_model(name, task=options.task)
        except WrongTask as error:
            advice = f"Fine-tune it with --task={options.task} first."
            raise BertsmithError(f"--teacher: {error.problem} {advice}") from error
        except BertsmithError as error:
            raise BertsmithError(f"--teacher: {error}") from error
        self.task = task_of(self.model, TaskOptions())  # It cuts texts at its own length.
        self.task.has_fixed_shapes = options.use_tpu
        self.trained_texts = trained_texts_of(self.model.name)
        if options.task == "regress" and len(self.task.labels) > 1:
            raise BertsmithError(
                f"--teacher gives {len(self.task.labels)} scores. Choose one that gives one."
            )

    @property
    def task_for_student(self) -> TaskInfo:
        """The labels and the settings that a student inherits, so that it reads files as the teacher did."""
        settings = {name: value for name, value in self.task.settings.items() if name not in _NOT_INHERITED}
        return dataclasses.replace(self.task.info, settings=settings)

    def in_own_tokens(self, data: Examples) -> Examples:
        """Returns a student's examples in the teacher's tokens."""
        with quietly("finetuning"):
            return Examples.encode(self.task, data.file, data.examples)


class Distillation:
    """The texts of --unlabeled_file, on which a student learns the soft targets that its teacher gives."""

    def __init__(
        self,
        teacher: Teacher,
        student: Task,
        unlabeled_file: str,
        labelled: Examples | None,
        held_out: Fingerprints,
    ) -> None:
        if student.labels != teacher.task.labels:
            unknown = min(set(student.labels) - set(teacher.task.labels))
            raise BertsmithError(
                f"--train_file has the label {unknown!r}, which {teacher.name} does not give. "
                "Correct it, or fine-tune the teacher on these labels."
            )
        self.teacher = teacher
        self._labelled = labelled
        file = DataFile(unlabeled_file, student.options.input_encoding)
        self.texts = Examples.encode(
            student, file, _read_texts(student, file, held_out), is_for_training=True
        )
        if teacher.task.max_length >= student.max_length:  # The student has said all there is to say.
            self._teachers_texts = teacher.in_own_tokens(self.texts)
        else:
            self._teachers_texts = Examples.encode(teacher.task, file, self.texts.examples)

        # Each text has this many rows of targets: one, or one for each word.
        self._target_rows = np.array([teacher.task.soft_target_rows(each) for each in self.texts.examples])
        outputs = self._target_rows.sum() * teacher.task.soft_target_width
        if outputs > _MOST_OUTPUTS:
            raise BertsmithError(
                f"The teacher would give {outputs:,} numbers for {file}, and the limit is {_MOST_OUTPUTS:,}. "
                "Take a sample of that file."
            )

    @functools.cached_property
    def digest(self) -> str:
        """A digest of all that decides the teacher's outputs."""
        modules = self.teacher.task.modules.contents if self.teacher.task.modules else {}
        weights = digest_of(self.teacher.model.weights)
        identity = f"{weights} {self._teachers_texts.digest} {sorted(modules.items())}"
        return hashlib.sha256(identity.encode()).hexdigest()[:12]

    def without_targets(self) -> Examples:
        """Returns what the student trains on, though as yet without the teacher's outputs."""
        return self._mixed_with_labelled(self.texts.groups)

    def with_targets(
        self,
        run_folder: str,
        devices: Devices,
        start_teacher: Callable[[], Compute],
        batch_size: int,
        progress: Progress,
    ) -> Examples:
        """Returns what the student trains on. Only outputs that the run's folder lacks are computed."""
        start_teacher = functools.cache(start_teacher)
        total = len(self.texts.examples)
        parts = []
        for first in range(0, total, _TEXTS_IN_A_FILE):
            indices = range(first, min(first + _TEXTS_IN_A_FILE, total))
            path = os.path.join(run_folder, f"teacher-{self.digest}", f"{first}.npy")
            targets = read_array(path)
            is_lacking = devices.any(targets is None)  # Either all processes compute it, or none does.
            if is_lacking or targets is None:
                targets = self._compute_targets(indices, start_teacher(), batch_size, progress)
                if devices.is_chief:
                    write_array(path, targets)
            parts.append(targets)
        return self._mixed_with_labelled(
            self.texts.task.with_soft_targets(self.texts.groups, np.concatenate(parts))
        )

    def _compute_targets(
        self, indices: range, compute: Compute, batch_size: int, progress: Progress
    ) -> np.ndarray:
        def report(stage: str, done: int, total: int | None, detail: str = "") -> None:
            texts_done = indices.start + len(indices) * done // (total or 1)
            progress("teacher", texts_done, len(self.texts.examples))

        texts = self._teachers_texts.at(indices)
        targets = []
        for rows, outputs in zip(texts.groups, texts.outputs(compute, batch_size, report), strict=True):
            targets.append(self.teacher.task.soft_targets(rows, [output["logits"] for output in outputs]))
        return np.concatenate(targets, dtype=np.float32)

    def _mixed_with_labelled(self, groups: list[list[Row]]) -> Examples:
        pairs = list(zip(self.texts.examples, groups, strict=True))
        if not self._labelled:
            return self.texts.having(pairs)
        labelled_pairs = list(zip(self._labelled.examples, self._labelled.groups, strict=True))
        wanted = len(pairs) * _LEAST_LABELLED_SHARE / (1 - _LEAST_LABELLED_SHARE)
        copies = max(round(wanted / len(labelled_pairs)), 1)
        return self.texts.having(labelled_pairs * copies + pairs)


def _read_texts(student: Task, file: DataFile, held_out: Fingerprints) -> list[Any]:
    """Returns the texts for the teacher, without those on which the student is scored."""
    texts = student.require_some(file, student.read_unlabelled(file))
    kept = without_copies_of(student, texts, held_out)
    if not kept:
        raise BertsmithError(
            f"Every text of --unlabeled_file={file} is held out, so the student may learn from none. "
            "Give other texts."
        )
    if len(kept) < len(texts):
        logger.info(
            f"{file}: leaving out {len(texts) - len(kept):,} of {len(texts):,} texts, which are held out."
        )
    return kept
