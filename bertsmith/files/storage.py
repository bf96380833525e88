"""The same operations on a local file system and in a bucket."""

import contextlib
import errno
import glob as local_glob
import io
import os
import shutil
import stat
from collections.abc import Iterator
from typing import Any, BinaryIO, Literal, cast

from bertsmith.errors import BertsmithError
from bertsmith.files.paths import is_remote, split_list


@contextlib.contextmanager
def _gfile(path: str) -> Iterator[Any]:
    """Yields `tf.io.gfile`, and turns its errors into those of the standard library."""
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
        self.name = path
        self.mode = mode
        with _gfile(path) as gfile:
            self._file = gfile.GFile(path, mode)
            # A GFile opens on first use, so an empty one would never be created.
            if self.readable():
                self._file.read(0)
            else:
                self._file.write(b"")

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
        content = bytes(data)
        with _gfile(self.name):
            self._file.write(content)
        return len(content)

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
    """Opens a file with a buffer. Outputs that a user will see go through `atomic_write` instead."""
    if is_remote(path):
        buffered = io.BufferedReader if "r" in mode else io.BufferedWriter
        return cast(BinaryIO, buffered(_RemoteFile(path, mode), 1 << 20))
    if mode == "wb":
        return cast(BinaryIO, io.BufferedWriter(_LocalOutput(path, mode), 1 << 16))
    return cast(BinaryIO, open(path, mode))


def exists(path: str) -> bool:
    return _entry_type(path) is not None


def is_dir(path: str) -> bool:
    return _entry_type(path) == "folder"


def _entry_type(path: str) -> Literal["file", "folder"] | None:
    """Returns what is at a path. Unlike `os.path.exists`, it does not take an outage for "not found"."""
    try:
        if is_remote(path):
            with _gfile(path) as gfile:
                is_folder = gfile.stat(path).is_directory
        else:
            is_folder = stat.S_ISDIR(os.stat(path).st_mode)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
            return None
        raise
    return "folder" if is_folder else "file"


def is_rereadable(path: str) -> bool:
    """Returns whether a file can be read twice, which a pipe or a device cannot."""
    return is_remote(path) or os.path.isfile(path)


def list_dir(path: str) -> list[str]:
    """Returns the sorted names in a folder, or none if there is no such folder."""
    folder = path or "."
    if not is_dir(folder):
        return []
    if not is_remote(folder):
        return sorted(os.listdir(folder))
    with _gfile(folder) as gfile:
        return sorted(name.rstrip("/") for name in gfile.listdir(folder))


def walk(path: str) -> list[str]:
    """Returns a file itself, or all the files below a folder but for hidden ones."""
    if not is_dir(path):
        return [path]
    names = [name for name in list_dir(path) if not name.startswith(".")]
    return [file for name in names for file in walk(os.path.join(path, name))]


def glob(pattern: str) -> list[str]:
    """Returns the sorted paths that match a pattern."""
    if not is_remote(pattern):
        return sorted(local_glob.glob(pattern, recursive=True))
    with _gfile(pattern) as gfile:
        return sorted(gfile.glob(pattern))


def size(path: str) -> int:
    """Returns a file's size in bytes."""
    if not is_remote(path):
        return os.stat(path).st_size
    with _gfile(path) as gfile:
        return gfile.stat(path).length


def make_dirs(path: str) -> None:
    """Creates a folder and those above it, unless they exist."""
    if is_remote(path):
        with _gfile(path) as gfile:
            gfile.makedirs(path)
        return
    try:
        os.makedirs(path or ".", exist_ok=True)
    except FileExistsError:
        raise NotADirectoryError(errno.ENOTDIR, "a file, not a folder. Choose another", path) from None


def remove(path: str) -> None:
    """Removes a file or a whole folder, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        is_folder = is_dir(path)
        if is_remote(path):
            with _gfile(path) as gfile:
                remove_remote = gfile.rmtree if is_folder else gfile.remove
                remove_remote(path)
        elif is_folder:
            shutil.rmtree(path)
        else:
            os.remove(path)


def rename(source: str, target: str) -> None:
    """Moves `source` over `target`, atomically on a local file system."""
    if is_remote(source):
        with _gfile(source) as gfile:
            gfile.rename(source, target, True)  # The last argument lets it overwrite.
    else:
        os.replace(source, target)


def sync(path: str) -> None:
    """Waits until a file is on disk, so that a power cut cannot leave its new name without its bytes."""
    if not is_remote(path):
        with open(path, "rb") as file:
            os.fsync(file.fileno())


def expand(patterns: str, *, flag: str) -> list[str]:
    """Returns the paths in a comma list of names and globs. Each entry must match something."""
    paths: list[str] = []
    for pattern in split_list(patterns):
        matches = [pattern] if exists(pattern) else glob(pattern)
        if not matches:
            raise BertsmithError(f"{flag}: nothing matches {pattern}. Check the path.")
        paths += matches
    if not paths:
        raise BertsmithError(f"{flag} is empty. Give a file, a glob or a comma list of them.")
    return paths
