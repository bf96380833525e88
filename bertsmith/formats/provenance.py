"""`starts.json`: how, when and on what each start of a run was made."""

import datetime
import os
import platform
from collections.abc import Collection
from typing import Any

import numpy as np
from rich.filesize import decimal

import bertsmith
from bertsmith import files
from bertsmith.errors import counted

STARTS_FILE, _FORMAT_VERSION = "starts.json", 1
_FIELDS = {"step": int, "time": str, "command": str, "directory": str} | dict.fromkeys(
    ("flags", "corpus", "versions", "hardware"), dict
)
Start = dict[str, Any]
Changes = dict[str, tuple[Any, Any]]  # Each setting's old and new value.
_DATA = {
    "train_data": "the training data",
    "eval_data": "the held-out data",
    "eval_sample": "the sample of the held-out data",
    "teacher_data": "the teacher or its texts",
}


def read_starts(folder: str) -> list[Start]:
    """Oldest first. Empty if the file is absent or damaged."""
    path, holds = os.path.join(folder, STARTS_FILE), "the run's earlier commands"
    return files.read_dispensable_json(path, _parse, newest_version=_FORMAT_VERSION, holds=holds) or []


def _parse(content: Any) -> list[Start]:
    if not all(map(_is_sound, starts := list(content["starts"]))):
        raise TypeError
    return starts


def _is_sound(start: Start) -> bool:
    has_fields = all(isinstance(start[name], kind) for name, kind in _FIELDS.items())
    has_changes = all(len(pair) == 2 for pair in dict(start.get("changes", {})).values())
    return has_fields and has_changes and all(type(size) is int for size in start["corpus"].values())


def add_start(folder: str, *, step: int, **fields: Any) -> None:
    import tensorflow as tf

    start = {
        "step": step,
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "directory": os.getcwd(),
        "versions": {
            "bertsmith": bertsmith.__version__,
            "TensorFlow": tf.__version__,
            "NumPy": np.__version__,
            "Python": platform.python_version(),
        },
    }
    starts = [*(read_starts(folder) if step else ()), start | fields]
    files.write_json(os.path.join(folder, STARTS_FILE), {"format_version": _FORMAT_VERSION, "starts": starts})


def describe(changes: Changes) -> str:
    def shown(value: Any) -> Any:
        return "not set" if value is None else value

    return "; ".join(
        f"{_DATA[name]} changed" if name in _DATA else f"{name} was {shown(old)} and is {shown(new)}"
        for name, (old, new) in changes.items()
    )


def describe_versions(start: Start) -> str:
    return ", ".join(f"{name} {version}" for name, version in start["versions"].items())


def describe_hardware(start: Start) -> str:
    """Without the host's name."""
    return ", ".join(str(value) for name, value in start["hardware"].items() if name != "host")


def describe_files(sizes: Collection[int]) -> str:
    return f"{counted(len(sizes), 'file')}, {decimal(sum(sizes))}"


def public_facts(folder: str) -> dict[str, str]:
    """For a model card, so without host names. `init_checkpoint` is absolute if it is a path."""
    if not (starts := read_starts(folder)):
        return {}
    facts = {
        "trained_with": "; ".join(dict.fromkeys(map(describe_versions, starts))),
        "trained_on": "; ".join(dict.fromkeys(map(describe_hardware, starts))),
    }
    if began_from := starts[0]["step"] == 0 and starts[0]["flags"].get("init_checkpoint"):
        facts["init_checkpoint"] = began_from
    facts |= {
        f"from step {start['step']}": describe(start["changes"]) for start in starts if start.get("changes")
    }
    corpus = {path: size for start in starts for path, size in start["corpus"].items()}
    return facts | ({"corpus": describe_files(corpus.values())} if corpus else {})
