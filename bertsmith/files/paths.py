"""Paths as users give them."""

import os
import re
from collections.abc import Iterable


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


def hidden_beside(path: str, purpose: str) -> str:
    """The path of a lock or an unfinished copy that belongs to `path`."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.{purpose}")
