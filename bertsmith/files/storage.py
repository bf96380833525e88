"""The same operations on a local file system and at a URL."""

import concurrent.futures as futures
import contextlib
import contextvars
import errno
import glob as local_glob
import io
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, Literal, NamedTuple, TypeVar, cast

from bertsmith.errors import BertsmithError
from bertsmith.files.paths import is_remote, split_list
from bertsmith.files.remote import faults, leases, listings
from bertsmith.files.remote.reader import RangeReader, StreamReader
from bertsmith.files.remote.stores import store_to_write
from bertsmith.files.staging import temporary_folder

T = TypeVar("T")

_REQUESTS_AT_ONCE = 8


class Stamp(NamedTuple):
    """What shows that a file has changed."""

    size: int
    version: int | str


class _LocalOutput(io.FileIO):
    """Names itself when a write fails, since a command may have several files open."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            error.filename = self.name
            raise


def open_binary(path: str) -> BinaryIO:
    """Opens a file for reading, with a buffer."""
    if is_remote(path):
        return cast(BinaryIO, io.BufferedReader(StreamReader(path), 1 << 16))
    return open(path, "rb")


def open_for_parts(path: str) -> BinaryIO:
    """Opens a file of which only some parts will be read. From a URL, no other byte is fetched."""
    return cast(BinaryIO, RangeReader(path)) if is_remote(path) else open(path, "rb")


def open_local_output(path: str, mode: str) -> BinaryIO:
    """Opens a local file for writing. Outputs that a user will see go through `atomic_write` instead."""
    return cast(BinaryIO, io.BufferedWriter(_LocalOutput(path, mode), 1 << 16))


def exists(path: str) -> bool:
    return _entry_type(path) is not None


def is_dir(path: str) -> bool:
    return _entry_type(path) == "folder"


def _entry_type(path: str) -> Literal["file", "folder"] | None:
    """Returns what is at a path. Unlike `os.path.exists`, it does not take an outage for "not found"."""
    if is_remote(path):
        entry = listings.entry(path)
        if entry is None:
            return None
        return "folder" if entry.is_folder else "file"
    try:
        return "folder" if stat.S_ISDIR(os.stat(path).st_mode) else "file"
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
            return None
        raise


def is_rereadable(path: str) -> bool:
    """Returns whether a file can be read twice, which a pipe or a device cannot."""
    return is_remote(path) or os.path.isfile(path)


def list_dir(path: str) -> list[str]:
    """Returns the sorted names in a folder, or none if there is no such folder."""
    if is_remote(path):
        return sorted(listings.children(path))
    folder = path or "."
    return sorted(os.listdir(folder)) if is_dir(folder) else []


@listings.listing_once()
def walk(path: str) -> list[str]:
    """Returns a file itself, or all the files below a folder but for hidden ones."""
    return _walk(path)


def _walk(path: str) -> list[str]:
    if not is_dir(path):
        return [path]
    names = [name for name in list_dir(path) if not name.startswith(".")]
    return [file for name in names for file in _walk(os.path.join(path, name))]


def glob(pattern: str) -> list[str]:
    """Returns the sorted paths that match a pattern."""
    return sorted(listings.glob(pattern) if is_remote(pattern) else local_glob.glob(pattern, recursive=True))


def stamp(path: str) -> Stamp | None:
    """Returns a file's size and version, or None if it is gone."""
    if is_remote(path):
        entry = listings.entry(path)
        return Stamp(entry.size, entry.version) if entry else None
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    # Unlike the time of modification, `cp -p` and `rsync` cannot set this one back.
    return Stamp(status.st_size, status.st_ctime_ns)


def size(path: str) -> int:
    """Returns a file's size in bytes."""
    found = stamp(path)
    if found is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    return found.size


def make_dirs(path: str) -> None:
    """Creates a folder and those above it, unless they exist. A bucket needs none."""
    if is_remote(path):
        return
    try:
        os.makedirs(path or ".", exist_ok=True)
    except FileExistsError:
        raise NotADirectoryError(errno.ENOTDIR, "a file, not a folder. Choose another", path) from None


def remove(path: str) -> None:
    """Removes a file or a whole folder, if it is there."""
    if is_remote(path):
        _delete(listings.all_files(path))
        return
    with contextlib.suppress(FileNotFoundError):
        if is_dir(path):
            shutil.rmtree(path)
        else:
            os.remove(path)


def rename(source: str, target: str) -> None:
    """Moves `source` over `target`.

    A bucket copies each file and then removes the old ones, so there a folder does not move all at once.
    """
    if not is_remote(source):
        os.replace(source, target)
        return
    urls = listings.all_files(source)
    if not urls:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), source)
    for url in sorted(urls, key=_is_index):
        store_to_write(target).copy(url, target + url.removeprefix(source), leases.confirm_all)
    _delete(urls)


def _delete(urls: list[str]) -> None:
    indices = [url for url in urls if _is_index(url)]
    others = [url for url in urls if not _is_index(url)]
    for group in (indices, others):
        for_each(lambda url: store_to_write(url).delete(url, leases.confirm_all), group)


def _is_index(url: str) -> bool:
    """Returns whether a file is the one that makes a checkpoint exist. It comes last and goes first."""
    return url.endswith(".index")


def download(url: str, local_path: str) -> None:
    with open_binary(url) as source, open_local_output(local_path, "wb") as copy:
        shutil.copyfileobj(source, copy, 1 << 20)


@contextlib.contextmanager
def local_copy(path: str) -> Iterator[str]:
    """Yields a local path with the file's bytes, for a library that opens files itself."""
    if not is_remote(path):
        yield path
        return
    with temporary_folder() as folder:
        copy = os.path.join(folder, os.path.basename(path))
        download(path, copy)
        yield copy


def upload(local_path: str, url: str) -> None:
    """Copies a local file to a URL, where it appears whole or not at all."""
    store_to_write(url).upload(local_path, url, leases.confirm_all)


def for_each(function: Callable[[str], T], paths: Iterable[str]) -> list[T]:
    """Returns the function's result for each path. URLs are worked on several at a time."""
    paths = list(paths)
    if len(paths) < 2 or not any(map(is_remote, paths)):
        return [function(path) for path in paths]
    context = contextvars.copy_context()  # It has the listings of `listing_once`.
    with futures.ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool, faults.interruptible():
        return list(pool.map(lambda path: context.copy().run(function, path), paths))


def sync(path: str) -> None:
    """Waits until a local file is on disk, so that a power cut cannot leave its new name without bytes."""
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
