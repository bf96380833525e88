"""The second stage: a block of the token stream becomes a shuffled run of unmasked rows.

A row is [CLS] A [SEP] B [SEP] and padding, L cells in all, and then the three numbers of `ROW_FACTS`.
A token's cell is its id and then its bit for "continues a Chinese word".
"""

import dataclasses
import itertools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bertsmith.data.random_segments import SegmentPool
from bertsmith.data.tasks import Facts, Job, JobTask, Outputs
from bertsmith.data.token_stream import STARTS_SENTENCE, TokenStream

ROW_FACTS = ("length", "start of segment B", "is random next")

_TASK_TOKENS, _MOST_PASSES_A_TASK = 1 << 22, 16
_PASSES_AS_COSTLY_AS_HOLDING = 4  # Fewer passes get no larger blocks, which would only take more memory.
# The original draws one target length for a whole document. We draw again this often in a long one.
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
    passes = job.options.dupe_factor
    pass_counts = [min(_MOST_PASSES_A_TASK, passes - done) for done in range(0, passes, _MOST_PASSES_A_TASK)]
    blocks = -(-tokens * max(pass_counts[0], _PASSES_AS_COSTLY_AS_HOLDING) // _TASK_TOKENS)
    return [
        JobTask(job, pair, index, (tokens * block // blocks, tokens * (block + 1) // blocks, count))
        for index, (count, block) in enumerate(itertools.product(pass_counts, range(blocks)))
    ]


@dataclasses.dataclass
class _Pairs:
    """Each is [n]. Starts count from the start of the block; the pool's tokens follow the block's."""

    a_start: np.ndarray
    a_length: np.ndarray
    b_start: np.ndarray
    b_length: np.ndarray
    is_random: np.ndarray
    target: np.ndarray

    def own_tokens(self) -> int:
        return int(self.a_length.sum() + self.b_length[~self.is_random].sum())


def pair(job: Job, outputs: Outputs, index: int, start: int, stop: int, passes: int) -> Facts:
    options, rng, stream = job.options, job.rng("pair", index), TokenStream(job.scratch)
    start, stop = stream.next_sentence(start), stream.next_sentence(stop)
    with outputs.create(run_name(index)) as write:
        if start == stop:  # The block lies inside one very long line.
            return {"records": 0}
        stream.read_into(tokens := np.empty(stop - start, np.uint32), start)
        edges = np.append(np.flatnonzero((tokens & STARTS_SENTENCE) != 0), len(tokens))
        room = options.max_seq_length - (3 if options.next_sentence_prediction else 2)
        pairs = _walk(job, edges, stream.documents_at(start + edges[:-1]), room, passes, rng)

        sources = [tokens]
        if options.next_sentence_prediction:
            pool, random = SegmentPool(stream, options.max_seq_length, rng), pairs.is_random
            wanted = (pairs.target - pairs.a_length)[random]
            starts, pairs.b_length[random] = pool.draw(start + pairs.a_start[random], wanted)
            pairs.b_start[random] = len(tokens) + starts
            sources.append(pool.tokens)
        offered = pairs.own_tokens()
        _truncate(pairs, room, rng)

        margin = np.zeros(options.max_seq_length, np.uint32)
        cells = np.concatenate([(part >> 1).astype(row_type(job)) for part in (margin, *sources, margin)])
        order, step = rng.permutation(len(pairs.a_start)), batch_rows(job)
        for first in range(0, len(order), step):
            write(_rows(job, cells, pairs, order[first : first + step]).tobytes())
    return {
        "records": len(order),
        "random_next": int(pairs.is_random.sum()),
        "record_tokens": int((pairs.a_length + pairs.b_length + options.max_seq_length - room).sum()),
        "offered_tokens": offered,
        "truncated_tokens": offered - pairs.own_tokens(),
    }


def _walk(
    job: Job, edges: np.ndarray, documents: np.ndarray, room: int, passes: int, rng: np.random.Generator
) -> _Pairs:
    """Goes through the sentences, `passes` times, taking chunks of about `room` tokens.

    Where a chunk starts depends on the one before. So this works out, at once, the chunk that would start
    at every sentence, and then only has to hop from one to the next. `edges` is [sentences + 1].
    """
    sentences, starts = np.arange(len(documents)), edges[:-1]
    document_ends = np.searchsorted(documents, documents, "right")
    stretches = np.cumsum(np.diff(documents + starts // _TOKENS_A_TARGET, prepend=documents[0]) > 0)
    found = []
    for _ in range(passes):
        is_short = rng.random(stretches[-1] + 1) < job.options.short_seq_prob
        targets = np.where(is_short, rng.integers(2, room + 1, len(is_short)), room)[stretches]
        if job.options.next_sentence_prediction:
            # The chunk ends with the sentence that reaches the target, and A takes some of its sentences.
            ends = np.minimum(np.searchsorted(edges, starts + targets), document_ends)
            spare = ends - sentences - 1
            a_ends = sentences + 1 + (rng.random(len(spare)) * spare).astype(np.int64)
            is_random = (spare == 0) | (rng.random(len(spare), np.float32) < 0.5)
        else:
            fitting = np.searchsorted(edges, starts + targets, "right") - 1
            a_ends = ends = np.clip(fitting, sentences + 1, document_ends)
            is_random = np.zeros(len(ends), bool)
        # With a random B, the rest of the chunk is left for the next one.
        taken = _hop(np.where(is_random, a_ends, ends))
        a_start, b_start, b_end = starts[taken], edges[a_ends[taken]], edges[ends[taken]]
        found.append((a_start, b_start - a_start, b_start, b_end - b_start, is_random[taken], targets[taken]))
    return _Pairs(*map(np.concatenate, zip(*found, strict=True)))


def _hop(following: np.ndarray) -> np.ndarray:
    """0, following[0], following[following[0]] and so on, until past the end."""
    visited, sentence, count, hops = [], 0, len(following), following.data
    while sentence < count:
        visited.append(sentence)
        sentence = hops[sentence]
    return np.array(visited)


def _truncate(pairs: _Pairs, room: int, rng: np.random.Generator) -> None:
    """What comes of dropping a token from either end of the longer segment, or of B, until both fit."""
    a_length = np.minimum(pairs.a_length, np.maximum(room - pairs.b_length, (room + 1) // 2))
    b_length = np.minimum(pairs.b_length, room - a_length)
    pairs.a_start += rng.binomial(pairs.a_length - a_length, 0.5)
    pairs.b_start += rng.binomial(pairs.b_length - b_length, 0.5)
    pairs.a_length, pairs.b_length = a_length, b_length


def _rows(job: Job, cells: np.ndarray, pairs: _Pairs, chosen: np.ndarray) -> np.ndarray:
    """[n, L + 3]. `cells` has a margin of L at either end, so that a window may hang over."""
    width, vocabulary = job.options.max_seq_length, job.vocabulary
    b_column = pairs.a_length[chosen] + 2
    lengths = b_column + pairs.b_length[chosen] + job.options.next_sentence_prediction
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
