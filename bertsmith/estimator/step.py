"""The inner loop: forward, backward, all-reduce and update, several steps in one call."""

import functools
import itertools
import math
import time
from collections.abc import Mapping
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.config import is_op_determinism_enabled

from bertsmith.errors import BertsmithError
from bertsmith.estimator.config import RunConfig
from bertsmith.estimator.optimizers import Update
from bertsmith.estimator.spec import features_and_labels
from bertsmith.estimator.state import LOSS_SCALE, STEPS_AT_SCALE, BoundModel
from bertsmith.execution.keys import fold_in
from bertsmith.execution.weights import using_weights
from bertsmith.formats.checkpoint import STEP

_STEPS_BEFORE_DOUBLING = 2000
# These are returned beside the metrics, and are summed instead of averaged.
COUNTS = ("skipped", "tokens", "rows", "wait")
Tensors = dict[str, tf.Tensor]
# Code written for tf.estimator has no use for AutoGraph, which would double the time to the first step.
traced = functools.partial(tf.function, autograph=False)


def part_of(batch: Any, index: int | tf.Tensor, parts: int) -> Any:
    """Returns the rows of one of `parts` equal parts of a batch."""

    def rows(tensor: tf.Tensor) -> tf.Tensor:
        size = (tensor.shape[0] or tf.shape(tensor)[0]) // parts
        zeros = [0] * (tensor.shape.rank - 1)
        part = tf.slice(tensor, [index * size, *zeros], [size, *[-1] * len(zeros)])
        part.set_shape([None, *tensor.shape[1:]])  # A slice of unknown size forgets them all.
        return part

    return batch if parts == 1 else tf.nest.map_structure(rows, batch)


def _dense(gradient: tf.Tensor | tf.IndexedSlices, weight: tf.Tensor) -> tf.Tensor:
    """Returns a dense gradient. TensorFlow's own conversion of a lookup's is slower than `scatter_nd`."""
    if isinstance(gradient, tf.IndexedSlices):
        return tf.scatter_nd(tf.cast(gradient.indices[:, None], tf.int32), gradient.values, weight.shape)
    return tf.ensure_shape(gradient, weight.shape)  # A slice's gradient loses it when lengths vary.


def _weight_features(batch: Any) -> Tensors:
    features, _ = features_and_labels(batch)
    named = features if isinstance(features, Mapping) else {}
    return {name: each for name, each in named.items() if name.endswith("_weights")}


def check_divisible(rows: int | None, replicas: int, config: RunConfig) -> None:
    parts = replicas * config.gradient_accumulation_steps
    if parts > 1 and rows is None:
        raise BertsmithError("A batch can be split only if its size is fixed. Use drop_remainder=True.")
    if rows and rows % parts:
        raise BertsmithError(
            f"`train_batch_size` is {rows}, which {replicas} replicas with `gradient_accumulation_steps`="
            f"{config.gradient_accumulation_steps} cannot share equally. Make it a multiple of {parts}."
        )


def next_split(rows: int, parts: int) -> int | None:
    """Returns the next number of equal parts to try: twice as many or more. It is None at one row a part."""
    candidates = range(min(2 * parts, rows), rows + 1)
    return next((each for each in candidates if each > parts and rows % each == 0), None)


def _clock() -> tf.Tensor:
    """Returns the time. With deterministic operations, TensorFlow refuses to read its own clock."""
    if is_op_determinism_enabled():
        return tf.reshape(tf.numpy_function(time.time, [], tf.float64), [])
    return tf.timestamp()


class TrainStep:
    """`step(count)` takes up to `count` steps, and returns a (total, weight) pair for each metric."""

    def __init__(self, model: BoundModel, dataset: tf.data.Dataset, *, is_share: bool = False) -> None:
        """Prepares the step.

        If `is_share`, the dataset has this process's rows of each batch, and otherwise all of them.
        """
        self._update: Update = model.update
        self._model = model
        self._state = model.state
        self._devices = model.devices
        # Each batch is read in this many shares, each by one process.
        self._shares = model.devices.processes if is_share else 1
        rows = tf.nest.flatten(dataset.element_spec)[0].shape[0]
        self._rows = rows * self._shares if rows else None
        check_divisible(self._rows, model.devices.replicas, model.config)
        with model.devices.in_this_process():
            self._dataset = dataset
            self._batches = iter(dataset)
            self._no_batches = dataset.take(0)
        self._names = [*model.outline.training_metrics, "loss", "gradient_norm", *COUNTS]
        self._apply = traced(self.apply_gradients, jit_compile=True)  # Its shapes never change.
        self.trace_anew()

    def trace_anew(self) -> None:
        """Makes the next step follow the model's config and its kind of attention as they are now."""
        self._config = self._model.config
        # Each batch is computed in this many parts, over all replicas.
        self._parts = self._devices.replicas * self._config.gradient_accumulation_steps
        self._gradients = traced(self.compute_gradients, jit_compile=self._config.jit_compile)
        self._rows_to_join = traced(self.rows_to_join, jit_compile=self._config.jit_compile)
        self._steps = traced(self.take_steps)

    @property
    def rows_per_replica(self) -> int:
        return (self._rows or 1) // self._devices.replicas

    def __call__(self, count: int) -> dict[str, Any]:
        """Takes fewer steps if the data ends. Reports none after one whose loss or gradient is not finite."""
        batches = self._sent_batches(count) if self._devices.remote_host else self._batches
        with self._devices.computing(self._advice_to_save_memory):
            totals = self._steps(batches, tf.constant(count)).numpy()
        return dict(zip(self._names, totals, strict=True))

    def close(self) -> None:
        """Ends the input's threads. They call Python, so at its exit their destructor would wait for ever."""
        self._read_from(self._no_batches)

    def rewind(self) -> None:
        """Makes the next step take the dataset's first batch again."""
        self._read_from(self._dataset)

    def _read_from(self, dataset: tf.data.Dataset) -> None:
        """Points the iterator at a dataset.

        It stays the same object, since the traced steps hold on to it.
        """
        (iterator,) = tf.nest.flatten(self._batches, expand_composites=True)
        with self._devices.in_this_process():
            tf.raw_ops.MakeIterator(dataset=tf.data.experimental.to_variant(dataset), iterator=iterator)

    @property
    def _advice_to_save_memory(self) -> str:
        parts = next_split(self.rows_per_replica, self._config.gradient_accumulation_steps)
        if parts:
            return f"Try `gradient_accumulation_steps`={parts}, for the same update in smaller parts."
        return "Try `recompute_activations`, `precision`=bfloat16, shorter sequences or a smaller model."

    def try_out(self, batch: Any) -> None:
        """Takes about a step's memory on each local device. It changes nothing, and asks no other host."""
        strategy = self._devices.strategy
        parts = self._config.gradient_accumulation_steps
        spare_gradients = 0  # A real step holds up to two more sets of gradients than this trial does.
        if parts > 1:
            spare_gradients += 1  # This is the sum over the parts.
        if self._devices.replicas > 1:
            spare_gradients += 1  # This is the result of the all-reduce.
        elements = sum(math.prod(weight.shape) for weight in self._model.weights.values() if weight.trainable)
        reserve = traced(lambda shape: strategy.run(lambda: tf.zeros(shape)))

        def on_replica(batch: Any) -> tf.Tensor:
            first = tf.constant(0)
            rows = part_of(part_of(batch, 0, self._devices.replicas // self._shares), first, parts)
            totals = {name: tf.constant(1.0) for name in _weight_features(batch)}
            whole = None
            if self._model.uses_whole_batch and self._parts > 1:
                own = self._rows_to_join(rows, first)
                whole = tf.nest.map_structure(lambda x: tf.repeat(x[None], self._parts, 0), own)
            gradients, _ = self._gradients(rows, first, totals, whole)
            return tf.linalg.global_norm(list(gradients.values()))

        # With the dataset's own shapes, the real step finds this one traced and compiled.
        trial = traced(
            lambda batch: strategy.run(on_replica, (batch,)), input_signature=[self._dataset.element_spec]
        )
        reserved = reserve(tf.constant([spare_gradients * elements], tf.int64))
        for norm in strategy.experimental_local_results(trial(batch)):
            norm.numpy()  # A GPU may report its failure only once its result is asked for.
        del reserved

    def _sent_batches(self, count: int) -> Any:
        """Returns an iterator on the remote host over the next batches.

        The input may call Python, so it runs here. A remote host cannot fetch from us, so we send it.
        """
        with self._devices.in_this_process():
            batches = list(itertools.islice(self._batches, count))
            if batches:
                stacked = tf.nest.map_structure(lambda *each: tf.stack(each), *batches)
            else:
                stacked = tf.nest.map_structure(
                    lambda spec: tf.zeros([0, *spec.shape], spec.dtype), self._batches.element_spec
                )
        with tf.device(self._devices.remote_host):
            return iter(tf.data.Dataset.from_tensor_slices(stacked))

    def take_steps(self, batches: Any, count: tf.Tensor) -> tf.Tensor:
        """Takes up to `count` steps in one graph. Returns the sums of their metrics, [metrics, 2]."""

        def step(left: tf.Tensor, totals: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            asked_at = _clock()
            with tf.control_dependencies([asked_at]):
                batch = batches.get_next_as_optional()
            with tf.control_dependencies([batch.has_value()]):
                wait = tf.cast(_clock() - asked_at, tf.float32)
            with tf.control_dependencies([wait]):  # Or the clock might be read after the step.
                has_batch = tf.identity(batch.has_value())
            return tf.cond(has_batch, lambda: (left - 1, added(totals, batch, wait)), lambda: (0, totals))

        def added(totals: tf.Tensor, batch: Any, wait: tf.Tensor) -> tf.Tensor:
            # Leaving the loop on NaN would make the host wait for the device at every step.
            is_sound = tf.reduce_all(tf.math.is_finite(totals))
            return tf.where(is_sound, totals + self._step(batch.get_value(), wait), totals)

        zeros = tf.zeros([len(self._names), 2])
        _, totals = tf.while_loop(lambda left, _: left > 0, step, (count, zeros), parallel_iterations=1)
        return totals

    def _step(self, batch: Any, wait: tf.Tensor) -> tf.Tensor:
        """Takes one step, in which each replica gets its own rows of what this process has read."""
        strategy = self._devices.strategy
        readers = self._devices.replicas // self._shares  # This many replicas divide `batch` between them.
        features, _ = features_and_labels(batch)
        named = features if isinstance(features, Mapping) else {}
        masks = [each for name, each in named.items() if name.endswith("_mask") and each.shape.rank == 2]
        weights = _weight_features(batch)
        tokens = tf.reduce_max([*(tf.math.count_nonzero(mask, dtype=tf.float32) for mask in masks), 0.0])
        # [1 + weights]: the number of tokens, and then the sum of each feature of weights.
        sums = tf.stack([tokens, *(tf.reduce_sum(tf.cast(each, tf.float32)) for each in weights.values())])
        if self._shares > 1:
            sums = self._devices.sum_over_replicas(sums) / readers
        # A mean over tokens must divide by the whole batch's count, or a split would change the update.
        weight_totals = dict(zip(weights, tf.unstack(sums[1:] / self._parts), strict=True))

        def share(context: Any) -> tuple[Any, tf.Tensor]:
            replica = context.replica_id_in_sync_group
            return part_of(batch, replica % readers, readers), tf.constant(replica)

        shares = strategy.experimental_distribute_values_from_function(share)
        results = strategy.run(self._replica_step, (shares, weight_totals))
        metrics = strategy.experimental_local_results(results)[0]
        rows = tf.shape(tf.nest.flatten(batch)[0])[0] * self._shares
        metrics |= {"rows": (rows, 1), "tokens": (sums[0], 1), "wait": (wait, 1)}
        return tf.stack([[tf.cast(half, tf.float32) for half in metrics[name]] for name in self._names])

    def _replica_step(self, share: tuple[Any, tf.Tensor], weight_totals: Tensors) -> dict[str, Any]:
        """Sums the gradients over this replica's parts and then over all replicas, and applies them."""
        batch, replica = share
        parts = self._config.gradient_accumulation_steps
        whole = None
        if self._model.uses_whole_batch and self._parts > 1:
            whole = self._whole_batch(batch, replica)

        def arguments(part: tf.Tensor) -> tuple:
            return part_of(batch, part, parts), replica * parts + part, weight_totals, whole

        if parts == 1:
            sums = self._gradients(*arguments(tf.constant(0)))
        else:
            outputs = self._gradients.get_concrete_function(*arguments(tf.constant(0))).structured_outputs
            _, sums = tf.while_loop(
                lambda part, _: part < parts,
                lambda part, sums: (
                    part + 1,
                    tf.nest.map_structure(tf.add, sums, self._gradients(*arguments(part))),
                ),
                (0, tf.nest.map_structure(lambda output: tf.zeros(output.shape), outputs)),
                parallel_iterations=1,
            )
        if self._devices.replicas > 1:
            sums = tf.distribute.get_replica_context().all_reduce("SUM", sums)
        gradients, metrics = sums
        return metrics | self._apply(gradients)

    def _whole_batch(self, batch: Any, replica: tf.Tensor) -> Any:
        """Returns what every part gives `whole_batch`, as [parts, rows, ...].

        It is computed in a pass of its own, without gradients.
        """
        parts = self._config.gradient_accumulation_steps

        def placed(part: tf.Tensor) -> Any:
            index = replica * parts + part
            rows = self._rows_to_join(part_of(batch, part, parts), index)
            return tf.nest.map_structure(lambda x: tf.tensordot(tf.one_hot(index, self._parts), x, 0), rows)

        _, whole = tf.while_loop(
            lambda part, _: part < parts,
            lambda part, whole: (part + 1, tf.nest.map_structure(tf.add, whole, placed(part))),
            (tf.constant(1), placed(tf.constant(0))),
            parallel_iterations=1,
        )
        if self._devices.replicas > 1:
            whole = tf.distribute.get_replica_context().all_reduce("SUM", whole)
        return whole

    def rows_to_join(self, batch: Any, part: tf.Tensor) -> Any:
        """Returns the tensors that the `model_fn` gives `whole_batch` for one part of a batch."""
        given = []

        def noting(rows: Any) -> Any:
            given.append(rows)
            # The rest of this pass is thrown away, so only the shape of the result matters.
            return tf.nest.map_structure(lambda x: tf.repeat(x, self._parts, 0), rows)

        with using_weights(self._state):
            self._model(batch, self._dropout_key(part), whole_batch=noting)
        return given[0]

    def _joined(self, part: tf.Tensor, whole: tf.Tensor, own: tf.Tensor) -> tf.Tensor:
        """Returns the values of `whole`, with a gradient only in this part's rows.

        Each part divides the whole batch's loss by the number of parts, so the gradient is scaled back up.
        """
        change = tf.tensordot(tf.one_hot(part, self._parts), self._parts * (own - tf.stop_gradient(own)), 0)
        joined = tf.reshape(whole + change, tf.concat([[-1], tf.shape(own)[1:]], 0))
        return tf.ensure_shape(joined, [None, *own.shape[1:]])

    def _dropout_key(self, part: tf.Tensor) -> tf.Tensor:
        return fold_in(0, self._config.random_seed % 2**31, tf.convert_to_tensor(self._state[STEP]), part)

    def compute_gradients(
        self, batch: Any, part: tf.Tensor, weight_totals: Tensors, whole: Any = None
    ) -> tuple[Tensors, dict]:
        """Returns this part's share of the gradients, and its metrics. An unused weight gets no gradient."""
        params: dict[str, Any] = {"weight_totals": weight_totals}
        if whole is not None:
            join = functools.partial(self._joined, part)
            params["whole_batch"] = lambda rows: tf.nest.map_structure(join, whole, rows)
        weights = {name: tf.convert_to_tensor(self._state[name]) for name in (*self._model.weights, STEP)}
        trainable = {
            name: weights[name]
            for name, weight in self._model.weights.items()
            if weight.trainable and self._update.changes(name)
        }
        with tf.GradientTape(watch_accessed_variables=False) as tape, using_weights(weights):
            tape.watch(trainable)
            spec = self._model(batch, self._dropout_key(part), **params)
            assert spec.train_op
            objective = spec.train_op.loss / self._parts * self._state.get(LOSS_SCALE, 1.0)
        gradients = tape.gradient(objective, trainable)
        metrics = {**spec.training_metrics, "loss": (spec.loss, 1)}
        return (
            {name: _dense(value, trainable[name]) for name, value in gradients.items() if value is not None},
            {name: [tf.cast(half, tf.float32) for half in pair[:2]] for name, pair in metrics.items()},
        )

    def apply_gradients(self, gradients: Tensors) -> dict[str, Any]:
        """Clips the gradients, updates the variables and advances the step. Returns the update's metrics."""
        state = self._state
        step = tf.convert_to_tensor(state[STEP])
        unscale = 1 / state.get(LOSS_SCALE, 1.0)
        norm = tf.linalg.global_norm(list(gradients.values())) * unscale
        factor = self._update.clipping_factor(norm) * unscale
        overflowed = self._adapt_loss_scale(norm) if LOSS_SCALE in state else False
        optimizer = self._update.optimizer.at(step)
        for name, gradient in gradients.items():
            variables = [state[each] for each in (name, *optimizer.slots_of(name))]
            old = [tf.convert_to_tensor(variable) for variable in variables]
            new = optimizer.updated(name, gradient * factor, step, *old)
            for variable, before, after in zip(variables, old, new, strict=True):
                kept = tf.where(overflowed, before, after) if LOSS_SCALE in state else after
                variable.assign(kept, read_value=False)
        state[STEP].assign(step + 1)
        skipped = tf.cast(overflowed, tf.float32)
        return {"gradient_norm": (tf.where(overflowed, 0.0, norm), 1 - skipped), "skipped": (skipped, 1.0)}

    def _adapt_loss_scale(self, norm: tf.Tensor) -> tf.Tensor:
        """Halves the scale on overflow, and doubles it after many steps without. Returns whether to skip."""
        scale = self._state[LOSS_SCALE]
        steps_at_scale = self._state[STEPS_AT_SCALE]
        # An overflow at scale 1 is not the scale's fault, so it is left to stop the run.
        overflowed = ~tf.math.is_finite(norm) & (scale > 1)
        doubling = steps_at_scale + 1 >= _STEPS_BEFORE_DOUBLING
        scale.assign(scale * tf.where(overflowed, 0.5, tf.where(doubling, 2.0, 1.0)))
        steps_at_scale.assign(tf.where(overflowed | doubling, 0.0, steps_at_scale + 1))
        return overflowed
