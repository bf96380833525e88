"""Serialized records into a model's features: parsed, and in training perhaps masked anew and packed."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from bertsmith.records.masking import Masker
from bertsmith.records.packing import RowLayout
from bertsmith.records.schema import FEATURES, feature_widths
from bertsmith.records.sets import RecordSet, RecordSource

MASK_BLOCK_ROWS = 128  # Each such block has its own seed, so a host can mask its rows without the others.
Features = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class BatchMaker:
    """Each source's masker draws new masks. With a `layout`, a row holds several examples."""

    records: RecordSet
    vocab_size: int | None = None
    maskers: Mapping[RecordSource, Masker] = dataclasses.field(default_factory=dict)
    layout: RowLayout | None = None

    @property
    def predictions(self) -> int:
        """Masks that are drawn anew may be more or fewer than the records hold."""
        drawn = (masker.max_predictions for masker in self.maskers.values())
        return max(drawn, default=self.records.max_predictions_per_seq)

    def _described(self) -> dict[str, tf.io.FixedLenFeature]:
        length = self.records.max_seq_length
        described = {
            name: tf.io.FixedLenFeature([width], tf.float32 if name.endswith("_weights") else tf.int64)
            for name, width in feature_widths(length, self.records.max_predictions_per_seq).items()
        }
        if self.maskers:
            described["source"] = tf.io.FixedLenFeature([], tf.int64, 0)
        if any(source.has_word_starts for source in self.maskers):
            described["word_starts"] = tf.io.FixedLenFeature([length], tf.int64, [0] * length)
        return described

    def parse(self, serialized: tf.Tensor) -> Features:
        described, stored = self._described(), self.records.stored_names
        absent = {name: described.pop(name) for name in FEATURES if name not in stored}
        found = tf.io.parse_example(serialized, {stored.get(name, name): x for name, x in described.items()})
        parsed = {name: found[stored.get(name, name)] for name in sorted(described)}
        parsed |= {name: tf.zeros([tf.size(serialized), *x.shape], x.dtype) for name, x in absent.items()}
        features = {name: tf.cast(x, tf.int32) if x.dtype == tf.int64 else x for name, x in parsed.items()}
        if self.vocab_size:  # A compiled lookup would quietly use the last row instead.
            largest = tf.reduce_max(
                [tf.reduce_max(features[name]) for name in ("input_ids", "masked_lm_ids")]
            )
            tf.debugging.Assert(largest < self.vocab_size, ["A record has the id", largest])
        return features

    def group_into_rows(self, serialized: tf.Tensor) -> tf.Tensor:
        """[records] of one shard -> [rows, examples]"""
        layout = self.layout
        assert layout

        def assign(lengths: np.ndarray, other: np.ndarray) -> np.ndarray:
            budget = list(self.maskers.values())[other[0]].budget(lengths) if self.maskers else other.sum(1)
            members = layout.assign(lengths, budget.astype(np.int64))
            return np.argwhere(members >= 0)[np.argsort(members[members >= 0])]  # Each record's row and slot.

        # Every host must pack all the rows, so this parses only what decides the packing.
        other = "source" if self.maskers else "masked_lm_weights"
        features = tf.io.parse_example(serialized, {n: self._described()[n] for n in ("input_mask", other)})
        inputs = [tf.reduce_sum(features["input_mask"], 1), features[other]]
        places = tf.ensure_shape(tf.numpy_function(assign, inputs, tf.int64, stateful=False), [None, 2])
        shape = [tf.reduce_max(places[:, 0]) + 1, layout.examples]
        return tf.tensor_scatter_nd_update(tf.fill(shape, ""), places, serialized)

    def rows_for(self, own: slice) -> slice:
        """Masks are drawn for whole blocks, so a host parses those that its `own` rows lie in."""
        block = MASK_BLOCK_ROWS if self.maskers else 1
        return slice(own.start // block * block, -(-own.stop // block) * block)

    def mask_and_pack(
        self, examples: Features, taken: tf.Tensor, own: slice, seed: int, step: tf.Tensor
    ) -> Features:
        """Makes the rows `own` of a batch, from `rows_for(own)`."""
        first = self.rows_for(own).start
        unpacked = feature_widths(self.records.max_seq_length, self.predictions)
        widths = self.layout.widths() if self.layout else unpacked

        def in_numpy(step: int, taken: np.ndarray, *columns: np.ndarray) -> list[np.ndarray]:
            features = dict(zip(examples, columns, strict=True))
            if self.maskers:
                blocks = (first + np.nonzero(taken)[0]) // MASK_BLOCK_ROWS
                features |= self._masked_anew(features, blocks, [seed, int(step)])
            if self.layout:
                features = self.layout.lay_out(features, taken)
            return [features[name][own.start - first : own.stop - first] for name in widths]

        dtypes = [tf.float32 if name.endswith("_weights") else tf.int32 for name in widths]
        columns = tf.numpy_function(in_numpy, [step, taken, *examples.values()], dtypes, stateful=False)
        for column, width in zip(columns, widths.values(), strict=True):
            column.set_shape([own.stop - own.start, width])
        return dict(zip(widths, columns, strict=True))

    def _masked_anew(self, features: Features, blocks: np.ndarray, seeds: list[int]) -> Features:
        """Puts the labels back into the text, and lets each source's masker hide other tokens."""
        input_ids, lengths = features["input_ids"].copy(), features["input_mask"].sum(1, np.int32)
        used, row_starts = features["masked_lm_weights"] > 0, np.arange(0, input_ids.size, input_ids.shape[1])
        input_ids.put(
            (features["masked_lm_positions"] + row_starts[:, None])[used], features["masked_lm_ids"][used]
        )
        parts, places = [], []
        for block in range(blocks[0], blocks[-1] + 1):
            rng = np.random.default_rng([*seeds, block])
            for index, (source, masker) in enumerate(self.maskers.items()):
                places.append(own := np.flatnonzero((blocks == block) & (features["source"] == index)))
                word_starts = features["word_starts"][own] if source.has_word_starts else None
                parts.append(masker(input_ids.take(own, axis=0), lengths[own], rng, word_starts))
        order = np.argsort(np.concatenate(places)) if len(self.maskers) > 1 else slice(None)
        return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}

    def for_model(self, features: Features) -> Features:
        if not self.records.has_next_sentence:
            return {name: value for name, value in features.items() if not name.startswith("next_sentence")}
        if False in self.records.pairings and not self.layout:
            has_pair = tf.reduce_max(features["segment_ids"], 1, keepdims=True)
            return features | {"next_sentence_weights": tf.cast(has_pair, tf.float32)}
        return features
