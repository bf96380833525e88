"""Finds the held-out sentences that the training text has too, since a model may know those by heart.

A copy is often joined to a heading, or split in another place. So besides whole sentences, this compares
windows of tokens at every offset.
"""

import dataclasses
import itertools

import numpy as np

from bertsmith.data import token_stream
from bertsmith.data.context import Job
from bertsmith.data.token_stream import FLAG_BITS, TokenStream
from bertsmith.jobs.tasks import Task, TaskFiles, write_scratch

_WINDOW_BYTES = 48  # This is about ten English words.
_TOKENS_PER_TASK = 1 << 20
_FILTER_BITS = 22
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_TOKENS_FILE = "held-out-tokens"


@dataclasses.dataclass(frozen=True)
class RepeatedSentences:
    indices: list[int]  # They count through the sentences of all the held-out documents.


@dataclasses.dataclass(frozen=True)
class SearchTask(Task[Job, RepeatedSentences]):
    """Finds the held-out sentences that a block of the training text has, or shares a window with."""

    NAME = "search"
    RESULT_TYPE = RepeatedSentences

    start: int
    stop: int
    window_tokens: int

    def run(self, task_files: TaskFiles) -> RepeatedSentences:
        stream = TokenStream(self.job.scratch, token_stream.TRAINING)
        training = stream.read(stream.next_sentence(self.start), stream.next_sentence(self.stop))
        held_out = np.fromfile(self.job.scratch / _TOKENS_FILE, np.uint32)
        is_copy = _is_among(_sentence_hashes(held_out), _sentence_hashes(training))

        is_shared = _shared_tokens(held_out, training, self.window_tokens)
        edges = token_stream.sentence_edges(held_out)
        shared_counts = np.add.reduceat(is_shared, edges[:-1], dtype=np.int64)
        # A match may run on by chance into the next sentence, which is no reason to drop that.
        has_window = shared_counts >= np.minimum(np.diff(edges), self.window_tokens)
        return RepeatedSentences(np.flatnonzero(is_copy | has_window).tolist())


def plan_search(job: Job, documents: list[np.ndarray], training_tokens: int) -> list[SearchTask]:
    """Returns the tasks that look for the held-out sentences in the training text."""
    tokens = np.concatenate(documents)
    write_scratch(job.scratch / _TOKENS_FILE, tokens.tobytes())

    # A window holds about as much text whether the tokens are words or letters.
    token_bytes = np.array([len(spelling.strip().encode()) for spelling in job.vocabulary.spellings])
    mean_bytes = max(token_bytes[tokens >> np.uint32(FLAG_BITS)].mean(), 1)
    window_tokens = int(np.ceil(_WINDOW_BYTES / mean_bytes))

    blocks = itertools.pairwise([*range(0, training_tokens, _TOKENS_PER_TASK), training_tokens])
    return [SearchTask(job, index, start, stop, window_tokens) for index, (start, stop) in enumerate(blocks)]


def without_sentences(documents: list[np.ndarray], indices: set[int]) -> list[np.ndarray]:
    """Returns the documents without these sentences. A document that has no others is dropped."""
    counter = itertools.count()
    kept = []
    for tokens in documents:
        lengths = np.diff(token_stream.sentence_edges(tokens))
        is_kept = [next(counter) not in indices for _ in lengths]
        if any(is_kept):
            kept.append(tokens[np.repeat(is_kept, lengths)])
    return kept


def _shared_tokens(held_out: np.ndarray, training: np.ndarray, window_tokens: int) -> np.ndarray:
    """Returns, for each held-out token, whether it lies in a window that the training text has too."""
    is_found = _is_among(_window_hashes(held_out, window_tokens), _window_hashes(training, window_tokens))
    starts = np.flatnonzero(is_found)
    is_shared = np.zeros(len(held_out), bool)
    for offset in range(window_tokens):
        is_shared[starts + offset] = True
    return is_shared


def _is_among(few_hashes: np.ndarray, many_hashes: np.ndarray) -> np.ndarray:
    """Does what `np.isin` does. A table of the leading bits first rules out most of the many."""
    shift = np.uint64(64 - _FILTER_BITS)
    may_match = np.zeros(1 << _FILTER_BITS, bool)
    may_match[few_hashes >> shift] = True
    return np.isin(few_hashes, many_hashes[may_match[many_hashes >> shift]])


def _window_hashes(tokens: np.ndarray, window_tokens: int) -> np.ndarray:
    """Returns a hash for each offset at which a window fits."""
    ids = tokens >> np.uint32(FLAG_BITS)
    count = max(len(ids) - window_tokens + 1, 0)
    hashes = np.zeros(count, np.uint64)
    for offset in range(window_tokens):
        hashes += ids[offset : offset + count]
        hashes *= _MULTIPLIER
    return hashes


def _sentence_hashes(tokens: np.ndarray) -> np.ndarray:
    """Returns [sentences]. A sentence's hash is the sum of those of its (offset, id) pairs."""
    edges = token_stream.sentence_edges(tokens)
    starts = edges[:-1]
    offsets = np.arange(len(tokens)) - np.repeat(starts, np.diff(edges))
    ids = tokens >> np.uint32(FLAG_BITS)
    hashes = (offsets.astype(np.uint64) << np.uint64(32)) | ids
    for _ in range(2):  # Each round spreads the low bits upwards, and then the high bits downwards.
        hashes *= _MULTIPLIER
        hashes ^= hashes >> np.uint64(29)
    return np.add.reduceat(hashes, starts)
