"""Writes a batch of `tf.train.Example` records as TFRecord bytes, with no Python object a value.

Each record is laid out as one row of a byte matrix, in which every field has the room that its longest
value needs. A second matrix marks the bytes in use, and one boolean index squeezes out the rest.
"""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import google_crc32c
import numpy as np

from bertsmith.data import tfrecord

# Field numbers, from TensorFlow's example.proto and feature.proto.
_FEATURES = _ENTRY = _KEY = _VALUES = 1
_FEATURE, _FLOAT_LIST, _INT64_LIST = 2, 2, 3


class _Column(NamedTuple):
    """`data` and `used` broadcast to [n, width], and `sizes`, the bytes used in each row, to [n]."""

    data: np.ndarray
    used: np.ndarray | bool
    sizes: np.ndarray


def encode_records(features: Mapping[str, np.ndarray]) -> np.ndarray:
    """The framed records, as uint8. Each feature is [n, k]: floats, or integers that are not negative."""
    columns = []
    for name, values in features.items():
        is_float = values.dtype.kind == "f"
        payload = _fixed(values.astype("<f4").view(np.uint8)) if is_float else _varints(values)
        columns += [_by_size(payload.sizes, functools.partial(_feature_header, name, is_float)), payload]
    count = len(values)
    columns.insert(0, _by_size(sum(column.sizes for column in columns), _record_header))
    columns.append(_fixed(np.zeros((1, tfrecord.FOOTER_BYTES), np.uint8)))

    edges = np.cumsum([0, *(column.data.shape[1] for column in columns)])
    matrix, used = np.empty((count, edges[-1]), np.uint8), np.ones((count, edges[-1]), bool)
    for column, start, stop in zip(columns, edges, edges[1:], strict=False):
        matrix[:, start:stop] = column.data
        if column.used is not True:
            used[:, start:stop] = column.used
    frames = matrix[used]
    _write_crcs(frames, np.broadcast_to(sum(column.sizes for column in columns), count))
    return frames


def _fixed(data: np.ndarray) -> _Column:
    return _Column(data, True, np.array([data.shape[1]]))


def _varints(values: np.ndarray) -> _Column:
    bits = int(values.max()).bit_length()
    if bits <= 7:
        return _fixed(values.astype(np.uint8))
    indices = values.astype(np.intp)
    data, used = (table.take(indices).view(np.uint8) for table in _varint_tables(bits))
    return _Column(data, used.view(bool), used.sum(axis=1, dtype=np.int32))


@functools.cache
def _varint_tables(bits: int) -> tuple[np.ndarray, np.ndarray]:
    """For each value below 2**bits, its varint's bytes and which of them it uses, each as one integer."""
    width = 2 if bits <= 14 else 4
    rests = np.arange(1 << bits)[:, None] >> (7 * np.arange(width))  # [2**bits, width]
    data = ((rests & 0x7F) | (rests > 0x7F) << 7).astype(np.uint8)
    used = (rests > 0) | (np.arange(width) == 0)
    return data.view(f"u{width}").ravel(), used.view(f"u{width}").ravel()


def _by_size(sizes: np.ndarray, header_for: Callable[[int], bytes]) -> _Column:
    """A column of headers, each of which depends only on the size of what follows it."""
    distinct, which = np.unique(sizes, return_inverse=True)
    headers = list(map(header_for, distinct.tolist()))
    data = np.array(headers).view(np.uint8).reshape(len(headers), -1)
    lengths = np.array(list(map(len, headers)))
    used = np.arange(data.shape[1]) < lengths[:, None]
    return _Column(data.take(which, axis=0), bool(used.all()) or used.take(which, axis=0), lengths[which])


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


def _write_crcs(frames: np.ndarray, frame_sizes: np.ndarray) -> None:
    ends = np.cumsum(frame_sizes)
    starts, stops = ends - frame_sizes + tfrecord.HEADER_BYTES, ends - tfrecord.FOOTER_BYTES
    data = frames.tobytes()
    records = (data[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True))
    crcs = tfrecord.mask_crc(np.fromiter(map(google_crc32c.value, records), np.int64, len(ends)))
    footers = stops[:, None] + np.arange(tfrecord.FOOTER_BYTES)
    frames[footers] = crcs.astype("<u4")[:, None].view(np.uint8)
