"""Finds the file that a bad record came from, which TensorFlow does not say."""

import contextlib
import dataclasses
import logging
import re
from collections.abc import Iterator

import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.records.batches import ID_TOO_LARGE
from bertsmith.records.feed import RecordFeed
from bertsmith.records.manifest import Shard
from bertsmith.records.sets import RecordSet

logger = logging.getLogger(__name__)

_BATCH_SIZE = 1024
_ERRORS_OF_RECORDS = (tf.errors.DataLossError, tf.errors.InvalidArgumentError, tf.errors.NotFoundError)


@contextlib.contextmanager
def naming_bad_records(record_sets: list[RecordSet], vocab_size: int) -> Iterator[None]:
    """Turns a failure of the input into an error that names the shard, by reading each one again."""
    try:
        yield
    except tf.errors.OpError as failure:
        if "IteratorGetNext" not in failure.message:  # It is the model's or the compiler's, not the input's.
            raise
        for records in record_sets:
            if records.read_failures:
                raise records.read_failures[0] from None
        if not isinstance(failure, _ERRORS_OF_RECORDS):
            raise
        shards = [(records, shard) for records in record_sets for shard in records.shards]
        for records, shard in shards:
            records.check_unchanged(shard)
        logger.info("A record could not be read. Looking for its file.")
        for records, shard in shards:
            _check_readable(records, shard, vocab_size)
        raise


def _check_readable(records: RecordSet, shard: Shard, vocab_size: int) -> None:
    feed = RecordFeed(dataclasses.replace(records, shards=(shard,)), vocab_size=vocab_size)
    try:
        for _ in feed.for_evaluation({"batch_size": _BATCH_SIZE}):
            pass
    except tf.errors.OpError as error:
        if records.read_failures:
            raise records.read_failures[0] from None
        large_id = re.search(rf"{ID_TOO_LARGE}\W*(\d+)", error.message)
        if large_id:
            problem = f"has the id {large_id[1]}, but the config's vocab_size is {vocab_size}"
        else:
            problem = "is gone, or has a record that is damaged or of another shape"
        raise BertsmithError(f"{shard.path} {problem}. Make it again, or leave it out.") from error
