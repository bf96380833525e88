"""Tries a request again after a fault that may pass, and says what any other fault means.

Every failure is an `OSError`, and only a missing file is a `FileNotFoundError`. So no caller can take an
outage for an absent or a damaged file.
"""

import contextlib
import errno
import logging
import math
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from bertsmith.files.remote.secrets import scrub

logger = logging.getLogger(__name__)
T = TypeVar("T")

PATIENCE_VARIABLE = "BERTSMITH_OUTAGE_SECONDS"
_DEFAULT_PATIENCE_SECONDS = 300
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 15
_SECONDS_BEFORE_A_WARNING = 5
# The cleaning up that follows a failure makes requests too. For this long, none of them waits again.
_SECONDS_OF_CLEANING_UP = 10

_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
_PASSING_S3_CODES = {"RequestTimeout", "NoSuchUpload", "OperationAborted"}
# The clients are optional, so their errors are known by the names of their base classes.
_NETWORK_ERRORS = {
    *("ConnectionError", "TimeoutError"),  # Python, botocore and requests have these.
    *("HTTPClientError", "IncompleteReadError", "ResponseParserError"),  # These are botocore's.
    *("ClientConnectionError", "ClientPayloadError"),  # These are aiohttp's.
    "TransportError",  # httpx and google-auth have one.
}
_CERTIFICATE_ERRORS = {"SSLError", "SSLCertVerificationError"}
_CREDENTIAL_ERRORS = {"NoCredentialsError", "PartialCredentialsError", "ProfileNotFound", "GoogleAuthError"}
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class StoreError(OSError):
    """A request has failed for good. Its `strerror` names the cause and the fix."""


class AccessRefused(StoreError):
    """The credentials are missing or wrong, or do not allow the request."""


_interrupted_at = -math.inf


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Surrounds a wait for requests. After Ctrl-C, no thread goes on waiting for an outage to end."""
    global _interrupted_at
    try:
        yield
    except KeyboardInterrupt:
        _interrupted_at = time.monotonic()
        raise


def failure(url: str, explanation: str) -> StoreError:
    return StoreError(errno.EIO, explanation, url)


class Requests:
    """Makes the requests to one kind of store. `access_fix` says where its credentials come from."""

    def __init__(self, access_fix: str) -> None:
        self._access_fix = access_fix
        self._gave_up_at = -math.inf
        self._warned_at = -math.inf

    @interruptible()
    def make(self, url: str, request: Callable[[], T]) -> T:
        """Returns the result of a request, which must be safe to repeat."""
        first_failed_at = math.inf
        pause = _FIRST_PAUSE_SECONDS
        while True:
            is_cleaning_up = self._is_cleaning_up()
            try:
                return request()
            except Exception as error:  # Each client has errors of its own.
                # The client's error is never chained to ours, because it may quote a URL's secret.
                if not _may_pass(error):
                    raise self._explained(url, error) from None
                cause = _cause(error)

            first_failed_at = min(first_failed_at, time.monotonic())
            waited = time.monotonic() - first_failed_at
            patience = _patience(url)
            if waited >= patience or is_cleaning_up:
                self._gave_up_at = time.monotonic()
                raise failure(
                    url,
                    f"the store has failed for over {patience:g} seconds ({cause}). Check its address and "
                    "the network, and run the same command again. Finished work is kept",
                )
            if waited > _SECONDS_BEFORE_A_WARNING and self._warned_at < first_failed_at:
                self._warned_at = time.monotonic()
                logger.warning(f"{url}: {cause}. Trying again for up to {patience:g} seconds.")
            # Chance keeps a cluster's workers from all coming back in the same instant.
            next_attempt_at = time.monotonic() + min(random.uniform(pause / 2, pause), patience - waited)
            while time.monotonic() < next_attempt_at and not self._is_cleaning_up():
                time.sleep(_FIRST_PAUSE_SECONDS / 2)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _is_cleaning_up(self) -> bool:
        ended_at = max(self._gave_up_at, _interrupted_at)
        is_unwinding = isinstance(sys.exception(), KeyboardInterrupt)
        return is_unwinding or time.monotonic() - ended_at < _SECONDS_OF_CLEANING_UP

    def _explained(self, url: str, error: Exception) -> OSError:
        status = _status(error)
        if isinstance(error, OSError) and not status and (error.filename or error.errno in _DISK_ERRORS):
            return error  # It is the local disk's, or one of our own.
        if _s3_code(error) == "NoSuchBucket":
            return missing_bucket(url)
        # gcsfs gives no status, but begins its message in this way.
        is_refused = status in (401, 403) or str(error).startswith("Forbidden")
        if is_refused or _class_names(error) & _CREDENTIAL_ERRORS:
            return AccessRefused(errno.EIO, f"access was refused ({_cause(error)}). {self._access_fix}", url)
        # fsspec reports any failure of a web server as a missing file, with the real one as its cause.
        has_other_cause = error.__cause__ is not None and not isinstance(error.__cause__, KeyError)
        if status == 404 or (isinstance(error, FileNotFoundError) and not has_other_cause):
            return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url)
        return failure(url, _cause(error))


def missing_bucket(url: str) -> StoreError:
    bucket = url.split("/")[2]
    return failure(url, f"there is no bucket {bucket}. Check its name and the store's address, or create it")


def _patience(url: str) -> float:
    text = os.environ.get(PATIENCE_VARIABLE) or str(_DEFAULT_PATIENCE_SECONDS)
    if not text.replace(".", "", 1).isdecimal():
        raise failure(url, f"a request has failed, and {PATIENCE_VARIABLE}={text} is no number. Correct it")
    return float(text)


def _may_pass(error: Exception) -> bool:
    status = _status(error)
    if status and status >= 300:
        return status in _PASSING_STATUSES or _s3_code(error) in _PASSING_S3_CODES
    names = _class_names(error)
    return bool(names & _NETWORK_ERRORS) and not names & _CERTIFICATE_ERRORS


def _cause(error: Exception) -> str:
    """Returns a few words on what went wrong."""
    status = _status(error)
    if status and status >= 300:
        code = _s3_code(error)
        return f"HTTP {status}, {code}" if code and code != str(status) else f"HTTP {status}"
    *_, root = _causes(error)
    first_line = scrub(str(root)).strip().partition("\n")[0].rstrip(".")
    return first_line or type(root).__name__


def _causes(error: BaseException | None) -> Iterator[Any]:
    while error is not None:
        yield error
        error = error.__cause__


def _class_names(error: Exception) -> set[str]:
    return {base.__name__ for each in _causes(error) for base in type(each).__mro__}


def _status(error: Exception) -> int | None:
    """Returns the HTTP status of the reply that caused an error, if there was a reply."""
    for each in _causes(error):
        response = getattr(each, "response", None)
        if isinstance(response, dict):  # This is botocore's form.
            return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        if response is not None:  # This is httpx's.
            return getattr(response, "status_code", None)
        # Other errors have such attributes too, with other meanings.
        attribute = {"ClientResponseError": "status", "HttpError": "code"}.get(type(each).__name__)
        if attribute:  # These are aiohttp's and gcsfs's.
            return getattr(each, attribute)
    return None


def _s3_code(error: Exception) -> str | None:
    for each in _causes(error):
        response = getattr(each, "response", None)
        if isinstance(response, dict):
            return response.get("Error", {}).get("Code")
    return None
