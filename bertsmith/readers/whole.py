"""Reads a file whole, within limits, and JSON so that each object knows its line."""

import json
import re
from collections.abc import Iterator
from typing import Any

from bertsmith.errors import BertsmithError
from bertsmith.readers.data_file import DataFile

MAX_LINES, MAX_CHARACTERS = 20_000_000, 2_000_000_000
_MAX_LINE_CHARACTERS = 128_000_000  # SQuAD is one line of 42 MB.

_STRINGS_AND_BRACES = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[{}\n]')
_VISIBLE = re.compile(r"[^\s\ufeff]")


def read_lines(file: DataFile) -> list[str]:
    lines, characters = [], 0
    for batch in file.batches(_MAX_LINE_CHARACTERS):
        lines += batch
        characters += sum(map(len, batch))
        if len(lines) > MAX_LINES or characters > MAX_CHARACTERS:
            raise BertsmithError(
                f"{file} is over the limit of {MAX_LINES:,} lines or {MAX_CHARACTERS:,} characters for a "
                "file that is held in memory. Split it, or take a sample."
            )
    return lines


class JsonObject(dict[str, Any]):
    def __init__(self, fields: dict[str, Any], line: int) -> None:
        super().__init__(fields)
        self.line = line


def json_objects(file: DataFile, lines: list[str]) -> list[JsonObject]:
    """The objects in JSON Lines or in one array, or a file's only object. NaN is read as null."""
    text = "\n".join(lines)
    first_lines = _first_lines(text)
    decoder = json.JSONDecoder(
        object_hook=lambda fields: JsonObject(fields, next(first_lines)),
        parse_constant=lambda _: None,
        strict=False,
    )
    objects, position = [], 0
    while start := _VISIBLE.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise file.error(error.lineno, f"this is not valid JSON ({error.msg}).") from None
        except (RecursionError, ValueError):  # Nested without end, or a number of thousands of digits.
            value = None
        values = value if isinstance(value, list) else [value]
        if not all(isinstance(each, JsonObject) for each in values):
            line = text.count("\n", 0, start.start()) + 1
            raise file.error(line, 'this is not an object such as {"name": "value"}, nor a list of them.')
        objects += values
    return objects


def located(value: Any, line: int) -> Any:
    """A row of Parquet, as if it were JSON on that line."""
    if isinstance(value, dict):
        return JsonObject({name: located(each, line) for name, each in value.items()}, line)
    return [located(each, line) for each in value] if isinstance(value, list) else value


def _first_lines(text: str) -> Iterator[int]:
    """The line on which each object opens, in the order in which they close, as a decoder meets them."""
    line, opened = 1, []
    for match in _STRINGS_AND_BRACES.finditer(text):
        line += match[0].count("\n")
        if match[0] == "{":
            opened.append(line)
        elif match[0] == "}":
            yield opened.pop()
