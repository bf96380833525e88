"""The contract between an Estimator and a user's `model_fn` and `input_fn`."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from bertsmith.estimator.optimizers import Update

Shapes = dict[str, tuple[int, ...]]
Values = dict[str, np.ndarray]
WarmStart = Callable[[Shapes], Mapping[str, np.ndarray]]


class ModeKeys:
    """The same strings as `tf.estimator.ModeKeys`."""

    TRAIN = "train"
    EVAL = "eval"
    PREDICT = "infer"


@dataclasses.dataclass(frozen=True)
class EstimatorSpec:
    """What a `model_fn` returns.

    `training_metrics` are scalar (total, weight) pairs for the logs and the progress line, which abbreviates
    their names by `short_names`. `init_checkpoint` starts a new run. It is the name of a model, or a function
    from the weights' shapes to first values for some of them.
    """

    mode: str
    predictions: Any = None
    loss: tf.Tensor | None = None
    train_op: Update | None = None
    eval_metric_ops: Mapping[str, tuple] = dataclasses.field(default_factory=dict)
    training_metrics: Mapping[str, tuple] = dataclasses.field(default_factory=dict)
    init_checkpoint: str | WarmStart | None = None
    short_names: Mapping[str, str] = dataclasses.field(default_factory=dict)


def call_with_accepted(function: Callable[..., Any], **arguments: Any) -> Any:
    """Passes only the arguments that `function` names, as `tf.estimator` does."""
    accepted = inspect.signature(function).parameters
    return function(**{name: value for name, value in arguments.items() if name in accepted})


def features_and_labels(batch: Any) -> tuple[Any, Any]:
    """Splits a batch into its two parts. The labels are None if it has only features."""
    return batch if isinstance(batch, tuple) else (batch, None)
