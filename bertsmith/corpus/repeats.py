"""Finds the long sentences and the documents that occur more than once, in bounded memory.

Each piece writes its hashes, divided into partitions by their value. A task then reads one partition from
all the pieces, and tells each piece which of its hashes an earlier one has too. All training text counts as
earlier than any held-out text, so it is the held-out side that loses what the two share.
"""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bertsmith.corpus.pieces import SIDES, Job
from bertsmith.jobs.tasks import Task, TaskFiles, read_rows
from bertsmith.text.fingerprints import digest, plain_bytes

# A sentence is long if it has this many bytes without its spaces: about six English words, or ten Chinese
# characters. A shorter one often recurs by chance.
LONG_SENTENCE_BYTES = 30
HASHES_PER_PARTITION = 1_000_000
_CHARACTERS_PER_SENTENCE = 100


def hashes_of(sentences: list[str]) -> tuple[int, list[int]]:
    """Returns the hash of a document, and that of each sentence. A short sentence gets 0."""
    plain = [plain_bytes(sentence) for sentence in sentences]
    return digest(b"".join(plain)), [
        digest(each) if len(each) >= LONG_SENTENCE_BYTES else 0 for each in plain
    ]


def partitions_for(*, characters: int, documents: int) -> int:
    return math.ceil((characters / _CHARACTERS_PER_SENTENCE + documents) / HASHES_PER_PARTITION)


def write_hashes(task_files: TaskFiles, piece: int, hashes_by_side: list[set[int]], partitions: int) -> None:
    """Writes the hashes of a piece by partition, with the training and the held-out ones apart."""
    edges = np.array([partition * 2**64 // partitions for partition in range(1, partitions)], np.uint64)
    partitions_by_side = []
    for hashes in hashes_by_side:
        ascending = np.sort(np.fromiter(hashes - {0}, np.uint64))
        partitions_by_side.append(np.split(ascending, ascending.searchsorted(edges)))
    sections = [own[partition] for partition in range(partitions) for own in partitions_by_side]
    _write_sections(task_files, f"hashes-{piece}", sections)


@dataclasses.dataclass(frozen=True)
class MatchTask(Task[Job, int]):
    """Writes the repeats in one partition, in a section for each side of each piece. Returns their number."""

    NAME = "match"
    RESULT_TYPE = int

    pieces: int

    def run(self, task_files: TaskFiles) -> int:
        by_piece = [
            _read_sides(self.job.scratch / f"hashes-{each}", self.index) for each in range(self.pieces)
        ]
        # A source is one side of one piece. They are numbered with all the training sides first.
        sources = [sides[side] for side in SIDES for sides in by_piece]
        sizes = [len(source) for source in sources]
        hashes = np.concatenate(sources)
        _, first_of_each, which = np.unique(hashes, return_index=True, return_inverse=True)
        first = first_of_each[which]  # [hashes], with the index at which each occurs first
        is_repeat = first < np.arange(len(hashes))
        if not self.job.options.deduplicate:
            training_hashes = sum(sizes[: self.pieces])
            is_repeat &= first < training_hashes
            is_repeat[:training_hashes] = False

        marks = np.split(is_repeat, np.cumsum(sizes)[:-1])
        repeated = [source[marked] for source, marked in zip(sources, marks, strict=True)]
        sections = [repeated[side * self.pieces + piece] for piece in range(self.pieces) for side in SIDES]
        _write_sections(task_files, f"repeats-{self.index}", sections)
        return int(is_repeat.sum())


def read_repeats(job: Job, piece: int, partitions: int) -> list[set[int]]:
    """Returns, for each side of a piece, its hashes that occur earlier and are to be dropped."""
    repeats: list[set[int]] = [set() for _ in SIDES]
    for partition in range(partitions):
        for side, hashes in enumerate(_read_sides(job.scratch / f"repeats-{partition}", piece)):
            repeats[side].update(hashes.tolist())
    return repeats


def _write_sections(task_files: TaskFiles, name: str, sections: Sequence[np.ndarray]) -> None:
    """Writes arrays of uint64, after a table of where in the file each begins and where the last one ends."""
    edges = len(sections) + 1 + np.cumsum([0, *map(len, sections)])
    with task_files.create(name) as write:
        write(np.concatenate([edges.astype(np.uint64), *sections]).tobytes())


def _read_sides(path: Path, index: int) -> list[np.ndarray]:
    """Returns the `index`th pair of sections in a file, which are a training side and a held-out side."""
    edges = np.empty(len(SIDES) + 1, np.int64)
    read_rows(path, len(SIDES) * index, edges)
    hashes = np.empty(edges[-1] - edges[0], np.uint64)
    if len(hashes):
        read_rows(path, edges[0], hashes)
    return np.split(hashes, edges[1:-1] - edges[0])
