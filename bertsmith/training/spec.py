"""The contract between an Estimator and a user's `model_fn` and `input_fn`."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from bertsmith.training.optimizers import Update

Shapes = Mapping[str, tuple[int, ...]]
WarmStart = Callable[[Shapes], Mapping[str, np.ndarray]]


class ModeKeys:
    """The same strings as `tf.estimator.ModeKeys`."""

    TRAIN = "train"
    EVAL = "eval"
    PREDICT = "infer"


def ratio(total: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.math.divide_no_nan(total, weight))


class Metric(NamedTuple):
    """Two tensors that are summed over batches and replicas, and then turned into one number.

    A plain `(total, weight)` pair will do wherever a Metric is taken.
    """

    total: tf.Tensor
    weight: tf.Tensor
    finish: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] = ratio


@dataclasses.dataclass(frozen=True)
class EstimatorSpec:
    """What a `model_fn` returns.

    `training_metrics` are scalar pairs for the progress bar and the logs. `init_checkpoint` starts a new
    run: a checkpoint, export or hub name, or a function from the weights' shapes to first values for some.
    """

    mode: str
    predictions: Any = None
    loss: tf.Tensor | None = None
    train_op: Update | None = None
    eval_metric_ops: Mapping[str, tuple] = dataclasses.field(default_factory=dict)
    training_metrics: Mapping[str, tuple] = dataclasses.field(default_factory=dict)
    init_checkpoint: str | WarmStart | None = None


def call_with_accepted(function: Callable[..., Any], **arguments: Any) -> Any:
    """Passes only the arguments that `function` names, as `tf.estimator` does."""
    accepted = inspect.signature(function).parameters
    return function(**{name: value for name, value in arguments.items() if name in accepted})


def features_and_labels(batch: Any) -> tuple[Any, Any]:
    return batch if isinstance(batch, tuple) else (batch, None)
