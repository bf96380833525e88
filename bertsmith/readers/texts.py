"""The texts that a model is run over, as a stream: each line of a plain file, or each row of a table."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from bertsmith import files
from bertsmith.data.corpus_files import CorpusOptions
from bertsmith.files import kinds
from bertsmith.options import option
from bertsmith.progress import quietly
from bertsmith.readers import delimited
from bertsmith.readers.columns import ColumnOptions, Columns
from bertsmith.readers.data_file import DataFile, peek_lines, read_lines_unless_parquet
from bertsmith.readers.rows import BadRows, Rows, Text, open_rows, with_plain_texts

_LINES_THAT_DECIDE = 20
_NUMBERS = re.compile(r"[-+]?\d[\d.,; ]*")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextsOptions(ColumnOptions, CorpusOptions):
    plain_text: bool = option(False, "Reads each line as one text, even if the file looks like a table.")

    def texts(
        self,
        paths: list[str],
        pair_separator: str | None = None,
        check_columns: Callable[[Rows], None] = lambda found: None,
    ) -> Iterator[Text]:
        """Yields the texts of all the files.

        Plain lines are numbered through all the files. The last `pair_separator` in one splits it in two.
        `check_columns` may refuse the columns that were chosen from a table.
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
                check_columns(found)
                yield from with_plain_texts(file, found, bad_rows)
        bad_rows.report()

    def count_texts(self, paths: list[str]) -> int | None:
        """Counts the texts, and so finds bad rows before long work does. A pipe cannot be read twice."""
        if not all(map(files.is_rereadable, paths)):
            return None
        with quietly("readers"):
            return sum(1 for _ in self.texts(paths))


def read_unlabelled(file: DataFile, columns: Columns, lines: list[str] | None = None) -> list[Text]:
    """Reads a file that has a text on each line, or is like the training file for which `columns` are.

    It may be given the file's `lines`, if they are at hand.
    """
    if lines is None:
        lines = read_lines_unless_parquet(file)
    columns = columns_for_unlabelled(file, lines, columns)
    kind = kinds.decide_kind(
        file.path,
        lines,
        kinds.ROWS_OR_LINES,
        is_table=bool(columns.header),
        header_names=columns.header_names,
    )
    if kind == "text":
        return [Text(number, (line,)) for number, line in enumerate(lines, 1)]
    bad_rows = BadRows(columns.skip_bad_lines)
    found = open_rows(file, enumerate(lines, 1), columns, bad_rows)
    texts = list(with_plain_texts(file, found, bad_rows)) if found else []
    bad_rows.report()
    return texts


def columns_for_unlabelled(file: DataFile, lines: list[str], columns: Columns) -> Columns:
    """Returns the columns for a file of unlabelled texts. The flags were given for the training file.

    So their names hold only where this file has them. --column_names holds only if it has no header of its
    own, and rows as wide as the training file's, or narrower by its label.
    """
    own = dataclasses.replace(
        columns,
        texts=(),
        remembered=columns.texts or columns.remembered,
        header=(),
        keeps_repeated_headers=False,
        no_header_advice="add one, or end its name in .txt if each line is one text",
    )
    top = list(itertools.islice(filter(str.strip, lines), _LINES_THAT_DECIDE))
    if not columns.header or not top or own.header_names(top[0]) or top[0].lstrip().startswith("{"):
        return own
    # Prose has commas too. They separate cells if the file's name says so, or if every line has its label.
    is_named_as_table = kinds.extension_of(file.path) in ("csv", "tsv")
    has_labels = all(delimited.header_names(line, functools.partial(_has_label, columns)) for line in top)
    widths = delimited.widths(top, delimited.SEPARATORS if is_named_as_table or has_labels else "\t")
    without_label = [name for name in columns.header if not columns.is_label(name)]
    for header in (columns.header, without_label):
        if len(header) > 1 and len(header) in widths:
            return dataclasses.replace(own, header=header)
    return own


def _has_label(columns: Columns, cells: Sequence[str]) -> bool:
    """Returns whether these cells are a row of the training file, with a known label or a number for one."""
    if len(cells) != len(columns.header):
        return False
    labels = [cell for name, cell in zip(columns.header, cells, strict=True) if columns.is_label(name)]
    return any(label in columns.known or _NUMBERS.fullmatch(label) for label in labels)
