"""Counts the tokenizer's words in a corpus of any size, on several processes and in bounded memory."""

import collections
import functools
from collections.abc import Iterator

from bertsmith.progress import Progress, no_progress
from bertsmith.text import characters, marks
from bertsmith.text.casing import Casing
from bertsmith.text.corpus import CorpusOptions
from bertsmith.text.vocabulary import MAX_WORD_CHARACTERS
from bertsmith.workers import map_in_order

MAX_WORDS = 1_000_000

_BLOCK_CHARACTERS, _SAMPLED_CHARACTERS = 2_000_000, 100_000
_STAGE = "Counting words in files"


def count_words(
    paths: list[str], options: CorpusOptions, casing: Casing, workers: int, progress: Progress = no_progress
) -> dict[str, int]:
    """Exact up to `MAX_WORDS` different words; past that, the rarest are forgotten along the way.

    Blocks are added up in the order of the text, so the number of workers changes nothing.
    """
    total: collections.Counter[str] = collections.Counter()
    blocks = _checked(_blocks(paths, options, progress), casing)
    for counts in map_in_order(functools.partial(_count_block, casing=casing), blocks, workers):
        total.update(counts)
        if len(total) > 2 * MAX_WORDS:
            total = collections.Counter(_commonest(total))
    progress(_STAGE, len(paths), len(paths))
    return _commonest(total)


def _commonest(counts: dict[str, int]) -> dict[str, int]:
    ranked = sorted(sorted(counts), key=counts.__getitem__, reverse=True)  # Ties stay alphabetical.
    return {word: counts[word] for word in ranked[:MAX_WORDS]}


def _blocks(paths: list[str], options: CorpusOptions, progress: Progress) -> Iterator[str]:
    texts, size, done = [], 0, 0
    for index, path in enumerate(paths):
        for lines in options.read_lines(path):
            texts.append(" ".join(lines))
            size += len(texts[-1])
            if size >= _BLOCK_CHARACTERS:
                yield " ".join(texts)
                texts, size, done = [], 0, done + size
                progress(_STAGE, index, len(paths), f"{done // 10**6:,} million characters")
    yield " ".join(texts)


def _checked(blocks: Iterator[str], casing: Casing) -> Iterator[str]:
    has_warned = False
    for block in blocks:
        has_warned = has_warned or marks.warn_of_merged_words(block[:_SAMPLED_CHARACTERS], casing)
        yield block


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
