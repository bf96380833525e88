"""Makes a training step fit a GPU's memory, by trying it before the first real one.

A failure in a real step would leave the other hosts waiting in its all-reduce. A trial has none, so the
hosts can agree on its outcome.
"""

import dataclasses
import logging
from typing import Any

import tensorflow as tf

from bertsmith.estimator.state import BoundModel
from bertsmith.estimator.step import TrainStep, next_split

logger = logging.getLogger(__name__)


def fit_to_memory(model: BoundModel, step: TrainStep, largest_batch: Any) -> None:
    """Leaves the model with the first way to compute its step that fits, or else with the smallest.

    Attention in blocks launches half as many kernels again, so the batch is split first.
    Without a `largest_batch` nothing can be tried, and long rows get blocks.
    """
    if largest_batch is None:
        model.in_blocks = model.has_long_rows
        return
    while True:
        parts = next_split(step.rows_per_replica, model.config.gradient_accumulation_steps)
        may_split = model.config.splits_to_fit and parts is not None
        may_use_blocks = model.has_long_rows and not model.in_blocks
        if not (may_split or may_use_blocks) or _fits_everywhere(model, step, largest_batch):
            return
        if may_split and parts:
            model.config = dataclasses.replace(model.config, gradient_accumulation_steps=parts)
            remedy = f"each batch is computed in {parts} parts, for the same update"
        else:
            model.in_blocks = True
            remedy = "attention runs in blocks"
        logger.info(f"A step does not fit the {model.devices.kind}'s memory, so {remedy}.")
        step.trace_anew()


def blank_batch(element_spec: Any) -> Any:
    """Returns a batch of zeros, which takes as much memory as a real one. It is None if shapes may vary."""
    if not all(spec.shape.is_fully_defined() for spec in tf.nest.flatten(element_spec)):
        return None
    return tf.nest.map_structure(lambda spec: tf.zeros(spec.shape, spec.dtype), element_spec)


def _fits_everywhere(model: BoundModel, step: TrainStep, batch: Any) -> bool:
    has_failed = False
    try:
        step.try_out(batch)
    except tf.errors.ResourceExhaustedError:
        has_failed = True
    return not model.devices.any(has_failed)
