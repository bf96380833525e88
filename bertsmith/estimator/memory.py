"""Makes a training step fit a GPU's memory, by trying it before the first real one.

A failure in a real step would leave the other hosts waiting in its all-reduce. A trial has none, so the
hosts can agree on its outcome.
"""

import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from bertsmith.estimator.state import BoundModel
from bertsmith.estimator.step import TrainStep, next_split

logger = logging.getLogger(__name__)


def fit_to_memory(model: BoundModel, step: TrainStep, largest_batch: Callable[[], Any]) -> None:
    """Leaves the model with the fastest way to compute its step that fits, or else with the smallest.

    Whole attention is a quarter faster than attention in blocks, and splitting a batch costs little. So the
    batch is split first. Neither changes the update.
    """
    largest_batch = functools.cache(largest_batch)
    while True:
        parts = next_split(step.rows_per_replica, model.config.gradient_accumulation_steps)
        may_split = model.config.splits_to_fit and parts is not None
        may_use_blocks = model.has_long_rows and not model.in_blocks
        if not (may_split or may_use_blocks) or _fits_everywhere(model, step, largest_batch()):
            return
        if may_split and parts:
            model.config = dataclasses.replace(model.config, gradient_accumulation_steps=parts)
            remedy = f"each batch is computed in {parts} parts, for the same update"
        else:
            model.in_blocks = True
            remedy = "attention runs in blocks"
        logger.info(f"A step does not fit the {model.devices.kind}'s memory, so {remedy}.")
        step.trace_anew()


def _fits_everywhere(model: BoundModel, step: TrainStep, batch: Any) -> bool:
    has_failed = False
    try:
        if batch is not None:
            step.try_out(batch)
    except tf.errors.ResourceExhaustedError:
        has_failed = True
    return not model.devices.any(has_failed)
