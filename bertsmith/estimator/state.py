"""A `model_fn` bound to a mode and to its variables, which have the names that checkpoints give them."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.estimator import devices, hardware, mistakes
from bertsmith.estimator.bfloat16 import check_onednn
from bertsmith.estimator.config import RunConfig
from bertsmith.estimator.optimizers import Update
from bertsmith.estimator.spec import EstimatorSpec, ModeKeys, Values, call_with_accepted, features_and_labels
from bertsmith.execution.context import LONG, Execution, current_execution, executing, longest_row
from bertsmith.execution.weights import discover, initial_values
from bertsmith.formats import checkpoint
from bertsmith.formats.checkpoint import STEP

LOSS_SCALE = "optimizer/loss_scale"
STEPS_AT_SCALE = "optimizer/steps_at_scale"
_FIRST_LOSS_SCALE = 2**15


class BoundModel:
    """A `model_fn` in one mode, with what it needs in order to be called on batches.

    One trial call in a throw-away graph shows which `weights` it asks for. It also gives the `outline`:
    an `EstimatorSpec` whose tensors are dummies, but whose optimizer and names of metrics are real.
    `state` has the variables: the weights, the step and, in training, the optimizer's.
    """

    def __init__(
        self,
        model_fn: Callable[..., Any],
        mode: str,
        params: Mapping[str, Any],
        config: RunConfig,
        batch: Any,
    ) -> None:
        """Learns the model's weights and spec, for batches whose `element_spec` is `batch`."""
        self._model_fn = model_fn
        self._mode = mode
        self._params = params
        self.config = config
        self.devices = devices.connect(config)
        # Metrics are those of the weights as they are saved and exported.
        self._dtype = tf.as_dtype(config.precision) if mode == ModeKeys.TRAIN else tf.float32
        check_onednn(self._dtype.name, self.devices, is_compiled=config.jit_compile)
        self.has_long_rows = max(longest_row(batch), config.longest_row) > LONG
        # A GPU trains with whole attention, unless `fit_to_memory` finds that it has no room for that.
        self.in_blocks = self.has_long_rows and not self.devices.is_gpu
        self.outline: EstimatorSpec
        self.state: dict[str, Any] = {}

        self.uses_whole_batch = False

        def whole_batch(rows: Any) -> Any:
            self.uses_whole_batch = True
            return rows

        def try_out() -> None:
            placeholders = tf.nest.map_structure(
                lambda spec: tf.compat.v1.placeholder(spec.dtype, spec.shape), batch
            )
            execution = Execution(self._dtype, dropout_key=0)
            with mistakes.naming_lost_metrics():
                self.outline = self._call(placeholders, execution, {"whole_batch": whole_batch})
            mistakes.check_graph(self.outline, mode == ModeKeys.TRAIN)

        self.weights = discover(try_out)
        self.weights.pop(STEP, None)  # The Estimator keeps the step itself.
        if mode == ModeKeys.TRAIN and not isinstance(self.outline.train_op, Update):
            raise BertsmithError("train_op must come from create_optimizer or an optimizer's minimize.")
        needed = "predictions" if mode == ModeKeys.PREDICT else "loss"
        if getattr(self.outline, needed) is None:
            raise BertsmithError(f"model_fn must give its EstimatorSpec `{needed}` in mode {mode!r}.")
        # Training takes its optimizer from here. Of later calls' `train_op`, it uses only the loss.
        self.update: Any = self.outline.train_op if mode == ModeKeys.TRAIN else None

    def __call__(self, batch: Any, dropout_key: Any = 0, **params: Any) -> EstimatorSpec:
        """Returns the `model_fn`'s spec for a batch. Call it inside `using_weights`."""
        is_training = self._mode == ModeKeys.TRAIN
        execution = Execution(
            dtype=self._dtype,
            recompute_activations=self.config.recompute_activations and is_training,
            dropout_key=dropout_key,
            is_training=is_training,
            # In the other modes, `Inference` has chosen for this very batch.
            in_blocks=self.in_blocks if is_training else current_execution().in_blocks,
            on_accelerator=self.devices.is_accelerator,
        )
        return self._call(batch, execution, params)

    def _call(self, batch: Any, execution: Execution, params: Mapping[str, Any]) -> EstimatorSpec:
        features, labels = features_and_labels(batch)
        for_a_whole_batch = {"weight_totals": {}, "whole_batch": lambda rows: rows}
        with executing(execution):
            return call_with_accepted(
                self._model_fn,
                features=features,
                labels=labels,
                mode=self._mode,
                params={**self._params, **for_a_whole_batch, **params},
                config=self.config,
            )

    @property
    def step(self) -> int:
        return int(self.state[STEP].numpy())

    def check_memory(self) -> None:
        needed = sum(math.prod(weight.shape) * weight.dtype.size for weight in self.weights.values())
        memory = hardware.memory_bytes()
        if needed > memory:
            raise BertsmithError(
                f"The model's weights alone take {needed / 1e9:,.0f} GB, and this machine has "
                f"{memory / 1e9:,.0f} GB of memory. Choose a smaller model."
            )

    def with_initial_values(self, values: Values) -> Values:
        """Returns `values`, with the result of its initializer for each weight that they lack."""
        others = {name: weight for name, weight in self.weights.items() if name not in values}
        return values | initial_values(others, self.config.random_seed)

    def saved_values(self, prefix: str) -> Values:
        """Returns what a checkpoint of this same model holds for it.

        Only training needs the optimizer's state.
        """
        saved = checkpoint.shapes(prefix)
        for name, weight in self.weights.items():
            if saved.get(name) != weight.shape:
                found = f"shape {list(saved[name])}" if name in saved else "nothing"
                raise BertsmithError(
                    f"{prefix} belongs to another model: for {name} it has {found}, and this model needs "
                    f"{list(weight.shape)}. Use that run's config, or another folder."
                )
        names = [name for name in saved if self.update or name == STEP or name in self.weights]
        return checkpoint.read(prefix, names)

    def create_variables(self, values: Values) -> None:
        """Creates the variables.

        It empties `values` as it goes, so that a large model is not in memory twice.
        """
        dtypes = {name: weight.dtype for name, weight in self.weights.items()} | {STEP: tf.int64}
        with self.devices.strategy.scope():  # With several processes, all take the chief's values.
            for name, value in self._with_defaults(values):
                self.state[name] = tf.Variable(value, dtype=dtypes.get(name), trainable=False)

    def assign_variables(self, values: Values) -> None:
        """Gives the existing variables the values that `create_variables` would give new ones."""
        for name, value in self._with_defaults(values):
            self.state[name].assign(value)

    def _with_defaults(self, values: Values) -> Iterator[tuple[str, Any]]:
        """Yields each variable's name and value. The step and the optimizer's state start at zero."""
        defaults: dict[str, Any] = {STEP: np.int64(0)}
        for name, weight in self.weights.items():
            slots = self.update.optimizer.slots_of(name) if self.update and weight.trainable else []
            defaults |= dict.fromkeys(slots, np.broadcast_to(np.float32(0), weight.shape))
        if self.update and self.config.precision == "float16":
            defaults |= {LOSS_SCALE: np.float32(_FIRST_LOSS_SCALE), STEPS_AT_SCALE: np.float32(0)}
        for name in (*self.weights, *defaults):
            yield name, values.pop(name, defaults.get(name))
