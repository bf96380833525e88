"""The same operations on a local file system and in a bucket."""

import contextlib
import errno
import glob as local_glob
import io
import os
import shutil
import stat
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

from bertsmith.errors import BertsmithError
from bertsmith.files.paths import is_remote, split_list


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
