"""`metrics.jsonl`: a run's metrics, one JSON object a line."""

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
    """Leaves out whatever is damaged, because a log must never cost a run."""
    if not files.exists(path := os.path.join(folder, HISTORY_FILE)):
        return []
    with files.open_binary(path) as file:
        lines = file.read().splitlines(keepends=True)
    # A line without its end is still being written, or was when the run was killed.
    found = [entry for line in lines if (entry := _parse(line)) or (line.endswith(b"\n") and line.strip())]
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
    def is_number(value: Any) -> bool:
        return type(value) is float or (type(value) is int and abs(value) < 2**63)

    kept = {name: x for name, x in entry.items() if name == "mode" or (name.isprintable() and is_number(x))}
    is_ours = kept.get("format_version") == _FORMAT_VERSION and kept.get("mode") in ("train", "eval")
    return kept if is_ours and type(kept.get("step")) is int and "time" in kept else None


def write_history(folder: str, entries: list[Entry]) -> None:
    files.write_text(os.path.join(folder, HISTORY_FILE), "".join(f"{json.dumps(e)}\n" for e in entries))


def append_history(folder: str, entries: list[Entry]) -> None:
    with files.open_binary(os.path.join(folder, HISTORY_FILE), "ab") as file:
        file.writelines(f"{json.dumps({'format_version': _FORMAT_VERSION, **e})}\n".encode() for e in entries)


def metrics_of(entry: Entry) -> dict[str, float]:
    return {name: entry[name] for name in entry if name not in ("format_version", "mode", "step", "time")}


def by_part(metrics: Mapping[str, float]) -> dict[str, dict[str, float]]:
    """A metric named `PART/name` is that of a part of the data. Those of the whole come first, under ""."""
    parts: dict[str, dict[str, float]] = {"": {}}
    for full_name, value in metrics.items():
        part, _, name = full_name.rpartition("/")
        parts.setdefault(part, {})[name] = value
    return {part: own for part, own in parts.items() if own}
