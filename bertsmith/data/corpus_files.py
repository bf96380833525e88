"""The flags that name a corpus, the files that they stand for, and the prose in those files."""

import collections
import dataclasses
import os
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.files import kinds
from bertsmith.files.lines import STANDARD_INPUT, codec_name, name_of, read_lines
from bertsmith.options import REQUIRED, Options, PathList, option

OnBadBytes = Literal["error", "replace"]
# `prepare --num_shards` writes a folder of files with such names.
SHARD_NAME = re.compile(r"corpus-\d{5}-of-(?P<count>\d{5})\.txt(\.(gz|bz2|xz|zst))?")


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


class FoundFile(NamedTuple):
    entry: str  # This is the name, glob or folder that led to the file.
    path: str


def find_files(input_file: str, *, flag: str = "--input_file") -> list[str]:
    """Returns the files in a comma list of names, globs and folders, without a folder's hidden ones."""
    return [file.path for file in find_files_by_entry(input_file, flag=flag)]


@files.listing_once()
def find_files_by_entry(input_file: str, *, flag: str = "--input_file") -> list[FoundFile]:
    if input_file == STANDARD_INPUT:
        return [FoundFile(STANDARD_INPUT, STANDARD_INPUT)]
    found: list[FoundFile] = []
    found_in_folders: set[str] = set()  # A ** matches a folder and then, again, everything in it.
    for entry in files.split_list(input_file) or [input_file]:
        for path in files.expand(entry, flag=flag):
            new = [file for file in files.walk(path) if file not in found_in_folders]
            if new != [path]:
                _require_all_shards(new)
            found += [FoundFile(entry, file) for file in new]
            found_in_folders.update(file for file in new if file != path)
    if not found:
        raise BertsmithError(f"{flag}: there are no files in {input_file}. Check the path.")
    return found


def _require_all_shards(paths: list[str]) -> None:
    """Refuses a folder that has only some shards of a corpus, as one does while they are moved or copied."""
    matches = [(os.path.dirname(path), SHARD_NAME.fullmatch(os.path.basename(path))) for path in paths]
    present = collections.Counter((folder, int(match["count"])) for folder, match in matches if match)
    for (folder, count), found in present.items():
        if found < count:
            raise BertsmithError(
                f"{folder} has {found:,} of a corpus's {count:,} shards. Run `bertsmith prepare` again, or "
                f"finish copying them. To read only these, give the glob '{folder}/*'."
            )


def read_prose(
    path: str, *, encoding: str, on_bad_bytes: OnBadBytes, start: int = 0, stop: int | None = None
) -> Iterator[list[str]]:
    """Yields batches of the lines that begin in a range of bytes, and refuses a file that is not prose."""
    is_at_top = start == 0
    for lines in read_lines(path, encoding=encoding, on_bad_bytes=on_bad_bytes, start=start, stop=stop):
        if is_at_top:
            _refuse_other_kinds(path, lines)
            is_at_top = False
        yield lines


def _refuse_other_kinds(path: str, first_lines: list[str]) -> None:
    kind = kinds.decide_kind(path, first_lines, kinds.PROSE)
    if kind != "text":
        description = {"csv": "a table", "crawl": "a crawl", "unknown": "not prose"}.get(kind, kind)
        raise BertsmithError(
            f"--input_file: {name_of(path)} is {description}, and its syntax would be learned as language. "
            "Take its text out with `bertsmith prepare`. If it is plain text, end its name in .txt."
        )
