"""The endless order in which training reads rows: a function of the seed, that can start anywhere.

Each epoch shuffles the shards and takes them in groups. A group's shards are read side by side, each at a
pace in proportion to its size, through a shuffle buffer. Starting late skips rows of one group only.
"""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from bertsmith.records.manifest import Shard

_SHARDS_A_GROUP = 16
_LONGEST_TURN = 32  # Rows that the largest shard gives before the next one is read.


def shuffled_rows(
    shards: Sequence[Shard],
    read_shard: Callable[[tf.Tensor], tf.data.Dataset],
    *,
    row_counts: Sequence[int],
    buffer_rows: int,
    seed: int,
    start_row: int,
) -> tf.data.Dataset:
    """`read_shard(index)` gives a shard's rows. `row_counts` serve only to find `start_row`."""
    sizes = np.array([shard.count for shard in shards])
    turns = np.maximum(np.rint(_LONGEST_TURN * sizes / sizes.max()), 1).astype(np.int64)
    first_epoch, rows_into_epoch = divmod(start_row, sum(row_counts))
    # Equal groups, because a last group of one shard would not be mixed with anything.
    group_count = -(-len(shards) // _SHARDS_A_GROUP)
    edges = np.linspace(0, len(shards), group_count + 1).astype(np.int64)

    def read_turns(shard: tf.Tensor) -> tf.data.Dataset:
        return read_shard(shard).batch(tf.gather(turns, shard))

    def read_epoch(epoch: tf.Tensor) -> tf.data.Dataset:
        draws = tf.random.stateless_uniform([2, len(shards)], [seed, epoch], 1, 2**31 - 1, tf.int64)
        order, group_seeds = tf.argsort(draws[0], stable=True), draws[1]
        rows_before = tf.cumsum(tf.gather(tf.constant(row_counts, tf.int64), order), exclusive=True)
        passed = tf.cast(tf.equal(epoch, first_epoch), tf.int64) * rows_into_epoch
        to_skip = passed - tf.gather(rows_before, edges[:-1])  # [groups]
        first_group = tf.math.count_nonzero(to_skip >= 0) - 1

        def read_group(group: tf.Tensor) -> tf.data.Dataset:
            members = order[tf.gather(edges, group) : tf.gather(edges, group + 1)]
            rows = tf.data.Dataset.from_tensor_slices(members).interleave(read_turns, _SHARDS_A_GROUP)
            rows = rows.unbatch().shuffle(buffer_rows, group_seeds[group], reshuffle_each_iteration=False)
            return rows.skip(tf.maximum(to_skip[group], 0))

        return tf.data.Dataset.range(first_group, group_count).flat_map(read_group)

    return tf.data.Dataset.range(first_epoch, 2**62).flat_map(read_epoch)
