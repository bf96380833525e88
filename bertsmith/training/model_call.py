"""A `model_fn` bound to a mode, with what one trial call in a throw-away graph shows of it."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.model.execution import Execution, executing
from bertsmith.model.weights import discover, using_weights
from bertsmith.training.optimizers import Update
from bertsmith.training.run_config import RunConfig
from bertsmith.training.spec import EstimatorSpec, ModeKeys, call_with_accepted, features_and_labels


class ModelCall:
    """`weights` lists the variables. `outline` is a spec whose tensors are good for their shapes only."""

    def __init__(
        self,
        model_fn: Callable[..., Any],
        mode: str,
        params: Mapping[str, Any],
        config: RunConfig,
        batch: Any,
    ) -> None:
        """`batch` is a dataset's `element_spec`."""
        self._model_fn, self._mode, self._params, self._config = model_fn, mode, params, config
        self.outline: EstimatorSpec

        def try_out() -> None:
            placeholders = tf.nest.map_structure(lambda s: tf.compat.v1.placeholder(s.dtype, s.shape), batch)
            self.outline = self._call(placeholders, Execution(tf.as_dtype(config.precision)), {})
            if any(op.type == "RestoreV2" for op in tf.compat.v1.get_default_graph().get_operations()):
                raise BertsmithError(
                    "model_fn calls init_from_checkpoint. Return EstimatorSpec(init_checkpoint=...) instead."
                )

        self.weights = discover(try_out)
        self.weights.pop("global_step", None)  # The Estimator has its own.
        if not isinstance(self.outline, EstimatorSpec):
            raise BertsmithError(f"model_fn returned {type(self.outline)}, not bertsmith's EstimatorSpec.")
        if mode == ModeKeys.TRAIN and not isinstance(self.outline.train_op, Update):
            raise BertsmithError("train_op must come from create_optimizer or an optimizer's minimize.")
        needed = "predictions" if mode == ModeKeys.PREDICT else "loss"
        if getattr(self.outline, needed) is None:
            raise BertsmithError(f"model_fn must give its EstimatorSpec `{needed}` in mode {mode!r}.")

    def __call__(
        self,
        batch: Any,
        weights: Mapping[str, Any],
        dropout_key: tf.Tensor | int,
        weight_totals: Mapping[str, tf.Tensor],
    ) -> EstimatorSpec:
        recompute = self._config.recompute_activations and self._mode == ModeKeys.TRAIN
        execution = Execution(tf.as_dtype(self._config.precision), recompute, dropout_key)
        with using_weights(weights):
            return self._call(batch, execution, weight_totals)

    def _call(
        self, batch: Any, execution: Execution, weight_totals: Mapping[str, tf.Tensor]
    ) -> EstimatorSpec:
        features, labels = features_and_labels(batch)
        params = {**self._params, "weight_totals": weight_totals}
        with executing(execution):
            return call_with_accepted(
                self._model_fn,
                features=features,
                labels=labels,
                mode=self._mode,
                params=params,
                config=self._config,
            )
