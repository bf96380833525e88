"""The one reader of users' text files: any encoding, line end and common compression, as a stream."""

import codecs
import contextlib
import io
import json
import re
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from xopen import xopen

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.readers import file_types

STANDARD_INPUT = "-"
MAX_LINE_CHARACTERS = 16_000_000
BATCH_CHARACTERS = 1 << 19

_LINE_END = re.compile(rb"[\r\n]")
# A strict decoder does not say on which line it fails. So a bad byte becomes this, which no valid text has.
_BAD_BYTE = "\udfff"


def _flag_bad_byte(error: Any) -> tuple[str, int]:
    return f"{_BAD_BYTE}{error.object[error.start]:02x}", error.end


codecs.register_error("bertsmith", _flag_bad_byte)


def name_of(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else path


def read_lines(
    path: str,
    *,
    encoding: str = "utf-8",
    on_bad_bytes: str | None = "error",
    start: int = 0,
    stop: int | None = None,
    max_line: int = MAX_LINE_CHARACTERS,
) -> Iterator[list[str]]:
    """Yields batches of lines, blank ones included. Only LF, CRLF and CR end a line.

    Where `probe` allows it, `start` and `stop` select the lines that begin in that range of bytes.
    `on_bad_bytes` is None for a command without that flag.
    """
    with _open_text(path := str(path), encoding, on_bad_bytes, start, stop) as (text, _):
        yield from _batches(text, path, on_bad_bytes, start, max_line)


class Probe(NamedTuple):
    can_split: bool  # Whether `read_lines` can take a range of the file's bytes: it is uncompressed UTF-8.
    beginning: str  # Of its text, without blank lines. Empty if it has none.


def probe(path: str, *, encoding: str = "utf-8", on_bad_bytes: str = "error") -> Probe:
    """All that a job needs to know of a file beforehand, since each opening of a remote one fetches 64 MB."""
    with _open_text(path, encoding, on_bad_bytes) as (text, is_compressed):
        texts = ("\n".join(filter(str.strip, lines)) for lines in _batches(text, path, on_bad_bytes))
        return Probe(not is_compressed and text.encoding.startswith("utf-8"), next(filter(None, texts), ""))


def codec_name(encoding: str) -> str:
    try:
        "a".encode(encoding)  # Unlike `codecs.lookup`, this also refuses codecs that are not for text.
    except (LookupError, ValueError):
        raise BertsmithError(
            f"--input_encoding={encoding} is not a known encoding. Try utf-8, gb18030, big5 or cp1252."
        ) from None
    name = codecs.lookup(encoding).name
    return {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}.get(name, name)


@contextlib.contextmanager
def _open_text(
    path: str, encoding: str, on_bad_bytes: str | None, start: int = 0, stop: int | None = None
) -> Iterator[tuple[io.TextIOWrapper, bool]]:
    """The text, and whether it is compressed. A later range skips the head, so it is fetched only once."""
    errors = "replace" if on_bad_bytes == "replace" else "bertsmith"
    source = contextlib.nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else files.open_binary(path)
    with source as file:
        stored = io.BufferedReader(_LineRange(file, start, stop))
        if start:
            yield io.TextIOWrapper(stored, "utf-8", errors), False
            return
        # pzstd's files begin with a frame to skip, so xopen cannot know them by their content.
        compression = "zst" if path.endswith((".zst", ".zstd")) else None
        content: Any = xopen(stored, "rb", threads=0, format=compression)
        try:
            head = content.peek(512)[:512]
            by_mark = json.detect_encoding(head)  # Only these three answers come from a byte order mark.
            encoding = by_mark if by_mark in ("utf-8-sig", "utf-16", "utf-32") else codec_name(encoding)
            file_types.refuse_binary(name_of(path), head, encoding)
            yield io.TextIOWrapper(content, encoding, errors), content is not stored
        except Exception as error:  # Each decompressor has errors of its own.
            if content is stored or isinstance(error, BertsmithError) or getattr(error, "errno", None):
                raise
            raise BertsmithError(
                f"{name_of(path)} is damaged or cut off ({error}). Copy or download it again."
            ) from None


def _batches(
    text: io.TextIOWrapper,
    path: str,
    on_bad_bytes: str | None,
    start: int = 0,
    max_line: int = MAX_LINE_CHARACTERS,
) -> Iterator[list[str]]:
    def error(line: int, problem: str) -> BertsmithError:
        if start:
            line += sum(map(len, read_lines(path, on_bad_bytes="replace", stop=start)))
        return BertsmithError(f"{name_of(path)}, line {line}: {problem}")

    count = 0
    while block := text.read(BATCH_CHARACTERS):
        block += text.readline(max_line + 1)
        if (place := block.find(_BAD_BYTE)) >= 0:
            byte, encoding = block[place + 1 : place + 3], text.encoding.removesuffix("-sig")
            other_fix = ", or pass --on_bad_bytes=replace" if on_bad_bytes else ""
            raise error(
                count + block.count("\n", 0, place) + 1,
                f"the byte 0x{byte} is not valid {encoding}. "
                f"Name the file's encoding with --input_encoding (such as gb18030 or cp1252){other_fix}.",
            )
        lines = block.removesuffix("\n").split("\n")
        count += len(lines)
        if len(lines[-1]) > max_line:  # The others lie within one batch.
            raise error(
                count,
                f"this line is longer than the limit of {max_line:,} characters. "
                "Break it into lines: text with `fold -s -w 10000`, and JSON with `jq .`.",
            )
        yield lines


class _LineRange(io.RawIOBase):
    """The bytes of the lines that begin in [start, stop). It has no name, so xopen goes by the content."""

    def __init__(self, file: BinaryIO, start: int, stop: int | None) -> None:
        self._file, self._stop = file, sys.maxsize if stop is None else stop
        self._position = _seek_line(file, start) if start else 0
        self._is_finished = self._position >= self._stop

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._is_finished:
            return 0
        data = self._file.read(len(buffer))
        if end := _LINE_END.search(data, max(self._stop - 1 - self._position, 0)):
            data, self._is_finished = data[: end.end()], True
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def _seek_line(file: BinaryIO, offset: int) -> int:
    """Moves to the first line that begins at this offset or later."""
    position = file.seek(offset - 1)
    text = io.TextIOWrapper(file, "latin-1", newline="")  # A character is a byte, and line ends are kept.
    # At four bytes a character, a line that goes on past this is over the limit, and reading refuses it.
    position += len(text.readline(4 * MAX_LINE_CHARACTERS + 4))
    return text.detach().seek(position)
