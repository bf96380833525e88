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
    line: int


def json_line(fields: dict[str, Any]) -> bytes:
    # An id may be a date. JSON can spell half of a surrogate pair, and UTF-8 cannot.
    return json.dumps(fields, ensure_ascii=False, default=str).encode(errors="backslashreplace") + b"\n"


def read_objects(
    file: DataFile, lines: NumberedLines, on_bad_line: Callable[[BertsmithError], None]
) -> Iterator[JsonObject]:
    """Takes lines from the first that is not blank. JSON Lines is streamed, and a document read at once."""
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
    """Whether it opens an array of objects, or an object that goes on below."""
    return bool(re.match(r"\[\s*(\{|$)", line)) or (line[0] == "{" and line[-1] in "{[,:")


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
        """Those at the top of a text that begins on `line`, or in its arrays."""
        self._lines = _opening_lines(line, text) if "\n" in text else itertools.repeat(line)
        objects, position = [], 0
        while start := _VISIBLE.search(text, position):
            try:
                value, position = self._decoder.raw_decode(text, start.start())
            except json.JSONDecodeError as error:
                problem = f"this is not valid JSON ({error.msg})."
                raise self._file.error(line + error.lineno - 1, problem) from None
            except (RecursionError, ValueError):  # Nested without end, or a number of thousands of digits.
                value = None
            for each in value if isinstance(value, list) else [value]:
                if not isinstance(each, JsonObject):
                    problem = 'this is not an object such as {"name": "value"}, nor a list of them.'
                    raise self._file.error(line + text.count("\n", 0, start.start()), problem)
                objects.append(each)
        return objects


def _opening_lines(line: int, text: str) -> Iterator[int]:
    """The line on which each object opens, in the order in which they close, as a decoder meets them."""
    opened = []
    for match in _STRINGS_AND_BRACES.finditer(text):
        line += match[0].count("\n")
        if match[0] == "{":
            opened.append(line)
        elif match[0] == "}":
            yield opened.pop()
