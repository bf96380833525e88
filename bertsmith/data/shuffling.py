"""The third stage: pieces of many runs are shuffled together in a bucket, masked and encoded."""

import functools
import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from bertsmith.data import pairing
from bertsmith.data.tasks import Facts, Job, JobTask, Outputs, read_rows
from bertsmith.records.masking import Masker
from bertsmith.records.serializing import encode_records

LEAST_BUCKET_CELLS, _MOST_BUCKET_CELLS, _BUCKETS_WANTED = 1 << 21, 1 << 24, 256
# A bucket draws on at most about this many runs, so the number of reads grows no faster than the corpus.
RUNS_A_BUCKET = 256
_GZIP_LEVEL, _GZIP_FORMAT = 1, 31

_Piece = tuple[int, int, int]  # A run, the first row to take from it, and how many.


def part_name(index: int) -> str:
    return f"part-{index}"


def buckets_a_shard(job: Job, records: int, shards: int) -> int:
    cells = records * job.options.max_seq_length
    bucket_cells = min(max(cells // _BUCKETS_WANTED, LEAST_BUCKET_CELLS), _MOST_BUCKET_CELLS)
    return -(-cells // (bucket_cells * shards))


def plan(job: Job, run_sizes: Sequence[int], buckets: int) -> Iterator[JobTask]:
    """Shares the rows out evenly. Any equal numbers of consecutive buckets differ by one row at most."""
    total, pieces = sum(run_sizes), _deal(job, run_sizes, buckets)
    run = first = left = 0
    for bucket in range(buckets):
        wanted, taken = total * (bucket + 1) // buckets - total * bucket // buckets, []
        while wanted:
            if not left:
                run, first, left = next(pieces)
            count = min(wanted, left)
            taken.append((run, first, count))
            first, left, wanted = first + count, left - count, wanted - count
        yield JobTask(job, mask, bucket, (taken,))


def _deal(job: Job, run_sizes: Sequence[int], buckets: int) -> Iterator[_Piece]:
    """Goes round the runs in random order again and again, taking an equal share of each."""
    rounds, rng = min(buckets, -(-buckets * RUNS_A_BUCKET // len(run_sizes))), job.rng("deal")
    for turn in range(rounds):
        for run in rng.permutation(len(run_sizes)).tolist():
            first, stop = (run_sizes[run] * edge // rounds for edge in (turn, turn + 1))
            if first < stop:
                yield run, first, stop - first


def mask(job: Job, outputs: Outputs, index: int, pieces: list[_Piece]) -> Facts:
    rng, width = job.rng("mask", index), job.options.max_seq_length + len(pairing.ROW_FACTS)
    rows, filled = np.empty((sum(count for *_, count in pieces), width), pairing.row_type(job)), 0
    for run, first, count in pieces:
        read_rows(job.scratch / pairing.run_name(run), first, rows[filled : filled + count])
        filled += count

    order, step, predictions = rng.permutation(len(rows)), pairing.batch_rows(job), 0
    # Each part is a gzip member of its own, so that parts are compressed in parallel and simply joined.
    gzip = zlib.compressobj(_GZIP_LEVEL, wbits=_GZIP_FORMAT) if job.options.compression == "gzip" else None
    with outputs.create(part_name(index)) as write:
        for first in range(0, len(rows), step):
            features = _features(job, rows.take(order[first : first + step], axis=0), rng)
            predictions += int(np.count_nonzero(features["masked_lm_weights"]))
            frames = encode_records(features)
            write(gzip.compress(frames) if gzip else frames)
        if gzip:
            write(gzip.flush())
    return {"records": len(rows), "predictions": predictions}


def _features(job: Job, rows: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    width = job.options.max_seq_length
    cells, (lengths, b_columns, is_random) = rows[:, :width], rows[:, width:].T[:, :, None]
    ids, columns = cells >> 1, np.arange(width, dtype=rows.dtype)
    in_record = columns < lengths
    features = {
        "input_mask": in_record,
        "segment_ids": in_record & (columns >= b_columns),
        "next_sentence_labels": is_random,
    }
    masker, word_starts = _masker(job), None
    if job.options.chinese_words != "characters":
        word_starts = job.vocabulary.word_starts.take(ids) & ((cells & 1) == 0)
        # Truncation may have cut off the start of a segment's first word.
        word_starts |= (columns == 1) | (columns == b_columns)
        features["word_starts"] = word_starts & in_record
    return masker(ids, lengths[:, 0], rng, word_starts) | features


@functools.lru_cache(maxsize=1)
def _masker(job: Job) -> Masker:
    return Masker(job.vocabulary, job.options)
