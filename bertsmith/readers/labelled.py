"""Reads texts and their labels from TSV, CSV, JSON Lines or Parquet."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from bertsmith.errors import BertsmithError, listing
from bertsmith.readers import data_file
from bertsmith.readers.columns import Columns
from bertsmith.readers.data_file import DataFile
from bertsmith.readers.labels import FLAGS, as_label, as_list, name_numbers, no_label_marks, split_labels
from bertsmith.readers.rows import BadRows, Rows, Text, as_text, open_rows, with_plain_texts
from bertsmith.readers.tables import name_key

logger = logging.getLogger(__name__)


class Labelled(NamedTuple):
    examples: list[Any]
    naming: dict[str, str]  # The classes' names, if they were given: in order, under what stands for them.


def read_table(file: DataFile, columns: Columns) -> Labelled:
    """Texts and labels as strings. With `columns.separators`, a row's label is a tuple of them."""
    lines, on_bad_row = [] if file.is_parquet else data_file.read_lines(file), BadRows(columns.skip_bad_lines)
    if not (found := open_rows(file, enumerate(lines, 1), columns, on_bad_row)):
        return Labelled([], {})
    rows: Iterable[Text] = with_plain_texts(file, found, on_bad_row)
    if not columns.labelled:
        rows = list(rows)
        on_bad_row.report()
        return Labelled(rows, {})
    rows = _without_split_texts(file, found, _with_labels(file, found, rows, columns, on_bad_row), on_bad_row)
    on_bad_row.report()
    if not found.labels:  # The pairs are matches.
        return Labelled([row._replace(label=None) for row in rows], {})

    columns = with_own_names(columns, found)
    rows = _without(file, rows, set(columns.ignored), "--ignore_labels")
    if len(found.labels) > 1:
        naming = _by_place(file, columns.class_names or columns.label_list, len(found.labels))
    elif columns.separators and (width := _indicator_width(file, rows)):
        rows = [row._replace(label=_places(row.label)) for row in rows]
        naming = _by_place(file, columns.class_names or list(map(str, range(width))), width)
    else:
        marks = no_label_marks(file, first_lines(rows), columns)
        rows = _without(file, rows, marks, 'the mark for "no label"')
        naming = name_numbers(file, first_lines(rows), columns)
    if naming:
        rows = [row._replace(label=[naming.get(each, each) for each in row.label]) for row in rows]
        rows = _without(file, rows, set(columns.ignored), "--ignore_labels")
    if columns.separators:
        return Labelled([row._replace(label=tuple(dict.fromkeys(row.label))) for row in rows], naming)
    return Labelled([row._replace(label=row.label[0]) for row in rows], naming)


def with_own_names(columns: Columns, found: Rows) -> Columns:
    """Takes the class names that a file brings, unless flags gave others."""
    names = (found.table.class_names or {}).get(found.labels[-1])
    if columns.class_names or not names:
        return columns
    return dataclasses.replace(columns, class_names=names, class_numbers=list(map(str, range(len(names)))))


def first_lines(rows: list[Text]) -> dict[str, int]:
    return {label: row.line for row in reversed(rows) for label in row.label}


def _with_labels(
    file: DataFile, found: Rows, rows: Iterable[Text], columns: Columns, on_bad_row: BadRows
) -> list[Text]:
    """Each row's label becomes a list of strings."""
    given = [*columns.texts, columns.label or ""]
    usual = " ".join([*columns.usual_texts, *columns.usual_labels]).split()
    header_keys, kept = set(map(name_key, given + usual)), []
    for row in rows:
        try:
            labels = _labels_in(file, row, found.labels, columns)
        except BertsmithError as error:
            on_bad_row(error)
            continue
        could_be_names = labels and max(map(len, row.texts)) < 20 and name_key(labels[0]) in header_keys
        if could_be_names and columns.known_names([*row.texts, labels[0]]):
            problem = "this is the header of another table. Give both tables the same columns."
            raise file.error(row.line, problem)
        kept.append(row._replace(label=labels))
    return kept


def _labels_in(file: DataFile, row: Text, names: list[str], columns: Columns) -> list[str]:
    def label(name: str, value: Any) -> str:
        found = (
            "" if value is None and "" in columns.ignored else as_label(as_text(file, row.line, name, value))
        )
        if not found and "" not in columns.ignored:
            raise file.error(row.line, f"the {name} is empty. Fill it in, or delete the row.")
        return found

    if not names:
        return []
    if len(names) > 1:
        flags = list(map(label, names, row.label))
        if ignored := [flag for flag in flags if flag in columns.ignored]:
            return ignored
        for name, flag in zip(names, flags, strict=True):
            if flag.lower() not in FLAGS:
                raise file.error(row.line, f"the {name} is {flag[:40]!r}. Give 0 or 1, or false or true.")
        return _places(flags)
    (name,), (cell,) = names, row.label
    if isinstance(cell, list) and not columns.separators:
        raise file.error(row.line, f"the {name} is a list. For several labels a row, give --task=multilabel.")
    if cell is None or not columns.separators:
        return [label(name, cell)]
    if (values := as_list(cell)) is None:
        values = split_labels(file, row.line, as_text(file, row.line, name, cell), columns)
    return [label(name, value) for value in values]


def _without_split_texts(file: DataFile, found: Rows, rows: list[Text], on_bad_row: BadRows) -> list[Text]:
    """A row with too many cells has further columns, or a text with a separator that moved its label."""
    usual, kept = {label for row in rows if not row.surplus for label in row.label}, []
    table = found.table
    for row in rows:
        if not row.surplus:
            is_sound = True
        elif table.separator == "\t":  # Few texts have one, so it takes a displaced label to raise doubt.
            is_sound = usual.issuperset(row.label) or usual.isdisjoint(map(as_label, row.surplus))
        else:
            is_followed = table.names[-1] not in found.texts
            is_sound = is_followed and usual.issuperset(row.label) and usual.isdisjoint(row.surplus)
        if is_sound:
            kept.append(row._replace(surplus=()) if row.surplus else row)
        else:
            on_bad_row(file.error(row.line, table.misfit(len(table.names) + len(row.surplus))))
    return kept


def _without(file: DataFile, rows: list[Text], labels: set[str], cause: str) -> list[Text]:
    kept = [row for row in rows if labels.isdisjoint(row.label)]
    if len(kept) < len(rows):
        which = listing([repr(label) for label in sorted(labels & first_lines(rows).keys())])
        logger.info(f"{file}: {cause} leaves out {len(rows) - len(kept):,} of {len(rows):,} rows ({which}).")
    return kept


def _indicator_width(file: DataFile, rows: list[Text]) -> int:
    """How many labels there are, if each row has a 0 or a 1 for every one. Otherwise 0."""
    filled = [row for row in rows if row.label]
    if not filled or not all(label.lower() in FLAGS for label in first_lines(rows)):
        return 0
    width = len(filled[0].label)
    if not (odd := next((row for row in filled if len(row.label) != width), None)):
        return width if width > 1 else 0
    if any(len(set(row.label)) < len(row.label) for row in filled):  # Else 0 and 1 are the two labels.
        problem = f"this row has {len(odd.label)} zeros and ones, and the first has {width}."
        raise file.error(odd.line, f"{problem} Give each row one for every label.")
    return 0


def _places(flags: list[str]) -> list[str]:
    return [str(place) for place, flag in enumerate(flags) if FLAGS[flag.lower()]]


def _by_place(file: DataFile, names: Sequence[str], width: int) -> dict[str, str]:
    if len(names) != width:
        raise BertsmithError(
            f"{file} has a 0 or a 1 for each of {width:,} labels, and --label_names has {len(names):,}. "
            "Give a name for each."
        )
    return {str(place): name for place, name in enumerate(names)}
