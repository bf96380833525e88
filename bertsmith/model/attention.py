"""Attention. For long rows it runs in blocks of queries, and again so in the backward pass.

Then nothing of size length × length is stored. The result is the same, with dropout too.
Shapes: B batch, L length, Q queries, H hidden, N heads, D = H / N, S the queries of one block.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from bertsmith.execution.context import current_execution
from bertsmith.model.config import BertConfig
from bertsmith.model.dropout import keyed_dropout
from bertsmith.model.layers import gather_positions, get_shape_list, with_own_gradient

BLOCK = 128


class Mask(NamedTuple):
    """Where each query may look. `sees` takes any part of `queries`, and gives [B, 1 or Q, L]."""

    queries: tf.Tensor  # [B, 1 or Q, any]. With 1, all queries are alike.
    sees: Callable[[tf.Tensor], tf.Tensor] = tf.identity

    @classmethod
    def of_examples(cls, numbers: tf.Tensor) -> "Mask":
        """In a packed row, each example sees only itself."""
        numbers = tf.cast(numbers, tf.float32)  # Outside XLA, a GPU would compare int32 on the host.
        return cls(numbers[..., None], lambda own: tf.equal(own, numbers[:, None]))

    def at(self, positions: tf.Tensor | None) -> "Mask":
        if positions is None or self.queries.shape[1] == 1:
            return self
        return self._replace(queries=gather_positions(self.queries, positions))

    def bias(self) -> tf.Tensor:
        """What to add to the scores: [B, 1, 1 or Q, L]."""
        return (1 - tf.cast(self.sees(self.queries), tf.float32)[:, None]) * -10000


def probabilities(config: BertConfig, queries: tf.Tensor, keys: tf.Tensor, mask: Mask) -> tf.Tensor:
    """queries [B, Q, H] and keys [B, L, H] -> [B, N, Q, L]"""
    return tf.nn.softmax(_scores(_scaled_heads(config, queries), _heads(config, keys), mask))


def attend(
    config: BertConfig, queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, mask: Mask, key: tf.Tensor
) -> tf.Tensor:
    """queries [B, Q, H], keys and values [B, L, H] -> context [B, Q, H]. `key` is dropout's."""
    rate, count = config.attention_probs_dropout_prob, queries.shape[1]
    if current_execution().in_blocks and (count is None or count > BLOCK):
        heads = _scaled_heads(config, queries), _heads(config, keys), _heads(config, values)
        is_training = rate or current_execution().is_training
        context = _in_blocks(*heads, mask, rate, key) if is_training else _head_by_head(*heads, mask)
    else:
        kept = keyed_dropout(probabilities(config, queries, keys, mask), rate, key)
        context = tf.matmul(tf.cast(kept, values.dtype), _heads(config, values))  # [B, N, Q, D]
    return tf.reshape(tf.transpose(context, [0, 2, 1, 3]), get_shape_list(queries))


def _heads(config: BertConfig, hidden: tf.Tensor) -> tf.Tensor:
    """-> [B, N, Q or L, D]"""
    (batch, length, width), heads = get_shape_list(hidden), config.num_attention_heads
    return tf.transpose(tf.reshape(hidden, [batch, length, heads, width // heads]), [0, 2, 1, 3])


def _scaled_heads(config: BertConfig, queries: tf.Tensor) -> tf.Tensor:
    return _heads(config, queries * (config.hidden_size // config.num_attention_heads) ** -0.5)


def _scores(queries: tf.Tensor, keys: tf.Tensor, mask: Mask) -> tf.Tensor:
    return tf.cast(tf.matmul(queries, keys, transpose_b=True), tf.float32) + mask.bias()


def _blocks_and_size(count: Any, most: int) -> tuple[Any, Any]:
    blocks = -(-count // most)
    return blocks, -(-count // blocks)


def _divided(whole: tf.Tensor, most: int) -> tf.Tensor:
    """[B, N, Q, any] -> [blocks, B, N, S, any]"""
    batch, heads, count, width = get_shape_list(whole)
    blocks, size = _blocks_and_size(count, most)
    padded = tf.pad(whole, [(0, 0), (0, 0), (0, blocks * size - count), (0, 0)])
    return tf.transpose(tf.reshape(padded, [batch, heads, blocks, size, width]), [2, 0, 1, 3, 4])


def _joined(parts: tf.Tensor, count: Any) -> tf.Tensor:
    blocks, batch, heads, size, width = get_shape_list(parts)
    return tf.reshape(tf.transpose(parts, [1, 2, 0, 3, 4]), [batch, heads, blocks * size, width])[
        :, :, :count
    ]


def _head_by_head(queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, mask: Mask) -> tf.Tensor:
    """For inference. Outside XLA, one head's larger products run twice as fast as all heads' small ones."""
    (_, heads, count, _), turned = get_shape_list(queries), tf.linalg.matrix_transpose(keys)
    parts = _divided(queries, BLOCK * heads)
    masks = None if mask.queries.shape[1] == 1 else _divided(mask.queries[:, None], BLOCK * heads)
    blocks, batch, _, size, depth = get_shape_list(parts)

    def one(index: tf.Tensor) -> tf.Tensor:
        block, head = index // heads, index % heads
        own = mask if masks is None else mask._replace(queries=masks[block, :, 0])
        scores = tf.cast(tf.matmul(parts[block, :, head], turned[:, head]), tf.float32) + own.bias()[:, 0]
        return tf.matmul(tf.cast(tf.nn.softmax(scores), values.dtype), values[:, head])

    found = tf.map_fn(one, tf.range(blocks * heads), fn_output_signature=values.dtype, parallel_iterations=1)
    return _joined(
        tf.transpose(tf.reshape(found, [blocks, heads, batch, size, depth]), [0, 2, 1, 3, 4]), count
    )


def _in_blocks(
    queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, mask: Mask, rate: float, key: tf.Tensor
) -> tf.Tensor:
    """All are [B, N, Q or L, D]."""
    (batch, heads, count, _), dtype = get_shape_list(queries), values.dtype
    blocks, size = _blocks_and_size(count, BLOCK)
    divided, joined = functools.partial(_divided, most=BLOCK), functools.partial(_joined, count=count)

    def over_blocks(
        step: Callable[..., Any], inputs: list[tf.Tensor], like: list[tf.Tensor], sums: Any
    ) -> Any:
        """`step` gets a block's mask, dropout and inputs. It gives results to stack, and terms to sum."""
        masks = None if mask.queries.shape[1] == 1 else divided(mask.queries[:, None])

        def body(index: tf.Tensor, stacks: list[tf.TensorArray], sums: Any) -> Any:
            own = mask if masks is None else mask._replace(queries=masks[index][:, 0])
            rows = tf.range(batch * heads)[:, None] * count + index * size + tf.range(size)
            rows = tf.reshape(rows, [batch, heads, size, 1])
            results, terms = step(
                own, lambda x: keyed_dropout(x, rate, key, rows), *(x[index] for x in inputs)
            )
            stacks = [stack.write(index, result) for stack, result in zip(stacks, results, strict=True)]
            return (
                index + 1,
                stacks,
                [tf.ensure_shape(a + b, a.shape) for a, b in zip(sums, terms, strict=True)],
            )

        stacks = [tf.TensorArray(each.dtype, blocks, element_shape=each.shape[1:]) for each in like]
        loop = (tf.constant(0), stacks, sums)
        _, stacks, sums = tf.while_loop(lambda index, *_: index < blocks, body, loop, parallel_iterations=1)
        return [stack.stack() for stack in stacks], sums

    def forward(queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        def block(own: Mask, drop: Callable, queries: tf.Tensor) -> Any:
            scores = _scores(queries, keys, own)  # [B, N, S, L]
            powers = tf.exp(scores - (largest := tf.reduce_max(scores, -1, True)))
            total = tf.reduce_sum(powers, -1, True)
            context = tf.cast(tf.matmul(tf.cast(drop(powers), dtype), values), tf.float32) / total
            return [tf.cast(context, dtype), largest, total], []

        parts = divided(queries)
        column = tf.cast(parts[..., :1], tf.float32)
        (context, largest, total), _ = over_blocks(block, [parts], [parts, column, column], [])

        def block_again(own: Mask, drop: Callable, *inputs: tf.Tensor) -> Any:
            """The keys' and the values' gradients come transposed, so that no [S, L] need be."""
            queries, upstream, largest, mean = inputs
            powers = tf.exp(_scores(queries, keys, own) - largest)
            of_kept = tf.cast(tf.matmul(upstream, values, transpose_b=True), tf.float32)
            of_scores = tf.cast(powers * (drop(of_kept) - mean), dtype)
            pairs = (queries, of_scores), (upstream, tf.cast(drop(powers), dtype))
            terms = [tf.cast(tf.matmul(*pair, transpose_a=True), tf.float32) for pair in pairs]
            return [tf.matmul(of_scores, keys)], terms

        def backward(upstream: tf.Tensor) -> list[tf.Tensor]:
            upstream = tf.cast(divided(upstream), tf.float32) / total
            mean = tf.reduce_sum(upstream * tf.cast(context, tf.float32), -1, True)
            zeros = tf.zeros_like(tf.linalg.matrix_transpose(keys), tf.float32)
            inputs = [parts, tf.cast(upstream, dtype), largest, mean]
            (of_queries,), sums = over_blocks(block_again, inputs, [parts], [zeros, zeros])
            return [joined(of_queries), *(tf.cast(tf.linalg.matrix_transpose(x), dtype) for x in sums)]

        return joined(context), backward

    return with_own_gradient(forward, queries, keys, values)
