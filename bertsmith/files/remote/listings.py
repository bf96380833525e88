"""Answers what is at a URL. Where a folder has thousands of files, one listing answers for all of them."""

import collections
import contextlib
import contextvars
import dataclasses
import fnmatch
import glob as local_glob
from collections.abc import Iterator

from bertsmith.files.remote.stores import Entry, Store, store_for

# A folder may be huge, so it is listed only once this many of its files have been asked about.
_QUESTIONS_BEFORE_A_LISTING = 8


@dataclasses.dataclass
class _Memory:
    listings: dict[str, dict[str, Entry]] = dataclasses.field(default_factory=dict)
    questions: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    stores: set[Store] = dataclasses.field(default_factory=set)


_memory: contextvars.ContextVar[_Memory | None] = contextvars.ContextVar("listings", default=None)


@contextlib.contextmanager
def listing_once() -> Iterator[None]:
    """Surrounds work that asks about many files and changes none. It also serves as a decorator."""
    token = _memory.set(_memory.get() or _Memory())
    try:
        yield
    finally:
        _memory.reset(token)


def entry(url: str) -> Entry | None:
    memory = _memory.get()
    store = _store(url)
    folder, _, name = url.rstrip("/").rpartition("/")
    has_folder = folder.count("/") >= 2
    if memory is None or not has_folder:
        return store.entry(url)
    memory.questions[folder] += 1
    if folder in memory.listings or memory.questions[folder] > _QUESTIONS_BEFORE_A_LISTING:
        listed = children(folder)
        if listed:  # A web server lists nothing.
            return listed.get(name)
    return store.entry(url)


def children(folder: str) -> dict[str, Entry]:
    """Returns what a folder holds, by name. That is nothing if there is no such folder."""
    folder = folder.rstrip("/")
    memory = _memory.get() or _Memory()
    if folder not in memory.listings:
        # Asked to list what is no folder, the clients would list the one above it, which may be huge.
        found = entry(folder)
        memory.listings[folder] = _store(folder).children(folder) if found and found.is_folder else {}
    return memory.listings[folder]


def all_files(url: str) -> list[str]:
    """Returns a file itself, or every file below a folder, hidden ones included."""
    found = entry(url)
    if not found or not found.is_folder:
        return [url] if found else []
    return list(_files_below(url.rstrip("/")))


def _files_below(folder: str) -> Iterator[str]:
    for name, child in sorted(children(folder).items()):
        if child.is_folder:
            yield from _files_below(f"{folder}/{name}")
        else:
            yield f"{folder}/{name}"


@listing_once()
def glob(pattern: str) -> list[str]:
    """Returns the URLs that match a pattern, by the rules that hold on a local disk."""
    scheme, _, place = pattern.rstrip("/").partition("://")
    bucket, *parts = place.split("/")
    return list(dict.fromkeys(_matches(f"{scheme}://{bucket}", parts)))


def _matches(url: str, parts: list[str]) -> Iterator[str]:
    if not parts:
        if entry(url):
            yield url
        return
    part, *later_parts = parts
    if local_glob.escape(part) == part:
        yield from _matches(f"{url}/{part}", later_parts)
        return
    if part == "**":  # It stands for any number of folders.
        yield from _matches(url, later_parts)
    for name, child in children(url).items():
        if name.startswith(".") and not part.startswith("."):
            continue
        if part == "**" and child.is_folder:
            yield from _matches(f"{url}/{name}", parts)
        elif fnmatch.fnmatchcase(name, part) and (child.is_folder or not later_parts):
            yield from _matches(f"{url}/{name}", later_parts)


def _store(url: str) -> Store:
    """Returns the URL's store. The first answer that it gives within `listing_once` is a fresh one."""
    store = store_for(url)
    memory = _memory.get()
    if memory and store not in memory.stores:
        memory.stores.add(store)
        store.forget()
    return store
