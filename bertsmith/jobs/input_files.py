"""A job's input files as they were when it began, and how its tasks share them."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.files import Stamp, stamp
from bertsmith.files.lines import STANDARD_INPUT

# A task reads a 256th of the input, within these bounds.
MIN_TASK_BYTES = 1 << 20
MAX_TASK_BYTES = 1 << 25
_TASKS_WANTED = 256
_BYTES_AS_COSTLY_AS_OPENING = 4096


@dataclasses.dataclass(frozen=True)
class InputFile:
    path: str  # It is absolute, since a worker may have another working directory.
    stamp: Stamp | None  # It was taken before anything was read. A pipe has none.
    cuts: Sequence[int] = ()  # These are the bytes at which one task hands the file on to the next.

    @classmethod
    def at(cls, path: str) -> "InputFile":
        if path == STANDARD_INPUT or not files.is_rereadable(path):
            return cls(path, None)
        return cls(files.absolute(path), stamp(path))

    @property
    def size(self) -> int:
        return self.stamp.size if self.stamp else 0

    def cut_every(self, task_bytes: int) -> "InputFile":
        return dataclasses.replace(self, cuts=range(task_bytes, self.size, task_bytes))


class ByteRange(NamedTuple):
    """The lines of a file that begin in a range of its bytes."""

    file_number: int
    path: str
    start: int
    stop: int | None  # It is None in the range that ends the file.


def task_bytes_for(input_files: Iterable[InputFile]) -> int:
    """Returns how much one task reads. It does not depend on the workers, so neither does any result."""
    total = sum(file.size for file in input_files)
    return min(max(total // _TASKS_WANTED, MIN_TASK_BYTES), MAX_TASK_BYTES)


def share_out(input_files: Sequence[InputFile]) -> list[list[ByteRange]]:
    """Returns the ranges of each task. Large files are divided at their cuts, and small ones are grouped."""
    task_bytes = task_bytes_for(input_files)
    groups: list[list[ByteRange]] = []
    free_bytes = 0  # This is what the last group can still take.
    for number, file in enumerate(input_files):
        for start, stop in zip([0, *file.cuts], [*file.cuts, None], strict=True):
            if free_bytes <= 0:
                groups.append([])
                free_bytes = task_bytes
            groups[-1].append(ByteRange(number, file.path, start, stop))
            end = file.size if stop is None else stop
            free_bytes -= end - start + _BYTES_AS_COSTLY_AS_OPENING
    return groups


def has_pipe(input_files: Iterable[InputFile]) -> bool:
    return any(file.stamp is None for file in input_files)


@files.listing_once()
def check_unchanged(input_files: Iterable[InputFile]) -> None:
    for file in input_files:
        if file.stamp and stamp(file.path) != file.stamp:
            raise BertsmithError(
                f"{file.path} changed while the job ran, so nothing was written. "
                "Run the command again once the file is finished."
            )
