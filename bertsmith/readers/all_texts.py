"""Every text in a task's file, whichever column or field holds it.

Nothing here knows the task, so a file is read in every way that could be meant. A wrong reading only adds
labels, ids and parts of the same text.
"""

import ast
import contextlib
import csv
import itertools
import re
from collections.abc import Iterator
from typing import Any

from bertsmith.files import kinds
from bertsmith.readers import delimited, rows
from bertsmith.readers.data_file import DataFile, read_lines

_FASTTEXT_LABELS = re.compile(r"(__label__\S+\s+)+")
_LINES_THAT_DECIDE = 200
_MOST_COLUMNS_OF_WORDS = 15
_LONGEST_WRAPPED_LINE = 160


def all_texts(file: DataFile) -> Iterator[str]:
    """Yields the texts of a table, of JSON, of a tagging file or of plain lines."""
    if file.is_parquet:
        parquet = rows.open_parquet(file, is_held=True)
        for record in parquet.records(parquet.names):
            yield from _strings(record.values)
        return

    lines = read_lines(file)
    kind = kinds.decide_kind(file.path, lines, kinds.ANY_TASK)
    if kind == "jsonl":
        table = rows.open_json(file, enumerate(lines, 1), rows.BadRows(skip=None))
        for record in table.records([]) if table else ():
            yield from _strings(record.values)
        return
    for cells_by_row in _readings(lines, is_table=kind == "csv"):
        for cell in itertools.chain.from_iterable(cells_by_row):
            yield from _strings(_value_of(cell))
        yield from _columns(cells_by_row)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for each in value.values():
            yield from _strings(each)
    elif isinstance(value, list):
        if value and all(isinstance(each, str) for each in value):  # They may be the words of a sentence.
            yield " ".join(value)
        for each in value:
            yield from _strings(each)


def _value_of(cell: str) -> Any:
    """Returns a cell's text, or the list that it spells."""
    if cell.startswith(("['", '["', "[{")):
        with contextlib.suppress(ValueError, SyntaxError, RecursionError):
            return ast.literal_eval(cell)
    return _FASTTEXT_LABELS.sub("", cell)


def _readings(lines: list[str], *, is_table: bool) -> Iterator[list[list[str]]]:
    """Yields the cells of each row, once for each separator that the file may have."""
    top = [line for line in lines[:_LINES_THAT_DECIDE] if line.strip() and not line.startswith("#")]
    yield [line.split("\t") for line in lines]
    # A tagging file may have spaces between its columns, and then nearly all its lines are equally wide.
    widths = [len(line.split()) for line in top]
    if widths and widths[-1] <= _MOST_COLUMNS_OF_WORDS and widths.count(widths[-1]) > 0.9 * len(widths):
        yield [line.split() for line in lines]
    for separator in delimited.SEPARATORS:
        if separator in "".join(top[:1]) or (is_table and separator == ","):
            process_limit = csv.field_size_limit(sum(map(len, lines)) + len(lines))
            try:
                ended_lines = (f"{line}\n" for line in lines)
                cells_by_row = list(csv.reader(ended_lines, delimiter=separator, skipinitialspace=True))
            finally:
                csv.field_size_limit(process_limit)
            yield cells_by_row


def _columns(cells_by_row: list[list[str]]) -> Iterator[str]:
    """Yields each column of short cells between blank lines as one text: its words, or its wrapped lines."""
    for has_text, block in itertools.groupby(cells_by_row, lambda cells: bool("".join(cells).strip())):
        if not has_text:
            continue
        without_comments = (cells for cells in block if not cells[0].startswith("# "))
        for column in zip(*without_comments, strict=False):
            if max(map(len, column)) <= _LONGEST_WRAPPED_LINE:
                yield " ".join(column)
