"""Evaluation and prediction, in which each row counts exactly once on any number of replicas."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.estimator.metrics import Metric
from bertsmith.estimator.state import BoundModel
from bertsmith.estimator.step import part_of, traced


class Inference:
    def __init__(self, model: BoundModel) -> None:
        self._model, self._devices, strategy = model, model.devices, model.devices.strategy
        self._compile = functools.partial(traced, jit_compile=model.config.jit_compile, reduce_retracing=True)
        self._metrics = self._on_replicas(self._batch_metrics, strategy.reduce, "SUM", axis=None)
        self._predictions = self._on_replicas(self._batch_predictions, strategy.gather, axis=0)

    def evaluate(self, batches: Iterable[Any]) -> dict[str, float]:
        totals = None
        for batch in batches:
            for sums, copies in self._shared_out(self._metrics, batch):
                sums = tf.nest.map_structure(lambda s, copies=copies: s.numpy().astype(float) / copies, sums)
                totals = sums if totals is None else tf.nest.map_structure(np.add, totals, sums)
        if totals is None:
            raise BertsmithError("There is nothing to evaluate: input_fn gave no batch.")
        described = self._model.outline.eval_metric_ops
        return {
            name: float(Metric(*described.get(name, pair)).finish(*map(tf.constant, pair)))
            for name, pair in totals.items()
        }

    def predict(self, batches: Iterable[Any]) -> Iterator[Any]:
        for batch in batches:
            for outputs, copies in self._shared_out(self._predictions, batch):
                columns = [np.asarray(column) for column in tf.nest.flatten(outputs)]
                for row in range(len(columns[0]) // copies):
                    yield tf.nest.pack_sequence_as(outputs, [column[row] for column in columns])

    def _batch_metrics(self, batch: Any) -> dict[str, list[tf.Tensor]]:
        spec = self._model(batch, self._model.state)
        rows = tf.cast(tf.shape(tf.nest.flatten(batch)[0])[0], tf.float32)
        metrics = {"loss": (spec.loss * rows, rows), **spec.eval_metric_ops}
        return {name: [tf.cast(half, tf.float32) for half in pair[:2]] for name, pair in metrics.items()}

    def _batch_predictions(self, batch: Any) -> Any:
        return self._model(batch, self._model.state).predictions

    def _on_replicas(self, function: Any, combine: Callable, *extra: Any, **keywords: Any) -> Any:
        strategy, compiled = self._devices.strategy, self._compile(function)
        if self._devices.replicas == 1 and self._devices.kind != "TPU core" and not self._devices.remote_host:
            return lambda batch, parts: compiled(batch)

        # A TPU needs static shapes.
        @functools.partial(traced, reduce_retracing=self._devices.kind != "TPU core")
        def run(batch: Any, parts: int) -> Any:
            shares = strategy.experimental_distribute_values_from_function(
                lambda context: part_of(batch, context.replica_id_in_sync_group, parts)
            )
            # Given a tf.function itself, MirroredStrategy would compile all replicas into one, on one device.
            results = strategy.run(lambda share: compiled(share), (shares,))
            return tf.nest.map_structure(lambda result: combine(*extra, result, **keywords), results)

        return run

    def _shared_out(self, run: Any, batch: Any) -> Iterator[tuple[Any, int]]:
        """Results, each with the number of replicas that saw the same rows."""
        replicas, rows = self._devices.replicas, len(tf.nest.flatten(batch)[0])
        even = rows - rows % replicas
        # If too few rows are left to go round, every replica computes them all.
        for start, stop, parts in ((0, even, replicas), (even, rows, 1)):
            if start < stop:
                cut = operator.itemgetter(slice(start, stop))
                part = batch if stop - start == rows else tf.nest.map_structure(cut, batch)
                fix = f"Give --eval_batch_size or --predict_batch_size a value below {rows}."
                with self._devices.computing(fix):
                    results = run(part, parts)
                yield results, replicas // parts
