"""The text of HTML and XML, as a stream of lines in which "" ends a paragraph and None a document."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator

from lxml import etree

from bertsmith.errors import BertsmithError
from bertsmith.readers.data_file import DataFile, NumberedLines

_NOT_PROSE = {"head", "script", "style", "template", "noscript", "svg", "nav", "select"}
_BLOCK = re.compile(
    r"p|h[1-6r]|br|div|pre|[oud]l|li|d[dt]|t[rdh]|table|(fig)?caption|figure|blockquote|address|article|"
    r"section|aside|header|footer|main|body|form|fieldset|legend|details|summary|center"
)


@dataclasses.dataclass
class _Element:
    has_text: bool = False  # Whether it has text of its own, between its children.
    has_children: bool = False


class _Reader:
    """A target for lxml, which builds no tree, so that memory stays flat."""

    def __init__(self, *, is_xml: bool, keeps_newlines: bool = False) -> None:
        self._is_xml = is_xml
        self._keeps_newlines = keeps_newlines
        self._not_prose = {"script", "style"} if is_xml else _NOT_PROSE
        self._open = [_Element()]
        self._hidden = 0  # How many of the open elements are not prose.
        self._pieces: list[str] = []
        self._lines: list[str | None] = []

    def start(self, tag: str, attributes: object) -> None:
        if tag in self._not_prose:
            self._hidden += 1
        if tag.startswith("{http://www.mediawiki.org/"):
            raise BertsmithError(
                "A Wikipedia dump holds wiki markup. Run WikiExtractor on it, and give its output."
            )
        parent = self._open[-1]
        # XML's names say nothing. An element within running text is part of it, and any other begins anew.
        starts_paragraph = not parent.has_text if self._is_xml else _BLOCK.fullmatch(tag)
        if starts_paragraph:
            self._end_paragraph()
        parent.has_children = True
        self._open.append(_Element())

    def end(self, tag: str) -> None:
        if tag in self._not_prose:
            self._hidden -= 1
        element = self._open.pop()
        if not self._is_xml and _BLOCK.fullmatch(tag):
            self._end_paragraph()
        elif self._is_xml and len(self._open) == 2 and element.has_children and not element.has_text:
            self._end_paragraph()  # A child of the root that has parts is a record or an article.
            self._lines.append(None)

    def data(self, text: str) -> None:
        if not self._hidden:
            self._open[-1].has_text |= bool(text.strip())
            self._pieces.append(text if self._keeps_newlines else text.replace("\n", " "))

    def close(self) -> None:
        self._end_paragraph()

    def _end_paragraph(self) -> None:
        text = "".join(self._pieces).strip()
        if text:
            self._lines += [*text.split("\n"), ""]
        self._pieces = []

    def read(self, lines: Iterable[str]) -> Iterator[str | None]:
        kind = etree.XMLParser if self._is_xml else etree.HTMLParser
        parser = kind(target=self, encoding="utf-8", huge_tree=not self._is_xml)  # The lines are decoded.
        for line in lines:
            parser.feed(line.encode() + b"\n")
            yield from self._lines
            self._lines.clear()
        parser.close()
        yield from self._lines


def page_lines(file: DataFile, lines: NumberedLines, *, is_xml: bool) -> Iterator[str | None]:
    """Yields the text of an HTML or XML file, whose first line is not blank."""
    number, first = next(lines)
    try:
        yield from _Reader(is_xml=is_xml).read(itertools.chain([first.lstrip()], (line for _, line in lines)))
    except etree.XMLSyntaxError as error:
        raise file.error(
            number - 1 + (error.lineno or 1),
            f"this is not well-formed XML ({error.msg}). Mend it, or pass the lenient --input_format=html.",
        ) from None


def without_markup(lines: Iterable[str | None]) -> Iterator[str | None]:
    """Yields the lines of documents that are text with some HTML in it, without the HTML."""
    for is_end, document in itertools.groupby(lines, lambda line: line is None):
        if is_end:
            yield None
        else:
            yield from _Reader(is_xml=False, keeps_newlines=True).read(map(str, document))
