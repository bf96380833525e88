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
from bertsmith.files.remote import leases
from bertsmith.files.remote.stores import store_to_write
from bertsmith.files.staging import temporary_folder
from bertsmith.files.storage import make_dirs, open_local_output, remove, rename, upload

# A file system without locks gives one of these. The last is the kernel's own ENOTSUPP.
_WITHOUT_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)


def write_bytes(path: str, data: bytes) -> None:
    if is_remote(path):
        store_to_write(path).write(path, data, leases.confirm_all)
        return
    with atomic_write(path) as file:
        file.write(data)


def write_text(path: str, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: str, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def atomic_write(
    path: str | os.PathLike, *, scratch: bool = False, staging_dir: os.PathLike | None = None
) -> contextlib.AbstractContextManager[BinaryIO]:
    """Opens a file that takes the name `path` only once it is whole, and creates its folder.

    A `scratch` file does not wait for the disk, and its folder must exist. The caller never closes the file.
    For a URL, the bytes gather in `staging_dir` or TMPDIR, so that a failed upload can be made again.
    """
    path = os.fspath(path)
    return _uploaded_when_whole(path, staging_dir) if is_remote(path) else _renamed_when_whole(path, scratch)


@contextlib.contextmanager
def _uploaded_when_whole(url: str, staging_dir: os.PathLike | None) -> Iterator[BinaryIO]:
    with temporary_folder(staging_dir) as folder:
        local_path = os.path.join(folder, os.path.basename(url))
        with open_local_output(local_path, "wb") as file:
            yield file
        upload(local_path, url)


@contextlib.contextmanager
def _renamed_when_whole(path: str, scratch: bool) -> Iterator[BinaryIO]:
    partial = hidden_beside(path, f"{uuid.uuid4().hex[:8]}.partial")
    if not scratch:
        make_dirs(os.path.dirname(path))
    try:
        if scratch:
            with open_local_output(partial, "wb") as file:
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

    A file system that is mounted without `flock` cannot be locked, and is not refused.
    """
    if is_remote(lock_path):
        with leases.holding(lock_path, refusal=refusal):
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
        with open_local_output(path, mode) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):  # SMB gives the second.
                raise BertsmithError(refusal) from None
            except OSError as error:
                if error.errno not in _WITHOUT_LOCKS:
                    raise
            # The last holder may have removed the file between our open and our lock. Then we try again.
            still_has_name = os.fstat(file.fileno()).st_nlink > 0
            if still_has_name:
                yield file
                return
