"""Reads a file at a URL in ranges of bytes, so that it is neither copied nor held in memory."""

import concurrent.futures as futures
import errno
import io
import os
from typing import Any

from bertsmith.files.remote import faults, listings
from bertsmith.files.remote.stores import store_for

# Many readers want only a file's beginning. Blocks grow for as long as a reader goes on in order.
_FIRST_BLOCK_BYTES = 1 << 18
_LARGEST_BLOCK_BYTES = 1 << 22
_GROWTH = 4


class RangeReader(io.RawIOBase):
    """Makes one request for each read, for just those bytes."""

    def __init__(self, url: str) -> None:
        self.name = url
        self._store = store_for(url)
        entry = listings.entry(url)
        if entry is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url)
        if entry.is_folder:
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), url)
        self._entry = entry
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._entry.size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._next_bytes(len(buffer)) if self._position < self._entry.size else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _next_bytes(self, count: int) -> bytes | memoryview:
        return self._fetch(self._position, count)

    def _fetch(self, start: int, count: int) -> bytes:
        stop = min(start + count, self._entry.size)
        data = self._store.read_range(self.name, start, stop)
        # A file that is replaced between two requests would be read as a mixture of both versions.
        is_last_of_several = start > 0 and stop == self._entry.size
        if len(data) != stop - start or (is_last_of_several and self._store.entry(self.name) != self._entry):
            raise faults.failure(
                self.name, "it changed while it was read. Run the command again once it is finished"
            )
        return data


class StreamReader(RangeReader):
    """Fetches large blocks, and the next one while the last is being used."""

    def __init__(self, url: str) -> None:
        self._fetcher = futures.ThreadPoolExecutor(1)  # Its thread starts only with its first task.
        super().__init__(url)
        self._block = b""
        self._block_start = 0
        self._next_block: futures.Future[bytes] | None = None

    def close(self) -> None:
        self._fetcher.shutdown(wait=False, cancel_futures=True)
        super().close()

    def _next_bytes(self, count: int) -> memoryview:
        if not self._block_start <= self._position < self._block_start + len(self._block):
            self._move_block()
        offset = self._position - self._block_start
        return memoryview(self._block)[offset : offset + count]

    def _move_block(self) -> None:
        goes_on = bool(self._block) and self._position == self._block_start + len(self._block)
        if not goes_on:
            self._block = self._fetch(self._position, _FIRST_BLOCK_BYTES)
        elif self._next_block:
            with faults.interruptible():
                self._block = self._next_block.result()
        else:
            self._block = self._fetch(self._position, self._grown_size())
        self._block_start = self._position

        block_stop = self._block_start + len(self._block)
        self._next_block = None
        if goes_on and block_stop < self._entry.size:
            self._next_block = self._fetcher.submit(self._fetch, block_stop, self._grown_size())

    def _grown_size(self) -> int:
        return min(_GROWTH * len(self._block), _LARGEST_BLOCK_BYTES)
