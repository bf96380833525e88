"""The text in one field of each record of JSON Lines, CSV, TSV or Parquet."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bertsmith.errors import BertsmithError, listing
from bertsmith.readers import tables, wikipedia
from bertsmith.readers.data_file import DataFile, NumberedLines

_SURROGATE = re.compile("[\ud800-\udfff]")
# pandas and Python write a missing value as NaN.
_JSON = json.JSONDecoder(strict=False, parse_constant=lambda _: None)

Texts = Iterator[list[str]]  # Each record's lines.


class FieldReader:
    """`text_field` is a name, or a comma list of them. Dots lead into objects."""

    def __init__(self, text_field: str, *, skip_bad_lines: bool) -> None:
        self._name, self._fields = text_field, [field.strip() for field in text_field.split(",")]
        self._skip_bad_lines = skip_bad_lines
        self.skipped_lines = 0
        self.first_skipped_line = ""

    def json_lines(self, file: DataFile, lines: NumberedLines) -> Texts:
        return self._texts(file, self._objects(file, lines))

    def separated(self, file: DataFile, lines: NumberedLines, header: Sequence[str]) -> Texts:
        table = tables.read_separated(file, lines, self.known_names, header=header, on_bad_row=self._skip)
        return self._texts(file, self._rows(file, table))

    def parquet(self, file: DataFile) -> Texts:
        return self._texts(file, self._rows(file, tables.read_parquet(file)))

    def known_names(self, names: Sequence[str]) -> int:
        return len(self._columns(names))

    def _columns(self, names: Sequence[str]) -> dict[str, str]:
        """The column of each field, or of the object that it leads into. Empty if one is missing."""
        by_key = {tables.name_key(name): name for name in names}
        for wanted in ([self._name], self._fields, [field.partition(".")[0] for field in self._fields]):
            found = {
                each: each if each in names else by_key.get(tables.name_key(each), "") for each in wanted
            }
            if all(found.values()):
                return found
        return {}

    def _rows(self, file: DataFile, table: tables.Table) -> Iterator[tables.Record]:
        if not (columns := self._columns(table.names)):
            others = (
                " Delete any lines above the header, or give --column_names if there is none. "
                "If this is not a table, give --input_format=conll or text."
            )
            raise file.error(
                table.line,
                f'there is no column "{self._name}". Choose --text_field from: '
                f"{listing([name[:40] for name in table.names], 20)}.{others * (not file.is_parquet)}",
            )
        if repeated := [name for name in columns.values() if table.names.count(name) > 1]:
            raise file.error(table.line, f"several columns are named {repeated[0]}. Rename all but one.")
        for number, row in table.read(list(columns.values())):
            yield number, {field: row[name] for field, name in columns.items()}

    def _objects(self, file: DataFile, lines: NumberedLines) -> Iterator[tables.Record]:
        for number, line in lines:
            try:
                if line.strip():
                    yield number, _object_of(line.removeprefix("\ufeff"))
            except BertsmithError as error:
                self._skip(file.error(number, str(error)))

    def _texts(self, file: DataFile, records: Iterable[tables.Record]) -> Texts:
        for number, record in records:
            fields = [self._name] if self._name in record else self._fields
            try:
                text = "\n\n".join([_text_of(record, field) for field in fields])
            except BertsmithError as error:
                self._skip(file.error(number, str(error)))
                continue
            lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
            is_extracted = wikipedia.is_extracted(record)
            yield list(wikipedia.article_lines(str(record["title"]), lines)) if is_extracted else lines

    def _skip(self, error: BertsmithError) -> None:
        if not self._skip_bad_lines:
            raise BertsmithError(f"{error} To go on without it, pass --skip_bad_lines.") from None
        self.skipped_lines += 1
        self.first_skipped_line = self.first_skipped_line or str(error)


def _object_of(line: str) -> dict[str, Any]:
    try:
        value = _JSON.decode(line)
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", "too large or too deep")
        raise BertsmithError(
            f"this is not valid JSON ({reason}). JSON Lines has one whole object a line, which "
            "`jq -c '.[]'` makes of an array. For plain text, pass --input_format=text."
        ) from None
    if not isinstance(value, dict):
        raise BertsmithError("this is not a JSON object. To turn an array into lines, run `jq -c '.[]'`.")
    return value


def _text_of(value: Any, field: str) -> str:
    for key in [field] if field in value else field.split("."):
        if not isinstance(value, dict) or key not in value:
            others = ", ".join(itertools.islice(value, 20)) if isinstance(value, dict) else ""
            raise BertsmithError(
                f'there is no field "{field}". Choose --text_field from: {others or "(no fields)"}.'
            )
        if (value := value[key]) is None:
            return ""
    if isinstance(value, list) and all(isinstance(paragraph, str) for paragraph in value):
        value = "\n\n".join(value)
    if not isinstance(value, str):
        raise BertsmithError(f'the field "{field}" is not text. Choose another with --text_field.')
    # Text that was cut in the middle of an emoji has half of a \ud83d\ude00 pair, which is no character.
    return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
