"""What every task is given, and how a finished task is recognised after an interruption.

A task is a pure function of the job and its own fields. It writes files in the scratch folder and returns
a small result. That goes into a receipt, with a checksum of each file, once the files are whole.
"""

import abc
import contextlib
import dataclasses
import errno
import functools
import importlib.metadata
import json
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import google_crc32c
import msgspec
import numpy as np

import bertsmith
from bertsmith import files


class HasScratch(Protocol):
    """Each kind of job has a class of its own for what all its tasks share. It travels with each of them."""

    @property
    def scratch(self) -> Path: ...


AnyJob = TypeVar("AnyJob", bound=HasScratch)
Result = TypeVar("Result")

_BLOCK_BYTES = 1 << 19


def versions() -> dict[str, str]:
    """Returns the software on which the bytes depend. Unicode classes characters, and NumPy draws numbers."""
    return {
        "bertsmith": bertsmith.__version__,
        "numpy": np.__version__,
        "unicode": unicodedata.unidata_version,
        "sentencex": _installed_version("sentencex"),
    }


@functools.cache
def _installed_version(package: str) -> str:
    return importlib.metadata.version(package)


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
    result: Any


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC, Generic[AnyJob, Result]):
    """One piece of a stage's work. A subclass adds its arguments as fields."""

    NAME: ClassVar[str]  # A receipt is named by this and the index.
    RESULT_TYPE: ClassVar[type]  # This is what `run` returns: a number or a dataclass.

    job: AnyJob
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
    def stored_result(cls, job: HasScratch, index: int) -> Result | None:
        """Returns the result in a task's receipt, or None if that or one of its files is not intact."""
        try:
            receipt = msgspec.convert(json.loads(cls.receipt_path(job, index).read_bytes()), _Receipt)
            if all(_crc(job.scratch / name) == crc for name, crc in receipt.crcs.items()):
                return msgspec.convert(receipt.result, cls.RESULT_TYPE)
        except (FileNotFoundError, ValueError, msgspec.ValidationError):
            pass
        return None

    @classmethod
    def receipt_path(cls, job: HasScratch, index: int) -> Path:
        return job.scratch / f"{cls.NAME}-{index}.receipt"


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
