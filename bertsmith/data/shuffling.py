"""The third stage: pieces of many runs are shuffled together in a bucket, masked and serialized.

Each bucket becomes a part, which is a file of TFRecords. A shard is a few consecutive parts.
"""

import dataclasses
import functools
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bertsmith.data import pairing, unmasked_rows
from bertsmith.data.context import Job
from bertsmith.jobs.tasks import Task, TaskFiles, read_rows
from bertsmith.records.arithmetic import divide_up
from bertsmith.records.masking import Masker
from bertsmith.records.serializing import encode_records

# A bucket holds a 256th of the rows' cells, within these bounds.
MIN_BUCKET_CELLS = 1 << 21
_MAX_BUCKET_CELLS = 1 << 24
_BUCKETS_WANTED = 256
# A bucket draws on at most about this many runs, so the number of reads grows no faster than the corpus.
RUNS_PER_BUCKET = 256

_GZIP_LEVEL = 1
_GZIP_FORMAT = 31  # This is zlib's code for its largest window with a gzip header.


class RunPiece(NamedTuple):
    """Consecutive rows of one run."""

    run: int
    first_row: int
    rows: int


@dataclasses.dataclass(frozen=True)
class MaskCounts:
    records: int
    predictions: int


def part_name(index: int) -> str:
    """Returns the name of the file that holds the records of one bucket."""
    return f"part-{index}"


@dataclasses.dataclass(frozen=True)
class MaskTask(Task[Job, MaskCounts]):
    """Makes a part of one bucket."""

    NAME = "mask"
    RESULT_TYPE = MaskCounts

    pieces: list[RunPiece]

    def run(self, task_files: TaskFiles) -> MaskCounts:
        rows = self._read_bucket()
        rng = self.job.rng("mask", self.index)
        order = rng.permutation(len(rows))
        batch_size = unmasked_rows.batch_size(self.job)
        # Each part is a gzip member of its own, so that parts are compressed in parallel and simply joined.
        compressor = None
        if self.job.settings.compression == "gzip":
            compressor = zlib.compressobj(_GZIP_LEVEL, wbits=_GZIP_FORMAT)
        predictions = 0
        with task_files.create(part_name(self.index)) as write:
            for first in range(0, len(rows), batch_size):
                batch = rows.take(order[first : first + batch_size], axis=0)
                features = _masked_features(self.job, batch, rng)
                predictions += int(np.count_nonzero(features["masked_lm_weights"]))
                frames = encode_records(features)
                write(compressor.compress(frames) if compressor else frames)
            if compressor:
                write(compressor.flush())
        return MaskCounts(len(rows), predictions)

    def _read_bucket(self) -> np.ndarray:
        rows = unmasked_rows.empty(self.job, sum(piece.rows for piece in self.pieces))
        filled = 0
        for piece in self.pieces:
            path = self.job.scratch / pairing.run_name(piece.run)
            read_rows(path, piece.first_row, rows[filled : filled + piece.rows])
            filled += piece.rows
        return rows


def buckets_per_shard(job: Job, records: int, shards: int) -> int:
    cells = records * job.settings.max_seq_length
    bucket_cells = min(max(cells // _BUCKETS_WANTED, MIN_BUCKET_CELLS), _MAX_BUCKET_CELLS)
    return divide_up(cells, bucket_cells * shards)


def plan(job: Job, run_sizes: Sequence[int], buckets: int) -> Iterator[MaskTask]:
    """Yields a task for each bucket. Any equal numbers of consecutive buckets differ by one row at most."""
    total_rows = sum(run_sizes)
    dealt = _deal(job, run_sizes, buckets)
    piece = RunPiece(run=0, first_row=0, rows=0)  # This is what is left of the piece that was dealt last.
    for bucket in range(buckets):
        missing_rows = total_rows * (bucket + 1) // buckets - total_rows * bucket // buckets
        pieces = []
        while missing_rows:
            if not piece.rows:
                piece = next(dealt)
            taken = min(missing_rows, piece.rows)
            pieces.append(RunPiece(piece.run, piece.first_row, taken))
            piece = RunPiece(piece.run, piece.first_row + taken, piece.rows - taken)
            missing_rows -= taken
        yield MaskTask(job, bucket, pieces)


def _deal(job: Job, run_sizes: Sequence[int], buckets: int) -> Iterator[RunPiece]:
    """Goes round the runs in random order again and again, and yields an equal share of each."""
    rounds = min(buckets, divide_up(buckets * RUNS_PER_BUCKET, len(run_sizes)))
    rng = job.rng("deal")
    for number in range(rounds):
        for run in rng.permutation(len(run_sizes)).tolist():
            start = run_sizes[run] * number // rounds
            stop = run_sizes[run] * (number + 1) // rounds
            if start < stop:
                yield RunPiece(run, start, stop - start)


def _masked_features(job: Job, batch: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Returns the features of a batch of rows, in the order in which records store them."""
    rows = unmasked_rows.unpack(batch)
    columns = np.arange(job.settings.max_seq_length, dtype=batch.dtype)
    is_in_record = columns < rows.length  # [n, L]
    features = {
        "input_mask": is_in_record,
        "segment_ids": is_in_record & (columns >= rows.b_column),
        "next_sentence_labels": rows.is_random,
    }
    word_starts = None
    if job.settings.chinese_words != "characters":
        word_starts = job.vocabulary.word_starts.take(rows.ids) & ~rows.continues_word()
        # Truncation may have cut off the start of a segment's first word.
        word_starts |= (columns == 1) | (columns == rows.b_column)
        features["word_starts"] = word_starts & is_in_record
    masked = _masker(job)(rows.ids, rows.length[:, 0], rng, word_starts)
    return masked | features


@functools.lru_cache(maxsize=1)
def _masker(job: Job) -> Masker:
    return Masker(job.vocabulary, job.settings.masking)
