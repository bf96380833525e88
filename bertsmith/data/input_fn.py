"""Feeds records to a model. A training batch is a function of the seed and the step."""

import collections
import contextlib
import dataclasses
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bertsmith.data.masking import Masker
from bertsmith.data.packing import WINDOW, RowLayout
from bertsmith.data.record_set import RecordSet, open_records
from bertsmith.data.row_order import shuffled_rows
from bertsmith.errors import BertsmithError

logger = logging.getLogger(__name__)

_SHUFFLED_TOKENS = 2**22
Features = dict[str, Any]


def input_fn_builder(
    input_files: Sequence[str],
    max_seq_length: int | None,
    max_predictions_per_seq: int | None,
    is_training: bool,
    num_cpu_threads: int = 4,
) -> Callable[[Mapping[str, Any]], tf.data.Dataset]:
    """Training repeats the records without end; evaluation reads each once.

    The two lengths, where given, must be those of the records. `num_cpu_threads` has no effect.
    """
    records = open_records(input_files if isinstance(input_files, str) else ",".join(map(str, input_files)))
    check_lengths(records, max_seq_length=max_seq_length, max_predictions_per_seq=max_predictions_per_seq)
    feed = RecordFeed(records)
    return feed.for_training if is_training else feed.for_evaluation


def check_lengths(records: RecordSet, **lengths: int | None) -> None:
    for name, given in lengths.items():
        if given is not None and given != getattr(records, name):
            raise BertsmithError(
                f"--{name} is {given}, but the records in {records.shards[0].path} have "
                f"{getattr(records, name)}. Leave the flag out: it is read from the records."
            )


@dataclasses.dataclass(frozen=True)
class RecordFeed:
    """In training, a `masker` draws new masks for every batch, and `pack` puts several examples in a row."""

    records: RecordSet
    masker: Masker | None = None
    pack: bool = False
    vocab_size: int | None = None

    def for_evaluation(self, params: Mapping[str, Any]) -> tf.data.Dataset:
        columns = [shard.path for shard in self.records.shards], [s.compression for s in self.records.shards]
        serialized = tf.data.Dataset.from_tensor_slices(columns).flat_map(tf.data.TFRecordDataset)
        return serialized.batch(params["batch_size"]).map(self._parse).map(self._for_model).prefetch(2)

    def for_training(self, params: Mapping[str, Any]) -> tf.data.Dataset:
        batch_size, start_step = params["batch_size"], params.get("start_step", 0)
        seed = params.get("seed", 0) % 2**31
        rows = shuffled_rows(
            self.records.shards,
            self._read_shard,
            row_counts=self._count_rows()
            if start_step and self.pack
            else [s.count for s in self.records.shards],
            buffer_rows=_SHUFFLED_TOKENS // self.records.max_seq_length,
            seed=seed,
            start_row=start_step * batch_size,
        )

        def prepare(step: tf.Tensor, serialized: tf.Tensor) -> Features:
            if not self.pack and not self.masker:
                return self._for_model(self._parse(serialized))
            taken = tf.not_equal(serialized, "")
            examples = self._parse(tf.boolean_mask(serialized, taken))
            widths = self._layout.widths() if self.pack else self._widths(self._predictions)

            def in_numpy(step: int, taken: np.ndarray, *columns: np.ndarray) -> list[np.ndarray]:
                features = dict(zip(examples, columns, strict=True))
                if self.masker:
                    features |= _masked_anew(features, self.masker, np.random.default_rng([seed, step]))
                if self.pack:
                    features = self._layout.lay_out(features, taken)
                return [features[name] for name in widths]

            dtypes = [tf.float32 if name.endswith("_weights") else tf.int32 for name in widths]
            columns = tf.numpy_function(in_numpy, [step, taken, *examples.values()], dtypes, stateful=False)
            shaped = zip(widths.items(), columns, strict=True)
            return self._for_model(
                {name: tf.ensure_shape(c, [batch_size, width]) for (name, width), c in shaped}
            )

        return rows.batch(batch_size, drop_remainder=True).enumerate(start_step).map(prepare).prefetch(2)

    def examples_a_row(self) -> float:
        """Estimated from the first window."""
        first = self.records.shards[0]
        rows = next(iter(self._read_shard(first.path, first.compression).batch(WINDOW)))
        return int(tf.math.count_nonzero(rows)) / len(rows)

    @property
    def _predictions(self) -> int:
        """Masks that are drawn anew may be more or fewer than the records hold."""
        if not self.masker:
            return self.records.max_predictions_per_seq
        return self.masker.max_predictions

    @property
    def _layout(self) -> RowLayout:
        return RowLayout.of(self.records.max_seq_length, self._predictions)

    def _widths(self, predictions: int) -> dict[str, int]:
        return {
            **dict.fromkeys(("input_ids", "input_mask", "segment_ids"), self.records.max_seq_length),
            **dict.fromkeys(("masked_lm_positions", "masked_lm_ids", "masked_lm_weights"), predictions),
            "next_sentence_labels": 1,
        }

    def _parse(self, serialized: tf.Tensor) -> Features:
        widths = self._widths(self.records.max_predictions_per_seq)
        if self.masker and self.records.has_word_starts:
            widths["word_starts"] = self.records.max_seq_length
        described = {
            name: tf.io.FixedLenFeature([width], tf.float32 if name.endswith("_weights") else tf.int64)
            for name, width in widths.items()
        }
        parsed = tf.io.parse_example(serialized, described)
        features = {name: tf.cast(x, tf.int32) if x.dtype == tf.int64 else x for name, x in parsed.items()}
        if self.vocab_size:  # A compiled lookup would quietly use the last row instead.
            largest = tf.maximum(
                tf.reduce_max(features["input_ids"]), tf.reduce_max(features["masked_lm_ids"])
            )
            tf.debugging.Assert(largest < self.vocab_size, ["A record has the id", largest])
        return features

    def _for_model(self, features: Features) -> Features:
        if not self.records.has_next_sentence:
            return {name: value for name, value in features.items() if not name.startswith("next_sentence")}
        return features

    def _read_shard(self, path: tf.Tensor, compression: tf.Tensor) -> tf.data.Dataset:
        """A row is one serialized record, or when packed a vector of them, padded with empty strings."""
        records = tf.data.TFRecordDataset(path, compression, buffer_size=1 << 20)

        def assign(lengths: np.ndarray, predictions: np.ndarray) -> np.ndarray:
            return self._layout.assign(lengths, self.masker.budget(lengths) if self.masker else predictions)

        def pack(serialized: tf.Tensor) -> tf.Tensor:
            features = self._parse(serialized)
            counts = [
                tf.math.count_nonzero(features[name], 1) for name in ("input_mask", "masked_lm_weights")
            ]
            members = tf.numpy_function(assign, counts, tf.int32, stateful=False)
            members = tf.ensure_shape(members, [None, self._layout.examples])
            return tf.gather(tf.concat([[""], serialized], 0), members + 1)

        return records.batch(WINDOW).map(pack).unbatch() if self.pack else records

    def _count_rows(self) -> list[int]:
        """Windows are the same in every epoch, so one pass finds any step's place."""
        logger.info("Counting packed rows to find this step's place in the data.")
        shards = (self._read_shard(shard.path, shard.compression) for shard in self.records.shards)
        return [sum(map(len, rows.batch(WINDOW))) for rows in shards]


def _masked_anew(features: Features, masker: Masker, rng: np.random.Generator) -> Features:
    input_ids = features["input_ids"].copy()
    rows, slots = np.nonzero(features["masked_lm_weights"])
    input_ids[rows, features["masked_lm_positions"][rows, slots]] = features["masked_lm_ids"][rows, slots]
    return masker(input_ids, features["input_mask"].sum(axis=1), rng, features.get("word_starts"))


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
