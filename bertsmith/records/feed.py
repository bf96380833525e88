"""Feeds records to a model. A training batch is a function of the seed and the step."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bertsmith import files
from bertsmith.machine.workers import usable_cpus
from bertsmith.records import tfrecord
from bertsmith.records.batches import BatchMaker, Features
from bertsmith.records.bookmarks import Bookmarks, numbered
from bertsmith.records.masking import Masker
from bertsmith.records.mixing import Mixture
from bertsmith.records.order import CHUNK_ROWS, GroupStart, RowOrder
from bertsmith.records.packing import WINDOW, RowLayout
from bertsmith.records.schema import (
    PART_PREFIX,
    UNPAIRED_PART_PREFIX,
    decode_records,
)
from bertsmith.records.sets import RecordSet, RecordSource, open_records

logger = logging.getLogger(__name__)

SHUFFLED_TOKENS, _MOST_THREADS = 2**22, 8
_SAMPLED_SOURCES, _SAMPLED_RECORDS = 16, 256
# tf.data would rewrite the source of each function that it maps. That takes seconds, and none needs it.
without_autograph = tf.autograph.experimental.do_not_convert


def input_fn_builder(
    input_files: str | Sequence[str],
    max_seq_length: int | None,
    max_predictions_per_seq: int | None,
    is_training: bool,
    num_cpu_threads: int = 4,
) -> Callable[[Mapping[str, Any]], tf.data.Dataset]:
    """Training repeats the records without end; evaluation reads each once.

    The two lengths, where given, must be those of the records. `num_cpu_threads` has no effect.
    """
    records = open_records(files.as_path_list(input_files))
    records.check_complete()
    records.check_lengths(max_seq_length=max_seq_length, max_predictions_per_seq=max_predictions_per_seq)
    records.check_masks("Train on them with `bertsmith pretrain --dynamic_masking`.")
    feed = RecordFeed(records)
    return feed.for_training if is_training else feed.for_evaluation


@dataclasses.dataclass(frozen=True)
class RecordFeed:
    """In training, each source's masker draws new masks, and `pack` puts several examples in a row."""

    records: RecordSet
    maskers: Mapping[RecordSource, Masker] = dataclasses.field(default_factory=dict)
    pack: bool = False
    vocab_size: int | None = None
    bookmarks_file: str | None = None
    shares: Sequence[float] = ()  # Of the rows, for each of the records' entries. Empty to read them as one.
    mixture: "RecordFeed | None" = None  # Of which this is one entry.

    @without_autograph
    def for_evaluation(self, params: Mapping[str, Any]) -> tf.data.Dataset:
        feed = RecordFeed(self.records, vocab_size=self.vocab_size)
        counts = np.array([shard.count for shard in self.records.shards])  # A sample's are below the files'.
        serialized = tf.data.Dataset.range(len(counts)).flat_map(
            lambda index: feed._read_shard(index).take(tf.gather(counts, index))
        )
        return (
            serialized.batch(params["batch_size"])
            .map(feed._maker.parse)
            .map(feed._maker.for_model)
            .prefetch(2)
        )

    @without_autograph
    def for_evaluation_by_entry(self, params: Mapping[str, Any]) -> tf.data.Dataset:
        """Adds a feature for each entry, which is 1 in that entry's rows."""
        size, parts = params["batch_size"], self.records.split()
        ends = np.cumsum([part.count for part in parts])

        def marked(number: tf.Tensor, features: Features) -> Features:
            rows = number * size + tf.range(tf.shape(features["input_ids"], tf.int64)[0])
            marks = tf.unstack(tf.one_hot(tf.searchsorted(ends, rows, "right"), len(ends)), axis=1)
            return features | {
                (PART_PREFIX if True in part.pairings else UNPAIRED_PART_PREFIX) + part.entries[0].label: mark
                for part, mark in zip(parts, marks, strict=True)
                if part.shards
            }

        return self.for_evaluation(params).enumerate().map(marked)

    @without_autograph
    def for_training(
        self, params: Mapping[str, Any], host_share: tuple[int, int] = (0, 1)
    ) -> tf.data.Dataset:
        """`host_share` is (index, count): only that one of `count` equal parts of each batch is made."""
        size, start_step = params["batch_size"], params.get("start_step", 0)
        seed, (host, hosts) = params.get("seed", 0) % 2**31, host_share
        rows = (self._mixed_rows if self.shares else self._serialized_rows)(
            seed, start_step * size, host == 0
        )
        own = slice(size * host // hosts, size * (host + 1) // hosts)
        maker = self._maker
        parsed = maker.rows_for(own)

        def parse(step: tf.Tensor, serialized: tf.Tensor) -> tuple:
            serialized = tf.ensure_shape(serialized, [size, *serialized.shape[1:]])[parsed]
            taken = tf.not_equal(serialized, "")
            return step, taken, maker.parse(tf.boolean_mask(serialized, taken) if self.pack else serialized)

        def finish(step: tf.Tensor, taken: tf.Tensor, examples: Features) -> Features:
            if self.pack or self.maskers:
                examples = maker.mask_and_pack(examples, taken, own, seed, step)
            return maker.for_model(examples)

        # These are two stages so that parsing goes on while NumPy holds the GIL.
        threads = min(max(usable_cpus() - 1, 1), _MOST_THREADS)  # One CPU is left to read and shuffle.
        batches = rows.rebatch(size).enumerate(start_step).map(parse, threads, deterministic=True)
        options = tf.data.Options()
        options.autotune.enabled = False  # It has nothing to tune, and would time every row at every stage.
        return batches.map(finish, threads, deterministic=True).prefetch(2).with_options(options)

    def by_entry(self) -> list["RecordFeed"]:
        """Each entry on its own, with the masks and the layout of the mixture."""
        path = self.bookmarks_file
        return [
            dataclasses.replace(
                self, records=part, bookmarks_file=path and numbered(path, number), mixture=self
            )
            for number, part in enumerate(self.records.split(), 1)
        ]

    def _mixed_rows(self, seed: int, first_row: int, is_first_host: bool) -> tf.data.Dataset:
        used = [(feed, share) for feed, share in zip(self.by_entry(), self.shares, strict=True) if share]
        mixture = Mixture([share for _, share in used])
        streams = [
            feed._serialized_rows((seed + index) % 2**31, row, is_first_host, len(used)).unbatch()
            for index, ((feed, _), row) in enumerate(zip(used, mixture.taken_before(first_row), strict=True))
        ]
        return mixture.rows(streams, first_row).batch(CHUNK_ROWS).prefetch(2)

    def _serialized_rows(
        self, seed: int, first_row: int, is_first_host: bool, streams: int = 1
    ) -> tf.data.Dataset:
        """In chunks. The `streams` of a mixture share the memory for shuffling."""
        counts = [shard.count for shard in self.records.shards]
        buffer_rows = max(SHUFFLED_TOKENS // self.records.max_seq_length // streams, 1)
        order = RowOrder(counts, seed, buffer_rows)
        if not self.pack:
            return order.chunks(self._read_shard, order.locate(first_row, counts), first_row)
        shares = [masker.options.masked_lm_prob for masker in self.maskers.values()]
        identity = f"{self.records.fingerprint} {seed} {self._maker.layout} {shares}"
        bookmarks = Bookmarks(self.bookmarks_file, identity) if self.bookmarks_file else None
        start = (bookmarks and bookmarks.before(first_row)) if first_row else GroupStart(0, 0)
        note = bookmarks.note if bookmarks and is_first_host else None
        return order.chunks(
            self._read_shard, start or order.locate(first_row, self.count_rows()), first_row, note
        )

    @without_autograph
    def estimated_rows(self) -> float:
        """In one epoch, if all records pack as the first window does."""
        if not (self.pack and self.records.shards):
            return self.records.count
        rows = next(iter(self._read_shard(0).batch(WINDOW)))
        return self.records.count * len(rows) / int(tf.math.count_nonzero(rows))

    @functools.cached_property
    def _maker(self) -> BatchMaker:
        if self.mixture:
            return self.mixture._maker
        maker = BatchMaker(self.records, self.vocab_size, self.maskers)
        if not self.pack:
            return maker
        # A row has room for as many examples as the shortest source needs to fill it.
        paths = {self.records.sources[shard.path].name: shard.path for shard in self.records.shards}
        sampled = list(paths.values())[:: -(-len(paths) // _SAMPLED_SOURCES)]
        layout = RowLayout.of(
            self.records.max_seq_length, maker.predictions, min(map(_short_length, sampled))
        )
        return dataclasses.replace(maker, layout=layout)

    def _read_shard(self, index: tf.Tensor | int) -> tf.data.Dataset:
        """A row is one serialized record, or when packed a vector of them, padded with empty strings."""
        shards, sources = self.records.shards, list(self.maskers)

        def unchanged_path(index: int) -> bytes:  # Shards are opened by name again in every epoch.
            self.records.check_unchanged(shards[index])
            return shards[index].path.encode()

        path = tf.reshape(tf.numpy_function(unchanged_path, [index], tf.string), [])
        compression = tf.gather([shard.compression for shard in shards], index)
        records = tf.data.TFRecordDataset(path, compression, buffer_size=1 << 20)
        if len(sources) > 1:  # Joining two serialized Examples merges their features.
            marks = [_source_mark(sources.index(self.records.sources[shard.path])) for shard in shards]
            mark = tf.gather(marks, index)
            records = records.map(lambda record: record + mark)
        return records.batch(WINDOW).map(self._maker.group_into_rows).unbatch() if self.pack else records

    def count_rows(self) -> list[int]:
        """Windows are the same in every epoch, so one pass finds any step's place."""
        logger.info("Counting packed rows to find this step's place in the data.")
        counts = tf.data.Dataset.range(len(self.records.shards)).map(
            lambda index: self._read_shard(index).reduce(0, lambda count, _: count + 1), usable_cpus()
        )
        return list(map(int, counts))


def _short_length(path: str) -> float:
    """The mean length of the shortest quarter of a shard's first records."""
    sample = decode_records(itertools.islice(tfrecord.read_records(path), _SAMPLED_RECORDS), path)
    lengths = np.sort(sample["input_mask"].sum(1))
    return max(float(lengths[: -(-len(lengths) // 4)].mean()), 1.0)


def _source_mark(index: int) -> bytes:
    features = {"feature": {"source": {"int64_list": {"value": [index]}}}}
    return tf.train.Example(features=features).SerializeToString()
