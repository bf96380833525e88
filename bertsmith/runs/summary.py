"""What a run's folder says about the run, read without TensorFlow."""

import contextlib
import os
import re
from collections.abc import Mapping
from typing import Any

from bertsmith import files
from bertsmith.formats import checkpoint
from bertsmith.formats.checkpoint import BEST_FOLDER
from bertsmith.formats.history import HISTORY_FILE, Entry, read_history
from bertsmith.formats.provenance import read_starts
from bertsmith.runs.stored import PLAN_FILE, read_settings

RESULTS_FILE, OUTCOME_FILE = "eval_results.txt", "outcome.json"
_MOST_SECONDS = 1e9  # In one line of the history. More is damage.


def holds_run(folder: str) -> bool:
    """Whether anything was trained or evaluated there."""
    marks = (HISTORY_FILE, PLAN_FILE, RESULTS_FILE, "checkpoint")
    return any(files.exists(os.path.join(folder, name)) for name in marks)


def holds_only_metrics(folder: str) -> bool:
    """Whether its results file is as we and the original write it."""
    path = os.path.join(folder, RESULTS_FILE)
    return files.exists(path) and bool(re.fullmatch(r"([\w./-]+ = [\w.+-]+\n)*", files.read_text(path)))


def write_eval_results(folder: str, results: Mapping[str, float]) -> None:
    write_metrics(os.path.join(folder, RESULTS_FILE), results)


def write_outcome(folder: str, outcome: Mapping[str, Any]) -> None:
    files.write_json(os.path.join(folder, OUTCOME_FILE), {"format_version": 1, **outcome})


def read_outcome(folder: str) -> dict[str, Any]:
    """How well a fine-tuned model fits its training data, and how it compares with its teacher."""
    path, holds = os.path.join(folder, OUTCOME_FILE), "the scores that it held"
    return files.read_dispensable_json(path, dict, newest_version=1, holds=holds) or {}


def write_metrics(path: str, results: Mapping[str, float]) -> None:
    lines = [f"{name} = {x:{'d' if isinstance(x, int) else '.8g'}}\n" for name, x in sorted(results.items())]
    files.write_text(path, "".join(lines))


def _read_eval_results(folder: str) -> Entry | None:
    path, results = os.path.join(folder, RESULTS_FILE), {}
    for line in files.read_text(path).splitlines() if files.exists(path) else ():
        with contextlib.suppress(ValueError):
            name, value = line.split(" = ")
            results[name] = int(value) if name == checkpoint.STEP else float(value)
    return {"mode": "eval", "step": results.pop(checkpoint.STEP, 0), **results} if results else None


def summarize_run(folder: str) -> dict[str, Any]:
    entries = read_history(folder)
    training, evaluations = ([e for e in entries if e["mode"] == mode] for mode in ("train", "eval"))
    best_steps = checkpoint.list_steps(os.path.join(folder, BEST_FOLDER))
    return {
        "settings": {name: value for name, value in read_settings(folder).items() if value is not None},
        "starts": read_starts(folder),
        "checkpoints": checkpoint.list_steps(folder),
        "seconds": sum(entry["seconds"] for entry in training if 0 < entry.get("seconds", 0) < _MOST_SECONDS),
        "training": training[-1] if training else None,
        "evaluation": evaluations[-1] if evaluations else _read_eval_results(folder),
        "epochs": [entry for entry in evaluations if "epoch" in entry],
        "best": next((entry for entry in evaluations if entry["step"] in best_steps[-1:]), None),
    }
