"""One encoder layer.

Shapes: B batch, L length, Q queries (L, or fewer in a last layer), H hidden, N heads, D = H / N.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from bertsmith.model.config import BertConfig
from bertsmith.model.dropout import keyed_dropout, next_key, site_key
from bertsmith.model.execution import current_execution, executing
from bertsmith.model.layers import Dense, LayerNorm, activate, gather_positions, get_shape_list


class _Weights(NamedTuple):
    query: Dense
    key: Dense
    value: Dense
    attention_output: Dense
    attention_norm: LayerNorm
    intermediate: Dense
    output: Dense
    output_norm: LayerNorm


def _get_weights(config: BertConfig) -> _Weights:
    hidden, intermediate = config.hidden_size, config.intermediate_size
    return _Weights(
        query=Dense.named("attention/self/query", hidden, hidden, config),
        key=Dense.named("attention/self/key", hidden, hidden, config),
        value=Dense.named("attention/self/value", hidden, hidden, config),
        attention_output=Dense.named("attention/output/dense", hidden, hidden, config),
        attention_norm=LayerNorm.named("attention/output/LayerNorm", hidden),
        intermediate=Dense.named("intermediate/dense", hidden, intermediate, config),
        output=Dense.named("output/dense", intermediate, hidden, config),
        output_norm=LayerNorm.named("output/LayerNorm", hidden),
    )


def attention_bias(attention_mask: tf.Tensor) -> tf.Tensor:
    """A mask [B, 1 or Q, L] that is 1 where a query may look -> what to add to the scores."""
    return (1 - tf.cast(attention_mask, tf.float32)[:, None]) * -10000  # [B, 1, 1 or Q, L]


def attend(
    config: BertConfig,
    queries: tf.Tensor,
    keys: tf.Tensor,
    values: tf.Tensor,
    bias: tf.Tensor | float,
    dropout_key: tf.Tensor,
) -> tuple[tf.Tensor, tf.Tensor]:
    """queries [B, Q, H], keys and values [B, L, H] -> context [B, Q, H], probabilities [B, N, Q, L]."""
    heads, head_size = config.num_attention_heads, config.hidden_size // config.num_attention_heads

    def split_heads(hidden: tf.Tensor) -> tf.Tensor:  # -> [B, N, Q or L, D]
        batch, length, _ = get_shape_list(hidden)
        return tf.transpose(tf.reshape(hidden, [batch, length, heads, head_size]), [0, 2, 1, 3])

    scores = tf.matmul(split_heads(queries * head_size**-0.5), split_heads(keys), transpose_b=True)
    probabilities = tf.nn.softmax(tf.cast(scores, tf.float32) + bias)
    kept = keyed_dropout(probabilities, config.attention_probs_dropout_prob, dropout_key)
    context = tf.matmul(tf.cast(kept, values.dtype), split_heads(values))  # [B, N, Q, D]
    return tf.reshape(tf.transpose(context, [0, 2, 1, 3]), get_shape_list(queries)), probabilities


def encoder_layer(
    config: BertConfig, inputs: tf.Tensor, attention_mask: tf.Tensor, positions: tf.Tensor | None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the output [B, Q, H] and the attention probabilities [B, N, Q, L].

    inputs is [B, L, H]. attention_mask, [B, 1 or L, L], is 1 where a query may look.
    With positions [B, Q], the output is computed at those alone.
    """
    if positions is not None and attention_mask.shape[1] != 1:
        attention_mask = gather_positions(attention_mask, positions)
    bias = attention_bias(attention_mask)
    key = next_key() if config.hidden_dropout_prob or config.attention_probs_dropout_prob else 0

    def layer(inputs: tf.Tensor, weights: _Weights) -> tuple[tf.Tensor, tf.Tensor]:
        asking = inputs if positions is None else gather_positions(inputs, positions)  # [B, Q, H]
        queries, keys, values = weights.query(asking), weights.key(inputs), weights.value(inputs)
        context, probabilities = attend(config, queries, keys, values, bias, site_key(key, 0))

        # Row by row from here on, [B * Q, H]. XLA does not fuse across a reshape.
        context, residual = (tf.reshape(x, [-1, config.hidden_size]) for x in (context, asking))
        update = keyed_dropout(
            weights.attention_output(context), config.hidden_dropout_prob, site_key(key, 1)
        )
        attended = weights.attention_norm(residual + update, config.layer_norm_eps)
        update = weights.output(activate(config, weights.intermediate(attended)))
        update = keyed_dropout(update, config.hidden_dropout_prob, site_key(key, 2))
        outputs = weights.output_norm(attended + update, config.layer_norm_eps)
        return tf.reshape(outputs, get_shape_list(asking)), probabilities

    if current_execution().recompute_activations:
        return recomputed(layer, inputs, _get_weights(config))
    return layer(inputs, _get_weights(config))


def recomputed(layer: Callable[..., Any], *arguments: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """Calls `layer`, keeping only its arguments for the backward pass, which runs it again."""
    execution = current_execution()

    @tf.custom_gradient
    def forward(*flat: tf.Tensor) -> Any:
        def backward(upstream: tf.Tensor, _: tf.Tensor) -> list[tf.Tensor]:
            # XLA would see that the two passes are the same and keep the first. It cannot know that this
            # is zero, nor compute it before the backward pass has come this far.
            zero = tf.cast(tf.math.is_nan(tf.reshape(upstream, [-1])[0]), flat[0].dtype)
            again = (flat[0] + zero, *flat[1:])
            with executing(execution), tf.GradientTape() as tape:
                tape.watch(again)
                outputs, _ = layer(*tf.nest.pack_sequence_as(arguments, again))
            return tape.gradient(outputs, list(again), output_gradients=upstream)

        return layer(*tf.nest.pack_sequence_as(arguments, flat)), backward

    return forward(*map(tf.convert_to_tensor, tf.nest.flatten(arguments)))
