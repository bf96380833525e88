"""Reads sentences and their tags: a word on each line, a sentence in each row, or plain text.

Each word begins with the white space before it, so that together they spell the sentence.
"""

import dataclasses
import re
from typing import Any

from bertsmith.readers import labelled
from bertsmith.readers.columns import Columns
from bertsmith.readers.conll import TAG, Column, Sentence, read_conll, spaced
from bertsmith.readers.data_file import DataFile, read_lines
from bertsmith.readers.tables import split_header
from bertsmith.text import characters

_USUAL_WORDS = ("tokens", "words", "text", "text_a", "sentence")
_USUAL_TAGS = ("ner_tags", "tags", "ner", "labels", "label")
_PLAIN_TEXT_HINT = " For a file with a sentence on each line, give --plain_text."


def read_plain_sentences(file: DataFile) -> list[Sentence]:
    """Words end where BERT's do: at spaces, punctuation and Chinese characters."""
    lines = read_lines(file)
    punctuation = re.escape("".join(filter(characters.is_punctuation, set().union(*lines))))
    word = re.compile(rf"\s*(?:[^\s{punctuation}{characters.CHINESE}]+|\S)")
    return [Sentence(number, word.findall(line.rstrip())) for number, line in enumerate(lines, 1)]


def read_tagged(file: DataFile, columns: Columns) -> list[Sentence]:
    # Where a data set has a sentence's text beside its tokens, the tags belong to the tokens.
    columns = dataclasses.replace(
        columns, remembered=["tokens"], usual_texts=_USUAL_WORDS, usual_labels=_USUAL_TAGS
    )
    lines = [] if file.is_parquet else read_lines(file)
    if (
        labelled.table_kind(file, lines) != "csv"
        or columns.header
        or _has_a_sentence_in_each_row(lines, columns)
    ):
        sentences = _read_table(file, columns, lines)
    else:
        words = Column("--text_column", next(iter(columns.texts), None))
        tags = Column("--label_column", columns.label) if columns.labelled else None
        hint = "" if columns.labelled else _PLAIN_TEXT_HINT
        sentences = list(read_conll(file, enumerate(lines, 1), words, tags, hint=hint))
    for sentence in sentences:
        for line, tag in zip(sentence.word_lines, sentence.tags or (), strict=False):
            if not TAG.fullmatch(tag):
                fix = ", or name each number with --label_names" if tag.isdecimal() else ""
                raise file.error(line, f"{tag!r} is not a tag such as O, B-PER or I-PER. Correct it{fix}.")
    return [sentence._replace(words=spaced(sentence.words)) for sentence in sentences]


def _has_a_sentence_in_each_row(lines: list[str], columns: Columns) -> bool:
    first = next((line for line in lines if line.strip()), "")
    _, cells = split_header(first, columns.known_names)
    is_header = columns.known_names(cells) and not any(map(TAG.fullmatch, cells))
    is_by_number = any(column.isdecimal() for column in [*columns.texts, columns.label or ""])
    # Words on lines of their own may have a header too, and the first of them may be "text".
    return bool(is_header) and not is_by_number and any(re.search(r"\S[ \x02]\S", line) for line in lines[1:])


def _read_table(file: DataFile, columns: Columns, lines: list[str]) -> list[Sentence]:
    table = labelled.read_rows(file, columns, lines)

    def items(line: int, name: str, value: Any) -> list[str]:
        if (values := labelled.as_list(value)) is None:  # Chinese data sets may have \x02 between characters.
            text = labelled.as_text(file, line, name, value)
            return text.split("\x02") if "\x02" in text else text.split()
        return [labelled.as_text(file, line, name, each) for each in values]

    sentences = []
    for line, (cell, *_), label, _ in table.rows:
        words, tags = items(line, table.names[0], cell), None
        if columns.labelled:
            tags = [labelled.as_label(tag, table.class_names) for tag in items(line, table.names[-1], label)]
            if len(tags) != len(words):
                raise file.error(
                    line,
                    f"this row has {len(words)} words and {len(tags)} tags. "
                    "Give each as a list, or with spaces between, and one tag for each word.",
                )
        sentences.append(Sentence(line, words, tags, [line] * len(words)))
    return sentences
