"""The flags that name a corpus, the files that they stand for, and the prose in those files."""

import dataclasses
from collections.abc import Iterator
from typing import Literal

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.files import kinds
from bertsmith.files.lines import STANDARD_INPUT, codec_name, name_of, read_lines
from bertsmith.options import REQUIRED, Options, PathList, option

OnBadBytes = Literal["error", "replace"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class CorpusOptions(Options):
    input_file: PathList = option(
        REQUIRED,
        "Text files, plain or in gzip, bzip2, xz or Zstandard: a comma list of files, globs and folders. "
        "For every command but create-data, - is standard input.",
    )
    input_encoding: str = option("utf-8", "The encoding of files without a byte order mark, such as gbk.")
    on_bad_bytes: OnBadBytes = option(
        "error", "Whether bytes that are invalid in the encoding stop the job or become U+FFFD."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        codec_name(self.input_encoding)  # This refuses an unknown encoding before any work is done.

    def read_lines(self, path: str) -> Iterator[list[str]]:
        """Yields batches of a file's lines, whatever they hold."""
        return read_lines(path, encoding=self.input_encoding, on_bad_bytes=self.on_bad_bytes)

    def read_corpus(self, path: str) -> Iterator[list[str]]:
        """Yields batches of a file's lines, and refuses a file that is not prose."""
        return read_prose(path, encoding=self.input_encoding, on_bad_bytes=self.on_bad_bytes)


def find_files(input_file: str) -> list[str]:
    """Returns the files in a comma list of names, globs and folders, without a folder's hidden ones."""
    if input_file == STANDARD_INPUT:
        return [STANDARD_INPUT]
    found: list[str] = []
    found_in_folders: set[str] = set()  # A ** matches a folder and then, again, everything in it.
    for path in files.expand(input_file, flag="--input_file"):
        new = [file for file in files.walk(path) if file not in found_in_folders]
        found += new
        found_in_folders.update(file for file in new if file != path)
    if not found:
        raise BertsmithError(f"--input_file: there are no files in {input_file}. Check the path.")
    return found


def read_prose(
    path: str, *, encoding: str, on_bad_bytes: OnBadBytes, start: int = 0, stop: int | None = None
) -> Iterator[list[str]]:
    """Yields batches of the lines that begin in a range of bytes, and refuses a file that is not prose."""
    is_at_top = start == 0
    for lines in read_lines(path, encoding=encoding, on_bad_bytes=on_bad_bytes, start=start, stop=stop):
        if is_at_top:
            _refuse_other_kinds(path, first_line=next(filter(str.strip, lines), ""))
            is_at_top = False
        yield lines


def _refuse_other_kinds(path: str, first_line: str) -> None:
    kind = kinds.decide_kind(path, [first_line], kinds.PROSE)
    if kind != "text":
        description = "a table" if kind == "csv" else kind
        raise BertsmithError(
            f"--input_file: {name_of(path)} is {description}, whose syntax would be learned as language. "
            "Take its text out with `bertsmith prepare`. If it is plain text, end its name in .txt."
        )
