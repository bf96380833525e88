"""The hooks that an Estimator adds to a script's own."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.tf1.estimator.config import RunConfig

v1 = tf.compat.v1


class Initializing(tf.compat.v1.train.SessionRunHook):
    def __init__(self, iterator: tf.compat.v1.data.Iterator) -> None:
        self._initializer = iterator.initializer

    def after_create_session(self, session: tf.compat.v1.Session, coord: Any) -> None:
        session.run(self._initializer)


class RunningEachStep(tf.compat.v1.train.SessionRunHook):
    def __init__(self, ops: Any) -> None:
        self._ops = ops

    def before_run(self, run_context: Any) -> tf.compat.v1.train.SessionRunArgs:
        return v1.train.SessionRunArgs(self._ops)


class _CountingSteps(tf.compat.v1.train.StepCounterHook):
    """Reads the step afterwards. The original's update races with any other read, and sets off warnings."""

    def after_run(self, run_context: Any, run_values: Any) -> None:
        step = run_context.session.run(v1.train.get_global_step(run_context.session.graph))
        super().after_run(run_context, run_values._replace(results=step - 1))


def watching(config: RunConfig, loss: tf.Tensor) -> list:
    """Returns the hooks that log the loss and the speed, and that stop at NaN."""
    if not any(summary.op.name == "loss" for summary in v1.get_collection(v1.GraphKeys.SUMMARIES)):
        v1.summary.scalar("loss", tf.reshape(loss, []))
    hooks = [v1.train.NanTensorHook(loss)]
    if every := config.log_step_count_steps:
        hooks.append(v1.train.LoggingTensorHook({"loss": loss, "step": v1.train.get_global_step()}, every))
        hooks.append(_CountingSteps(every, output_dir=config.model_dir))
    return hooks


def with_saving(
    hooks: list, config: RunConfig, scaffold: tf.compat.v1.train.Scaffold, listeners: Sequence[Any] | None
) -> list:
    """Returns `hooks`, with one that saves checkpoints and tells `listeners`.

    A script may have brought its own.
    """
    if not (scaffold.saver or v1.get_collection(v1.GraphKeys.SAVERS)):
        saver = v1.train.Saver(
            sharded=True,
            max_to_keep=config.keep_checkpoint_max,
            keep_checkpoint_every_n_hours=config.keep_checkpoint_every_n_hours,
            defer_build=True,  # Hooks may still add variables.
            save_relative_paths=True,
        )
        v1.add_to_collection(v1.GraphKeys.SAVERS, saver)
    saving = next((hook for hook in hooks if isinstance(hook, v1.train.CheckpointSaverHook)), None)
    timing = config.save_checkpoints_secs or None, config.save_checkpoints_steps or None
    if not saving and any(timing):
        saving = v1.train.CheckpointSaverHook(config.model_dir, *timing, scaffold=scaffold)
        hooks = [saving, *hooks]
    if listeners:
        if not saving:
            raise BertsmithError(
                "train_and_evaluate and saving_listeners act on each checkpoint, but none is saved. "
                "Give RunConfig save_checkpoints_steps or save_checkpoints_secs."
            )
        saving._listeners = [*saving._listeners, *listeners]
    return hooks
