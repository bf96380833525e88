"""The two metrics that forks use for sentence similarity. Each returns (value, update)."""

from typing import Any

import tensorflow as tf

__all__ = ["streaming_concat", "streaming_pearson_correlation"]

v1 = tf.compat.v1


def _accumulator(start: tf.Tensor, shape: Any, name: str) -> tf.Variable:
    kinds = [v1.GraphKeys.LOCAL_VARIABLES, v1.GraphKeys.METRIC_VARIABLES]
    return v1.Variable(
        start, trainable=False, collections=kinds, name=name, use_resource=True, shape=tf.TensorShape(shape)
    )


def streaming_concat(
    values: tf.Tensor, axis: int = 0, max_size: int | None = None, *, name: str | None = None
) -> tuple[tf.Tensor, tf.Operation]:
    """Returns a metric whose value is the values of all batches, joined along `axis`."""
    shape = values.shape.as_list()
    shape[axis] = None
    joined = _accumulator(tf.zeros([size or 0 for size in shape], values.dtype), shape, name or "concat")
    kept = [slice(None)] * len(shape)
    kept[axis] = slice(max_size)
    return joined.read_value(), joined.assign(tf.concat([joined, values], axis)[tuple(kept)]).op


def streaming_pearson_correlation(
    predictions: tf.Tensor, labels: tf.Tensor, weights: Any = None, *, name: str | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    x, y, weights = (
        tf.reshape(tf.cast(each, tf.float64), [-1])
        for each in (predictions, labels, 1 if weights is None else weights)
    )
    sums = _accumulator(tf.zeros([6], tf.float64), [6], name or "pearson_r")
    update = sums.assign_add(
        tf.reduce_sum(tf.stack([tf.ones_like(x), x, y, x * x, y * y, x * y]) * weights, 1)
    )

    def correlation(sums: tf.Tensor) -> tf.Tensor:
        count, x, y, xx, yy, xy = tf.unstack(sums)
        return tf.cast(
            (count * xy - x * y) / tf.sqrt((count * xx - x * x) * (count * yy - y * y)), tf.float32
        )

    return correlation(sums.read_value()), correlation(tf.convert_to_tensor(update))
