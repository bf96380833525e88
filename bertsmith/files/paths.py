"""Paths as users give them."""

import os
import re
from collections.abc import Iterable

from bertsmith.errors import BertsmithError
from bertsmith.files.remote import secrets, stores


def as_path(path: str | os.PathLike) -> str:
    """Returns a path as a string, with ~ expanded and a URL's secrets hidden.

    Every path that a user gives passes through here.
    """
    text = os.path.expanduser(os.fspath(path)).removeprefix("file://")
    if is_remote(text):
        text = secrets.hide(text)
        stores.note_given(text)
    return text


def as_path_list(paths: str | os.PathLike | Iterable[str | os.PathLike]) -> str:
    """Returns a comma list, given one or given a list, with `as_path` applied to each entry."""
    entries = split_list(os.path.expanduser(paths)) if isinstance(paths, str | os.PathLike) else paths
    return ",".join(map(as_path, entries))


def split_list(paths: str) -> list[str]:
    """Returns the entries of a comma list. A local name that exists is one entry, even with a comma in it."""
    if os.path.exists(paths):
        return [paths]
    return [entry.strip() for entry in paths.split(",") if entry.strip()]


def absolute(path: str) -> str:
    """Returns a path that also holds in a process with another working directory."""
    return path if is_remote(path) else os.path.join(os.getcwd(), path)


def is_remote(path: str) -> bool:
    """Returns whether a path begins with a scheme, such as s3://."""
    return re.match(r"[a-zA-Z][\w+.-]*://", path) is not None


def hidden_beside(path: str, purpose: str) -> str:
    """Returns the path of a lock or an unfinished copy that belongs to `path`."""
    folder, name = os.path.split(path)
    if is_remote(path) and not is_remote(folder):
        raise BertsmithError(f"{path} is a whole bucket. Add a name to it, such as {path}/output.")
    return os.path.join(folder, f".{name}.{purpose}")
