"""What every task is given, and how a finished task is recognised after an interruption.

A task is a pure function of the job and its own arguments. It writes files in the scratch folder and
returns a few facts. Those go into a receipt, with a checksum of each file, once the files are whole.
"""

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
from typing import Any

import google_crc32c
import numpy as np

import bertsmith
from bertsmith import files
from bertsmith.data.options import CreateDataOptions
from bertsmith.text.tokenizer import vocabulary_from_dict
from bertsmith.text.vocabulary import Vocabulary

Facts = dict[str, Any]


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

    options: CreateDataOptions  # With the casing and the kind of Chinese words settled.
    scratch: Path  # Its name is a digest of the inputs and options, so no other job's files are in it.

    def save_vocabulary(self, vocabulary: Vocabulary) -> None:
        write_scratch(self.scratch / "vocabulary", json.dumps(vocabulary.to_dict()).encode())

    @property
    def vocabulary(self) -> Vocabulary:
        return _load_vocabulary(self.scratch)

    def rng(self, stage: str, index: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.options.random_seed % (1 << 64), index, *stage.encode()])


@functools.lru_cache(maxsize=1)
def _load_vocabulary(scratch: Path) -> Vocabulary:
    return vocabulary_from_dict(json.loads((scratch / "vocabulary").read_bytes()))


def write_scratch(path: Path, data: bytes) -> None:
    """Receipts catch what a power cut loses, and a task that outlives its job finds no folder to write in."""
    with files.atomic_write(path, scratch=True) as file:
        file.write(data)


class Outputs:
    """Creates one task's files and remembers their checksums."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self.crcs: dict[str, int] = {}

    @contextlib.contextmanager
    def create(self, name: str) -> Iterator[Callable[[bytes], None]]:
        self.crcs[name] = 0
        with files.atomic_write(self._scratch / name, scratch=True) as file:

            def write_and_sum(data: bytes) -> None:
                self.crcs[name] = google_crc32c.extend(self.crcs[name], data)
                file.write(data)

            yield write_and_sum


@dataclasses.dataclass(frozen=True)
class JobTask:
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
        write_scratch(self._receipt, json.dumps({"crcs": outputs.crcs, "facts": facts}).encode())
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


# Yields each task's index and facts, in the order in which they finish.
Runner = Callable[[Iterable[JobTask]], Iterator[tuple[int, Facts]]]


def run_through(submit: Callable[[JobTask], futures.Future], window: Callable[[], int]) -> Runner:
    """Keeps `window()` tasks under way, so that the plan of a huge job is never in memory at once."""

    def run(tasks: Iterable[JobTask]) -> Iterator[tuple[int, Facts]]:
        waiting, running = iter(tasks), dict[futures.Future, int]()
        while True:
            for task in itertools.islice(waiting, max(window() - len(running), 0)):
                running[submit(task)] = task.index
            if not running:
                return
            for future in futures.wait(running, timeout=5, return_when=futures.FIRST_COMPLETED).done:
                yield running.pop(future), future.result()

    return run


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
