"""Distillation: a teacher's outputs for unlabelled text, computed once and kept in the student's run."""

import contextlib
import dataclasses
import functools
import hashlib
import os
from collections.abc import Callable

import numpy as np

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.estimator.devices import Devices
from bertsmith.finetuning.examples import Compute, Examples
from bertsmith.finetuning.options import FinetuneOptions, TaskOptions
from bertsmith.finetuning.predict import task_of
from bertsmith.finetuning.task import Task
from bertsmith.formats.loading import load_model
from bertsmith.formats.sources import digest_of
from bertsmith.model.task_heads import TaskInfo
from bertsmith.progress import Progress, quietly
from bertsmith.readers.data_file import DataFile

_TEXTS_IN_A_FILE = 2048
_MOST_OUTPUTS = 500_000_000  # They are held in memory, as float32.
_LEAST_LABELLED_SHARE = 0.2  # Labelled examples are repeated to make up about this much of an epoch.
_NOT_INHERITED = ("max_seq_length", "skip_bad_lines")


class Teacher:
    def __init__(self, options: FinetuneOptions) -> None:
        assert options.teacher
        self.name, self._options = options.teacher, options
        try:
            self.model = load_model(options.teacher, task=options.task)
        except BertsmithError as error:
            problem = str(error).replace("Leave it out.", f"Fine-tune it with --task={options.task} first.")
            raise BertsmithError(f"--teacher: {problem}") from error
        self.task = task_of(self.model, TaskOptions())  # It cuts texts at its own length.
        self.task.has_fixed_shapes = options.use_tpu
        if options.task == "regress" and len(self.task.labels) > 1:
            raise BertsmithError(
                f"--teacher gives {len(self.task.labels)} scores. Choose one that gives one."
            )

    @property
    def students_task(self) -> TaskInfo:
        """The student has the teacher's labels, and reads files as the teacher did."""
        settings = {name: x for name, x in self.task.settings.items() if name not in _NOT_INHERITED}
        return dataclasses.replace(self.task.info, settings=settings)

    def read(self, student: Task, labelled: Examples | None) -> Examples:
        """What the student trains on, though as yet without the teacher's outputs."""
        if student.labels != self.task.labels:
            (unknown, *_) = sorted(set(student.labels) - set(self.task.labels))
            raise BertsmithError(
                f"--train_file has the label {unknown!r}, which {self.name} does not give. "
                "Correct it, or fine-tune the teacher on these labels."
            )
        file = DataFile(str(self._options.unlabeled_file), self._options.input_encoding)
        self.texts = Examples(student, file, student.require_some(file, student.read_unlabelled(file)))
        with (
            quietly("finetuning") if self.task.max_length >= student.max_length else contextlib.nullcontext()
        ):
            self._texts = Examples(self.task, file, self.texts.examples)
        self._counts = np.array([self.task.lesson_length(example) for example in self.texts.examples])
        if (outputs := self._counts.sum() * self.task.lesson_width) > _MOST_OUTPUTS:
            raise BertsmithError(
                f"The teacher would give {outputs:,} numbers for {file}, and the limit is {_MOST_OUTPUTS:,}. "
                "Take a sample of that file."
            )
        modules = self.task.modules.contents if self.task.modules else {}
        identity = f"{digest_of(self.model.weights)} {self._texts.digest} {sorted(modules.items())}"
        self.digest = hashlib.sha256(identity.encode()).hexdigest()[:12]
        self._labelled = list(zip(labelled.examples, labelled.groups, strict=True)) if labelled else []
        wanted = len(self.texts.examples) * _LEAST_LABELLED_SHARE / (1 - _LEAST_LABELLED_SHARE)
        self._labelled *= max(round(wanted / max(len(self._labelled), 1)), 1)
        return self._mixed(self.texts.groups)

    def reading(self, data: Examples) -> Examples:
        """The student's examples, in the teacher's tokens."""
        with quietly("finetuning"):
            return Examples(self.task, data.file, data.examples)

    def _mixed(self, groups: list) -> Examples:
        return self.texts.having([*self._labelled, *zip(self.texts.examples, groups, strict=True)])

    def teach(self, devices: Devices, start: Callable[[], Compute], progress: Progress) -> Examples:
        """`read`'s examples, with the outputs. Only those that the run's folder lacks are computed."""
        folder, total = os.path.join(self._options.output_dir, f"teacher-{self.digest}"), len(self._counts)
        lessons, start = [], functools.cache(start)

        def computed(part: range) -> np.ndarray:
            def report(stage: str, done: int, total: int | None, detail: str = "") -> None:
                progress("teacher", part.start + len(part) * done // (total or 1), len(self._counts))

            texts = self._texts.at(part)
            outputs = texts.outputs(start(), self._options.eval_batch_size, report)
            logits = ([each["logits"] for each in own] for own in outputs)
            return np.concatenate(list(map(self.task.lesson, texts.groups, logits)), dtype=np.float32)

        for first in range(0, total, _TEXTS_IN_A_FILE):
            part, path = range(first, total)[:_TEXTS_IN_A_FILE], os.path.join(folder, f"{first}.npy")
            lesson = _read(path, (self._counts[part].sum(), self.task.lesson_width))
            if (
                devices.total(float(lesson is None))[0] or lesson is None
            ):  # All processes compute it, or none.
                lesson = computed(part)
                if devices.is_chief:
                    with files.atomic_write(path) as file:
                        np.lib.format.write_array(file, lesson)
            lessons.append(lesson)
        return self._mixed(self.texts.task.taught(self.texts.groups, np.concatenate(lessons)))


def _read(path: str, shape: tuple[int, int]) -> np.ndarray | None:
    """None if the file is absent or damaged."""
    with contextlib.suppress(FileNotFoundError, EOFError, ValueError), files.open_binary(path) as file:
        lesson = np.lib.format.read_array(file, allow_pickle=False)
        return lesson if lesson.shape == shape else None
    return None
