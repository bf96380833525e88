"""Takes a few real steps whose result is thrown away, to learn what a run will cost."""

import dataclasses
import gc
import time
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from bertsmith.errors import Diverged
from bertsmith.estimator.devices import Devices
from bertsmith.estimator.estimator import BaseEstimator, InputFn

_SHARE_FOR_EVALUATION = 0.1


@dataclasses.dataclass(frozen=True)
class Timing:
    """What a run costs. The times are the same in every process."""

    start_seconds: float  # This is the time up to the end of the first step.
    step_seconds: float
    eval_batch_seconds: float
    weight_bytes: int
    checkpoint_bytes: int


def time_steps(
    estimator: BaseEstimator, input_fn: InputFn, eval_input_fn: InputFn | None, seconds: float
) -> Timing:
    """Starts as training would, and then works for about `seconds`. Writes nothing."""
    with estimator.devices.together():
        timing = _time_steps(estimator, input_fn, eval_input_fn, seconds)
    gc.collect()  # The run that follows needs the memory of these weights.
    return timing


def _time_steps(
    estimator: BaseEstimator, input_fn: InputFn, eval_input_fn: InputFn | None, seconds: float
) -> Timing:
    devices = estimator.devices
    began = time.monotonic()
    training = estimator.restore(input_fn)
    evaluation = training.evaluation(eval_input_fn) if eval_input_fn else None
    eval_batch = next(iter(evaluation.dataset)) if evaluation else None

    def train(count: int) -> None:
        if not all(np.isfinite(pair).all() for pair in take_steps(count).values()):
            raise Diverged("The loss became NaN or infinite in the first steps. Lower the learning rate.")

    def evaluate(count: int) -> None:
        if evaluation:
            evaluation.over([eval_batch] * count)

    with training.stepping() as take_steps:
        train(1)
        evaluate(1)
        start_seconds = _seconds_since(began, devices)
        step_seconds = _seconds_each(train, (1 - _SHARE_FOR_EVALUATION) * seconds, devices)
        eval_batch_seconds = 0.0
        if evaluation:
            eval_batch_seconds = _seconds_each(evaluate, _SHARE_FOR_EVALUATION * seconds, devices)

    state = training.model.state
    return Timing(
        start_seconds=start_seconds,
        step_seconds=step_seconds,
        eval_batch_seconds=eval_batch_seconds,
        weight_bytes=sum(_bytes(state[name]) for name in training.model.weights),
        checkpoint_bytes=sum(map(_bytes, state.values())),
    )


def _seconds_each(work: Callable[[int], None], seconds: float, devices: Devices) -> float:
    """Returns the time of one unit of work. Two units show how many more will fill the `seconds`."""
    began = time.monotonic()
    work(2)
    estimate = _seconds_since(began, devices) / 2
    count = max(int(seconds / estimate), 1)
    began = time.monotonic()
    work(count)
    return _seconds_since(began, devices) / count


def _seconds_since(moment: float, devices: Devices) -> float:
    """Returns the mean over all processes, since they must all come to the same number of steps."""
    return devices.mean(time.monotonic() - moment)


def _bytes(variable: tf.Variable) -> int:
    return variable.shape.num_elements() * variable.dtype.size
