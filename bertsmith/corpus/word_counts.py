"""Counts the tokenizer's words in a corpus of any size, on several processes and in bounded memory."""

import collections
import functools
import re
from collections.abc import Iterator

from bertsmith.data.corpus_files import CorpusOptions
from bertsmith.machine.workers import map_in_order
from bertsmith.progress import Progress, no_progress
from bertsmith.text import characters
from bertsmith.text.casing import Casing
from bertsmith.text.vocabulary import MAX_WORD_CHARACTERS

MAX_WORDS = 1_000_000

BLOCK_CHARACTERS = 2_000_000
_STAGE = "Counting words in files"
# Stripping changes the words of India's and South-East Asia's scripts, Vietnamese, kana and Hangul.
_HARMED_BY_STRIPPING = re.compile("[\u0900-\u109f\u1780-\u17ff\u1ea0-\u1ef9\u3041-\u30ff\uac00-\ud7a3]")
_HARMLESS_SHARE = 0.002  # The foreign names in English Wikipedia stay below this share of the text.


def count_words(
    paths: list[str], options: CorpusOptions, casing: Casing, workers: int, progress: Progress = no_progress
) -> dict[str, int]:
    """Returns each word's count, commonest first.

    It is exact up to `MAX_WORDS` different words. Past that, the rarest are forgotten along the way.
    Blocks are added up in the order of the text, so the number of workers changes nothing.
    """
    total: collections.Counter[str] = collections.Counter()
    blocks = _blocks(paths, options, progress)
    for counts in map_in_order(functools.partial(_count_block, casing=casing), blocks, workers):
        total.update(counts)
        if len(total) > 2 * MAX_WORDS:
            total = collections.Counter(_commonest(total))
    progress(_STAGE, len(paths), len(paths))
    return _commonest(total)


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


def _blocks(paths: list[str], options: CorpusOptions, progress: Progress) -> Iterator[str]:
    """Yields the text of the files in blocks."""
    texts = []
    size = 0
    done = 0
    for index, path in enumerate(paths):
        for lines in options.read_corpus(path):
            texts.append(" ".join(lines))
            size += len(texts[-1])
            if size >= BLOCK_CHARACTERS:
                yield " ".join(texts)
                done += size
                texts = []
                size = 0
                progress(_STAGE, index, len(paths), f"{done // 10**6:,} million characters")
    yield " ".join(texts)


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
