"""The first stage: ranges of text files become pieces of the token stream."""

import collections
import ctypes
import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from bertsmith.data import chinese_words, long_lines, token_stream
from bertsmith.data.chinese_words import EncodedLines
from bertsmith.data.context import Job
from bertsmith.data.corpus_files import read_prose
from bertsmith.data.settings import Settings
from bertsmith.files.lines import read_lines
from bertsmith.jobs.input_files import ByteRange, InputFile, share_out
from bertsmith.jobs.tasks import Task, TaskFiles
from bertsmith.text.characters import is_chinese
from bertsmith.text.tokenizer import Tokenizer, tokenizer_for

_BATCH_CHARACTERS = 1 << 18
_LOOK_BEHIND_BYTES = 4096

# Unknown words are wanted only for a message, so a task looks for few, and only where there are many.
_UNKNOWN_WORDS_SAMPLED = 1000
_UNKNOWN_WORDS_REPORTED = 20
_LINES_SEARCHED_PER_BATCH = 50
_CHARACTERS_SEARCHED_PER_LINE = 1000
_LONGEST_UNKNOWN_WORD = 30


@dataclasses.dataclass
class TokenCounts:
    """What tokenizing found in some text."""

    tokens: int = 0
    sentences: int = 0
    unknown_tokens: int = 0
    chinese_tokens: int = 0  # They are counted only if whole words are masked.
    unknown_words: dict[str, int] = dataclasses.field(default_factory=dict)  # This is only a sample.

    @classmethod
    def total(cls, parts: Sequence["TokenCounts"]) -> "TokenCounts":
        unknown_words: collections.Counter[str] = collections.Counter()
        for part in parts:
            unknown_words.update(part.unknown_words)
        return cls(
            tokens=sum(part.tokens for part in parts),
            sentences=sum(part.sentences for part in parts),
            unknown_tokens=sum(part.unknown_tokens for part in parts),
            chinese_tokens=sum(part.chinese_tokens for part in parts),
            unknown_words=unknown_words,
        )

    @property
    def unknown_share(self) -> float:
        return self.unknown_tokens / self.tokens

    def commonest_unknown_words(self, count: int) -> list[str]:
        return [word for word, _ in collections.Counter(self.unknown_words).most_common(count)]


@dataclasses.dataclass(frozen=True)
class TokenizeTask(Task[Job, TokenCounts]):
    """Writes the tokens of some ranges of text, and the positions among them at which documents end."""

    NAME = "tokenize"
    RESULT_TYPE = TokenCounts

    ranges: list[ByteRange]

    def run(self, task_files: TaskFiles) -> TokenCounts:
        settings = self.job.settings
        tokenizer = _tokenizer(self.job)
        keeps_spaces = tokenizer.encode(" a") != tokenizer.encode("a")
        counts = TokenCounts()
        unknown_words: collections.Counter[str] = collections.Counter()
        with (
            task_files.create(token_stream.tokens_name(self.index)) as write_tokens,
            task_files.create(token_stream.breaks_name(self.index)) as write_breaks,
        ):
            for lines in _batches(settings, self.ranges, keeps_spaces=keeps_spaces):
                encoded = chinese_words.encode_lines(tokenizer, lines, settings.chinese_words)
                line_starts = np.cumsum(encoded.line_lengths) - encoded.line_lengths
                sentence_starts = self._sentence_starts(lines, encoded)
                write_tokens(token_stream.pack(encoded.ids, sentence_starts, encoded.inside_words).tobytes())
                write_breaks((counts.tokens + line_starts[_blank_lines(lines, encoded)]).tobytes())

                unknown = np.flatnonzero(encoded.ids == tokenizer.vocabulary.unk_id)
                has_many_unknown = len(unknown) > len(encoded.ids) / 1000
                if has_many_unknown and unknown_words.total() < _UNKNOWN_WORDS_SAMPLED:
                    unknown_words.update(_sample_unknown_words(tokenizer, lines, line_starts, unknown))
                counts.tokens += len(encoded.ids)
                counts.sentences += len(sentence_starts)
                counts.unknown_tokens += len(unknown)
                if settings.masking.masks_words:
                    counts.chinese_tokens += int(np.count_nonzero(_is_chinese(self.job).take(encoded.ids)))
        _release_free_pages()
        counts.unknown_words = dict(unknown_words.most_common(_UNKNOWN_WORDS_REPORTED))
        return counts

    def _sentence_starts(self, lines: list[str], encoded: EncodedLines) -> np.ndarray:
        starts_word = self.job.vocabulary.word_starts.take(encoded.ids)
        starts_word[encoded.inside_words] = False
        # Whether there will be pairs is not yet known, so this is the room in a record of one segment.
        max_tokens = self.job.settings.max_seq_length - 2
        tokenizer = _tokenizer(self.job)
        return long_lines.sentence_starts(tokenizer, lines, encoded.line_lengths, starts_word, max_tokens)


def plan(job: Job, input_files: list[InputFile]) -> list[TokenizeTask]:
    return [TokenizeTask(job, index, ranges) for index, ranges in enumerate(share_out(input_files))]


def _batches(settings: Settings, ranges: list[ByteRange], *, keeps_spaces: bool) -> Iterator[list[str]]:
    """Yields batches of lines, with a blank one for each file's end. Small files share a batch."""
    batch: list[str] = []
    characters = 0
    for _, path, start, stop in ranges:
        blocks = read_prose(
            path, encoding=settings.input_encoding, on_bad_bytes=settings.on_bad_bytes, start=start, stop=stop
        )
        if keeps_spaces:
            blocks = _as_running_text(blocks, _follows_text(settings, path, start))
        for lines in blocks:
            batch += lines
            characters += sum(map(len, lines)) + len(lines)
            if characters > _BATCH_CHARACTERS:
                yield batch
                batch = []
                characters = 0
        if stop is None:
            batch.append("")
    if batch:
        yield batch


def _as_running_text(blocks: Iterator[list[str]], follows_text: bool) -> Iterator[list[str]]:
    """Yields the lines with one space between those of a document, and no other spaces around them."""
    for lines in blocks:
        spaced = []
        for line in lines:
            text = line.strip()
            spaced.append(f" {text}" if text and follows_text else text)
            follows_text = bool(text)
        yield spaced


def _follows_text(settings: Settings, path: str, start: int) -> bool:
    """Returns whether the last line that begins before the byte `start` has text."""
    if start == 0:
        return False
    blocks = read_lines(
        path,
        encoding=settings.input_encoding,
        on_bad_bytes=settings.on_bad_bytes,
        start=max(start - _LOOK_BEHIND_BYTES, 0),
        stop=start,
    )
    lines_before = [line for lines in blocks for line in lines]
    if not lines_before:  # No line begins nearby, so the last one is long.
        return True
    return bool(lines_before[-1].strip())


def _blank_lines(lines: list[str], encoded: EncodedLines) -> list[int]:
    """Returns the indices of the lines that end a document."""
    without_tokens = np.flatnonzero(encoded.line_lengths == 0).tolist()
    # A line of zero-width characters has no tokens either, but is not blank.
    return [index for index in without_tokens if not lines[index].strip()]


def _sample_unknown_words(
    tokenizer: Tokenizer, lines: list[str], line_starts: np.ndarray, unknown: np.ndarray
) -> Iterator[str]:
    """Yields the text behind some of the tokens at the indices `unknown`."""
    lines_with_unknown = np.unique(np.searchsorted(line_starts, unknown, "right") - 1)
    step = math.ceil(len(lines_with_unknown) / _LINES_SEARCHED_PER_BATCH)
    for index in lines_with_unknown[::step]:
        text = lines[index][:_CHARACTERS_SEARCHED_PER_LINE]
        ids, spans = tokenizer.encode_with_spans(text)
        for token_id, (start, stop) in zip(ids, spans, strict=True):
            if token_id == tokenizer.vocabulary.unk_id:
                yield text[start:stop][:_LONGEST_UNKNOWN_WORD]


@functools.lru_cache(maxsize=1)
def _tokenizer(job: Job) -> Tokenizer:
    """Returns the process's one tokenizer, whose cache of words stays warm from task to task."""
    return tokenizer_for(job.vocabulary, job.settings.casing)


@functools.lru_cache(maxsize=1)
def _is_chinese(job: Job) -> np.ndarray:
    """Returns, for each id, whether its token is a Chinese character."""
    return np.array([len(token) == 1 and is_chinese(token) for token in job.vocabulary.tokens])


def _release_free_pages() -> None:
    """Gives back the holes that arrays of changing sizes leave in glibc's heap, since they would add up."""
    malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if malloc_trim:
        malloc_trim(0)
