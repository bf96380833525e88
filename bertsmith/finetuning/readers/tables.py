"""Reads texts and their labels from TSV, CSV or JSON Lines."""

import csv
import dataclasses
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bertsmith.errors import BertsmithError, listing
from bertsmith.finetuning.readers.data_file import DataFile, json_objects

_USUAL_TEXTS = (
    *("text", "sentence", "review", "content", "comment", "message", "tweet", "utterance", "question"),
    *("body", "document", "text_a", "文本", "句子", "内容", "评论"),
    *("text text_pair", "text_a text_b", "text1 text2", "sentence1 sentence2", "sentence_a sentence_b"),
    *("premise hypothesis", "question1 question2", "question sentence", "#1string #2string"),
)
_USUAL_LABELS = (
    *("label", "labels", "gold_label", "class", "category", "target", "sentiment", "intent"),
    *("is_duplicate", "quality", "标签", "类别"),
)
_USUAL_IDS = ("id", "idx", "index", "guid")
_SEPARATORS = "\t,;|"
_HEADER_WITHIN_LINES = 20

Cells = tuple[int, list[Any]]  # A row's first line, and its values.


class Text(NamedTuple):
    line: int
    texts: tuple[str, ...]
    label: str | None = None
    id: Any = None


def _key(name: str) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


@dataclasses.dataclass(frozen=True)
class Columns:
    """The names that the user gave. Without any, the texts are those `remembered`, or the usual ones."""

    labelled: bool
    texts: Sequence[str] = ()
    label: str | None = None
    header: Sequence[str] = ()
    remembered: Sequence[str] = ()

    def candidates(self, header: Sequence[str]) -> tuple[list[Sequence[str]], list[Sequence[str]]]:
        """The columns that could be the texts, and those that could be the label."""
        keys = set(map(_key, header))

        def present(*choices: Sequence[str]) -> list[Sequence[str]]:
            found = [names for names in choices if names and keys.issuperset(map(_key, names))]
            return [names for names in found if not any(set(names) < set(pair) for pair in found)]

        texts = present(self.remembered) or present(*map(str.split, _USUAL_TEXTS))
        labels = present([self.label]) if self.label else present(*map(str.split, _USUAL_LABELS))
        return present(self.texts) if self.texts else texts, labels

    def locate(self, file: DataFile, line: int, header: Sequence[str]) -> list[int]:
        """The places of the texts, and then that of the label if one is needed."""
        texts, labels = self.candidates(header)
        wanted = [
            ("text", texts, " and ".join(self.texts), "--text_column (and --text_pair_column for pairs)")
        ]
        wanted += [("label", labels, self.label or "", "--label_column")] * self.labelled
        keys, places = list(map(_key, header)), []
        for kind, found, given, flags in wanted:
            if len(found) > 1:
                choices = " or ".join(" with ".join(names) for names in found)
                raise file.error(line, f"the {kind} could be {choices}. Choose with {flags}.")
            if not found:
                seen = listing([repr(name[:40]) for name in header])
                no_header = "--column_names=text,label" if self.labelled else "--column_names or --plain_text"
                raise file.error(
                    line,
                    f"found no {given or kind} column among {seen}. Name it with {flags}. "
                    f"For a file without a header, give {no_header}.",
                )
            for name in found[0]:
                if keys.count(_key(name)) > 1:
                    raise file.error(line, f"several columns are named {name}. Rename all but one.")
                places.append(keys.index(_key(name)))
        return places


def read_table(file: DataFile, columns: Columns) -> list[Text]:
    lines = file.lines()
    first = next((line for line in lines if line.strip()), None)
    if first is None:
        return []
    is_json = re.match(r'\s*(\[\s*)?\{\s*("|$)|\s*\[\s*$', first)
    (header_line, header), *rows = (
        _json_rows(file, lines) if is_json else _separated_rows(file, lines, columns)
    )
    places = columns.locate(file, header_line, header)
    id_place = next((place for place, name in enumerate(header) if _key(name) in _USUAL_IDS), None)
    texts = []
    for line, cells in rows:
        values = [_as_text(file, line, header[place], cells[place]) for place in places]
        label = _as_label(values.pop()) if columns.labelled else None
        if label == "":
            raise file.error(line, f"the {header[places[-1]]} is empty. Fill it in, or delete the row.")
        texts.append(Text(line, tuple(values), label, None if id_place is None else cells[id_place]))
    return texts


def _as_text(file: DataFile, line: int, name: str, value: Any) -> str:
    if value is None:
        raise file.error(line, f"there is no {name}. Fill it in, or delete the row.")
    if isinstance(value, list | dict):
        raise file.error(line, f"the {name} is a list or an object. Give each row one plain value.")
    return value if isinstance(value, str) else json.dumps(value)


def _as_label(value: str) -> str:
    """Scripts write the number 1 as 1.0 as soon as its column has passed through floats."""
    label = unicodedata.normalize("NFC", value.strip())
    return whole[1] if (whole := re.fullmatch(r"(-?\d+)\.0+", label)) else label


def _json_rows(file: DataFile, lines: list[str]) -> list[Cells]:
    objects = json_objects(file, "\n".join(lines))
    header = list(dict.fromkeys(name for fields in objects for name in fields))
    rows = [(fields.line, [fields.get(name) for name in header]) for fields in objects]
    return [(rows[0][0] if rows else 1, header), *rows]


def _separated_rows(file: DataFile, lines: list[str], columns: Columns) -> list[Cells]:
    """The header, and then each row that is not blank, with a cell for every named column."""
    limit = csv.field_size_limit(2**31 - 1)  # A document may well be longer than the default, 128 KB.
    try:
        skipped, separator, header = _find_header(lines, columns)
        columns.locate(file, skipped or 1, header)  # A wrong header would make every row look wrong.
        while not header[-1]:
            header.pop()
        rows = _split(file, lines, skipped, separator, len(header))
    finally:
        csv.field_size_limit(limit)
    for line, cells in rows:
        if not _fits(cells, len(header)):
            fix = f"Put quotes around a text that holds {separator!r}"
            raise file.error(
                line,
                f"this row has {len(cells)} column{'s' * (len(cells) > 1)}, and the header has {len(header)} "
                f"({listing(header)}). {fix if len(cells) > len(header) else 'Add what is missing'}.",
            )
    # Files that were joined repeat their header.
    return [(skipped or 1, header), *(row for row in rows if row[1][: len(header)] != header)]


def _find_header(lines: list[str], columns: Columns) -> tuple[int, str, list[str]]:
    """How many lines come before the data, the separator and the names. A title may stand above them."""
    readings = [
        (number, separator, [cell.strip() for cell in next(_reader([line], separator, strict=False))])
        for number, line in enumerate(lines[:_HEADER_WITHIN_LINES], 1)
        for separator in _SEPARATORS
        if line.strip()
    ] or [(0, "\t", [""])]
    if columns.header:
        fitting = (separator for _, separator, cells in readings if len(cells) == len(columns.header))
        return 0, next(fitting, "\t"), list(columns.header)

    def merit(reading: tuple[int, str, list[str]]) -> tuple[int, ...]:
        number, _, cells = reading
        texts, labels = columns.candidates(cells)
        return bool(texts) + bool(labels), -number, len(cells)

    return max(readings, key=merit)


def _reader(lines: Sequence[str], separator: str, *, strict: bool) -> Any:
    # A script may write ", " between cells.
    return csv.reader(
        (f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=strict
    )


def _fits(cells: list[str], width: int) -> bool:
    return len(cells) >= width and not "".join(cells[width:]).strip()


def _split(file: DataFile, lines: list[str], skipped: int, separator: str, width: int) -> list[Cells]:
    """Spreadsheets quote their cells. Scripts join them with tabs, and then a quotation mark is text."""
    literal = []
    if separator == "\t" and not (skipped and '"' in lines[skipped - 1]):
        literal = [
            (n, line.split("\t")) for n, line in enumerate(lines[skipped:], skipped + 1) if line.strip()
        ]
    try:
        quoted = [row for row in _quoted_rows(file, lines, skipped, separator) if "".join(row[1]).strip()]
    except BertsmithError:
        if literal:
            return literal
        raise
    # Two stray quotation marks, lines apart, can pass for one long cell.
    swallowed = len(quoted) < len(literal) and width > 1 and all(_fits(cells, width) for _, cells in literal)
    return literal if swallowed else quoted


def _quoted_rows(file: DataFile, lines: list[str], skipped: int, separator: str) -> Iterator[Cells]:
    reader, line = _reader(lines[skipped:], separator, strict=True), skipped + 1
    try:
        for cells in reader:
            yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise file.error(
            line, f'a quoted cell does not end as it should ({error}). Inside quotes, write " as "".'
        ) from None
