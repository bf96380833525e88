"""The flags that name a corpus, and the files that they stand for."""

import dataclasses
from collections.abc import Iterator
from typing import Literal

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.options import REQUIRED, Options, PathList, option
from bertsmith.readers.file_types import extension_of, raw_format
from bertsmith.readers.lines import STANDARD_INPUT, codec_name, name_of, read_lines


@dataclasses.dataclass(frozen=True, kw_only=True)
class CorpusOptions(Options):
    input_file: PathList = option(
        REQUIRED,
        "Text files, plain or in gzip, bzip2, xz or Zstandard: a comma list of files, globs and folders. "
        "For every command but create-data, - is standard input.",
    )
    input_encoding: str = option("utf-8", "The encoding of files without a byte order mark, such as gbk.")
    on_bad_bytes: Literal["error", "replace"] = option(
        "error", "Whether bytes that are invalid in the encoding stop the job or become U+FFFD."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        codec_name(self.input_encoding)

    def read_lines(self, path: str, start: int = 0, stop: int | None = None) -> Iterator[list[str]]:
        encoding, on_bad_bytes = self.input_encoding, self.on_bad_bytes
        return read_lines(path, encoding=encoding, on_bad_bytes=on_bad_bytes, start=start, stop=stop)

    def read_corpus(self, path: str, start: int = 0, stop: int | None = None) -> Iterator[list[str]]:
        """`read_lines`, for a file that is to be prose and nothing else. The name .txt vouches for that."""
        for index, lines in enumerate(self.read_lines(path, start, stop)):
            is_top = not (start or index or extension_of(path) == "txt")
            table = "a table" if extension_of(path) in ("csv", "tsv") else None
            if is_top and (kind := raw_format(path, next(filter(str.strip, lines), "")) or table):
                raise BertsmithError(
                    f"--input_file: {name_of(path)} is {kind}, whose syntax would be learned as language. "
                    "Take its text out with `bertsmith prepare`. If it is plain text, end its name in .txt."
                )
            yield lines


def find_files(input_file: str) -> list[str]:
    """The files in a comma list of names, globs and folders. Folders give all but their hidden files."""
    if input_file == STANDARD_INPUT:
        return [STANDARD_INPUT]
    found: list[str] = []
    in_folders: set[str] = set()  # A ** matches a folder and then, again, everything in it.
    for path in files.expand(input_file, flag="--input_file"):
        inside = [file for file in files.walk(path) if file not in in_folders]
        found += inside
        in_folders.update(file for file in inside if file != path)
    if not found:
        raise BertsmithError(f"--input_file: there are no files in {input_file}. Check the path.")
    return found
