"""The endless order in which training reads rows: a function of the seed, that can start anywhere.

Each epoch shuffles the shards and takes them in groups. A group's shards are read side by side, each at a
pace in proportion to its size, through a shuffle buffer. Groups are numbered through all epochs, and
starting late skips rows of one group only.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

SHARDS_PER_GROUP = 16
_LONGEST_TURN = 32  # Rows that the largest shard gives before the next one is read.
_LEAST_EVEN = 0.9  # Turns of whole rows will do if no shard then ends before this share of its group.
CHUNK_ROWS = 256  # Rows travel between threads in chunks, since each hand-over takes microseconds.


class GroupStart(NamedTuple):
    group: int
    row: int


@dataclasses.dataclass(frozen=True)
class RowOrder:
    record_counts: Sequence[int]  # Of each shard.
    seed: int
    buffer_rows: int

    @property
    def _edges(self) -> np.ndarray:
        """Of an epoch's groups. They are equal, because a last group of one shard would not be mixed."""
        shards = len(self.record_counts)
        return np.linspace(0, shards, -(-shards // SHARDS_PER_GROUP) + 1).astype(np.int64)

    def _draw(self, epoch: tf.Tensor | int) -> tuple[tf.Tensor, tf.Tensor]:
        """The epoch's order of shards, and a seed for each group."""
        seeds = tf.stack([self.seed, tf.cast(epoch, tf.int64)])
        draws = tf.random.stateless_uniform([2, len(self.record_counts)], seeds, 1, 2**31 - 1, tf.int64)
        return tf.argsort(draws[0], stable=True), draws[1]

    def locate(self, row: int, row_counts: Sequence[int]) -> GroupStart:
        """The group that holds `row`, as tensors, because tf.estimator builds its input in a graph."""
        epoch, into_epoch = divmod(row, sum(row_counts))
        shuffled = tf.gather(np.array(row_counts, np.int64), self._draw(np.int64(epoch))[0])
        starts = tf.gather(tf.cumsum(shuffled, exclusive=True), self._edges[:-1])  # [groups]
        index = tf.math.count_nonzero(starts <= into_epoch) - 1
        return GroupStart(epoch * (len(self._edges) - 1) + index, row - into_epoch + starts[index])

    def chunks(
        self,
        read_shard: Callable[[tf.Tensor], tf.data.Dataset],
        start: GroupStart,
        first_row: int,
        note: Callable[[int, int], None] | None = None,
    ) -> tf.data.Dataset:
        """The rows from `first_row` on, read from `start`. Calls `note(group, row)` as each group begins."""
        sizes, edges = np.array(self.record_counts), self._edges
        turns = np.maximum(np.rint(_LONGEST_TURN * sizes / sizes.max()), 1).astype(np.int64)
        is_uneven = (sizes / turns).min() < _LEAST_EVEN * (sizes / turns).max()

        def side_by_side(indices: tf.Tensor) -> tf.data.Dataset:
            members = tf.data.Dataset.from_tensor_slices(indices)
            if is_uneven:
                count = -(-tf.reduce_max(tf.gather(sizes, indices)) // CHUNK_ROWS)
                offers = members.interleave(
                    lambda i: _spread(read_shard(i), tf.gather(sizes, i), count), SHARDS_PER_GROUP
                )
                return offers.filter(lambda _, is_new: is_new).map(lambda batch, _: batch).unbatch()
            if turns.min() == _LONGEST_TURN:  # Equal shards are usual, and need not pass through batches.
                return members.interleave(read_shard, SHARDS_PER_GROUP, _LONGEST_TURN)
            in_turns = members.interleave(
                lambda i: read_shard(i).batch(tf.gather(turns, i)), SHARDS_PER_GROUP
            )
            return in_turns.unbatch()

        def read_group(group: tf.Tensor) -> tf.data.Dataset:
            (order, seeds), index = self._draw(group // (len(edges) - 1)), group % (len(edges) - 1)
            members = order[tf.gather(edges, index) : tf.gather(edges, index + 1)]
            rows = side_by_side(members)
            rows = rows.shuffle(self.buffer_rows, seeds[index], reshuffle_each_iteration=False)
            return tf.data.Dataset.zip(tf.data.Dataset.from_tensors(group).repeat(), rows.batch(CHUNK_ROWS))

        def follow(state: tuple, element: tuple) -> tuple:
            (last_group, row), (group, chunk) = state, element
            if note:
                tf.cond(
                    tf.equal(group, last_group), tf.no_op, lambda: tf.numpy_function(note, [group, row], [])
                )
            return (group, row + tf.shape(chunk, tf.int64)[0]), chunk[tf.maximum(first_row - row, 0) :]

        # A parallel interleave fills the next groups' buffers meanwhile, so no group begins with a stall.
        groups = tf.data.Dataset.range(start.group, 2**62)
        numbered = groups.interleave(read_group, cycle_length=1, num_parallel_calls=1, deterministic=True)
        chunks = numbered.scan((np.int64(-1), tf.convert_to_tensor(start.row, tf.int64)), follow)
        # Packing comes in bursts, as all the shards of a group reach the end of a window together.
        return chunks.filter(lambda chunk: tf.size(chunk) > 0).prefetch(self.buffer_rows // CHUNK_ROWS + 1)


def _spread(rows: tf.data.Dataset, records: tf.Tensor, turns: tf.Tensor) -> tf.data.Dataset:
    """A shard's rows as `turns` pairs (batch, is new). Each batch stays for its share of the turns."""

    def stay(before: tf.Tensor, batch: tf.Tensor) -> tuple:
        after = before + tf.math.count_nonzero(batch)  # A packed row has several records.
        count = tf.maximum(after * turns // records - before * turns // records, 1)
        return after, (tf.gather(batch[None], tf.zeros([count], tf.int32)), tf.range(count) < 1)

    return rows.batch(-(-records // turns)).scan(np.int64(0), stay).unbatch()
