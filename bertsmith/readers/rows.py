"""Streams the texts, the label and the id of each row of a table."""

import dataclasses
import itertools
import json
import logging
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bertsmith.errors import BertsmithError, counted, listing
from bertsmith.readers import file_types, tables
from bertsmith.readers.columns import Columns, find_id
from bertsmith.readers.data_file import DataFile, NumberedLines
from bertsmith.text import characters

logger = logging.getLogger(__name__)

_SAMPLED_ROWS = 1000
_WORD = re.compile(rf"[{characters.CHINESE}]{{2}}|(?<!\S)[^\W\d_]")
_WORDS_IN_PROSE = 4  # A name or a date has fewer.


class Text(NamedTuple):
    line: int
    texts: tuple[Any, ...]
    label: Any = None
    id: Any = None
    surplus: Sequence[str] = ()  # The cells beyond the last column.

    def naming(self) -> dict[str, Any]:
        """What ties a line of output to this row."""
        return {"line": self.line} if self.id is None else {"line": self.line, "id": self.id}


@dataclasses.dataclass
class BadRows:
    """Refuses a row that cannot be used, or counts it. `skip` is None where there is no such flag."""

    skip: bool | None
    count: int = 0
    first: str = ""

    def __call__(self, error: BertsmithError) -> None:
        if not self.skip:
            fix = "" if self.skip is None else " To go on without it, pass --skip_bad_lines."
            raise BertsmithError(f"{error}{fix}") from None
        self.count += 1
        self.first = self.first or str(error)

    def report(self) -> None:
        if self.count:
            logger.warning(f"--skip_bad_lines leaves out {counted(self.count, 'row')}, first {self.first}")


class Rows(NamedTuple):
    """Values are as the file has them. A row's label is a list, with a value for each of `labels`."""

    rows: Iterator[Text]
    texts: list[str]  # The columns' names.
    labels: list[str]
    table: tables.Table


def table_kind(file: DataFile, first_line: str) -> str:
    if file.is_parquet:
        return "parquet"
    return "jsonl" if file_types.raw_format("", first_line) == "jsonl" else "csv"


def open_rows(
    file: DataFile, lines: NumberedLines, columns: Columns, on_bad_row: BadRows, *, is_held: bool = True
) -> Rows | None:
    """None for an empty file. One that `is_held` in memory has limits on its size."""
    lines = itertools.dropwhile(lambda numbered: not numbered[1].strip(), lines)
    top = list(itertools.islice(lines, 1))
    kind = table_kind(file, top[0][1] if top else "")
    if columns.header and kind != "csv":
        logger.warning(f"--column_names has no effect on {file}, which names its own columns.")
    table = tables.open_table(
        file,
        kind,
        itertools.chain(top, lines),
        columns.known_names,
        header=columns.header,
        keep_every_row=not columns.labelled,  # Each row to predict must get its line of output.
        surplus_after=tables.SEPARATORS if columns.labelled else "\t",  # Only a label shows a split text.
        on_bad_row=on_bad_row,
        is_held=is_held,
    )
    if not table:
        return None
    if kind == "jsonl":
        sample, objects = _peek(iter(table.read([])))
        names = list(dict.fromkeys(name for _, record in sample for name in record))
        table = tables.Table(table.line, names, lambda _: objects)
    (texts, labels), id_name = columns.locate(file, table), find_id(table.names)
    roles = {"text": texts, "label": labels, "id": [id_name] if id_name else []}
    wanted = [name for names in roles.values() for name in names]
    unread = [name for name in table.names if name and name not in wanted]
    is_open = len(texts) == 1 and not (columns.texts or columns.are_texts_settled)
    rivals = [name for name in unread if is_open and name not in table.without_text]
    sample, records = _peek(iter(table.read(list(dict.fromkeys(wanted + rivals)))))
    _refuse_second_text(file, table.line, [record for _, record in sample], texts[0], rivals)
    read = ", ".join(f"the {role} from {listing(names)}" for role, names in roles.items() if names)
    logger.info(f"{file}: reading {read}." + (f" Not read: {listing(unread)}." if unread else ""))

    def row(line: int, record: dict[str, Any]) -> Text:
        values = tuple(_present(record.get(name)) for name in texts)
        label = [_present(record.get(name)) for name in labels] or None
        row_id = _present(record.get(id_name)) if id_name else None
        return Text(line, values, label, row_id, record.get(tables.SURPLUS, ()))

    return Rows(itertools.starmap(row, records), texts, labels, table)


def _peek(records: Iterator[tables.Record]) -> tuple[list[tables.Record], Iterator[tables.Record]]:
    sample = list(itertools.islice(records, _SAMPLED_ROWS))
    return sample, itertools.chain(sample, records)


def _refuse_second_text(
    file: DataFile, line: int, sample: list[dict[str, Any]], text: str, rivals: list[str]
) -> None:
    words = dict.fromkeys([text, *rivals], 0)
    for record in sample:
        for name, value in record.items():
            if name in words and isinstance(value, str):
                words[name] += len(_WORD.findall(value[:200]))
    for name in rivals:
        is_prose = words[name] >= _WORDS_IN_PROSE * len(sample) > 0
        if is_prose and not tables.name_key(name).startswith("label"):  # label_text spells out a number.
            raise file.error(
                line,
                f"both {text} and {name} hold text. To read one alone, give --text_column={text} or "
                f"--text_column={name}. To read a pair, name the second with --text_pair_column.",
            )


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


def with_plain_texts(file: DataFile, found: Rows, on_bad_row: BadRows) -> Iterator[Text]:
    """The rows whose texts are strings, or numbers that become strings."""
    longer = 0
    for row in found.rows:
        try:
            texts = tuple(as_text(file, row.line, *each) for each in zip(found.texts, row.texts, strict=True))
        except BertsmithError as error:
            on_bad_row(error)
            continue
        if row.surplus:
            longer += 1
        yield row._replace(texts=texts)
    if longer:
        logger.info(
            f"{file}: {counted(longer, 'row')} with cells beyond the last column, which are not read."
        )
