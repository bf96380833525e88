"""The encoder's parts one by one, with the original's arguments and variable names, for other models.

Shapes: B batch, F length of the queries, T length of the keys, H hidden.
"""

import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.execution.keys import next_key
from bertsmith.model.attention import Mask, attend
from bertsmith.model.bert_config import BertConfig
from bertsmith.model.dropout import dropout
from bertsmith.model.embeddings import check_length, get_table, look_up
from bertsmith.model.layers import Activation, Dense, assert_rank, gelu, get_shape_list, layer_norm
from bertsmith.model.transformer import encoder_layer

v1 = tf.compat.v1


def embedding_lookup(
    input_ids: tf.Tensor,
    vocab_size: int,
    embedding_size: int = 128,
    initializer_range: float = 0.02,
    word_embedding_name: str = "word_embeddings",
    use_one_hot_embeddings: bool = False,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the embeddings [B, F, embedding_size] and their table. Ids [B, F, count] lie side by side."""
    table = get_table(word_embedding_name, vocab_size, embedding_size, initializer_range)
    embeddings = look_up(table, input_ids, use_one_hot_embeddings)
    if input_ids.shape.rank != 2:
        *leading, count = get_shape_list(input_ids)
        embeddings = tf.reshape(embeddings, [*leading, count * embedding_size])
    return embeddings, table


def embedding_postprocessor(
    input_tensor: tf.Tensor,
    use_token_type: bool = False,
    token_type_ids: tf.Tensor | None = None,
    token_type_vocab_size: int = 16,
    token_type_embedding_name: str = "token_type_embeddings",
    use_position_embeddings: bool = True,
    position_embedding_name: str = "position_embeddings",
    initializer_range: float = 0.02,
    max_position_embeddings: int = 512,
    dropout_prob: float = 0.1,
) -> tf.Tensor:
    """Adds the embeddings of types and positions to those of words [B, F, H], and normalises the sum."""
    _, length, width = get_shape_list(input_tensor, 3, "input_tensor")
    summed = input_tensor
    if use_token_type:
        if token_type_ids is None:
            raise BertsmithError("use_token_type is True, so give token_type_ids too.")
        types = get_table(token_type_embedding_name, token_type_vocab_size, width, initializer_range)
        summed += look_up(types, token_type_ids, one_hot=True)
    if use_position_embeddings:
        check_length(input_tensor, max_position_embeddings)
        positions = get_table(position_embedding_name, max_position_embeddings, width, initializer_range)
        summed += tf.slice(positions, [0, 0], [length, width])
    return layer_norm_and_dropout(summed, dropout_prob)


def layer_norm_and_dropout(
    input_tensor: tf.Tensor, dropout_prob: float | None, name: str | None = None
) -> tf.Tensor:
    return dropout(layer_norm(input_tensor, name), dropout_prob)


def create_attention_mask_from_input_mask(from_tensor: tf.Tensor, to_mask: tf.Tensor) -> tf.Tensor:
    """Repeats `to_mask` [B, T] for each query of `from_tensor` [B, F, ...], as float32 [B, F, T]."""
    assert_rank(to_mask, 2, "to_mask")
    length = get_shape_list(from_tensor, [2, 3], "from_tensor")[1]
    return tf.tile(tf.cast(to_mask, tf.float32)[:, None], [1, length, 1])


def attention_layer(
    from_tensor: tf.Tensor,
    to_tensor: tf.Tensor,
    attention_mask: tf.Tensor | None = None,
    num_attention_heads: int = 1,
    size_per_head: int = 512,
    query_act: Activation | None = None,
    key_act: Activation | None = None,
    value_act: Activation | None = None,
    attention_probs_dropout_prob: float = 0.0,
    initializer_range: float = 0.02,
    do_return_2d_tensor: bool = False,
    batch_size: int | None = None,
    from_seq_length: int | None = None,
    to_seq_length: int | None = None,
) -> tf.Tensor:
    """`from_tensor` [B, F, any] attends to `to_tensor` [B, T, any], where `attention_mask` [B, F, T] is 1.

    Returns [B, F, heads × size], or a matrix of B × F rows. Matrices as inputs need the last three arguments.
    """
    assert_rank(from_tensor, [2, 3], "from_tensor")
    assert_rank(to_tensor, from_tensor.shape.rank, "to_tensor")
    if from_tensor.shape.rank == 2:
        if any(size is None for size in (batch_size, from_seq_length, to_seq_length)):
            raise BertsmithError("With inputs of rank 2, give batch_size, from_seq_length and to_seq_length.")
        from_tensor = reshape_from_matrix(from_tensor, [batch_size, from_seq_length, None])
        to_tensor = reshape_from_matrix(to_tensor, [batch_size, to_seq_length, None])
    config = BertConfig(
        vocab_size=1,
        hidden_size=int(num_attention_heads * size_per_head),
        num_attention_heads=int(num_attention_heads),
        attention_probs_dropout_prob=attention_probs_dropout_prob,
        initializer_range=initializer_range,
    )

    def projected(name: str, inputs: tf.Tensor, activation: Activation | None) -> tf.Tensor:
        outputs = Dense.named(name, inputs.shape[-1], config.hidden_size, config)(inputs)
        return activation(outputs) if activation else outputs

    queries = projected("query", from_tensor, query_act)
    keys = projected("key", to_tensor, key_act)
    values = projected("value", to_tensor, value_act)
    mask = Mask(tf.ones([1, 1, 1]) if attention_mask is None else attention_mask)
    context = attend(config, queries, keys, values, mask, next_key() if attention_probs_dropout_prob else 0)
    return reshape_to_matrix(context) if do_return_2d_tensor else context


def transformer_model(
    input_tensor: tf.Tensor,
    attention_mask: tf.Tensor | None = None,
    hidden_size: int = 768,
    num_hidden_layers: int = 12,
    num_attention_heads: int = 12,
    intermediate_size: int = 3072,
    intermediate_act_fn: Activation | None = gelu,
    hidden_dropout_prob: float = 0.1,
    attention_probs_dropout_prob: float = 0.1,
    initializer_range: float = 0.02,
    do_return_all_layers: bool = False,
) -> tf.Tensor | list[tf.Tensor]:
    """Runs the encoder's layers on `input_tensor` [B, F, H].

    Returns the last one's output, or a list of all.
    """
    config = BertConfig(
        vocab_size=1,
        hidden_size=int(hidden_size),  # In TensorFlow 1, a size that was read from a shape is no int.
        num_hidden_layers=num_hidden_layers,
        num_attention_heads=int(num_attention_heads),
        intermediate_size=int(intermediate_size),
        hidden_act=intermediate_act_fn,  # type: ignore[arg-type]
        hidden_dropout_prob=hidden_dropout_prob,
        attention_probs_dropout_prob=attention_probs_dropout_prob,
        initializer_range=initializer_range,
    )
    config.validate(source="transformer_model")
    if (width := get_shape_list(input_tensor, 3, "input_tensor")[2]) != config.hidden_size:
        raise BertsmithError(f"input_tensor has width {width}, but hidden_size is {hidden_size}. Match them.")
    if attention_mask is None:
        attention_mask = tf.ones_like(input_tensor[:, None, :, 0])
    outputs = [input_tensor]
    for index in range(config.num_hidden_layers):
        with v1.variable_scope(f"layer_{index}"):
            outputs.append(encoder_layer(config, outputs[-1], Mask(attention_mask), None)[0])
    return outputs[1:] if do_return_all_layers else outputs[-1]


def reshape_to_matrix(input_tensor: tf.Tensor) -> tf.Tensor:
    """Reshapes [..., width] to [rows, width]."""
    if input_tensor.shape.rank < 2:
        raise BertsmithError(f"input_tensor has shape {input_tensor.shape}, but needs rank 2 or more.")
    return tf.reshape(input_tensor, [-1, get_shape_list(input_tensor)[-1]])


def reshape_from_matrix(output_tensor: tf.Tensor, orig_shape_list: list) -> tf.Tensor:
    """Reshapes [rows, width] to `orig_shape_list`, with that width as its last dimension."""
    return tf.reshape(output_tensor, [*orig_shape_list[:-1], get_shape_list(output_tensor)[-1]])
