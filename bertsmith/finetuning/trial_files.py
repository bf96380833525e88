"""The two files that a finished trial of `compare` leaves beside its run.

They hold its result, and its score on each example.
"""

import dataclasses
import os

import msgspec
import numpy as np

from bertsmith import files

FORMAT_VERSION = 1
_RESULT_FILE = "result.json"
_BY_EXAMPLE_FILE = "by_example.json"


@dataclasses.dataclass(frozen=True)
class Trial:
    """One run's metrics at its best epoch. A run that diverged has none."""

    learning_rate: float
    random_seed: int
    epoch: float | None = None
    eval: dict[str, float] | None = None
    test: dict[str, float] | None = None


def write_trial(folder: str, trial: Trial, examples: int | None) -> None:
    """Marks the trial as finished. `examples` is the number of its scores by example, if it has any."""
    content = {"format_version": FORMAT_VERSION, **dataclasses.asdict(trial), "examples": examples}
    files.write_json(os.path.join(folder, _RESULT_FILE), content)


def write_scores(folder: str, scores: np.ndarray) -> None:
    content = {"format_version": FORMAT_VERSION, "scores": scores.round(6).tolist()}
    files.write_json(os.path.join(folder, _BY_EXAMPLE_FILE), content)


def read_trial(folder: str, metric: str) -> Trial | None:
    """Returns the finished trial in a folder. It is None if the trial must be made, or made again."""

    def parse(content: dict) -> tuple[Trial, int | None]:
        trial = msgspec.convert(
            {field.name: content[field.name] for field in dataclasses.fields(Trial)}, Trial
        )
        for metrics in (trial.eval, trial.test):
            if metrics is not None and metric not in metrics:
                raise KeyError(metric)
        return trial, content.get("examples")

    path = os.path.join(folder, _RESULT_FILE)
    parsed = files.read_dispensable_json(
        path, parse, newest_version=FORMAT_VERSION, holds="that run's scores"
    )
    if not parsed:
        return None
    trial, examples = parsed
    if examples is None and not files.exists(os.path.join(folder, _BY_EXAMPLE_FILE)):
        return trial  # It diverged, or it is from a release that kept no scores by example.
    return trial if read_scores(folder, examples) is not None else None


def read_scores(folder: str, examples: int | None = None) -> np.ndarray | None:
    """Returns the scores by example. They are None if their file is absent or damaged."""

    def parse(content: dict) -> np.ndarray:
        scores = np.array(msgspec.convert(content["scores"], list[float]))
        if examples not in (None, len(scores)):
            raise ValueError("Some scores are missing.")
        return scores

    path = os.path.join(folder, _BY_EXAMPLE_FILE)
    return files.read_dispensable_json(path, parse, newest_version=FORMAT_VERSION, holds="that run's scores")


def forget_trial(folder: str) -> None:
    for name in (_RESULT_FILE, _BY_EXAMPLE_FILE):
        files.remove(os.path.join(folder, name))
