"""Notices that a file has changed while it is in use."""

import os

from bertsmith import files
from bertsmith.records.manifest import Shard

Stamp = tuple[int, int]


def stamp(path: str) -> Stamp | None:
    """A file's size and the time of its last change, or None if it is gone."""
    try:
        if files.is_remote(path):
            import tensorflow as tf

            return files.size(path), tf.io.gfile.stat(path).mtime_nsec
        status = os.stat(path)
    except FileNotFoundError:
        return None
    # Unlike the time of modification, `cp -p` and `rsync` cannot set this one back.
    return status.st_size, status.st_ctime_ns


def has_changed(shard: Shard, stamps: dict[str, Stamp | None]) -> bool:
    """A shard that was only touched, or made again with the same bytes, gets its new stamp and passes."""
    if (now := stamp(shard.path)) is None or now[0] != shard.size:
        return True
    if now != stamps[shard.path]:
        if files.sha256(shard.path) != shard.sha256:
            return True
        stamps[shard.path] = now
    return False
