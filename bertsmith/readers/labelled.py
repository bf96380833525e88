"""Reads texts and their labels from TSV, CSV, JSON Lines or Parquet."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from bertsmith.errors import BertsmithError, listing
from bertsmith.readers.columns import Columns
from bertsmith.readers.data_file import DataFile, read_lines_unless_parquet
from bertsmith.readers.delimited import name_key
from bertsmith.readers.labels import FLAGS, as_label, as_list, name_numbers, no_label_marks, split_labels
from bertsmith.readers.rows import BadRows, Rows, Text, as_text, open_rows, with_plain_texts

logger = logging.getLogger(__name__)

_LONGEST_COLUMN_NAME = 19


class Labelled(NamedTuple):
    examples: list[Any]
    naming: dict[str, str]  # The classes' names, if they were given: in order, under what stands for them.


def read_table(file: DataFile, columns: Columns) -> Labelled:
    """Returns a table's texts and labels as strings. With `columns.separators`, a label is a tuple."""
    lines = read_lines_unless_parquet(file)
    bad_rows = BadRows(columns.skip_bad_lines)
    found = open_rows(file, enumerate(lines, 1), columns, bad_rows)
    return labelled_rows(file, found, columns, bad_rows) if found else Labelled([], {})


def labelled_rows(file: DataFile, found: Rows, columns: Columns, bad_rows: BadRows) -> Labelled:
    """Does the work of `read_table`, for a table that is open already."""
    plain_rows = with_plain_texts(file, found, bad_rows)
    if not columns.labelled:
        rows = list(plain_rows)
        bad_rows.report()
        return Labelled(rows, {})

    rows = _with_labels(file, found, plain_rows, columns, bad_rows)
    rows = _without_split_texts(found, rows, bad_rows)
    bad_rows.report()

    rows, naming = _with_class_names(file, rows, with_own_names(columns, found), len(found.labels))
    if columns.separators:
        return Labelled([row._replace(label=tuple(dict.fromkeys(row.label))) for row in rows], naming)
    return Labelled([row._replace(label=row.label[0]) for row in rows], naming)


def with_own_names(columns: Columns, found: Rows) -> Columns:
    """Returns `columns` with the class names that a file brings, unless flags gave others."""
    names = found.table.class_names.get(found.labels[-1])
    if columns.class_names or not names:
        return columns
    return dataclasses.replace(columns, class_names=names, class_numbers=_numbers(len(names)))


def first_lines(rows: list[Text]) -> dict[str, int]:
    """Returns the line on which each label first occurs."""
    return {label: row.line for row in reversed(rows) for label in row.label}


def _with_labels(
    file: DataFile, found: Rows, rows: Iterable[Text], columns: Columns, bad_rows: BadRows
) -> list[Text]:
    """Returns the rows with a list of strings as the label of each."""
    given_names = [*columns.texts, columns.label or ""]
    usual_names = " ".join([*columns.usual_texts, *columns.usual_labels]).split()
    header_keys = set(map(name_key, given_names + usual_names))
    kept = []
    for row in rows:
        try:
            labels = _labels_in(file, row, found.labels, columns)
        except BertsmithError as error:
            bad_rows(error)
            continue
        # `known_names` is slow, so two quick tests come first.
        are_texts_short = max(map(len, row.texts)) <= _LONGEST_COLUMN_NAME
        could_be_header = labels and are_texts_short and name_key(labels[0]) in header_keys
        if could_be_header and columns.known_names([*row.texts, labels[0]]):
            problem = "this is the header of another table. Give both tables the same columns."
            raise file.error(row.line, problem)
        kept.append(row._replace(label=labels))
    return kept


def _labels_in(file: DataFile, row: Text, names: list[str], columns: Columns) -> list[str]:
    """Returns a row's labels, given the names of the columns that hold them."""
    allows_empty = "" in columns.ignored

    def label_of(name: str, value: Any) -> str:
        if value is None and allows_empty:
            return ""
        label = as_label(as_text(file, row.line, name, value))
        if not label and not allows_empty:
            raise file.error(row.line, f"the {name} is empty. Fill it in, or delete the row.")
        return label

    if len(names) > 1:  # Each label has a column, which says whether the row has that label.
        flags = list(map(label_of, names, row.label))
        ignored = [flag for flag in flags if flag in columns.ignored]
        if ignored:
            return ignored
        for name, flag in zip(names, flags, strict=True):
            if flag.lower() not in FLAGS:
                raise file.error(row.line, f"the {name} is {flag[:40]!r}. Give 0 or 1, or false or true.")
        return _true_indices(flags)

    name = names[0]
    cell = row.label[0]
    if isinstance(cell, list) and not columns.separators:
        raise file.error(row.line, f"the {name} is a list. For several labels a row, give --task=multilabel.")
    if cell is None or not columns.separators:
        return [label_of(name, cell)]
    values = as_list(cell)
    if values is None:
        values = split_labels(file, row.line, as_text(file, row.line, name, cell), columns)
    return [label_of(name, value) for value in values]


def _without_split_texts(found: Rows, rows: list[Text], bad_rows: BadRows) -> list[Text]:
    """Returns the rows but for those whose text has a separator in it, which moved the label.

    A row with too many cells is either such a row, or one with further columns.
    """
    usual_labels = {label for row in rows if not row.surplus for label in row.label}
    table = found.table
    kept = []
    for row in rows:
        if not row.surplus:
            kept.append(row)
            continue
        has_usual_label = usual_labels.issuperset(row.label)
        if table.separator == "\t":  # Few texts have a tab, so it takes a displaced label to raise doubt.
            is_sound = has_usual_label or usual_labels.isdisjoint(map(as_label, row.surplus))
        else:
            is_text_last = table.names[-1] in found.texts
            is_sound = has_usual_label and not is_text_last and usual_labels.isdisjoint(row.surplus)
        if is_sound:
            kept.append(row._replace(surplus=()))
        else:
            bad_rows(table.surplus_error(row))
    return kept


def _with_class_names(
    file: DataFile, rows: list[Text], columns: Columns, label_columns: int
) -> tuple[list[Text], dict[str, str]]:
    """Returns the rows that have a label, with names in the place of numbers, and the `naming` for that."""
    rows = _without(file, rows, set(columns.ignored), "--ignore_labels")
    indicators = _indicator_width(file, rows) if columns.separators and label_columns == 1 else 0
    if label_columns > 1:
        naming = _names_by_index(file, columns.class_names or columns.label_list, label_columns)
    elif indicators:
        rows = [row._replace(label=_true_indices(row.label)) for row in rows]
        naming = _names_by_index(file, columns.class_names or _numbers(indicators), indicators)
    else:
        marks = no_label_marks(file, first_lines(rows), columns)
        rows = _without(file, rows, marks, 'the mark for "no label"')
        naming = name_numbers(file, first_lines(rows), columns)
    if naming:
        rows = [row._replace(label=[naming.get(label, label) for label in row.label]) for row in rows]
        rows = _without(file, rows, set(columns.ignored), "--ignore_labels")  # It may give names too.
    return rows, naming


def _without(file: DataFile, rows: list[Text], labels: set[str], cause: str) -> list[Text]:
    """Returns the rows that have none of these labels, and says how many were left out."""
    kept = [row for row in rows if labels.isdisjoint(row.label)]
    if len(kept) < len(rows):
        which = listing([repr(label) for label in sorted(labels & first_lines(rows).keys())])
        logger.info(f"{file}: {cause} leaves out {len(rows) - len(kept):,} of {len(rows):,} rows ({which}).")
    return kept


def _indicator_width(file: DataFile, rows: list[Text]) -> int:
    """Returns how many labels there are, if each row has a 0 or a 1 for every one, and otherwise 0."""
    filled = [row for row in rows if row.label]
    if not filled or not all(label.lower() in FLAGS for label in first_lines(rows)):
        return 0
    width = len(filled[0].label)
    odd_row = next((row for row in filled if len(row.label) != width), None)
    if odd_row is None:
        return width if width > 1 else 0
    # If no row repeats a value, 0 and 1 are simply the two labels.
    if any(len(set(row.label)) < len(row.label) for row in filled):
        problem = f"this row has {len(odd_row.label)} zeros and ones, and the first has {width}."
        raise file.error(odd_row.line, f"{problem} Give each row one for every label.")
    return 0


def _numbers(count: int) -> list[str]:
    return [str(number) for number in range(count)]


def _true_indices(flags: list[str]) -> list[str]:
    return [str(index) for index, flag in enumerate(flags) if FLAGS[flag.lower()]]


def _names_by_index(file: DataFile, names: Sequence[str], width: int) -> dict[str, str]:
    if len(names) != width:
        raise BertsmithError(
            f"{file} has a 0 or a 1 for each of {width:,} labels, and --label_names has {len(names):,}. "
            "Give a name for each."
        )
    return {str(index): name for index, name in enumerate(names)}
