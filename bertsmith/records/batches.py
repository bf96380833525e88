"""Turns serialized records into a model's features: parsed, and in training perhaps masked anew and packed.

Shapes: n examples, R rows, L = max_seq_length, E = examples a row.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from bertsmith.records.arithmetic import divide_up
from bertsmith.records.masking import Masker
from bertsmith.records.packing import RowLayout
from bertsmith.records.schema import FEATURES, feature_widths
from bertsmith.records.sets import RecordSet
from bertsmith.records.shard_facts import RecordSource

MASK_BLOCK_ROWS = 128  # Each such block has its own seed, so a host can mask its rows without the others.
# `parse` checks the ids, since a compiled lookup would quietly use the last embedding for one too large.
# TensorFlow's error can carry only a message, in which `diagnosis.py` looks for these words.
ID_TOO_LARGE = "A record has the id"
# Where sources are masked differently, the feed adds this feature: the index of the record's masker.
SOURCE_FEATURE = "source"

_FLOAT_FEATURES = ("masked_lm_weights", "next_sentence_weights")
_NEXT_SENTENCE_FEATURES = ("next_sentence_labels", "next_sentence_weights")

Features = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class BatchMaker:
    """Makes batches. Each source's masker draws new masks. With a `layout`, a row holds several examples."""

    records: RecordSet
    vocab_size: int | None = None
    maskers: Mapping[RecordSource, Masker] = dataclasses.field(default_factory=dict)
    layout: RowLayout | None = None

    @property
    def max_predictions(self) -> int:
        """Returns the most masks in an example. New ones may be more or fewer than the records hold."""
        if not self.maskers:
            return self.records.max_predictions_per_seq
        return max(masker.max_predictions for masker in self.maskers.values())

    def _feature_specs(self) -> dict[str, tf.io.FixedLenFeature]:
        length = self.records.max_seq_length
        specs = {
            name: tf.io.FixedLenFeature([width], tf.float32 if name in _FLOAT_FEATURES else tf.int64)
            for name, width in feature_widths(length, self.records.max_predictions_per_seq).items()
        }
        if self.maskers:
            specs[SOURCE_FEATURE] = tf.io.FixedLenFeature([], tf.int64, default_value=0)
        if any(source.has_word_starts for source in self.maskers):
            specs["word_starts"] = tf.io.FixedLenFeature([length], tf.int64, default_value=[0] * length)
        return specs

    def parse(self, serialized: tf.Tensor) -> Features:
        """Returns the features of [n] records. Those of the seven that the records lack are zeros."""
        specs = self._feature_specs()
        absent = [name for name in FEATURES if name not in self.records.stored_names]
        stored_name = {
            name: self.records.stored_names.get(name, name) for name in specs if name not in absent
        }
        stored = tf.io.parse_example(serialized, {stored_name[name]: specs[name] for name in stored_name})

        parsed = {name: stored[stored_name[name]] for name in sorted(stored_name)}
        for name in absent:
            parsed[name] = tf.zeros([tf.size(serialized), *specs[name].shape], specs[name].dtype)
        features = {
            name: tf.cast(values, tf.int32) if values.dtype == tf.int64 else values
            for name, values in parsed.items()
        }
        if self.vocab_size:
            largest_id = tf.maximum(
                tf.reduce_max(features["input_ids"]), tf.reduce_max(features["masked_lm_ids"])
            )
            tf.debugging.Assert(largest_id < self.vocab_size, [ID_TOO_LARGE, largest_id])
        return features

    def group_into_rows(self, serialized: tf.Tensor) -> tf.Tensor:
        """Returns [n] records of one shard as [R, E], with empty strings in the slots that are free."""
        layout = self.layout
        assert layout

        def slots_of(lengths: np.ndarray, mask_feature: np.ndarray) -> np.ndarray:
            """Returns [n, 2]: each record's row, and its slot in that row."""
            if self.maskers:
                masker = list(self.maskers.values())[mask_feature[0]]  # A shard has only one source.
                predictions = masker.budget(lengths)
            else:
                predictions = mask_feature.sum(axis=1)
            examples = layout.assign(lengths, predictions.astype(np.int64))  # [R, E]
            is_taken = examples >= 0
            return np.argwhere(is_taken)[np.argsort(examples[is_taken])]

        # Every host must pack all the rows, so this parses only what gives a record's length and its number
        # of masks.
        mask_feature = SOURCE_FEATURE if self.maskers else "masked_lm_weights"
        specs = self._feature_specs()
        features = tf.io.parse_example(
            serialized, {name: specs[name] for name in ("input_mask", mask_feature)}
        )
        lengths = tf.reduce_sum(features["input_mask"], axis=1)
        slots = tf.numpy_function(slots_of, [lengths, features[mask_feature]], tf.int64, stateful=False)
        slots = tf.ensure_shape(slots, [None, 2])
        row_count = tf.reduce_max(slots[:, 0]) + 1
        return tf.tensor_scatter_nd_update(tf.fill([row_count, layout.examples], ""), slots, serialized)

    def rows_for(self, host_rows: slice) -> slice:
        """Returns the rows of a batch that a host must parse. Masks are drawn for whole blocks of rows."""
        block = MASK_BLOCK_ROWS if self.maskers else 1
        return slice(host_rows.start // block * block, divide_up(host_rows.stop, block) * block)

    def mask_and_pack(
        self, examples: Features, is_taken: tf.Tensor, host_rows: slice, seed: int, step: tf.Tensor
    ) -> Features:
        """Returns the `host_rows` of a batch, given the examples in `rows_for(host_rows)`.

        `is_taken` is [R, E], or [R] without packing. It is true in each slot that has an example.
        """
        first_row = self.rows_for(host_rows).start
        wanted_rows = slice(host_rows.start - first_row, host_rows.stop - first_row)
        if self.layout:
            widths = self.layout.widths()
        else:
            widths = feature_widths(self.records.max_seq_length, self.max_predictions)

        def in_numpy(step: int, is_taken: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
            features = dict(zip(examples, arrays, strict=True))
            if self.maskers:
                row_of_example = first_row + np.nonzero(is_taken)[0]
                features |= self._masked_anew(features, row_of_example // MASK_BLOCK_ROWS, seed, int(step))
            if self.layout:
                features = self.layout.lay_out(features, is_taken)
            return [features[name][wanted_rows] for name in widths]

        dtypes = [tf.float32 if name in _FLOAT_FEATURES else tf.int32 for name in widths]
        tensors = tf.numpy_function(in_numpy, [step, is_taken, *examples.values()], dtypes, stateful=False)
        for tensor, width in zip(tensors, widths.values(), strict=True):
            tensor.set_shape([host_rows.stop - host_rows.start, width])
        return dict(zip(widths, tensors, strict=True))

    def _masked_anew(self, features: Features, blocks: np.ndarray, seed: int, step: int) -> Features:
        """Returns new ids and masks for the examples, given the block that each is in."""
        input_ids = _unmasked_ids(features)
        lengths = features["input_mask"].sum(axis=1, dtype=np.int32)
        masked_groups = []
        group_indices = []
        for block in range(blocks[0], blocks[-1] + 1):
            rng = np.random.default_rng([seed, step, block])
            for source_index, (source, masker) in enumerate(self.maskers.items()):
                indices = np.flatnonzero((blocks == block) & (features[SOURCE_FEATURE] == source_index))
                word_starts = features["word_starts"][indices] if source.has_word_starts else None
                masked_groups.append(
                    masker(input_ids.take(indices, axis=0), lengths[indices], rng, word_starts)
                )
                group_indices.append(indices)
        masked = {name: np.concatenate([group[name] for group in masked_groups]) for name in masked_groups[0]}
        if len(self.maskers) == 1:  # The examples are still in their order.
            return masked
        original_order = np.argsort(np.concatenate(group_indices))
        return {name: values[original_order] for name, values in masked.items()}

    def for_model(self, features: Features) -> Features:
        """Returns the features with next-sentence labels only for the examples that are pairs."""
        if not self.records.has_next_sentence:
            return {name: value for name, value in features.items() if name not in _NEXT_SENTENCE_FEATURES}
        if self.records.has_unpaired_shards and not self.layout:  # Packed rows have the weights already.
            has_pair = tf.reduce_max(features["segment_ids"], axis=1, keepdims=True)
            return features | {"next_sentence_weights": tf.cast(has_pair, tf.float32)}
        return features


def _unmasked_ids(features: Features) -> np.ndarray:
    """Returns [n, L]: the ids with the labels put back."""
    input_ids = features["input_ids"].copy()
    is_used = features["masked_lm_weights"] > 0
    row_starts = np.arange(0, input_ids.size, input_ids.shape[1])
    flat_positions = features["masked_lm_positions"] + row_starts[:, None]
    input_ids.put(flat_positions[is_used], features["masked_lm_ids"][is_used])
    return input_ids
