"""Counts the tokenizer's words in a corpus of any size, as tasks that each take bounded memory."""

import collections
import contextlib
import dataclasses
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from bertsmith import files
from bertsmith.data.corpus_files import CorpusOptions, OnBadBytes, find_files, read_prose
from bertsmith.files import lines
from bertsmith.jobs.input_files import (
    ByteRange,
    InputFile,
    check_unchanged,
    has_pipe,
    share_out,
    task_bytes_for,
)
from bertsmith.jobs.tasks import Task, TaskFiles
from bertsmith.jobs.workers import WorkerOptions, start_workers, useful_processes
from bertsmith.jobs.workspace import open_scratch
from bertsmith.progress import Progress
from bertsmith.text import characters
from bertsmith.text.casing import Casing
from bertsmith.text.vocabulary import MAX_WORD_CHARACTERS

MAX_WORDS = 1_000_000

BLOCK_CHARACTERS = 2_000_000
# Stripping changes the words of India's and South-East Asia's scripts, Vietnamese, kana and Hangul.
_HARMED_BY_STRIPPING = re.compile("[\u0900-\u109f\u1780-\u17ff\u1ea0-\u1ef9\u3041-\u30ff\uac00-\ud7a3]")
_HARMLESS_SHARE = 0.002  # The foreign names in English Wikipedia stay below this share of the text.


@dataclasses.dataclass(frozen=True, kw_only=True)
class CountingOptions(WorkerOptions, CorpusOptions):
    pass


@dataclasses.dataclass(frozen=True)
class _Job:
    scratch: Path
    input_encoding: str
    on_bad_bytes: OnBadBytes
    casing: Casing


@dataclasses.dataclass(frozen=True)
class _CountTask(Task[_Job, int]):
    """Writes the counts of some ranges of text, and returns how many different words they have."""

    NAME = "count"
    RESULT_TYPE = int

    ranges: list[ByteRange]

    def run(self, task_files: TaskFiles) -> int:
        counts = _added_up(_count_block(text, self.job.casing) for text in self._blocks())
        with task_files.create(f"counts-{self.index}") as write:
            write(msgspec.msgpack.encode(dict(counts)))
        return len(counts)

    def _blocks(self) -> Iterator[str]:
        job = self.job
        texts = []
        size = 0
        for _, path, start, stop in self.ranges:
            for batch in read_prose(
                path, encoding=job.input_encoding, on_bad_bytes=job.on_bad_bytes, start=start, stop=stop
            ):
                texts.append(" ".join(batch))
                size += len(texts[-1])
                if size >= BLOCK_CHARACTERS:
                    yield " ".join(texts)
                    texts = []
                    size = 0
        yield " ".join(texts)


@contextlib.contextmanager
def counted_words(
    options: CountingOptions, casing: Casing, output: str, progress: Progress
) -> Iterator[dict[str, int]]:
    """Yields each word's count, commonest first. Until the block ends, a killed job keeps its tasks' counts.

    It is exact up to `MAX_WORDS` different words. Past that, the rarest are forgotten along the way.
    Counts are added up in the order of the text, so the workers change nothing.
    """
    input_files = _plan_input_files(options)
    recipe = [options.input_encoding, options.on_bad_bytes, dataclasses.asdict(casing)]
    with open_scratch(
        recipe, inputs=input_files, outputs=[output], scratch_dir=options.scratch_dir
    ) as scratch:
        job = _Job(scratch, options.input_encoding, options.on_bad_bytes, casing)
        tasks = [_CountTask(job, index, ranges) for index, ranges in enumerate(share_out(input_files))]
        paths = [str(scratch), *(file.path for file in input_files[:1] if file.stamp)]
        with start_workers(
            options, progress, paths=paths, max_processes=useful_processes(input_files)
        ) as workers:
            counters = workers.here() if has_pipe(input_files) else workers
            counters.results("count words", tasks)
        check_unchanged(input_files)
        stored = ((scratch / f"counts-{task.index}").read_bytes() for task in tasks)
        yield _commonest(_added_up(map(msgspec.msgpack.decode, stored)))


@files.listing_once()
def _plan_input_files(options: CountingOptions) -> list[InputFile]:
    input_files = [InputFile.at(path) for path in find_files(options.input_file)]
    task_bytes = task_bytes_for(input_files)
    for index, file in enumerate(input_files):
        if file.size > task_bytes:
            probe = lines.probe(file.path, encoding=options.input_encoding, on_bad_bytes=options.on_bad_bytes)
            if probe.can_split:
                input_files[index] = file.cut_every(task_bytes)
    return input_files


def _added_up(parts: Iterable[dict[str, int]]) -> dict[str, int]:
    total: collections.Counter[str] = collections.Counter()
    for counts in parts:
        total.update(counts)
        if len(total) > 2 * MAX_WORDS:
            total = collections.Counter(_commonest(total))
    return total


def stripped_if_harmless(counts: dict[str, int]) -> dict[str, int] | None:
    """Returns the lower-cased words' counts without their accents, or None if words differ by those."""
    casing = Casing(do_lower_case=True, strip_accents=True)
    stripped: collections.Counter[str] = collections.Counter()
    commonest: collections.Counter[str] = collections.Counter()  # The count of each one's commonest spelling.
    damaged = 0  # This, `merged` and `size` count characters of the text.
    for word, count in counts.items():
        forms = [word] if word.isascii() else characters.split_words(word, casing)
        if forms != [word] and _HARMED_BY_STRIPPING.search(word):
            damaged += count * len(word)
        for form in forms:
            stripped[form] += count
            commonest[form] = max(commonest[form], count)
    merged = sum((count - commonest[word]) * len(word) for word, count in stripped.items())
    size = sum(count * len(word) for word, count in counts.items())
    return None if max(damaged, merged) > _HARMLESS_SHARE * size else _commonest(stripped)


def _commonest(counts: dict[str, int]) -> dict[str, int]:
    ranked = sorted(sorted(counts), key=counts.__getitem__, reverse=True)  # Ties stay alphabetical.
    return {word: counts[word] for word in ranked[:MAX_WORDS]}


def _count_block(text: str, casing: Casing) -> dict[str, int]:
    # Chunks that are equally common are normalised in one call, which saves a call for each of the rare ones.
    chunks_by_count = collections.defaultdict(list)
    for chunk, count in collections.Counter(text.split(" ")).items():
        chunks_by_count[count].append(chunk)
    counts: dict[str, int] = collections.defaultdict(int)
    for count, chunks in chunks_by_count.items():
        for word, times in collections.Counter(characters.split_words(" ".join(chunks), casing)).items():
            counts[word[: MAX_WORD_CHARACTERS + 1]] += count * times  # Any longer word is as unknown.
    return counts
