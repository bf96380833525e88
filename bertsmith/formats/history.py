"""Keeps `metrics.jsonl`, which has a run's metrics as one JSON object a line."""

import json
import logging
import os
from collections.abc import Mapping
from typing import Any

from bertsmith import files
from bertsmith.errors import BertsmithError

logger = logging.getLogger(__name__)

HISTORY_FILE = "metrics.jsonl"
_FORMAT_VERSION = 1
Entry = dict[str, Any]


def read_history(folder: str) -> list[Entry]:
    """Returns the entries. Whatever is damaged is left out, because a log must never cost a run."""
    path = os.path.join(folder, HISTORY_FILE)
    if not files.exists(path):
        return []
    found = []
    for line in files.read_bytes(path).splitlines(keepends=True):
        entry = _parse(line)
        # A line without its end is still being written, or was when the run was killed, so it is no damage.
        is_whole_line = line.endswith(b"\n") and line.strip()
        if entry or is_whole_line:
            found.append(entry)
    versions = [entry.get("format_version") for entry in found]
    if found and all(type(version) is int and version > _FORMAT_VERSION for version in versions):
        raise BertsmithError(f"{path} is from a newer bertsmith. Upgrade, or move it.")
    entries = [entry for entry in map(_sound_part, found) if entry]
    if entries != found:
        logger.warning(f"{path} has damaged lines or values, which are left out.")
    return entries


def _parse(line: bytes) -> Entry:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return entry if isinstance(entry, dict) else {}


def _sound_part(entry: Entry) -> Entry | None:
    """Returns the entry without its damaged values, or None if it lacks one that every entry has."""
    kept = {
        name: value
        for name, value in entry.items()
        if name == "mode" or (name.isprintable() and _is_number(value))
    }
    if kept.get("format_version") != _FORMAT_VERSION or kept.get("mode") not in ("train", "eval"):
        return None
    return kept if type(kept.get("step")) is int and "time" in kept else None


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 2**63)


def write_history(folder: str, entries: list[Entry]) -> None:
    text = "".join(f"{json.dumps(entry)}\n" for entry in entries)
    files.write_text(os.path.join(folder, HISTORY_FILE), text)


def append_history(folder: str, entries: list[Entry]) -> None:
    with files.open_local_output(os.path.join(folder, HISTORY_FILE), "ab") as file:
        for entry in entries:
            line = json.dumps({"format_version": _FORMAT_VERSION, **entry})
            file.write(f"{line}\n".encode())


def metrics_of(entry: Entry) -> dict[str, float]:
    return {name: entry[name] for name in entry if name not in ("format_version", "mode", "step", "time")}


def by_part(metrics: Mapping[str, float]) -> dict[str, dict[str, float]]:
    """Groups metrics named `PART/name` by their part of the data. The whole comes first, under ""."""
    parts: dict[str, dict[str, float]] = {"": {}}
    for full_name, value in metrics.items():
        part, _, name = full_name.rpartition("/")
        parts.setdefault(part, {})[name] = value
    return {part: own for part, own in parts.items() if own}
