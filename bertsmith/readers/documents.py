"""Reads documents from raw files: plain text, HTML, XML, JSON Lines, tables, tagging files and Wikipedia."""

import collections
import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from bertsmith.data.corpus_files import CorpusOptions
from bertsmith.errors import BertsmithError
from bertsmith.files import kinds
from bertsmith.options import CommaList, option
from bertsmith.readers import conll, delimited, html_text, wikipedia, xml_text
from bertsmith.readers.data_file import DataFile, NumberedLines, peek_lines, read_lines, skip_blank_lines
from bertsmith.readers.rows import BadRows, open_rows
from bertsmith.readers.text_fields import TextFields
from bertsmith.text import sentences

MAX_PART_CHARACTERS = 1_000_000
DEFAULT_TEXT_COLUMN = "text"

# Each format is read as a stream of lines, in which "" is a blank line and None is a document's end.
Lines = Iterator[str | None]

_LINES_THAT_DECIDE = 5
# These are terminal colours, and invisible characters that would otherwise pass for a sentence.
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")
_MARKUP = re.compile(r"<(?:/[a-zA-Z][\w:-]*|br ?/?)>")
# An entity that is left in XML's text was escaped twice, so that text is HTML.
_MARKUP_OR_ENTITY = re.compile(rf"{_MARKUP.pattern}|&(?:#\d+|amp|quot|lt|gt);")
_CHARACTERS_PER_TAG = 2000  # A file with fewer has too many tags to be prose.

_WHAT_IS_READ = (
    "bertsmith reads plain text, HTML, XML, JSON Lines, CSV, TSV, Parquet, CoNLL and Wikipedia's text."
)
_REFUSALS = {
    "crawl": "is a crawl with its headers. Turn it into JSON Lines with a tool such as datatrove.",
    "subtitles": f"has subtitles with their time codes. {_WHAT_IS_READ}",
    "unknown": f"is of no kind that is known to be prose. {_WHAT_IS_READ} If it is plain text, pass "
    "--input_format=text.",
}
# In a file's bytes, a document ends where one of these matches ends.
_BLANK_LINE = re.compile(rb"\n[ \t\r]*\n")
_LINE_END = re.compile(rb"\n")
_BEFORE_AN_OBJECT = re.compile(rb"\n(?=\{[^\n]*\}\r?\n)")


@dataclasses.dataclass(frozen=True, kw_only=True)
class DocumentOptions(CorpusOptions):
    input_format: Literal[
        "auto", "text", "html", "xml", "jsonl", "csv", "tsv", "parquet", "conll", "wikiextractor", "wikitext"
    ] = option("auto", "The format of the input. With auto, each file's name and first line decide.")
    text_column: CommaList | None = option(
        None,
        "The column or field that holds the text, or a comma list of them; text if not given. Dots lead into "
        "objects. For xml, the elements that hold the text. For conll, the number of the column of words.",
    )
    column_names: CommaList | None = option(None, "A comma list of names, for a table without a header.")
    document_boundary: Literal["blank_line", "file", "line"] = option(
        "blank_line",
        "What ends a document, besides the end of a file. In formats that have records or articles, "
        "the end of one takes the place of the blank line. "
        "A Markdown or reStructuredText file is one article.",
    )
    hard_wrapped: bool | None = option(
        None, "Whether to join lines up to the next blank one. By default this is guessed from their lengths."
    )
    remove_markup: bool | None = option(
        None,
        "Whether to take HTML tags out of text and records. By default that is done for html files, "
        "and any other that is full of tags is refused.",
    )
    skip_bad_lines: bool = option(False, "Count and skip the records and rows that cannot be used.")

    @property
    def chosen_column(self) -> str:
        return self.text_column or DEFAULT_TEXT_COLUMN

    @property
    def xml_elements(self) -> list[str]:
        """Returns the names of the chosen elements, without a namespace's prefix."""
        names = self.text_column.split(",") if self.text_column else []
        return [name.strip().rpartition(":")[2] for name in names]


class Part(NamedTuple):
    """A document, or about a megabyte of a longer one."""

    paragraphs: list[str]
    starts_document: bool
    is_split: bool  # Whether each paragraph is known to be one sentence.


class DocumentReader:
    """Reads the files of one corpus, and counts what it meets in them."""

    def __init__(self, options: DocumentOptions) -> None:
        self._options = options
        header = options.column_names.split(",") if options.column_names else ()
        self._fields = TextFields(options.chosen_column, header)
        self.bad_rows = BadRows(options.skip_bad_lines, json_hint="For plain text, pass --input_format=text.")
        self.formats: set[str] = set()  # Those of the files that had text, as --input_format names them.
        self.empty_records = 0
        self.xml_characters: collections.Counter[str] = collections.Counter()  # These are by element.

    def open(self, path: str) -> DataFile:
        return DataFile(path, self._options.input_encoding, self._options.on_bad_bytes)

    def read(self, file: DataFile) -> Iterator[Part]:
        """Yields the documents of a file or of a range of it, with long ones in parts."""
        options = self._options
        first_lines, numbered = self._begin(file)
        if file.start:
            first_lines, _ = self._begin(self.open(file.path))
        kind = self._kind_to_read(file, first_lines)
        if kind is None:
            return

        lines = self._lines(file, kind, numbered)
        if options.remove_markup and kind != "html":
            lines = html_text.without_markup(lines)
        parts = self._parts(lines, is_split=kind == "conll")
        if options.remove_markup is None and kind != "html" and not file.start:
            parts = _refusing_markup(file, parts, _MARKUP_OR_ENTITY if kind == "xml" else _MARKUP)
        for part in parts:
            self.formats.add("tsv" if kind == "csv" and options.input_format == "tsv" else kind)
            yield part

    def kind_of(self, path: str) -> kinds.Kind | None:
        """Returns a file's kind, or None if it is empty. It refuses a kind that is not read."""
        file = self.open(path)
        first_lines, _ = self._begin(file)
        return self._kind_to_read(file, first_lines)

    def document_end(self, path: str) -> re.Pattern[bytes] | None:
        """Returns what shows, anywhere in a file, that a document ends. Few kinds have such a mark."""
        file = self.open(path)
        first_lines, _ = self._begin(file)
        kind = self._kind_to_read(file, first_lines)
        boundary = self._options.document_boundary
        if boundary == "file":
            return None
        if kind == "text" and not self._is_article(file):
            # An element may span lines, but never documents.
            return _LINE_END if boundary == "line" and not self._options.remove_markup else _BLANK_LINE
        if kind == "jsonl":
            has_object_a_line = first_lines[0].startswith("{") and first_lines[0].endswith("}")
            may_be_wikitext = '" = ' in "".join(first_lines[:2])
            return _BEFORE_AN_OBJECT if has_object_a_line and not may_be_wikitext else None
        return None

    def _is_parquet(self, file: DataFile) -> bool:
        return self._options.input_format == "parquet" or file.is_parquet

    def _is_article(self, file: DataFile) -> bool:
        return (
            self._options.input_format == "auto" and kinds.extension_of(file.path) in kinds.NAMES_OF_ARTICLES
        )

    def _begin(self, file: DataFile) -> tuple[list[str], NumberedLines]:
        """Returns a file's first lines, and all of its lines from the first that has text."""
        numbered = iter(()) if self._is_parquet(file) else skip_blank_lines(file.numbered_lines())
        return peek_lines(numbered, _LINES_THAT_DECIDE)

    def _kind_to_read(self, file: DataFile, first_lines: list[str]) -> kinds.Kind | None:
        """Returns the kind that the flags ask for, or else the file's own. An empty file has none."""
        options = self._options
        if self._is_parquet(file):
            return "parquet"
        if not first_lines:
            return None
        if options.input_format == "tsv":
            return "csv"  # The header shows the separator.
        if options.input_format != "auto":
            return options.input_format
        kind = kinds.decide_kind(
            file.path,
            first_lines,
            kinds.DOCUMENTS,
            is_table=bool(options.column_names),
            header_names=lambda line: delimited.header_names(line, self._fields.known_names),
        )
        if kind in _REFUSALS:
            raise BertsmithError(
                f"{file} {_REFUSALS[kind]} To leave it out, give --input_file a narrower glob."
            )
        if kind == "html" and options.remove_markup is False:
            return "text"
        return kind

    def _lines(self, file: DataFile, kind: kinds.Kind, numbered: NumberedLines) -> Lines:
        if kind == "html":
            return html_text.page_lines("\n".join(read_lines(file, numbered)))
        if kind == "xml":
            return xml_text.element_lines(file, numbered, self._options.xml_elements, self.xml_characters)
        if kind in ("jsonl", "csv", "parquet"):
            return self._table_lines(file, kind, numbered)
        if kind == "conll":
            return self._conll_lines(file, numbered)
        if kind == "wikiextractor":
            return self._document_lines(wikipedia.articles(file, numbered))
        if kind == "wikitext":
            return wikipedia.wikitext_lines(line for _, line in numbered)
        if self._is_article(file):
            return (line for _, line in numbered)
        return (line if line.strip() else None for _, line in numbered)

    def _conll_lines(self, file: DataFile, numbered: NumberedLines) -> Lines:
        column = self._options.chosen_column
        words = conll.Column("--text_column", None if column == DEFAULT_TEXT_COLUMN else column)
        for sentence in conll.read_conll(file, numbered, words):
            if sentence.starts_document:
                yield None
            yield conll.spell(sentence.words)

    def _table_lines(self, file: DataFile, kind: kinds.Kind, numbered: NumberedLines) -> Lines:
        found = open_rows(file, numbered, self._fields, self.bad_rows, kind=kind, is_held=False)
        if not found:
            return iter(())
        # As a data set, WikiText has a row for each line, and begins with an empty one.
        first_rows = list(itertools.islice(found.rows, 2))
        has_title = any(row.texts and kinds.WIKITEXT_TITLE.match(row.texts[0]) for row in first_rows)
        documents = (row.texts for row in itertools.chain(first_rows, found.rows))
        if (has_title and not file.start) or self._options.input_format == "wikitext":
            return wikipedia.wikitext_lines(itertools.chain.from_iterable(documents))
        return self._document_lines(documents)

    def _document_lines(self, documents: Iterable[Iterable[str]]) -> Lines:
        """Yields the lines of each document and then its end, and counts the documents without text."""
        for document in documents:
            has_text = False
            for line in document:
                has_text = has_text or bool(line.strip())
                yield line
            if not has_text:
                self.empty_records += 1
            yield None

    def _parts(self, lines: Lines, *, is_split: bool) -> Iterator[Part]:
        """Groups lines into paragraphs, and those into parts."""
        boundary = self._options.document_boundary
        block: list[str] = []  # The lines since the last blank one.
        paragraphs: list[str] = []
        characters = 0
        starts_document = True
        for line in itertools.chain(lines, [None]):
            text = _tidy(line) if line else ""
            if text:
                block.append(text)
                characters += len(text)
            ends_document = boundary == "line" or (line is None and boundary != "file")
            ends_part = ends_document or characters >= MAX_PART_CHARACTERS
            if block and (ends_part or not text):
                paragraphs += block if is_split else sentences.paragraphs(block, self._options.hard_wrapped)
                block = []
            if paragraphs and ends_part:
                yield Part(paragraphs, starts_document, is_split)
                paragraphs = []
                characters = 0
                starts_document = False
            if ends_document:
                starts_document = True
        if paragraphs:
            yield Part(paragraphs, starts_document, is_split)


def _refusing_markup(file: DataFile, parts: Iterator[Part], markup: re.Pattern[str]) -> Iterator[Part]:
    """Returns the same parts, unless the first megabyte is full of tags.

    Tags among prose may be a page's remains, or what the text is about. Only the user knows which.
    """
    first_parts = []
    characters = 0
    tags = []
    for part in parts:
        first_parts.append(part)
        text = "".join(part.paragraphs)
        tags += markup.findall(text)
        characters += len(text)
        if characters >= MAX_PART_CHARACTERS:
            break
    if len(tags) * _CHARACTERS_PER_TAG > characters:
        raise BertsmithError(
            f"There is markup, such as {tags[0]}, among the prose of {file}. Pass --remove_markup to take it "
            "out, or --remove_markup=false if it is part of the text."
        )
    return itertools.chain(first_parts, parts)


def _tidy(line: str) -> str:
    """Returns a line without invisible characters, and with single spaces between its words."""
    line = unicodedata.normalize("NFC", line)  # A tokenizer that keeps accents would tell the forms apart.
    if not line.isprintable():
        return " ".join(_INVISIBLE.sub("", line).split())
    # The space is the only whitespace of a printable line.
    return " ".join(line.split()) if "  " in line else line.strip()
