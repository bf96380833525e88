"""What every task is given, and how a finished task is recognised after an interruption.

A task is a pure function of the job and its own fields. It writes files in the scratch folder and returns
a small result. That goes into a receipt, with a checksum of each file, once the files are whole.
"""

import abc
import contextlib
import dataclasses
import errno
import functools
import itertools
import json
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import google_crc32c
import msgspec
import numpy as np

import bertsmith
from bertsmith import files
from bertsmith.data.settings import Settings
from bertsmith.text.tokenizer import vocabulary_from_dict
from bertsmith.text.vocabulary import Vocabulary

Result = TypeVar("Result")

_BLOCK_BYTES = 1 << 19
_SECONDS_BETWEEN_CHECKS = 5  # A cluster may gain workers while no task ends.


def versions() -> dict[str, str]:
    """Returns the software on which the bytes depend. Unicode classes characters, and NumPy draws numbers."""
    return {
        "bertsmith": bertsmith.__version__,
        "numpy": np.__version__,
        "unicode": unicodedata.unidata_version,
    }


@dataclasses.dataclass(frozen=True)
class Job:
    """What all tasks share. It travels with each of them, so the vocabulary waits in the scratch folder."""

    settings: Settings
    scratch: Path  # Its name is a digest of the inputs and settings, so no other job's files are in it.

    def save_vocabulary(self, vocabulary: Vocabulary) -> None:
        write_scratch(self.scratch / "vocabulary", json.dumps(vocabulary.to_dict()).encode())

    @property
    def vocabulary(self) -> Vocabulary:
        return _load_vocabulary(self.scratch)

    def rng(self, stage: str, index: int = 0) -> np.random.Generator:
        """Returns the generator of one task, which depends only on the seed, the stage and the index."""
        return np.random.default_rng([self.settings.random_seed % (1 << 64), index, *stage.encode()])


@functools.lru_cache(maxsize=1)
def _load_vocabulary(scratch: Path) -> Vocabulary:
    return vocabulary_from_dict(json.loads((scratch / "vocabulary").read_bytes()))


def write_scratch(path: Path, data: bytes) -> None:
    """Writes a file in the scratch folder.

    It does not wait for the disk, since receipts catch what a power cut loses. Nor does it create the
    folder, so a task that outlives its job leaves nothing behind.
    """
    with files.atomic_write(path, scratch=True) as file:
        file.write(data)


class TaskFiles:
    """Creates one task's files and remembers their checksums."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self.crcs: dict[str, int] = {}

    @contextlib.contextmanager
    def create(self, name: str) -> Iterator[Callable[[bytes], None]]:
        """Yields a function that appends bytes to a new scratch file."""
        self.crcs[name] = 0
        with files.atomic_write(self._scratch / name, scratch=True) as file:

            def write(data: bytes) -> None:
                self.crcs[name] = google_crc32c.extend(self.crcs[name], data)
                file.write(data)

            yield write


@dataclasses.dataclass(frozen=True)
class _Receipt:
    crcs: dict[str, int]  # By the name of each file that the task wrote.
    result: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC, Generic[Result]):
    """One piece of a stage's work. A subclass adds its arguments as fields."""

    NAME: ClassVar[str]  # A receipt is named by this and the index.
    RESULT_TYPE: ClassVar[type]  # The dataclass that `run` returns.

    job: Job
    index: int

    @abc.abstractmethod
    def run(self, task_files: TaskFiles) -> Result:
        """Does the work."""

    def __call__(self) -> Result:
        """Returns the task's result, and does the work unless a receipt shows that it has been done."""
        stored = self.stored_result(self.job, self.index)
        if stored is not None:
            return stored
        task_files = TaskFiles(self.job.scratch)
        result = self.run(task_files)
        receipt = _Receipt(task_files.crcs, msgspec.to_builtins(result))
        write_scratch(self.receipt_path(self.job, self.index), json.dumps(vars(receipt)).encode())
        return result

    @classmethod
    def stored_result(cls, job: Job, index: int) -> Result | None:
        """Returns the result in a task's receipt, or None if that or one of its files is not intact."""
        try:
            receipt = msgspec.convert(json.loads(cls.receipt_path(job, index).read_bytes()), _Receipt)
            if all(_crc(job.scratch / name) == crc for name, crc in receipt.crcs.items()):
                return msgspec.convert(receipt.result, cls.RESULT_TYPE)
        except (FileNotFoundError, ValueError, msgspec.ValidationError):
            pass
        return None

    @classmethod
    def receipt_path(cls, job: Job, index: int) -> Path:
        return job.scratch / f"{cls.NAME}-{index}.receipt"


# A runner yields each task with its result, in the order in which they finish.
Runner = Callable[[Iterable[Task]], Iterator[tuple[Task, Any]]]


def run_here(tasks: Iterable[Task]) -> Iterator[tuple[Task, Any]]:
    """Runs tasks one after another in this process."""
    for task in tasks:
        yield task, task()


def runner_for(submit: Callable[[Task], futures.Future], max_running: Callable[[], int]) -> Runner:
    """Returns a runner that submits only some tasks at a time, so that a huge plan is never in memory."""

    def run(tasks: Iterable[Task]) -> Iterator[tuple[Task, Any]]:
        waiting = iter(tasks)
        running: dict[futures.Future, Task] = {}
        while True:
            free_places = max(max_running() - len(running), 0)
            for task in itertools.islice(waiting, free_places):
                running[submit(task)] = task
            if not running:
                return
            done, _ = futures.wait(running, _SECONDS_BETWEEN_CHECKS, futures.FIRST_COMPLETED)
            for future in done:
                yield running.pop(future), future.result()

    return run


def read_blocks(path: Path | str) -> Iterator[bytes]:
    """Yields a file's bytes in blocks."""
    with files.open_binary(str(path)) as file:
        while block := file.read(_BLOCK_BYTES):
            yield block


def _crc(path: Path) -> int:
    crc = 0
    for block in read_blocks(path):
        crc = google_crc32c.extend(crc, block)
    return crc


def read_rows(path: Path, first: int, rows: np.ndarray) -> None:
    """Fills `rows` from a file that holds an array of such rows, beginning with its row `first`."""
    with path.open("rb") as file:
        file.seek(int(first) * rows.strides[0])
        if file.readinto(rows.data) != rows.nbytes:
            raise OSError(errno.EIO, "It was cut short during the job. Run the same command again", str(path))
