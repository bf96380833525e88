"""The one reader of rows. It streams CSV, TSV, JSON and Parquet alike, for every command.

`open_rows` decides the file's kind, opens it as a `Table` and deals with bad rows. A command says only which
columns it wants, through a `ColumnChooser`: tasks have `columns.Columns`, and `prepare` has
`text_fields.TextFields`. The three syntaxes are in `delimited.py`, `json_objects.py` and `parquet.py`.
"""

import dataclasses
import itertools
import json
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from bertsmith.errors import BertsmithError, counted
from bertsmith.files import kinds
from bertsmith.readers import delimited, json_objects, parquet
from bertsmith.readers.data_file import DataFile, NumberedLines, peek_lines, skip_blank_lines
from bertsmith.readers.delimited import OnBadRow, Record

logger = logging.getLogger(__name__)

_SAMPLED_ROWS = 1000


class Text(NamedTuple):
    """What a command takes from a row: its texts, and perhaps a label and an id."""

    line: int
    texts: tuple[Any, ...]
    label: Any = None
    id: Any = None
    surplus: Sequence[str] = ()  # The cells beyond the last column.

    def naming(self) -> dict[str, Any]:
        """Returns the fields that tie a line of output to this row."""
        if self.id is None:
            return {"line": self.line}
        return {"line": self.line, "id": self.id}


@dataclasses.dataclass
class BadRows:
    """Refuses a row that cannot be used, or counts it."""

    skip: bool | None  # The value of --skip_bad_lines, or None where there is no such flag.
    json_hint: str = ""  # It follows the message about a line that is not JSON.
    count: int = 0
    first: str = ""  # The message about the first row that was skipped.

    def __call__(self, error: BertsmithError) -> None:
        if not self.skip:
            fix = "" if self.skip is None else " To go on without it, pass --skip_bad_lines."
            raise BertsmithError(f"{error}{fix}") from None
        if not self.count:
            self.first = str(error)
        self.count += 1

    def on_bad_json(self, error: BertsmithError) -> None:
        self(BertsmithError(f"{error} {self.json_hint}") if self.json_hint else error)

    def report(self) -> None:
        if self.count:
            logger.warning(f"--skip_bad_lines leaves out {counted(self.count, 'row')}, first {self.first}")


@dataclasses.dataclass(kw_only=True)
class Table:
    """An open file of rows, which is read once."""

    file: DataFile
    kind: Literal["csv", "jsonl", "parquet"]
    line: int  # The line of the header, or of the first row if there is none.
    names: list[str]  # In JSON each row names its own columns, so this is empty until `sample_names`.
    start_reading: Callable[[list[str]], Iterator[Record]]  # Only Parquet uses the columns that it is given.
    separator: str = ""
    class_names: Mapping[str, list[str]] = dataclasses.field(default_factory=dict)  # By column.
    without_text: Sequence[str] = ()  # The columns whose type rules text out.
    _records: Iterator[Record] | None = None

    def records(self, columns: list[str]) -> Iterator[Record]:
        """Returns the records that are left. They have at least the columns that the first call named."""
        if self._records is None:
            self._records = self.start_reading(columns)
        return self._records

    def sample(self, columns: list[str]) -> list[Record]:
        """Returns the first records, which `records` will still yield."""
        records = self.records(columns)
        sample = list(itertools.islice(records, _SAMPLED_ROWS))
        self._records = itertools.chain(sample, records)
        return sample

    def sample_names(self) -> None:
        """Gives a JSON file the names that its first rows have."""
        if self.kind == "jsonl":
            self.names = list(dict.fromkeys(name for record in self.sample([]) for name in record.values))

    def error(self, problem: str) -> BertsmithError:
        """Returns an error that points to the header."""
        return self.file.error(self.line, problem)

    def repeated_column_error(self, name: str) -> BertsmithError:
        return self.error(f"several columns are named {name}. Rename all but one.")

    def surplus_error(self, row: Text) -> BertsmithError:
        """Returns the error for a row that has too many cells."""
        cell_count = len(self.names) + len(row.surplus)
        return self.file.error(row.line, delimited.describe_misfit(self.names, self.separator, cell_count))


class Choice(NamedTuple):
    """The columns that a command has chosen from a table, and how it takes a row from them."""

    texts: list[str]
    labels: list[str]
    columns: list[str]  # All that are to be read.
    take: Callable[[Record], Text]  # It raises `BertsmithError` for a bad row.


class ColumnChooser(Protocol):
    """What a command tells the reader of rows."""

    def rules(self) -> delimited.Rules:
        """Returns how to find the header of CSV or TSV, and what to allow below it."""

    def choose(self, table: Table) -> Choice:
        """Returns the columns to read, or raises if the table lacks them or leaves them in doubt."""


class Rows(NamedTuple):
    """The rows of a file, and the columns that they come from."""

    rows: Iterator[Text]
    texts: list[str]
    labels: list[str]
    table: Table


def open_rows(
    file: DataFile,
    lines: NumberedLines,
    chooser: ColumnChooser,
    bad_rows: BadRows,
    *,
    kind: kinds.Kind | None = None,
    is_held: bool = True,
) -> Rows | None:
    """Returns a stream of a table's rows, or None if the file is empty.

    Without a `kind`, the file's beginning decides. A file that `is_held` in memory has limits on its size.
    """
    lines = skip_blank_lines(lines)
    if kind is None:
        first_lines, lines = peek_lines(lines, 1)
        kind = kinds.decide_kind(file.path, first_lines, kinds.ROWS, is_table=True)
    if kind == "parquet":
        table: Table | None = open_parquet(file, is_held=is_held)
    elif kind == "jsonl":
        table = open_json(file, lines, bad_rows.on_bad_json)
    else:
        table = _open_delimited(file, lines, chooser.rules(), bad_rows)
    if table is None:
        return None
    choice = chooser.choose(table)
    return Rows(_taken_rows(table, choice, bad_rows), choice.texts, choice.labels, table)


def _taken_rows(table: Table, choice: Choice, bad_rows: BadRows) -> Iterator[Text]:
    for record in table.records(choice.columns):
        try:
            row = choice.take(record)
        except BertsmithError as error:
            bad_rows(error)
        else:
            yield row


def open_parquet(file: DataFile, *, is_held: bool) -> Table:
    reader = parquet.Reader(file, is_held=is_held)
    return Table(
        file=file,
        kind="parquet",
        line=1,
        names=reader.names,
        start_reading=lambda columns: itertools.starmap(Record, reader.read(columns)),
        class_names=reader.class_names,
        without_text=reader.without_text,
    )


def open_json(file: DataFile, lines: NumberedLines, on_bad_row: OnBadRow) -> Table | None:
    """Opens JSON Lines or a JSON document. Returns None if the file is empty."""
    lines = skip_blank_lines(lines)
    first = next(lines, None)
    if first is None:
        return None
    objects = json_objects.read_objects(file, itertools.chain([first], lines), on_bad_row)
    records = (Record(each.line, each) for each in objects)
    return Table(file=file, kind="jsonl", line=first[0], names=[], start_reading=lambda _: records)


def _open_delimited(
    file: DataFile, lines: NumberedLines, rules: delimited.Rules, on_bad_row: OnBadRow
) -> Table | None:
    first_lines, lines = peek_lines(lines, 1)
    if not first_lines:
        return None
    parser = delimited.Parser(file, lines, rules, on_bad_row)
    return Table(
        file=file,
        kind="csv",
        line=parser.header_line,
        names=parser.names,
        start_reading=lambda _: parser.records(),
        separator=parser.separator,
    )


def none_if_missing(value: Any) -> Any:
    """Returns None for NaN, which is how pandas writes a missing value, and any other value as it is."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_text(file: DataFile, line: int, name: str, value: Any) -> str:
    """Returns a cell's value as a string, and refuses one that is missing or has parts."""
    if none_if_missing(value) is None:
        raise file.error(line, f"there is no {name}. Fill it in, or delete the row.")
    if isinstance(value, list | dict | bytes):
        kind = "bytes, not text" if isinstance(value, bytes) else "a list or an object"
        raise file.error(line, f"the {name} is {kind}. Give each row one plain value.")
    return json.dumps(value) if isinstance(value, bool) else str(value)


def with_plain_texts(file: DataFile, found: Rows, bad_rows: BadRows) -> Iterator[Text]:
    """Yields the rows whose texts are strings, or numbers that become strings."""
    rows_with_surplus = 0
    for row in found.rows:
        named_values = zip(found.texts, row.texts, strict=True)
        try:
            texts = tuple(as_text(file, row.line, name, value) for name, value in named_values)
        except BertsmithError as error:
            bad_rows(error)
            continue
        if row.surplus:
            rows_with_surplus += 1
        yield row._replace(texts=texts)
    if rows_with_surplus:
        rows = counted(rows_with_surplus, "row")
        logger.info(f"{file}: {rows} with cells beyond the last column, which are not read.")
