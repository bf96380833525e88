"""What a run's folder says about the run, read without TensorFlow."""

import os
from collections.abc import Mapping
from typing import Any

from bertsmith import files
from bertsmith.formats import checkpoint
from bertsmith.runs.history import read_history

BEST_FOLDER, _SETTINGS_FILE = "best", "run.json"
_FORMAT_VERSION = 1


def read_settings(folder: str) -> dict[str, Any]:
    path = os.path.join(folder, _SETTINGS_FILE)
    if not files.exists(path):
        return {}
    return files.read_versioned_json(path, newest_version=_FORMAT_VERSION)["settings"]


def write_settings(folder: str, settings: Mapping[str, Any]) -> None:
    content = {"format_version": _FORMAT_VERSION, "settings": dict(settings)}
    files.write_json(os.path.join(folder, _SETTINGS_FILE), content)


def write_eval_results(folder: str, results: Mapping[str, float]) -> None:
    lines = [f"{name} = {x:{'d' if isinstance(x, int) else '.8g'}}\n" for name, x in sorted(results.items())]
    files.write_text(os.path.join(folder, "eval_results.txt"), "".join(lines))


def summarize_run(folder: str) -> dict[str, Any]:
    entries = read_history(folder)
    training, evaluations = ([e for e in entries if e["mode"] == mode] for mode in ("train", "eval"))
    best_steps = checkpoint.list_steps(os.path.join(folder, BEST_FOLDER))
    return {
        "settings": read_settings(folder),
        "checkpoints": checkpoint.list_steps(folder),
        "seconds": sum(entry["seconds"] for entry in training),
        "training": training[-1] if training else None,
        "evaluation": evaluations[-1] if evaluations else None,
        "best": next((entry for entry in evaluations if entry["step"] in best_steps[-1:]), None),
    }
