"""The one reader of tables. It streams the rows of CSV, TSV, JSON and Parquet."""

import collections
import contextlib
import csv
import itertools
import json
import logging
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from bertsmith import files
from bertsmith.errors import BertsmithError, import_extra, listing
from bertsmith.readers.data_file import DataFile, NumberedLines
from bertsmith.readers.json_objects import read_objects
from bertsmith.readers.lines import MAX_LINE_CHARACTERS

logger = logging.getLogger(__name__)

SEPARATORS = "\t,;|"
_HEADER_WITHIN_LINES = 20
_PARQUET_BATCH_ROWS = 128

Record = tuple[int, dict[str, Any]]  # A row's first line, and its values by column.
# How many names of a header the reader knows, or 0 if one that it needs is missing.
KnownNames = Callable[[Sequence[str]], int]


class Table(NamedTuple):
    line: int  # Of the header.
    names: list[str]  # Empty for JSON, where each row names its own.
    read: Callable[[list[str]], Iterable[Record]]  # Takes the columns that are wanted.
    class_names: dict[str, list[str]] | None = None  # By column, what its numbers stand for.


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
    on_bad_row: Callable[[BertsmithError], None] = refuse,
    max_rows: float = math.inf,
) -> Table | None:
    """`kind` is parquet, jsonl, csv or tsv. A `header` stands in for one that the last two lack.

    `max_rows` is for Parquet, which has no `lines`. An empty file gives None.
    """
    if kind == "parquet":
        return _open_parquet(file, max_rows)
    if not (first := next((numbered for numbered in lines if numbered[1].strip()), None)):
        return None
    lines = itertools.chain([first], lines)
    if kind == "jsonl":
        return Table(
            first[0], [], lambda _: ((row.line, row) for row in read_objects(file, lines, on_bad_row))
        )
    return _open_separated(file, lines, known_names, header, keep_every_row, on_bad_row)


def _open_separated(
    file: DataFile,
    lines: NumberedLines,
    known_names: KnownNames,
    header: Sequence[str],
    keep_every_row: bool,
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
        for line, cells in _rows(file, body, separator, names, on_bad_row):
            if max(map(len, cells)) <= longest and sorted(map(name_key, cells)) == keys:
                if not keep_every_row:  # Files were joined, perhaps with their columns in another order.
                    order = [by_key[name_key(cell)] for cell in cells]
                    continue
                logger.warning(file.about(line, "this row repeats the header. It is read like any other."))
            yield line, dict(zip(order, cells, strict=True))

    return Table(top[max(place, 0)][0], names, records)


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
    separator: str,
    names: list[str],
    on_bad_row: Callable[[BertsmithError], None],
) -> Iterator[tuple[int, list[str]]]:
    """Spreadsheets quote their cells. Scripts join them with tabs, and then a quotation mark is text."""
    width, taken, again = len(names), [], collections.deque[tuple[int, str]]()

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
        if fault or (separator == "\t" and not fits(cells)):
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
        else:
            fix = (
                f"Put quotes around a text that holds {separator!r}"
                if len(cells) > width
                else "Add what is missing"
            )
            count = "1 column" if len(cells) == 1 else f"{len(cells)} columns"
            problem = f"this row has {count}, and the header has {width} ({listing(names)}). {fix}."
            on_bad_row(file.error(line, problem))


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


def _open_parquet(file: DataFile, max_rows: float) -> Table:
    parquet = import_extra("pyarrow.parquet", extra="parquet", purpose=f"Reading {file}")
    from pyarrow import ArrowException

    @contextlib.contextmanager
    def opened() -> Iterator[Any]:
        with files.open_binary(file.path) as binary:
            try:
                # Without these two, a whole row group is held at once, and one may be gigabytes.
                yield parquet.ParquetFile(binary, pre_buffer=False, buffer_size=1 << 20)
            except (ArrowException, OSError, UnicodeDecodeError) as error:
                if getattr(error, "errno", None):
                    raise
                problem = f"{file} is damaged or cut off ({str(error).strip()}). Copy or download it again."
                raise BertsmithError(problem) from None

    def rows(columns: list[str]) -> Iterator[dict[str, Any]]:
        with opened() as table:
            for group in range(table.num_row_groups):
                for batch in table.iter_batches(_PARQUET_BATCH_ROWS, [group], columns, use_threads=False):
                    yield from batch.to_pylist()

    with opened() as table:
        schema, count = table.schema_arrow, table.metadata.num_rows
    if count > max_rows:
        raise BertsmithError(f"{file} has {count:,} rows, and the limit is {max_rows:,}. Split it.")
    class_names = _class_names((schema.metadata or {}).get(b"huggingface", b""))
    return Table(1, schema.names, lambda columns: enumerate(rows(columns), 1), class_names)


def _class_names(metadata: bytes) -> dict[str, list[str]]:
    """The `datasets` library stores a class as a number, and the names in the file's metadata."""
    try:
        features = json.loads(metadata)["info"]["features"]
        kinds = {name: kind[0] if isinstance(kind, list) else kind for name, kind in features.items()}
        names = {name: kind.get("feature", kind).get("names") for name, kind in kinds.items()}
        return {name: list(map(str, each)) for name, each in names.items() if isinstance(each, list)}
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}
