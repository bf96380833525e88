"""An evaluation's metrics: as ops, and in the event files that TensorBoard and early stopping read."""

import contextlib
import numbers
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from bertsmith.errors import BertsmithError

v1 = tf.compat.v1


def values_and_updates(metrics: Mapping[str, Any]) -> tuple[dict[str, Any], list]:
    values = {}
    updates = []
    for name, metric in metrics.items():
        if getattr(metric, "updates", None):  # One of tf.keras.metrics, on which update_state was called.
            for variable in metric.variables:
                v1.add_to_collection(v1.GraphKeys.LOCAL_VARIABLES, variable)
            metric = metric.result(), metric.updates[0]
        if not (isinstance(metric, tuple) and len(metric) == 2):
            raise BertsmithError(
                f"The metric {name} is {metric!r}. Give (value, update), as tf.metrics does."
            )
        values[name], update = metric
        updates.append(update)
    return values, updates


def write(eval_dir: str, results: Mapping[str, Any]) -> None:
    step = results["global_step"]
    summary = v1.Summary()
    shown = ", ".join(
        f"{name} = {results[name]}" for name in sorted(results) if type(results[name]) is not bytes
    )
    v1.logging.info("Saving dict for global step %d: %s", step, shown)
    for name, value in results.items():
        if isinstance(value, numbers.Real) and name != "global_step":
            summary.value.add(tag=name, simple_value=value)
        elif isinstance(value, np.ndarray):
            summary.value.add(tag=name, tensor=tf.make_tensor_proto(value))
        elif isinstance(value, bytes):  # Perhaps from tf.summary, such as a picture of a confusion matrix.
            with contextlib.suppress(DecodeError):
                summary.MergeFrom(v1.Summary.FromString(value))
    writer = v1.summary.FileWriterCache.get(eval_dir)
    writer.add_summary(summary, step)
    writer.flush()


def read(pattern: str) -> dict[int, dict[str, float]]:
    """Returns the scalar metrics in the event files that match, in the order of their steps."""
    results: dict[int, dict[str, float]] = {}
    for path in sorted(tf.io.gfile.glob(pattern)):
        with contextlib.suppress(tf.errors.DataLossError):  # A killed run may have left half an event.
            for event in v1.train.summary_iterator(path):
                scalars = {
                    each.tag: each.simple_value
                    for each in event.summary.value
                    if each.HasField("simple_value")
                }
                if scalars:
                    results.setdefault(event.step, {}).update(scalars)
    return dict(sorted(results.items()))


def read_eval_metrics(eval_dir: str) -> dict[int, dict[str, float]]:
    return read(os.path.join(eval_dir, "events.out.tfevents.*"))
