"""Metrics that add up exactly over batches and replicas."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

_AUC_BINS = 1000


def ratio(total: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.math.divide_no_nan(total, weight))


class Metric(NamedTuple):
    """Two tensors that are summed over batches and replicas, and then turned into one number.

    A plain `(total, weight)` pair will do wherever a Metric is taken.
    """

    total: tf.Tensor
    weight: tf.Tensor
    finish: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] = ratio


def mean(values: tf.Tensor, weights: tf.Tensor | None = None) -> Metric:
    values = tf.cast(values, tf.float32)
    weights = tf.ones_like(values) if weights is None else tf.cast(weights, tf.float32)
    weights = tf.broadcast_to(weights, tf.shape(values))
    return Metric(tf.reduce_sum(values * weights), tf.reduce_sum(weights))


def accuracy(labels: tf.Tensor, predictions: tf.Tensor, weights: tf.Tensor | None = None) -> Metric:
    return mean(tf.equal(tf.cast(labels, tf.int32), tf.cast(predictions, tf.int32)), weights)


def auc(labels: tf.Tensor, probabilities: tf.Tensor, weights: tf.Tensor | None = None) -> Metric:
    """The area under the ROC curve. Scores that share one of 1,000 bins of log-odds count as tied."""
    labels = tf.cast(labels, tf.float32)
    weights = tf.ones_like(labels) if weights is None else tf.cast(weights, tf.float32)
    # Bins of probability would merge a confident model's scores, which crowd at 0 and 1.
    odds = tf.clip_by_value(tf.math.log(probabilities) - tf.math.log1p(-probabilities), -16, 16)
    bins = tf.cast(tf.round((tf.asinh(odds) / tf.asinh(16.0) + 1) / 2 * (_AUC_BINS - 1)), tf.int32)
    return Metric(
        tf.math.unsorted_segment_sum(weights * labels, bins, _AUC_BINS),
        tf.math.unsorted_segment_sum(weights * (1 - labels), bins, _AUC_BINS),
        _area_under_curve,
    )


def _area_under_curve(positives: tf.Tensor, negatives: tf.Tensor) -> tf.Tensor:
    pairs_in_order = tf.reduce_sum(positives * (tf.cumsum(negatives) - negatives / 2))
    return tf.math.divide_no_nan(pairs_in_order, tf.reduce_sum(positives) * tf.reduce_sum(negatives))
