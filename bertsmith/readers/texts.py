"""The texts that a model is run over, as a stream: each line of a plain file, or each row of a table."""

import dataclasses
import itertools
from collections.abc import Iterator

from bertsmith import files
from bertsmith.options import option
from bertsmith.progress import quietly
from bertsmith.readers import data_file, file_types, tables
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
            is_plain = self.plain_text and not file.is_parquet
            if is_plain or not _is_table(file, [line for _, line in top], columns):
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


def read_texts(file: DataFile, columns: Columns, lines: list[str] | None = None) -> list[Text]:
    """One file's, in memory. `columns` are meant for a labelled file, so they do not make this a table."""
    if lines is None:
        lines = [] if file.is_parquet else data_file.read_lines(file)
    held = enumerate(lines, 1)
    is_table = _is_table(file, lines, dataclasses.replace(columns, texts=(), header=()))
    if not is_table:
        return [Text(number, (line,)) for number, line in held]
    found = open_rows(file, held, columns, on_bad_row := BadRows(columns.skip_bad_lines))
    texts = list(with_plain_texts(file, found, on_bad_row)) if found else []
    on_bad_row.report()
    return texts


def _is_table(file: DataFile, top: list[str], columns: Columns) -> bool:
    extension, first = file_types.extension_of(file.path), next(filter(str.strip, top), "")
    if file.is_parquet or columns.texts or columns.header or extension in _TABLE_EXTENSIONS:
        return True
    if extension == "txt":
        return False
    return table_kind(file, first) == "jsonl" or tables.is_header(first, columns.known_names)
