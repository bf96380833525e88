"""Writes a batch of `tf.train.Example` records as TFRecord bytes, without a Python object for each value.

A record is a row of columns: headers and values. The columns' sizes give each its place in the output,
and each is then written for all records at once. Every row of a column is written as if it were the longest.
What spills over lands where a later write puts the right bytes.
"""

import functools
from collections.abc import Callable, Mapping

import google_crc32c
import numpy as np

from bertsmith.records import tfrecord

# These are field numbers from TensorFlow's example.proto and feature.proto, from the outermost inwards.
_EXAMPLE_FEATURES = 1
_FEATURES_ENTRY = 1
_ENTRY_KEY = 1
_ENTRY_FEATURE = 2
_FEATURE_FLOAT_LIST = 2
_FEATURE_INT64_LIST = 3
_LIST_VALUES = 1
_LENGTH_DELIMITED = 2  # This is the wire type of all those fields.


def encode_records(features: Mapping[str, np.ndarray]) -> bytes:
    """Returns the framed records. Each feature is [n, k]: floats, or integers from 0 to 2**31."""
    count = len(next(iter(features.values())))
    feature_columns: list[_Bytes | _Varints] = []
    for name, values in features.items():
        payload = _payload(values)
        header_for = functools.partial(_feature_header, name, values.dtype.kind == "f")
        feature_columns += [_headers(payload.sizes, header_for), payload]
    features_sizes = np.broadcast_to(sum(column.sizes for column in feature_columns), count)  # [n]
    record_headers = _headers(features_sizes, _record_header)

    frame_sizes = record_headers.sizes + features_sizes + tfrecord.FOOTER_BYTES
    frame_stops = np.cumsum(frame_sizes)
    frame_starts = frame_stops - frame_sizes
    frames = np.empty(frame_stops[-1], np.uint8)
    offsets = frame_starts
    for column in (record_headers, *feature_columns):
        column.write(frames, offsets)
        offsets = offsets + column.sizes
    _write_footers(frames, frame_starts + tfrecord.HEADER_BYTES, frame_stops - tfrecord.FOOTER_BYTES)
    return frames.tobytes()


def _write_footers(frames: np.ndarray, record_starts: np.ndarray, record_stops: np.ndarray) -> None:
    """Writes each record's checksum after it."""
    data = frames.tobytes()
    records = [
        data[start:stop] for start, stop in zip(record_starts.tolist(), record_stops.tolist(), strict=True)
    ]
    crcs = tfrecord.mask_crc(np.fromiter(map(google_crc32c.value, records), np.int64, len(records)))
    crc_bytes = crcs.astype("<u4")[:, None].view(np.uint8)  # [n, 4]
    _Bytes(crc_bytes).write(frames, record_stops)


class _Bytes:
    """A column of bytes. `data` is [n, width], or [1, width] for all rows alike.

    `sizes` says how much of each row counts. By default all of it does.
    """

    def __init__(self, data: np.ndarray, sizes: np.ndarray | None = None) -> None:
        self._data = data
        self.sizes = np.array([data.shape[1]]) if sizes is None else sizes

    def write(self, frames: np.ndarray, offsets: np.ndarray) -> None:
        width = self._data.shape[1]
        # Element i of this view is frames[i : i + width] as one value, so a row is copied in one move.
        windows = np.ndarray(len(frames) - width + 1, f"V{width}", frames, strides=(1,))
        windows[offsets] = self._data.view(windows.dtype)[:, 0]


class _Varints:
    """A column of integers [n, k] at seven bits a byte, lowest first. The eighth says that more follow."""

    def __init__(self, values: np.ndarray, bits: int) -> None:
        self._planes: list[np.ndarray] = []  # Every value's first byte, every value's second, and so on.
        self._widths = np.ones(values.shape, np.uint8)  # [n, k]; each value's number of bytes.
        for shift in range(0, bits, 7):
            rest = values.ravel() >> shift
            has_more = (rest > 0x7F).view(np.uint8)
            self._planes.append(rest.astype(np.uint8) | (has_more * np.uint8(0x80)))
            self._widths += has_more.reshape(values.shape)
        self.sizes = self._widths.sum(axis=1, dtype=np.int32)

    def write(self, frames: np.ndarray, offsets: np.ndarray) -> None:
        # A value starts at its row's offset plus the widths of the values before it.
        steps = np.empty(self._widths.shape, np.intp)
        steps[:, 0] = offsets
        steps[:, 1:] = self._widths[:, :-1]
        value_starts = np.cumsum(steps, axis=1, out=steps).ravel()
        # The last bytes go first, so that what a short value spills is overwritten by the next value.
        for byte in reversed(range(len(self._planes))):
            frames[byte:][value_starts] = self._planes[byte]


def _payload(values: np.ndarray) -> _Bytes | _Varints:
    """Returns the column that holds a feature's values."""
    if values.dtype.kind == "f":
        return _Bytes(values.astype("<f4", order="C").view(np.uint8))
    bits = int(values.max()).bit_length()
    if bits <= 7:  # Each value is its own varint.
        return _Bytes(values.astype(np.uint8, order="C"))
    return _Varints(values, bits)


def _headers(sizes: np.ndarray, header_for: Callable[[int], bytes]) -> _Bytes:
    """Returns a column of headers, each of which depends only on the size of what follows it."""
    # This finds the distinct sizes as `np.unique` would, but without sorting.
    smallest = sizes.min()
    does_occur = np.bincount(sizes - smallest) > 0
    distinct_sizes = smallest + np.flatnonzero(does_occur)
    header_of_row = (np.cumsum(does_occur) - 1)[sizes - smallest]

    headers = [header_for(size) for size in distinct_sizes.tolist()]
    padded_headers = np.array(headers).view(np.uint8).reshape(len(headers), -1)
    header_sizes = np.array([len(header) for header in headers])
    return _Bytes(padded_headers.take(header_of_row, axis=0), header_sizes[header_of_row])


def _field_header(number: int, size: int) -> bytes:
    """Returns the bytes that open a protobuf field of `size` bytes: its tag, and its size as a varint."""
    header = [(number << 3) | _LENGTH_DELIMITED]
    while size > 0x7F:
        header.append((size & 0x7F) | 0x80)
        size >>= 7
    return bytes([*header, size])


@functools.lru_cache(maxsize=1 << 14)
def _feature_header(name: str, is_float: bool, payload_size: int) -> bytes:
    """Returns all of a feature's entry that comes before its values. It is built from the inside out."""
    list_field = _FEATURE_FLOAT_LIST if is_float else _FEATURE_INT64_LIST
    header = b""
    for number in (_LIST_VALUES, list_field, _ENTRY_FEATURE):
        header = _field_header(number, len(header) + payload_size) + header
    header = _field_header(_ENTRY_KEY, len(name)) + name.encode() + header
    return _field_header(_FEATURES_ENTRY, len(header) + payload_size) + header


@functools.lru_cache(maxsize=1 << 14)
def _record_header(features_size: int) -> bytes:
    """Returns all of a frame that comes before its first feature."""
    header = _field_header(_EXAMPLE_FEATURES, features_size)
    return tfrecord.frame_header(len(header) + features_size) + header
