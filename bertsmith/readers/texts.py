"""The texts that a model is run over, as a stream: each line of a plain file, or each row of a table."""

import dataclasses
import itertools
from collections.abc import Iterator

from bertsmith import files
from bertsmith.data.corpus_files import CorpusOptions
from bertsmith.files import kinds
from bertsmith.options import option
from bertsmith.progress import quietly
from bertsmith.readers.columns import ColumnOptions, Columns
from bertsmith.readers.data_file import DataFile, peek_lines, read_lines_unless_parquet
from bertsmith.readers.rows import BadRows, Text, open_rows, with_plain_texts

_LINES_THAT_DECIDE = 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextsOptions(ColumnOptions, CorpusOptions):
    plain_text: bool = option(False, "Reads each line as one text, even if the file looks like a table.")

    def texts(self, paths: list[str], pair_separator: str | None = None) -> Iterator[Text]:
        """Yields the texts of all the files.

        Plain lines are numbered through all the files. The last `pair_separator` in one splits it in two.
        """
        line_numbers = itertools.count(1)
        columns = self.columns()
        has_named_columns = bool(columns.texts or columns.header)
        bad_rows = BadRows(skip=bool(self.skip_bad_lines))
        for path in paths:
            file = DataFile(path, self.input_encoding, self.on_bad_bytes)
            lines = iter(()) if file.is_parquet else file.numbered_lines()
            first_lines, lines = peek_lines(lines, _LINES_THAT_DECIDE)
            kind = kinds.decide_kind(
                path, first_lines, kinds.ROWS, is_table=has_named_columns, header_names=columns.header_names
            )
            if kind == "text" or (self.plain_text and kind != "parquet"):
                for _, line in lines:
                    texts = line.rsplit(pair_separator, 1) if pair_separator else [line]
                    yield Text(next(line_numbers), tuple(texts))
                continue
            found = open_rows(file, lines, columns, bad_rows, is_held=False)
            if found:
                yield from with_plain_texts(file, found, bad_rows)
        bad_rows.report()

    def count_texts(self, paths: list[str]) -> int | None:
        """Counts the texts, and so finds bad rows before long work does. A pipe cannot be read twice."""
        if not all(map(files.is_rereadable, paths)):
            return None
        with quietly("readers"):
            return sum(1 for _ in self.texts(paths))


def read_texts(file: DataFile, columns: Columns, lines: list[str] | None = None) -> list[Text]:
    """Reads the texts of one file into memory. It may be given the file's `lines`, if they are at hand."""
    if lines is None:
        lines = read_lines_unless_parquet(file)
    # The user named the columns for a labelled file, so those names do not make this one a table.
    usual_columns = dataclasses.replace(columns, texts=(), header=())
    if kinds.decide_kind(file.path, lines, kinds.ROWS, header_names=usual_columns.header_names) == "text":
        return [Text(number, (line,)) for number, line in enumerate(lines, 1)]
    bad_rows = BadRows(columns.skip_bad_lines)
    found = open_rows(file, enumerate(lines, 1), columns, bad_rows)
    texts = list(with_plain_texts(file, found, bad_rows)) if found else []
    bad_rows.report()
    return texts
