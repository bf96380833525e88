"""The layers on top of the encoder, and the cross-entropy of their logits. Both return float32."""

from collections.abc import Callable

import tensorflow as tf

from bertsmith.model.architecture import MASKED_LM_BIAS, Architecture
from bertsmith.model.layers import Dense, LayerNorm, activate, create_initializer, project, with_own_gradient

v1 = tf.compat.v1


def masked_lm_logits(config: Architecture, hidden: tf.Tensor, embedding_table: tf.Tensor) -> tf.Tensor:
    """Returns the logits [..., vocabulary] of BERT's masked-LM head for [..., hidden]."""
    with v1.variable_scope("cls/predictions"):
        hidden = Dense.named("transform/dense", config.hidden_size, config.hidden_size, config)(hidden)
        norm = LayerNorm.named("transform/LayerNorm", config.hidden_size)
        hidden = norm(activate(config, hidden), config.layer_norm_eps)
    return decode(config, hidden, embedding_table)


def decode(config: Architecture, hidden: tf.Tensor, embedding_table: tf.Tensor) -> tf.Tensor:
    """Scores every token of the vocabulary, through the same table that embeds the input."""
    bias = v1.get_variable(MASKED_LM_BIAS, [config.vocab_size], initializer=v1.zeros_initializer())
    return tf.cast(project(hidden, embedding_table, bias, transposed=True), tf.float32)


def pool(config: Architecture, hidden: tf.Tensor, scope: str, activation: str) -> tf.Tensor:
    """Applies a pooler: the dense layer in `scope`, and then the function of `tf.nn` with that name."""
    projected = Dense.named(scope, config.hidden_size, config.hidden_size, config)(hidden)
    return getattr(tf.nn, activation)(tf.cast(projected, tf.float32))


def task_logits(config: Architecture, hidden: tf.Tensor, outputs: int, prefix: str = "") -> tf.Tensor:
    """Returns [..., outputs] for [..., hidden], with weights named as in all the original's heads."""
    initializer = create_initializer(config.initializer_range)
    weights = v1.get_variable(
        f"{prefix}output_weights", [outputs, config.hidden_size], initializer=initializer
    )
    bias = v1.get_variable(f"{prefix}output_bias", [outputs], initializer=v1.zeros_initializer())
    return tf.cast(project(hidden, weights, bias, transposed=True), tf.float32)


def next_sentence_logits(config: Architecture, pooled_output: tf.Tensor) -> tf.Tensor:
    """Returns [..., 2] for [..., hidden]. Class 0 is "follows", and class 1 is "random"."""
    return task_logits(config, pooled_output, 2, "cls/seq_relationship/")


def cross_entropy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Returns each loss [...] of the logits [..., classes] and their labels [...].

    Over a vocabulary, every pass through the logits counts, and TensorFlow's own op makes twice as many.
    """

    def losses(logits: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        largest = tf.reduce_max(logits, -1)
        exponentials = tf.exp(logits - largest[..., None])
        total = tf.reduce_sum(exponentials, -1)

        def backward(upstream: tf.Tensor) -> tf.Tensor:
            at_labels = tf.one_hot(labels, tf.shape(logits)[-1]) * upstream[..., None]
            return exponentials * (upstream / total)[..., None] - at_labels

        return tf.math.log(total) + (largest - _logit_of(labels, logits)), backward

    return with_own_gradient(losses, logits)


def is_likeliest(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Returns whether each label has the largest logit.

    Unlike with `argmax`, a tie counts, and XLA shares the work with `cross_entropy`.
    """
    return _logit_of(labels, logits) >= tf.reduce_max(logits, -1)


def _logit_of(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    rows = tf.reshape(logits, [-1, tf.shape(logits)[-1]])
    return tf.reshape(tf.gather(rows, tf.reshape(labels, [-1]), batch_dims=1), tf.shape(labels))


def weighted_mean(values: tf.Tensor, weights: tf.Tensor, total_weight: tf.Tensor | None = None) -> tf.Tensor:
    """Returns the weighted mean. For one part of a split batch, pass the whole batch's `total_weight`."""
    weights = tf.cast(weights, values.dtype)
    if total_weight is None:
        total_weight = tf.reduce_sum(weights)
    return tf.math.divide_no_nan(tf.reduce_sum(values * weights), total_weight)
