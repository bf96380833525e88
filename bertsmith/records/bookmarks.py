"""`bookmarks.json` holds the rows at which recent groups of shards began.

How many packed rows a shard gives is known only by packing it. Without bookmarks, a resumed run would have
to read all the records to find its place. They only save time, so a missing or damaged file does no harm.
"""

import contextlib
import math
import time

import msgspec

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.records.order import GroupStart

BOOKMARKS_FILE = "bookmarks.json"
SECONDS_APART = 10
_FORMAT_VERSION = 1
_MAX_KEPT = 1000


class _StoredBookmarks(msgspec.Struct):
    format_version: int
    order: str
    starts: list[GroupStart]


def path_for_entry(path: str, number: int) -> str:
    """Returns the file of one entry of a mixture."""
    return f"{path.removesuffix('.json')}-{number}.json"


class Bookmarks:
    """Reads and writes that file.

    `order` describes all that decides the order of the rows. Bookmarks of another order are ignored.
    """

    def __init__(self, path: str, order: str) -> None:
        self._path = path
        self._order = order
        self._written_at = -math.inf
        self._starts: list[GroupStart] = []
        with contextlib.suppress(OSError, BertsmithError, msgspec.ValidationError):
            content = files.read_versioned_json(path, newest_version=_FORMAT_VERSION)
            stored = msgspec.convert(content, _StoredBookmarks)
            if stored.order == order:
                self._starts = stored.starts

    def before(self, row: int) -> GroupStart | None:
        """Returns the last bookmark at or before a row."""
        return max((start for start in self._starts if start.row <= row), default=None)

    def note(self, group: int, row: int) -> None:
        """Stores where a group begins, unless it follows within seconds, when skipping to it is as fast."""
        if time.monotonic() - self._written_at < SECONDS_APART:
            return
        self._starts = sorted({*self._starts, GroupStart(int(group), int(row))})[-_MAX_KEPT:]
        stored = _StoredBookmarks(_FORMAT_VERSION, self._order, self._starts)
        with contextlib.suppress(OSError):
            files.write_json(self._path, msgspec.to_builtins(stored))
        self._written_at = time.monotonic()
