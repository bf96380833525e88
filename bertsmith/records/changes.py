"""Notices that a file has changed while it is in use."""

import os
from typing import NamedTuple

from bertsmith import files
from bertsmith.records.manifest import Shard


class Stamp(NamedTuple):
    size: int
    changed_at: int  # It is in nanoseconds.


def stamp(path: str) -> Stamp | None:
    """Returns a file's size and the time of its last change, or None if it is gone."""
    try:
        if files.is_remote(path):
            import tensorflow as tf

            return Stamp(files.size(path), tf.io.gfile.stat(path).mtime_nsec)
        status = os.stat(path)
    except FileNotFoundError:
        return None
    # Unlike the time of modification, `cp -p` and `rsync` cannot set this one back.
    return Stamp(status.st_size, status.st_ctime_ns)


def has_changed(shard: Shard, stamps: dict[str, Stamp | None]) -> bool:
    """Returns whether a shard has other bytes now. One that was only touched gets a new stamp in `stamps`."""
    current = stamp(shard.path)
    if current is None or current.size != shard.size:
        return True
    if current != stamps[shard.path]:
        if files.sha256(shard.path) != shard.sha256:
            return True
        stamps[shard.path] = current
    return False
