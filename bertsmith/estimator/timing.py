"""A few real steps whose result is thrown away, to learn what a run will cost."""

import dataclasses
import time
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from bertsmith.errors import Diverged
from bertsmith.estimator.estimator import Estimator, InputFn


@dataclasses.dataclass(frozen=True)
class Timing:
    """The times are the same in every process."""

    start_seconds: float  # Up to the end of the first step.
    step_seconds: float
    eval_batch_seconds: float
    weight_bytes: int
    checkpoint_bytes: int


def time_steps(
    estimator: Estimator, input_fn: InputFn, eval_input_fn: InputFn | None, seconds: float
) -> Timing:
    """Starts as training would, and then works for about `seconds`. Writes nothing."""
    devices, began = estimator.devices, time.monotonic()

    def since(moment: float) -> float:
        return devices.mean(time.monotonic() - moment)

    def train(count: int) -> None:
        if not all(np.isfinite(pair).all() for pair in take_steps(count).values()):
            raise Diverged("The loss became NaN or infinite in the first steps. Lower the learning rate.")

    def evaluate(count: int) -> None:
        if evaluation:
            evaluation.over([first_batch] * count)

    def seconds_each(work: Callable[[int], object], limit: float) -> float:
        moment = time.monotonic()
        work(2)
        count = max(int(limit / (since(moment) / 2)), 1)
        moment = time.monotonic()
        work(count)
        return since(moment) / count

    with devices.together():
        training = estimator.restore(input_fn)
        state = training.model.state
        evaluation = eval_input_fn and training.evaluation(eval_input_fn)
        first_batch = evaluation and next(iter(evaluation.dataset))
        with training.stepping() as take_steps:
            train(1)
            evaluate(1)
            found = Timing(
                since(began),
                seconds_each(train, 0.9 * seconds),
                seconds_each(evaluate, 0.1 * seconds) if eval_input_fn else 0.0,
                sum(_bytes(state[name]) for name in training.model.weights),
                sum(map(_bytes, state.values())),
            )
    # TensorFlow may hold on to a traced step, and the run that follows needs this memory.
    for variable in state.values():
        for copy in devices.strategy.experimental_local_results(variable):
            tf.raw_ops.DestroyResourceOp(resource=copy.handle)
    return found


def _bytes(variable: tf.Variable) -> int:
    return variable.shape.num_elements() * variable.dtype.size
