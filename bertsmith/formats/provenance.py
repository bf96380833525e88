"""Keeps `starts.json`, which says how, when and on what each start of a run was made."""

import datetime
import os
import platform
from collections.abc import Collection
from typing import Any, NotRequired, TypedDict

import msgspec
import numpy as np
from rich.filesize import decimal

import bertsmith
from bertsmith import files
from bertsmith.errors import counted

STARTS_FILE = "starts.json"
_FORMAT_VERSION = 1

Changes = dict[str, tuple[Any, Any]]  # This has the old and the new value of each setting.

# A digest says nothing to a reader, so a change of one of these is described in words.
_NAMES_OF_DATA = {
    "train_data": "the training data",
    "eval_data": "the held-out data",
    "eval_sample": "the sample of the held-out data",
    "teacher_data": "the teacher or its texts",
}


class Start(TypedDict):
    step: int
    time: str
    directory: str
    versions: dict[str, Any]
    command: str
    flags: dict[str, Any]  # These were given at this start or an earlier one, and are still in force.
    plan: NotRequired[Any]  # This is a copy of `run.json`'s settings. It is checked only when it is needed.
    changes: NotRequired[Changes]
    corpus: dict[str, int]  # These are the text files behind the records, and their sizes.
    hardware: dict[str, Any]


def read_starts(folder: str) -> list[Start]:
    """Returns the starts, oldest first. There are none if the file is absent or damaged."""

    def parse(content: dict[str, Any]) -> list[Start]:
        msgspec.convert(content["starts"], list[Start])  # This only checks them, so that no key is dropped.
        return content["starts"]

    path = os.path.join(folder, STARTS_FILE)
    holds = "the run's earlier commands"
    return files.read_dispensable_json(path, parse, newest_version=_FORMAT_VERSION, holds=holds) or []


def add_start(
    folder: str,
    *,
    step: int,
    command: str,
    flags: dict[str, Any],
    plan: dict[str, Any],
    changes: Changes,
    corpus: dict[str, int],
    hardware: dict[str, str],
) -> None:
    """Appends a start. One at step 0 replaces the earlier ones, since nothing is left of their work."""
    import tensorflow as tf

    start = Start(
        step=step,
        time=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        directory=os.getcwd(),
        versions={
            "bertsmith": bertsmith.__version__,
            "TensorFlow": tf.__version__,
            "NumPy": np.__version__,
            "Python": platform.python_version(),
        },
        command=command,
        flags=flags,
        plan=plan,
        changes=changes,
        corpus=corpus,
        hardware=hardware,
    )
    earlier_starts = read_starts(folder) if step else []
    content = {"format_version": _FORMAT_VERSION, "starts": [*earlier_starts, start]}
    files.write_json(os.path.join(folder, STARTS_FILE), content)


def describe(changes: Changes) -> str:
    parts = []
    for name, (old, new) in changes.items():
        if name in _NAMES_OF_DATA:
            parts.append(f"{_NAMES_OF_DATA[name]} changed")
        else:
            parts.append(f"{name} was {_shown(old)} and is {_shown(new)}")
    return "; ".join(parts)


def _shown(value: Any) -> Any:
    return "not set" if value is None else value


def describe_versions(start: Start) -> str:
    return ", ".join(f"{name} {version}" for name, version in start["versions"].items())


def describe_hardware(start: Start) -> str:
    """Returns the devices, the processor and the memory, without the host's name."""
    return ", ".join(str(value) for name, value in start["hardware"].items() if name != "host")


def describe_files(sizes: Collection[int]) -> str:
    return f"{counted(len(sizes), 'file')}, {decimal(sum(sizes))}"


def public_facts(folder: str) -> dict[str, str]:
    """Returns what a model card says of the starts. It has no host's name.

    If `init_checkpoint` is a path it is absolute, and the export shortens it.
    """
    starts = read_starts(folder)
    if not starts:
        return {}
    facts = {
        "trained_with": "; ".join(dict.fromkeys(map(describe_versions, starts))),
        "trained_on": "; ".join(dict.fromkeys(map(describe_hardware, starts))),
    }
    first_start = starts[0]
    if first_start["step"] == 0 and first_start["flags"].get("init_checkpoint"):
        facts["init_checkpoint"] = first_start["flags"]["init_checkpoint"]
    for start in starts:
        if start.get("changes"):
            facts[f"from step {start['step']}"] = describe(start["changes"])
    corpus = {path: size for start in starts for path, size in start["corpus"].items()}
    if corpus:
        facts["corpus"] = describe_files(corpus.values())
    return facts
