"""The text of chosen elements of XML, as a stream of lines in which "" ends a paragraph and None a document.

XML does not say which elements are prose, so the user names them. A document ends where a record repeats.
That is an element around the chosen ones, as a feed's item is, or a chosen child of the root.
"""

import collections
import dataclasses
import html
import html.entities
import itertools
import re
from collections.abc import Collection, Iterator, Mapping

from lxml import etree

from bertsmith.errors import BertsmithError
from bertsmith.readers import html_text
from bertsmith.readers.data_file import DataFile, NumberedLines

# These may begin or end inside a word. Any other element keeps the words on its two sides apart.
_INLINE = {
    *("a", "b", "i", "u", "em", "strong", "sub", "sup", "span", "code", "small", "italic", "bold", "sc"),
    *("underline", "monospace", "emphasis", "hi", "ref", "xref", "link", "ext-link", "pb"),
}
_RUNNING_TEXT = {"p", "para", "s", "seg", "sentence", "l"}
_BLOCKS = {*html_text.BLOCKS, *_RUNNING_TEXT, "item", "list-item", "sec", "row", "cell"}
_HEADINGS = {"title", "head"}  # Within running text, such an element names a work.
_NOT_PROSE = {"script", "style"}
_ENTITY = re.compile(r"&(?!(?:amp|lt|gt|quot|apos);)(\w+;)")
_LINES_SAMPLED = 10_000
_ELEMENTS_LISTED = 6


@dataclasses.dataclass
class _Element:
    name: str
    place: str  # This is its parent's name and its own, as in "Abstract/AbstractText".
    is_paragraph: bool = False
    is_inline: bool = False
    holds_chosen: bool = False
    records: set[str] = dataclasses.field(default_factory=set)  # These name its children that were records.


class _Target:
    """A target for lxml, which builds no tree, so that memory stays flat."""

    def __init__(self, chosen: Collection[str], characters: collections.Counter[str]) -> None:
        self._chosen = chosen
        self._characters = characters
        self._open = [_Element("", "")]  # The first stands for the file, and the second is the root.
        self._open_names: collections.Counter[str] = collections.Counter()
        self._pieces: list[str] = []
        self._is_between_words = False
        self.lines: list[str | None] = []

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        name = tag.rpartition("}")[2]  # A namespace stands in front, in braces.
        if name == "mediawiki":
            raise BertsmithError(
                "A Wikipedia dump holds wiki markup. Run WikiExtractor on it, and give its output."
            )
        parent = self._open[-1]
        element = _Element(name, place=f"{parent.name}/{name}")
        self._characters[element.place] += 0  # The element occurs, even if it has no text of its own.
        if name in parent.records:
            self.lines.append(None)
        if name in _HEADINGS:
            element.is_paragraph = not self._is_within(_RUNNING_TEXT)
        else:
            element.is_paragraph = name in self._chosen or name in _BLOCKS
        element.is_inline = name in _INLINE or attributes.get("break") == "no"  # TEI hyphenates so.
        self._mark_edge(element)
        self._open.append(element)
        self._open_names[name] += 1

    def end(self, tag: str) -> None:
        element = self._open.pop()
        self._open_names[element.name] -= 1
        self._mark_edge(element)
        is_chosen = element.name in self._chosen
        if self._is_within(self._chosen) or not (is_chosen or element.holds_chosen):
            return
        parent = self._open[-1]
        parent.holds_chosen = True
        is_child_of_root = len(self._open) == 2
        if not is_chosen or (is_child_of_root and element.name not in _RUNNING_TEXT):
            parent.records.add(element.name)

    def data(self, text: str) -> None:
        self._characters[self._open[-1].place] += len(text.strip())
        if not text or not self._is_within(self._chosen) or self._is_within(_NOT_PROSE):
            return
        if self._is_between_words and self._pieces and text[0].isalnum():
            last_character = self._pieces[-1][-1]
            if last_character.isalnum() or last_character in ".,;:!?":
                self._pieces.append(" ")
        self._is_between_words = False
        self._pieces.append(text.replace("\n", " "))

    def close(self) -> None:
        self.lines.append(None)

    def _is_within(self, names: Collection[str]) -> bool:
        return any(self._open_names[name] for name in names)

    def _mark_edge(self, element: _Element) -> None:
        """Marks the beginning or the end of an element in the text."""
        if element.is_paragraph:
            text = "".join(self._pieces).strip()
            if text:
                self.lines += [text, ""]
            self._pieces = []
        elif not element.is_inline:
            self._is_between_words = True


def _spell_out(entity: re.Match[str]) -> str:
    """Returns the character of an entity that HTML knows. The DTD that declares it is never read."""
    return html.escape(html.entities.html5[entity[1]]) if entity[1] in html.entities.html5 else entity[0]


def element_lines(
    file: DataFile, lines: NumberedLines, chosen: Collection[str], characters: collections.Counter[str]
) -> Iterator[str | None]:
    """Yields the text of the chosen elements of a file, whose first line is not blank.

    It adds the characters that each element holds itself to `characters`, under "parent/name".
    """
    target = _Target(chosen, characters)
    parser = etree.XMLParser(target=target, encoding="utf-8")  # The lines have been decoded.
    first_number, first = next(lines)
    texts = itertools.chain([first.lstrip()], (line for _, line in lines))
    try:
        for count, line in enumerate(texts):
            parser.feed(_ENTITY.sub(_spell_out, line).encode() + b"\n")
            yield from target.lines
            target.lines.clear()
            if not chosen and count > _LINES_SAMPLED:
                break
        else:
            parser.close()
    except etree.XMLSyntaxError as error:
        raise file.error(
            first_number - 1 + (error.lineno or 1),
            f"this is not well-formed XML ({error.msg}). Mend it, or pass --input_format=text if it is text.",
        ) from None
    for entry in parser.feed_error_log:
        if entry.type_name == "WAR_UNDECLARED_ENTITY":
            problem = (
                f"{entry.message}, so its text is not known. Expand it with `xmllint --loaddtd --noent`."
            )
            raise file.error(first_number - 1 + entry.line, problem)
    if not chosen:
        raise BertsmithError(
            f"{file} is XML, which does not say what is prose. Name those elements with --text_column. "
            f"{describe_elements(characters)} To leave the file out, give --input_file a narrower glob."
        )
    yield from target.lines


def missing_elements(chosen: Collection[str], characters: collections.Counter[str]) -> list[str]:
    present = {place.rpartition("/")[2] for place in characters}
    return [name for name in chosen if name not in present]


def describe_elements(characters: collections.Counter[str]) -> str:
    shares = []
    for place, count in characters.most_common(_ELEMENTS_LISTED):
        parent, _, name = place.rpartition("/")
        if count:
            shares.append(f"{name}{f' in {parent}' if parent else ''} ({count / characters.total():.0%})")
    return f"These hold the most text: {', '.join(shares) or 'none'}."
