"""Sets a small part of the corpus aside, so that training can be measured on text that it has not seen.

The part is chosen in the token stream, before any pair is made, so none of it can be a random segment of a
training record. It is bounded, so the process that runs the job handles it alone.
"""

import dataclasses

import numpy as np

from bertsmith.data import pairing, shuffling, token_stream
from bertsmith.data.context import Job
from bertsmith.data.token_stream import TokenStream, sentence_starts
from bertsmith.jobs.tasks import write_scratch

# A tenth of a smaller corpus would be too few tokens to measure a loss on.
MIN_CORPUS_TOKENS = 400
_TOKENS_OF_A_SMALL_CORPUS = 15_000
_MAX_TOKENS = 150_000
_MAX_DOCUMENTS = 2000
_MAX_DOCUMENT_ENDS = 8
_MIN_TOKENS_PER_END = 500
# A small part is masked several times over, so that its loss depends less on which tokens were hidden.
# More passes would hide the same tokens again, and make the loss's standard error look smaller than it is.
_RECORDS_WANTED = 1000
_MAX_PASSES = 5


def token_budget(corpus_tokens: int) -> int:
    """Returns how many tokens to set aside: a tenth of a small corpus, and a hundredth of a large one."""
    if corpus_tokens < MIN_CORPUS_TOKENS:
        return 0
    wanted = max(corpus_tokens // 100, _TOKENS_OF_A_SMALL_CORPUS)
    return min(wanted, corpus_tokens // 10, _MAX_TOKENS)


def choose_ranges(job: Job, whole: TokenStream) -> np.ndarray:
    """Returns the ranges of positions to set aside, [n, 2], in ascending order. Each ends a document."""
    budget = token_budget(whole.size) if job.settings.hold_out else 0
    ranges = []
    if budget:
        ranges = _whole_documents(job, whole, budget) or _ends_of_documents(job, whole, budget)
    return np.array(sorted(ranges), np.int64).reshape(-1, 2)


def are_whole_documents(whole: TokenStream, ranges: np.ndarray) -> bool:
    starts = ranges[:, 0]
    return bool((whole.document_edges[whole.documents_at(starts)] == starts).all())


def _whole_documents(job: Job, whole: TokenStream, budget: int) -> list[tuple[int, int]]:
    """Draws documents until the budget is spent. Returns none if those that fit are not typical."""
    count = whole.document_count
    drawn = job.rng("hold out").choice(count, min(count, _MAX_DOCUMENTS), replace=False)
    starts, stops = whole.document_bounds(drawn)
    lengths = stops - starts
    tokens_in_documents_that_fit = lengths[lengths <= budget].sum() * count / len(drawn)
    if tokens_in_documents_that_fit < whole.size / 4:
        return []
    ranges = []
    for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
        if stop - start <= budget:
            ranges.append((start, stop))
            budget -= stop - start
    return ranges


def _ends_of_documents(job: Job, whole: TokenStream, budget: int) -> list[tuple[int, int]]:
    """Takes the last sentences of a few long documents, and never more than half of one."""
    count = min(max(budget // _MIN_TOKENS_PER_END, 1), _MAX_DOCUMENT_ENDS)
    evenly_spaced = (2 * np.arange(count) + 1) * whole.size // (2 * count)
    documents = np.unique(whole.documents_at(evenly_spaced))
    ranges = []
    for document in documents.tolist():
        first, stop = whole.document_edges[document : document + 2].tolist()
        wanted_start = stop - budget // len(documents)
        middle = (first + stop + 1) // 2
        earliest = max(wanted_start - job.settings.max_seq_length, middle)
        candidates = earliest + sentence_starts(whole.read(earliest, stop))
        if len(candidates):
            nearest = candidates[np.abs(candidates - wanted_start).argmin()]
            ranges.append((int(nearest), stop))
    return ranges


def make_records(job: Job, documents: list[np.ndarray]) -> tuple[bytes, int]:
    """Runs a small job of the same settings on the held-out text. Returns its records and their number."""
    lengths = np.array([len(tokens) for tokens in documents], np.int64)
    records_per_pass = int(np.ceil(lengths / job.settings.max_seq_length).sum())
    passes = min(max(_RECORDS_WANTED // records_per_pass, 1), _MAX_PASSES)
    small_job = Job(dataclasses.replace(job.settings, dupe_factor=passes), job.scratch / "held-out")
    small_job.scratch.mkdir(exist_ok=True)
    small_job.save_vocabulary(job.vocabulary)

    write_scratch(small_job.scratch / token_stream.tokens_name(0), np.concatenate(documents).tobytes())
    write_scratch(small_job.scratch / token_stream.breaks_name(0), np.cumsum(lengths).tobytes())
    whole = token_stream.index_whole(small_job.scratch, [int(lengths.sum())])
    token_stream.index_training(whole, left_out=np.zeros((0, 2), np.int64))

    run_sizes = [task().records for task in pairing.plan(small_job, whole.size)]
    (mask_task,) = shuffling.plan(small_job, run_sizes, buckets=1)
    mask_task()
    return (small_job.scratch / shuffling.part_name(0)).read_bytes(), sum(run_sizes)
