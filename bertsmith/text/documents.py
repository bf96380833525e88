"""Documents out of raw files: plain text, JSON Lines and WikiExtractor's output."""

import dataclasses
import html
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from bertsmith.errors import BertsmithError
from bertsmith.options import option
from bertsmith.text import corpus, sentences

MAX_PART_CHARACTERS = 1_000_000

# Each format is read as a stream of lines, in which "" is a blank line and None is a document's end.
Lines = Iterator[str | None]
NumberedLines = Iterable[tuple[int, str]]

_SURROGATE = re.compile("[\ud800-\udfff]")
# Terminal colours, and invisible characters that would otherwise pass for a sentence.
_NOISE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")
_XML_ESCAPE = re.compile(r"&(?:amp|lt|gt|quot);")


@dataclasses.dataclass(frozen=True, kw_only=True)
class DocumentOptions(corpus.CorpusOptions):
    input_format: Literal["auto", "text", "jsonl", "wikiextractor"] = option(
        "auto", "The format of the input. With auto, each file's first line decides."
    )
    text_field: str = option("text", "The field of JSON Lines that holds the text. Dots lead into objects.")
    document_boundary: Literal["blank_line", "file", "line"] = option(
        "blank_line",
        "What ends a document, besides the end of a file. In JSON Lines and WikiExtractor's output, "
        "the end of a record takes the place of the blank line.",
    )
    hard_wrapped: bool | None = option(
        None, "Whether to join lines up to the next blank one. By default this is guessed from their lengths."
    )
    skip_bad_lines: bool = option(False, "Count and skip the lines of JSON Lines that cannot be used.")


class Part(NamedTuple):
    """A document, or about a megabyte of a longer one."""

    paragraphs: list[str]
    starts_document: bool


class DocumentReader:
    def __init__(self, options: DocumentOptions) -> None:
        self._options = options
        self.empty_records = 0
        self.skipped_lines = 0
        self.first_skipped_line = ""

    def read(self, path: str) -> Iterator[Part]:
        options = self._options
        every_line, whole_file = options.document_boundary == "line", options.document_boundary == "file"
        block: list[str] = []
        paragraphs: list[str] = []
        size, starts_document = 0, True
        for line in self._lines(path):
            text = _tidy(line) if line else ""
            if text:
                block.append(text)
                size += len(text)
            ends_document = every_line or (line is None and not whole_file)
            ends_part = ends_document or size >= MAX_PART_CHARACTERS
            if block and (ends_part or not text):
                paragraphs += sentences.paragraphs(block, options.hard_wrapped)
                block = []
            if paragraphs and ends_part:
                yield Part(paragraphs, starts_document)
                paragraphs, size, starts_document = [], 0, False
            starts_document |= ends_document
        if paragraphs:
            yield Part(paragraphs, starts_document)

    def _lines(self, path: str) -> Lines:
        """The file's lines, which always finish with a document's end."""
        options, name = self._options, corpus.name_of(path)
        lines = enumerate(itertools.chain.from_iterable(options.read_lines(path)), 1)
        first = next((numbered for numbered in lines if numbered[1].strip()), None)
        if first is None:
            return iter(())
        numbered = itertools.chain([first], lines)
        kind = _guess_format(name, first[1]) if options.input_format == "auto" else options.input_format
        if kind == "jsonl":
            return self._json_lines(name, numbered)
        if kind == "wikiextractor":
            return self._wikiextractor_lines(name, numbered)
        return itertools.chain((line if line.strip() else None for _, line in numbered), [None])

    def _json_lines(self, name: str, numbered: NumberedLines) -> Lines:
        for number, line in numbered:
            if not line.strip():
                continue
            try:
                text = self._text_of_record(line.removeprefix("\ufeff"))
            except BertsmithError as error:
                problem = f"{name}, line {number}: {error}"
                if not self._options.skip_bad_lines:
                    raise BertsmithError(f"{problem} To go on without it, pass --skip_bad_lines.") from None
                self.skipped_lines += 1
                self.first_skipped_line = self.first_skipped_line or problem
                continue
            self.empty_records += not text.strip()
            yield from text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
            yield None

    def _text_of_record(self, line: str) -> str:
        field = self._options.text_field
        try:
            value = json.loads(line, strict=False)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "too large or too deep")
            raise BertsmithError(
                f"this is not valid JSON ({reason}). JSON Lines has one whole object a line, which "
                "`jq -c '.[]'` makes of an array. For plain text, pass --input_format=text."
            ) from None
        if not isinstance(value, dict):
            raise BertsmithError("this is not a JSON object. To turn an array into lines, run `jq -c '.[]'`.")
        for key in [field] if field in value else field.split("."):
            if not isinstance(value, dict) or key not in value:
                others = ", ".join(itertools.islice(value, 20)) if isinstance(value, dict) else ""
                raise BertsmithError(
                    f'there is no field "{field}". Choose --text_field from: {others or "(no fields)"}.'
                )
            value = value[key]
        if isinstance(value, list) and all(isinstance(paragraph, str) for paragraph in value):
            value = "\n\n".join(value)
        if not isinstance(value, str | None):
            raise BertsmithError(f'the field "{field}" is not text. Choose another with --text_field.')
        # Text that was cut in the middle of an emoji has half of a \ud83d\ude00 pair, which is no character.
        return _SURROGATE.sub("\ufffd", value) if value and "\\u" in line else value or ""

    def _wikiextractor_lines(self, name: str, numbered: NumberedLines) -> Lines:
        opened_at, title, has_text = 0, "", False
        for number, line in numbered:
            line = line.strip()
            if line.startswith("<doc "):
                if opened_at:
                    break
                named = re.search(r' title="(.*)"', line)
                opened_at, title, has_text = number, html.unescape(named[1]) if named else "", False
            elif line and not opened_at:
                raise BertsmithError(
                    f"{name}, line {number}: this text is outside <doc> and </doc>. "
                    "If WikiExtractor did not write the file, pass --input_format=text."
                )
            elif line == "</doc>":
                opened_at = 0
                self.empty_records += not has_text
                yield None
            elif line and not (number == opened_at + 1 and html.unescape(line) == title):
                has_text = True
                yield _XML_ESCAPE.sub(lambda escape: html.unescape(escape[0]), line)
                yield ""  # WikiExtractor never wraps a paragraph.
        if opened_at:
            raise BertsmithError(
                f"{name}, line {opened_at}: this <doc> has no </doc>, so the file is cut off. "
                "Extract it again, or add the missing line."
            )


def _tidy(line: str) -> str:
    return " ".join((line if line.isprintable() else _NOISE.sub("", line)).split())


def _guess_format(name: str, first_line: str) -> str:
    if first_line.lstrip().startswith("<doc id="):
        return "wikiextractor"
    named_json = re.search(r"\.(jsonl?|ndjson)(\.(gz|bz2|xz))?$", name, re.IGNORECASE)
    opens_json = re.match(r'[\[{]$|(\[\s*)?\{\s*"[^"]*"\s*:', first_line.strip())
    return "jsonl" if named_json or opens_json else "text"
