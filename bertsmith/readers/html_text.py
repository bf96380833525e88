"""The text of HTML, as a stream of lines in which "" ends a paragraph and None a document.

The parser follows the HTML standard, so it finds the same body in a page as a browser does.
"""

import itertools
import re
from collections.abc import Iterable, Iterator

from lxml.html import defs
from selectolax.lexbor import LexborHTMLParser

# Each of these elements begins and ends a paragraph.
BLOCKS = (
    *("p", "h1", "h2", "h3", "h4", "h5", "h6", "hr", "br", "div", "pre", "blockquote", "address", "center"),
    *("ol", "ul", "dl", "li", "dd", "dt", "table", "tr", "td", "th", "caption", "figure", "figcaption"),
    *("article", "section", "aside", "header", "footer", "main", "form", "fieldset", "legend"),
    *("details", "summary"),
)
_NOT_PROSE = [
    *("title", "script", "style", "template", "noscript", "svg", "nav", "select"),
    *("iframe", "noembed", "noframes"),
]
_PARAGRAPH_SEPARATOR = "\u2029"
_HIDING = "|".join([*_NOT_PROSE, "textarea"])
# XHTML closes an empty element in its own tag. To HTML, one of these would then hold the rest of the page.
_CLOSED_AS_IN_XHTML = re.compile(rf"<({_HIDING})(\s[^<>]*)?/>", re.IGNORECASE)
# The parser runs no scripts, so it would take this text out of the head and show it.
_NOSCRIPT_TEXT = re.compile(r"<noscript\b[^<>]*>[^<]*", re.IGNORECASE)
# Text may hold a part of a page, with cells that have no table, and may mention a tag that it never closes.
_CELL = re.compile(r"</?t[rdh]\b", re.IGNORECASE)
_OPENING = re.compile(rf"<({_HIDING})\b[^<>]*>", re.IGNORECASE)
_ELEMENTS = {*defs.tags, *BLOCKS, *_NOT_PROSE}
_OPENING_OF_ANY_NAME = re.compile(r"<([a-zA-Z][^\s/<>]*)(?=([^<>]*>)?)")
_CLOSED_NAME = re.compile(r"</([^\s/<>]+)")
# This is Markdown's `code`. A backtick that stands for an apostrophe or opens a quotation does not match.
_CODE_SPAN = re.compile(r"(?<![\w`])`(?=\S)[^`\n]+(?<=\S)`(?![\w`])")
_LINES_PARSED_AT_ONCE = 100_000  # A file of text without blank lines is one document, of any size.


def page_lines(page: str) -> Iterator[str | None]:
    """Yields the text of a page. A line break in its source is only a space."""
    for paragraph in _paragraphs(page):
        yield paragraph.replace("\n", " ")
        yield ""
    yield None


def without_markup(lines: Iterable[str | None]) -> Iterator[str | None]:
    """Yields the lines of documents that are text with some HTML in it, without the HTML."""
    for is_end, document in itertools.groupby(lines, lambda line: line is None):
        if is_end:
            yield None
            continue
        texts = map(str, document)
        while some_lines := list(itertools.islice(texts, _LINES_PARSED_AT_ONCE)):
            for paragraph in _paragraphs(_as_whole_page("\n".join(some_lines))):
                yield from paragraph.split("\n")
                yield ""


def _as_whole_page(text: str) -> str:
    """Returns text with tags in a form of which the parser loses no prose."""
    text = _with_false_tags_escaped(text)
    lower_case = text.lower()

    def unless_unclosed(tag: re.Match[str]) -> str:
        name = tag[1].lower()
        is_code = name in ("script", "style")
        return tag[0] if is_code or lower_case.rfind(f"</{name}") > tag.start() else ""

    return _CELL.sub(rf"{_PARAGRAPH_SEPARATOR}\g<0>", _OPENING.sub(unless_unclosed, text))


def _with_false_tags_escaped(text: str) -> str:
    """Escapes the brackets that are part of the text, as in Vec<T>, in `<b>` and around an address.

    A name that HTML does not have counts as a tag only if it has attributes or is closed.
    """
    text = _CODE_SPAN.sub(lambda span: span[0].replace("<", "&lt;"), text)
    tag_names = _ELEMENTS.union(_CLOSED_NAME.findall(text.lower()))

    def unless_tag(opening: re.Match[str]) -> str:
        name = opening[1]
        rest = opening[2] or ""
        is_address = rest.startswith("//")
        has_syntax_of_tag = ("=" in rest or rest.endswith("/>")) and not is_address
        return opening[0] if name.lower() in tag_names or has_syntax_of_tag else f"&lt;{name}"

    return _OPENING_OF_ANY_NAME.sub(unless_tag, text)


def _paragraphs(html: str) -> list[str]:
    tree = LexborHTMLParser(_NOSCRIPT_TEXT.sub("<noscript>", _CLOSED_AS_IN_XHTML.sub("", html)))
    if tree.body is None:  # A page of frames has none.
        return []
    tree.strip_tags(_NOT_PROSE)
    for block in tree.css(",".join(BLOCKS)):
        block.insert_before(_PARAGRAPH_SEPARATOR)
        block.insert_after(_PARAGRAPH_SEPARATOR)
    paragraphs = map(str.strip, tree.body.text().split(_PARAGRAPH_SEPARATOR))
    return [paragraph for paragraph in paragraphs if paragraph]
