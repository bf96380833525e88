"""What every task is given, and how a finished task is recognised after an interruption.

A task is a pure function of the job and its own arguments. It writes files in the scratch folder and
returns a few facts. Those go into a receipt, with a checksum of each file, once the files are whole.
"""

import contextlib
import dataclasses
import errno
import functools
import json
import os
import unicodedata
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

import bertsmith
from bertsmith import files
from bertsmith.data.options import CreateDataOptions
from bertsmith.text.vocabulary import Casing, Vocabulary

Facts = dict[str, Any]
Write = Callable[[bytes], object]


def versions() -> dict[str, str]:
    """The software on which the bytes depend. Unicode classes the characters; NumPy draws the numbers."""
    return {
        "bertsmith": bertsmith.__version__,
        "numpy": np.__version__,
        "unicode": unicodedata.unidata_version,
    }


@dataclasses.dataclass(frozen=True)
class Job:
    """Small, since it travels with every task. The vocabulary waits in the scratch folder."""

    options: CreateDataOptions
    casing: Casing
    scratch: Path  # Its name is a digest of the inputs and options, so no other job's files are in it.

    def save_vocabulary(self, vocabulary: Vocabulary) -> None:
        with scratch_file(self.scratch / "vocabulary") as write:
            write(json.dumps(vocabulary.tokens).encode())

    @property
    def vocabulary(self) -> Vocabulary:
        return _load_vocabulary(self.scratch)

    def rng(self, stage: str, index: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.options.random_seed % (1 << 64), index, *stage.encode()])


@functools.lru_cache(maxsize=1)
def _load_vocabulary(scratch: Path) -> Vocabulary:
    return Vocabulary(json.loads((scratch / "vocabulary").read_bytes()))


@contextlib.contextmanager
def scratch_file(path: Path) -> Iterator[Write]:
    """Like `files.atomic_write`, but it neither waits for the disk nor creates the folder.

    Receipts catch what a power cut loses, and a task that outlives its job finds nowhere to write.
    """
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file.write
        os.replace(partial, path)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


class Outputs:
    """Creates one task's files and remembers their checksums."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self.crcs: dict[str, int] = {}

    @contextlib.contextmanager
    def create(self, name: str) -> Iterator[Write]:
        self.crcs[name] = 0
        with scratch_file(self._scratch / name) as write:

            def write_and_sum(data: bytes) -> None:
                self.crcs[name] = google_crc32c.extend(self.crcs[name], data)
                write(data)

            yield write_and_sum


@dataclasses.dataclass(frozen=True)
class Task:
    """Calls `function(job, outputs, index, *arguments)`, unless that has been done already."""

    job: Job
    function: Callable[..., Facts]
    index: int
    arguments: tuple[Any, ...] = ()

    def __call__(self) -> Facts:
        if (facts := self.finished()) is not None:
            return facts
        outputs = Outputs(self.job.scratch)
        facts = self.function(self.job, outputs, self.index, *self.arguments)
        with scratch_file(self._receipt) as write:
            write(json.dumps({"crcs": outputs.crcs, "facts": facts}).encode())
        return facts

    def finished(self) -> Facts | None:
        with contextlib.suppress(FileNotFoundError, ValueError):
            receipt = json.loads(self._receipt.read_bytes())
            if all(_crc(self.job.scratch / name) == crc for name, crc in receipt["crcs"].items()):
                return receipt["facts"]
        return None

    def forget(self) -> None:
        self._receipt.unlink(missing_ok=True)

    @property
    def _receipt(self) -> Path:
        return self.job.scratch / f"{self.function.__name__}-{self.index}.receipt"


def read_blocks(path: Path | str) -> Iterator[bytes]:
    with files.open_binary(str(path)) as file:
        while block := file.read(1 << 19):
            yield block


def _crc(path: Path) -> int:
    return functools.reduce(google_crc32c.extend, read_blocks(path), 0)


def read_rows(path: Path, first: int, rows: np.ndarray) -> None:
    """Fills `rows` from a file that holds an array of such rows, beginning with its row `first`."""
    with path.open("rb") as file:
        file.seek(int(first) * rows.strides[0])
        if file.readinto(rows.data) != rows.nbytes:
            raise OSError(errno.EIO, "It was cut short during the job. Run the same command again", str(path))
