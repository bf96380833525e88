"""Reads sentences with a word on each line, and finds the entities in a sentence's tags."""

import collections
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from bertsmith.errors import BertsmithError
from bertsmith.finetuning.readers.data_file import DataFile
from bertsmith.text import characters

_TAG = re.compile(r"O|[BIESMLU](-\S.*)?")
_IN_IOBES = {"M": "I", "L": "E", "U": "S"}  # From BMES and BILOU.
_PLAIN_TEXT_HINT = " For a file with a sentence on each line, give --plain_text."

Line = tuple[int, list[str]]  # Its number and its cells.


class Sentence(NamedTuple):
    """Each word begins with the white space before it, so that together they spell the sentence."""

    line: int
    words: list[str]
    tags: list[str] | None = None


class Entity(NamedTuple):
    type: str
    start: int
    end: int


def find_entities(tags: Sequence[str]) -> list[Entity]:
    """As CoNLL's scorer and seqeval do, this lets an I- tag begin an entity where it cannot continue one."""
    entities: list[Entity] = []
    open_type = None
    for index, tag in enumerate(tags):
        part, kind = _IN_IOBES.get(tag[0], tag[0]), tag[2:]
        if part in "IE" and kind == open_type:
            entities[-1] = entities[-1]._replace(end=index + 1)
        elif part != "O":
            entities.append(Entity(kind, index, index + 1))
        open_type = kind if part in "BI" else None
    return entities


def read_plain_sentences(file: DataFile) -> list[Sentence]:
    """Words end where BERT's do: at spaces, punctuation and Chinese characters."""
    lines = file.lines()
    marks = re.escape("".join(filter(characters.is_punctuation, set().union(*lines))))
    word = re.compile(rf"\s*(?:[^\s{marks}{characters.CHINESE}]+|\S)")
    return [Sentence(number, word.findall(line.rstrip())) for number, line in enumerate(lines, 1)]


def read_conll(
    file: DataFile, *, labelled: bool, word_column: str | None = None, tag_column: str | None = None
) -> list[Sentence]:
    blocks = _blocks(file.lines())
    lines = list(itertools.chain.from_iterable(blocks))
    if not lines:
        return []
    width = collections.Counter(len(cells) for _, cells in lines).most_common(1)[0][0]
    for number, cells in lines:
        if len(cells) != width:
            raise file.error(
                number,
                f"this line has {len(cells)} column{'s' * (len(cells) > 1)}, and most have {width}. "
                "Give each word a line with every column." + _PLAIN_TEXT_HINT * (not labelled),
            )
    columns = list(zip(*(cells for _, cells in lines), strict=True))
    is_numbered = width > 1 and all(block[0][1][0] in ("0", "1") for block in blocks)
    words = _given_place(word_column, "--text_column", file, width) if word_column else int(is_numbered)
    tags = _given_place(tag_column, "--label_column", file, width) if tag_column else None
    candidates = [place for place in range(width) if place != words and _holds_tags(columns[place])]
    if labelled:
        tags = _choose_tags(file, lines[0][0], columns, candidates) if tags is None else tags
        for number, cells in lines:
            if not _TAG.fullmatch(cells[tags]):
                raise file.error(
                    number, f"{cells[tags]!r} is not a tag such as O, B-PER or I-PER. Correct it."
                )
    elif width > 1 and not (candidates or is_numbered or word_column):
        raise file.error(
            lines[0][0], f"cannot tell which column has the words. Give --text_column.{_PLAIN_TEXT_HINT}"
        )
    return [
        Sentence(
            block[0][0],
            _spaced([cells[words] for _, cells in block]),
            None if tags is None else [cells[tags] for _, cells in block],
        )
        for block in blocks
    ]


def _blocks(lines: list[str]) -> list[list[Line]]:
    """Each sentence's lines. A sentence's comments come before it, so its words' lines are consecutive."""
    # A word may be a space, which only a tab can set apart.
    separator = re.compile(r" *\t[ \t]*" if any("\t" in line.strip() for line in lines) else " +")
    blocks: list[list[Line]] = [[]]
    for number, line in enumerate(lines, 1):
        if not line.strip() or line.startswith("-DOCSTART-"):
            blocks.append([])
        elif blocks[-1] or not _is_comment(line):
            cells = separator.split(line.rstrip().lstrip(" "))
            blocks[-1].append((number, cells if len(cells) > 1 else re.split(" +", cells[0])))
    return list(filter(None, blocks))


def _is_comment(line: str) -> bool:
    """A word may be # too, or begin with it."""
    if re.match(r"#[^\t]* = ", line):
        return True
    return bool(re.fullmatch(r"#+ [^\t]*\S\s*", line)) and not _TAG.fullmatch(line.split()[-1])


def _holds_tags(column: Sequence[str]) -> bool:
    return 2 * sum(1 for cell in column if _TAG.fullmatch(cell)) > len(column)


def _given_place(column: str, flag: str, file: DataFile, width: int) -> int:
    if column not in map(str, range(1, width + 1)):
        raise BertsmithError(f"{flag} is {column}, but {file} has columns 1 to {width}. Give one's number.")
    return int(column) - 1


def _choose_tags(file: DataFile, line: int, columns: Sequence[Sequence[str]], candidates: list[int]) -> int:
    # CoNLL-2003 has phrase chunks in the same notation, before its entities.
    candidates = [place for place in candidates if not {"B-NP", "I-NP"} & set(columns[place])] or candidates
    if not candidates:
        raise file.error(
            line, "no column holds tags such as O and B-PER. Give each word a line, with its tag."
        )
    if len(candidates) > 1:
        numbers = " or ".join(str(place + 1) for place in candidates)
        raise file.error(line, f"the tags could be in column {numbers}. Choose with --label_column.")
    return candidates[0]


def _spaced(words: list[str]) -> list[str]:
    """Chinese is written without spaces."""
    return words[:1] + [
        word if any(map(characters.is_chinese, before[-1:] + word[:1])) else f" {word}"
        for before, word in itertools.pairwise(words)
    ]
