"""What a table's labels mean: lists of them, numbers that stand for names, and marks for "no label"."""

import ast
import json
import logging
import re
import unicodedata
from collections.abc import Collection, Mapping
from typing import Any

from bertsmith.errors import BertsmithError, listing
from bertsmith.readers.columns import Columns
from bertsmith.readers.data_file import DataFile

logger = logging.getLogger(__name__)

USUAL_SEPARATORS = ",;|"
INTEGER = re.compile(r"-?\d{1,18}")
FLAGS = {"0": False, "1": True, "false": False, "true": True}

_ITEM = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|-?\d+(?:\.0*)?(?![\d.])|True|False"""
_LIST = re.compile(rf"[\[({{]\s*(?:(?:{_ITEM})[\s,]*)*[\])}}]")
_NO_LABEL = re.compile(r"-|-100|nan|#n/a|<na>|null|\\n|unlabell?ed", re.IGNORECASE)
_PERHAPS_NO_LABEL = re.compile(r"-1|\?|None|NA|[Nn]/[Aa]")

FirstLines = Mapping[str, int]  # Each label of a file, and where it first occurs.


def as_label(value: str) -> str:
    """Returns a label in its normal form. Scripts write 1 as 1.0 once its column has held floats."""
    label = unicodedata.normalize("NFC", value.strip())
    integer = re.fullmatch(r"(-?\d+)\.0*", label)
    return integer[1] if integer else label


def as_list(value: Any) -> list[Any] | None:
    """Returns the items of a list, or of a cell that spells one as JSON, Python or NumPy does."""
    if isinstance(value, str) and _LIST.fullmatch(value.strip()):
        return list(map(_item, re.findall(_ITEM, value)))
    return value if isinstance(value, list) else None


def _item(spelled: str) -> str:
    if spelled[0] not in "\"'":
        return spelled
    try:
        return json.loads(spelled) if spelled[0] == '"' else ast.literal_eval(spelled)
    except (ValueError, SyntaxError):
        return spelled[1:-1]


def split_labels(file: DataFile, line: int, cell: str, columns: Columns) -> list[str]:
    """Returns the labels of a cell that has them without quotes, perhaps inside [] or {}."""
    cell = cell.strip()
    separators = columns.separators or ""
    if separators == USUAL_SEPARATORS and re.fullmatch(r"[\d ]+", cell):
        return cell.split()
    if cell[:1] + cell[-1:] in ("[]", "{}") and not columns.as_written:
        cell = cell[1:-1]
    labels = list(filter(None, map(str.strip, re.split(f"[{re.escape(separators)}]", cell))))
    for label in labels:
        is_broken = re.search(r"""^'|["\[\]{}]""", label) or label.count("(") != label.count(")")
        if is_broken and not columns.as_written and label not in columns.known:
            raise file.error(
                line,
                f'{label[:40]!r} looks like a part of a list. Write the labels as ["a", "b"] or as a;b, or '
                "name what stands between them with --label_separator. "
                "If it is a label, give --labels_as_written.",
            )
    return labels


def no_label_marks(file: DataFile, labels: FirstLines, columns: Columns) -> set[str]:
    """Returns the labels that say that a row has none. One that could also be a class stops the run."""
    if columns.as_written:
        return set()
    known = {*columns.known, *columns.class_names, *columns.class_numbers}
    suspects = {
        label
        for label in labels.keys() - known
        if _NO_LABEL.fullmatch(label) or _PERHAPS_NO_LABEL.fullmatch(label)
    }
    others = labels.keys() - suspects
    are_numbers = all(map(INTEGER.fullmatch, others))
    marks = set()
    for label in sorted(suspects, key=labels.__getitem__):
        if label == "-1" and are_numbers and columns.class_names:
            if columns.class_numbers or len(others) == len(columns.class_names):  # No name is left for it.
                marks.add(label)
        elif not _is_on_a_scale(label, others):
            # A number among words, or a word among numbers, is no class of theirs.
            stands_out = are_numbers != bool(INTEGER.fullmatch(label))
            looks_like_a_mark = stands_out or _NO_LABEL.fullmatch(label)
            leaves_two_classes = len(others | known) >= 2
            if columns.separators or not looks_like_a_mark or not leaves_two_classes:
                raise file.error(
                    labels[label],
                    f"{label!r} could be a label, or mark a row that has none. To leave out its rows, give "
                    f"--ignore_labels={label}. To learn it, give --labels_as_written.",
                )
            marks.add(label)
    return marks


def _is_on_a_scale(label: str, others: set[str]) -> bool:
    """Returns whether a label belongs with the others, as -1 does with 1, or - with +."""
    if label == "-1":
        return others <= {"1", "+1"} or "-2" in others
    return label in ("-", "?") and not others.isdisjoint("+.!")


def name_numbers(file: DataFile, labels: Collection[str], columns: Columns) -> dict[str, str]:
    """Returns each class name, in order, under the label that stands for it."""
    names = columns.class_names
    numbers = columns.class_numbers
    if not names:
        return {}
    if not numbers:
        found = sorted(filter(INTEGER.fullmatch, labels), key=int)
        if set(found) <= set(names):
            return {name: name for name in names}
        numberings = [list(map(str, range(first, first + len(names)))) for first in (0, 1)]
        fitting = [each for each in numberings if set(found) <= set(each)]
        if len(fitting) != 1:
            raise BertsmithError(
                f"The labels of {file} are {listing(found)}, so the {len(names):,} --label_names could count "
                f"from {'0 or from 1' if fitting else 'neither 0 nor 1'}. Give each name's number with "
                "--label_numbers, or correct the names. --ignore_labels leaves out a number's rows."
            )
        numbers = fitting[0]
    if len(numbers) != len(names) or len(set(numbers)) != len(names):
        raise BertsmithError(f"--label_numbers must give each of the {len(names):,} names its own number.")
    naming = dict(zip(numbers, names, strict=True))
    logger.info(f"{file}: {listing([f'{number} is {name}' for number, name in naming.items()], 5)}.")
    return naming
