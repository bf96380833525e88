"""Turns our descriptions into ops, for a plain session or for the `tf.estimator` of TensorFlow 2.15."""

import collections
import re
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from bertsmith.estimator.metrics import Metric
from bertsmith.estimator.optimizers import Update
from bertsmith.estimator.spec import call_with_accepted
from bertsmith.formats import checkpoint
from bertsmith.formats.warm_start import values_from

v1 = tf.compat.v1


def as_train_op(update: Update) -> tf.Operation:
    """Returns an op that updates the graph's trainable variables, and only then advances the global step."""
    step = v1.train.get_or_create_global_step()
    weights = []
    for weight in v1.trainable_variables():
        if update.changes(weight.op.name):
            weights.append(weight)
        else:  # A frozen weight keeps its slots, as in our own Estimator's checkpoints.
            update.optimizer.slot_variables(weight)
    pairs = zip(tf.gradients(update.loss, weights), weights, strict=True)
    used = [(tf.convert_to_tensor(gradient), weight) for gradient, weight in pairs if gradient is not None]
    factor = update.clipping_factor(tf.linalg.global_norm([gradient for gradient, _ in used]))
    applied = update.optimizer.apply_gradients(
        [(gradient * factor, weight) for gradient, weight in used], step
    )
    with tf.control_dependencies([applied]):
        return tf.group(step.assign_add(1))


def as_metric_op(metric: tuple) -> tuple[tf.Tensor, tf.Operation]:
    """Returns a (value, update) pair, like those of `tf.compat.v1.metrics`."""
    *parts, finish = Metric(*metric)
    kinds = [v1.GraphKeys.LOCAL_VARIABLES, v1.GraphKeys.METRIC_VARIABLES]
    parts = [tf.cast(part, tf.float64) for part in parts]
    sums = [
        v1.Variable(tf.zeros(part.shape, tf.float64), trainable=False, collections=kinds) for part in parts
    ]
    update = tf.group([total.assign_add(part) for total, part in zip(sums, parts, strict=True)])
    return finish(*map(tf.convert_to_tensor, sums)), update


def as_tf_model_fn(model_fn: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a `model_fn` for the real `tf.estimator.Estimator`."""

    def tf_model_fn(features: Any, labels: Any, mode: str, params: Any, config: Any) -> Any:
        spec = call_with_accepted(
            model_fn, features=features, labels=labels, mode=mode, params=params, config=config
        )
        weights = {weight.op.name: weight for weight in v1.trainable_variables()}

        def warm_start(_: Any, session: Any) -> None:  # Runs only where there is no checkpoint to resume.
            shapes = {name: tuple(weight.shape) for name, weight in weights.items()}
            for name, value in values_from(spec.init_checkpoint, shapes).items():
                session.run(weights[name].initializer, {weights[name].initializer.inputs[1]: value})

        return tf.estimator.EstimatorSpec(
            mode,
            predictions=spec.predictions,
            loss=spec.loss,
            train_op=spec.train_op and as_train_op(spec.train_op),
            # tf.estimator reserves "loss" for its own mean over batches.
            eval_metric_ops={
                name: as_metric_op(m) for name, m in spec.eval_metric_ops.items() if name != "loss"
            },
            scaffold=v1.train.Scaffold(init_fn=warm_start),
        )

    return tf_model_fn


def get_assignment_map_from_checkpoint(tvars: Iterable[Any], init_checkpoint: str) -> tuple[dict, dict]:
    """Returns the names that `tvars` and the checkpoint share, for `init_from_checkpoint` in a plain graph.

    The second result has each of those names with and without ":0".
    """
    wanted = {re.sub(r":\d+$", "", variable.name) for variable in tvars}
    prefix = tf.train.latest_checkpoint(init_checkpoint) or checkpoint.SUFFIX.sub("", init_checkpoint)
    shared = [name for name in checkpoint.shapes(prefix) if name in wanted]
    return collections.OrderedDict(zip(shared, shared, strict=True)), {
        name + suffix: 1 for name in shared for suffix in ("", ":0")
    }
