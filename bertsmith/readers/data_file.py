"""A user's file of rows or documents, and messages that point into it."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator

from bertsmith.errors import BertsmithError
from bertsmith.files import kinds, lines

# These limits apply to a file that is held in memory.
MAX_LINES = 20_000_000
MAX_CHARACTERS = 2_000_000_000
_MAX_LINE_CHARACTERS = 128_000_000  # SQuAD is one line of 42 MB.

NumberedLine = tuple[int, str]  # Lines are numbered from 1.
NumberedLines = Iterator[NumberedLine]


@dataclasses.dataclass(frozen=True)
class DataFile:
    path: str
    encoding: str | None = None
    on_bad_bytes: str | None = None  # None where the command has no such flag.
    # A task reads only the lines that begin in this range of bytes, and numbers them from 1.
    start: int = 0
    stop: int | None = None
    # Messages add the lines before `start`, unless this spares the time of counting them.
    has_true_line_numbers: bool = True

    def __str__(self) -> str:
        return lines.name_of(self.path)

    @functools.cached_property
    def is_parquet(self) -> bool:
        return kinds.is_parquet(self.path)

    @functools.cached_property
    def _lines_before(self) -> int:
        return lines.count_lines(self.path, stop=self.start)

    def numbered_lines(self, max_line: int = lines.MAX_LINE_CHARACTERS) -> NumberedLines:
        """Streams the file's lines with their numbers."""
        batches = lines.read_lines(
            self.path,
            encoding=self.encoding or "utf-8",
            on_bad_bytes=self.on_bad_bytes,
            start=self.start,
            stop=self.stop,
            max_line=max_line,
        )
        return enumerate(itertools.chain.from_iterable(batches), 1)

    def about(self, line: int, problem: str) -> str:
        """Returns a message that names the file and the line."""
        if self.has_true_line_numbers:
            line += self._lines_before
        return f"{self}, {'row' if self.is_parquet else 'line'} {line}: {problem}"

    def error(self, line: int, problem: str) -> BertsmithError:
        return BertsmithError(self.about(line, problem))


def peek_lines(numbered: NumberedLines, count: int) -> tuple[list[str], NumberedLines]:
    """Returns the text of the first `count` lines, and all the lines, as if none had been read."""
    first = list(itertools.islice(numbered, count))
    return [text for _, text in first], itertools.chain(first, numbered)


def skip_blank_lines(numbered: NumberedLines) -> NumberedLines:
    """Returns the lines from the first one that is not blank."""
    return itertools.dropwhile(lambda line: not line[1].strip(), numbered)


def read_lines(file: DataFile, numbered: NumberedLines | None = None) -> list[str]:
    """Reads a file into memory, or those of its lines that are left in `numbered`."""
    if numbered is None:
        numbered = file.numbered_lines(_MAX_LINE_CHARACTERS)
    texts = []
    characters = 0
    for number, text in numbered:
        texts.append(text)
        characters += len(text)
        if number > MAX_LINES or characters > MAX_CHARACTERS:
            raise too_large(file)
    return texts


def read_lines_unless_parquet(file: DataFile) -> list[str]:
    """Reads a file into memory. Parquet has no lines, so the reader of rows opens it by itself."""
    return [] if file.is_parquet else read_lines(file)


def too_large(file: DataFile) -> BertsmithError:
    return BertsmithError(
        f"{file} is over the limit of {MAX_LINES:,} lines or {MAX_CHARACTERS:,} characters for a "
        "file that is held in memory. Split it, or take a sample."
    )
