"""Finds the file that a bad record came from, which TensorFlow does not say."""

import collections
import contextlib
import dataclasses
import logging
import re
from collections.abc import Iterator

import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.records.feed import RecordFeed
from bertsmith.records.sets import RecordSet

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def naming_bad_records(record_sets: list[RecordSet], vocab_size: int) -> Iterator[None]:
    """After a failure of the input, reads the shards again one by one."""
    try:
        yield
    except (tf.errors.DataLossError, tf.errors.InvalidArgumentError, tf.errors.NotFoundError) as failure:
        if "IteratorGetNext" not in failure.message:  # It is the model's or the compiler's, not the input's.
            raise
        shards = [(records, shard) for records in record_sets for shard in records.shards]
        for records, shard in shards:
            records.check_unchanged(shard)
        logger.info("A record could not be read. Looking for its file.")
        for records, shard in shards:
            feed = RecordFeed(dataclasses.replace(records, shards=(shard,)), vocab_size=vocab_size)
            try:
                collections.deque(feed.for_evaluation({"batch_size": 1024}), maxlen=0)
            except tf.errors.OpError as error:
                problem = "is gone, or has a record that is damaged or of another shape"
                if found := re.search(r"A record has the id\W*(\d+)", error.message):
                    problem = f"has the id {found[1]}, but the config's vocab_size is {vocab_size}"
                raise BertsmithError(f"{shard.path} {problem}. Make it again, or leave it out.") from error
        raise
