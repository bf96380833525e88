"""Feeds records to a model. A training batch is a function of the seed and the step.

A row is what a batch has `batch_size` of: one record, or with packing several.
"""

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
from bertsmith.records.arithmetic import divide_up
from bertsmith.records.batches import SOURCE_FEATURE, BatchMaker, Features
from bertsmith.records.bookmarks import Bookmarks, path_for_entry
from bertsmith.records.masking import Masker
from bertsmith.records.mixing import Mixture
from bertsmith.records.order import CHUNK_ROWS, GroupStart, RowOrder
from bertsmith.records.packing import WINDOW, RowLayout
from bertsmith.records.schema import PART_PREFIX, UNPAIRED_PART_PREFIX, decode_records
from bertsmith.records.sets import RecordSet, open_records
from bertsmith.records.shard_facts import RecordSource
from bertsmith.records.streaming import streamed_records

logger = logging.getLogger(__name__)

SHUFFLED_TOKENS = 2**22  # The shuffle buffer holds this many.
_MAX_THREADS = 8
_SEED_LIMIT = 2**31
# The layout of packed rows is chosen from the first records of a few sources.
_SAMPLED_SOURCES = 16
_SAMPLED_RECORDS = 256
# tf.data would rewrite the source of each function that it maps. That takes seconds, and none needs it.
without_autograph = tf.autograph.experimental.do_not_convert


def input_fn_builder(
    input_files: str | Sequence[str],
    max_seq_length: int | None,
    max_predictions_per_seq: int | None,
    is_training: bool,
    num_cpu_threads: int = 4,
) -> Callable[[Mapping[str, Any]], tf.data.Dataset]:
    """Returns an `input_fn`. Training repeats the records without end, and evaluation reads each once.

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
    """Makes the datasets of a set of records. Each of its `for_` methods is an `input_fn`.

    In training, each source's masker draws new masks, and `pack` puts several examples in a row.
    """

    records: RecordSet
    maskers: Mapping[RecordSource, Masker] = dataclasses.field(default_factory=dict)
    pack: bool = False
    vocab_size: int | None = None
    bookmarks_file: str | None = None
    shares: Sequence[float] = ()  # Each entry's share of the rows. Without any, the entries are read as one.
    mixture: "RecordFeed | None" = None  # The feed of which this is one entry.

    @without_autograph
    def for_evaluation(self, params: Mapping[str, Any]) -> tf.data.Dataset:
        """Returns each record once, in order and with its own masks."""
        plain_feed = RecordFeed(self.records, vocab_size=self.vocab_size)
        maker = plain_feed._maker
        # In a sample, a shard's count is below that of its file.
        counts = np.array([shard.count for shard in self.records.shards])
        serialized = tf.data.Dataset.range(len(counts)).flat_map(
            lambda index: plain_feed._read_shard(index).take(tf.gather(counts, index))
        )
        return serialized.batch(params["batch_size"]).map(maker.parse).map(maker.for_model).prefetch(2)

    @without_autograph
    def for_evaluation_by_entry(self, params: Mapping[str, Any]) -> tf.data.Dataset:
        """Returns the batches of `for_evaluation` with a feature for each entry, which is 1 in its rows."""
        batch_size = params["batch_size"]
        parts = self.records.split()
        part_stops = np.cumsum([part.count for part in parts])

        def with_entry_features(batch_number: tf.Tensor, features: Features) -> Features:
            rows = batch_number * batch_size + tf.range(tf.shape(features["input_ids"], tf.int64)[0])
            is_in_part = tf.one_hot(tf.searchsorted(part_stops, rows, "right"), len(parts))  # [rows, parts]
            features = dict(features)
            for part, indicator in zip(parts, tf.unstack(is_in_part, axis=1), strict=True):
                if part.shards:
                    prefix = PART_PREFIX if part.has_paired_shards else UNPAIRED_PART_PREFIX
                    features[prefix + part.entries[0].label] = indicator
            return features

        return self.for_evaluation(params).enumerate().map(with_entry_features)

    @without_autograph
    def for_training(
        self, params: Mapping[str, Any], host_share: tuple[int, int] = (0, 1)
    ) -> tf.data.Dataset:
        """Returns endless batches, from that of `params["start_step"]` on.

        `host_share` is (index, count): only that one of `count` equal parts of each batch is made.
        """
        batch_size = params["batch_size"]
        start_step = params.get("start_step", 0)
        seed = params.get("seed", 0) % _SEED_LIMIT
        host, hosts = host_share
        first_row = start_step * batch_size
        if self.shares:
            chunks = self._mixed_rows(seed, first_row, writes_bookmarks=host == 0)
        else:
            chunks = self._serialized_rows(seed, first_row, writes_bookmarks=host == 0)

        maker = self._maker
        host_rows = slice(batch_size * host // hosts, batch_size * (host + 1) // hosts)
        rows_to_parse = maker.rows_for(host_rows)

        def parse(step: tf.Tensor, batch: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, Features]:
            serialized = tf.ensure_shape(batch, [batch_size, *batch.shape[1:]])[rows_to_parse]
            is_taken = tf.not_equal(serialized, "")
            if self.pack:
                serialized = tf.boolean_mask(serialized, is_taken)
            return step, is_taken, maker.parse(serialized)

        def finish(step: tf.Tensor, is_taken: tf.Tensor, features: Features) -> Features:
            if self.pack or self.maskers:
                features = maker.mask_and_pack(features, is_taken, host_rows, seed, step)
            return maker.for_model(features)

        threads = min(max(usable_cpus() - 1, 1), _MAX_THREADS)  # One CPU is left to read and shuffle.
        batches = chunks.rebatch(batch_size).enumerate(start_step)
        # These are two stages so that parsing goes on while NumPy holds the GIL.
        batches = batches.map(parse, threads, deterministic=True)
        batches = batches.map(finish, threads, deterministic=True)
        options = tf.data.Options()
        options.autotune.enabled = False  # It has nothing to tune, and would time every row at every stage.
        return batches.prefetch(2).with_options(options)

    def by_entry(self) -> list["RecordFeed"]:
        """Returns a feed for each entry, with the masks and the layout of the mixture."""
        feeds = []
        for number, part in enumerate(self.records.split(), 1):
            bookmarks_file = path_for_entry(self.bookmarks_file, number) if self.bookmarks_file else None
            feeds.append(dataclasses.replace(self, records=part, bookmarks_file=bookmarks_file, mixture=self))
        return feeds

    @without_autograph
    def estimated_rows(self) -> float:
        """Returns the rows in an epoch, if all records pack as those of the first window do."""
        if not self.pack or not self.records.shards:
            return self.records.count
        rows = next(iter(self._read_shard(0).batch(WINDOW)))  # [rows, examples]
        records_in_rows = int(tf.math.count_nonzero(rows))
        return self.records.count * len(rows) / records_in_rows

    def count_rows(self) -> list[int]:
        """Returns the rows of each shard, by reading all of them. They are the same in every epoch."""
        logger.info("Counting packed rows to find this step's place in the data.")
        counts = tf.data.Dataset.range(len(self.records.shards)).map(
            lambda index: self._read_shard(index).reduce(0, lambda count, _: count + 1), usable_cpus()
        )
        return [int(count) for count in counts]

    def _mixed_rows(self, seed: int, first_row: int, *, writes_bookmarks: bool) -> tf.data.Dataset:
        """Returns chunks of serialized rows from `first_row` on, in which each entry has its share."""
        feeds = [feed for feed, share in zip(self.by_entry(), self.shares, strict=True) if share]
        mixture = Mixture([share for share in self.shares if share])
        first_rows = mixture.taken_before(first_row)
        streams = []
        for index, feed in enumerate(feeds):
            own_seed = (seed + index) % _SEED_LIMIT
            chunks = feed._serialized_rows(
                own_seed, first_rows[index], writes_bookmarks=writes_bookmarks, streams=len(feeds)
            )
            streams.append(chunks.unbatch())
        return mixture.rows(streams, first_row).batch(CHUNK_ROWS).prefetch(2)

    def _serialized_rows(
        self, seed: int, first_row: int, *, writes_bookmarks: bool, streams: int = 1
    ) -> tf.data.Dataset:
        """Returns chunks of serialized rows from `first_row` on. A mixture's `streams` share the buffer."""
        record_counts = [shard.count for shard in self.records.shards]
        buffer_rows = max(SHUFFLED_TOKENS // self.records.max_seq_length // streams, 1)
        order = RowOrder(record_counts, seed, buffer_rows)
        if not self.pack:
            return order.chunks(self._read_shard, order.locate(first_row, record_counts), first_row)

        bookmarks = (
            Bookmarks(self.bookmarks_file, self._describe_order(seed)) if self.bookmarks_file else None
        )
        start: GroupStart | None = None
        if first_row == 0:
            start = GroupStart(group=0, row=0)
        elif bookmarks:
            start = bookmarks.before(first_row)
        if start is None:
            start = order.locate(first_row, self.count_rows())
        on_group_start = bookmarks.note if bookmarks and writes_bookmarks else None
        return order.chunks(self._read_shard, start, first_row, on_group_start)

    def _describe_order(self, seed: int) -> str:
        """Returns all that decides the order of packed rows. If its form changes, a resumed run recounts."""
        masked_shares = [masker.options.masked_lm_prob for masker in self.maskers.values()]
        return f"{self.records.fingerprint} {seed} {self._maker.layout} {masked_shares}"

    @functools.cached_property
    def _maker(self) -> BatchMaker:
        if self.mixture:
            return self.mixture._maker
        maker = BatchMaker(self.records, self.vocab_size, self.maskers)
        if not self.pack:
            return maker
        # A row has room for as many examples as the shortest source needs to fill it.
        path_by_source = {self.records.sources[shard.path].name: shard.path for shard in self.records.shards}
        paths = list(path_by_source.values())
        sampled_paths = paths[:: divide_up(len(paths), _SAMPLED_SOURCES)]
        short_length = min(map(_short_length, sampled_paths))
        layout = RowLayout.of(self.records.max_seq_length, maker.max_predictions, short_length)
        return dataclasses.replace(maker, layout=layout)

    def _read_shard(self, index: tf.Tensor | int) -> tf.data.Dataset:
        """Returns a shard's rows: serialized records, or if packed vectors of them, with "" as padding."""
        shards = self.records.shards

        if any(files.is_remote(shard.path) for shard in shards):
            records = streamed_records(self.records, index)
        else:
            records = self._records_read_by_tensorflow(index)
        sources = list(self.maskers)
        if len(sources) > 1:  # Joining two serialized Examples merges their features.
            suffixes = [_source_example(sources.index(self.records.sources[shard.path])) for shard in shards]
            suffix = tf.gather(suffixes, index)
            records = records.map(lambda record: record + suffix)
        if not self.pack:
            return records
        return records.batch(WINDOW).map(self._maker.group_into_rows).unbatch()

    def _records_read_by_tensorflow(self, index: tf.Tensor | int) -> tf.data.Dataset:
        shards = self.records.shards

        def unchanged_path(index: int) -> bytes:  # Shards are opened by name again in every epoch.
            self.records.check_unchanged(shards[index])
            return shards[index].path.encode()

        path = tf.reshape(tf.numpy_function(unchanged_path, [index], tf.string), [])
        compression = tf.gather([shard.compression for shard in shards], index)
        return tf.data.TFRecordDataset(path, compression, buffer_size=1 << 20)


def _short_length(path: str) -> float:
    """Returns the mean length of the shortest quarter of a shard's first records."""
    sample = decode_records(itertools.islice(tfrecord.read_records(path), _SAMPLED_RECORDS), path)
    lengths = np.sort(sample["input_mask"].sum(axis=1))
    shortest_quarter = lengths[: divide_up(len(lengths), 4)]
    return max(float(shortest_quarter.mean()), 1.0)


def _source_example(index: int) -> bytes:
    """Returns a serialized Example whose only feature is the index of a source."""
    features = {"feature": {SOURCE_FEATURE: {"int64_list": {"value": [index]}}}}
    return tf.train.Example(features=features).SerializeToString()
