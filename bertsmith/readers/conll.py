"""Streams the sentences of a tagging file, which has a word on each line."""

import collections
import itertools
import logging
import operator
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bertsmith.errors import BertsmithError
from bertsmith.readers.data_file import DataFile, NumberedLines
from bertsmith.text import characters

logger = logging.getLogger(__name__)

TAG = re.compile(r"O|[BIESMLU](-\S.*)?")
_NUMBER = re.compile(r"\d+([-.]\d+)?")  # CoNLL-U has 1-2 for a contraction and 1.1 for an implied word.
_TABS, _SPACES = re.compile(r" *\t[ \t]*"), re.compile(" +")
_CHINESE = re.compile(f"[{characters.CHINESE}]")
_SAMPLED_LINES = 10_000
_MOST_WORDS = 100_000


class Sentence(NamedTuple):
    line: int
    words: Sequence[str]
    tags: list[str] | None = None
    word_lines: Sequence[int] = ()
    starts_document: bool = False


class Column(NamedTuple):
    """A flag that can name a column, and its value."""

    flag: str
    number: str | None = None

    def place(self, file: DataFile, width: int) -> int | None:
        if self.number and self.number not in map(str, range(1, width + 1)):
            raise BertsmithError(
                f"{self.flag} is {self.number}, but {file} has columns 1 to {width}. Give one's number."
            )
        return int(self.number) - 1 if self.number else None


def read_conll(
    file: DataFile, lines: NumberedLines, words: Column, tags: Column | None = None, *, hint: str = ""
) -> Iterator[Sentence]:
    """The first lines decide what each column is. A `hint` ends the messages for a file of another kind."""
    top = list(itertools.islice(lines, _SAMPLED_LINES))
    # A word may be a space, which only a tab can set apart.
    has_tabs = any("\t" in text.strip() for _, text in top if not text.startswith("#"))
    sample = [row for block in _blocks(file, iter(top), has_tabs) for row in _cells(block.lines, has_tabs)]
    width = collections.Counter(map(len, sample)).most_common(1)[0][0] if sample else 1

    def columns_of(block: _Block) -> list[Sequence[Any]]:
        """And last, the lines' numbers."""
        numbers = range(block.line, block.line + len(block.lines))
        # One split for a sentence is several times faster than one a line. \0 marks where lines end.
        cells = " \0 ".join([*block.lines, ""]).split()
        if cells[width :: width + 1] == ["\0"] * len(numbers):
            return [*(cells[place :: width + 1] for place in range(width)), numbers]
        for number, row in zip(numbers, rows := _cells(block.lines, has_tabs), strict=True):
            if len(row) != width:
                count = "1 column" if len(row) == 1 else f"{len(row)} columns"
                problem = f"this line has {count}, and most have {width}."
                raise file.error(number, f"{problem} Give each word a line with every column.{hint}")
        return [*zip(*rows, strict=True), numbers]

    # Lines of the wrong width would make the columns look wrong too.
    first_lines = [columns_of(block)[-1][0] for block in _blocks(file, iter(top), has_tabs)]
    word_place, tag_place = (
        _choose_columns(file, first_lines[0], sample, words, tags, hint) if sample else (0, None)
    )
    if width > (1 if tags else 2):
        also = "" if tag_place is None else f" The tags are in column {tag_place + 1}."
        logger.info(
            f"{file}: the words are in column {word_place + 1}, from {sample[0][word_place]!r} on.{also}"
        )
    is_numbered = word_place > 0 and any(cells[0].isdecimal() for cells in sample)
    for block in _blocks(file, itertools.chain(top, lines), has_tabs):
        columns = columns_of(block)
        if is_numbered and not "".join(columns[0]).isdecimal():  # The parts of a contraction follow it.
            is_word = [not re.fullmatch(r"\d+[-.]\d+", number) for number in columns[0]]
            if any(is_word):
                columns = [list(itertools.compress(each, is_word)) for each in columns]
        found = None if tag_place is None else list(columns[tag_place])
        yield Sentence(block.line, columns[word_place], found, columns[-1], block.starts_document)


class _Block(NamedTuple):
    line: int
    lines: list[str]
    starts_document: bool


def _blocks(file: DataFile, lines: NumberedLines, has_tabs: bool) -> Iterator[_Block]:
    """Each sentence's lines, without the comments that come before it."""
    number, first = next(lines, (1, ""))
    texts = map(str.rstrip, itertools.chain([first], map(operator.itemgetter(1), lines)))
    starts_document = False
    for text in texts:
        text = text.removeprefix("\ufeff")  # Files that were joined keep their byte order marks.
        if not text or text.startswith("-DOCSTART-") or _is_comment(text, has_tabs):
            starts_document |= text.startswith(("-DOCSTART-", "# newdoc"))
            number += 1
            continue
        block = [text, *itertools.islice(itertools.takewhile(bool, texts), _MOST_WORDS)]
        if len(block) > _MOST_WORDS:
            problem = f"this sentence has over {_MOST_WORDS:,} words. Put a blank line after each sentence."
            raise file.error(number, problem)
        yield _Block(number, block, starts_document)
        number, starts_document = number + len(block) + 1, False


def _cells(lines: list[str], has_tabs: bool) -> list[list[str]]:
    rows = ((_TABS if has_tabs else _SPACES).split(line.lstrip(" ")) for line in lines)
    return [cells if len(cells) > 1 else _SPACES.split(cells[0]) for cells in rows]


def _is_comment(line: str, has_tabs: bool) -> bool:
    """A word may be # too, or begin with it."""
    if line[0] != "#":
        return False
    if re.match(r"#[^\t]* = ", line):
        return True
    return bool(re.match(r"#+ +\S", line)) and (
        (has_tabs and "\t" in line) or not TAG.fullmatch(line.split()[-1])
    )


def _choose_columns(
    file: DataFile, line: int, sample: list[list[str]], words: Column, tags: Column | None, hint: str
) -> tuple[int, int | None]:
    columns = list(zip(*sample, strict=True))

    def holding(pattern: re.Pattern, share: float) -> list[int]:
        counts = (sum(1 for cell in column if pattern.fullmatch(cell)) for column in columns)
        return [place for place, count in enumerate(counts) if count > share * len(sample)]

    tagged, numbered = holding(TAG, 0.5), holding(_NUMBER, 0.9)
    tagged = tagged or holding(re.compile("O"), 0.1)  # Tags without B- and I- are known by that one.
    word_place = words.place(file, len(columns))
    if word_place is None:
        if len(columns) > 1 and not (tags or tagged or numbered):
            raise file.error(line, f"cannot tell which column has the words. Give {words.flag}.{hint}")
        last_tags = tagged[-1:]  # Single capitals look like tags, so only the last such column is ruled out.
        word_place = next((place for place in range(len(columns)) if place not in numbered + last_tags), 0)
    if not tags:
        return word_place, None
    if (tag_place := tags.place(file, len(columns))) is not None:
        return word_place, tag_place
    tagged = [place for place in tagged if place != word_place]
    # CoNLL-2003 has phrase chunks in the same notation, before its entities.
    tagged = [place for place in tagged if not {"B-NP", "I-NP"} & set(columns[place])] or tagged
    if not tagged:
        raise file.error(
            line, "no column holds tags such as O and B-PER. Give each word a line, with its tag."
        )
    if len(tagged) > 1:
        numbers = " or ".join(str(place + 1) for place in tagged)
        raise file.error(line, f"the tags could be in column {numbers}. Choose with {tags.flag}.")
    return word_place, tagged[0]


def spaced(words: Sequence[str]) -> list[str]:
    """Each word with the space before it, so that together they spell the sentence. Chinese has none."""
    pairs = itertools.pairwise(words)
    return [
        *words[:1],
        *(word if _CHINESE.search(last[-1:] + word[:1]) else f" {word}" for last, word in pairs),
    ]


def spell(words: Sequence[str]) -> str:
    text = " ".join(words)
    return text if text.isascii() or not _CHINESE.search(text) else "".join(spaced(words))
