"""ModernBERT's forward pass: pre-norm layers without biases, rotary positions, GeGLU, and local attention.

Shapes: B batch, L length, Q queries (L, or fewer in a last layer), H hidden, N heads, D = H / N.
`examples` [B, L] is the input mask as floats: 0 at padding, and elsewhere the number of a row's example.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from bertsmith.execution.context import current_execution, executing
from bertsmith.execution.keys import next_key, site_key
from bertsmith.model import heads
from bertsmith.model.architecture import EMBEDDINGS, MASKED_LM_TRANSFORM, WORD_EMBEDDINGS, layer_scope
from bertsmith.model.attention import Mask, attend, divide_rounding_up, probabilities
from bertsmith.model.base_network import Encoded, Network
from bertsmith.model.dropout import dropout, keyed_dropout
from bertsmith.model.embeddings import check_length, get_table, look_up
from bertsmith.model.layers import LayerNorm, activate, get_shape_list, project
from bertsmith.model.modernbert_config import FINAL_NORM, ModernBertConfig
from bertsmith.model.transformer import at_positions, run_layer

v1 = tf.compat.v1
_HEAD_ACTIVATIONS = {"gelu": tf.nn.gelu, "silu": tf.nn.silu, "relu": tf.nn.relu}


class _Rotation(NamedTuple):
    """The angle by which each position turns each pair of a head's dimensions."""

    cosines: tf.Tensor  # [B or 1, L, 1, D / 2]
    sines: tf.Tensor  # [B or 1, L, 1, D / 2]


class _Weights(NamedTuple):
    attention_gamma: tf.Tensor | float
    qkv: tf.Tensor
    attention_output: tf.Tensor
    intermediate_gamma: tf.Tensor
    intermediate: tf.Tensor
    output: tf.Tensor


class ModernBertNetwork(Network[ModernBertConfig]):
    def encode(
        self,
        inputs: Mapping[str, tf.Tensor],
        is_training: bool = False,
        output_positions: tf.Tensor | None = None,
        one_hot: bool = False,
    ) -> Encoded:
        config = self.config if is_training else self.config.without_dropout()
        input_ids = tf.convert_to_tensor(inputs["input_ids"])
        examples = tf.cast(inputs["input_mask"], tf.float32)
        check_length(input_ids, config.max_position_embeddings)
        position_ids = inputs.get("position_ids", tf.range(tf.shape(input_ids)[1])[None])  # [B or 1, L]

        table = _matrix(config, WORD_EMBEDDINGS, config.vocab_size, config.hidden_size)
        words = look_up(table, input_ids, one_hot)
        hidden = _norm(config, words, _gamma(config, f"{EMBEDDINGS}/LayerNorm"))
        hidden = dropout(hidden, config.hidden_dropout_prob)

        global_rotation = _rotation(position_ids, config.frequencies(is_local=False))
        local_rotation = _rotation(position_ids, config.frequencies(is_local=True))
        if "position_ids" in inputs:
            global_mask = Mask.of_examples(examples)
        else:
            global_mask = Mask(tf.minimum(examples, 1)[:, None])

        layers = []
        attention = []
        for index in range(config.num_hidden_layers):
            rotation = local_rotation if config.is_local(index) else global_rotation
            positions = output_positions if index == config.num_hidden_layers - 1 else None
            with v1.variable_scope(layer_scope(index)):
                hidden, get_attention = _layer(
                    config, index, hidden, examples, global_mask, rotation, positions
                )
            layers.append(hidden)
            attention.append(get_attention)
        last = _norm(config, hidden, _gamma(config, FINAL_NORM))
        layers[-1] = last

        def pooled(count: int) -> tf.Tensor:
            if config.pools_first_token:
                return last[:, :count]
            total = tf.reduce_sum(last * examples[..., None], axis=1, keepdims=True)  # [B, 1, H]
            lengths = tf.maximum(tf.reduce_sum(examples, axis=1), 1)  # [B]
            return total / lengths[:, None, None]

        return Encoded(layers, lambda: [get() for get in attention], table, pooled)

    def masked_lm_logits(self, hidden: tf.Tensor, embedding_table: tf.Tensor) -> tf.Tensor:
        return heads.decode(self.config, self._transform(hidden), embedding_table)

    def task_inputs(self, encoded: Encoded, is_pooled: bool) -> tf.Tensor:
        return self._transform(encoded.pooled(1) if is_pooled else encoded.layers[-1])

    def _transform(self, hidden: tf.Tensor) -> tf.Tensor:
        """Applies the layer with which every head begins."""
        config = self.config
        kernel = _matrix(
            config, f"{MASKED_LM_TRANSFORM}/dense/kernel", config.hidden_size, config.hidden_size
        )
        activated = _HEAD_ACTIVATIONS[config.classifier_activation](project(hidden, kernel))
        return _norm(config, activated, _gamma(config, f"{MASKED_LM_TRANSFORM}/LayerNorm"))


def _matrix(config: ModernBertConfig, name: str, rows: int, columns: int) -> tf.Tensor:
    return get_table(name, rows, columns, config.initializer_range)


def _gamma(config: ModernBertConfig, scope: str) -> tf.Tensor:
    return v1.get_variable(f"{scope}/gamma", [config.hidden_size], initializer=v1.ones_initializer())


def _norm(config: ModernBertConfig, hidden: tf.Tensor, gamma: tf.Tensor) -> tf.Tensor:
    return LayerNorm(gamma, beta=0.0)(hidden, config.layer_norm_eps)


def _get_weights(config: ModernBertConfig, *, is_first: bool) -> _Weights:
    width = config.hidden_size
    return _Weights(
        attention_gamma=1.0 if is_first else _gamma(config, "attention/LayerNorm"),
        qkv=_matrix(config, "attention/qkv/kernel", width, 3 * width),
        attention_output=_matrix(config, "attention/output/kernel", width, width),
        intermediate_gamma=_gamma(config, "intermediate/LayerNorm"),
        intermediate=_matrix(config, "intermediate/dense/kernel", width, 2 * config.intermediate_size),
        output=_matrix(config, "output/dense/kernel", config.intermediate_size, width),
    )


def _layer(
    config: ModernBertConfig,
    index: int,
    inputs: tf.Tensor,
    examples: tf.Tensor,
    global_mask: Mask,
    rotation: _Rotation,
    positions: tf.Tensor | None,
) -> tuple[tf.Tensor, Callable[[], tf.Tensor]]:
    """Returns a layer's output [B, Q, H], and a function for its attention probabilities [B, N, Q, L].

    The residual stream stays float32, since it grows far beyond what each layer adds.
    """
    is_first = index == 0  # Its inputs are the embeddings, which have just been normalised.
    is_local = config.is_local(index)
    radius = config.local_attention // 2
    has_dropout = config.hidden_dropout_prob or config.attention_probs_dropout_prob
    key = next_key() if has_dropout else 0
    weights = _get_weights(config, is_first=is_first)

    columns = tf.range(tf.shape(examples)[1])
    mask = _local_mask(examples, examples, columns, columns, radius) if is_local else global_mask
    mask = mask.at(positions)

    def queries_keys_values(inputs: tf.Tensor, weights: _Weights) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        normalized = inputs if is_first else _norm(config, inputs, weights.attention_gamma)
        queries, keys, values = tf.split(project(normalized, weights.qkv), 3, axis=-1)
        return _rotated(config, queries, rotation), _rotated(config, keys, rotation), values

    def attention() -> tf.Tensor:
        queries, keys, _ = queries_keys_values(inputs, weights)
        return probabilities(config, at_positions(queries, positions), keys, mask)

    def layer(inputs: tf.Tensor, weights: _Weights) -> tf.Tensor:
        queries, keys, values = queries_keys_values(inputs, weights)
        length = inputs.shape[1]
        is_short = length is not None and length <= 3 * radius  # Windows would then save nothing.
        if is_local and positions is None and not is_short:
            context = _attend_in_windows(config, queries, keys, values, examples, site_key(key, 0))
        else:
            context = attend(config, at_positions(queries, positions), keys, values, mask, site_key(key, 0))
        residual = at_positions(inputs, positions)  # [B, Q, H]

        # The rest works on rows [B * Q, H], because XLA does not fuse across a reshape.
        context = tf.reshape(context, [-1, config.hidden_size])
        hidden = tf.reshape(residual, [-1, config.hidden_size])
        update = project(context, weights.attention_output)
        update = keyed_dropout(update, config.attention_probs_dropout_prob, site_key(key, 1))
        hidden += tf.cast(update, tf.float32)

        normalized = _norm(config, hidden, weights.intermediate_gamma)
        inner, gate = tf.split(project(normalized, weights.intermediate), 2, axis=-1)
        gated = keyed_dropout(activate(config, inner) * gate, config.hidden_dropout_prob, site_key(key, 2))
        hidden += tf.cast(project(gated, weights.output), tf.float32)
        return tf.reshape(hidden, get_shape_list(residual))

    return run_layer(layer, inputs, weights), attention


def _rotation(position_ids: tf.Tensor, frequencies: np.ndarray) -> _Rotation:
    angles = tf.cast(position_ids, tf.float32)[..., None, None] * frequencies
    return _Rotation(tf.cos(angles), tf.sin(angles))


def _rotated(config: ModernBertConfig, hidden: tf.Tensor, rotation: _Rotation) -> tf.Tensor:
    """Rotates queries or keys [B, L, H]. Dimension i of a head turns together with dimension i + D / 2."""
    batch, length, width = get_shape_list(hidden)
    cosines, sines = rotation
    by_head = tf.reshape(
        tf.cast(hidden, tf.float32), [batch, length, config.num_attention_heads, config.size_per_head]
    )
    first, second = tf.split(by_head, 2, axis=-1)
    rotated = tf.concat([first * cosines - second * sines, second * cosines + first * sines], axis=-1)
    return tf.cast(tf.reshape(rotated, [batch, length, width]), hidden.dtype)


def _local_mask(
    query_examples: tf.Tensor,
    key_examples: tf.Tensor,
    query_columns: tf.Tensor,
    key_columns: tf.Tensor,
    radius: int,
) -> Mask:
    """Returns a mask under which a query sees the keys of its own example within `radius`.

    Padding counts as an example, so that every query sees some key.
    """

    def sees(queries: tf.Tensor) -> tf.Tensor:
        is_same_example = tf.equal(queries[..., :1], key_examples[:, None])
        distances = tf.abs(queries[..., 1:] - tf.cast(key_columns, tf.float32))
        return is_same_example & (distances <= radius)

    columns = tf.zeros_like(query_examples) + tf.cast(query_columns, tf.float32)
    return Mask(tf.stack([query_examples, columns], axis=-1), sees)  # Its queries are [B, Q, 2].


def _attend_in_windows(
    config: ModernBertConfig,
    queries: tf.Tensor,
    keys: tf.Tensor,
    values: tf.Tensor,
    examples: tf.Tensor,
    dropout_key: tf.Tensor,
) -> tf.Tensor:
    """Returns local attention's context [B, L, H], at a cost that is linear in L.

    The row is cut into blocks as long as the radius. A block of queries then needs only its own keys and
    those of its two neighbours.
    """
    radius = config.local_attention // 2
    batch, length, width = get_shape_list(queries)
    block_size = radius if isinstance(length, int) else tf.minimum(radius, length)
    blocks = divide_rounding_up(length, block_size)

    def windows(sequence: tf.Tensor, neighbours: int) -> tf.Tensor:
        """Cuts [B, L, depth] into [B * blocks, window, depth], with this many neighbours on each side."""
        depth = sequence.shape[-1]
        margin = neighbours * block_size
        blocks_in_window = 1 + 2 * neighbours
        padded = tf.pad(sequence, [(0, 0), (margin, blocks * block_size - length + margin), (0, 0)])
        padded = tf.reshape(padded, [batch, blocks + 2 * neighbours, block_size, depth])
        shifted = [padded[:, shift : shift + blocks] for shift in range(blocks_in_window)]
        return tf.reshape(tf.concat(shifted, axis=2), [batch * blocks, block_size * blocks_in_window, depth])

    mask = _local_mask(
        query_examples=windows(examples[..., None], neighbours=0)[..., 0],
        key_examples=windows(examples[..., None], neighbours=1)[..., 0],
        query_columns=block_size + tf.range(block_size),
        key_columns=tf.range(3 * block_size),
        radius=radius,
    )
    # The windows are short, so attention need not cut them into blocks again.
    with executing(dataclasses.replace(current_execution(), in_blocks=False)):
        context = attend(
            config,
            windows(queries, neighbours=0),
            windows(keys, neighbours=1),
            windows(values, neighbours=1),
            mask,
            dropout_key,
        )
    return tf.reshape(context, [batch, blocks * block_size, width])[:, :length]
