"""Feeds records to a model. A training batch is a function of the seed and the step."""

import collections
import contextlib
import dataclasses
import functools
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.records.masking import Masker
from bertsmith.records.order import shuffled_rows
from bertsmith.records.packing import WINDOW, RowLayout
from bertsmith.records.schema import feature_widths
from bertsmith.records.sets import RecordSet, RecordSource, open_records

logger = logging.getLogger(__name__)

_SHUFFLED_TOKENS = 2**22
Features = dict[str, Any]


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
    records.check_lengths(max_seq_length=max_seq_length, max_predictions_per_seq=max_predictions_per_seq)
    feed = RecordFeed(records)
    return feed.for_training if is_training else feed.for_evaluation


@dataclasses.dataclass(frozen=True)
class RecordFeed:
    """In training, each source's masker draws new masks, and `pack` puts several examples in a row."""

    records: RecordSet
    maskers: Mapping[RecordSource, Masker] = dataclasses.field(default_factory=dict)
    pack: bool = False
    vocab_size: int | None = None

    def for_evaluation(self, params: Mapping[str, Any]) -> tf.data.Dataset:
        feed = RecordFeed(self.records, vocab_size=self.vocab_size)
        serialized = tf.data.Dataset.range(len(self.records.shards)).flat_map(feed._read_shard)
        return serialized.batch(params["batch_size"]).map(feed._parse).map(feed._for_model).prefetch(2)

    def for_training(self, params: Mapping[str, Any]) -> tf.data.Dataset:
        batch_size, start_step = params["batch_size"], params.get("start_step", 0)
        shards, seed = self.records.shards, params.get("seed", 0) % 2**31
        rows = shuffled_rows(
            shards,
            self._read_shard,
            row_counts=self._count_rows() if start_step and self.pack else [s.count for s in shards],
            buffer_rows=_SHUFFLED_TOKENS // self.records.max_seq_length,
            seed=seed,
            start_row=start_step * batch_size,
        )
        batches = rows.batch(batch_size, drop_remainder=True)
        if not self.pack and not self.maskers:
            return batches.map(lambda serialized: self._for_model(self._parse(serialized))).prefetch(2)
        return batches.enumerate(start_step).map(functools.partial(self._mask_and_pack, seed)).prefetch(2)

    def examples_per_row(self) -> float:
        """Estimated from the first window."""
        rows = next(iter(self._read_shard(0).batch(WINDOW)))
        return int(tf.math.count_nonzero(rows)) / len(rows)

    @property
    def _predictions(self) -> int:
        """Masks that are drawn anew may be more or fewer than the records hold."""
        drawn = (masker.max_predictions for masker in self.maskers.values())
        return max(drawn, default=self.records.max_predictions_per_seq)

    @property
    def _layout(self) -> RowLayout:
        return RowLayout.of(self.records.max_seq_length, self._predictions)

    def _read_shard(self, index: tf.Tensor | int) -> tf.data.Dataset:
        """A row is one serialized record, or when packed a vector of them, padded with empty strings."""
        shards, sources = self.records.shards, list(self.maskers)
        path, compression = tf.unstack(tf.gather([(s.path, s.compression) for s in shards], index))
        records = tf.data.TFRecordDataset(path, compression, buffer_size=1 << 20)
        if len(sources) > 1:  # Joining two serialized Examples merges their features.
            marks = [_source_mark(sources.index(self.records.sources[shard.path])) for shard in shards]
            mark = tf.gather(marks, index)
            records = records.map(lambda record: record + mark)
        return records.batch(WINDOW).map(self._group_into_rows).unbatch() if self.pack else records

    def _count_rows(self) -> list[int]:
        """Windows are the same in every epoch, so one pass finds any step's place."""
        logger.info("Counting packed rows to find this step's place in the data.")
        return [sum(map(len, self._read_shard(i).batch(WINDOW))) for i in range(len(self.records.shards))]

    def _parse(self, serialized: tf.Tensor) -> Features:
        length = self.records.max_seq_length
        widths = feature_widths(length, self.records.max_predictions_per_seq)
        described = {
            name: tf.io.FixedLenFeature([width], tf.float32 if name.endswith("_weights") else tf.int64)
            for name, width in widths.items()
        }
        if self.maskers:
            described["source"] = tf.io.FixedLenFeature([], tf.int64, 0)
        if any(source.has_word_starts for source in self.maskers):
            described["word_starts"] = tf.io.FixedLenFeature([length], tf.int64, [0] * length)
        parsed = tf.io.parse_example(serialized, described)
        features = {name: tf.cast(x, tf.int32) if x.dtype == tf.int64 else x for name, x in parsed.items()}
        if self.vocab_size:  # A compiled lookup would quietly use the last row instead.
            largest = tf.reduce_max(tf.concat([features["input_ids"], features["masked_lm_ids"]], 1))
            tf.debugging.Assert(largest < self.vocab_size, ["A record has the id", largest])
        return features

    def _group_into_rows(self, serialized: tf.Tensor) -> tf.Tensor:
        """[records] of one shard -> [rows, examples]"""

        def assign(lengths: np.ndarray, predictions: np.ndarray, sources: np.ndarray) -> np.ndarray:
            if self.maskers:
                predictions = list(self.maskers.values())[sources[0]].budget(lengths)
            return self._layout.assign(lengths, predictions)

        features = self._parse(serialized)
        counts = [tf.math.count_nonzero(features[name], 1) for name in ("input_mask", "masked_lm_weights")]
        members = tf.numpy_function(assign, [*counts, features.get("source", 0)], tf.int32, stateful=False)
        members = tf.ensure_shape(members, [None, self._layout.examples])
        return tf.gather(tf.concat([[""], serialized], 0), members + 1)

    def _mask_and_pack(self, seed: int, step: tf.Tensor, serialized: tf.Tensor) -> Features:
        taken = tf.not_equal(serialized, "")
        examples = self._parse(tf.boolean_mask(serialized, taken))
        unpacked = feature_widths(self.records.max_seq_length, self._predictions)
        widths = self._layout.widths() if self.pack else unpacked

        def in_numpy(step: int, taken: np.ndarray, *columns: np.ndarray) -> list[np.ndarray]:
            features = dict(zip(examples, columns, strict=True))
            if self.maskers:
                features |= self._masked_anew(features, np.random.default_rng([seed, step]))
            if self.pack:
                features = self._layout.lay_out(features, taken)
            return [features[name] for name in widths]

        dtypes = [tf.float32 if name.endswith("_weights") else tf.int32 for name in widths]
        columns = tf.numpy_function(in_numpy, [step, taken, *examples.values()], dtypes, stateful=False)
        for column, width in zip(columns, widths.values(), strict=True):
            column.set_shape([serialized.shape[0], width])
        return self._for_model(dict(zip(widths, columns, strict=True)))

    def _masked_anew(self, features: Features, rng: np.random.Generator) -> Features:
        """Puts the labels back into the text, and lets each source's masker hide other tokens."""
        input_ids, lengths = features["input_ids"].copy(), features["input_mask"].sum(axis=1)
        rows, slots = np.nonzero(features["masked_lm_weights"])
        input_ids[rows, features["masked_lm_positions"][rows, slots]] = features["masked_lm_ids"][rows, slots]
        masked: Features = {}
        for index, (source, masker) in enumerate(self.maskers.items()):
            own = features["source"] == index
            word_starts = features["word_starts"][own] if source.has_word_starts else None
            for name, values in masker(input_ids[own], lengths[own], rng, word_starts).items():
                masked.setdefault(name, np.zeros((len(own), values.shape[1]), values.dtype))[own] = values
        return masked

    def _for_model(self, features: Features) -> Features:
        if not self.records.has_next_sentence:
            return {name: value for name, value in features.items() if not name.startswith("next_sentence")}
        return features


def _source_mark(index: int) -> bytes:
    features = {"feature": {"source": {"int64_list": {"value": [index]}}}}
    return tf.train.Example(features=features).SerializeToString()


@contextlib.contextmanager
def naming_bad_records(record_sets: list[RecordSet], vocab_size: int) -> Iterator[None]:
    """TensorFlow does not say which file a bad record came from, so this reads them again to find it."""
    try:
        yield
    except (tf.errors.DataLossError, tf.errors.InvalidArgumentError, tf.errors.NotFoundError):
        logger.info("A step failed. Checking the records.")
        for records, shard in ((each, shard) for each in record_sets for shard in each.shards):
            feed = RecordFeed(dataclasses.replace(records, shards=(shard,)), vocab_size=vocab_size)
            try:
                collections.deque(feed.for_evaluation({"batch_size": 1024}), maxlen=0)
            except tf.errors.OpError as error:
                problem = "is gone, or has a record that is damaged or of another shape"
                if found := re.search(r"A record has the id\W*(\d+)", error.message):
                    problem = f"has the id {found[1]}, but the config's vocab_size is {vocab_size}"
                raise BertsmithError(f"{shard.path} {problem}. Make it again, or leave it out.") from error
        raise
