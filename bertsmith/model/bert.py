"""BERT's forward pass, with the original's interface and variable names."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import tensorflow as tf

from bertsmith.model import heads
from bertsmith.model.attention import Mask
from bertsmith.model.base_network import Encoded, Network
from bertsmith.model.bert_config import BertConfig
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
        """Returns [batch, hidden] of the first position, or [batch, count, hidden] of the first `count`."""
        first = self._layers[-1][:, 0] if count is None else self._layers[-1][:, :count]
        return tf.tanh(tf.cast(self._pooler(first), tf.float32))

    def get_sequence_output(self) -> tf.Tensor:
        """Returns the last layer's output [batch, length, hidden]."""
        return self._layers[-1]

    def get_all_encoder_layers(self) -> list[tf.Tensor]:
        """Returns [batch, length, hidden] for each layer."""
        return self._layers

    def get_attention_probabilities(self) -> list[tf.Tensor]:
        """Returns [batch, heads, length, length] for each layer, before dropout."""
        return [probabilities() for probabilities in self._attention]

    def get_embedding_output(self) -> tf.Tensor:
        """Returns the first layer's input [batch, length, hidden]."""
        return self._embeddings

    def get_embedding_table(self) -> tf.Tensor:
        """Returns the word embeddings [vocabulary, hidden]."""
        return self._table

    # The original keeps its outputs in these attributes, and scripts read them.
    pooled_output = functools.cached_property(get_pooled_output)
    sequence_output = functools.cached_property(get_sequence_output)
    all_encoder_layers = functools.cached_property(get_all_encoder_layers)
    embedding_output = functools.cached_property(get_embedding_output)
    embedding_table = functools.cached_property(get_embedding_table)


class BertNetwork(Network[BertConfig]):
    """`BertModel` and its heads, behind the interface that all encoders share."""

    def encode(
        self,
        inputs: Mapping[str, tf.Tensor],
        is_training: bool = False,
        output_positions: tf.Tensor | None = None,
        one_hot: bool = False,
    ) -> Encoded:
        bert = BertModel(
            self.config,
            is_training,
            inputs["input_ids"],
            input_mask=_input_mask_of(inputs),
            token_type_ids=inputs["segment_ids"],
            use_one_hot_embeddings=one_hot,
            scope="bert",
            position_ids=inputs.get("position_ids"),
            output_positions=output_positions,
        )
        return Encoded(
            layers=bert.get_all_encoder_layers(),
            attention=bert.get_attention_probabilities,
            embedding_table=bert.get_embedding_table(),
            pooled=lambda count: bert.get_pooled_output(count=count),
        )

    def masked_lm_logits(self, hidden: tf.Tensor, embedding_table: tf.Tensor) -> tf.Tensor:
        return heads.masked_lm_logits(self.config, hidden, embedding_table)

    def task_inputs(self, encoded: Encoded, is_pooled: bool) -> tf.Tensor:
        hidden = encoded.layers[-1]
        if not is_pooled:
            return hidden
        pooler = self.config.TASK_POOLER
        return heads.pool(self.config, hidden[:, :1], pooler.scope, pooler.activation)


def encode_without_pooler(
    config: BertConfig,
    inputs: Mapping[str, tf.Tensor],
    is_training: bool,
    output_positions: tf.Tensor | None,
    one_hot: bool,
    *,
    first_position: int = 0,
    skipped_id: int | None = None,
) -> Encoded:
    """Runs an architecture that shares BERT's layers.

    Positions begin at the row `first_position` of their table, and the token `skipped_id` takes up none.
    """
    input_ids = tf.convert_to_tensor(inputs["input_ids"])
    position_ids = inputs.get("position_ids")
    if skipped_id is not None:
        position_ids = positions_skipping(skipped_id, input_ids, position_ids)
    with v1.variable_scope("bert"):
        outputs = _encode(
            config if is_training else config.without_dropout(),
            input_ids,
            _input_mask_of(inputs),
            inputs["segment_ids"],
            position_ids,
            output_positions,
            one_hot,
            first_position,
        )
    return Encoded(
        layers=outputs.layers,
        attention=lambda: [get() for get in outputs.attention],
        embedding_table=outputs.embedding_table,
        pooled=lambda count: outputs.layers[-1][:, :count],
    )


class _Outputs(NamedTuple):
    embeddings: tf.Tensor  # [batch, length, hidden]
    embedding_table: tf.Tensor  # [vocabulary, hidden]
    layers: list[tf.Tensor]  # [batch, length, hidden] for each layer
    attention: list[Callable[[], tf.Tensor]]  # Each computes one layer's attention probabilities.


def _encode(
    config: BertConfig,
    input_ids: tf.Tensor,
    input_mask: tf.Tensor | Mask | None,
    token_type_ids: tf.Tensor | None,
    position_ids: tf.Tensor | None,
    output_positions: tf.Tensor | None,
    one_hot: bool,
    first_position: int = 0,
) -> _Outputs:
    """Runs the embeddings and the layers, in the current variable scope."""
    config.validate()
    get_shape_list(input_ids, expected_rank=2, name="input_ids")
    if token_type_ids is None:
        token_type_ids = tf.zeros_like(input_ids)
    if input_mask is None:
        input_mask = tf.ones_like(input_ids)
    mask = _as_mask(input_mask)

    with v1.variable_scope("embeddings"):
        hidden, table = embed(config, input_ids, token_type_ids, position_ids, one_hot, first_position)
    embeddings = tf.cast(hidden, tf.float32)

    layers = []
    attention = []
    for index in range(config.num_hidden_layers):
        positions = output_positions if index == config.num_hidden_layers - 1 else None
        with v1.variable_scope(f"encoder/layer_{index}"):
            hidden, get_attention = encoder_layer(config, hidden, mask, positions)
        layers.append(tf.cast(hidden, tf.float32))
        attention.append(get_attention)
    return _Outputs(embeddings, table, layers, attention)


def _input_mask_of(inputs: Mapping[str, tf.Tensor]) -> tf.Tensor | Mask:
    is_packed = "position_ids" in inputs
    return Mask.of_examples(inputs["input_mask"]) if is_packed else inputs["input_mask"]


def _as_mask(input_mask: tf.Tensor | Mask) -> Mask:
    """Accepts a tensor [batch, length] that holds for all queries, or one of [batch, length, length]."""
    if isinstance(input_mask, Mask):
        return input_mask
    visible = tf.cast(input_mask, tf.float32)
    return Mask(visible[:, None] if visible.shape.rank == 2 else visible)
