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

from bertsmith.records.arithmetic import divide_up

SHARDS_PER_GROUP = 16
CHUNK_ROWS = 256  # Rows travel between threads in chunks, since each hand-over takes microseconds.
_LONGEST_TURN = 32  # The largest shard gives this many rows before the next one is read.
_EVEN_ENOUGH = 0.9  # Turns of whole rows will do if no shard then ends before this share of its group.

ReadShard = Callable[[tf.Tensor], tf.data.Dataset]  # It returns the rows of the shard with that index.


class GroupStart(NamedTuple):
    """A group's number and its first row, both counted from the start of training."""

    group: int
    row: int


@dataclasses.dataclass(frozen=True)
class RowOrder:
    record_counts: Sequence[int]  # [shards]
    seed: int
    buffer_rows: int

    @property
    def _groups_per_epoch(self) -> int:
        return divide_up(len(self.record_counts), SHARDS_PER_GROUP)

    @property
    def _group_edges(self) -> np.ndarray:
        """Returns [groups + 1]. Groups are equal, because a last group of one shard would not be mixed."""
        return np.linspace(0, len(self.record_counts), self._groups_per_epoch + 1).astype(np.int64)

    def _draw(self, epoch: tf.Tensor | int) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the epoch's order of shards, and a seed for each group."""
        seeds = tf.stack([self.seed, tf.cast(epoch, tf.int64)])
        draws = tf.random.stateless_uniform([2, len(self.record_counts)], seeds, 1, 2**31 - 1, tf.int64)
        return tf.argsort(draws[0], stable=True), draws[1]

    def locate(self, row: int, row_counts: Sequence[int]) -> GroupStart:
        """Returns the start of the group that holds `row`, given the rows of each shard.

        Its numbers are tensors, because tf.estimator builds its input in a graph.
        """
        epoch, row_in_epoch = divmod(row, sum(row_counts))
        shard_order, _ = self._draw(np.int64(epoch))
        shuffled_counts = tf.gather(np.array(row_counts, np.int64), shard_order)
        shard_starts = tf.cumsum(shuffled_counts, exclusive=True)  # [shards]
        group_starts = tf.gather(shard_starts, self._group_edges[:-1])  # [groups]
        group_in_epoch = tf.math.count_nonzero(group_starts <= row_in_epoch) - 1
        return GroupStart(
            group=epoch * self._groups_per_epoch + group_in_epoch,
            row=row - row_in_epoch + group_starts[group_in_epoch],
        )

    def chunks(
        self,
        read_shard: ReadShard,
        start: GroupStart,
        first_row: int,
        on_group_start: Callable[[int, int], None] | None = None,
    ) -> tf.data.Dataset:
        """Returns the rows from `first_row` on, in chunks, by reading from `start` and skipping the rest.

        `on_group_start` is called with each group's number and its first row.
        """

        def numbered_chunks(group: tf.Tensor) -> tf.data.Dataset:
            numbers = tf.data.Dataset.from_tensors(group).repeat()
            return tf.data.Dataset.zip(numbers, self._group_rows(read_shard, group).batch(CHUNK_ROWS))

        def skip_early_rows(state: tuple, numbered_chunk: tuple) -> tuple:
            """Counts rows, and returns the part of a chunk that is not before `first_row`."""
            previous_group, row = state
            group, chunk = numbered_chunk
            if on_group_start:
                tf.cond(
                    tf.equal(group, previous_group),
                    tf.no_op,
                    lambda: tf.numpy_function(on_group_start, [group, row], []),
                )
            next_state = (group, row + tf.shape(chunk, tf.int64)[0])
            return next_state, chunk[tf.maximum(first_row - row, 0) :]

        groups = tf.data.Dataset.range(start.group, 2**62)
        # A parallel interleave fills the next groups' buffers meanwhile, so no group begins with a stall.
        numbered = groups.interleave(
            numbered_chunks, cycle_length=1, num_parallel_calls=1, deterministic=True
        )
        first_state = (np.int64(-1), tf.convert_to_tensor(start.row, tf.int64))
        chunks = numbered.scan(first_state, skip_early_rows).filter(lambda chunk: tf.size(chunk) > 0)
        # Packing comes in bursts, as all the shards of a group reach the end of a window together.
        return chunks.prefetch(self.buffer_rows // CHUNK_ROWS + 1)

    def _group_rows(self, read_shard: ReadShard, group: tf.Tensor) -> tf.data.Dataset:
        """Returns the shuffled rows of one group."""
        shard_order, seeds = self._draw(group // self._groups_per_epoch)
        group_in_epoch = group % self._groups_per_epoch
        first = tf.gather(self._group_edges, group_in_epoch)
        stop = tf.gather(self._group_edges, group_in_epoch + 1)
        rows = self._side_by_side(read_shard, shard_order[first:stop])
        return rows.shuffle(self.buffer_rows, seeds[group_in_epoch], reshuffle_each_iteration=False)

    def _side_by_side(self, read_shard: ReadShard, indices: tf.Tensor) -> tf.data.Dataset:
        """Returns the rows of some shards, which take turns in such a way that they end together."""
        shards = tf.data.Dataset.from_tensor_slices(indices)
        sizes = np.array(self.record_counts)
        turn_rows = np.maximum(np.rint(_LONGEST_TURN * sizes / sizes.max()), 1).astype(np.int64)  # [shards]
        turn_counts = sizes / turn_rows

        if turn_counts.min() < _EVEN_ENOUGH * turn_counts.max():
            # Even one row a turn is too much for some shard, so it has to let turns pass.
            turns = divide_up(tf.reduce_max(tf.gather(sizes, indices)), CHUNK_ROWS)
            offers = shards.interleave(
                lambda index: _spread(read_shard(index), tf.gather(sizes, index), turns), SHARDS_PER_GROUP
            )
            return offers.filter(lambda _, is_new: is_new).map(lambda batch, _: batch).unbatch()
        if turn_rows.min() == _LONGEST_TURN:  # Equal shards are usual, and need not pass through batches.
            return shards.interleave(read_shard, SHARDS_PER_GROUP, _LONGEST_TURN)
        batches = shards.interleave(
            lambda index: read_shard(index).batch(tf.gather(turn_rows, index)), SHARDS_PER_GROUP
        )
        return batches.unbatch()


def _spread(rows: tf.data.Dataset, record_count: tf.Tensor, turns: tf.Tensor) -> tf.data.Dataset:
    """Returns a shard's rows as about `turns` pairs of a batch and whether it is new.

    Each batch is repeated for its share of the turns, and is new only the first time.
    """

    def repeat_batch(records_before: tf.Tensor, batch: tf.Tensor) -> tuple:
        records_after = records_before + tf.math.count_nonzero(batch)  # A packed row has several records.
        own_turns = records_after * turns // record_count - records_before * turns // record_count
        repeats = tf.maximum(own_turns, 1)
        copies = tf.gather(batch[None], tf.zeros([repeats], tf.int32))
        is_new = tf.range(repeats) < 1
        return records_after, (copies, is_new)

    return rows.batch(divide_up(record_count, turns)).scan(np.int64(0), repeat_batch).unbatch()
