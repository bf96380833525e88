"""Hands the records of shards at URLs to tf.data, in chunks. They take no room on the local disk."""

import itertools
import threading
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from bertsmith.records import tfrecord
from bertsmith.records.arithmetic import divide_up
from bertsmith.records.order import SHARDS_PER_GROUP
from bertsmith.records.sets import RecordSet

RECORDS_PER_CHUNK = 512  # Each hand-over from Python costs as much as many records do.
# Training reads one group of shards, while it fills the buffers of the next two.
_MOST_OPEN_SHARDS = 3 * SHARDS_PER_GROUP + 4


def streamed_records(records: RecordSet, index: tf.Tensor | int) -> tf.data.Dataset:
    """Returns the serialized records of one shard.

    `Dataset.from_generator` is not used, because it changes the settings of the process's allocator.
    """
    chunks = _Chunks(records)
    chunk_counts = np.array([divide_up(shard.count, RECORDS_PER_CHUNK) for shard in records.shards])

    def chunk(number: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(tf.numpy_function(chunks.read, [index, number], tf.string), [None])

    return tf.data.Dataset.range(tf.gather(chunk_counts, index)).map(chunk).unbatch()


class _Chunks:
    """Any chunk can be asked for. A shard stays open after one, so that the next costs no new start."""

    def __init__(self, records: RecordSet) -> None:
        self._records = records
        self._open: dict[tuple[int, int], Iterator[bytes]] = {}  # By the shard and its next chunk.
        self._lock = threading.Lock()

    def read(self, index: int, number: int) -> np.ndarray:
        shard = self._records.shards[index]
        first = int(number) * RECORDS_PER_CHUNK
        with self._lock:
            stream = self._open.pop((int(index), int(number)), None)
        try:
            if stream is None:
                self._records.check_unchanged(shard)
                stream = itertools.islice(tfrecord.read_records(shard.path, check_crc=True), first, None)
            chunk = list(itertools.islice(stream, RECORDS_PER_CHUNK))
        except OSError as error:
            self._records.read_failures.append(error)
            raise

        if first + RECORDS_PER_CHUNK < shard.count:
            with self._lock:
                self._open[int(index), int(number) + 1] = stream
                if len(self._open) > _MOST_OPEN_SHARDS:  # tf.data does not say when it abandons a shard.
                    del self._open[next(iter(self._open))]
        return np.array(chunk, object)
