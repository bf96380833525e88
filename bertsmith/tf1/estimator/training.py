"""`train_and_evaluate` in one process: training pauses to evaluate and export its checkpoints."""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from bertsmith.tf1.estimator.estimator import Estimator, Hooks
from bertsmith.tf1.estimator.exporters import Exporter

__all__ = ["EvalSpec", "TrainSpec", "train_and_evaluate"]

v1 = tf.compat.v1


class TrainSpec(NamedTuple):
    input_fn: Callable[..., Any]
    max_steps: int | None = None
    hooks: Hooks = None


class EvalSpec(NamedTuple):
    input_fn: Callable[..., Any]
    steps: int | None = 100
    name: str | None = None
    hooks: Hooks = None
    exporters: Exporter | Sequence[Any] | None = None
    start_delay_secs: float = 120  # Only for a separate evaluating process.
    throttle_secs: float = 600


def train_and_evaluate(estimator: Estimator, train_spec: TrainSpec, eval_spec: EvalSpec) -> tuple[Any, list]:
    """Returns the last evaluation, and what each exporter made of it."""
    evaluating = _Evaluating(estimator, eval_spec, train_spec.max_steps)
    estimator.train(
        train_spec.input_fn, train_spec.hooks, max_steps=train_spec.max_steps, saving_listeners=[evaluating]
    )
    return evaluating.results, evaluating.exports


class _Evaluating(tf.compat.v1.train.CheckpointSaverListener):
    def __init__(self, estimator: Estimator, spec: EvalSpec, max_steps: int | None) -> None:
        self._estimator = estimator
        self._spec = spec
        self._max_steps = max_steps
        self._timer = v1.train.SecondOrStepTimer(every_secs=spec.throttle_secs)
        self._has_trained = False  # The first checkpoint is saved before the first step.
        self.results: dict[str, Any] | None = None
        self.exports: list[bytes | None] = []

    def after_save(self, session: tf.compat.v1.Session, global_step_value: int) -> None:
        if self._has_trained and self._timer.should_trigger_for_step(global_step_value):
            self._evaluate(global_step_value)
        self._has_trained = True

    def end(self, session: tf.compat.v1.Session, global_step_value: int) -> None:
        if global_step_value != self._timer.last_triggered_step():
            self._evaluate(global_step_value)

    def _evaluate(self, step: int) -> None:
        self._timer.update_last_triggered_step(step)
        estimator = self._estimator
        spec = self._spec
        checkpoint = self._estimator.latest_checkpoint()
        self.results = estimator.evaluate(spec.input_fn, spec.steps, spec.hooks, checkpoint, spec.name)
        self.exports = [
            exporter.export(
                estimator=estimator,
                export_path=os.path.join(estimator.model_dir, "export", exporter.name),
                checkpoint_path=checkpoint,
                eval_result=self.results,
                is_the_final_export=self._max_steps is not None and step >= self._max_steps,
            )
            for exporter in tf.nest.flatten(spec.exporters or [])
        ]
