"""A run's variables, under the names that its checkpoints give them."""

from typing import Any

import numpy as np
import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.formats import checkpoint, sources, warm_start
from bertsmith.model.weights import initial_values
from bertsmith.training.devices import Devices
from bertsmith.training.model_call import ModelCall
from bertsmith.training.optimizers import SLOTS
from bertsmith.training.run_config import RunConfig
from bertsmith.training.spec import Shapes, WarmStart

STEP = "global_step"
LOSS_SCALE, STEPS_AT_SCALE = "optimizer/loss_scale", "optimizer/steps_at_scale"
Values = dict[str, np.ndarray]


def warm_values(init_checkpoint: str | WarmStart | None, shapes: Shapes) -> Values:
    if callable(init_checkpoint):
        return dict(init_checkpoint(shapes))
    return warm_start.fit_weights(sources.open_model(str(init_checkpoint)), shapes) if init_checkpoint else {}


def first_values(model: ModelCall, seed: int) -> Values:
    """The weights of a new run: from `init_checkpoint` where it has them, else from their initializers."""
    values = warm_values(model.outline.init_checkpoint, {name: w.shape for name, w in model.weights.items()})
    return values | initial_values({name: w for name, w in model.weights.items() if name not in values}, seed)


def saved_values(model: ModelCall, prefix: str, *, with_optimizer: bool) -> Values:
    """What a checkpoint of this same model holds for it."""
    saved = checkpoint.shapes(prefix)
    for name, weight in model.weights.items():
        if saved.get(name) != weight.shape:
            found = f"shape {list(saved[name])}" if name in saved else "nothing"
            raise BertsmithError(
                f"{prefix} belongs to another model: for {name} it has {found}, and this model needs "
                f"{list(weight.shape)}. Use that run's config, or another --output_dir."
            )
    return checkpoint.read(prefix, [n for n in saved if with_optimizer or n == STEP or n in model.weights])


def create_variables(
    model: ModelCall, values: Values, devices: Devices, config: RunConfig, *, with_optimizer: bool
) -> dict[str, tf.Variable]:
    """Empties `values` as it goes, so that a large model is not in memory twice."""
    defaults: dict[str, Any] = {STEP: np.int64(0)}
    if with_optimizer:
        defaults |= {
            f"{name}/{slot}": np.broadcast_to(np.float32(0), weight.shape)
            for name, weight in model.weights.items()
            for slot in SLOTS
            if weight.trainable
        }
        if config.precision == "float16":
            defaults |= {LOSS_SCALE: np.float32(2**15), STEPS_AT_SCALE: np.float32(0)}
    dtypes = {name: weight.dtype for name, weight in model.weights.items()} | {STEP: tf.int64}
    with devices.strategy.scope():  # With several processes, all take the chief's values.
        return {
            name: tf.Variable(values.pop(name, defaults.get(name)), dtype=dtypes.get(name), trainable=False)
            for name in (*model.weights, *defaults)
        }
