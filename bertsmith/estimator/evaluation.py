"""Computes a `model_fn`'s metrics over a dataset."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.estimator.inference import Inference
from bertsmith.estimator.metrics import Metric
from bertsmith.estimator.state import BoundModel
from bertsmith.progress import Progress, no_progress


class Evaluation:
    """Calling it gives the metrics of a model's weights as they are then, over `steps` batches or all."""

    def __init__(self, model: BoundModel, dataset: tf.data.Dataset, steps: int | None) -> None:
        def batch_sums(batch: Any) -> dict[str, list[tf.Tensor]]:
            spec = model(batch)
            rows = tf.cast(tf.shape(tf.nest.flatten(batch)[0])[0], tf.float32)
            metrics = {"loss": (spec.loss * rows, rows), **spec.eval_metric_ops}
            return {name: [tf.cast(half, tf.float32) for half in pair[:2]] for name, pair in metrics.items()}

        self.dataset = dataset
        self._steps = steps
        self._metric_outlines = model.outline.eval_metric_ops
        self._inference = Inference(
            batch_sums, model.state, model.devices, jit_compile=model.config.jit_compile
        )

    def __call__(self, progress: Progress) -> dict[str, float]:
        return self.over(itertools.islice(self.dataset, self._steps), progress)

    def over(self, batches: Iterable[Any], progress: Progress = no_progress) -> dict[str, float]:
        totals = None
        for done, batch in enumerate(batches, 1):
            for sums in self._inference.sums(batch):
                totals = sums if totals is None else tf.nest.map_structure(np.add, totals, sums)
            progress("evaluating", done, self._steps)
        if totals is None:
            raise BertsmithError("There is nothing to evaluate: input_fn gave no batch.")
        if done != self._steps:  # Only now is the number of batches known.
            progress("evaluating", done, done)
        return {name: self._finish(name, total, weight) for name, (total, weight) in totals.items()}

    def _finish(self, name: str, total: np.ndarray, weight: np.ndarray) -> float:
        """Turns a metric's two sums into its value. A plain pair is divided."""
        metric = Metric(*self._metric_outlines.get(name, (total, weight)))
        return float(metric.finish(tf.constant(total), tf.constant(weight)))
