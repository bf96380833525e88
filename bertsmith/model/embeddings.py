"""From ids to the encoder's input."""

import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.execution.context import current_execution
from bertsmith.model.config import BertConfig
from bertsmith.model.dropout import dropout
from bertsmith.model.layers import LayerNorm, create_initializer

v1 = tf.compat.v1


def get_table(name: str, rows: int, width: int, initializer_range: float) -> tf.Tensor:
    return v1.get_variable(name, [rows, width], initializer=create_initializer(initializer_range))


def look_up(table: tf.Tensor, ids: tf.Tensor, one_hot: bool) -> tf.Tensor:
    return tf.tensordot(tf.one_hot(ids, table.shape[0]), table, 1) if one_hot else tf.gather(table, ids)


def check_length(sequences: tf.Tensor, max_position_embeddings: int) -> None:
    length = sequences.shape.as_list()[1]
    if length is not None and length > max_position_embeddings:
        raise BertsmithError(
            f"Sequences have length {length}, but max_position_embeddings is "
            f"{max_position_embeddings}. Raise it in the config, or use shorter sequences."
        )


def positions_skipping(skipped_id: int, input_ids: tf.Tensor, position_ids: tf.Tensor | None) -> tf.Tensor:
    """Returns positions [batch, length] in which one token is not counted, and is itself at -1.

    In a packed row, `position_ids` begin at 0 for each example, and so does the count of skipped tokens.
    """
    columns = tf.broadcast_to(tf.range(tf.shape(input_ids)[1]), tf.shape(input_ids))
    places = columns if position_ids is None else tf.cast(position_ids, tf.int32)
    is_skipped = tf.equal(input_ids, skipped_id)
    skipped_in_row = tf.cumsum(tf.cast(is_skipped, tf.int32), axis=1, exclusive=True)
    skipped_in_earlier_examples = tf.gather(skipped_in_row, columns - places, batch_dims=1)
    return tf.where(is_skipped, -1, places - (skipped_in_row - skipped_in_earlier_examples))


def embed(
    config: BertConfig,
    input_ids: tf.Tensor,
    token_type_ids: tf.Tensor,
    position_ids: tf.Tensor | None,
    use_one_hot_embeddings: bool,
    first_position: int = 0,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the embeddings [batch, length, hidden] and the word table [vocabulary, hidden]."""
    check_length(input_ids, config.max_position_embeddings)

    def table(name: str, rows: int) -> tf.Tensor:
        return get_table(name, rows, config.hidden_size, config.initializer_range)

    words = table("word_embeddings", config.vocab_size)
    summed = look_up(words, input_ids, use_one_hot_embeddings)
    if config.type_vocab_size:
        summed += look_up(
            table("token_type_embeddings", config.type_vocab_size), token_type_ids, one_hot=True
        )
    places = tf.range(tf.shape(input_ids)[1]) if position_ids is None else position_ids
    positions = table("position_embeddings", first_position + config.max_position_embeddings)
    summed += tf.gather(positions, first_position + places)
    normalized = LayerNorm.named("LayerNorm", config.hidden_size)(summed, config.layer_norm_eps)
    return dropout(tf.cast(normalized, current_execution().dtype), config.hidden_dropout_prob), words
