"""The second stage: a block of the token stream becomes a run, which is a file of shuffled, unmasked rows.

A cursor walks through each document once for each pass over the corpus, and takes a record at each step.
All the cursors of a block step together, so every array here has an entry for each of them.

Places count tokens from the start of the block. The tokens of the pool of random segments follow the block's.
`edges` is [sentences + 1]: where each sentence of the block starts, and then where the last one stops.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bertsmith.data import token_stream, unmasked_rows
from bertsmith.data.context import Job
from bertsmith.data.random_segments import SegmentPool, Segments
from bertsmith.data.token_stream import TokenStream
from bertsmith.data.unmasked_rows import Pairs
from bertsmith.jobs.tasks import Task, TaskFiles
from bertsmith.records.arithmetic import divide_up

TASK_TOKENS = 1 << 22  # A task's block times its passes is about this many.
_MAX_PASSES_PER_TASK = 16
_MIN_PASSES_COUNTED = 4  # Fewer passes get no larger blocks, which would only take more memory.
# The original draws one target length for a whole document. A long one counts as several of this size.
_TOKENS_PER_TARGET = 1 << 14
_RANDOM_NEXT_PROB = 0.5


def run_name(index: int) -> str:
    """Returns the name of the file that holds the rows of one task."""
    return f"run-{index}"


@dataclasses.dataclass(frozen=True)
class PairCounts:
    records: int = 0
    random_next: int = 0
    record_tokens: int = 0  # [CLS] and [SEP] count too.

    @classmethod
    def total(cls, parts: Sequence["PairCounts"]) -> "PairCounts":
        return cls(
            records=sum(part.records for part in parts),
            random_next=sum(part.random_next for part in parts),
            record_tokens=sum(part.record_tokens for part in parts),
        )


class Cursors(NamedTuple):
    """Where each walk through a document stands. Each array is [n]."""

    start: np.ndarray  # The next record starts here.
    stop: np.ndarray  # The document stops here.
    target: np.ndarray  # Its records aim for this many tokens of text.
    is_first_pass: np.ndarray


# Takes a record at each cursor, and also returns where each cursor's next record starts.
_Step = Callable[[Cursors], tuple[Pairs, np.ndarray]]
# Returns a random segment from another document, given where each A starts and the length that is wanted.
DrawSegments = Callable[[np.ndarray, np.ndarray], Segments]


@dataclasses.dataclass(frozen=True)
class PairTask(Task[Job, PairCounts]):
    """Makes some passes over the sentences that start in [start, stop) of the training stream."""

    NAME = "pair"
    RESULT_TYPE = PairCounts

    start: int
    stop: int
    passes: range

    def run(self, task_files: TaskFiles) -> PairCounts:
        settings = self.job.settings
        rng = self.job.rng("pair", self.index)
        stream = TokenStream(self.job.scratch, token_stream.TRAINING)
        start = stream.next_sentence(self.start)
        stop = stream.next_sentence(self.stop)
        with task_files.create(run_name(self.index)) as write:
            if start == stop:  # The block lies inside one sentence.
                return PairCounts()
            pairs, token_arrays = self._choose_segments(stream, start, stop, rng)
            builder = unmasked_rows.RowBuilder(self.job, token_arrays)
            order = rng.permutation(len(pairs.a_start))
            batch_size = unmasked_rows.batch_size(self.job)
            for first in range(0, len(order), batch_size):
                chosen = order[first : first + batch_size]
                write(builder.build(Pairs(*(array[chosen] for array in pairs))).tobytes())
        special_tokens = settings.max_seq_length - settings.max_text_tokens
        return PairCounts(
            records=len(order),
            random_next=int(pairs.is_random.sum()),
            record_tokens=int((pairs.a_length + pairs.b_length + special_tokens).sum()),
        )

    def _choose_segments(
        self, stream: TokenStream, start: int, stop: int, rng: np.random.Generator
    ) -> tuple[Pairs, list[np.ndarray]]:
        """Returns the segments of all the block's records, and the arrays of tokens that they lie in."""
        settings = self.job.settings
        max_tokens = settings.max_text_tokens
        tokens = stream.read(start, stop)
        edges = token_stream.sentence_edges(tokens)
        document_starts = stream.document_edges[stream.documents_at(start + edges[:-1])] - start

        if not settings.next_sentence_prediction:
            cursors = self._first_cursors(edges, document_starts, rng)
            return _walk(cursors, lambda cursors: take_sentences(cursors, edges, max_tokens)), [tokens]

        pool = SegmentPool(stream, settings.max_seq_length, rng)

        def draw(a_starts: np.ndarray, wanted_lengths: np.ndarray) -> Segments:
            in_pool = pool.draw(start + a_starts, wanted_lengths)
            return Segments(len(tokens) + in_pool.start, in_pool.length)

        cursors = self._first_cursors(edges, document_starts, rng)
        pairs = _walk(cursors, lambda cursors: take_pairs(cursors, edges, max_tokens, draw, rng))
        return pairs, [tokens, pool.tokens]

    def _first_cursors(
        self, edges: np.ndarray, document_starts: np.ndarray, rng: np.random.Generator
    ) -> Cursors:
        """Returns a cursor for each pass over each document, given where each sentence's document starts."""
        sentence_starts = edges[:-1]
        # A long document is walked in sections, and a sentence belongs to the one that it starts in.
        sections_before = (sentence_starts - document_starts) // _TOKENS_PER_TARGET
        section_starts = document_starts + sections_before * _TOKENS_PER_TARGET  # [sentences]
        starts_section = np.append(True, np.diff(section_starts) > 0)
        section_edges = np.append(sentence_starts[starts_section], edges[-1])  # [sections + 1]

        starts = np.tile(section_edges[:-1], len(self.passes))
        stops = np.tile(section_edges[1:], len(self.passes))
        is_first_pass = np.repeat(np.array(self.passes) == 0, len(section_edges) - 1)
        max_tokens = self.job.settings.max_text_tokens
        is_short = rng.random(len(starts)) < self.job.settings.short_seq_prob
        short_targets = rng.integers(2, max_tokens + 1, len(starts))
        return Cursors(starts, stops, np.where(is_short, short_targets, max_tokens), is_first_pass)


def plan(job: Job, tokens: int) -> list[PairTask]:
    """Returns the tasks. They are cut by token position, so neither files nor workers can change a record."""
    passes = range(job.settings.passes)
    pass_groups = [passes[first : first + _MAX_PASSES_PER_TASK] for first in passes[::_MAX_PASSES_PER_TASK]]
    blocks = divide_up(tokens * max(len(pass_groups[0]), _MIN_PASSES_COUNTED), TASK_TOKENS)
    tasks: list[PairTask] = []
    for pass_group, block in itertools.product(pass_groups, range(blocks)):
        start = tokens * block // blocks
        stop = tokens * (block + 1) // blocks
        tasks.append(PairTask(job, len(tasks), start, stop, pass_group))
    return tasks


def _walk(cursors: Cursors, step: _Step) -> Pairs:
    """Returns the records of all steps. Where a record starts depends on the one before, hence the loop."""
    steps = []
    while len(cursors.start):
        pairs, next_starts = step(cursors)
        steps.append(pairs)
        has_more = next_starts < cursors.stop
        moved = cursors._replace(start=next_starts)
        cursors = Cursors(*(array[has_more] for array in moved))
    return Pairs(*(np.concatenate(arrays) for arrays in zip(*steps, strict=True)))


def take_sentences(cursors: Cursors, edges: np.ndarray, max_tokens: int) -> tuple[Pairs, np.ndarray]:
    """Takes one segment at each cursor: as many whole sentences as fit the target, and at least one."""
    first_edge = edges.searchsorted(cursors.start, "right")
    last_edge_within_target = edges.searchsorted(cursors.start + cursors.target, "right") - 1
    stops = edges[np.maximum(last_edge_within_target, first_edge)]
    stops = np.minimum(stops, cursors.stop)
    stops = np.minimum(stops, cursors.start + max_tokens)  # The rest of a longer sentence comes next.
    pairs = Pairs(
        a_start=cursors.start,
        a_length=stops - cursors.start,
        b_start=stops,
        b_length=np.zeros_like(stops),
        is_random=np.zeros(len(stops), bool),
    )
    return pairs, stops


def take_pairs(
    cursors: Cursors, edges: np.ndarray, max_tokens: int, draw: DrawSegments, rng: np.random.Generator
) -> tuple[Pairs, np.ndarray]:
    """Takes a pair of segments at each cursor. Also returns where each cursor's next record starts.

    1. A chunk is the sentences from the cursor up to the one that reaches the target. A is its first few
       sentences, and B is the rest.
    2. Half of the time, a random segment replaces B, and the rest of the chunk is left for the next record.
    3. The longer segment is shortened until both fit in `max_tokens`.
    4. Later passes drop that excess from both ends of its segment, as the original does. The first pass
       loses no text, so that every token is in some record: each segment keeps its beginning, and what
       follows goes on where it was cut.

    For example, take a document with sentences of 3, 5, 7 and 3 tokens, a cursor at its start, and a target
    and `max_tokens` of 10:

        edges      0     3         8             15    18
        sentences  |. . .|. . . . .|. . . . . . .|. . .|

    1. The third sentence reaches the target, so the chunk is [0, 15). A may stop at 3 or at 8. Say that it
       stops at 8, which leaves B = [8, 15).
    2. A random B should have 10 - 8 = 2 tokens. Say that `draw` gives a sentence of 7, at [100, 107).
    3. Either way, 8 and 7 tokens are cut to 5 and 5. A has an excess of 3, and B of 2.
    4. Say that a later pass drops 2 tokens from the front of A, and 1 from the front of B. In the first
       pass, a true B begins with the 3 tokens that A lost. A random B must look like that, so it is drawn
       again, for 3 + 5 tokens, and skips its first 3. Say that `draw` then gives [200, 209).

        pass   B is    A       B           next start
        later  true    [2, 7)  [9, 14)     15
        later  random  [2, 7)  [101, 106)  8
        first  true    [0, 5)  [5, 10)     10
        first  random  [0, 5)  [203, 208)  5
    """
    split_draws, label_draws = rng.random((2, len(cursors.start)))

    # Step 1.
    a_stop, chunk_stop = _split_chunks(cursors, edges, split_draws)
    a_length = a_stop - cursors.start
    b_start = a_stop.copy()
    b_length = chunk_stop - a_stop

    # Step 2. A chunk of one sentence has no true B.
    is_random = (b_length == 0) | (label_draws < _RANDOM_NEXT_PROB)
    wanted_length = cursors.target - a_length
    b_start[is_random], b_length[is_random] = draw(cursors.start[is_random], wanted_length[is_random])

    # Step 3.
    a_kept, b_kept = _lengths_that_fit(a_length, b_length, max_tokens)
    a_excess = a_length - a_kept

    # Step 4 begins with the second draw. Without it, only a random B would always start a sentence, and the
    # model could tell the label from that.
    is_redrawn = cursors.is_first_pass & is_random & (a_excess > 0)
    if is_redrawn.any():
        wanted_length = a_excess + b_kept
        b_start[is_redrawn], b_length[is_redrawn] = draw(cursors.start[is_redrawn], wanted_length[is_redrawn])
        b_kept = np.minimum(b_kept, b_length)  # Its document may have ended early.
    b_excess = b_length - b_kept

    # In the first pass, a true B follows the kept part of A directly.
    first_a_start = cursors.start
    first_b_start = np.where(is_random, b_start + np.minimum(a_excess, b_excess), first_a_start + a_kept)
    first_next_start = np.where(is_random, first_a_start + a_kept, first_b_start + b_kept)

    # In later passes, each token of excess goes from the front or from the back with equal odds.
    later_a_start = cursors.start + rng.binomial(a_excess, 0.5)
    later_b_start = b_start + rng.binomial(b_excess, 0.5)
    later_next_start = np.where(is_random, a_stop, chunk_stop)

    pairs = Pairs(
        a_start=np.where(cursors.is_first_pass, first_a_start, later_a_start),
        a_length=a_kept,
        b_start=np.where(cursors.is_first_pass, first_b_start, later_b_start),
        b_length=b_kept,
        is_random=is_random,
    )
    return pairs, np.where(cursors.is_first_pass, first_next_start, later_next_start)


def _split_chunks(cursors: Cursors, edges: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns where A stops and where its chunk stops, given a number in [0, 1) for each cursor.

    A stops after any sentence of the chunk but the last, with equal odds. A chunk of one sentence is all A.
    """
    # These two are indices into `edges`, of the ends of the chunk's first and last sentences.
    first_edge = edges.searchsorted(cursors.start, "right")
    last_edge = edges.searchsorted(np.minimum(cursors.start + cursors.target, cursors.stop))
    choices = last_edge - first_edge

    # In the first pass, a cursor may stand inside a sentence. The rest of that sentence is chosen as all of A
    # only in proportion to its size, or A would be shorter than usual.
    sentence_start = edges[first_edge - 1]
    share_used = (cursors.start - sentence_start) / (edges[first_edge] - sentence_start)
    lowest = np.where(choices > 0, share_used, 0)
    choice = (lowest + draws * (choices - lowest)).astype(np.int64)  # It is drawn from [lowest, choices).
    return edges[first_edge + choice], edges[last_edge]


def _lengths_that_fit(
    a_length: np.ndarray, b_length: np.ndarray, max_tokens: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the lengths after dropping tokens from the longer segment, or from B in a tie, until both fit.

    So A may have whatever B leaves, or the larger half if that is more. B may have the rest.
    """
    larger_half = (max_tokens + 1) // 2
    a_kept = np.minimum(a_length, np.maximum(max_tokens - b_length, larger_half))
    b_kept = np.minimum(b_length, max_tokens - a_kept)
    return a_kept, b_kept
