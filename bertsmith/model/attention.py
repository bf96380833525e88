"""Attention. For long rows it can run in blocks of queries, and again so in the backward pass.

Then nothing of size length × length is stored. The result is the same, with dropout too.
Shapes: B batch, L length, Q queries, H hidden, N heads, D = H / N, S the queries of one block.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from bertsmith.execution.context import current_execution
from bertsmith.model.architecture import Architecture
from bertsmith.model.dropout import keyed_dropout
from bertsmith.model.layers import gather_positions, get_shape_list, with_own_gradient

BLOCK = 128  # A block has at most this many queries.
_MASKED_SCORE = -10000

_Dropout = Callable[[tf.Tensor], tf.Tensor]
_BlockResults = tuple[list[tf.Tensor], list[tf.Tensor]]  # The first are stacked, and the second are summed.


class Mask(NamedTuple):
    """Where each query may look, in a form that is smaller than the square [B, Q, L].

    `queries` describes each query. `sees` turns any part of it into those rows of the square. By default
    `queries` is those rows already.
    """

    queries: tf.Tensor  # [B, 1 or Q, any]
    sees: Callable[[tf.Tensor], tf.Tensor] = tf.identity

    @classmethod
    def of_examples(cls, numbers: tf.Tensor) -> "Mask":
        """Returns the mask of packed rows, in which a token sees those that have the same number [B, L]."""
        numbers = tf.cast(numbers, tf.float32)  # Outside XLA, a GPU would compare int32 on the host.
        return cls(numbers[..., None], lambda queries: tf.equal(queries, numbers[:, None]))

    @property
    def is_same_for_all_queries(self) -> bool:
        return self.queries.shape[1] == 1

    def at(self, positions: tf.Tensor | None) -> "Mask":
        """Returns the mask of the queries at `positions` [B, Q]. None stands for all of them."""
        if positions is None or self.is_same_for_all_queries:
            return self
        return self._replace(queries=gather_positions(self.queries, positions))

    def bias(self) -> tf.Tensor:
        """Returns what to add to the scores, as [B, 1, 1 or Q, L]."""
        return (1 - tf.cast(self.sees(self.queries), tf.float32)[:, None]) * _MASKED_SCORE


def probabilities(config: Architecture, queries: tf.Tensor, keys: tf.Tensor, mask: Mask) -> tf.Tensor:
    """Returns the attention probabilities [B, N, Q, L] of queries [B, Q, H] and keys [B, L, H]."""
    return tf.nn.softmax(_scores(_scaled_heads(config, queries), _heads(config, keys), mask))


def attend(
    config: Architecture,
    queries: tf.Tensor,
    keys: tf.Tensor,
    values: tf.Tensor,
    mask: Mask,
    dropout_key: tf.Tensor,
) -> tf.Tensor:
    """Returns the context [B, Q, H] of queries [B, Q, H], and keys and values [B, L, H]."""
    execution = current_execution()
    dropout_prob = config.attention_probs_dropout_prob
    query_count = queries.shape[1]
    may_exceed_a_block = query_count is None or query_count > BLOCK
    if execution.in_blocks and may_exceed_a_block:
        by_head = (_scaled_heads(config, queries), _heads(config, keys), _heads(config, values))
        if dropout_prob or execution.is_training or execution.on_accelerator:
            context = _attend_in_blocks(*by_head, mask, dropout_prob, dropout_key)
        else:
            context = _attend_head_by_head(*by_head, mask)
    else:
        kept = keyed_dropout(probabilities(config, queries, keys, mask), dropout_prob, dropout_key)
        context = tf.matmul(tf.cast(kept, values.dtype), _heads(config, values))  # [B, N, Q, D]
    return tf.reshape(tf.transpose(context, [0, 2, 1, 3]), get_shape_list(queries))


def divide_rounding_up(numerator: Any, denominator: Any) -> Any:
    """Returns the quotient of two ints or scalar tensors, rounded up."""
    return -(-numerator // denominator)


def _heads(config: Architecture, hidden: tf.Tensor) -> tf.Tensor:
    """Splits [B, Q or L, H] into [B, N, Q or L, D]."""
    batch, length, width = get_shape_list(hidden)
    heads = config.num_attention_heads
    return tf.transpose(tf.reshape(hidden, [batch, length, heads, width // heads]), [0, 2, 1, 3])


def _scaled_heads(config: Architecture, queries: tf.Tensor) -> tf.Tensor:
    """Splits the queries, and divides them by √D, which is cheaper than dividing the scores."""
    return _heads(config, queries * config.size_per_head**-0.5)


def _scores(queries: tf.Tensor, keys: tf.Tensor, mask: Mask) -> tf.Tensor:
    return tf.cast(tf.matmul(queries, keys, transpose_b=True), tf.float32) + mask.bias()


def _blocks_and_size(query_count: Any, max_size: int) -> tuple[Any, Any]:
    """Returns the fewest blocks that hold the queries, and their size if they share them evenly."""
    blocks = divide_rounding_up(query_count, max_size)
    return blocks, divide_rounding_up(query_count, blocks)


def _split_blocks(whole: tf.Tensor, max_size: int) -> tf.Tensor:
    """Cuts [B, N, Q, any] into [blocks, B, N, S, any], and pads the last block with zeros."""
    batch, heads, query_count, width = get_shape_list(whole)
    blocks, size = _blocks_and_size(query_count, max_size)
    padded = tf.pad(whole, [(0, 0), (0, 0), (0, blocks * size - query_count), (0, 0)])
    return tf.transpose(tf.reshape(padded, [batch, heads, blocks, size, width]), [2, 0, 1, 3, 4])


def _join_blocks(parts: tf.Tensor, query_count: Any) -> tf.Tensor:
    """Undoes `_split_blocks`."""
    blocks, batch, heads, size, width = get_shape_list(parts)
    padded = tf.reshape(tf.transpose(parts, [1, 2, 0, 3, 4]), [batch, heads, blocks * size, width])
    return padded[:, :, :query_count]


def _split_mask(mask: Mask, max_size: int) -> tf.Tensor | None:
    """Returns the mask's queries as [blocks, B, 1, S, any], or None if every block has the same mask."""
    if mask.is_same_for_all_queries:
        return None
    return _split_blocks(mask.queries[:, None], max_size)


def _attend_head_by_head(queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, mask: Mask) -> tf.Tensor:
    """Returns the context [B, N, Q, D] for inference on a CPU, from one head and one large block at a time.

    Outside XLA, one head's larger products run twice as fast as all heads' small ones.
    """
    _, heads, query_count, _ = get_shape_list(queries)
    transposed_keys = tf.linalg.matrix_transpose(keys)  # [B, N, D, L]
    query_blocks = _split_blocks(queries, BLOCK * heads)
    mask_blocks = _split_mask(mask, BLOCK * heads)
    blocks, batch, _, size, depth = get_shape_list(query_blocks)

    def context_of(index: tf.Tensor) -> tf.Tensor:
        block = index // heads
        head = index % heads
        block_mask = mask if mask_blocks is None else mask._replace(queries=mask_blocks[block, :, 0])
        products = tf.matmul(query_blocks[block, :, head], transposed_keys[:, head])  # [B, S, L]
        scores = tf.cast(products, tf.float32) + block_mask.bias()[:, 0]
        return tf.matmul(tf.cast(tf.nn.softmax(scores), values.dtype), values[:, head])  # [B, S, D]

    contexts = tf.map_fn(
        context_of, tf.range(blocks * heads), fn_output_signature=values.dtype, parallel_iterations=1
    )
    contexts = tf.reshape(contexts, [blocks, heads, batch, size, depth])
    return _join_blocks(tf.transpose(contexts, [0, 2, 1, 3, 4]), query_count)


def _attend_in_blocks(
    queries: tf.Tensor,
    keys: tf.Tensor,
    values: tf.Tensor,
    mask: Mask,
    dropout_prob: float,
    dropout_key: tf.Tensor,
) -> tf.Tensor:
    """Returns the context [B, N, Q, D], with a gradient that also works in blocks.

    The softmax is `exp(scores - largest) / total`. The forward pass keeps only each query's `largest` and
    `total`, and the backward pass computes the exponentials again.
    """
    batch, heads, query_count, _ = get_shape_list(queries)
    dtype = values.dtype
    blocks, size = _blocks_and_size(query_count, BLOCK)

    def over_blocks(
        step: Callable[..., _BlockResults],
        inputs: list[tf.Tensor],
        stack_like: list[tf.Tensor],
        initial_sums: list[tf.Tensor],
    ) -> _BlockResults:
        """Calls `step` for each block, with the block's mask, its dropout and its part of each input.

        The step returns tensors to stack, which come out shaped as `stack_like`, and terms to add to sums.
        """
        mask_blocks = _split_mask(mask, BLOCK)

        def body(index: tf.Tensor, stacks: list[tf.TensorArray], sums: list[tf.Tensor]) -> Any:
            block_mask = mask if mask_blocks is None else mask._replace(queries=mask_blocks[index][:, 0])
            # With the numbers that these rows have in the whole square, dropout drops the same elements.
            rows = tf.range(batch * heads)[:, None] * query_count + index * size + tf.range(size)
            rows = tf.reshape(rows, [batch, heads, size, 1])

            def drop(block: tf.Tensor) -> tf.Tensor:
                return keyed_dropout(block, dropout_prob, dropout_key, rows)

            results, terms = step(block_mask, drop, *(tensor[index] for tensor in inputs))
            stacks = [stack.write(index, result) for stack, result in zip(stacks, results, strict=True)]
            next_index = index + 1
            sums = [tf.ensure_shape(old + term, old.shape) for old, term in zip(sums, terms, strict=True)]
            return next_index, stacks, sums

        stacks = [tf.TensorArray(like.dtype, blocks, element_shape=like.shape[1:]) for like in stack_like]
        _, stacks, sums = tf.while_loop(
            lambda index, *_: index < blocks,
            body,
            (tf.constant(0), stacks, initial_sums),
            parallel_iterations=1,
        )
        return [stack.stack() for stack in stacks], sums

    def forward(queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        def forward_block(block_mask: Mask, drop: _Dropout, queries: tf.Tensor) -> _BlockResults:
            scores = _scores(queries, keys, block_mask)  # [B, N, S, L]
            largest = tf.reduce_max(scores, axis=-1, keepdims=True)
            exponentials = tf.exp(scores - largest)
            total = tf.reduce_sum(exponentials, axis=-1, keepdims=True)
            weighted_values = tf.matmul(tf.cast(drop(exponentials), dtype), values)  # [B, N, S, D]
            context = tf.cast(weighted_values, tf.float32) / total
            return [tf.cast(context, dtype), largest, total], []

        query_blocks = _split_blocks(queries, BLOCK)
        one_per_query = tf.cast(query_blocks[..., :1], tf.float32)
        (context, largest, total), _ = over_blocks(
            forward_block,
            inputs=[query_blocks],
            stack_like=[query_blocks, one_per_query, one_per_query],
            initial_sums=[],
        )

        def backward_block(
            block_mask: Mask,
            drop: _Dropout,
            queries: tf.Tensor,
            upstream: tf.Tensor,
            largest: tf.Tensor,
            mean_gradient: tf.Tensor,
        ) -> _BlockResults:
            exponentials = tf.exp(_scores(queries, keys, block_mask) - largest)  # [B, N, S, L]
            kept_gradient = tf.cast(tf.matmul(upstream, values, transpose_b=True), tf.float32)
            scores_gradient = tf.cast(exponentials * (drop(kept_gradient) - mean_gradient), dtype)
            kept = tf.cast(drop(exponentials), dtype)
            # These two come out transposed, as [B, N, D, L], so that no [S, L] has to be transposed.
            keys_gradient = tf.cast(tf.matmul(queries, scores_gradient, transpose_a=True), tf.float32)
            values_gradient = tf.cast(tf.matmul(upstream, kept, transpose_a=True), tf.float32)
            return [tf.matmul(scores_gradient, keys)], [keys_gradient, values_gradient]

        def backward(upstream: tf.Tensor) -> list[tf.Tensor]:
            # Dividing here spares each block from normalising its exponentials.
            upstream = tf.cast(_split_blocks(upstream, BLOCK), tf.float32) / total
            # The softmax subtracts the weighted mean of its upstream gradient, which equals this product.
            mean_gradient = tf.reduce_sum(upstream * tf.cast(context, tf.float32), axis=-1, keepdims=True)
            zeros = tf.zeros_like(tf.linalg.matrix_transpose(keys), tf.float32)
            (queries_gradient,), (keys_gradient, values_gradient) = over_blocks(
                backward_block,
                inputs=[query_blocks, tf.cast(upstream, dtype), largest, mean_gradient],
                stack_like=[query_blocks],
                initial_sums=[zeros, zeros],
            )
            return [
                _join_blocks(queries_gradient, query_count),
                tf.cast(tf.linalg.matrix_transpose(keys_gradient), dtype),
                tf.cast(tf.linalg.matrix_transpose(values_gradient), dtype),
            ]

        return _join_blocks(context, query_count), backward

    return with_own_gradient(forward, queries, keys, values)
