"""The one `model_fn` of all tasks: each makes some choices a row, and the loss is their cross-entropy."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from bertsmith.downstream.finetuning.task import Features, Task
from bertsmith.model import heads
from bertsmith.training import metrics
from bertsmith.training.optimizers import create_optimizer
from bertsmith.training.spec import EstimatorSpec, ModeKeys, WarmStart


def model_fn_builder(task: Task, start: WarmStart) -> Callable[..., EstimatorSpec]:
    def model_fn(features: Features, mode: str, params: dict[str, Any]) -> EstimatorSpec:
        logits = task.logits(features, mode == ModeKeys.TRAIN)  # [batch, choices, classes]
        weights = features["label_weights"]  # [batch, choices]
        losses = heads.cross_entropy(logits, features["label_ids"])
        if mode == ModeKeys.PREDICT:
            predictions = {"logits": logits, "loss": tf.reduce_sum(losses * weights, 1)}
            return EstimatorSpec(mode, predictions, init_checkpoint=start)

        loss = heads.weighted_mean(losses, weights, params["weight_totals"].get("label_weights"))
        steps = params["num_train_steps"]
        # The original's Adam has no bias correction, which makes a short run's first steps too large.
        update = create_optimizer(
            loss, params["learning_rate"], steps, int(steps * params["warmup_proportion"]), optimizer="adamw"
        )
        figures = {"accuracy": metrics.accuracy(features["label_ids"], tf.argmax(logits, -1), weights)}
        return EstimatorSpec(
            mode, loss=loss, train_op=update, training_metrics=figures, init_checkpoint=start
        )

    return model_fn
