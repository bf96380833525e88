"""What the tasks' readers share: a file's lines, and JSON whose objects know their line."""

import dataclasses
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from bertsmith.errors import BertsmithError
from bertsmith.text import corpus

_STRINGS_AND_BRACES = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[{}\n]')
_VISIBLE = re.compile(r"\S")


@dataclasses.dataclass(frozen=True)
class DataFile:
    path: str
    encoding: str | None = None

    def __str__(self) -> str:
        return corpus.name_of(self.path)

    def lines(self) -> list[str]:
        try:
            batches = list(corpus.read_lines(self.path, encoding=self.encoding or "utf-8"))
        except BertsmithError as error:  # These commands have no such flag.
            raise BertsmithError(str(error).replace(", or pass --on_bad_bytes=replace", "")) from None
        return list(itertools.chain.from_iterable(batches))

    def about(self, line: int, problem: str) -> str:
        return f"{self}, line {line}: {problem}"

    def error(self, line: int, problem: str) -> BertsmithError:
        return BertsmithError(self.about(line, problem))


class JsonObject(dict[str, Any]):
    line: int


def json_objects(file: DataFile, text: str) -> list[JsonObject]:
    """The objects in JSON Lines or in one array, or a file's only object."""
    first_lines = _first_lines(text)

    def located(fields: dict[str, Any]) -> JsonObject:
        found = JsonObject(fields)
        found.line = next(first_lines)
        return found

    decoder, objects, position = json.JSONDecoder(object_hook=located, strict=False), [], 0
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


def _first_lines(text: str) -> Iterator[int]:
    """The line on which each object opens, in the order in which they close, as a decoder meets them."""
    line, opened = 1, []
    for match in _STRINGS_AND_BRACES.finditer(text):
        line += match[0].count("\n")
        if match[0] == "{":
            opened.append(line)
        elif match[0] == "}":
            yield opened.pop()
