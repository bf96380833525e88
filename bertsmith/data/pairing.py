"""The second stage: a block of the token stream becomes a shuffled run of unmasked rows.

A row is [CLS] A [SEP] B [SEP] and padding, L cells in all, and then the three numbers of `ROW_FACTS`.
A token's cell is its id and then its bit for "continues a Chinese word".
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bertsmith.data.random_segments import SegmentPool
from bertsmith.data.tasks import Facts, Job, JobTask, Outputs
from bertsmith.data.token_stream import STARTS_SENTENCE, TokenStream

ROW_FACTS = ("length", "start of segment B", "is random next")

TASK_TOKENS, _MOST_PASSES_A_TASK = 1 << 22, 16
_PASSES_AS_COSTLY_AS_HOLDING = 4  # Fewer passes get no larger blocks, which would only take more memory.
# The original draws one target length for a whole document. A long one counts as several of this size.
_TOKENS_A_TARGET = 1 << 14
_BATCH_CELLS = 1 << 17


def run_name(index: int) -> str:
    return f"run-{index}"


def row_type(job: Job) -> np.dtype:
    return np.dtype(np.uint16 if len(job.vocabulary) <= 1 << 15 else np.uint32)


def batch_rows(job: Job) -> int:
    """As many rows as keep a batch's arrays in the processor's cache."""
    return _BATCH_CELLS // job.options.max_seq_length


def plan(job: Job, tokens: int) -> list[JobTask]:
    """Cuts the work by token position, so that neither the files nor the workers can change a record."""
    passes = range(job.options.dupe_factor)
    groups = [passes[first : first + _MOST_PASSES_A_TASK] for first in passes[::_MOST_PASSES_A_TASK]]
    blocks = -(-tokens * max(len(groups[0]), _PASSES_AS_COSTLY_AS_HOLDING) // TASK_TOKENS)
    return [
        JobTask(job, pair, index, (tokens * block // blocks, tokens * (block + 1) // blocks, group))
        for index, (group, block) in enumerate(itertools.product(groups, range(blocks)))
    ]


class _Cursors(NamedTuple):
    """Each is [n], for the documents that a pass is in. Places count from the start of the block."""

    start: np.ndarray
    stop: np.ndarray
    target: np.ndarray
    is_first_pass: np.ndarray


class _Pairs(NamedTuple):
    """Each is [n]. Starts count from the start of the block; the pool's tokens follow the block's."""

    a_start: np.ndarray
    a_length: np.ndarray
    b_start: np.ndarray
    b_length: np.ndarray
    is_random: np.ndarray


# A record for each cursor, and where each one's next record starts.
_Take = Callable[[_Cursors], tuple[_Pairs, np.ndarray]]


def pair(job: Job, outputs: Outputs, index: int, start: int, stop: int, passes: range) -> Facts:
    options, rng, stream = job.options, job.rng("pair", index), TokenStream(job.scratch)
    start, stop = stream.next_sentence(start), stream.next_sentence(stop)
    with outputs.create(run_name(index)) as write:
        if start == stop:  # The block lies inside one sentence.
            return {"records": 0}
        stream.read_into(tokens := np.empty(stop - start, np.uint32), start)
        edges = np.append(np.flatnonzero((tokens & STARTS_SENTENCE) != 0), len(tokens))  # [sentences + 1]
        room = options.max_seq_length - (3 if options.next_sentence_prediction else 2)
        sources, take = [tokens], functools.partial(_take_sentences, edges, room)
        if options.next_sentence_prediction:
            pool = SegmentPool(stream, options.max_seq_length, rng)

            def draw(a_starts: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
                starts, lengths = pool.draw(start + a_starts, wanted)
                return len(tokens) + starts, lengths

            sources, take = [tokens, pool.tokens], functools.partial(_take_pairs, edges, room, draw, rng)
        document_starts = stream.document_edges[stream.documents_at(start + edges[:-1])] - start
        pairs = _walk(_first_cursors(job, edges, document_starts, room, passes, rng), take)

        margin = np.zeros(options.max_seq_length, np.uint32)
        cells = np.concatenate([(part >> 1).astype(row_type(job)) for part in (margin, *sources, margin)])
        order, step = rng.permutation(len(pairs.a_start)), batch_rows(job)
        for first in range(0, len(order), step):
            write(_rows(job, cells, pairs, order[first : first + step]).tobytes())
    return {
        "records": len(order),
        "random_next": int(pairs.is_random.sum()),
        "record_tokens": int((pairs.a_length + pairs.b_length + options.max_seq_length - room).sum()),
    }


def _first_cursors(
    job: Job,
    edges: np.ndarray,
    document_starts: np.ndarray,
    room: int,
    passes: range,
    rng: np.random.Generator,
) -> _Cursors:
    """One for each pass over each document. `document_starts` is [sentences]."""
    parts = document_starts + (edges[:-1] - document_starts) // _TOKENS_A_TARGET * _TOKENS_A_TARGET
    bounds = np.append(edges[:-1][np.diff(parts, prepend=parts[0] - 1) > 0], edges[-1])
    starts, stops = np.tile(bounds[:-1], len(passes)), np.tile(bounds[1:], len(passes))
    is_short = rng.random(len(starts)) < job.options.short_seq_prob
    targets = np.where(is_short, rng.integers(2, room + 1, len(starts)), room)
    return _Cursors(starts, stops, targets, np.repeat(np.array(passes) == 0, len(bounds) - 1))


def _walk(cursors: _Cursors, take: _Take) -> _Pairs:
    """Where a record starts depends on the one before. So all documents advance together, in rounds."""
    rounds = []
    while len(cursors.start):
        pairs, following = take(cursors)
        rounds.append(pairs)
        is_left = following < cursors.stop
        cursors = _Cursors(*(each[is_left] for each in cursors._replace(start=following)))
    return _Pairs(*map(np.concatenate, zip(*rounds, strict=True)))


def _take_sentences(edges: np.ndarray, room: int, cursors: _Cursors) -> tuple[_Pairs, np.ndarray]:
    """As many whole sentences as fit the target, and at least one."""
    starts, stops, targets, _ = cursors
    last = np.maximum(edges.searchsorted(starts + targets, "right") - 1, edges.searchsorted(starts, "right"))
    ends = np.minimum(np.minimum(edges[last], stops), starts + room)
    return _Pairs(starts, ends - starts, ends, np.zeros_like(ends), np.zeros(len(ends), bool)), ends


def _take_pairs(
    edges: np.ndarray,
    room: int,
    draw: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]],
    rng: np.random.Generator,
    cursors: _Cursors,
) -> tuple[_Pairs, np.ndarray]:
    """A chunk ends with the sentence that reaches the target. A has some of its sentences, and B the rest.

    What does not fit is dropped, as in the original. Only the first pass carries it over to the next
    segment, so that every token is in some record.
    """
    starts, stops, targets, carries = cursors
    first, last = edges.searchsorted(starts, "right"), edges.searchsorted(np.minimum(starts + targets, stops))
    # The rest of a sentence is chosen as A only in proportion to its size, or A would be shorter than usual.
    spent = np.where(first < last, (starts - edges[first - 1]) / (edges[first] - edges[first - 1]), 0)
    choices, coins = rng.random((2, len(starts)))
    b_starts = edges[first + (spent + choices * (last - first - spent)).astype(np.int64)]
    a_lengths, b_lengths = b_starts - starts, edges[last] - b_starts
    is_random = (first == last) | (coins < 0.5)
    b_starts[is_random], b_lengths[is_random] = draw(starts[is_random], (targets - a_lengths)[is_random])

    # What comes of dropping a token from either end of the longer segment, or of B, until both fit.
    a_kept = np.minimum(a_lengths, np.maximum(room - b_lengths, (room + 1) // 2))
    b_kept = np.minimum(b_lengths, room - a_kept)
    a_excess = a_lengths - a_kept
    # A true B then goes on where A was cut, so a random one must not give itself away by starting a sentence.
    if (late := carries & is_random & (a_excess > 0)).any():
        b_starts[late], b_lengths[late] = draw(starts[late], (a_excess + b_kept)[late])
        b_kept = np.minimum(b_kept, b_lengths)
    b_excess = b_lengths - b_kept
    b_carried = np.where(is_random, np.minimum(a_excess, b_excess), -a_excess)
    a_starts = starts + np.where(carries, 0, rng.binomial(a_excess, 0.5))
    b_starts += np.where(carries, b_carried, rng.binomial(b_excess, 0.5))
    # With a random B, the rest of the chunk is left for the next one.
    a_used, b_used = np.where(carries, [a_kept, b_kept], [a_lengths, b_lengths])
    return _Pairs(a_starts, a_kept, b_starts, b_kept, is_random), starts + a_used + b_used * ~is_random


def _rows(job: Job, cells: np.ndarray, pairs: _Pairs, chosen: np.ndarray) -> np.ndarray:
    """[n, L + 3]. `cells` has a margin of L at either end, so that a window may hang over."""
    width, vocabulary = job.options.max_seq_length, job.vocabulary
    b_column = pairs.a_length[chosen] + 2
    lengths = b_column + pairs.b_length[chosen] + (1 if job.options.next_sentence_prediction else 0)
    windows, columns = sliding_window_view(cells, width), np.arange(width, dtype=cells.dtype)

    rows = np.empty((len(chosen), width + len(ROW_FACTS)), cells.dtype)
    rows[:, width:] = np.stack([lengths, b_column, pairs.is_random[chosen]], axis=1)
    in_record, in_a = columns < rows[:, width, None], columns < rows[:, width + 1, None]
    a = windows[width + pairs.a_start[chosen] - 1]
    b = windows[width + pairs.b_start[chosen] - b_column]
    rows[:, :width] = a * in_a + b * (in_record ^ in_a)
    rows[:, 0] = vocabulary.cls_id << 1
    for end in (b_column, lengths):
        rows[np.arange(len(chosen)), end - 1] = vocabulary.sep_id << 1
    return rows
