"""The pretraining `model_fn`: masked LM, and next sentence where the records have pairs.

Shapes: B rows, L length, H hidden, V vocabulary, E examples a row (1 unless packed), P predictions a row.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from bertsmith.estimator import metrics
from bertsmith.estimator.metrics import Metric
from bertsmith.estimator.optimizers import create_optimizer
from bertsmith.estimator.spec import EstimatorSpec, ModeKeys, WarmStart
from bertsmith.model import heads
from bertsmith.model.architecture import Architecture, has_next_sentence_head
from bertsmith.model.networks import network_for
from bertsmith.pretraining.objective import gather_indexes, get_masked_lm_output, get_next_sentence_output
from bertsmith.records.schema import PART_PREFIX, UNPAIRED_PART_PREFIX

Features = Mapping[str, tf.Tensor]
_SHORT_NAMES = {"masked_lm": "mlm", "next_sentence": "nsp"}


class _Encoded(NamedTuple):
    sequence: tf.Tensor  # [B, E + P, H]
    embedding_table: tf.Tensor  # [V, H]
    masked_positions: tf.Tensor  # [B, P], places in `sequence`
    pooled: tf.Tensor | None  # [B, E, H], if the model has a next-sentence head


class _Loss(NamedTuple):
    loss: tf.Tensor
    losses: tf.Tensor
    logits: tf.Tensor
    labels: tf.Tensor
    weights: tf.Tensor


def model_fn_builder(
    bert_config: Architecture,
    init_checkpoint: str | WarmStart | None,
    learning_rate: float | Callable[[tf.Tensor], tf.Tensor],
    num_train_steps: int,
    num_warmup_steps: int,
    use_tpu: bool = False,
    use_one_hot_embeddings: bool = False,
    **optimizer_settings: Any,
) -> Callable[..., EstimatorSpec]:
    """Returns the `model_fn` for pretraining.

    `optimizer_settings` are `create_optimizer`'s keyword arguments.
    """
    make_spec = functools.partial(EstimatorSpec, init_checkpoint=init_checkpoint, short_names=_SHORT_NAMES)

    def model_fn(features: Features, labels: None, mode: str, params: Any) -> EstimatorSpec:
        encoded = encode(bert_config, features, mode == ModeKeys.TRAIN, use_one_hot_embeddings)
        if mode == ModeKeys.PREDICT:
            return make_spec(mode, predictions=_predictions(bert_config, encoded))

        tasks = task_losses(bert_config, encoded, features, (params or {}).get("weight_totals", {}))
        loss = sum(task.loss for task in tasks.values())
        if mode != ModeKeys.TRAIN:
            found = _metrics(tasks, mode) | _metrics_of_parts(tasks, features)
            return make_spec(mode, loss=loss, eval_metric_ops=found)
        update = create_optimizer(
            loss, learning_rate, num_train_steps, num_warmup_steps, **optimizer_settings
        )
        return make_spec(mode, loss=loss, train_op=update, training_metrics=_metrics(tasks, mode))

    return model_fn


def encode(config: Architecture, features: Features, is_training: bool, one_hot: bool) -> _Encoded:
    """Runs the encoder.

    The losses need the last layer only at [CLS] and the masked positions, so it runs only there.
    """
    masked_positions = features["masked_lm_positions"]
    cls_positions = features.get("cls_positions", tf.zeros_like(masked_positions[:, :1]))  # [B, E]
    output_positions = tf.concat([cls_positions, masked_positions], 1)
    encoded = network_for(config).encode(features, is_training, output_positions, one_hot)
    examples = cls_positions.shape[1]
    shape = tf.shape(masked_positions)
    positions = tf.broadcast_to(examples + tf.range(shape[1]), shape)
    pooled = encoded.pooled(examples) if has_next_sentence_head(config) else None
    return _Encoded(encoded.layers[-1], encoded.embedding_table, positions, pooled)


def task_losses(
    config: Architecture, encoded: _Encoded, features: Features, totals: Features
) -> dict[str, _Loss]:
    sequence, table, positions, pooled = encoded
    ids, weights = (tf.reshape(features[name], [-1]) for name in ("masked_lm_ids", "masked_lm_weights"))
    total = totals.get("masked_lm_weights")
    output = get_masked_lm_output(
        config, sequence, table, positions, ids, weights, total_weight=total, as_logits=True
    )
    tasks = {"masked_lm": _Loss(*output, ids, weights)}

    if pooled is None:
        return tasks
    if "next_sentence_labels" not in features:
        heads.next_sentence_logits(config, pooled)  # So that the checkpoint still has every weight of a BERT.
        return tasks
    labels = tf.reshape(features["next_sentence_labels"], [-1, pooled.shape[1]])  # [B, E]
    weights = features.get("next_sentence_weights", tf.ones_like(labels, tf.float32))
    total = totals.get("next_sentence_weights")
    output = get_next_sentence_output(
        config, pooled, labels, label_weights=weights, total_weight=total, as_logits=True
    )
    return tasks | {"next_sentence": _Loss(*output, labels, weights)}


def _predictions(config: Architecture, encoded: _Encoded) -> dict[str, tf.Tensor]:
    sequence, table, positions, pooled = encoded
    logits = network_for(config).masked_lm_logits(gather_indexes(sequence, positions), table)
    shape = tf.shape(positions)
    found = {
        "masked_lm_ids": tf.reshape(tf.argmax(logits, -1, tf.int32), shape),
        "masked_lm_log_probs": tf.reshape(tf.reduce_max(tf.nn.log_softmax(logits), -1), shape),
    }
    if pooled is not None:
        found["next_sentence_log_probs"] = tf.nn.log_softmax(heads.next_sentence_logits(config, pooled[:, 0]))
    return found


def _metrics(tasks: dict[str, _Loss], mode: str) -> dict[str, Metric]:
    found = {}
    for name, (_, losses, logits, labels, weights) in tasks.items():
        found[f"{name}_loss"] = metrics.mean(losses, weights)
        found[f"{name}_accuracy"] = (
            metrics.mean(heads.is_likeliest(logits, labels), weights)
            if mode == ModeKeys.TRAIN  # In a small model, argmax would take a tenth of the step.
            else metrics.accuracy(labels, tf.argmax(logits, -1), weights)
        )
    if mode == ModeKeys.TRAIN:
        return found
    totals, counts, _ = zip(*(found[f"{name}_loss"] for name in tasks), strict=True)
    found = {"loss": Metric(tf.stack(totals), tf.stack(counts)), **found}
    # With nothing masked this is NaN. A loss of 0 would make it 1, the score of a perfect model.
    found["masked_lm_perplexity"] = Metric(totals[0], counts[0], lambda total, count: tf.exp(total / count))
    masked_lm = tasks["masked_lm"]
    found["masked_lm_standard_error"] = metrics.standard_error(masked_lm.losses, masked_lm.weights)
    if pair := tasks.get("next_sentence"):
        found["next_sentence_auc"] = metrics.auc(
            pair.labels, tf.nn.softmax(pair.logits)[..., 1], pair.weights
        )
    return found


def _metrics_of_parts(tasks: dict[str, _Loss], features: Features) -> dict[str, Metric]:
    """Returns a `PART/metric` for each feature [B] that marks the rows of a part of the data."""

    def within(rows: tf.Tensor, task: _Loss) -> _Loss:
        weights = tf.reshape(task.weights, [tf.size(rows), -1]) * rows[:, None]
        return task._replace(weights=tf.reshape(weights, tf.shape(task.weights)))

    found: dict[str, Metric] = {}
    for part in (name for name in features if name.startswith((PART_PREFIX, UNPAIRED_PART_PREFIX))):
        names = list(tasks) if part.startswith(PART_PREFIX) else ["masked_lm"]
        own = _metrics({name: within(features[part], tasks[name]) for name in names}, ModeKeys.EVAL)
        found |= {f"{part.partition('/')[2]}/{name}": metric for name, metric in own.items()}
    return found
