"""The syntax of CSV and TSV: where the header is, what separates the cells, and where a row ends."""

import collections
import csv
import dataclasses
import itertools
import logging
import re
import statistics
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from bertsmith.errors import BertsmithError, counted, listing
from bertsmith.files.lines import MAX_LINE_CHARACTERS
from bertsmith.readers.data_file import DataFile, NumberedLine, NumberedLines

logger = logging.getLogger(__name__)

SEPARATORS = "\t,;|"
_HEADER_WITHIN_LINES = 20
_LONGEST_HEADER = 100_000
_BYTE_ORDER_MARK = "\ufeff"  # Files that were joined keep theirs.

# Returns how many names of a header the command knows, or 0 if one that it needs is missing.
KnownNames = Callable[[Sequence[str]], int]
OnBadRow = Callable[[BertsmithError], None]


class Record(NamedTuple):
    """A row of a table, as the file has it."""

    line: int  # The line on which the row begins.
    values: dict[str, Any]  # By the column's name.
    surplus: Sequence[str] = ()  # The cells beyond the last column.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rules:
    """How a command wants a table read."""

    known_names: KnownNames
    header: Sequence[str] = ()  # The columns' names, for a file without a header.
    keeps_repeated_headers: bool = False  # Whether a row that repeats the header is read like any other.
    surplus_separators: str = ""  # With one of these as the separator, a row may have too many cells.


def name_key(name: str) -> str:
    """Returns a key that is the same for all the ways in which people spell one column's name."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


def header_names(line: str, known_names: KnownNames) -> list[str]:
    """Returns the cells of a line that names the columns which a command needs, and otherwise nothing."""
    _, cells = _split_header(line, known_names)
    return cells if known_names(cells) else []


def widths(lines: Sequence[str], separators: str) -> set[int]:
    """Returns the number of cells that most of the lines have, under each of the separators."""
    found = set()
    for separator in separators:
        counts = [len(next(_csv_reader([line[:_LONGEST_HEADER]], separator, strict=False))) for line in lines]
        found.add(statistics.mode(counts))
    return found


def describe_misfit(names: Sequence[str], separator: str, cell_count: int) -> str:
    """Returns what is wrong with a row that does not have a cell for each of the names."""
    problem = (
        f"this row has {counted(cell_count, 'column')}, and the header has {len(names)} ({listing(names)})."
    )
    if cell_count < len(names):
        return f"{problem} Add what is missing."
    return f"{problem} Put quotes around a text that holds {separator!r}."


class Parser:
    """Finds the header of a file that has some text, and then streams its records."""

    def __init__(self, file: DataFile, lines: NumberedLines, rules: Rules, on_bad_row: OnBadRow) -> None:
        self._file = file
        self._rules = rules
        self._on_bad_row = on_bad_row

        top = list(itertools.islice(lines, _HEADER_WITHIN_LINES))
        if rules.header:
            self.header_line, first_text = top[0]
            self.separator, _ = _split_header(first_text, lambda cells: len(cells) == len(rules.header))
            self.names = list(rules.header)
            first_rows = top
        else:
            header_index = _find_header(file, top, rules.known_names)
            self.header_line, header_text = top[header_index]
            self.separator, self.names = _split_header(header_text, rules.known_names)
            first_rows = top[header_index + 1 :]
        while len(self.names) > 1 and not self.names[-1]:  # Some programs end each line with a separator.
            self.names.pop()
        self._body = itertools.chain(first_rows, lines)

    def records(self) -> Iterator[Record]:
        """Yields each row below the header."""
        width = len(self.names)
        name_by_key = {name_key(name): name for name in self.names}
        header_keys = sorted(map(name_key, self.names))
        # Keys are slow to make, and a row with a longer cell than this cannot be a header.
        longest_name = 2 * max(map(len, self.names)) + 2
        column_order = self.names
        for line, row in self._rows():
            cells = row[:width]
            if max(map(len, cells)) <= longest_name and sorted(map(name_key, cells)) == header_keys:
                if not self._rules.keeps_repeated_headers:
                    # Files were joined, perhaps with their columns in another order.
                    column_order = [name_by_key[name_key(cell)] for cell in cells]
                    continue
                problem = "this row repeats the header. It is read like any other."
                logger.warning(self._file.about(line, problem))
            yield Record(line, dict(zip(column_order, cells, strict=True)), row[width:] or ())

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yields each row's first line and its cells, of which there are at least as many as names.

        Spreadsheets quote their cells, so a row may span lines. Scripts join cells with tabs, and then a
        quotation mark is text. So a row of TSV that makes no sense with quotes is read again without.
        """
        width = len(self.names)
        is_tsv = self.separator == "\t"
        allows_surplus = self.separator in self._rules.surplus_separators
        row_lines: list[NumberedLine] = []
        lines_to_reread: collections.deque[NumberedLine] = collections.deque()

        def next_lines() -> Iterator[str]:
            """Yields as many lines as the csv module asks for, and notes them in `row_lines`."""
            while True:
                numbered = lines_to_reread.popleft() if lines_to_reread else next(self._body, None)
                if numbered is None:
                    return
                row_lines.append(numbered)
                yield numbered[1].removeprefix(_BYTE_ORDER_MARK) + "\n"

        def fits(cells: list[str]) -> bool:
            return len(cells) >= width and not "".join(cells[width:]).strip()

        while True:
            row_lines.clear()
            cells, quote_error = _next_cells(next_lines(), self.separator)
            if not row_lines:
                return
            line, text = row_lines[0]
            later_lines = row_lines[1:]

            if is_tsv:
                has_stray_quotes = later_lines and not quote_error and _is_each_a_row(row_lines, width)
                if has_stray_quotes:
                    self._warn_of_stray_quotes(row_lines)
                has_surplus = allows_surplus and len(cells) > width and not later_lines
                if quote_error or has_stray_quotes or not (fits(cells) or has_surplus):
                    lines_to_reread.extendleft(reversed(later_lines))
                    cells = text.split("\t")
            elif quote_error:
                lines_to_reread.extendleft(reversed(later_lines))
                problem = f"a quoted cell does not end as it should ({quote_error})."
                self._on_bad_row(self._file.error(line, f'{problem} Inside quotes, write " as "".'))
                continue

            is_quoted_empty_cell = width == 1 and '"' in text
            if not "".join(cells).strip() and not is_quoted_empty_cell:
                continue
            if fits(cells):
                yield line, cells[:width]
            elif allows_surplus and len(cells) > width:
                yield line, cells
            else:
                problem = describe_misfit(self.names, self.separator, len(cells))
                self._on_bad_row(self._file.error(line, problem))

    def _warn_of_stray_quotes(self, lines: list[NumberedLine]) -> None:
        problem = (
            f'the " on line {lines[-1][0]} could end a cell that begins here. '
            "The lines are read as rows. If that is wrong, save as CSV."
        )
        logger.warning(self._file.about(lines[0][0], problem))


def _split_header(line: str, known_names: KnownNames) -> tuple[str, list[str]]:
    """Returns the separator under which a line has the needed names, or else its first, and the cells."""
    line = line.removeprefix(_BYTE_ORDER_MARK)[:_LONGEST_HEADER]
    separators = [separator for separator in SEPARATORS if separator in line] or ["\t"]
    readings = []
    for separator in separators:
        cells = [cell.strip() for cell in next(_csv_reader([line], separator, strict=False))]
        if known_names(cells):
            return separator, cells
        readings.append((separator, cells))
    return readings[0]


def _find_header(file: DataFile, top: list[NumberedLine], known_names: KnownNames) -> int:
    """Returns the index of the first line that has the needed names, or 0 if none has."""
    for index, (number, line) in enumerate(top):
        _, names = _split_header(line, known_names)
        # Excel may name the separator in a line of its own, which is no title.
        above = [text for _, text in top[:index] if not re.fullmatch(r'"?sep=."?', text)]
        is_set_apart = not above or not above[-1].strip(f"{SEPARATORS} ")
        # One name alone may be a word of a row, unless there is a gap above it.
        names_needed = 1 if is_set_apart else 2
        if known_names(names) >= names_needed:
            if above:
                logger.warning(file.about(number, "this is the header, so the lines above it are left out."))
            return index
    return 0


def _is_each_a_row(lines: list[NumberedLine], width: int) -> bool:
    """Returns whether each line is a row by itself. Two stray quotation marks would make one cell of them."""
    rows = (line.rstrip().split("\t") for _, line in lines if line.strip())
    return width > 1 and all(len(cells) == width and cells[0].strip(' "') for cells in rows)


def _next_cells(lines: Iterator[str], separator: str) -> tuple[list[str], str | None]:
    """Returns the cells of the next row, or none and what is wrong with its quotes."""
    process_limit = csv.field_size_limit(MAX_LINE_CHARACTERS)  # It is 128 KB, and shared by the process.
    try:
        return next(_csv_reader(lines, separator, strict=True), []), None
    except csv.Error as error:
        return [], str(error)
    finally:
        csv.field_size_limit(process_limit)


def _csv_reader(lines: Iterable[str], separator: str, *, strict: bool) -> Iterator[list[str]]:
    # A script may write ", " between cells.
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
