"""Streams the lines of a user's text file, in any encoding, line end and common compression."""

import codecs
import contextlib
import io
import json
import re
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from xopen import xopen

from bertsmith.errors import BertsmithError
from bertsmith.files.kinds import PARQUET_SIGNATURE
from bertsmith.files.storage import open_binary

STANDARD_INPUT = "-"
MAX_LINE_CHARACTERS = 16_000_000
BATCH_CHARACTERS = 1 << 19

_HEAD_BYTES = 512
_LINE_END = re.compile(rb"[\r\n]")
# Text has no use for these. A terminal's bell, backspace and escape are not among them.
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x1a]")
_CONTROLS_IN_ANY_TEXT = 4
# How the files begin that are not text, and what their owners can do.
_BINARY_SIGNATURES = {
    rb"PK\x03\x04": "a zip archive or an Office document. Extract its text first",
    PARQUET_SIGNATURE: (
        "a Parquet table. Take its text out with `bertsmith prepare`, which needs it as a plain file"
    ),
    rb"ARROW1\0|\xff\xff\xff\xff": "an Arrow table. Save it as Parquet, with `Dataset.to_parquet`",
    rb"[P-_]\*M\x18": "compressed with Zstandard. End its name in .zst",
    rb"version https://git-lfs\.": "only a pointer to a file in Git LFS. Fetch it with `git lfs pull`",
    rb"%PDF-\d": "a PDF. Extract its text first",
    rb"(?s).{257}ustar(\x00|  \x00)": "a tar archive. Extract its files first",
}
# A strict decoder does not say on which line it fails. So a bad byte becomes this, which no valid text has.
_BAD_BYTE = "\udfff"


class BadByte(BertsmithError):
    """A byte is not valid in its file's encoding. `problem` says where, without the advice."""

    problem: str


def _flag_bad_byte(error: Any) -> tuple[str, int]:
    """Replaces a byte that cannot be decoded with `_BAD_BYTE` and the byte's two hexadecimal digits."""
    return f"{_BAD_BYTE}{error.object[error.start]:02x}", error.end


codecs.register_error("bertsmith", _flag_bad_byte)


def name_of(path: str) -> str:
    """Returns what a message calls the file."""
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
    path = str(path)
    with _open_text(path, encoding, on_bad_bytes, start, stop) as (text, _):
        yield from _batches(text, path, on_bad_bytes, start, max_line)


def count_lines(path: str, *, stop: int) -> int:
    """Returns how many lines of a file in UTF-8 begin before a byte."""
    return sum(map(len, read_lines(path, on_bad_bytes="replace", stop=stop))) if stop else 0


class Probe(NamedTuple):
    """What a job needs to know of a file before it plans the work."""

    can_split: bool  # Whether `read_lines` can take a range of the file's bytes: it is uncompressed UTF-8.
    beginning: str  # The first batch of its text, without blank lines. It is empty if there is no text.


def probe(path: str, *, encoding: str = "utf-8", on_bad_bytes: str = "error") -> Probe:
    """Returns all those facts from one opening, since each opening of a URL takes several requests."""
    with _open_text(path, encoding, on_bad_bytes) as (text, is_compressed):
        can_split = not is_compressed and text.encoding.startswith("utf-8")
        for lines in _batches(text, path, on_bad_bytes):
            beginning = "\n".join(line for line in lines if line.strip())
            if beginning:
                return Probe(can_split, beginning)
        return Probe(can_split, "")


def codec_name(encoding: str) -> str:
    """Returns the codec that reads a file in this encoding if the file has no byte order mark."""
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
    """Yields the decoded text, and whether the file is compressed."""
    errors = "replace" if on_bad_bytes == "replace" else "bertsmith"
    source = contextlib.nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else open_binary(path)
    with source as file:
        stored = io.BufferedReader(_LineRange(file, start, stop))
        if start:
            # Only plain UTF-8 is read in ranges, so the file's head need not be fetched again.
            yield io.TextIOWrapper(stored, "utf-8", errors), False
            return
        # pzstd's files begin with a frame to skip, so xopen cannot know them by their content.
        compression = "zst" if path.endswith((".zst", ".zstd")) else None
        content: Any = xopen(stored, "rb", threads=0, format=compression)
        is_compressed = content is not stored
        try:
            head = content.peek(_HEAD_BYTES)[:_HEAD_BYTES]
            codec = _codec_for(head, encoding)
            _refuse_binary(path, head, codec)
            yield io.TextIOWrapper(content, codec, errors), is_compressed
        except Exception as error:  # Each decompressor has errors of its own.
            is_explained = isinstance(error, BertsmithError) or getattr(error, "errno", None)
            if is_explained or not is_compressed:
                raise
            raise BertsmithError(
                f"{name_of(path)} is damaged or cut off ({error}). Copy or download it again."
            ) from None


def _codec_for(head: bytes, encoding: str) -> str:
    """Returns the codec that a file's byte order mark names, or else that of `encoding`."""
    detected = json.detect_encoding(head)
    has_mark = detected in ("utf-8-sig", "utf-16", "utf-32")  # Its other answers are guesses.
    return detected if has_mark else codec_name(encoding)


def _refuse_binary(path: str, head: bytes, codec: str) -> None:
    for signature, description in _BINARY_SIGNATURES.items():
        if re.match(signature, head):
            raise BertsmithError(f"{name_of(path)} is {description}.")
    text = head.decode(codec, "replace")
    if text.count("\0") > max(2, len(head) // 5):
        raise BertsmithError(
            f"{name_of(path)} is full of zero bytes, so it is not {codec} text. "
            "If it is UTF-16, pass --input_encoding=utf-16-le or utf-16-be."
        )
    if len(_CONTROL.findall(text)) > max(_CONTROLS_IN_ANY_TEXT, len(text) // 50):
        raise BertsmithError(
            f"{name_of(path)} is not text, but a binary file. Save its text as JSON Lines or plain text, "
            "with the program that wrote it."
        )


def _batches(
    text: io.TextIOWrapper,
    path: str,
    on_bad_bytes: str | None,
    start: int = 0,
    max_line: int = MAX_LINE_CHARACTERS,
) -> Iterator[list[str]]:
    """Yields the lines of a text that begins at the byte `start`, and refuses bad bytes and endless lines."""

    def error(line: int, problem: str) -> BertsmithError:
        line += count_lines(path, stop=start)
        return BertsmithError(f"{name_of(path)}, line {line}: {problem}")

    line_count = 0
    while block := text.read(BATCH_CHARACTERS):
        block += text.readline(max_line + 1)  # This completes the block's last line.
        bad_at = block.find(_BAD_BYTE)
        if bad_at >= 0:
            byte = block[bad_at + 1 : bad_at + 3]
            encoding = text.encoding.removesuffix("-sig")
            other_fix = ", or pass --on_bad_bytes=replace" if on_bad_bytes else ""
            line = line_count + block.count("\n", 0, bad_at) + 1
            problem = error(line, f"the byte 0x{byte} is not valid {encoding}.")
            fix = f"Name the file's encoding with --input_encoding (such as gb18030 or cp1252){other_fix}."
            bad_byte = BadByte(f"{problem} {fix}")
            bad_byte.problem = str(problem)
            raise bad_byte
        lines = block.removesuffix("\n").split("\n")
        line_count += len(lines)
        if len(lines[-1]) > max_line:  # The others lie within one batch.
            raise error(
                line_count,
                f"this line is longer than the limit of {max_line:,} characters. "
                "Break it into lines: text with `fold -s -w 10000`, and JSON with `jq .`.",
            )
        yield lines


class _LineRange(io.RawIOBase):
    """The bytes of the lines that begin in [start, stop). It has no name, so xopen goes by the content."""

    def __init__(self, file: BinaryIO, start: int, stop: int | None) -> None:
        self._file = file
        self._stop = sys.maxsize if stop is None else stop
        self._position = _seek_line(file, start) if start else 0
        self._is_finished = self._position >= self._stop

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._is_finished:
            return 0
        data = self._file.read(len(buffer))
        # The last line is the one that holds the byte before `stop`.
        last_line_end = _LINE_END.search(data, max(self._stop - 1 - self._position, 0))
        if last_line_end:
            data = data[: last_line_end.end()]
            self._is_finished = True
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def _seek_line(file: BinaryIO, offset: int) -> int:
    """Moves to the first line that begins at this offset or later, and returns where that is."""
    position = file.seek(offset - 1)
    text = io.TextIOWrapper(file, "latin-1", newline="")  # A character is a byte, and line ends are kept.
    # At four bytes a character, a line that goes on past this is over the limit, and reading refuses it.
    position += len(text.readline(4 * MAX_LINE_CHARACTERS + 4))
    return text.detach().seek(position)
