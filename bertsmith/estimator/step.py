"""The inner loop: forward, backward, all-reduce and update, several steps in one call."""

import functools
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.estimator.optimizers import Update
from bertsmith.estimator.spec import features_and_labels
from bertsmith.estimator.state import LOSS_SCALE, STEPS_AT_SCALE, BoundModel
from bertsmith.formats.checkpoint import STEP
from bertsmith.model.dropout import fold_in

_STEPS_BEFORE_DOUBLING = 2000
COUNTS = ("skipped", "tokens", "rows", "wait")  # Returned beside the metrics, and summed instead of averaged.
Tensors = dict[str, tf.Tensor]
# Code written for tf.estimator has no use for AutoGraph, which would double the time to the first step.
traced = functools.partial(tf.function, autograph=False)


def part_of(batch: Any, index: int | tf.Tensor, parts: int) -> Any:
    """The rows of one of `parts` equal parts of a batch."""

    def rows(tensor: tf.Tensor) -> tf.Tensor:
        size = (tensor.shape[0] or tf.shape(tensor)[0]) // parts
        zeros = [0] * (tensor.shape.rank - 1)
        return tf.slice(tensor, [index * size, *zeros], [size, *[-1] * len(zeros)])

    return batch if parts == 1 else tf.nest.map_structure(rows, batch)


def _dense(gradient: tf.Tensor | tf.IndexedSlices, weight: tf.Tensor) -> tf.Tensor:
    """TensorFlow's own conversion of a lookup's gradient is slower than `scatter_nd`."""
    if isinstance(gradient, tf.IndexedSlices):
        return tf.scatter_nd(tf.cast(gradient.indices[:, None], tf.int32), gradient.values, weight.shape)
    return tf.ensure_shape(gradient, weight.shape)  # A slice's gradient loses it when lengths vary.


class TrainStep:
    """`step(count)` takes up to `count` steps, and returns a (total, weight) pair for each metric."""

    def __init__(self, model: BoundModel, dataset: tf.data.Dataset) -> None:
        self._update: Update = model.update
        self._model, self._state, self._devices, self._config = (
            model,
            model.state,
            model.devices,
            model.config,
        )
        self._parts = model.devices.replicas * model.config.gradient_accumulation_steps
        self._check_divisible(tf.nest.flatten(dataset.element_spec)[0].shape[0])
        self._batches = iter(dataset)
        self._names = [*model.outline.training_metrics, "loss", "gradient_norm", *COUNTS]
        self._gradients = traced(self._compute_gradients, jit_compile=model.config.jit_compile)
        self._apply = traced(self._apply_gradients, jit_compile=True)  # Its shapes never change.
        self._steps = traced(self._take_steps)

    def __call__(self, count: int) -> dict[str, Any]:
        """Takes fewer steps if the data ends, or after one whose loss or gradient is not finite."""
        return dict(zip(self._names, self._steps(self._batches, tf.constant(count)).numpy(), strict=True))

    def _check_divisible(self, rows: int | None) -> None:
        if self._parts > 1 and rows is None:
            raise BertsmithError("A batch can be split only if its size is fixed. Use drop_remainder=True.")
        if rows and rows % self._parts:
            raise BertsmithError(
                f"--train_batch_size is {rows}, which {self._devices.replicas} replicas with "
                f"--gradient_accumulation_steps={self._config.gradient_accumulation_steps} cannot share "
                f"equally. Make it a multiple of {self._parts}."
            )

    def _take_steps(self, batches: Any, count: tf.Tensor) -> tf.Tensor:
        def step(left: tf.Tensor, totals: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            asked_at = tf.timestamp()
            with tf.control_dependencies([asked_at]):
                batch = batches.get_next_as_optional()
            with tf.control_dependencies([batch.has_value()]):
                wait = tf.cast(tf.timestamp() - asked_at, tf.float32)
            with tf.control_dependencies([wait]):  # Or the clock might be read after the step.
                has_batch = tf.identity(batch.has_value())
            return tf.cond(
                has_batch,
                lambda: (left - 1, totals + self._step(batch.get_value(), wait)),
                lambda: (0, totals),
            )

        def going_on(left: tf.Tensor, totals: tf.Tensor) -> tf.Tensor:
            return (left > 0) & tf.reduce_all(tf.math.is_finite(totals))

        zeros = tf.zeros([len(self._names), 2])
        _, totals = tf.while_loop(going_on, step, (count, zeros), parallel_iterations=1)
        return totals

    def _step(self, batch: Any, wait: tf.Tensor) -> tf.Tensor:
        """Every process reads the whole batch, and each replica takes its own rows."""
        strategy = self._devices.strategy
        features, _ = features_and_labels(batch)
        named = features if isinstance(features, Mapping) else {}
        # A mean over tokens must divide by the whole batch's count, or a split would change the update.
        weight_totals = {
            name: tf.reduce_sum(tf.cast(values, tf.float32)) / self._parts
            for name, values in named.items()
            if name.endswith("_weights")
        }

        def share(context: Any) -> tuple[Any, tf.Tensor]:
            replica = context.replica_id_in_sync_group
            return part_of(batch, replica, self._devices.replicas), tf.constant(replica)

        shares = strategy.experimental_distribute_values_from_function(share)
        results = strategy.run(self._replica_step, (shares, weight_totals))
        metrics = strategy.experimental_local_results(results)[0]
        metrics["rows"] = (tf.shape(tf.nest.flatten(batch)[0])[0], 1)
        masks = [each for name, each in named.items() if name.endswith("_mask") and each.shape.rank == 2]
        metrics["tokens"] = (tf.reduce_max([*map(tf.math.count_nonzero, masks), 0]), 1)
        metrics["wait"] = (wait, 1)
        return tf.stack([[tf.cast(half, tf.float32) for half in metrics[name]] for name in self._names])

    def _replica_step(self, share: tuple[Any, tf.Tensor], weight_totals: Tensors) -> dict[str, Any]:
        batch, replica = share
        parts = self._config.gradient_accumulation_steps

        def arguments(part: tf.Tensor) -> tuple:
            return part_of(batch, part, parts), replica * parts + part, weight_totals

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

    def _compute_gradients(self, batch: Any, part: tf.Tensor, weight_totals: Tensors) -> tuple[Tensors, dict]:
        """This part's share of the batch's gradients. Weights that the loss does not use have none."""
        weights = {name: tf.convert_to_tensor(self._state[name]) for name in (*self._model.weights, STEP)}
        trainable = {name: weights[name] for name, weight in self._model.weights.items() if weight.trainable}
        key = fold_in(0, self._config.random_seed % 2**31, weights[STEP], part)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(trainable)
            spec = self._model(batch, weights, key, weight_totals)
            assert spec.train_op
            objective = spec.train_op.loss / self._parts * self._state.get(LOSS_SCALE, 1.0)
        gradients = tape.gradient(objective, trainable)
        metrics = {**spec.training_metrics, "loss": (spec.loss, 1)}
        return (
            {name: _dense(value, trainable[name]) for name, value in gradients.items() if value is not None},
            {name: [tf.cast(half, tf.float32) for half in pair[:2]] for name, pair in metrics.items()},
        )

    def _apply_gradients(self, gradients: Tensors) -> dict[str, Any]:
        state, step = self._state, tf.convert_to_tensor(self._state[STEP])
        unscale = 1 / state.get(LOSS_SCALE, 1.0)
        norm = tf.linalg.global_norm(list(gradients.values())) * unscale
        factor = self._update.clipping_factor(norm) * unscale
        overflowed = self._adapt_loss_scale(norm) if LOSS_SCALE in state else False
        for name, gradient in gradients.items():
            variables = [state[each] for each in (name, *self._update.optimizer.slots_of(name))]
            old = [tf.convert_to_tensor(variable) for variable in variables]
            new = self._update.optimizer.updated(name, gradient * factor, step, *old)
            for variable, before, after in zip(variables, old, new, strict=True):
                variable.assign(tf.where(overflowed, before, after))
        state[STEP].assign(step + 1)
        skipped = tf.cast(overflowed, tf.float32)
        return {"gradient_norm": (tf.where(overflowed, 0.0, norm), 1 - skipped), "skipped": (skipped, 1.0)}

    def _adapt_loss_scale(self, norm: tf.Tensor) -> tf.Tensor:
        """Halves the scale on overflow, doubles it after a long calm, and says whether to skip this step."""
        scale, calm = self._state[LOSS_SCALE], self._state[STEPS_AT_SCALE]
        # An overflow at scale 1 is not the scale's fault, so it is left to stop the run.
        overflowed = ~tf.math.is_finite(norm) & (scale > 1)
        doubling = calm + 1 >= _STEPS_BEFORE_DOUBLING
        scale.assign(scale * tf.where(overflowed, 0.5, tf.where(doubling, 2.0, 1.0)))
        calm.assign(tf.where(overflowed | doubling, 0.0, calm + 1))
        return overflowed
