"""The kinds of URL that are accepted, and the few requests that bertsmith makes of each.

fsspec's `exists`, `find` and `glob` pass over errors, so an outage would look like an empty folder. They are
never called. Nor is its `open` for writing, since a write that fails there is still committed on closing.
"""

import contextlib
import datetime
import functools
import os
import shutil
import tempfile
import time
import urllib.parse
from collections.abc import Callable
from typing import IO, Any, NamedTuple, TypeVar

from bertsmith.errors import BertsmithError, import_extra
from bertsmith.files.remote import faults, secrets

T = TypeVar("T")
# A guard is called before each attempt at a change, and raises if the change is no longer allowed.
Guard = Callable[[], None]

# The clients call an object's version by these names.
_VERSION_KEYS = ("ETag", "generation", "blob_id", "Last-Modified", "created")


class Entry(NamedTuple):
    """What is at a URL. A folder exists only while it holds something."""

    is_folder: bool
    size: int
    version: str  # It changes whenever the bytes do.


def _no_guard() -> None:
    pass


class Store:
    """An object store. Each write appears whole or not at all."""

    ACCESS_FIX = "Check the credentials"
    IS_WRITABLE = True

    def __init__(self) -> None:
        self._client = self._connect()
        self._requests = faults.Requests(self.ACCESS_FIX)

    def _connect(self) -> Any:
        raise NotImplementedError

    def _address(self, url: str) -> str:
        """Returns what the client calls the file."""
        if secrets.has_placeholder(url):
            raise ValueError(f"credentials do not go into such a URL. {self.ACCESS_FIX}")
        return url.rstrip("/")

    def _request(self, url: str, request: Callable[[str], T]) -> T:
        return self._requests.make(url, lambda: request(self._address(url)))

    def forget(self) -> None:
        """Makes the next answers fresh ones."""

    def entry(self, url: str) -> Entry | None:
        try:
            return _entry(self._request(url, self._client.info))
        except FileNotFoundError:
            return None

    def children(self, folder: str) -> dict[str, Entry]:
        """Returns what a folder holds, by name."""
        try:
            listed = self._request(folder, lambda address: self._client.ls(address, detail=True))
        except FileNotFoundError:
            return {}
        # Consoles mark a folder with an empty object of its own name, which is then listed with the rest.
        own_name = self._client._strip_protocol(folder).rstrip("/")
        names = (each["name"].rstrip("/") for each in listed)
        return {
            name.rpartition("/")[2]: _entry(each)
            for name, each in zip(names, listed, strict=True)
            if name != own_name
        }

    def read(self, url: str) -> bytes:
        return self._request(url, self._client.cat_file)

    def read_range(self, url: str, start: int, stop: int) -> bytes:
        return self._request(url, lambda address: self._client.cat_file(address, start=start, end=stop))

    def write(self, url: str, data: bytes, guard: Guard = _no_guard) -> None:
        self._create(url, guard, lambda address: self._client.pipe_file(address, data))

    def upload(self, local_path: str, url: str, guard: Guard) -> None:
        self._create(url, guard, lambda address: self._client.put_file(local_path, address))

    def copy(self, source: str, target: str, guard: Guard) -> None:
        self._change(source, guard, lambda address: self._client.cp_file(address, self._address(target)))

    def delete(self, url: str, guard: Guard = _no_guard) -> None:
        # An attempt whose reply was lost may have deleted it already.
        with contextlib.suppress(FileNotFoundError):
            self._change(url, guard, self._client.rm_file)

    def _create(self, url: str, guard: Guard, request: Callable[[str], object]) -> None:
        try:
            self._change(url, guard, request)
        except FileNotFoundError as error:
            if error.filename == url:  # A store has no folders, so only its bucket can be missing.
                raise faults.missing_bucket(url) from None
            raise

    def _change(self, url: str, guard: Guard, request: Callable[[str], object]) -> None:
        def guarded(address: str) -> None:
            guard()
            request(address)

        self._request(url, guarded)


class _S3(Store):
    ACCESS_FIX = (
        "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, and what they are allowed. "
        "A store other than Amazon's needs AWS_ENDPOINT_URL, and a public bucket FSSPEC_S3_ANON=true"
    )

    def _connect(self) -> Any:
        s3fs = import_extra("s3fs", extra="s3", purpose="An s3:// URL")
        # An upload holds this many parts of 50 MB in memory.
        client = s3fs.S3FileSystem(max_concurrency=4, use_listings_cache=False, skip_instance_cache=True)
        client.retries = 1  # Its retries would multiply with those of botocore below it and ours above it.
        return client


class _GoogleCloud(Store):
    ACCESS_FIX = (
        "Set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`, and check what "
        "that account is allowed"
    )

    def _connect(self) -> Any:
        gcsfs = import_extra("gcsfs", extra="gs", purpose="A gs:// URL")
        return gcsfs.GCSFileSystem(use_listings_cache=False, skip_instance_cache=True)


class _Memory(Store):
    """A store in this process's memory, for trying things out."""

    def _connect(self) -> Any:
        import fsspec

        return fsspec.filesystem("memory")

    def upload(self, local_path: str, url: str, guard: Guard) -> None:
        with open(local_path, "rb") as file:  # The client's own upload would show a file that is not whole.
            self.write(url, file.read(), guard)


class _Hub(Store):
    ACCESS_FIX = (
        "Check the name. For a private or gated one, accept its terms on the hub, and run `hf auth login` "
        "or set HF_TOKEN"
    )
    IS_WRITABLE = False
    # The hub allows only some hundred requests for listings in five minutes, so the client keeps them.
    _SECONDS_OF_A_LISTING = 60

    def _connect(self) -> Any:
        import huggingface_hub

        self._forgot_at = time.monotonic()
        return huggingface_hub.HfFileSystem(skip_instance_cache=True)

    def forget(self) -> None:
        self._client = self._connect()

    def entry(self, url: str) -> Entry | None:
        if time.monotonic() - self._forgot_at > self._SECONDS_OF_A_LISTING:
            self.forget()
        return super().entry(url)

    def read_range(self, url: str, start: int, stop: int) -> bytes:
        return self._request(
            url, lambda address: self._client.cat_file(address, start, stop, cache_type="none")
        )


class _Web(Store):
    """Single files on a web server. It has no folders, and so no globs."""

    ACCESS_FIX = "Check the URL, and that its password or signature is still valid"
    IS_WRITABLE = False

    def _connect(self) -> Any:
        aiohttp = import_extra("aiohttp", extra="https", purpose="An https:// URL")
        from fsspec.implementations.http import HTTPFileSystem

        timeout = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=60)
        return HTTPFileSystem(
            client_kwargs={"trust_env": True, "timeout": timeout},  # The environment may name a proxy.
            headers={"Accept-Encoding": "identity"},  # Otherwise a range would count compressed bytes.
            encoded=True,  # A signature holds only for the very characters that were signed.
            skip_instance_cache=True,
        )

    def _address(self, url: str) -> str:
        return urllib.parse.quote(secrets.reveal(url), safe="%/:=&?~#+!$,;'@()*[]")

    def children(self, folder: str) -> dict[str, Entry]:
        return {}

    def entry(self, url: str) -> Entry | None:
        try:
            details = self._request(url, self._client.info)
        except FileNotFoundError:
            return None
        except faults.AccessRefused:
            # A bucket that is served on the web refuses a name that it lacks, such as an optional file's.
            if url in _given_urls or url in _web_files:
                raise
            return None
        entry = _entry(details)
        if url not in _web_files or _web_files[url].entry != entry:
            has_ranges = details["size"] is not None and self._serves_ranges(url, entry.size)
            _web_files[url] = _WebFile(entry, None if has_ranges else self._download(url))
        copy = _web_files[url].copy
        return entry._replace(size=os.fstat(copy.fileno()).st_size) if copy else entry

    def read_range(self, url: str, start: int, stop: int) -> bytes:
        copy = _web_files[url].copy
        return os.pread(copy.fileno(), stop - start, start) if copy else super().read_range(url, start, stop)

    def _serves_ranges(self, url: str, size: int) -> bool:
        def read_last_byte(address: str) -> bool:
            with self._client.open(address, size=size, cache_type="none") as file:
                file.seek(size - 1)
                try:
                    file.read(1)
                except ValueError:  # The client has seen that the whole file is coming, and has hung up.
                    return False
            return True

        return size < 2 or self._request(url, read_last_byte)

    def _download(self, url: str) -> IO[bytes]:
        """Returns a nameless local copy, which is gone when the process ends in any way."""

        def download(address: str) -> IO[bytes]:
            copy = tempfile.TemporaryFile()  # noqa: SIM115
            with self._client.open(address, block_size=0) as source:
                shutil.copyfileobj(source, copy, 1 << 20)
            copy.flush()
            return copy

        return self._request(url, download)


class _WebFile(NamedTuple):
    entry: Entry
    copy: IO[bytes] | None  # A server that cannot send a part of a file is asked for the whole, once.


_web_files: dict[str, _WebFile] = {}  # Forked workers share these copies.
_given_urls: set[str] = set()
_STORES: dict[str, type[Store]] = {
    "s3": _S3,
    "gs": _GoogleCloud,
    "hf": _Hub,
    "https": _Web,
    "http": _Web,
    "memory": _Memory,
}


def note_given(url: str) -> None:
    """Tells a URL that the user gave from those that are only looked for beside it."""
    _given_urls.add(url)


def is_of_a_store(url: str) -> bool:
    return _scheme(url) in _STORES


def store_for(url: str) -> Store:
    return _connected(_scheme(url), os.getpid())


def store_to_write(url: str) -> Store:
    if not _store_class(_scheme(url)).IS_WRITABLE:
        raise BertsmithError(f"{url} can only be read. Write to a folder, or to s3:// or gs://.")
    return store_for(url)


def _scheme(url: str) -> str:
    return url.partition("://")[0]


def _store_class(scheme: str) -> type[Store]:
    if scheme not in _STORES:
        raise BertsmithError(
            f"{scheme}:// is not a kind of URL that bertsmith knows. Use s3://, gs://, hf:// or https://, or "
            "copy the files to a folder."
        )
    return _STORES[scheme]


@functools.cache
def _connected(scheme: str, process_id: int) -> Store:
    """Returns this process's client. A client's event loop and connections do not survive a fork."""
    return _store_class(scheme)()


def _entry(details: dict[str, Any]) -> Entry:
    version = next((details[key] for key in _VERSION_KEYS if details.get(key)), "")
    if isinstance(version, datetime.datetime):  # The store in memory lists this as a number.
        version = version.timestamp()
    return Entry(details["type"] == "directory", details["size"] or 0, str(version).strip('"'))
