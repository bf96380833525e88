"""Reads texts and their labels from TSV, CSV, JSON Lines or Parquet."""

import ast
import json
import logging
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from bertsmith.readers import data_file, file_types, tables
from bertsmith.readers.columns import Columns, find_id
from bertsmith.readers.data_file import DataFile

logger = logging.getLogger(__name__)

_ITEM = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|-?\d+(?:\.0*)?(?![\d.])"""
_LIST = re.compile(rf"\[\s*(?:(?:{_ITEM})[\s,]*)*\]")


class Text(NamedTuple):
    line: int
    texts: tuple[Any, ...]
    label: Any = None
    id: Any = None


class Rows(NamedTuple):
    """Values as the file has them."""

    rows: list[Text]
    names: list[str]  # Of the texts' columns, and then of the label's.
    class_names: Sequence[str] = ()  # What numbers in the label's column stand for.


def read_table(file: DataFile, columns: Columns) -> list[Text]:
    """Texts and labels as strings. With `columns.separators`, a row's label is a tuple of them."""
    rows, names, class_names = read_rows(file, columns)
    cells = [_labels_in(file, row, names[-1], columns) if columns.labelled else [] for row in rows]
    if columns.separators and _are_indicators(cells):
        cells = [[str(index) for index, flag in enumerate(flags) if flag == "1"] for flags in cells]
    examples = []
    for (line, values, _, row_id), spelled in zip(rows, cells, strict=True):
        labels = [as_label(each, class_names) for each in spelled] if class_names else spelled
        if any(label in columns.ignored for label in (*spelled, *labels)):
            continue
        if "" in labels:
            raise file.error(line, f"the {names[-1]} is empty. Fill it in, or delete the row.")
        texts = tuple(as_text(file, line, name, value) for name, value in zip(names, values, strict=False))
        could_be_names = labels and labels[0].isidentifier() and max(map(len, texts)) < 20
        if could_be_names and columns.known_names([*texts, *labels]):
            raise file.error(line, "this is the header of another table. Give both tables the same columns.")
        label: str | tuple[str, ...] | None = None
        if columns.labelled:
            label = tuple(dict.fromkeys(labels)) if columns.separators else labels[0]
        examples.append(Text(line, texts, label, row_id))
    if left_out := len(rows) - len(examples):
        logger.info(f"{file}: --ignore_labels leaves out {left_out:,} of {len(rows):,} rows.")
    return examples


def _labels_in(file: DataFile, row: Text, name: str, columns: Columns) -> list[str]:
    if row.label is None and "" in columns.ignored:
        return [""]
    if not columns.separators:
        if isinstance(row.label, list):
            raise file.error(
                row.line, f"the {name} is a list. For several labels a row, give --task=multilabel."
            )
        return [as_label(as_text(file, row.line, name, row.label))]
    if (values := as_list(row.label)) is None:
        between = rf"[{re.escape(columns.separators)}]|(?<=\d) (?=\d)"
        values = list(filter(str.strip, re.split(between, as_text(file, row.line, name, row.label))))
    return [as_label(as_text(file, row.line, name, value)) for value in values]


def _are_indicators(cells: list[list[str]]) -> bool:
    """Whether each row has a 0 or a 1 for every label, in place of the labels that apply."""
    return len(set(map(len, cells))) == 1 and len(cells[0]) > 1 and set().union(*cells) <= {"0", "1"}


def table_kind(file: DataFile, lines: list[str]) -> str:
    if file.is_parquet:
        return "parquet"
    return "jsonl" if file_types.raw_format("", next(filter(str.strip, lines), "")) == "jsonl" else "csv"


def read_rows(file: DataFile, columns: Columns, lines: list[str] | None = None) -> Rows:
    """Takes the file's `lines` if they are read already."""
    if not (table := _open(file, columns, lines)):
        return Rows([], [])
    names, id_name = columns.locate(file, table), find_id(table.names)
    rows = []
    for line, record in table.read(list(dict.fromkeys([*names, *filter(None, [id_name])]))):
        values = [_present(record.get(name)) for name in names]
        label = values.pop() if columns.labelled else None
        rows.append(Text(line, tuple(values), label, _present(record.get(id_name or ""))))
    return Rows(rows, names, columns.class_names or (table.class_names or {}).get(names[-1], ()))


def _open(file: DataFile, columns: Columns, lines: list[str] | None) -> tables.Table | None:
    if lines is None:
        lines = [] if file.is_parquet else data_file.read_lines(file)
    kind = table_kind(file, lines)
    if columns.header and kind != "csv":
        logger.warning(f"--column_names has no effect on {file}, which names its own columns.")
    table = tables.open_table(
        file,
        kind,
        enumerate(lines, 1),
        columns.known_names,
        header=columns.header,
        keep_every_row=not columns.labelled,  # Each row to predict must get its line of output.
        max_rows=data_file.MAX_LINES,
    )
    if table and kind == "jsonl":
        records = list(table.read([]))
        names = list(dict.fromkeys(name for _, record in records for name in record))
        return tables.Table(table.line, names, lambda _: records)
    return table


def _present(value: Any) -> Any:
    """pandas writes a missing value as NaN."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_text(file: DataFile, line: int, name: str, value: Any) -> str:
    if _present(value) is None:
        raise file.error(line, f"there is no {name}. Fill it in, or delete the row.")
    if isinstance(value, list | dict | bytes):
        kind = "bytes, not text" if isinstance(value, bytes) else "a list or an object"
        raise file.error(line, f"the {name} is {kind}. Give each row one plain value.")
    return json.dumps(value) if isinstance(value, bool) else str(value)


def as_label(value: str, class_names: Sequence[str] = ()) -> str:
    """Scripts write the number 1 as 1.0 as soon as its column has passed through floats."""
    label = unicodedata.normalize("NFC", value.strip())
    if integer := re.fullmatch(r"(-?\d+)\.0*", label):
        label = integer[1]
    is_index = class_names and label.isdecimal() and len(label) < 10 and int(label) < len(class_names)
    return class_names[int(label)] if is_index else label


def as_list(value: Any) -> list[Any] | None:
    """A list, or a cell that spells one as JSON, Python or NumPy does."""
    if isinstance(value, str) and _LIST.fullmatch(value.strip()):
        return list(map(_item, re.findall(_ITEM, value)))
    return value if isinstance(value, list) else None


def _item(spelled: str) -> str:
    if spelled[0] not in "\"'":
        return spelled
    try:
        return json.loads(spelled) if spelled[0] == '"' else ast.literal_eval(spelled)
    except (ValueError, SyntaxError):
        return spelled[1:-1]
