"""One encoder layer.

Shapes: B batch, L length, Q queries (L, or fewer in a last layer), H hidden, N heads.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from bertsmith.execution.context import current_execution, executing
from bertsmith.execution.keys import next_key, site_key
from bertsmith.model.attention import Mask, attend, probabilities
from bertsmith.model.bert_config import BertConfig
from bertsmith.model.dropout import keyed_dropout
from bertsmith.model.layers import (
    Dense,
    LayerNorm,
    activate,
    gather_positions,
    get_shape_list,
    with_own_gradient,
)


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


def encoder_layer(
    config: BertConfig, inputs: tf.Tensor, mask: Mask, positions: tf.Tensor | None
) -> tuple[tf.Tensor, Callable[[], tf.Tensor]]:
    """inputs [B, L, H] -> the output [B, Q, H], and a function for the attention probabilities [B, N, Q, L].

    With positions [B, Q], the output is computed at those alone.
    """
    mask, weights = mask.at(positions), _get_weights(config)
    key = next_key() if config.hidden_dropout_prob or config.attention_probs_dropout_prob else 0

    def layer(inputs: tf.Tensor, weights: _Weights) -> tf.Tensor:
        asking = at_positions(inputs, positions)  # [B, Q, H]
        queries, keys, values = weights.query(asking), weights.key(inputs), weights.value(inputs)
        context = attend(config, queries, keys, values, mask, site_key(key, 0))

        # Row by row from here on, [B * Q, H]. XLA does not fuse across a reshape.
        context, residual = (tf.reshape(x, [-1, config.hidden_size]) for x in (context, asking))
        update = keyed_dropout(
            weights.attention_output(context), config.hidden_dropout_prob, site_key(key, 1)
        )
        attended = weights.attention_norm(residual + update, config.layer_norm_eps)
        update = weights.output(activate(config, weights.intermediate(attended)))
        update = keyed_dropout(update, config.hidden_dropout_prob, site_key(key, 2))
        outputs = weights.output_norm(attended + update, config.layer_norm_eps)
        return tf.reshape(outputs, get_shape_list(asking))

    def attention() -> tf.Tensor:
        return probabilities(
            config, weights.query(at_positions(inputs, positions)), weights.key(inputs), mask
        )

    return run_layer(layer, inputs, weights), attention


def at_positions(sequence: tf.Tensor, positions: tf.Tensor | None) -> tf.Tensor:
    return sequence if positions is None else gather_positions(sequence, positions)


def run_layer(layer: Callable[..., tf.Tensor], *arguments: Any) -> tf.Tensor:
    """Runs a layer.

    With `recompute_activations`, only its arguments are kept, and the backward pass runs it again.
    """
    if not (execution := current_execution()).recompute_activations:
        return layer(*arguments)

    def forward(*flat: tf.Tensor) -> Any:
        def backward(upstream: tf.Tensor) -> list[tf.Tensor]:
            # XLA would see that the two passes are the same and keep the first. It cannot know that this
            # is zero, nor compute it before the backward pass has come this far.
            zero = tf.cast(tf.math.is_nan(tf.reshape(upstream, [-1])[0]), flat[0].dtype)
            again = (flat[0] + zero, *flat[1:])
            with executing(execution), tf.GradientTape() as tape:
                tape.watch(again)
                outputs = layer(*tf.nest.pack_sequence_as(arguments, again))
            return tape.gradient(outputs, list(again), output_gradients=upstream)

        return layer(*tf.nest.pack_sequence_as(arguments, flat)), backward

    return with_own_gradient(forward, *map(tf.convert_to_tensor, tf.nest.flatten(arguments)))
