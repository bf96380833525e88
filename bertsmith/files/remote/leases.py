"""A lock in a bucket, which is given up soon after its process dies.

Whoever wants it writes an object of their own into the lock's folder, and then lists that folder. They hold
the lock if theirs is the only one. That needs no conditional write, only a listing that shows every finished
write. The holder rewrites its object every few seconds. One that stops changing is a dead process's, and
since that is seen by watching it, no two clocks need agree.
"""

import contextlib
import logging
import os
import threading
import time
import uuid
from collections.abc import Iterator

from bertsmith.errors import BertsmithError
from bertsmith.files.remote import faults, listings
from bertsmith.files.remote.stores import Guard, store_to_write

logger = logging.getLogger(__name__)

RENEWAL_SECONDS = 5.0
EXPIRY_SECONDS = 30.0


class _Lease:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._store = store_to_write(folder)
        self._name = uuid.uuid4().hex
        self._renewed_at = 0.0
        self._is_lost = False

    def take(self, refusal: str) -> None:
        self._outlast_holders(refusal)
        self._renewed_at = time.monotonic()
        self._write(guard=lambda: None)
        if listings.children(self._folder).keys() != {self._name}:
            raise BertsmithError(refusal)

    def _outlast_holders(self, refusal: str) -> None:
        """Removes the objects of dead holders, and raises the refusal at any sign of life."""
        holders = listings.children(self._folder)
        if not holders:
            return
        logger.info(f"{self._folder} is held. Waiting up to {EXPIRY_SECONDS:g} s to see if its job lives.")
        deadline = time.monotonic() + EXPIRY_SECONDS
        while time.monotonic() < deadline:
            time.sleep(RENEWAL_SECONDS / 5)
            asked_at = time.monotonic()
            if listings.children(self._folder) != holders:
                raise BertsmithError(refusal)
            if time.monotonic() - asked_at > RENEWAL_SECONDS:  # An outage has silenced the holder too.
                deadline = time.monotonic() + EXPIRY_SECONDS
        for name in holders:
            self._store.delete(f"{self._folder}/{name}")

    def renew(self) -> None:
        with _renewing:
            began = time.monotonic()
            # Each attempt looks first, or one that an outage held up would bring a removed object back.
            self._write(guard=self._check_still_there)
            self._renewed_at = began

    def confirm(self) -> None:
        if self._is_lost or time.monotonic() - self._renewed_at > EXPIRY_SECONDS / 2:
            self.renew()

    def _check_still_there(self) -> None:
        if not self._is_lost:
            names = listings.children(self._folder).keys()
            may_have_expired = time.monotonic() - self._renewed_at > EXPIRY_SECONDS
            self._is_lost = self._name not in names or (may_have_expired and len(names) > 1)
        if self._is_lost:
            raise faults.failure(
                self._folder,
                "another job took this lock while this one was suspended or cut off, so this one stops "
                "writing. Wait for the other to end",
            )

    def release(self) -> None:
        with contextlib.suppress(OSError):  # It then expires by itself.
            self._store.delete(f"{self._folder}/{self._name}")

    def _write(self, guard: Guard) -> None:
        self._store.write(f"{self._folder}/{self._name}", uuid.uuid4().hex.encode(), guard)


_held: list[_Lease] = []
_renewing = threading.Lock()


def _after_fork_in_child() -> None:
    _held.clear()
    _renewing.release()


# A fork in the middle of a request could leave one of the client's own locks held for ever in the child.
os.register_at_fork(
    before=_renewing.acquire, after_in_parent=_renewing.release, after_in_child=_after_fork_in_child
)


@contextlib.contextmanager
def holding(folder: str, *, refusal: str) -> Iterator[None]:
    """Holds the lock whose objects are in `folder`, or raises `refusal` if a live process has it."""
    lease = _Lease(folder)
    has_ended = threading.Event()

    def keep_renewing() -> None:
        while not has_ended.wait(RENEWAL_SECONDS):
            with contextlib.suppress(OSError):  # The next write will find out whether the lock was lost.
                lease.renew()

    with contextlib.ExitStack() as stack:
        stack.callback(lease.release)
        lease.take(refusal)
        renewer = threading.Thread(target=keep_renewing, daemon=True)
        renewer.start()
        stack.callback(renewer.join)
        stack.callback(has_ended.set)
        _held.append(lease)
        stack.callback(_held.remove, lease)
        with faults.interruptible():
            yield


def confirm_all() -> None:
    """Raises unless this process still holds the locks that it took. It guards every change."""
    for lease in list(_held):
        lease.confirm()
