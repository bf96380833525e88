"""Documents out of raw files: plain text, HTML, XML, JSON Lines, tables, tagging files and Wikipedia."""

import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from bertsmith.errors import BertsmithError
from bertsmith.options import CommaList, option
from bertsmith.readers import conll, corpus, file_types, markup, tables, wikipedia
from bertsmith.readers.data_file import DataFile, NumberedLines
from bertsmith.readers.fields import FieldReader
from bertsmith.text import sentences

MAX_PART_CHARACTERS = 1_000_000

# Each format is read as a stream of lines, in which "" is a blank line and None is a document's end.
Lines = Iterator[str | None]

# Terminal colours, and invisible characters that would otherwise pass for a sentence.
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")
_MARKUP = re.compile(r"<(?:/[a-zA-Z][\w:-]*|br ?/?)>")
_CHARACTERS_PER_TAG = 2000  # In a file that has too many tags to be prose.


@dataclasses.dataclass(frozen=True, kw_only=True)
class DocumentOptions(corpus.CorpusOptions):
    input_format: Literal[
        "auto", "text", "html", "xml", "jsonl", "csv", "tsv", "parquet", "conll", "wikiextractor", "wikitext"
    ] = option("auto", "The format of the input. With auto, each file's name and first line decide.")
    text_column: CommaList | None = option(
        None,
        "The column or field that holds the text, or a comma list of them; text if not given. Dots lead into "
        "objects. For conll, the number of the column of words.",
    )
    text_field: CommaList | None = option(None, "Another name for --text_column.")
    column_names: CommaList | None = option(None, "A comma list of names, for a table without a header.")
    document_boundary: Literal["blank_line", "file", "line"] = option(
        "blank_line",
        "What ends a document, besides the end of a file. In formats that have records or articles, "
        "the end of one takes the place of the blank line.",
    )
    hard_wrapped: bool | None = option(
        None, "Whether to join lines up to the next blank one. By default this is guessed from their lengths."
    )
    remove_markup: bool | None = option(
        None,
        "Whether to take HTML tags out of text and records. By default that is done for html and xml files, "
        "and any other that is full of tags is refused.",
    )
    skip_bad_lines: bool = option(False, "Count and skip the records and rows that cannot be used.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.text_column and self.text_field and self.text_column != self.text_field:
            raise BertsmithError("--text_field is another name for --text_column. Give only one of them.")

    @property
    def chosen_column(self) -> str:
        return self.text_column or self.text_field or "text"


class Part(NamedTuple):
    """A document, or about a megabyte of a longer one."""

    paragraphs: list[str]
    starts_document: bool
    is_split: bool  # Whether each paragraph is known to be one sentence.


class DocumentReader:
    def __init__(self, options: DocumentOptions) -> None:
        self._options = options
        self.fields = FieldReader(options.chosen_column, skip_bad_lines=options.skip_bad_lines)
        self.formats: set[str] = set()
        self.empty_records = 0

    def read(self, path: str) -> Iterator[Part]:
        file = DataFile(path, self._options.input_encoding, self._options.on_bad_bytes)
        kind, lines = self._open(file)
        is_page = kind in ("html", "xml")
        if self._options.remove_markup and not is_page:
            lines = markup.without_markup(lines)
        parts = self._parts(lines, is_split=kind == "conll")
        if self._options.remove_markup is None and not is_page:
            parts = _refusing_markup(file, parts)
        for part in parts:
            self.formats.add(kind)
            yield part

    def _parts(self, lines: Lines, is_split: bool) -> Iterator[Part]:
        options = self._options
        every_line, whole_file = options.document_boundary == "line", options.document_boundary == "file"
        block: list[str] = []
        paragraphs: list[str] = []
        size, starts_document = 0, True
        for line in itertools.chain(lines, [None]):
            text = _tidy(line) if line else ""
            if text:
                block.append(text)
                size += len(text)
            ends_document = every_line or (line is None and not whole_file)
            ends_part = ends_document or size >= MAX_PART_CHARACTERS
            if block and (ends_part or not text):
                paragraphs += block if is_split else sentences.paragraphs(block, options.hard_wrapped)
                block = []
            if paragraphs and ends_part:
                yield Part(paragraphs, starts_document, is_split)
                paragraphs, size, starts_document = [], 0, False
            starts_document |= ends_document
        if paragraphs:
            yield Part(paragraphs, starts_document, is_split)

    def _open(self, file: DataFile) -> tuple[str, Lines]:
        """The file's format and its lines."""
        kind: str = self._options.input_format
        if kind == "parquet" or file.is_parquet:
            return "parquet", self._record_lines(file, "parquet", iter(()))
        lines = itertools.dropwhile(lambda numbered: not numbered[1].strip(), file.numbered_lines())
        if not (top := list(itertools.islice(lines, 5))):
            return kind, iter(())
        kind = self._guess_format(file.path, [line for _, line in top]) if kind == "auto" else kind
        return kind, self._lines(file, kind, itertools.chain(top, lines))

    def _guess_format(self, path: str, top: list[str]) -> str:
        extension, kind = file_types.extension_of(path), file_types.raw_format(path, top[0])
        if wikipedia.WIKITEXT_TITLE.fullmatch(top[0]):
            return "wikitext"
        if kind in ("html", "xml") and self._options.remove_markup is False:
            return "text"
        if kind == "xml" and re.search(r"<(!doctype )?html\b", "".join(top), re.IGNORECASE):
            return "html"
        if kind:
            return kind
        if extension in ("conll", "conllu", "iob", "iob2", "bio"):
            return "conll"
        if extension in ("csv", "tsv"):  # One column without a header is plain text.
            _, cells = tables.split_header(top[0], self.fields.known_names)
            separators = "\t" if extension == "tsv" else "[\t,;|]"
            is_table = bool(self.fields.known_names(cells) or re.search(separators, "".join(top)))
        else:
            is_table = tables.is_header(top[0], self.fields.known_names)
        return "csv" if is_table or self._options.column_names else "text"

    def _lines(self, file: DataFile, kind: str, lines: NumberedLines) -> Lines:
        if kind in ("html", "xml"):
            return itertools.chain(markup.page_lines(file, lines, is_xml=kind == "xml"), [None])
        if kind in ("jsonl", "csv", "tsv"):
            return self._record_lines(file, kind, lines)
        if kind == "conll":
            return self._conll_lines(file, lines)
        if kind == "wikiextractor":
            return self._documents(wikipedia.articles(file, lines))
        if kind == "wikitext":
            return wikipedia.wikitext_lines(line for _, line in lines)
        return (line if line.strip() else None for _, line in lines)

    def _conll_lines(self, file: DataFile, lines: NumberedLines) -> Lines:
        column = self._options.chosen_column
        words = conll.Column("--text_column", None if column == "text" else column)
        for sentence in conll.read_conll(file, lines, words):
            if sentence.starts_document:
                yield None
            yield conll.spell(sentence.words)

    def _record_lines(self, file: DataFile, kind: str, numbered: NumberedLines) -> Lines:
        header = self._options.column_names.split(",") if self._options.column_names else ()
        texts = self.fields.read(file, kind, numbered, header)
        # As a data set, WikiText has a row for each line, and begins with an empty one.
        top = list(itertools.islice(texts, 2))
        has_title = any(lines and wikipedia.WIKITEXT_TITLE.fullmatch(lines[0]) for lines in top)
        if has_title or self._options.input_format == "wikitext":
            return wikipedia.wikitext_lines(line for lines in itertools.chain(top, texts) for line in lines)
        return self._documents(itertools.chain(top, texts))

    def _documents(self, documents: Iterable[Iterable[str]]) -> Lines:
        for document in documents:
            has_text = False
            for line in document:
                has_text = has_text or bool(line.strip())
                yield line
            if not has_text:
                self.empty_records += 1
            yield None


def _refusing_markup(file: DataFile, parts: Iterator[Part]) -> Iterator[Part]:
    """Tags among prose may be a page's remains, or what the text is about. The file's beginning is judged."""
    top, characters, tags = [], 0, []
    for part in parts:
        top.append(part)
        tags += _MARKUP.findall(text := "".join(part.paragraphs))
        if (characters := characters + len(text)) >= MAX_PART_CHARACTERS:
            break
    if len(tags) * _CHARACTERS_PER_TAG > characters:
        raise BertsmithError(
            f"There is markup, such as {tags[0]}, among the prose of {file}. Pass --remove_markup to take it "
            "out, or --remove_markup=false if it is part of the text."
        )
    return itertools.chain(top, parts)


def _tidy(line: str) -> str:
    line = unicodedata.normalize("NFC", line)  # A tokenizer that keeps accents would tell the forms apart.
    if not line.isprintable():
        return " ".join(_INVISIBLE.sub("", line).split())
    return " ".join(line.split()) if "  " in line else line.strip()  # The space is its only whitespace.
