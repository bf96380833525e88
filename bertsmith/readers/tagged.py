"""Reads sentences and their tags: a word on each line, a sentence in each row, or plain text.

Each word begins with the white space before it, so that together they spell the sentence.
"""

import dataclasses
import re
from typing import Any

from bertsmith.readers.columns import Columns
from bertsmith.readers.conll import TAG, Column, Sentence, read_conll, spaced
from bertsmith.readers.data_file import DataFile, read_lines
from bertsmith.readers.labelled import Labelled, with_own_names
from bertsmith.readers.labels import as_label, as_list, name_numbers
from bertsmith.readers.rows import BadRows, Rows, as_text, open_rows, table_kind
from bertsmith.readers.tables import split_header
from bertsmith.readers.texts import read_texts
from bertsmith.text import characters

_USUAL_WORDS = ("tokens", "words", "text", "text_a", "sentence")
_USUAL_TAGS = ("ner_tags", "tags", "ner", "labels", "label")
# Numbers, a header's words, and other spellings of B-PER.
_NO_TYPE = re.compile(r"-?\d+|(ner_)?tags?|labels?|ner|[BI][-_.].*|.*[-_.][BI]|.*\s.*|", re.IGNORECASE)
_PLAIN_TEXT_HINT = " For a file with a sentence on each line, give --plain_text."


def read_plain_sentences(file: DataFile) -> list[Sentence]:
    return _split_into_words(list(enumerate(read_lines(file), 1)))


def _split_into_words(texts: list[tuple[int, str]]) -> list[Sentence]:
    """Words end where BERT's do: at spaces, punctuation and Chinese characters."""
    used: set[str] = set().union(*(text for _, text in texts))
    punctuation = re.escape("".join(filter(characters.is_punctuation, used)))
    word = re.compile(rf"\s*(?:[^\s{punctuation}{characters.CHINESE}]+|\S)")
    return [Sentence(number, word.findall(text.rstrip())) for number, text in texts]


def read_untagged(file: DataFile, columns: Columns) -> list[Sentence]:
    """Texts in lines or a table, unless the file has its words apart as one with tags does."""
    lines = [] if file.is_parquet else read_lines(file)
    top = [line for line in lines[:200] if line.strip() and not line.startswith("#")]
    has_word_lines = all(len(own) == 1 or set(own[1:]) & set(columns.known) for own in map(str.split, top))
    if has_word_lines or re.search(r'(^|[",\t])(tokens|words)([",\t]|$)', top[0]):
        return read_tagged(file, columns, lines).examples
    texts = read_texts(file, Columns(labelled=False), lines)
    return _split_into_words([(each.line, text) for each in texts for text in each.texts])


def read_tagged(file: DataFile, columns: Columns, lines: list[str] | None = None) -> Labelled:
    # Where a data set has a sentence's text beside its tokens, the tags belong to the tokens.
    columns = dataclasses.replace(
        columns,
        remembered=["tokens"],
        are_texts_settled=True,
        usual_texts=_USUAL_WORDS,
        usual_labels=_USUAL_TAGS,
    )
    if lines is None:
        lines = [] if file.is_parquet else read_lines(file)
    first = next(filter(str.strip, lines), "")
    if (
        table_kind(file, first) != "csv"
        or columns.header
        or _has_a_sentence_in_each_row(first, lines, columns)
    ):
        found = open_rows(file, enumerate(lines, 1), columns, BadRows(None))
        sentences = _read_table(file, found) if found else []
        columns = with_own_names(columns, found) if found and columns.labelled else columns
    else:
        words = Column("--text_column", next(iter(columns.texts), None))
        tags = Column("--label_column", columns.label) if columns.labelled else None
        hint = "" if columns.labelled else _PLAIN_TEXT_HINT
        sentences = list(read_conll(file, enumerate(lines, 1), words, tags, hint=hint))
    first_lines: dict[str, int] = {}
    for sentence in sentences:
        for line, tag in zip(sentence.word_lines, sentence.tags or (), strict=False):
            first_lines.setdefault(tag, line)
    naming = name_numbers(file, first_lines, columns)
    _check_tags(file, {naming.get(tag, tag): line for tag, line in first_lines.items()}, columns)
    sentences = [
        each._replace(
            words=spaced(each.words), tags=each.tags and [naming.get(tag, tag) for tag in each.tags]
        )
        for each in sentences
    ]
    return Labelled(sentences, naming)


def _check_tags(file: DataFile, first_lines: dict[str, int], columns: Columns) -> None:
    """Either all tags have a prefix such as B-, or they are O and the entities' types."""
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


def _has_a_sentence_in_each_row(first: str, lines: list[str], columns: Columns) -> bool:
    _, cells = split_header(first, columns.known_names)
    is_header = columns.known_names(cells) and not any(map(TAG.fullmatch, cells))
    is_by_number = any(column.isdecimal() for column in [*columns.texts, columns.label or ""])
    # Words on lines of their own may have a header too, and the first of them may be "text".
    return bool(is_header) and not is_by_number and any(re.search(r"\S[ \x02]\S", line) for line in lines[1:])


def _read_table(file: DataFile, found: Rows) -> list[Sentence]:
    def items(line: int, name: str, value: Any) -> list[str]:
        if (values := as_list(value)) is None:  # Chinese data sets may have \x02 between characters.
            text = as_text(file, line, name, value)
            return text.split("\x02") if "\x02" in text else text.split()
        return [as_text(file, line, name, each) for each in values]

    sentences = []
    for line, (cell, *_), label, _, surplus in found.rows:
        if surplus and found.table.separator != "\t":
            raise file.error(line, found.table.misfit(len(found.table.names) + len(surplus)))
        words, tags = items(line, found.texts[0], cell), None
        if label:
            tags = list(map(as_label, items(line, found.labels[0], label[0])))
            if len(tags) != len(words):
                raise file.error(
                    line,
                    f"this row has {len(words)} words and {len(tags)} tags. "
                    "Give each as a list, or with spaces between, and one tag for each word.",
                )
        sentences.append(Sentence(line, words, tags, [line] * len(words)))
    return sentences
