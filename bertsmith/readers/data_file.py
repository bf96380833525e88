"""A user's file of rows or documents, and messages that point into it."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterator

from bertsmith.errors import BertsmithError
from bertsmith.readers import corpus

NumberedLines = Iterator[tuple[int, str]]


@dataclasses.dataclass(frozen=True)
class DataFile:
    path: str
    encoding: str | None = None
    on_bad_bytes: str | None = None  # None where the command has no such flag.

    def __str__(self) -> str:
        return corpus.name_of(self.path)

    @functools.cached_property
    def is_parquet(self) -> bool:
        if os.path.isfile(self.path):  # A look would use up a pipe, and is costly in a bucket.
            with open(self.path, "rb") as file:
                return file.read(len(corpus.PARQUET)) == corpus.PARQUET
        return self.path.lower().endswith(".parquet")

    def batches(self, max_line: int = corpus.MAX_LINE_CHARACTERS) -> Iterator[list[str]]:
        encoding = self.encoding or "utf-8"
        return corpus.read_lines(
            self.path, encoding=encoding, on_bad_bytes=self.on_bad_bytes, max_line=max_line
        )

    def numbered_lines(self) -> NumberedLines:
        return enumerate(itertools.chain.from_iterable(self.batches()), 1)

    def about(self, line: int, problem: str) -> str:
        return f"{self}, {'row' if self.is_parquet else 'line'} {line}: {problem}"

    def error(self, line: int, problem: str) -> BertsmithError:
        return BertsmithError(self.about(line, problem))
