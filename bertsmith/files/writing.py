"""Outputs that appear only when they are finished, and locks that die with their process."""

import contextlib
import errno
import fcntl
import glob
import json
import os
import uuid
from collections.abc import Iterator
from typing import Any, BinaryIO

from bertsmith.errors import BertsmithError
from bertsmith.files.paths import hidden_beside, is_remote
from bertsmith.files.storage import make_dirs, open_binary, remove, rename

# A file system without locks gives one of these. The last is the kernel's own ENOTSUPP.
_WITHOUT_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)


def write_text(path: str, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: str, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike, *, scratch: bool = False) -> Iterator[BinaryIO]:
    """Opens a file that takes the name `path` only once it is whole, and creates its folder.

    A `scratch` file does not wait for the disk, and its folder must exist. The caller never closes the file.
    """
    path = os.fspath(path)
    partial = hidden_beside(path, f"{uuid.uuid4().hex[:8]}.partial")
    if not scratch:
        make_dirs(os.path.dirname(path))
    try:
        if scratch or is_remote(path):
            with open_binary(partial, "wb") as file:
                yield file
            rename(partial, path)
        else:
            _remove_abandoned(path)
            # On SMB a lock is mandatory, so a write through any other descriptor would fail.
            with _open_locked(partial, "wb", refusal=f"{path} is being written.") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
                rename(partial, path)
    except OSError as error:
        if error.filename in (None, partial):
            error.filename = path
        raise
    finally:
        with contextlib.suppress(OSError):  # It would hide the error that brought us here.
            remove(partial)


def _remove_abandoned(path: str) -> None:
    """Removes the unfinished files that killed writers of `path` left. A live writer holds a lock."""
    for partial in glob.glob(hidden_beside(glob.escape(path), "[0-9a-f]" * 8 + ".partial")):
        with contextlib.suppress(BertsmithError, OSError), _open_locked(partial, "ab", refusal=""):
            remove(partial)


@contextlib.contextmanager
def exclusive(lock_path: str, *, refusal: str) -> Iterator[None]:
    """Holds a lock that dies with the process, or raises `refusal` if another process has it.

    Object stores, and file systems mounted without `flock`, cannot be locked and are not refused.
    """
    if is_remote(lock_path):
        yield
        return
    make_dirs(os.path.dirname(lock_path))
    with _open_locked(lock_path, "ab", refusal=refusal):
        try:
            yield
        finally:
            remove(lock_path)


@contextlib.contextmanager
def _open_locked(path: str, mode: str, *, refusal: str) -> Iterator[BinaryIO]:
    """Opens a file and locks it, or raises `refusal` if another process has the lock."""
    while True:
        with open_binary(path, mode) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BertsmithError(refusal) from None
            except OSError as error:
                if error.errno not in _WITHOUT_LOCKS:
                    raise
            # The last holder may have removed the file between our open and our lock. Then we try again.
            still_has_name = os.fstat(file.fileno()).st_nlink > 0
            if still_has_name:
                yield file
                return
