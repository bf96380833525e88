"""Reads small files at once, such as vocabularies and JSON, and hashes files of any size."""

import codecs
import hashlib
import json
import logging
from collections.abc import Callable
from typing import Any, TypeVar

from bertsmith.errors import BertsmithError
from bertsmith.files.paths import is_remote
from bertsmith.files.remote.stores import store_for
from bertsmith.files.storage import exists, open_binary

logger = logging.getLogger(__name__)
T = TypeVar("T")


def sha256(path: str) -> str:
    digest = hashlib.sha256()
    with open_binary(path) as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def read_bytes(path: str) -> bytes:
    if is_remote(path):  # One request gets one version, even of a file that is being replaced.
        return store_for(path).read(path)
    with open_binary(path) as file:
        return file.read()


def read_text(path: str) -> str:
    """Reads a small file in UTF-8, or in UTF-16 with a byte order mark. Line ends stay as they are."""
    data = read_bytes(path)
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
    """Reads a JSON file in a format of our own, and refuses one from a newer release."""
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
    """Reads a file of our own that a run can go on without. Returns None if it is absent or damaged.

    `holds` says what the file holds, for the warning. A file from a newer release is still refused.
    """
    if not exists(path):
        return None
    try:
        content = read_json(path)
        is_newer = content["format_version"] > newest_version  # This is false for a NaN.
        if not is_newer:
            return parse(content)
    except (KeyError, TypeError, ValueError):
        logger.warning(f"{path} is damaged, so {holds} are not known.")
        return None
    raise BertsmithError(f"{path} is from a newer bertsmith. Upgrade, or move it.")
