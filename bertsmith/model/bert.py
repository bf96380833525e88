"""The whole encoder, with the original's interface and variable names."""

import dataclasses
import functools

import tensorflow as tf

from bertsmith.model.config import BertConfig
from bertsmith.model.embeddings import embed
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
        input_mask: tf.Tensor | None = None,
        token_type_ids: tf.Tensor | None = None,
        use_one_hot_embeddings: bool = False,
        scope: str | None = None,
        *,
        position_ids: tf.Tensor | None = None,
        output_positions: tf.Tensor | None = None,
    ) -> None:
        config.validate()
        if not is_training:
            config = dataclasses.replace(config, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
        input_ids = tf.convert_to_tensor(input_ids)
        get_shape_list(input_ids, expected_rank=2, name="input_ids")
        if token_type_ids is None:
            token_type_ids = tf.zeros_like(input_ids)
        attention_mask = tf.cast(tf.ones_like(input_ids) if input_mask is None else input_mask, tf.float32)
        if attention_mask.shape.rank == 2:
            attention_mask = attention_mask[:, None]  # [batch, 1, length]

        self._layers: list[tf.Tensor] = []
        self._attention: list[tf.Tensor] = []
        with v1.variable_scope(scope, default_name="bert"):
            with v1.variable_scope("embeddings"):
                hidden, self._table = embed(
                    config, input_ids, token_type_ids, position_ids, use_one_hot_embeddings
                )
            self._embeddings = tf.cast(hidden, tf.float32)
            for index in range(config.num_hidden_layers):
                positions = output_positions if index == config.num_hidden_layers - 1 else None
                with v1.variable_scope(f"encoder/layer_{index}"):
                    hidden, probabilities = encoder_layer(config, hidden, attention_mask, positions)
                self._layers.append(tf.cast(hidden, tf.float32))
                self._attention.append(probabilities)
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
        return self._attention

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
