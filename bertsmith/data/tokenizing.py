"""The first stage: ranges of text files become pieces of the token stream."""

import collections
import ctypes
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bertsmith.data import chinese_words, long_lines, token_stream
from bertsmith.data.corpus_files import read_prose
from bertsmith.data.inputs import Inputs
from bertsmith.data.tasks import Facts, Job, JobTask, Outputs
from bertsmith.files.lines import read_lines
from bertsmith.text.casing import Casing
from bertsmith.text.characters import is_chinese
from bertsmith.text.tokenizer import Tokenizer, tokenizer_for

_BYTES_AS_COSTLY_AS_OPENING = 4096
_LINES_SEARCHED_FOR_UNKNOWNS = 50


class _Range(NamedTuple):
    path: str
    start: int
    stop: int | None  # None in the range that ends the file


def plan(job: Job, inputs: Inputs) -> list[JobTask]:
    """Cuts large files and groups small ones."""
    groups: list[list[_Range]] = []
    room, task_bytes = 0, inputs.task_bytes
    for path, size in inputs.sizes:
        starts = list(range(0, size, task_bytes)) if path in inputs.to_cut else [0]
        for start, stop in zip(starts, [*starts[1:], None], strict=True):
            if room <= 0:
                groups.append([])
                room = task_bytes
            groups[-1].append(_Range(path, start, stop))
            room -= (stop or size) - start + _BYTES_AS_COSTLY_AS_OPENING
    return [JobTask(job, tokenize, index, (ranges,)) for index, ranges in enumerate(groups)]


def tokenize(job: Job, outputs: Outputs, index: int, ranges: list[_Range]) -> Facts:
    tokenizer, room = _tokenizer(job), job.options.max_seq_length - 2
    counts: collections.Counter[str] = collections.Counter(tokens=0)
    unknown_words: collections.Counter[str] = collections.Counter()
    with (
        outputs.create(token_stream.tokens_name(index)) as write_tokens,
        outputs.create(token_stream.breaks_name(index)) as write_breaks,
    ):
        for lines in _batches(job, ranges, spaced=tokenizer.encode(" a") != tokenizer.encode("a")):
            ids, lengths, continuing = chinese_words.encode_lines(tokenizer, lines, job.options.chinese_words)
            starts = np.cumsum(lengths) - lengths
            starts_word = job.vocabulary.word_starts.take(ids)
            starts_word[continuing] = False
            sentences = long_lines.sentence_starts(tokenizer, lines, lengths, starts_word, room)
            tokens = ids.astype(np.uint32) << np.uint32(token_stream.FLAG_BITS)
            tokens[sentences] |= token_stream.STARTS_SENTENCE
            tokens[continuing] |= token_stream.CONTINUES_WORD
            write_tokens(tokens.tobytes())
            # A line of zero-width characters has no tokens either, but is not blank.
            blank = [line for line in np.flatnonzero(lengths == 0).tolist() if not lines[line].strip()]
            write_breaks((starts[blank] + counts["tokens"]).tobytes())

            unknown = np.flatnonzero(ids == tokenizer.vocabulary.unk_id)
            if len(unknown) > len(ids) / 1000 and unknown_words.total() < 1000:
                holders = np.unique(np.searchsorted(starts, unknown, "right") - 1)
                for line in holders[:: -(-len(holders) // _LINES_SEARCHED_FOR_UNKNOWNS)]:
                    unknown_words.update(_unknown_words(tokenizer, lines[line][:1000]))
            counts.update(tokens=len(ids), sentences=len(sentences), unknown=len(unknown))
            if job.options.masks_words:
                counts.update(chinese=int(np.count_nonzero(_is_chinese(job).take(ids))))
    _release_free_pages()
    return {**counts, "unknown_words": dict(unknown_words.most_common(20))}


def _release_free_pages() -> None:
    """Arrays of ever-changing sizes leave holes in glibc's heap, which would add up over a large corpus."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)


@functools.lru_cache(maxsize=1)
def _tokenizer(job: Job) -> Tokenizer:
    """One a process, so that its cache of words stays warm from task to task."""
    return tokenizer_for(job.vocabulary, Casing(bool(job.options.do_lower_case), job.options.strip_accents))


@functools.lru_cache(maxsize=1)
def _is_chinese(job: Job) -> np.ndarray:
    return np.array([len(token) == 1 and is_chinese(token) for token in job.vocabulary.tokens])


def _batches(job: Job, ranges: list[_Range], *, spaced: bool) -> Iterator[list[str]]:
    """Batches of lines, with a blank one for each file's end. Small files share a batch."""
    batch, characters = [], 0
    for path, start, stop in ranges:
        found = read_prose(
            path,
            encoding=job.options.input_encoding,
            on_bad_bytes=job.options.on_bad_bytes,
            start=start,
            stop=stop,
        )
        for lines in _as_running_text(found, _follows_text(job, path, start)) if spaced else found:
            batch += lines
            characters += sum(map(len, lines)) + len(lines)
            if characters > 1 << 18:
                yield batch
                batch, characters = [], 0
        if stop is None:
            batch.append("")
    if batch:
        yield batch


def _as_running_text(batches: Iterator[list[str]], follows_text: bool) -> Iterator[list[str]]:
    """For a tokenizer that keeps spaces: one stands between a document's lines, and none around them."""
    for lines in batches:
        stripped = [line.strip() for line in lines]
        follows = [follows_text, *map(bool, stripped)]
        yield [
            f" {line}" if line and after_text else line
            for line, after_text in zip(stripped, follows, strict=False)
        ]
        follows_text = follows[-1]


def _follows_text(job: Job, path: str, start: int) -> bool:
    """Whether the last line that begins before `start` has text. If none begins near, it is a long one."""
    before = (
        [
            line
            for lines in read_lines(
                path,
                encoding=job.options.input_encoding,
                on_bad_bytes=job.options.on_bad_bytes,
                start=max(start - 4096, 0),
                stop=start,
            )
            for line in lines
        ]
        if start
        else [""]
    )
    return not before or bool(before[-1].strip())


def _unknown_words(tokenizer: Tokenizer, text: str) -> Iterator[str]:
    for token_id, (start, end) in zip(*tokenizer.encode_with_spans(text), strict=True):
        if token_id == tokenizer.vocabulary.unk_id:
            yield text[start:end][:30]
