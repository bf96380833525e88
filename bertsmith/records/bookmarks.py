"""`bookmarks.json`: the rows at which recent groups of shards began.

How many packed rows a shard gives is known only by packing it. Without bookmarks, a resumed run would have
to read all the records to find its place. They only save time, so a missing or damaged file does no harm.
"""

import contextlib
import math
import time

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.records.order import GroupStart

BOOKMARKS_FILE = "bookmarks.json"
_FORMAT_VERSION, _MOST_KEPT, SECONDS_APART = 1, 1000, 10


def numbered(path: str, entry: int) -> str:
    """The file of one entry of a mixture."""
    return f"{path.removesuffix('.json')}-{entry}.json"


class Bookmarks:
    """`order` describes all that decides the order of the rows. Bookmarks of another order are ignored."""

    def __init__(self, path: str, order: str) -> None:
        self._path, self._order, self._written_at = path, order, -math.inf
        self._starts: list[GroupStart] = []
        with contextlib.suppress(OSError, BertsmithError, LookupError, TypeError, ValueError):
            saved = files.read_versioned_json(path, newest_version=_FORMAT_VERSION)
            self._starts = [
                GroupStart(*map(int, each)) for each in saved["starts"] if saved["order"] == order
            ]

    def before(self, row: int) -> GroupStart | None:
        return max((start for start in self._starts if start.row <= row), default=None)

    def note(self, group: int, row: int) -> None:
        """Leaves out a group that follows within seconds, since skipping to it takes no longer."""
        if time.monotonic() - self._written_at >= SECONDS_APART:
            self._starts = sorted({*self._starts, GroupStart(int(group), int(row))})[-_MOST_KEPT:]
            content = {"format_version": _FORMAT_VERSION, "order": self._order, "starts": self._starts}
            with contextlib.suppress(OSError):
                files.write_json(self._path, content)
            self._written_at = time.monotonic()
