"""Reads sentences and their tags: a word on each line, a sentence in each row, or plain text.

Each word begins with the white space before it, so that together they spell the sentence.
"""

import dataclasses
import re
from typing import Any

from bertsmith.files import kinds
from bertsmith.readers.columns import Columns
from bertsmith.readers.conll import TAG, Column, Sentence, read_conll, spaced
from bertsmith.readers.data_file import DataFile, read_lines, read_lines_unless_parquet
from bertsmith.readers.labelled import Labelled, with_own_names
from bertsmith.readers.labels import as_label, as_list, name_numbers
from bertsmith.readers.rows import BadRows, Rows, as_text, open_rows
from bertsmith.readers.texts import columns_for_unlabelled, read_unlabelled
from bertsmith.text import characters

_USUAL_WORDS = ("tokens", "words", "text", "text_a", "sentence")
_USUAL_TAGS = ("ner_tags", "tags", "ner", "labels", "label")
# These cannot be an entity's type: numbers, a header's words, and other spellings of B-PER.
_NO_TYPE = re.compile(r"-?\d+|(ner_)?tags?|labels?|ner|[BI][-_.].*|.*[-_.][BI]|.*\s.*|", re.IGNORECASE)
_COLUMN_OF_WORDS = re.compile(r'(^|[",\t])(tokens|words)([",\t]|$)')
_PLAIN_TEXT_HINT = " For a file with a sentence on each line, give --plain_text."


def read_plain_sentences(file: DataFile) -> list[Sentence]:
    """Returns each line of a file as a sentence."""
    return _split_into_words(list(enumerate(read_lines(file), 1)))


def _split_into_words(texts: list[tuple[int, str]]) -> list[Sentence]:
    """Splits numbered texts where BERT's words end: at spaces, punctuation and Chinese characters."""
    used: set[str] = set().union(*(text for _, text in texts))
    punctuation = re.escape("".join(filter(characters.is_punctuation, used)))
    word = re.compile(rf"\s*(?:[^\s{punctuation}{characters.CHINESE}]+|\S)")
    return [Sentence(number, word.findall(text.rstrip())) for number, text in texts]


def read_untagged(file: DataFile, columns: Columns) -> list[Sentence]:
    """Returns the sentences to tag. They are split into words, unless the file has its words apart."""
    lines = read_lines_unless_parquet(file)
    top = [line for line in lines[:200] if line.strip() and not line.startswith("#")]
    known_tags = set(columns.known)
    has_word_lines = all(len(cells) == 1 or known_tags & set(cells[1:]) for cells in map(str.split, top))
    if has_word_lines or _COLUMN_OF_WORDS.search(top[0]):
        header = columns_for_unlabelled(file, lines, columns).header
        return read_tagged(file, dataclasses.replace(columns, header=header), lines).examples
    rows = read_unlabelled(file, columns, lines)
    return _split_into_words([(row.line, text) for row in rows for text in row.texts])


def read_tagged(file: DataFile, columns: Columns, lines: list[str] | None = None) -> Labelled:
    """Returns the sentences of a file that has a word on each line, or a sentence in each row."""
    # Where a data set has a sentence's text beside its tokens, the tags belong to the tokens.
    columns = dataclasses.replace(
        columns,
        remembered=["tokens"],
        are_texts_settled=True,
        usual_texts=_USUAL_WORDS,
        usual_labels=_USUAL_TAGS,
    )
    if lines is None:
        lines = read_lines_unless_parquet(file)
    kind = kinds.decide_kind(file.path, lines, kinds.ROWS, is_table=True)
    if kind == "csv" and not columns.header and not _has_a_sentence_in_each_row(lines, columns):
        sentences = _read_word_lines(file, lines, columns)
    else:
        found = open_rows(file, enumerate(lines, 1), columns, BadRows(skip=None), kind=kind)
        sentences = _read_sentence_rows(file, found) if found else []
        if found and columns.labelled:
            columns = with_own_names(columns, found)

    first_lines: dict[str, int] = {}
    for sentence in sentences:
        for line, tag in zip(sentence.word_lines, sentence.tags or (), strict=False):
            first_lines.setdefault(tag, line)
    naming = name_numbers(file, first_lines, columns)
    _check_tags(file, {naming.get(tag, tag): line for tag, line in first_lines.items()}, columns)

    named = []
    for sentence in sentences:
        tags = None if sentence.tags is None else [naming.get(tag, tag) for tag in sentence.tags]
        named.append(sentence._replace(words=spaced(sentence.words), tags=tags))
    return Labelled(named, naming)


def _check_tags(file: DataFile, first_lines: dict[str, int], columns: Columns) -> None:
    """Checks that all tags have a prefix such as B-, or else that they are O and the entities' types."""
    has_prefixes = any(TAG.fullmatch(tag) and "-" in tag for tag in first_lines)
    has_outside = "O" in (*first_lines, *columns.known, *columns.class_names)
    for tag, line in first_lines.items():
        if not TAG.fullmatch(tag) and (has_prefixes or not has_outside or _NO_TYPE.fullmatch(tag)):
            fix = ", or name each number with --label_names" if tag.isdecimal() else ""
            raise file.error(
                line,
                f"{tag!r} is not a tag such as O, B-PER or I-PER. Correct it{fix}. "
                "Tags without B- and I- are read if all are so, and words outside an entity have O.",
            )


def _has_a_sentence_in_each_row(lines: list[str], columns: Columns) -> bool:
    names = columns.header_names(next(filter(str.strip, lines), ""))
    if not names or any(map(TAG.fullmatch, names)):  # The first word of a file may be "text".
        return False
    if any(column.isdecimal() for column in [*columns.texts, columns.label or ""]):
        return False
    # Words on lines of their own may have a header too, but then no cell has several words.
    return any(re.search(r"\S[ \x02]\S", line) for line in lines[1:])


def _read_word_lines(file: DataFile, lines: list[str], columns: Columns) -> list[Sentence]:
    words = Column("--text_column", columns.texts[0] if columns.texts else None)
    tags = Column("--label_column", columns.label) if columns.labelled else None
    hint = "" if columns.labelled else _PLAIN_TEXT_HINT
    return list(read_conll(file, enumerate(lines, 1), words, tags, hint=hint))


def _read_sentence_rows(file: DataFile, found: Rows) -> list[Sentence]:
    sentences = []
    for row in found.rows:
        if row.surplus and found.table.separator != "\t":
            raise found.table.surplus_error(row)
        words = _items(file, row.line, found.texts[0], row.texts[0])
        tags = None
        if row.label:
            tags = list(map(as_label, _items(file, row.line, found.labels[0], row.label[0])))
            if len(tags) != len(words):
                raise file.error(
                    row.line,
                    f"this row has {len(words)} words and {len(tags)} tags. "
                    "Give each as a list, or with spaces between, and one tag for each word.",
                )
        sentences.append(Sentence(row.line, words, tags, [row.line] * len(words)))
    return sentences


def _items(file: DataFile, line: int, column: str, cell: Any) -> list[str]:
    """Returns the words or the tags in a cell."""
    values = as_list(cell)
    if values is not None:
        return [as_text(file, line, column, value) for value in values]
    text = as_text(file, line, column, cell)
    # Chinese data sets may have \x02 between characters.
    return text.split("\x02") if "\x02" in text else text.split()
