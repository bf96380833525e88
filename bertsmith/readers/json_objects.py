"""The objects in JSON Lines or in a JSON document, each of which knows its line."""

import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from bertsmith.errors import BertsmithError
from bertsmith.readers.data_file import DataFile, NumberedLines, read_lines

_STRINGS_AND_BRACES = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[{}\n]')
_VISIBLE = re.compile(r"[^\s\ufeff]")  # Files that were joined keep their byte order marks.


class JsonObject(dict[str, Any]):
    """An object of a JSON file, with the line on which it opens."""

    line: int


def json_line(fields: dict[str, Any]) -> bytes:
    """Returns a line of JSON Lines."""
    # An id may be a date. JSON can spell half of a surrogate pair, and UTF-8 cannot.
    return json.dumps(fields, ensure_ascii=False, default=str).encode(errors="backslashreplace") + b"\n"


def read_objects(
    file: DataFile, lines: NumberedLines, on_bad_line: Callable[[BertsmithError], None]
) -> Iterator[JsonObject]:
    """Yields the objects in `lines`, of which the first is not blank.

    JSON Lines is streamed, and a document is read at once.
    """
    parser = _Parser(file)
    line, first = next(lines)
    lines = itertools.chain([(line, first)], lines)
    if _opens_a_document(first.strip()):
        # Nothing after a fault in a document can be read, so that is no line to skip.
        yield from parser.objects(line, "\n".join(read_lines(file, lines)))
        return
    for line, text in lines:
        try:
            yield from parser.objects(line, text)
        except BertsmithError as error:
            on_bad_line(error)


def _opens_a_document(line: str) -> bool:
    """Returns whether a line opens an array of objects, or an object that goes on below."""
    opens_array = re.match(r"\[\s*(\{|$)", line) is not None
    opens_object = line[0] == "{" and line[-1] in "{[,:"
    return opens_array or opens_object


class _Parser:
    def __init__(self, file: DataFile) -> None:
        self._file = file
        self._lines: Iterator[int] = iter(())
        # pandas and Python write a missing value as NaN.
        self._decoder = json.JSONDecoder(
            object_hook=self._object, parse_constant=lambda _: None, strict=False
        )

    def _object(self, fields: dict[str, Any]) -> JsonObject:
        located = JsonObject(fields)
        located.line = next(self._lines)
        return located

    def objects(self, line: int, text: str) -> list[JsonObject]:
        """Returns the objects at the top of a text that begins on `line`, or in its arrays."""
        self._lines = _opening_lines(line, text) if "\n" in text else itertools.repeat(line)
        objects = []
        position = 0
        while start := _VISIBLE.search(text, position):
            try:
                value, position = self._decoder.raw_decode(text, start.start())
            except json.JSONDecodeError as error:
                problem = f"this is not valid JSON ({error.msg})."
                raise self._file.error(line + error.lineno - 1, problem) from None
            except (RecursionError, ValueError):  # Nested without end, or a number of thousands of digits.
                value = None
            items = value if isinstance(value, list) else [value]
            for each in items:
                if not isinstance(each, JsonObject):
                    problem = 'this is not an object such as {"name": "value"}, nor a list of them.'
                    raise self._file.error(line + text.count("\n", 0, start.start()), problem)
                objects.append(each)
        return objects


def _opening_lines(line: int, text: str) -> Iterator[int]:
    """Yields the line on which each object opens, in the order in which a decoder closes them."""
    opened = []
    for match in _STRINGS_AND_BRACES.finditer(text):
        line += match[0].count("\n")
        if match[0] == "{":
            opened.append(line)
        elif match[0] == "}":
            yield opened.pop()
