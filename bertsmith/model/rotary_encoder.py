"""ModernBERT's forward pass: pre-norm layers without biases, rotary positions, GeGLU, and local attention.

Shapes: B batch, L length, Q queries (L, or fewer in a last layer), H hidden, N heads, D = H / N.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from bertsmith.execution.context import current_execution, executing
from bertsmith.execution.keys import next_key, site_key
from bertsmith.model.architecture import EMBEDDINGS, WORD_EMBEDDINGS, Encoded, layer_scope
from bertsmith.model.attention import Mask, attend, probabilities
from bertsmith.model.dropout import dropout, keyed_dropout
from bertsmith.model.embeddings import check_length, get_table, look_up
from bertsmith.model.layers import LayerNorm, activate, get_shape_list, project
from bertsmith.model.modernbert import FINAL_NORM, TRANSFORM, ModernBertConfig
from bertsmith.model.transformer import at_positions, run_layer

v1 = tf.compat.v1
_HEAD_ACTIVATIONS = {"gelu": tf.nn.gelu, "silu": tf.nn.silu, "relu": tf.nn.relu}


class _Weights(NamedTuple):
    attention_gamma: tf.Tensor | float
    qkv: tf.Tensor
    attention_output: tf.Tensor
    gamma: tf.Tensor
    intermediate: tf.Tensor
    output: tf.Tensor


def encode(
    config: ModernBertConfig,
    inputs: Mapping[str, tf.Tensor],
    output_positions: tf.Tensor | None,
    one_hot: bool,
) -> Encoded:
    ids, examples = tf.convert_to_tensor(inputs["input_ids"]), tf.cast(inputs["input_mask"], tf.float32)
    check_length(ids, config.max_position_embeddings)
    places = inputs.get("position_ids", tf.range(tf.shape(ids)[1])[None])  # [B or 1, L]
    table = get_table(WORD_EMBEDDINGS, config.vocab_size, config.hidden_size, config.initializer_range)
    hidden = _norm(config, look_up(table, ids, one_hot), _gamma(config, f"{EMBEDDINGS}/LayerNorm"))
    hidden = dropout(hidden, config.hidden_dropout_prob)
    turns = {is_local: _turns(places, config.frequencies(is_local)) for is_local in (False, True)}
    everywhere = (
        Mask.of_examples(examples) if "position_ids" in inputs else Mask(tf.minimum(examples, 1)[:, None])
    )
    layers, attention = [], []
    for index in range(config.num_hidden_layers):
        positions = output_positions if index == config.num_hidden_layers - 1 else None
        with v1.variable_scope(layer_scope(index)):
            hidden, looks = _layer(
                config, index, hidden, examples, everywhere, turns[config.is_local(index)], positions
            )
        layers.append(hidden)
        attention.append(looks)
    layers[-1] = last = _norm(config, hidden, _gamma(config, FINAL_NORM))

    def pooled(count: int) -> tf.Tensor:
        if config.pools_first_token:
            return last[:, :count]
        return (
            tf.reduce_sum(last * examples[..., None], 1, True)
            / tf.maximum(tf.reduce_sum(examples, 1), 1)[:, None, None]
        )

    return Encoded(layers, lambda: [each() for each in attention], table, pooled)


def transform(config: ModernBertConfig, hidden: tf.Tensor) -> tf.Tensor:
    """The first layer of every head."""
    kernel = get_table(
        f"{TRANSFORM}/dense/kernel", config.hidden_size, config.hidden_size, config.initializer_range
    )
    activated = _HEAD_ACTIVATIONS[config.classifier_activation](project(hidden, kernel))
    return _norm(config, activated, _gamma(config, f"{TRANSFORM}/LayerNorm"))


def _gamma(config: ModernBertConfig, scope: str) -> tf.Tensor:
    return v1.get_variable(f"{scope}/gamma", [config.hidden_size], initializer=v1.ones_initializer())


def _norm(config: ModernBertConfig, hidden: tf.Tensor, gamma: tf.Tensor) -> tf.Tensor:
    return LayerNorm(gamma, 0.0)(hidden, config.layer_norm_eps)


def _layer(
    config: ModernBertConfig,
    index: int,
    inputs: tf.Tensor,
    examples: tf.Tensor,
    everywhere: Mask,
    turns: tuple[tf.Tensor, tf.Tensor],
    positions: tf.Tensor | None,
) -> tuple[tf.Tensor, Callable[[], tf.Tensor]]:
    """The output [B, Q, H], and a function that gives the attention probabilities [B, N, Q, L].

    The sum that runs through the layers stays float32, since it grows far beyond what each layer adds.
    """
    width, inner, rate = config.hidden_size, config.intermediate_size, config.attention_probs_dropout_prob
    reach = config.local_attention // 2 if config.is_local(index) else None
    key = next_key() if config.hidden_dropout_prob or rate else 0
    kernel = functools.partial(get_table, initializer_range=config.initializer_range)
    weights = _Weights(
        _gamma(config, "attention/LayerNorm") if index else 1.0,
        kernel("attention/qkv/kernel", width, 3 * width),
        kernel("attention/output/kernel", width, width),
        _gamma(config, "intermediate/LayerNorm"),
        kernel("intermediate/dense/kernel", width, 2 * inner),
        kernel("output/dense/kernel", inner, width),
    )

    def projected(inputs: tf.Tensor, weights: _Weights) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        normalized = _norm(config, inputs, weights.attention_gamma) if index else inputs
        queries, keys, values = tf.split(project(normalized, weights.qkv), 3, -1)
        return _rotated(config, queries, turns), _rotated(config, keys, turns), values

    places = tf.range(tf.shape(examples)[1])
    mask = (_mask(examples, examples, places, places, reach) if reach else everywhere).at(positions)

    def attention() -> tf.Tensor:
        queries, keys, _ = projected(inputs, weights)
        return probabilities(config, at_positions(queries, positions), keys, mask)

    def layer(inputs: tf.Tensor, weights: _Weights) -> tf.Tensor:
        (queries, keys, values), length = projected(inputs, weights), inputs.shape[1]
        if reach and positions is None and not (length and length <= 3 * reach):
            context = _attend_nearby(config, (queries, keys, values), examples, reach, site_key(key, 0))
        else:
            context = attend(config, at_positions(queries, positions), keys, values, mask, site_key(key, 0))
        asking = at_positions(inputs, positions)

        # Row by row from here on, [B * Q, H]. XLA does not fuse across a reshape.
        context, hidden = (tf.reshape(x, [-1, width]) for x in (context, asking))
        hidden += tf.cast(
            keyed_dropout(project(context, weights.attention_output), rate, site_key(key, 1)), tf.float32
        )
        normalized = _norm(config, hidden, weights.gamma)
        activated, gate = tf.split(project(normalized, weights.intermediate), 2, -1)
        gated = keyed_dropout(
            activate(config, activated) * gate, config.hidden_dropout_prob, site_key(key, 2)
        )
        hidden += tf.cast(project(gated, weights.output), tf.float32)
        return tf.reshape(hidden, get_shape_list(asking))

    return run_layer(layer, inputs, weights), attention


def _turns(places: tf.Tensor, frequencies: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
    """The cosines and sines, each [B or 1, L, 1, D / 2]."""
    angles = tf.cast(places, tf.float32)[..., None, None] * frequencies
    return tf.cos(angles), tf.sin(angles)


def _rotated(config: ModernBertConfig, hidden: tf.Tensor, turns: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
    """[B, L, H]. Dimension i of a head is turned together with dimension i + D / 2."""
    (batch, length, width), heads, (cosines, sines) = (
        get_shape_list(hidden),
        config.num_attention_heads,
        turns,
    )
    first, second = tf.split(
        tf.reshape(tf.cast(hidden, tf.float32), [batch, length, heads, width // heads]), 2, -1
    )
    turned = tf.concat([first * cosines - second * sines, second * cosines + first * sines], -1)
    return tf.cast(tf.reshape(turned, [batch, length, width]), hidden.dtype)


def _mask(own: tf.Tensor, others: tf.Tensor, at: tf.Tensor, places: tf.Tensor, reach: int) -> Mask:
    """A query sees the keys of its `own` example, within `reach`. Padding counts as an example."""

    def sees(queries: tf.Tensor) -> tf.Tensor:
        same = tf.equal(queries[..., :1], others[:, None])
        return same & (tf.abs(queries[..., 1:] - tf.cast(places, tf.float32)) <= reach)

    return Mask(tf.stack([own, tf.zeros_like(own) + tf.cast(at, tf.float32)], -1), sees)


def _attend_nearby(
    config: ModernBertConfig,
    projected: tuple[tf.Tensor, ...],
    examples: tf.Tensor,
    reach: int,
    key: tf.Tensor,
) -> tf.Tensor:
    """Each block of `reach` queries meets its own keys and both neighbours', so the cost is linear in L."""
    queries, keys, values = projected
    batch, length, width = get_shape_list(queries)
    size = reach if isinstance(length, int) else tf.minimum(reach, length)
    blocks = -(-length // size)

    def in_blocks(sequence: tf.Tensor, neighbours: int) -> tf.Tensor:
        """[B, L, width] -> [B * blocks, size * (1 + 2 * neighbours), width]"""
        margin, depth = neighbours * size, sequence.shape[-1]
        padded = tf.pad(sequence, [(0, 0), (margin, blocks * size - length + margin), (0, 0)])
        padded = tf.reshape(padded, [batch, blocks + 2 * neighbours, size, depth])
        joined = tf.concat([padded[:, shift : shift + blocks] for shift in range(1 + 2 * neighbours)], 2)
        return tf.reshape(joined, [batch * blocks, size * (1 + 2 * neighbours), depth])

    own, others = (in_blocks(examples[..., None], neighbours)[..., 0] for neighbours in (0, 1))
    mask = _mask(own, others, size + tf.range(size), tf.range(3 * size), reach)
    with executing(dataclasses.replace(current_execution(), in_blocks=False)):  # These are blocks already.
        context = attend(config, in_blocks(queries, 0), in_blocks(keys, 1), in_blocks(values, 1), mask, key)
    return tf.reshape(context, [batch, blocks * size, width])[:, :length]
