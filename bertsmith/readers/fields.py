"""The text that `--text_column` names, in each row of a table."""

import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

from bertsmith.errors import BertsmithError, listing
from bertsmith.readers import tables, wikipedia
from bertsmith.readers.data_file import DataFile, NumberedLines

logger = logging.getLogger(__name__)

_SURROGATE = re.compile("[\ud800-\udfff]")

Texts = Iterator[list[str]]  # Each record's lines.


class FieldReader:
    """`text_column` is a name, or a comma list of them. Dots lead into objects."""

    def __init__(self, text_column: str, *, skip_bad_lines: bool) -> None:
        self._name, self._fields = text_column, [field.strip() for field in text_column.split(",")]
        self._skip_bad_lines = skip_bad_lines
        self.skipped_lines = 0
        self.first_skipped_line = ""
        self._has_named_columns = False

    def read(self, file: DataFile, kind: str, lines: NumberedLines, header: Sequence[str]) -> Texts:
        def skip_row(error: BertsmithError) -> None:
            self._skip(
                f"{error} For plain text, pass --input_format=text." if kind == "jsonl" else str(error)
            )

        surplus_after = "\t" if header else ""
        table = tables.open_table(
            file,
            kind,
            lines,
            self.known_names,
            header=header,
            surplus_after=surplus_after,
            on_bad_row=skip_row,
        )
        if not table:
            return
        if not self._has_named_columns:  # Once, since a corpus may have thousands of files.
            logger.info(f"{file}: reading the text from {listing(self._fields)}.")
            self._has_named_columns = True
        for number, record in table.read([]) if kind == "jsonl" else self._rows(file, table):
            fields = [self._name] if self._name in record else self._fields
            try:
                text = "\n\n".join([_text_of(record, field) for field in fields])
            except BertsmithError as error:
                self._skip(file.about(number, str(error)))
                continue
            texts = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
            is_extracted = wikipedia.is_extracted(record)
            yield list(wikipedia.article_lines(str(record["title"]), texts)) if is_extracted else texts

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
            choices = listing([name[:40] for name in table.names], 20)
            problem = f'there is no column "{self._name}". Choose --text_column from: {choices}.'
            if not file.is_parquet:
                problem += (
                    " Delete any lines above the header, or give --column_names if there is none. "
                    "If this is not a table, give --input_format=conll or text."
                )
            raise file.error(table.line, problem)
        if repeated := [name for name in columns.values() if table.names.count(name) > 1]:
            raise file.error(table.line, f"several columns are named {repeated[0]}. Rename all but one.")
        for number, row in table.read(list(columns.values())):
            yield number, {field: row[name] for field, name in columns.items()}

    def _skip(self, problem: str) -> None:
        if not self._skip_bad_lines:
            raise BertsmithError(f"{problem} To go on without it, pass --skip_bad_lines.") from None
        self.skipped_lines += 1
        self.first_skipped_line = self.first_skipped_line or problem


def _text_of(value: Any, field: str) -> str:
    for key in [field] if field in value else field.split("."):
        if not isinstance(value, dict) or key not in value:
            others = ", ".join(itertools.islice(value, 20)) if isinstance(value, dict) else ""
            raise BertsmithError(
                f'there is no field "{field}". Choose --text_column from: {others or "(no fields)"}.'
            )
        if (value := value[key]) is None:
            return ""
    if isinstance(value, list) and all(isinstance(paragraph, str) for paragraph in value):
        value = "\n\n".join(value)
    if not isinstance(value, str):
        raise BertsmithError(f'the field "{field}" is not text. Choose another with --text_column.')
    # Text that was cut in the middle of an emoji has half of a \ud83d\ude00 pair, which is no character.
    return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
