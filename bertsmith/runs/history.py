"""`metrics.jsonl`: a run's metrics, one JSON object a line."""

import json
import os
from typing import Any

from bertsmith import files
from bertsmith.errors import BertsmithError

HISTORY_FILE = "metrics.jsonl"
_FORMAT_VERSION = 1
Entry = dict[str, Any]


def read_history(folder: str) -> list[Entry]:
    """Leaves out a line that a killed run did not finish."""
    path = os.path.join(folder, HISTORY_FILE)
    entries = []
    for line in files.read_text(path).splitlines() if files.exists(path) else ():
        try:
            entries.append(json.loads(line))
        except json.JSONDecodeError:
            continue
        if not isinstance(entries[-1], dict) or entries[-1].get("format_version") != _FORMAT_VERSION:
            raise BertsmithError(f"{path} is from a newer bertsmith or another program. Upgrade, or move it.")
    return entries


def write_history(folder: str, entries: list[Entry]) -> None:
    files.write_text(os.path.join(folder, HISTORY_FILE), "".join(f"{json.dumps(e)}\n" for e in entries))


def append_history(folder: str, entries: list[Entry]) -> None:
    with files.open_binary(os.path.join(folder, HISTORY_FILE), "ab") as file:
        file.writelines(f"{json.dumps({'format_version': _FORMAT_VERSION, **e})}\n".encode() for e in entries)


def metrics_of(entry: Entry) -> dict[str, float]:
    return {name: entry[name] for name in entry if name not in ("format_version", "mode", "step", "time")}
