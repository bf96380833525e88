"""The forms in which Wikipedia's text comes: WikiExtractor's two, and the WikiText data sets.

Each is read as a stream of lines, in which "" ends a paragraph and None a document.
"""

import html
import re
from collections.abc import Iterable, Iterator
from typing import Any

from bertsmith.readers.data_file import DataFile, NumberedLines

_WIKITEXT_HEADING = re.compile(r"((?:= )+)[^=].*?(?: =)+")
_XML_ESCAPE = re.compile(r"&(?:amp|lt|gt|quot);")


def is_extracted(record: dict[str, Any]) -> bool:
    """Returns whether WikiExtractor wrote a record. Other dumps have the same fields, but no escapes."""
    return "title" in record and "?curid=" in str(record.get("url"))


def article_lines(title: str, lines: Iterable[str]) -> Iterator[str]:
    """Yields an article of WikiExtractor's, without its escapes or the title that may stand first."""
    for index, line in enumerate(map(str.strip, lines)):
        is_title = index == 0 and html.unescape(line) == html.unescape(title)
        if line and not is_title:
            yield _XML_ESCAPE.sub(lambda escape: html.unescape(escape[0]), line)
            yield ""  # It never wraps a paragraph.


def articles(file: DataFile, lines: NumberedLines) -> Iterator[Iterator[str]]:
    """Yields the `article_lines` of each <doc>. One must be read to its end before the next."""

    def body(opened_at: int) -> Iterator[str]:
        for _, line in lines:
            if line.strip() == "</doc>":
                return
            if line.lstrip().startswith("<doc "):
                break
            yield line
        raise file.error(
            opened_at,
            "this <doc> has no </doc>, so the file is cut off. Extract it again, or add the missing line.",
        )

    for number, line in lines:
        if line.lstrip().startswith("<doc "):
            named = re.search(r' title="(.*)"', line)
            yield article_lines(named[1] if named else "", body(number))
        elif line.strip():
            raise file.error(
                number,
                "this text is outside <doc> and </doc>. "
                "If WikiExtractor did not write the file, pass --input_format=text.",
            )


def wikitext_lines(lines: Iterable[str]) -> Iterator[str | None]:
    """Yields WikiText without headings and <unk>, and joins what it cut at a hyphen or inside a number."""
    follows_gap = True
    for line in map(str.strip, lines):
        heading = _WIKITEXT_HEADING.fullmatch(line) if follows_gap else None
        if heading:
            is_title = heading[1] == "= "
            yield None if is_title else ""
        elif line:
            yield re.sub(r" @([-.,])@ ", r"\1", line.replace("<unk>", ""))
            yield ""
        follows_gap = not line or bool(heading)
    yield None
