"""A few real steps whose result is thrown away, to learn what a run will cost."""

import dataclasses
import time
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from bertsmith.errors import Diverged
from bertsmith.estimator.state import BoundModel
from bertsmith.estimator.step import TrainStep


@dataclasses.dataclass(frozen=True)
class Rehearsal:
    """The times are the same in every process."""

    step: int  # At which the run stands.
    start_seconds: float  # Up to the end of the first step.
    step_seconds: float
    eval_batch_seconds: float
    weight_bytes: int
    checkpoint_bytes: int


def rehearse(
    model: BoundModel,
    take_steps: TrainStep,
    evaluate: Callable[[int], object] | None,
    began: float,
    seconds: float,
) -> Rehearsal:
    """Times steps and `evaluate(batches)` for about `seconds` in all, and destroys the model."""
    devices, step = model.devices, model.step

    def since(moment: float) -> float:
        return devices.mean(time.monotonic() - moment)

    def train(count: int) -> None:
        if not all(np.isfinite(pair).all() for pair in take_steps(count).values()):
            raise Diverged("The loss became NaN or infinite in the first steps. Lower --learning_rate.")

    def seconds_each(work: Callable[[int], object], limit: float) -> float:
        moment = time.monotonic()
        work(2)
        count = max(int(limit / (since(moment) / 2)), 1)
        moment = time.monotonic()
        work(count)
        return since(moment) / count

    train(1)
    if evaluate:
        evaluate(1)
    found = Rehearsal(
        step,
        since(began),
        seconds_each(train, 0.9 * seconds),
        seconds_each(evaluate, 0.1 * seconds) if evaluate else 0.0,
        sum(_bytes(model.state[name]) for name in model.weights),
        sum(map(_bytes, model.state.values())),
    )
    # TensorFlow may hold on to a traced step, and the run that follows needs this memory.
    for variable in model.state.values():
        for copy in devices.strategy.experimental_local_results(variable):
            tf.raw_ops.DestroyResourceOp(resource=copy.handle)
    return found


def _bytes(variable: tf.Variable) -> int:
    return variable.shape.num_elements() * variable.dtype.size
