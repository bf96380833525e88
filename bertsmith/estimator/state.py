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
from bertsmith.estimator.spec import EstimatorSpec, ModeKeys, call_with_accepted, features_and_labels
from bertsmith.execution.context import Execution, executing, has_long_rows
from bertsmith.execution.weights import discover, initial_values
from bertsmith.formats import checkpoint
from bertsmith.formats.checkpoint import STEP
from bertsmith.formats.warm_start import values_from

LOSS_SCALE, STEPS_AT_SCALE = "optimizer/loss_scale", "optimizer/steps_at_scale"
Values = dict[str, np.ndarray]


class BoundModel:
    """One trial call in a throw-away graph gives `weights`, and an `outline` spec whose tensors are dummies.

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
        """`batch` is a dataset's `element_spec`."""
        self._model_fn, self._mode, self._params, self.config = model_fn, mode, params, config
        self.devices = devices.connect(config)
        # Metrics are those of the weights as they are saved and exported.
        self._dtype = tf.as_dtype(config.precision) if mode == ModeKeys.TRAIN else tf.float32
        check_onednn(self._dtype.name, self.devices, is_compiled=config.jit_compile)
        self.outline: EstimatorSpec
        self.state: dict[str, Any] = {}

        self.joins_rows = False  # Whether it calls params["whole_batch"].

        def noting(rows: Any) -> Any:
            self.joins_rows = True
            return rows

        def try_out() -> None:
            placeholders = tf.nest.map_structure(lambda s: tf.compat.v1.placeholder(s.dtype, s.shape), batch)
            with mistakes.naming_lost_metrics():
                self.outline = self._call(
                    placeholders, Execution(self._dtype, dropout_key=0), {"whole_batch": noting}
                )
            mistakes.check_graph(self.outline, mode == ModeKeys.TRAIN)

        self.weights = discover(try_out)
        self.weights.pop(STEP, None)  # The Estimator has its own.
        if mode == ModeKeys.TRAIN and not isinstance(self.outline.train_op, Update):
            raise BertsmithError("train_op must come from create_optimizer or an optimizer's minimize.")
        needed = "predictions" if mode == ModeKeys.PREDICT else "loss"
        if getattr(self.outline, needed) is None:
            raise BertsmithError(f"model_fn must give its EstimatorSpec `{needed}` in mode {mode!r}.")
        self.update: Any = self.outline.train_op if mode == ModeKeys.TRAIN else None

    def __call__(self, batch: Any, dropout_key: Any = 0, **params: Any) -> EstimatorSpec:
        """Call it inside `using_weights`."""
        is_training = self._mode == ModeKeys.TRAIN
        recompute = self.config.recompute_activations and is_training
        return self._call(
            batch, Execution(self._dtype, recompute, dropout_key, is_training, has_long_rows(batch)), params
        )

    def _call(self, batch: Any, execution: Execution, params: Mapping[str, Any]) -> EstimatorSpec:
        features, labels = features_and_labels(batch)
        unsplit = {"weight_totals": {}, "whole_batch": lambda rows: rows}
        settings = {"params": {**self._params, **unsplit, **params}, "config": self.config}
        with executing(execution):
            return call_with_accepted(
                self._model_fn, features=features, labels=labels, mode=self._mode, **settings
            )

    @property
    def step(self) -> int:
        return int(self.state[STEP].numpy())

    def first_values(self) -> Values:
        """A new run's weights: from `init_checkpoint` where it has them, else from their initializers."""
        needed = sum(math.prod(weight.shape) * weight.dtype.size for weight in self.weights.values())
        if needed > (memory := hardware.memory_bytes()):
            raise BertsmithError(
                f"The model's weights alone take {needed / 1e9:,.0f} GB, and this machine has "
                f"{memory / 1e9:,.0f} GB of memory. Choose a smaller model."
            )
        values = values_from(
            self.outline.init_checkpoint, {name: w.shape for name, w in self.weights.items()}
        )
        others = {name: weight for name, weight in self.weights.items() if name not in values}
        return values | initial_values(others, self.config.random_seed)

    def saved_values(self, prefix: str) -> Values:
        """What a checkpoint of this same model holds for it."""
        saved = checkpoint.shapes(prefix)
        for name, weight in self.weights.items():
            if saved.get(name) != weight.shape:
                found = f"shape {list(saved[name])}" if name in saved else "nothing"
                raise BertsmithError(
                    f"{prefix} belongs to another model: for {name} it has {found}, and this model needs "
                    f"{list(weight.shape)}. Use that run's config, or another folder."
                )
        return checkpoint.read(prefix, [n for n in saved if self.update or n == STEP or n in self.weights])

    def create_variables(self, values: Values) -> None:
        """Empties `values` as it goes, so that a large model is not in memory twice."""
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
            defaults |= {LOSS_SCALE: np.float32(2**15), STEPS_AT_SCALE: np.float32(0)}
        for name in (*self.weights, *defaults):
            yield name, values.pop(name, defaults.get(name))
