"""The one reader of tables. It streams the rows of CSV, TSV, JSON and Parquet."""

import collections
import csv
import itertools
import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from bertsmith.errors import BertsmithError, counted, listing
from bertsmith.readers import parquet
from bertsmith.readers.data_file import DataFile, NumberedLines
from bertsmith.readers.json_objects import read_objects
from bertsmith.readers.lines import MAX_LINE_CHARACTERS

logger = logging.getLogger(__name__)

SEPARATORS = "\t,;|"
SURPLUS = "\n"  # A record's key for the cells beyond the last column. No header has such a name.
_HEADER_WITHIN_LINES = 20

Record = tuple[int, dict[str, Any]]  # A row's first line, and its values by column.
# How many names of a header the reader knows, or 0 if one that it needs is missing.
KnownNames = Callable[[Sequence[str]], int]


class Table(NamedTuple):
    line: int  # Of the header.
    names: list[str]  # Empty for JSON, where each row names its own.
    read: Callable[[list[str]], Iterable[Record]]  # Takes the columns that are wanted.
    class_names: dict[str, list[str]] | None = None  # By column, what its numbers stand for.
    without_text: Sequence[str] = ()  # The columns whose type rules it out.
    separator: str = ""

    def misfit(self, cells: int) -> str:
        """What is wrong with a row of that many cells."""
        width = len(self.names)
        problem = (
            f"this row has {counted(cells, 'column')}, and the header has {width} ({listing(self.names)})."
        )
        if cells < width:
            return f"{problem} Add what is missing."
        return f"{problem} Put quotes around a text that holds {self.separator!r}."


def name_key(name: str) -> str:
    """The same for the ways in which people spell one column's name."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


def split_header(line: str, known_names: KnownNames) -> tuple[str, list[str]]:
    """The separator under which a line has the needed names, or else the first one in it; and its cells."""
    line = line.removeprefix("\ufeff")[:100_000]
    readings = [
        (separator, [cell.strip() for cell in next(_reader([line], separator, strict=False))])
        for separator in [each for each in SEPARATORS if each in line] or "\t"
    ]
    return next((reading for reading in readings if known_names(reading[1])), readings[0])


def is_header(line: str, known_names: KnownNames) -> bool:
    """For a file that may be prose, which can have the word "text" between commas."""
    _, cells = split_header(line, known_names)
    return bool(known_names(cells)) and len(cells) > 1 and not any(" " in cell for cell in cells)


def refuse(error: BertsmithError) -> NoReturn:
    raise error


def open_table(
    file: DataFile,
    kind: str,
    lines: NumberedLines,
    known_names: KnownNames = len,
    *,
    header: Sequence[str] = (),
    keep_every_row: bool = False,
    surplus_after: str = "",
    on_bad_row: Callable[[BertsmithError], None] = refuse,
    is_held: bool = False,
) -> Table | None:
    """`kind` is parquet, jsonl, csv or tsv. A `header` stands in for one that the last two lack.

    Rows may have too many cells if the separator is among `surplus_after`. `is_held` applies the limits of
    a file in memory to Parquet, which has no `lines`. An empty file gives None.
    """
    if kind == "parquet":
        found = parquet.Reader(file, is_held=is_held)
        return Table(1, found.names, found.read, found.class_names, found.without_text)
    if not (first := next((numbered for numbered in lines if numbered[1].strip()), None)):
        return None
    lines = itertools.chain([first], lines)
    if kind == "jsonl":
        return Table(
            first[0], [], lambda _: ((row.line, row) for row in read_objects(file, lines, on_bad_row))
        )
    return _open_separated(file, lines, known_names, header, keep_every_row, surplus_after, on_bad_row)


def _open_separated(
    file: DataFile,
    lines: NumberedLines,
    known_names: KnownNames,
    header: Sequence[str],
    keep_every_row: bool,
    surplus_after: str,
    on_bad_row: Callable[[BertsmithError], None],
) -> Table:
    top = list(itertools.islice(lines, _HEADER_WITHIN_LINES))
    if header:
        separator, _ = split_header(top[0][1], lambda cells: len(cells) == len(header))
        place, names = -1, list(header)
    else:
        place, separator, names = _find_header(file, top, known_names)
    while len(names) > 1 and not names[-1]:
        names.pop()

    def records(_: list[str]) -> Iterator[Record]:
        by_key, order = {name_key(name): name for name in names}, names
        keys, longest = sorted(map(name_key, names)), 2 * max(map(len, names)) + 2
        body = itertools.chain(top[place + 1 :], lines)
        for line, row in _rows(file, body, table, separator in surplus_after, on_bad_row):
            cells, surplus = row[: len(names)], row[len(names) :]
            if max(map(len, cells)) <= longest and sorted(map(name_key, cells)) == keys:
                if not keep_every_row:  # Files were joined, perhaps with their columns in another order.
                    order = [by_key[name_key(cell)] for cell in cells]
                    continue
                logger.warning(file.about(line, "this row repeats the header. It is read like any other."))
            record: dict[str, Any] = dict(zip(order, cells, strict=True))
            yield line, record | {SURPLUS: surplus} if surplus else record

    table = Table(top[max(place, 0)][0], names, records, separator=separator)
    return table


def _find_header(
    file: DataFile, top: list[tuple[int, str]], known_names: KnownNames
) -> tuple[int, str, list[str]]:
    """The first line with the needed names. One name alone may be a row's word, so it needs a gap above."""
    for place, (number, line) in enumerate(top):
        separator, names = split_header(line, known_names)
        above = [text for _, text in top[:place] if not re.fullmatch(r'"?sep=."?', text)]
        is_set_apart = not above or not above[-1].strip(f"{SEPARATORS} ")
        if known_names(names) > (0 if is_set_apart else 1):
            if above:
                logger.warning(file.about(number, "this is the header, so the lines above it are left out."))
            return place, separator, names
    return 0, *split_header(top[0][1], known_names)


def _reader(lines: Iterable[str], separator: str, *, strict: bool) -> Iterator[list[str]]:
    # A script may write ", " between cells.
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _rows(
    file: DataFile,
    lines: NumberedLines,
    table: Table,
    may_be_longer: bool,
    on_bad_row: Callable[[BertsmithError], None],
) -> Iterator[tuple[int, list[str]]]:
    """Spreadsheets quote their cells. Scripts join them with tabs, and then a quotation mark is text."""
    separator, width = table.separator, len(table.names)
    taken, again = [], collections.deque[tuple[int, str]]()

    def feed() -> Iterator[str]:
        while numbered := again.popleft() if again else next(lines, None):
            taken.append(numbered)
            yield numbered[1].removeprefix("\ufeff") + "\n"

    def fits(cells: list[str]) -> bool:
        return len(cells) >= width and not "".join(cells[width:]).strip()

    while True:
        taken.clear()
        cells, fault = _next_cells(feed(), separator)
        if not taken:
            return
        (line, text), *others = taken
        if separator == "\t" and others and not fault and _is_each_a_row(taken, width):
            fault = f'the " on line {taken[-1][0]} could end a cell that begins here'
            logger.warning(
                file.about(line, f"{fault}. The lines are read as rows. If that is wrong, save as CSV.")
            )
        is_longer = may_be_longer and len(cells) > width and not others
        if fault or (separator == "\t" and not (fits(cells) or is_longer)):
            again.extendleft(reversed(others))
            if separator == "\t":
                cells, fault = text.split("\t"), ""
        if fault:
            problem = f'a quoted cell does not end as it should ({fault}). Inside quotes, write " as "".'
            on_bad_row(file.error(line, problem))
        elif not "".join(cells).strip() and (width > 1 or '"' not in text):
            continue
        elif fits(cells):
            yield line, cells[:width]
        elif may_be_longer and len(cells) > width:
            yield line, cells
        else:
            on_bad_row(file.error(line, table.misfit(len(cells))))


def _is_each_a_row(lines: list[tuple[int, str]], width: int) -> bool:
    """Two stray quotation marks, lines apart, would make one cell of them."""
    rows = (line.rstrip().split("\t") for _, line in lines if line.strip())
    return width > 1 and all(len(cells) == width and cells[0].strip(' "') for cells in rows)


def _next_cells(lines: Iterator[str], separator: str) -> tuple[list[str], str]:
    """A row's cells, or what is wrong with its quotes."""
    usual_limit = csv.field_size_limit(MAX_LINE_CHARACTERS)  # That of the whole process is 128 KB.
    try:
        return next(_reader(lines, separator, strict=True), []), ""
    except csv.Error as error:
        return [], str(error)
    finally:
        csv.field_size_limit(usual_limit)
