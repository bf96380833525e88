"""Runs a model without training it. Each row counts exactly once, on any number of replicas."""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from bertsmith.estimator.devices import Devices, in_one_process
from bertsmith.estimator.step import part_of, traced
from bertsmith.execution.context import LONG, Execution, executing, inference_needs_blocks, longest_row
from bertsmith.execution.weights import using_weights


class Inference:
    """Runs `function(batch)`, which asks for its `weights` by name, on all replicas.

    With `any_shape`, it is traced once for batches of every shape.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        weights: Mapping[str, Any],
        devices: Devices,
        *,
        jit_compile: bool = False,
        any_shape: bool = False,
    ) -> None:
        def with_weights(batch: Any, in_blocks: bool) -> Any:
            execution = Execution(in_blocks=in_blocks, on_accelerator=devices.is_accelerator)
            with using_weights(weights), executing(execution):
                return function(batch)

        self._devices = devices
        self._any_shape = any_shape
        self._traced_for: set[bool] = set()
        self._is_short_of_memory = False  # Whole attention has failed, so long rows get blocks.
        self._compiled = traced(with_weights, jit_compile=jit_compile, reduce_retracing=True)
        self._summed = self._on_replicas(functools.partial(devices.strategy.reduce, "SUM", axis=None))
        self._gathered = self._on_replicas(functools.partial(devices.strategy.gather, axis=0))

    def rows(self, batch: Any) -> list[Any]:
        """Returns the outputs row by row, as NumPy values.

        The function must give a row for each of the batch's.
        """
        found = []
        for outputs, copies in self._shared_out(self._gathered, batch):
            columns = [np.asarray(column) for column in tf.nest.flatten(outputs)]
            for row in range(len(columns[0]) // copies):
                found.append(tf.nest.pack_sequence_as(outputs, [column[row] for column in columns]))
        return found

    def sums(self, batch: Any) -> Iterator[Any]:
        """Yields parts that add up to the batch's outputs. The function must give sums over its rows."""
        for sums, copies in self._shared_out(self._summed, batch):
            yield tf.nest.map_structure(lambda s, copies=copies: s.numpy().astype(float) / copies, sums)

    def _on_replicas(self, combine: Callable[[Any], Any]) -> Callable[[Any, int, bool], Any]:
        strategy = self._devices.strategy
        compiled = self._compiled
        is_tpu = self._devices.kind == "TPU core"
        if self._devices.replicas == 1 and not is_tpu and not self._devices.remote_host:
            return lambda batch, parts, in_blocks: compiled(batch, in_blocks)

        @functools.partial(traced, reduce_retracing=not is_tpu)  # A TPU needs static shapes.
        def run(batch: Any, parts: int, in_blocks: bool) -> Any:
            shares = strategy.experimental_distribute_values_from_function(
                lambda context: part_of(batch, context.replica_id_in_sync_group, parts)
            )
            # Given a tf.function itself, MirroredStrategy would compile all replicas into one, on one device.
            return tf.nest.map_structure(
                combine, strategy.run(lambda share: compiled(share, in_blocks), (shares,))
            )

        return run

    def _shared_out(self, run: Callable[[Any, int, bool], Any], batch: Any) -> list[tuple[Any, int]]:
        """Returns results, each with the number of replicas that computed the same rows."""
        batch = tf.nest.map_structure(tf.convert_to_tensor, batch)
        rows = len(tf.nest.flatten(batch)[0])
        length = longest_row(batch)
        in_blocks = inference_needs_blocks(
            max(rows // self._devices.replicas, 1), length, on_accelerator=self._devices.is_accelerator
        )
        # With several processes, the others would be left waiting for the one that failed.
        may_try_again = length > LONG and not in_blocks and self._devices.processes == 1
        with self._devices.computing(f"Try a batch of fewer than {rows} rows."):
            if may_try_again and not self._is_short_of_memory:
                try:
                    return list(self._results(run, batch, in_blocks=False))
                except tf.errors.ResourceExhaustedError:
                    self._is_short_of_memory = True
            return list(self._results(run, batch, in_blocks=in_blocks or may_try_again))

    def _results(
        self, run: Callable[[Any, int, bool], Any], batch: Any, *, in_blocks: bool
    ) -> Iterator[tuple[Any, int]]:
        replicas = self._devices.replicas
        rows = len(tf.nest.flatten(batch)[0])
        if self._any_shape and replicas == 1 and in_blocks not in self._traced_for:
            self._traced_for.add(in_blocks)  # Later calls find this trace.
            specs = tf.nest.map_structure(lambda x: tf.TensorSpec([None] * len(x.shape), x.dtype), batch)
            self._compiled.get_concrete_function(specs, in_blocks)
        even = rows - rows % replicas
        # If too few rows are left to go round, every replica computes them all.
        for start, stop, parts in ((0, even, replicas), (even, rows, 1)):
            if start < stop:
                cut = operator.itemgetter(slice(start, stop))
                part = batch if stop - start == rows else tf.nest.map_structure(cut, batch)
                yield run(part, parts, in_blocks), replicas // parts


def local_function(
    function: Callable[[Any], Any], create_weights: Callable[[], Mapping[str, Any]]
) -> Callable[[Any], list[Any]]:
    """Returns `Inference.rows` on this process's own devices, for a model that is only used."""
    local = in_one_process()
    with local.strategy.scope():
        return Inference(function, create_weights(), local, any_shape=True).rows
