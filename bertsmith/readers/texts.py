"""The texts that a model is run over, as a stream: each line of a plain file, or each row of a table."""

import dataclasses
import itertools
from collections.abc import Iterator

from bertsmith import files
from bertsmith.options import option
from bertsmith.progress import quietly
from bertsmith.readers import file_types, tables
from bertsmith.readers.columns import ColumnOptions, Columns
from bertsmith.readers.corpus import CorpusOptions
from bertsmith.readers.data_file import DataFile
from bertsmith.readers.rows import BadRows, Text, open_rows, table_kind, with_plain_texts

_TABLE_EXTENSIONS = ("csv", "tsv", "json", "jsonl", "ndjson")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextsOptions(ColumnOptions, CorpusOptions):
    plain_text: bool = option(False, "Reads each line as one text, even if the file looks like a table.")

    def texts(self, paths: list[str], pair_separator: str | None = None) -> Iterator[Text]:
        """Plain lines are numbered through all the files, and the last `pair_separator` splits one."""
        numbers, columns, on_bad_row = itertools.count(1), self.columns(), BadRows(bool(self.skip_bad_lines))
        for path in paths:
            file = DataFile(path, self.input_encoding, self.on_bad_bytes)
            lines = iter(()) if file.is_parquet else file.numbered_lines()
            top = list(itertools.islice(lines, 20))
            lines = itertools.chain(top, lines)
            if not self._is_table(file, next((line for _, line in top if line.strip()), ""), columns):
                for _, line in lines:
                    texts = line.rsplit(pair_separator, 1) if pair_separator else [line]
                    yield Text(next(numbers), tuple(texts))
            elif found := open_rows(file, lines, columns, on_bad_row, is_held=False):
                yield from with_plain_texts(file, found, on_bad_row)
        on_bad_row.report()

    def count_texts(self, paths: list[str]) -> int | None:
        """A first pass, which finds bad rows before long work does. None for a pipe: it has no second."""
        if not all(map(files.is_rereadable, paths)):
            return None
        with quietly("readers"):
            return sum(1 for _ in self.texts(paths))

    def _is_table(self, file: DataFile, first_line: str, columns: Columns) -> bool:
        extension = file_types.extension_of(file.path)
        if file.is_parquet or self.plain_text:
            return file.is_parquet
        if columns.texts or columns.header or extension in _TABLE_EXTENSIONS:
            return True
        if extension == "txt":
            return False
        return table_kind(file, first_line) == "jsonl" or tables.is_header(first_line, columns.known_names)
