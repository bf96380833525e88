"""Chooses the columns that `prepare --text_column` names, and makes a document of each row."""

import itertools
import logging
import re
from collections.abc import Sequence
from typing import Any

from bertsmith.errors import BertsmithError, listing
from bertsmith.readers import delimited, wikipedia
from bertsmith.readers.columns import name_columns
from bertsmith.readers.data_file import DataFile
from bertsmith.readers.delimited import Record, name_key
from bertsmith.readers.rows import Choice, Table, Text

logger = logging.getLogger(__name__)

_SURROGATE = re.compile("[\ud800-\udfff]")
_MOST_NAMES_LISTED = 20


class TextFields:
    """The `ColumnChooser` of `prepare`. The `texts` of each of its rows are the lines of a document.

    `text_column` is a name, or a comma list of them. Dots lead into objects. A column whose own name has a
    comma or a dot wins over those readings.
    """

    def __init__(self, text_column: str, header: Sequence[str]) -> None:
        self._text_column = text_column
        self._fields = [field.strip() for field in text_column.split(",")]
        self._header = header
        self._has_logged_fields = False

    def rules(self) -> delimited.Rules:
        # Without a header, the user need name the columns of TSV only up to the last one that is wanted.
        surplus_separators = "\t" if self._header else ""
        return delimited.Rules(
            known_names=self.known_names, header=self._header, surplus_separators=surplus_separators
        )

    def known_names(self, names: Sequence[str]) -> int:
        """Returns how many of a header's names are wanted, or 0 if a wanted one is missing."""
        return len(self._find_columns(names))

    def choose(self, table: Table) -> Choice:
        if not self._has_logged_fields:  # This is said once, since a corpus may have thousands of files.
            logger.info(f"{table.file}: reading the text from {name_columns(self._fields)}.")
            self._has_logged_fields = True
        if table.kind == "jsonl":  # Each object has names of its own, which are looked up as it is read.
            return Choice(
                texts=self._fields,
                labels=[],
                columns=[],
                take=lambda record: self._document(table.file, record.line, record.values),
            )

        column_of = self._find_columns(table.names)
        if not column_of:
            raise self._missing_column_error(table)
        columns = list(column_of.values())
        for name in columns:
            if table.names.count(name) > 1:
                raise table.repeated_column_error(name)

        def take(record: Record) -> Text:
            values = {field: record.values[column] for field, column in column_of.items()}
            return self._document(table.file, record.line, values)

        return Choice(texts=columns, labels=[], columns=columns, take=take)

    def _find_columns(self, names: Sequence[str]) -> dict[str, str]:
        """Returns the column of each field, or of the object that it leads into. All are found, or none."""
        name_by_key = {name_key(name): name for name in names}
        outer_fields = [field.partition(".")[0] for field in self._fields]
        for fields in ([self._text_column], self._fields, outer_fields):
            column_of = {
                field: field if field in names else name_by_key.get(name_key(field), "") for field in fields
            }
            if all(column_of.values()):
                return column_of
        return {}

    def _missing_column_error(self, table: Table) -> BertsmithError:
        choices = listing([name[:40] for name in table.names], _MOST_NAMES_LISTED)
        problem = f'there is no column "{self._text_column}". Choose --text_column from: {choices}.'
        if table.kind == "csv":
            problem += (
                " Delete any lines above the header, or give --column_names if there is none. "
                "If this is not a table, give --input_format=conll or text."
            )
        return table.error(problem)

    def _document(self, file: DataFile, line: int, values: dict[str, Any]) -> Text:
        """Returns the lines of a row's fields, with a blank line between two fields."""
        fields = [self._text_column] if self._text_column in values else self._fields
        text = "\n\n".join([_text_of(file, line, values, field) for field in fields])
        lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        if wikipedia.is_extracted(values):
            lines = list(wikipedia.article_lines(str(values["title"]), lines))
        return Text(line, tuple(lines))


def _text_of(file: DataFile, line: int, values: dict[str, Any], field: str) -> str:
    """Returns the text of a field, which is a string, a list of paragraphs or null."""
    value: Any = values
    keys = [field] if field in value else field.split(".")
    for key in keys:
        if not isinstance(value, dict) or key not in value:
            names = itertools.islice(value, _MOST_NAMES_LISTED) if isinstance(value, dict) else ()
            choices = ", ".join(names) or "(no fields)"
            raise file.error(line, f'there is no field "{field}". Choose --text_column from: {choices}.')
        value = value[key]
        if value is None:
            return ""
    if isinstance(value, list) and all(isinstance(paragraph, str) for paragraph in value):
        value = "\n\n".join(value)
    if not isinstance(value, str):
        raise file.error(line, f'the field "{field}" is not text. Choose another with --text_column.')
    # Text that was cut in the middle of an emoji has half of a \ud83d\ude00 pair, which is no character.
    return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
