"""Rows to batches. Rows of like length share a batch, so that little is spent on padding."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bertsmith.finetuning.task import Row
from bertsmith.records.feed import without_autograph
from bertsmith.text.framing import Framed, pad

_BATCHES_SORTED_TOGETHER = 50
_FILLER = Row(Framed(np.zeros(0, np.int32), 0), ())


@dataclasses.dataclass(frozen=True)
class Batches:
    """A row has `choices` labels, or one for each token if that is None. A TPU needs `one_shape`."""

    rows: Sequence[Row]
    choices: int | None
    label_type: type = np.int32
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
        return np.array([len(row.inputs.input_ids) for row in self.rows])

    @without_autograph
    def _dataset(self, plan: list[np.ndarray], size: int | None) -> tf.data.Dataset:
        length = int(self._lengths().max()) if self.one_shape else None
        dtypes = [tf.int32, self.label_type, tf.float32]

        def arrays(step: int) -> tuple:
            rows = [self.rows[index] for index in plan[step]]
            rows += [_FILLER] * (size - len(rows) if size else 0)
            inputs = pad([row.inputs for row in rows], length)
            labels = np.full((len(rows), self.choices or inputs.shape[2]), np.nan)
            for index, row in enumerate(rows):
                labels[index, : len(row.labels)] = row.labels  # None becomes NaN.
            return inputs, np.nan_to_num(labels).astype(self.label_type), np.float32(np.isfinite(labels))

        def features(step: tf.Tensor) -> dict[str, tf.Tensor]:
            inputs, labels, weights = tf.numpy_function(arrays, [step], dtypes)
            input_ids, input_mask, segment_ids = tf.unstack(tf.ensure_shape(inputs, [3, size, length]))
            return {
                "input_ids": input_ids,
                "input_mask": input_mask,
                "segment_ids": segment_ids,
                "labels": tf.ensure_shape(labels, [size, self.choices or length]),
                "label_weights": tf.ensure_shape(weights, [size, self.choices or length]),
            }

        return tf.data.Dataset.range(len(plan)).map(features).prefetch(2)


def _parts(indices: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(indices, range(size, len(indices), size))
