"""The whole encoder, with the original's interface and variable names."""

import functools
from collections.abc import Callable, Mapping

import tensorflow as tf

from bertsmith.model.architecture import Encoded
from bertsmith.model.attention import Mask
from bertsmith.model.config import BertConfig
from bertsmith.model.embeddings import embed, positions_skipping
from bertsmith.model.layers import Dense, get_shape_list
from bertsmith.model.transformer import encoder_layer

v1 = tf.compat.v1


class BertModel:
    """Builds BERT on `input_ids` [batch, length]. The getters return float32 in any precision.

    `input_mask` is 1 at real tokens. It may also be [batch, length, length], saying for each query where
    it may look; with `position_ids` [batch, length], that lets several examples share a row.
    With `output_positions` [batch, count], the last layer is computed at those positions alone, and they
    take the place of the sequence in its outputs. Put [CLS] first to use `get_pooled_output`.
    """

    def __init__(
        self,
        config: BertConfig,
        is_training: bool,
        input_ids: tf.Tensor,
        input_mask: tf.Tensor | Mask | None = None,
        token_type_ids: tf.Tensor | None = None,
        use_one_hot_embeddings: bool = False,
        scope: str | None = None,
        *,
        position_ids: tf.Tensor | None = None,
        output_positions: tf.Tensor | None = None,
    ) -> None:
        with v1.variable_scope(scope, default_name="bert"):
            self._embeddings, self._table, self._layers, self._attention = _encode(
                config if is_training else config.without_dropout(),
                tf.convert_to_tensor(input_ids),
                input_mask,
                token_type_ids,
                position_ids,
                output_positions,
                use_one_hot_embeddings,
            )
            self._pooler = Dense.named("pooler/dense", config.hidden_size, config.hidden_size, config)

    def get_pooled_output(self, *, count: int | None = None) -> tf.Tensor:
        """[batch, hidden] from the first position, or [batch, count, hidden] from the first `count`."""
        first = self._layers[-1][:, 0] if count is None else self._layers[-1][:, :count]
        return tf.tanh(tf.cast(self._pooler(first), tf.float32))

    def get_sequence_output(self) -> tf.Tensor:
        """[batch, length, hidden]"""
        return self._layers[-1]

    def get_all_encoder_layers(self) -> list[tf.Tensor]:
        """[batch, length, hidden] for each layer."""
        return self._layers

    def get_attention_probabilities(self) -> list[tf.Tensor]:
        """[batch, heads, length, length] for each layer, before dropout."""
        return [probabilities() for probabilities in self._attention]

    def get_embedding_output(self) -> tf.Tensor:
        """[batch, length, hidden], the first layer's input."""
        return self._embeddings

    def get_embedding_table(self) -> tf.Tensor:
        """[vocabulary, hidden]"""
        return self._table

    # The original keeps its outputs in these attributes, and scripts read them.
    pooled_output = functools.cached_property(get_pooled_output)
    sequence_output = functools.cached_property(get_sequence_output)
    all_encoder_layers = functools.cached_property(get_all_encoder_layers)
    embedding_output = functools.cached_property(get_embedding_output)
    embedding_table = functools.cached_property(get_embedding_table)


def _encode(
    config: BertConfig,
    input_ids: tf.Tensor,
    input_mask: tf.Tensor | Mask | None,
    token_type_ids: tf.Tensor | None,
    position_ids: tf.Tensor | None,
    output_positions: tf.Tensor | None,
    one_hot: bool,
    first_position: int = 0,
) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor], list[Callable[[], tf.Tensor]]]:
    """The embeddings, their table, and each layer's output and attention probabilities."""
    config.validate()
    get_shape_list(input_ids, expected_rank=2, name="input_ids")
    if token_type_ids is None:
        token_type_ids = tf.zeros_like(input_ids)
    if not isinstance(mask := input_mask, Mask):
        mask = tf.cast(tf.ones_like(input_ids) if mask is None else mask, tf.float32)
        mask = Mask(mask[:, None] if mask.shape.rank == 2 else mask)

    with v1.variable_scope("embeddings"):
        hidden, table = embed(config, input_ids, token_type_ids, position_ids, one_hot, first_position)
    embeddings, layers, attention = tf.cast(hidden, tf.float32), [], []
    for index in range(config.num_hidden_layers):
        positions = output_positions if index == config.num_hidden_layers - 1 else None
        with v1.variable_scope(f"encoder/layer_{index}"):
            hidden, probabilities = encoder_layer(config, hidden, mask, positions)
        layers.append(tf.cast(hidden, tf.float32))
        attention.append(probabilities)
    return embeddings, table, layers, attention


def attention_mask_of(inputs: Mapping[str, tf.Tensor]) -> tf.Tensor | Mask:
    return Mask.of_examples(inputs["input_mask"]) if "position_ids" in inputs else inputs["input_mask"]


def encode_without_pooler(
    config: BertConfig,
    inputs: Mapping[str, tf.Tensor],
    is_training: bool,
    output_positions: tf.Tensor | None,
    one_hot: bool,
    first_position: int = 0,
    skipped_id: int | None = None,
) -> Encoded:
    """Runs an architecture that shares BERT's layers. The token `skipped_id` takes up no position."""
    input_ids = tf.convert_to_tensor(inputs["input_ids"])
    position_ids = inputs.get("position_ids")
    if skipped_id is not None:
        position_ids = positions_skipping(skipped_id, input_ids, position_ids)
    with v1.variable_scope("bert"):
        _, table, layers, attention = _encode(
            config if is_training else config.without_dropout(),
            input_ids,
            attention_mask_of(inputs),
            inputs["segment_ids"],
            position_ids,
            output_positions,
            one_hot,
            first_position,
        )
    return Encoded(layers, lambda: [each() for each in attention], table, lambda count: layers[-1][:, :count])
