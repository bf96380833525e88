"""Rows to batches. Rows of like length share a batch, so that little is spent on padding."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bertsmith.downstream.finetuning.task import NO_LABEL, Row

_BATCHES_SORTED_TOGETHER = 50
_FILLER = Row(np.zeros(0, np.int32), 0, ())


@dataclasses.dataclass(frozen=True)
class Batches:
    """A row has `choices` labels, or one for each token if that is None. A TPU needs `one_shape`."""

    rows: Sequence[Row]
    choices: int | None
    one_shape: bool = False

    def for_training(self, params: Mapping[str, Any]) -> tf.data.Dataset:
        """`params["num_train_steps"]` batches of one size. Rows without weight fill an epoch's last one."""
        size, steps = params["batch_size"], params["num_train_steps"]
        rng, lengths = np.random.default_rng(params["seed"] % 2**31), self._lengths()
        plan: list[np.ndarray] = []
        while len(plan) < steps:
            pools = _parts(rng.permutation(len(lengths)), size * _BATCHES_SORTED_TOGETHER)
            epoch = _parts(np.concatenate([p[np.argsort(lengths[p], kind="stable")] for p in pools]), size)
            plan += [epoch[index] for index in rng.permutation(len(epoch))]
        return self._dataset(plan[params["start_step"] : steps], size)

    def order(self) -> np.ndarray:
        """That of `for_prediction`. The longest come first, so that too little memory shows at once."""
        return np.argsort(-self._lengths(), kind="stable")

    def for_prediction(self, params: Mapping[str, Any]) -> tf.data.Dataset:
        size = params["batch_size"]
        return self._dataset(_parts(self.order(), size), size if self.one_shape else None)

    def _lengths(self) -> np.ndarray:
        return np.array([len(row.input_ids) for row in self.rows])

    def _dataset(self, plan: list[np.ndarray], size: int | None) -> tf.data.Dataset:
        length = int(self._lengths().max()) if self.one_shape else None

        def arrays(step: int) -> np.ndarray:
            rows = [self.rows[index] for index in plan[step]]
            rows += [_FILLER] * (size - len(rows) if size else 0)
            return _pad(rows, length or max(len(row.input_ids) for row in rows))

        def features(step: tf.Tensor) -> dict[str, tf.Tensor]:
            stacked = tf.ensure_shape(tf.numpy_function(arrays, [step], tf.int32), [4, size, length])
            input_ids, input_mask, segment_ids, labels = tf.unstack(stacked)
            labels = labels[:, : self.choices]
            return {
                "input_ids": input_ids,
                "input_mask": input_mask,
                "segment_ids": segment_ids,
                "label_ids": tf.maximum(labels, 0),
                "label_weights": tf.cast(labels != NO_LABEL, tf.float32),
            }

        return tf.data.Dataset.range(len(plan)).map(features).prefetch(2)


def _parts(indices: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(indices, range(size, len(indices), size))


def _pad(rows: Sequence[Row], length: int) -> np.ndarray:
    """Ids, mask, segments and labels, as [4, batch, length]."""
    stacked = np.zeros((4, len(rows), length), np.int32)
    stacked[3] = NO_LABEL
    for index, (ids, second_start, labels) in enumerate(rows):
        stacked[0, index, : len(ids)] = ids
        stacked[1, index, : len(ids)] = 1
        stacked[2, index, second_start : len(ids)] = 1
        stacked[3, index, : len(labels)] = labels
    return stacked
