"""Files by path: local ones through the standard library, `gs://` and the like through `tf.io.gfile`.

TensorFlow is imported only for a path that needs it. Both kinds of path fail with `OSError`.
"""

import codecs
import contextlib
import errno
import fcntl
import glob as local_glob
import hashlib
import io
import json
import logging
import os
import re
import shutil
import stat
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, TypeVar, cast

from bertsmith.errors import BertsmithError

logger = logging.getLogger(__name__)
T = TypeVar("T")

_WITHOUT_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)  # The last is the kernel's own ENOTSUPP.


def as_path(path: str | os.PathLike) -> str:
    """Every path that a user gives passes through here, once."""
    return os.path.expanduser(os.fspath(path))


def as_path_list(paths: str | os.PathLike | Iterable[str | os.PathLike]) -> str:
    entries = split_list(as_path(paths)) if isinstance(paths, str | os.PathLike) else paths
    return ",".join(map(as_path, entries))


def split_list(paths: str) -> list[str]:
    """The entries of a comma list. A local name that exists is one entry, even with a comma in it."""
    return [paths] if os.path.exists(paths) else list(filter(None, map(str.strip, paths.split(","))))


def absolute(path: str) -> str:
    """For another process, which may have another working directory."""
    return path if is_remote(path) else os.path.join(os.getcwd(), path)


def is_remote(path: str) -> bool:
    return re.match(r"[a-zA-Z][\w+.-]*://", path) is not None


@contextlib.contextmanager
def _gfile(path: str) -> Iterator[Any]:
    import tensorflow as tf

    try:
        yield tf.io.gfile
    except tf.errors.OpError as error:
        if isinstance(error, tf.errors.UnimplementedError) and "scheme" in error.message:
            raise BertsmithError(
                f"{path}: this TensorFlow has no file system for {path.partition(':')[0]}://. Use gs://, "
                "or mount the storage as a folder, or copy the files to one."
            ) from None
        code = errno.ENOENT if isinstance(error, tf.errors.NotFoundError) else errno.EIO
        raise OSError(code, error.message, path) from error


class _RemoteFile(io.RawIOBase):
    """Gives a GFile the interface that `gzip`, `io.TextIOWrapper` and NumPy expect."""

    def __init__(self, path: str, mode: str) -> None:
        self.name, self.mode = path, mode
        with _gfile(path) as gfile:
            self._file = gfile.GFile(path, mode)
            # A GFile opens on first use, so an empty one would never be created.
            self._file.read(0) if self.readable() else self._file.write(b"")

    def readable(self) -> bool:
        return "r" in self.mode

    def writable(self) -> bool:
        return not self.readable()

    def seekable(self) -> bool:
        return self.readable()

    def readinto(self, buffer: Any) -> int:
        with _gfile(self.name):
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def write(self, data: Any) -> int:
        with _gfile(self.name):
            self._file.write(data := bytes(data))
        return len(data)

    def seek(self, offset: int, whence: int = 0) -> int:
        with _gfile(self.name):
            self._file.seek(offset, whence)
            return self._file.tell()

    def close(self) -> None:
        super().close()
        with _gfile(self.name):
            self._file.close()


class _LocalOutput(io.FileIO):
    """Names itself when a write fails, since a command may have several files open."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            error.filename = self.name
            raise


def open_binary(path: str, mode: str = "rb") -> BinaryIO:
    if not is_remote(path):
        return cast(
            BinaryIO,
            io.BufferedWriter(_LocalOutput(path, mode), 1 << 16) if mode == "wb" else open(path, mode),
        )
    buffered = io.BufferedReader if "r" in mode else io.BufferedWriter
    return cast(BinaryIO, buffered(_RemoteFile(path, mode), 1 << 20))


def _call(path: str, local: Any, remote: str, *arguments: Any) -> Any:
    if not is_remote(path):
        return local(path, *arguments)
    with _gfile(path) as gfile:
        return getattr(gfile, remote)(path, *arguments)


def exists(path: str) -> bool:
    return _kind(path) is not None


def is_dir(path: str) -> bool:
    return _kind(path) == "folder"


def _kind(path: str) -> str | None:
    """Only "not found" means absent. The usual functions would take an outage for that too."""
    try:
        status = _call(path, os.stat, "stat")
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
            return None
        raise
    return "folder" if (status.is_directory if is_remote(path) else stat.S_ISDIR(status.st_mode)) else "file"


def is_rereadable(path: str) -> bool:
    """False for a pipe or a device."""
    return is_remote(path) or os.path.isfile(path)


def list_dir(path: str) -> list[str]:
    """The names in a folder, or none if there is no such folder."""
    names = _call(path or ".", os.listdir, "listdir") if is_dir(path or ".") else ()
    return sorted(name.rstrip("/") for name in names)


def walk(path: str) -> list[str]:
    """A file itself, or all the files below a folder. Hidden ones are left out."""
    if not is_dir(path):
        return [path]
    names = [name for name in list_dir(path) if not name.startswith(".")]
    return [file for name in names for file in walk(os.path.join(path, name))]


def glob(pattern: str) -> list[str]:
    return sorted(_call(pattern, lambda local: local_glob.glob(local, recursive=True), "glob"))


def size(path: str) -> int:
    status = _call(path, os.stat, "stat")
    return status.length if is_remote(path) else status.st_size


def sha256(path: str) -> str:
    digest = hashlib.sha256()
    with open_binary(path) as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def make_dirs(path: str) -> None:
    try:
        _call(path or ".", lambda local: os.makedirs(local, exist_ok=True), "makedirs")
    except FileExistsError:
        raise NotADirectoryError(errno.ENOTDIR, "a file, not a folder. Choose another", path) from None


def remove(path: str) -> None:
    """Removes a file or a whole folder, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        _call(path, shutil.rmtree, "rmtree") if is_dir(path) else _call(path, os.remove, "remove")


def rename(source: str, target: str) -> None:
    """Moves `source` over `target`, atomically on a local file system."""
    _call(source, lambda old, new, _: os.replace(old, new), "rename", target, True)


def sync(path: str) -> None:
    """Waits until a file is on disk, so that a power cut cannot leave its new name without its bytes."""
    if not is_remote(path):
        with open(path, "rb") as file:
            os.fsync(file.fileno())


def expand(patterns: str, *, flag: str) -> list[str]:
    """The paths in a comma list of names and globs. Each entry must match something."""
    paths: list[str] = []
    for pattern in split_list(patterns):
        matches = [pattern] if exists(pattern) else glob(pattern)
        if not matches:
            raise BertsmithError(f"{flag}: nothing matches {pattern}. Check the path.")
        paths += matches
    if not paths:
        raise BertsmithError(f"{flag} is empty. Give a file, a glob or a comma list of them.")
    return paths


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike, *, scratch: bool = False) -> Iterator[BinaryIO]:
    """Opens a file that takes the name `path` only once it is whole, and creates its folder.

    A `scratch` file does not wait for the disk, and its folder must exist.
    """
    partial = hidden_beside(path := os.fspath(path), f"{uuid.uuid4().hex[:8]}.partial")
    if not scratch:
        make_dirs(os.path.dirname(path))
        _remove_abandoned(path)
    try:
        with contextlib.nullcontext() if scratch else exclusive(partial, refusal=f"{path} is being written."):
            with open_binary(partial, "wb") as file:
                yield file
            if not scratch:
                sync(partial)
            rename(partial, path)
    except OSError as error:
        if error.filename in (None, partial):
            error.filename = path
        raise
    finally:
        with contextlib.suppress(OSError):  # It would hide the error that brought us here.
            remove(partial)


def _remove_abandoned(path: str) -> None:
    """What killed writers of `path` left. A live one holds a lock, and a bucket keeps nothing unfinished."""
    pattern = hidden_beside(local_glob.escape(path), "[0-9a-f]" * 8 + ".partial")
    for partial in () if is_remote(path) else local_glob.glob(pattern):
        with contextlib.suppress(BertsmithError, OSError), exclusive(partial, refusal=""):
            remove(partial)


def hidden_beside(path: str, purpose: str) -> str:
    """The path of a lock or an unfinished copy that belongs to `path`."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.{purpose}")


def write_text(path: str, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: str, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_text(path: str) -> str:
    """Reads a small file in UTF-8, or in UTF-16 with a byte order mark. Line ends stay as they are."""
    with open_binary(path) as file:
        data = file.read()
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BertsmithError(f"{path}, line {line}: this is not UTF-8 text. Save it as UTF-8.") from None


def read_json(path: str) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise BertsmithError(f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise BertsmithError(f"{path} is nested too deeply. Check that it is the right file.") from None


def read_versioned_json(path: str, *, newest_version: int) -> dict[str, Any]:
    """Reads a JSON file in a format of our own."""
    content = read_json(path)
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise BertsmithError(f"{path} has no format_version, so bertsmith did not write it. Move it away.")
    if version > newest_version:
        raise BertsmithError(
            f"{path} has format version {version}, and this bertsmith reads up to {newest_version}. "
            "Upgrade bertsmith."
        )
    return content


def read_dispensable_json(
    path: str, parse: Callable[[Any], T], *, newest_version: int, holds: str
) -> T | None:
    """For a file of our own that a run can go on without. None if it is absent or damaged."""
    if not exists(path):
        return None
    try:
        content = read_json(path)
        is_newer = content["format_version"] > newest_version  # False for a NaN.
        if not is_newer:
            return parse(content)
    except (KeyError, TypeError, ValueError):
        logger.warning(f"{path} is damaged, so {holds} are not known.")
        return None
    raise BertsmithError(f"{path} is from a newer bertsmith. Upgrade, or move it.")


@contextlib.contextmanager
def exclusive(lock_path: str, *, refusal: str) -> Iterator[None]:
    """Holds a lock that dies with the process, or raises `refusal` if another process has it.

    Object stores, and file systems mounted without `flock`, cannot be locked and are not refused.
    """
    if is_remote(lock_path):
        yield
        return
    make_dirs(os.path.dirname(lock_path))
    while True:
        with open(lock_path, "ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BertsmithError(refusal) from None
            except OSError as error:
                if error.errno not in _WITHOUT_LOCKS:
                    raise
            if os.fstat(lock.fileno()).st_nlink == 0:
                continue  # The last holder removed the file between our open and our lock.
            try:
                yield
            finally:
                remove(lock_path)
            return
