"""Notices that a file has changed while it is in use."""

from bertsmith import files
from bertsmith.files import Stamp, stamp
from bertsmith.records.manifest import Shard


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
