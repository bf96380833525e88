"""A user's file of rows or documents, and messages that point into it."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterator

from bertsmith.errors import BertsmithError
from bertsmith.readers import lines
from bertsmith.readers.file_types import PARQUET

# For a file that is held in memory.
MAX_LINES, MAX_CHARACTERS = 20_000_000, 2_000_000_000
_MAX_LINE_CHARACTERS = 128_000_000  # SQuAD is one line of 42 MB.

NumberedLines = Iterator[tuple[int, str]]


@dataclasses.dataclass(frozen=True)
class DataFile:
    path: str
    encoding: str | None = None
    on_bad_bytes: str | None = None  # None where the command has no such flag.

    def __str__(self) -> str:
        return lines.name_of(self.path)

    @functools.cached_property
    def is_parquet(self) -> bool:
        if os.path.isfile(self.path):  # A look would use up a pipe, and is costly in a bucket.
            with open(self.path, "rb") as file:
                return file.read(len(PARQUET)) == PARQUET
        return self.path.lower().endswith(".parquet")

    def numbered_lines(self, max_line: int = lines.MAX_LINE_CHARACTERS) -> NumberedLines:
        batches = lines.read_lines(
            self.path, encoding=self.encoding or "utf-8", on_bad_bytes=self.on_bad_bytes, max_line=max_line
        )
        return enumerate(itertools.chain.from_iterable(batches), 1)

    def about(self, line: int, problem: str) -> str:
        return f"{self}, {'row' if self.is_parquet else 'line'} {line}: {problem}"

    def error(self, line: int, problem: str) -> BertsmithError:
        return BertsmithError(self.about(line, problem))


def read_lines(file: DataFile, numbered: NumberedLines | None = None) -> list[str]:
    """Reads a file into memory, or those of its lines that are left in `numbered`."""
    texts, characters = [], 0
    for number, text in numbered or file.numbered_lines(_MAX_LINE_CHARACTERS):
        texts.append(text)
        characters += len(text)
        if number > MAX_LINES or characters > MAX_CHARACTERS:
            raise too_large(file)
    return texts


def too_large(file: DataFile) -> BertsmithError:
    return BertsmithError(
        f"{file} is over the limit of {MAX_LINES:,} lines or {MAX_CHARACTERS:,} characters for a "
        "file that is held in memory. Split it, or take a sample."
    )
