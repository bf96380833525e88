"""Looks into a model's folder, in which most files are optional and other programs may have written any."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, Protocol

from bertsmith import files
from bertsmith.errors import BertsmithError

# Python raises these when a JSON value is not of the expected kind. `tokenizers` raises plain Exception.
_ERRORS_OF_BAD_VALUES = (Exception, AttributeError, KeyError, TypeError, ValueError, OverflowError)


class Fetch(Protocol):
    """Returns whether a model has a file, and sees to it that the file is in the model's folder.

    For a model on the hub that means a download. If the hub cannot be asked about a file that is `needed`,
    that is an error.
    """

    def __call__(self, name: str, *, needed: bool = True) -> bool: ...


def fetch_from(folder: str) -> Fetch:
    """Returns the `Fetch` of a model whose files are all in its folder already."""

    def fetch(name: str, *, needed: bool = True) -> bool:
        return has_file(folder, name)

    return fetch


def has_file(folder: str, name: str) -> bool:
    return files.exists(os.path.join(folder, name))


def find_file(folder: str, name: str) -> str | None:
    """Returns the path of a file in the folder, or None if it is not there."""
    return os.path.join(folder, name) if has_file(folder, name) else None


def read_object(folder: str, name: str) -> dict[str, Any]:
    """Returns the object in a JSON file, or an empty one if the file is not there."""
    path = find_file(folder, name)
    if path is None:
        return {}
    content = files.read_json(path)
    if not isinstance(content, dict):
        raise BertsmithError(f"{path} must hold a JSON object. Restore the file.")
    return content


def read_object_if_sound(folder: str, name: str) -> dict[str, Any]:
    """Returns the object in a JSON file, or an empty one if the file is absent or damaged."""
    try:
        return read_object(folder, name)
    except BertsmithError:
        return {}


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    """Names the files in the error, if a value in them is not one that transformers writes."""
    try:
        yield
    except Exception as error:
        # The type must match exactly, so that our own errors and those of the disk pass as they are.
        if type(error) not in _ERRORS_OF_BAD_VALUES:
            raise
        raise BertsmithError(
            f"{what} is not as transformers writes it ({error!r}). Save the model again with save_pretrained."
        ) from error
