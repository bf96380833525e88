"""The one reader of users' text files: any encoding, line end and common compression, as a stream."""

import bz2
import codecs
import contextlib
import dataclasses
import functools
import gzip
import io
import itertools
import logging
import lzma
import re
import sys
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, Literal, NamedTuple, cast

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.options import REQUIRED, Options, PathList, option

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

logger = logging.getLogger(__name__)

STANDARD_INPUT = "-"
MAX_LINE_CHARACTERS = 16_000_000
PARQUET = b"PAR1\x15"
COMPRESSORS: dict[str, Any] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", 6, file, mtime=0),
    ".bz2": functools.partial(bz2.open, mode="wb"),
    ".xz": functools.partial(lzma.open, mode="wb"),
    ".zst": functools.partial(zstd.open, mode="wb"),
}

_BLOCK_BYTES = 1 << 20
_COMPRESSIONS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    # pzstd begins with a frame to skip. Large dumps are written with --long=31, above the default limit.
    rb"\x28\xb5\x2f\xfd|[P-_]\*M\x18": lambda file: zstd.open(
        file, options={zstd.DecompressionParameter.window_log_max: 31}
    ),
}
_NOT_TEXT = {
    rb"PK\x03\x04": "a zip archive or an Office document. Extract its text first",
    PARQUET: "a Parquet table. Take its text out with `bertsmith prepare`, which needs it as a plain file",
    rb"ARROW1\0|\xff\xff\xff\xff": "an Arrow table. Save it as Parquet, with `Dataset.to_parquet`",
    rb"%PDF-\d": "a PDF. Extract its text first",
    rb"(?s).{257}ustar(\x00|  \x00)": "a tar archive. Extract its files first",
}
_RAW_FORMATS = {
    "wikiextractor": ((), r"<doc id="),
    "jsonl": (("json", "jsonl", "ndjson"), r'[\[{]$|(\[\s*)?\{\s*"[^"]*"\s*:'),
    "html": (("html", "htm", "xhtml"), r"(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body)\b"),
    "xml": (("xml",), r"<\?xml\b"),
}
# UTF-32 comes first, because its mark begins with that of UTF-16.
_ENCODINGS_WITH_A_MARK = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CorpusOptions(Options):
    input_file: PathList = option(
        REQUIRED,
        "Text files, plain or in gzip, bzip2, xz or Zstandard: a comma list of files, globs and folders. "
        "For every command but create-data, - is standard input.",
    )
    input_encoding: str = option("utf-8", "The encoding of files without a byte order mark, such as gbk.")
    on_bad_bytes: Literal["error", "replace"] = option(
        "error", "Whether bytes that are invalid in the encoding stop the job or become U+FFFD."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _codec_name(self.input_encoding)

    def read_lines(self, path: str, start: int = 0, stop: int | None = None) -> Iterator[list[str]]:
        encoding, on_bad_bytes = self.input_encoding, self.on_bad_bytes
        return read_lines(path, encoding=encoding, on_bad_bytes=on_bad_bytes, start=start, stop=stop)

    def read_corpus(self, path: str, start: int = 0, stop: int | None = None) -> Iterator[list[str]]:
        """`read_lines`, for a file that is to be prose and nothing else. The name .txt vouches for that."""
        for index, lines in enumerate(self.read_lines(path, start, stop)):
            is_top = not (start or index or extension_of(path) == "txt")
            if is_top and (kind := raw_format(path, next(filter(str.strip, lines), ""))):
                raise BertsmithError(
                    f"--input_file: {name_of(path)} is {kind}, whose syntax would be learned as language. "
                    "Take its text out with `bertsmith prepare`. If it is plain text, end its name in .txt."
                )
            yield lines

    def all_lines(self, paths: list[str]) -> Iterator[str]:
        return (line for path in paths for lines in self.read_lines(path) for line in lines)

    def count_lines(self, paths: list[str]) -> int | None:
        """A first pass, which finds bad bytes before long work does. None for a pipe: it has no second."""
        return sum(1 for _ in self.all_lines(paths)) if all(map(files.is_rereadable, paths)) else None


def find_files(input_file: str) -> list[str]:
    """The files in a comma list of names, globs and folders. Folders give all but their hidden files."""
    if input_file == STANDARD_INPUT:
        return [STANDARD_INPUT]
    found: list[str] = []
    in_folders: set[str] = set()  # A ** matches a folder and then, again, everything in it.
    for path in files.expand(input_file, flag="--input_file"):
        inside = [file for file in files.walk(path) if file not in in_folders]
        found += inside
        in_folders.update(file for file in inside if file != path)
    if not found:
        raise BertsmithError(f"--input_file: there are no files in {input_file}. Check the path.")
    return found


def raw_format(path: str, first_line: str) -> str | None:
    """The format of a file whose text is wrapped in markup or JSON, by its name or its beginning."""
    for kind, (extensions, beginning) in _RAW_FORMATS.items():
        if re.match(beginning, first_line.strip(), re.IGNORECASE) or extension_of(path) in extensions:
            return kind
    return None


def extension_of(path: str) -> str:
    """Without that of a compression."""
    named = re.search(r"\.(\w+?)(\.(gz|bz2|xz|zstd?))?$", path.lower())
    return named[1] if named else ""


class Probe(NamedTuple):
    can_split: bool  # Whether `read_lines` can take a range of the file's bytes: it is uncompressed UTF-8.
    beginning: str  # Of its text, without blank lines. Empty if it has none.


def probe(path: str, *, encoding: str = "utf-8", on_bad_bytes: str = "error") -> Probe:
    """All that a job needs to know of a file beforehand, since each opening of a remote one fetches 64 MB."""
    with files.open_binary(path) as file:
        head = cast(Any, file).peek(16)
        texts = ("\n".join(filter(str.strip, lines)) for lines in _read(file, path, encoding, on_bad_bytes))
        can_split = not _look_up(head, _COMPRESSIONS) and _encoding_of(head, encoding) == "utf-8"
        return Probe(can_split, next(filter(None, texts), ""))


def read_lines(
    path: str,
    *,
    encoding: str = "utf-8",
    on_bad_bytes: str | None = "error",
    start: int = 0,
    stop: int | None = None,
    max_line: int = MAX_LINE_CHARACTERS,
) -> Iterator[list[str]]:
    """Yields batches of about 1 MB of lines, blank ones included. Only LF, CRLF and CR end a line.

    Where `probe` allows it, `start` and `stop` select the lines that begin in that range of bytes.
    `on_bad_bytes` is None for a command without that flag.
    """
    path = str(path)
    with (
        contextlib.nullcontext(sys.stdin.buffer)
        if path == STANDARD_INPUT
        else files.open_binary(path) as file
    ):
        yield from _read(file, path, encoding, on_bad_bytes, start, stop, max_line)


def _read(
    file: Any,
    path: str,
    encoding: str,
    on_bad_bytes: str | None,
    start: int = 0,
    stop: int | None = None,
    max_line: int = MAX_LINE_CHARACTERS,
) -> Iterator[list[str]]:
    """Moves only forwards, and a later range never visits the head, so a remote range is fetched once."""
    decompress = not start and _look_up(file.peek(16), _COMPRESSIONS)
    with decompress(file) if decompress else contextlib.nullcontext(file) as file:
        try:
            if start:
                encoding, start = "utf-8", file.seek(_line_start(file, start))
            else:
                head = file.peek(512)[:512]
                encoding = _encoding_of(head, encoding)
                _refuse_binary(name_of(path), head, encoding)
            blocks = _blocks(file, None) if stop is None else _blocks_of_range(file, start, stop)
            first = next(blocks, b"")
            if not encoding.startswith("utf") and _is_plainly_utf8(first):
                logger.info(f"{name_of(path)} is UTF-8, not {encoding}, and is read as such.")
                encoding = "utf-8"
            yield from _decode(itertools.chain([first], blocks), encoding, on_bad_bytes, max_line, start == 0)
        except _BadLine as bad:
            line = bad.line + (_count_lines(file, start) if start else 0)
            raise BertsmithError(f"{name_of(path)}, line {line}: {bad.problem}") from None
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            if not decompress or getattr(error, "errno", None):
                raise
            raise BertsmithError(
                f"{name_of(path)} is damaged or cut off ({error}). Copy or download it again."
            ) from None


def name_of(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else path


@dataclasses.dataclass
class _BadLine(Exception):
    line: int
    problem: str


def _look_up(head: bytes, signatures: dict[bytes, Any]) -> Any:
    return next((value for signature, value in signatures.items() if re.match(signature, head)), None)


def _codec_name(encoding: str) -> str:
    try:
        "a".encode(encoding)  # Unlike `codecs.lookup`, this also refuses codecs that are not for text.
    except (LookupError, ValueError):
        raise BertsmithError(
            f"--input_encoding={encoding} is not a known encoding. Try utf-8, gb18030, big5 or cp1252."
        ) from None
    name = codecs.lookup(encoding).name
    return {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}.get(name, name)


def _encoding_of(head: bytes, encoding: str) -> str:
    marked = (name for name in _ENCODINGS_WITH_A_MARK if head.startswith("\ufeff".encode(name)))
    return next(marked, None) or _codec_name(encoding)


def _is_plainly_utf8(block: bytes) -> bool:
    """Folders mix encodings. Text in another one is valid UTF-8 by chance for a character or two at most."""
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(block)
    except UnicodeDecodeError:
        return False
    return len(text) - len(text.encode("ascii", "ignore")) >= 10


def _refuse_binary(name: str, head: bytes, encoding: str) -> None:
    if kind := _look_up(head, _NOT_TEXT):
        raise BertsmithError(f"{name} is {kind}.")
    if head.decode(encoding, "replace").count("\0") > max(2, len(head) // 5):
        raise BertsmithError(
            f"{name} is full of zero bytes, so it is not {encoding} text. "
            "If it is UTF-16, pass --input_encoding=utf-16-le or utf-16-be."
        )


def _blocks(file: BinaryIO, size: int | None) -> Iterator[bytes]:
    remaining = sys.maxsize if size is None else size
    while remaining > 0 and (block := file.read(min(_BLOCK_BYTES, remaining))):
        remaining -= len(block)
        yield block


def _blocks_of_range(file: BinaryIO, start: int, stop: int) -> Iterator[bytes]:
    if start < stop:
        yield from _blocks(file, stop - start)
        end = _line_start(file, stop)
        yield from _blocks(file, end - file.seek(stop))


def _decode(
    blocks: Iterator[bytes], encoding: str, on_bad_bytes: str | None, max_line: int, drop_mark: bool
) -> Iterator[list[str]]:
    decoder = codecs.getincrementaldecoder(encoding)("replace" if on_bad_bytes == "replace" else "strict")
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    unfinished, line, final = "", 1, False
    while not final:
        block = next(blocks, b"")
        final = not block
        try:
            text = newlines.decode(decoder.decode(block, final), final)
        except UnicodeDecodeError as error:
            before = newlines.decode(error.object[: error.start].decode(encoding, "replace"), True)
            other_fix = ", or pass --on_bad_bytes=replace" if on_bad_bytes else ""
            raise _BadLine(
                line + before.count("\n"),
                f"the byte 0x{error.object[error.start]:02x} is not valid {encoding}. Name the file's "
                f"encoding with --input_encoding (such as gb18030 or cp1252){other_fix}.",
            ) from None
        if drop_mark and text:
            text, drop_mark = text.removeprefix("\ufeff"), False
        lines = text.split("\n")
        lines[0] = unfinished + lines[0]
        if len(lines[0]) > max_line:  # The others lie within one block.
            raise _BadLine(
                line,
                f"this line is longer than the limit of {max_line:,} characters. "
                "Break it into lines: text with `fold -s -w 10000`, and JSON with `jq .`.",
            )
        unfinished = lines.pop() if not (final and lines[-1]) else ""
        line += len(lines)
        if lines:
            yield lines


def _line_start(file: BinaryIO, offset: int) -> int:
    """The first offset from this one on at which a line begins, or the file ends."""
    if offset == 0:
        return 0
    position = file.seek(offset - 1)
    # At four bytes a character, a line that goes on past this is over the limit, and reading refuses it.
    while position < offset + 4 * MAX_LINE_CHARACTERS + 4 and (block := file.read(1 << 16)):
        if end := re.search(rb"[\r\n]", block):
            after = file.seek(position + end.end())
            return after + (end[0] == b"\r" and file.read(1) == b"\n")
        position += len(block)
    return position


def _count_lines(file: BinaryIO, stop: int) -> int:
    file.seek(0)
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    count = sum(newlines.decode(block.decode("latin-1")).count("\n") for block in _blocks(file, stop))
    return count + newlines.decode("", True).count("\n")
