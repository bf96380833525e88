"""Writes a batch of `tf.train.Example` records as TFRecord bytes, with no Python object a value.

A record is a row of columns: headers and values. The columns' sizes give each its place in the output,
and each is then written for all records at once. Every row of a column is written as if it were the longest.
What spills over lands where a later write puts the right bytes.
"""

import functools
from collections.abc import Callable, Mapping

import google_crc32c
import numpy as np

from bertsmith.records import tfrecord

# Field numbers, from TensorFlow's example.proto and feature.proto.
_FEATURES = _ENTRY = _KEY = _VALUES = 1
_FEATURE, _FLOAT_LIST, _INT64_LIST = 2, 2, 3


def encode_records(features: Mapping[str, np.ndarray]) -> bytes:
    """The framed records. Each feature is [n, k]: floats, or integers from 0 to 2**31."""
    columns: list[_Bytes | _Varints] = []
    for name, values in features.items():
        payload, is_float = _payload(values), values.dtype.kind == "f"
        columns += [_headers(payload.sizes, functools.partial(_feature_header, name, is_float)), payload]
    features_sizes = sum(column.sizes for column in columns)
    opening = _headers(np.broadcast_to(features_sizes, len(values)), _record_header)
    frame_sizes = opening.sizes + features_sizes + tfrecord.FOOTER_BYTES
    ends = np.cumsum(frame_sizes)
    starts, footers = ends - frame_sizes, ends - tfrecord.FOOTER_BYTES

    frames, places = np.empty(ends[-1], np.uint8), starts
    for column in (opening, *columns):
        column.write(frames, places)
        places = places + column.sizes
    data = frames.tobytes()
    spans = zip((starts + tfrecord.HEADER_BYTES).tolist(), footers.tolist(), strict=True)
    records = [data[start:stop] for start, stop in spans]
    crcs = tfrecord.mask_crc(np.fromiter(map(google_crc32c.value, records), np.int64, len(records)))
    _Bytes(crcs.astype("<u4")[:, None].view(np.uint8)).write(frames, footers)
    return frames.tobytes()


class _Bytes:
    """`data` is [n, width], or [1, width] for all rows alike. `sizes` says how much of each row counts."""

    def __init__(self, data: np.ndarray, sizes: np.ndarray | None = None) -> None:
        self._data, self.sizes = data, np.array([data.shape[1]]) if sizes is None else sizes

    def write(self, frames: np.ndarray, places: np.ndarray) -> None:
        width = self._data.shape[1]
        windows = np.ndarray(len(frames) - width + 1, f"V{width}", frames, strides=(1,))
        windows[places] = self._data.view(windows.dtype)[:, 0]


class _Varints:
    """Integers [n, k] at seven bits a byte, lowest first. The eighth bit says that another byte follows."""

    def __init__(self, values: np.ndarray, bits: int) -> None:
        self._planes: list[np.ndarray] = []  # Every value's first byte, every value's second, and so on.
        self._widths = np.ones(values.shape, np.uint8)
        for shift in range(0, bits, 7):
            rest = values.ravel() >> shift
            goes_on = (rest > 0x7F).view(np.uint8)
            self._planes.append(rest.astype(np.uint8) | goes_on * np.uint8(0x80))
            self._widths += goes_on.reshape(values.shape)
        self.sizes = self._widths.sum(axis=1, dtype=np.int32)

    def write(self, frames: np.ndarray, places: np.ndarray) -> None:
        steps = np.empty(self._widths.shape, np.intp)
        steps[:, 1:] = self._widths[:, :-1]
        steps[:, 0] = places
        cells = np.cumsum(steps, axis=1, out=steps).ravel()
        for index, plane in reversed(list(enumerate(self._planes))):
            frames[index:][cells] = plane


def _payload(values: np.ndarray) -> _Bytes | _Varints:
    if values.dtype.kind == "f":
        return _Bytes(values.astype("<f4", order="C").view(np.uint8))
    bits = int(values.max()).bit_length()
    return _Bytes(values.astype(np.uint8, order="C")) if bits <= 7 else _Varints(values, bits)


def _headers(sizes: np.ndarray, header_for: Callable[[int], bytes]) -> _Bytes:
    """A column of headers, each of which depends only on the size of what follows it."""
    is_present = np.bincount(above := sizes - sizes.min()) > 0
    headers = list(map(header_for, (np.flatnonzero(is_present) + sizes.min()).tolist()))
    which = (np.cumsum(is_present) - 1)[above]
    data = np.array(headers).view(np.uint8).reshape(len(headers), -1)
    return _Bytes(data.take(which, axis=0), np.array(list(map(len, headers)))[which])


def _field_header(number: int, size: int) -> bytes:
    """Opens a length-delimited protobuf field."""
    header = [number << 3 | 2]
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size])


@functools.lru_cache(maxsize=1 << 14)
def _feature_header(name: str, is_float: bool, payload_size: int) -> bytes:
    header = b""
    for number in (_VALUES, _FLOAT_LIST if is_float else _INT64_LIST, _FEATURE):
        header = _field_header(number, len(header) + payload_size) + header
    header = _field_header(_KEY, len(name)) + name.encode() + header
    return _field_header(_ENTRY, len(header) + payload_size) + header


@functools.lru_cache(maxsize=1 << 14)
def _record_header(features_size: int) -> bytes:
    header = _field_header(_FEATURES, features_size)
    return tfrecord.frame_header(len(header) + features_size) + header
