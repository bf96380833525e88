"""Writes a run's results, and summarizes its folder. None of this needs TensorFlow."""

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

RESULTS_FILE = "eval_results.txt"
OUTCOME_FILE = "outcome.json"
_MOST_SECONDS = 1e9  # More than this in one line of the history is damage.


def holds_run(folder: str) -> bool:
    """Returns whether anything was trained or evaluated there."""
    marks = (HISTORY_FILE, PLAN_FILE, RESULTS_FILE, "checkpoint")
    return any(files.exists(os.path.join(folder, name)) for name in marks)


def holds_only_metrics(folder: str) -> bool:
    """Returns whether the folder's results file is as we and the original write it."""
    path = os.path.join(folder, RESULTS_FILE)
    return files.exists(path) and bool(re.fullmatch(r"([\w./-]+ = [\w.+-]+\n)*", files.read_text(path)))


def write_eval_results(folder: str, results: Mapping[str, float]) -> None:
    write_metrics(os.path.join(folder, RESULTS_FILE), results)


def write_outcome(folder: str, outcome: Mapping[str, Any]) -> None:
    files.write_json(os.path.join(folder, OUTCOME_FILE), {"format_version": 1, **outcome})


def read_outcome(folder: str) -> dict[str, Any]:
    """Returns how well a fine-tuned model fits its training data, and how it compares with its teacher."""
    path = os.path.join(folder, OUTCOME_FILE)
    return files.read_dispensable_json(path, dict, newest_version=1, holds="the scores that it held") or {}


def write_metrics(path: str, results: Mapping[str, float]) -> None:
    lines = []
    for name, value in sorted(results.items()):
        text = str(value) if isinstance(value, int) else f"{value:.8g}"
        lines.append(f"{name} = {text}\n")
    files.write_text(path, "".join(lines))


def _read_eval_results(folder: str) -> Entry | None:
    """Returns eval_results.txt as an entry of the history, for a folder that was only evaluated."""
    path = os.path.join(folder, RESULTS_FILE)
    if not files.exists(path):
        return None
    results: dict[str, float] = {}
    for line in files.read_text(path).splitlines():
        with contextlib.suppress(ValueError):
            name, value = line.split(" = ")
            results[name] = int(value) if name == checkpoint.STEP else float(value)
    if not results:
        return None
    step = results.pop(checkpoint.STEP, 0)
    return {"mode": "eval", "step": step, **results}


def summarize_run(folder: str) -> dict[str, Any]:
    """Returns what `inspect --json` prints of a run."""
    entries = read_history(folder)
    training = [entry for entry in entries if entry["mode"] == "train"]
    evaluations = [entry for entry in entries if entry["mode"] == "eval"]
    seconds = [entry.get("seconds", 0) for entry in training]
    best_step = checkpoint.last_step(os.path.join(folder, BEST_FOLDER))
    best = [entry for entry in evaluations if best_step and entry["step"] == best_step]
    return {
        "settings": {name: value for name, value in read_settings(folder).items() if value is not None},
        "starts": read_starts(folder),
        "checkpoints": checkpoint.list_steps(folder),
        "seconds": sum(each for each in seconds if 0 < each < _MOST_SECONDS),
        "training": training[-1] if training else None,
        "evaluation": evaluations[-1] if evaluations else _read_eval_results(folder),
        "epochs": [entry for entry in evaluations if "epoch" in entry],
        "best": best[0] if best else None,
    }
