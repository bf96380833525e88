"""Streams the sentences of a tagging file, which has a word on each line."""

import collections
import dataclasses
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
_TABS = re.compile(r" *\t[ \t]*")
_SPACES = re.compile(" +")
_CHINESE = re.compile(f"[{characters.CHINESE}]")
_SAMPLED_LINES = 10_000
_MOST_WORDS = 100_000


class Sentence(NamedTuple):
    line: int
    words: Sequence[str]
    tags: list[str] | None = None
    word_lines: Sequence[int] = ()
    starts_document: bool = False


@dataclasses.dataclass(frozen=True)
class Column:
    """A flag that can name a column, and its value."""

    flag: str
    number: str | None = None

    def index(self, file: DataFile, width: int) -> int | None:
        """Returns the column's index from 0, or None if the flag was not given."""
        if not self.number:
            return None
        if self.number not in map(str, range(1, width + 1)):
            raise BertsmithError(
                f"{self.flag} is {self.number}, but {file} has columns 1 to {width}. Give one's number."
            )
        return int(self.number) - 1


def read_conll(
    file: DataFile, lines: NumberedLines, words: Column, tags: Column | None = None, *, hint: str = ""
) -> Iterator[Sentence]:
    """Yields each sentence of a file. The first lines decide what each column is.

    A `hint` ends the messages that a file of another kind would get.
    """
    top = list(itertools.islice(lines, _SAMPLED_LINES))
    # A word may be a space, which only a tab can set apart.
    has_tabs = any("\t" in text.strip() for _, text in top if not text.startswith("#"))
    sampled_blocks = list(_blocks(file, iter(top), has_tabs))
    sample = [row for block in sampled_blocks for row in _cells(block.lines, has_tabs)]
    width = collections.Counter(map(len, sample)).most_common(1)[0][0] if sample else 1

    def columns_of(block: _Block) -> list[Sequence[Any]]:
        """Returns the columns of a sentence, and last the numbers of its lines."""
        numbers = range(block.line, block.line + len(block.lines))
        # One split for a sentence is several times faster than one a line. \0 marks where lines end.
        cells = " \0 ".join([*block.lines, ""]).split()
        if cells[width :: width + 1] == ["\0"] * len(numbers):
            return [*(cells[column :: width + 1] for column in range(width)), numbers]
        rows = _cells(block.lines, has_tabs)
        for number, row in zip(numbers, rows, strict=True):
            if len(row) != width:
                count = "1 column" if len(row) == 1 else f"{len(row)} columns"
                problem = f"this line has {count}, and most have {width}."
                raise file.error(number, f"{problem} Give each word a line with every column.{hint}")
        return [*zip(*rows, strict=True), numbers]

    # Lines of the wrong width are refused first, since they would make the columns look wrong too.
    for block in sampled_blocks:
        columns_of(block)
    word_column = 0
    tag_column = None
    if sample:
        word_column, tag_column = _choose_columns(file, sampled_blocks[0].line, sample, words, tags, hint)
    if width > (1 if tags else 2):
        first_word = sample[0][word_column]
        also = "" if tag_column is None else f" The tags are in column {tag_column + 1}."
        logger.info(f"{file}: the words are in column {word_column + 1}, from {first_word!r} on.{also}")

    is_numbered = word_column > 0 and any(cells[0].isdecimal() for cells in sample)
    for block in _blocks(file, itertools.chain(top, lines), has_tabs):
        columns = columns_of(block)
        if is_numbered and not "".join(columns[0]).isdecimal():  # The parts of a contraction follow it.
            is_word = [not re.fullmatch(r"\d+[-.]\d+", number) for number in columns[0]]
            if any(is_word):
                columns = [list(itertools.compress(each, is_word)) for each in columns]
        own_tags = None if tag_column is None else list(columns[tag_column])
        yield Sentence(block.line, columns[word_column], own_tags, columns[-1], block.starts_document)


class _Block(NamedTuple):
    line: int
    lines: list[str]
    starts_document: bool


def _blocks(file: DataFile, lines: NumberedLines, has_tabs: bool) -> Iterator[_Block]:
    """Yields each sentence's lines, without the comments that come before it."""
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
        number += len(block) + 1  # The blank line after the block has been read too.
        starts_document = False


def _cells(lines: list[str], has_tabs: bool) -> list[list[str]]:
    """Returns each line's cells. A line without a tab is split at spaces in any file."""
    separator = _TABS if has_tabs else _SPACES
    rows = (separator.split(line.lstrip(" ")) for line in lines)
    return [cells if len(cells) > 1 else _SPACES.split(cells[0]) for cells in rows]


def _is_comment(line: str, has_tabs: bool) -> bool:
    """Returns whether a line is a comment. A word may be # too, or begin with it."""
    if line[0] != "#":
        return False
    if re.match(r"#[^\t]* = ", line):
        return True
    if not re.match(r"#+ +\S", line):
        return False
    return (has_tabs and "\t" in line) or not TAG.fullmatch(line.split()[-1])


def _choose_columns(
    file: DataFile, line: int, sample: list[list[str]], words: Column, tags: Column | None, hint: str
) -> tuple[int, int | None]:
    """Returns the index of the column of words, and that of the tags if they are wanted."""
    columns = list(zip(*sample, strict=True))

    def holding(pattern: re.Pattern, share: float) -> list[int]:
        """Returns the columns in which over this share of the cells match."""
        counts = (sum(1 for cell in column if pattern.fullmatch(cell)) for column in columns)
        return [index for index, count in enumerate(counts) if count > share * len(sample)]

    numbered = holding(_NUMBER, 0.9)
    tagged = holding(TAG, 0.5) or holding(re.compile("O"), 0.1)  # Tags without B- and I- are known by O.
    word_column = words.index(file, len(columns))
    if word_column is None:
        if len(columns) > 1 and not (tags or tagged or numbered):
            raise file.error(line, f"cannot tell which column has the words. Give {words.flag}.{hint}")
        # Single capitals look like tags, so only the last such column is ruled out.
        ruled_out = numbered + tagged[-1:]
        word_column = next((index for index in range(len(columns)) if index not in ruled_out), 0)
    if not tags:
        return word_column, None

    tag_column = tags.index(file, len(columns))
    if tag_column is not None:
        return word_column, tag_column
    tagged = [index for index in tagged if index != word_column]
    # CoNLL-2003 has phrase chunks in the same notation, before its entities.
    tagged = [index for index in tagged if not {"B-NP", "I-NP"} & set(columns[index])] or tagged
    if not tagged:
        raise file.error(
            line, "no column holds tags such as O and B-PER. Give each word a line, with its tag."
        )
    if len(tagged) > 1:
        numbers = " or ".join(str(index + 1) for index in tagged)
        raise file.error(line, f"the tags could be in column {numbers}. Choose with {tags.flag}.")
    return word_column, tagged[0]


def spaced(words: Sequence[str]) -> list[str]:
    """Returns each word with the space before it, so that they spell the sentence. Chinese has none."""
    spaced_words = list(words[:1])
    for previous, word in itertools.pairwise(words):
        touches_chinese = _CHINESE.search(previous[-1:] + word[:1])
        spaced_words.append(word if touches_chinese else f" {word}")
    return spaced_words


def spell(words: Sequence[str]) -> str:
    """Returns the sentence that the words make."""
    text = " ".join(words)
    if text.isascii() or not _CHINESE.search(text):
        return text
    return "".join(spaced(words))
