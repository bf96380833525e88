"""What `prepare` made of every file and every document."""

import collections
import dataclasses
import os
import re
from typing import Self


@dataclasses.dataclass
class _Sums:
    def add(self, other: Self) -> None:
        for field in dataclasses.fields(self):
            setattr(self, field.name, getattr(self, field.name) + getattr(other, field.name))


@dataclasses.dataclass
class Tally(_Sums):
    """Counts the documents, sentences and bytes that one output of `prepare` holds."""

    documents: int = 0
    sentences: int = 0
    bytes: int = 0


@dataclasses.dataclass
class Fates(_Sums):
    """What became of some documents. Each is counted under exactly one of these."""

    kept: int = 0
    empty: int = 0
    repeated: int = 0
    excluded: int = 0
    not_sampled: int = 0
    bad_lines: int = 0


@dataclasses.dataclass
class EntryReport:
    """The account of one name, glob or folder in --input_file."""

    files: int = 0  # This counts the two kinds below too.
    empty_files: list[str] = dataclasses.field(default_factory=list)
    files_left_out: list[str] = dataclasses.field(default_factory=list)
    documents: Fates = dataclasses.field(default_factory=Fates)


@dataclasses.dataclass
class PrepareReport:
    entries: dict[str, EntryReport]
    extensions: dict[str, int]  # These count the files that were read, commonest first.
    training: Tally = dataclasses.field(default_factory=Tally)
    heldout: Tally = dataclasses.field(default_factory=Tally)
    # These two count the sentences that were dropped from documents that were kept.
    repeated_sentences: int = 0
    excluded_sentences: int = 0
    replaced_characters: int = 0

    @property
    def documents(self) -> Fates:
        total = Fates()
        for entry in self.entries.values():
            total.add(entry.documents)
        return total


def count_extensions(paths: list[str]) -> dict[str, int]:
    """Returns how the files' names end, with their compression, commonest first."""
    counts: collections.Counter[str] = collections.Counter()
    for path in paths:
        found = re.search(r"(\.[a-z]\w{0,9})?(\.gz|\.bz2|\.xz|\.zst)?$", os.path.basename(path).lower())
        counts[found[0] if found else ""] += 1
    return dict(counts.most_common())
