"""The TFRecord container, without TensorFlow. A frame is: length, its CRC, the record, its CRC."""

import contextlib
import gzip
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import google_crc32c

from bertsmith import files
from bertsmith.errors import BertsmithError

HEADER_BYTES = 12
FOOTER_BYTES = 4
_READ_BYTES = 1 << 20
_REMAKE = "Copy it again, or make it again."


def mask_crc(crc: Any) -> Any:
    """Returns the form in which a frame stores a CRC-32C, for one or for an int64 array of them."""
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def frame_header(record_bytes: int) -> bytes:
    """Returns what comes before a record of this size: the size, and its CRC."""
    length = struct.pack("<Q", record_bytes)
    return length + _stored_crc(length)


def _stored_crc(data: bytes) -> bytes:
    return struct.pack("<I", mask_crc(google_crc32c.value(data)))


def detect_compression(path: str) -> str:
    """Returns "" or "GZIP", as `tf.data.TFRecordDataset` names them."""
    with files.open_binary(path) as file:
        return _compression_of(file.read(HEADER_BYTES))


def _compression_of(head: bytes) -> str:
    # A plain file whose first record has 35,615 bytes also begins like gzip.
    is_plain = head == frame_header(int.from_bytes(head[:8], "little"))
    return "GZIP" if head.startswith(b"\x1f\x8b") and not is_plain else ""


class _DigestingReader:
    """Feeds a digest with all that is read from a file."""

    def __init__(self, file: BinaryIO, digest: Any) -> None:
        self._file = file
        self._digest = digest

    def read(self, size: int) -> bytes:
        block = self._file.read(size)
        self._digest.update(block)
        return block


def read_records(path: str, *, check_crc: bool = False, digest: Any = None) -> Iterator[bytes]:
    """Yields each record of a plain or gzip file, and feeds the file's bytes to a hashlib `digest`."""
    with contextlib.ExitStack() as stack:
        file: Any = stack.enter_context(files.open_binary(path))
        is_compressed = _compression_of(file.peek(HEADER_BYTES)[:HEADER_BYTES]) == "GZIP"
        if digest:
            file = _DigestingReader(file, digest)
        if is_compressed:
            file = stack.enter_context(gzip.GzipFile(fileobj=file, mode="rb"))
        try:
            yield from _split_frames(file, path, check_crc)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise BertsmithError(f"{path} is cut off or damaged ({error}). {_REMAKE}") from None


def _split_frames(file: BinaryIO, path: str, check_crc: bool) -> Iterator[bytes]:
    """Yields the record in each frame, and refuses a file that is not all whole frames."""
    lengths: dict[bytes, int] = {}  # Records have few distinct lengths, so each header is checked once.
    data = b""  # This is what has been read and is not yet yielded.
    count = 0
    while block := file.read(_READ_BYTES):
        data += block
        frame_start = 0
        while frame_start + HEADER_BYTES <= len(data):
            record_start = frame_start + HEADER_BYTES
            header = data[frame_start:record_start]
            if header not in lengths:
                lengths[header] = int.from_bytes(header[:8], "little")
                if header != frame_header(lengths[header]):
                    raise _damaged(path, count + 1) if count else _not_records(path)
            record_stop = record_start + lengths[header]
            frame_stop = record_stop + FOOTER_BYTES
            if frame_stop > len(data):
                break
            record = data[record_start:record_stop]
            count += 1
            if check_crc and data[record_stop:frame_stop] != _stored_crc(record):
                raise _damaged(path, count)
            yield record
            frame_start = frame_stop
        data = data[frame_start:]
    if data and not lengths:
        raise _not_records(path)
    if data:
        raise BertsmithError(f"{path} is cut off after {count:,} whole records. {_REMAKE}")
    if not count:
        raise BertsmithError(f"{path} is empty: it holds no records. Leave it out, or make it again.")


def _damaged(path: str, number: int) -> BertsmithError:
    return BertsmithError(f"{path} is damaged: record {number:,} fails its checksum. {_REMAKE}")


def _not_records(path: str) -> BertsmithError:
    return BertsmithError(
        f"{path} is not a TFRecord file. If it is text, turn it into records with `bertsmith create-data`."
    )
