"""From ids to the encoder's input."""

import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.execution.context import current_execution
from bertsmith.model.architecture import Architecture
from bertsmith.model.dropout import dropout
from bertsmith.model.layers import LayerNorm, create_initializer

v1 = tf.compat.v1


def get_table(name: str, rows: int, width: int, initializer_range: float) -> tf.Tensor:
    return v1.get_variable(name, [rows, width], initializer=create_initializer(initializer_range))


def look_up(table: tf.Tensor, ids: tf.Tensor, one_hot: bool) -> tf.Tensor:
    """Returns the table's rows for the ids. A one-hot product is faster for a small table, or on a TPU."""
    if one_hot:
        return tf.tensordot(tf.one_hot(ids, table.shape[0]), table, 1)
    return tf.gather(table, ids)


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
    positions = columns if position_ids is None else tf.cast(position_ids, tf.int32)
    is_skipped = tf.equal(input_ids, skipped_id)
    skipped_in_row = tf.cumsum(tf.cast(is_skipped, tf.int32), axis=1, exclusive=True)
    skipped_in_earlier_examples = tf.gather(skipped_in_row, columns - positions, batch_dims=1)
    return tf.where(is_skipped, -1, positions - (skipped_in_row - skipped_in_earlier_examples))


def embed(
    config: Architecture,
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

    word_table = table("word_embeddings", config.vocab_size)
    summed = look_up(word_table, input_ids, use_one_hot_embeddings)
    if config.type_vocab_size > 0:
        token_type_table = table("token_type_embeddings", config.type_vocab_size)
        summed += look_up(token_type_table, token_type_ids, one_hot=True)
    if position_ids is None:
        position_ids = tf.range(tf.shape(input_ids)[1])
    position_table = table("position_embeddings", first_position + config.max_position_embeddings)
    summed += tf.gather(position_table, first_position + position_ids)

    normalized = LayerNorm.named("LayerNorm", config.hidden_size)(summed, config.layer_norm_eps)
    embeddings = dropout(tf.cast(normalized, current_execution().dtype), config.hidden_dropout_prob)
    return embeddings, word_table
