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


def standard_error(values: tf.Tensor, weights: tf.Tensor) -> Metric:
    """Returns the standard error of the mean of the values whose weight is 1, if they are independent."""
    sums = tf.stack([tf.reduce_sum(values * weights), tf.reduce_sum(tf.square(values) * weights)])
    return Metric(sums, tf.reduce_sum(weights), _standard_error)


def _standard_error(sums: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    mean_value, mean_square = tf.unstack(tf.math.divide_no_nan(sums, count))
    variance = tf.maximum(mean_square - tf.square(mean_value), 0)
    return tf.sqrt(tf.math.divide_no_nan(variance, count - 1))


def accuracy(labels: tf.Tensor, predictions: tf.Tensor, weights: tf.Tensor | None = None) -> Metric:
    return mean(tf.equal(tf.cast(labels, tf.int32), tf.cast(predictions, tf.int32)), weights)


def precision(
    labels: tf.Tensor,
    predictions: tf.Tensor,
    weights: tf.Tensor | None = None,
    *,
    num_classes: int | None = None,
) -> Metric:
    """Returns the precision, with anything but 0 as positive. With `num_classes` it is the macro average."""
    right, _, predicted = _counts(labels, predictions, weights, num_classes)
    return Metric(right, predicted, _mean_ratio)


def recall(
    labels: tf.Tensor,
    predictions: tf.Tensor,
    weights: tf.Tensor | None = None,
    *,
    num_classes: int | None = None,
) -> Metric:
    return precision(predictions, labels, weights, num_classes=num_classes)


def f1(
    labels: tf.Tensor,
    predictions: tf.Tensor,
    weights: tf.Tensor | None = None,
    *,
    num_classes: int | None = None,
) -> Metric:
    right, actual, predicted = _counts(labels, predictions, weights, num_classes)
    return Metric(2 * right, actual + predicted, _mean_ratio)


def _counts(
    labels: tf.Tensor, predictions: tf.Tensor, weights: tf.Tensor | None, num_classes: int | None
) -> list[tf.Tensor]:
    """Returns, for each class, the weight of its true positives, its labels and its predictions."""

    def marks(classes: tf.Tensor) -> tf.Tensor:  # [rows, classes]
        classes = tf.cast(tf.reshape(classes, [-1]), tf.int32)
        if num_classes:
            return tf.one_hot(classes, num_classes)
        return tf.cast(tf.not_equal(classes[:, None], 0), tf.float32)

    weights = tf.broadcast_to(tf.cast(1 if weights is None else weights, tf.float32), tf.shape(labels))
    weights = tf.reshape(weights, [-1, 1])
    actual = marks(labels)
    predicted = marks(predictions)
    return [tf.reduce_sum(each * weights, 0) for each in (actual * predicted, actual, predicted)]


def _mean_ratio(totals: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(tf.math.divide_no_nan(totals, weights))


def auc(labels: tf.Tensor, probabilities: tf.Tensor, weights: tf.Tensor | None = None) -> Metric:
    """Returns the area under the ROC curve. Scores in the same one of 1,000 bins count as tied."""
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
