"""The pretraining `model_fn`: masked LM, and next sentence where the records have pairs.

Shapes: B rows, L length, E examples a row (1 unless packed), P predictions a row.
"""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from bertsmith.model import heads
from bertsmith.model.bert import BertModel
from bertsmith.model.config import BertConfig
from bertsmith.training import metrics
from bertsmith.training.optimizers import create_optimizer
from bertsmith.training.spec import EstimatorSpec, Metric, ModeKeys, WarmStart, ratio


def model_fn_builder(
    bert_config: BertConfig,
    init_checkpoint: str | WarmStart | None,
    learning_rate: float | Callable[[tf.Tensor], tf.Tensor],
    num_train_steps: int,
    num_warmup_steps: int,
    use_tpu: bool = False,
    use_one_hot_embeddings: bool = False,
    **optimizer_settings: Any,
) -> Callable[..., EstimatorSpec]:
    """`optimizer_settings` are `create_optimizer`'s keyword arguments."""

    def model_fn(features: Mapping[str, tf.Tensor], labels: None, mode: str, params: Any) -> EstimatorSpec:
        token_logits, pair_logits = _logits(
            bert_config, features, mode == ModeKeys.TRAIN, use_one_hot_embeddings
        )
        if mode == ModeKeys.PREDICT:
            shape = tf.shape(features["masked_lm_positions"])
            predictions = {
                "masked_lm_ids": tf.reshape(tf.argmax(token_logits, -1, tf.int32), shape),
                "masked_lm_log_probs": tf.reshape(tf.reduce_max(tf.nn.log_softmax(token_logits), -1), shape),
                "next_sentence_log_probs": tf.nn.log_softmax(pair_logits[:, 0]),
            }
            return EstimatorSpec(mode, predictions, init_checkpoint=init_checkpoint)

        token_ids, token_weights = (tf.reshape(features[f"masked_lm_{n}"], [-1]) for n in ("ids", "weights"))
        tasks = {"masked_lm": (token_logits, token_ids, token_weights)}
        if "next_sentence_labels" in features:
            pair_labels = tf.reshape(features["next_sentence_labels"], [-1, pair_logits.shape[1]])
            pair_weights = features.get("next_sentence_weights", tf.ones_like(pair_labels, tf.float32))
            tasks["next_sentence"] = (pair_logits, pair_labels, pair_weights)

        loss, figures = 0.0, {}
        weight_totals = (params or {}).get("weight_totals", {})
        for task, (logits, ids, weights) in tasks.items():
            losses = heads.cross_entropy(logits, ids)
            loss += heads.weighted_mean(losses, weights, weight_totals.get(f"{task}_weights"))
            figures[f"{task}_loss"] = metrics.mean(losses, weights)
            figures[f"{task}_accuracy"] = (
                metrics.mean(heads.is_likeliest(logits, ids), weights)
                if mode == ModeKeys.TRAIN  # In a small model, argmax would take a tenth of the step.
                else metrics.accuracy(ids, tf.argmax(logits, -1), weights)
            )

        if mode == ModeKeys.TRAIN:
            update = create_optimizer(
                loss, learning_rate, num_train_steps, num_warmup_steps, **optimizer_settings
            )
            return EstimatorSpec(
                mode, loss=loss, train_op=update, training_metrics=figures, init_checkpoint=init_checkpoint
            )

        totals, counts, _ = zip(*(figures[f"{task}_loss"] for task in tasks), strict=True)
        figures["loss"] = Metric(tf.stack(totals), tf.stack(counts))
        figures["masked_lm_perplexity"] = Metric(totals[0], counts[0], lambda *pair: tf.exp(ratio(*pair)))
        if "next_sentence" in tasks:
            figures["next_sentence_auc"] = metrics.auc(
                pair_labels, tf.nn.softmax(pair_logits)[..., 1], pair_weights
            )
        return EstimatorSpec(mode, loss=loss, eval_metric_ops=figures, init_checkpoint=init_checkpoint)

    return model_fn


def _logits(
    config: BertConfig, features: Mapping[str, tf.Tensor], is_training: bool, use_one_hot_embeddings: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the masked-LM logits [B * P, vocabulary] and the next-sentence logits [B, E, 2]."""
    input_mask, masked_positions = features["input_mask"], features["masked_lm_positions"]
    cls_positions = features.get("cls_positions", tf.zeros_like(masked_positions[:, :1]))  # [B, E]
    if "cls_positions" in features:  # A packed row numbers its examples, and each sees only itself.
        input_mask = tf.equal(input_mask[:, :, None], input_mask[:, None, :])  # [B, L, L]
    model = BertModel(
        config,
        is_training,
        features["input_ids"],
        input_mask,
        features["segment_ids"],
        use_one_hot_embeddings,
        position_ids=features.get("position_ids"),
        output_positions=tf.concat([cls_positions, masked_positions], 1),
    )
    examples = cls_positions.shape[1]
    # Flat, because XLA would answer a reshape of the logits with a copy of them.
    masked = tf.reshape(model.get_sequence_output()[:, examples:], [-1, config.hidden_size])
    return (
        heads.masked_lm_logits(config, masked, model.get_embedding_table()),
        heads.next_sentence_logits(config, model.get_pooled_output(count=examples)),
    )
