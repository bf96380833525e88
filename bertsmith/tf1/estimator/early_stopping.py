"""Hooks that end training by the evaluations so far, which they read from the event files."""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.tf1.estimator.estimator import Estimator
from bertsmith.tf1.estimator.evaluations import read_eval_metrics

__all__ = [
    "make_early_stopping_hook",
    "read_eval_metrics",
    "stop_if_higher_hook",
    "stop_if_lower_hook",
    "stop_if_no_decrease_hook",
    "stop_if_no_increase_hook",
]

v1 = tf.compat.v1
Hook: TypeAlias = tf.compat.v1.train.SessionRunHook
History = dict[int, float]  # A metric at each step that was evaluated.


class _Stopping(Hook):
    def __init__(self, should_stop: Callable[[], bool], timer: tf.compat.v1.train.SecondOrStepTimer) -> None:
        self._should_stop = should_stop
        self._timer = timer

    def begin(self) -> None:
        self._step = v1.train.get_global_step()
        # TensorFlow 1.15 has this variable for other workers, and resumes no checkpoint that lacks it.
        with v1.variable_scope("signal_early_stopping", reuse=v1.AUTO_REUSE):
            v1.get_variable("STOP", [], tf.bool, v1.constant_initializer(False), trainable=False)

    def after_run(self, run_context: Any, run_values: Any) -> None:
        step = run_context.session.run(self._step)
        if self._timer.should_trigger_for_step(step):
            self._timer.update_last_triggered_step(step)
            if self._should_stop():
                v1.logging.info("Stopping early, at step %d.", step)
                run_context.request_stop()


def make_early_stopping_hook(
    estimator: Estimator,
    should_stop_fn: Callable[[], bool],
    run_every_secs: float | None = 60,
    run_every_steps: int | None = None,
) -> Hook:
    if (run_every_secs is None) == (run_every_steps is None):
        raise BertsmithError("Give one of run_every_secs and run_every_steps, and None for the other.")
    return _Stopping(should_stop_fn, v1.train.SecondOrStepTimer(run_every_secs, run_every_steps))


def _hook(
    is_enough: Callable[[History], bool],
    estimator: Estimator,
    metric_name: str,
    eval_dir: str | None = None,
    min_steps: int = 0,
    run_every_secs: float | None = 60,
    run_every_steps: int | None = None,
) -> Hook:
    def should_stop() -> bool:
        history = {}
        for step, metrics in read_eval_metrics(eval_dir or estimator.eval_dir()).items():
            if metric_name not in metrics:
                raise BertsmithError(
                    f"There is no metric {metric_name}. Stop by one of {', '.join(metrics)}."
                )
            if step >= min_steps:
                history[step] = metrics[metric_name]
        return is_enough(history)

    return make_early_stopping_hook(estimator, should_stop, run_every_secs, run_every_steps)


def _stalled(is_better: Callable[[float, float], bool], patience: int) -> Callable[[History], bool]:
    def has_stalled(history: History) -> bool:
        best_step = None
        for step, value in history.items():
            if best_step is None or is_better(value, history[best_step]):
                best_step = step
            if step - best_step >= patience:
                return True
        return False

    return has_stalled


# The further arguments of these four are those of `_hook`.
def stop_if_higher_hook(
    estimator: Estimator, metric_name: str, threshold: float, *more: Any, **named: Any
) -> Hook:
    return _hook(lambda h: any(v > threshold for v in h.values()), estimator, metric_name, *more, **named)


def stop_if_lower_hook(
    estimator: Estimator, metric_name: str, threshold: float, *more: Any, **named: Any
) -> Hook:
    return _hook(lambda h: any(v < threshold for v in h.values()), estimator, metric_name, *more, **named)


def stop_if_no_increase_hook(
    estimator: Estimator, metric_name: str, max_steps_without_increase: int, *more: Any, **named: Any
) -> Hook:
    return _hook(_stalled(operator.gt, max_steps_without_increase), estimator, metric_name, *more, **named)


def stop_if_no_decrease_hook(
    estimator: Estimator, metric_name: str, max_steps_without_decrease: int, *more: Any, **named: Any
) -> Hook:
    return _hook(_stalled(operator.lt, max_steps_without_decrease), estimator, metric_name, *more, **named)
