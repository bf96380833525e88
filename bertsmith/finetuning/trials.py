"""One model's runs in a comparison. A finished run leaves its scores, and the best one its weights."""

import contextlib
import dataclasses
import hashlib
import os
import re
from typing import Any

import numpy as np

from bertsmith import files
from bertsmith.errors import BertsmithError, Diverged
from bertsmith.estimator.inference import local_function
from bertsmith.finetuning.examples import Examples
from bertsmith.finetuning.inputs import Inputs
from bertsmith.finetuning.options import CompareOptions, EvaluateOptions, FinetuneOptions
from bertsmith.finetuning.plan import usual_rate, usual_steps
from bertsmith.finetuning.predict import task_of
from bertsmith.finetuning.run import finetune
from bertsmith.finetuning.subprocesses import run_in_subprocess
from bertsmith.finetuning.task import Evaluation
from bertsmith.formats import checkpoint
from bertsmith.formats.checkpoint import BEST_FOLDER
from bertsmith.formats.history import metrics_of
from bertsmith.formats.sources import open_model
from bertsmith.progress import Progress, no_progress
from bertsmith.runs.summary import summarize_run

FORMAT_VERSION = 1
_RESULT_FILE, _BY_EXAMPLE_FILE = "result.json", "by_example.json"
_RATE_FACTORS = (0.5, 1, 2)


@dataclasses.dataclass(frozen=True)
class Trial:
    """One run's metrics at its best epoch. A run that diverged has none."""

    learning_rate: float
    random_seed: int
    epoch: float | None = None
    eval: dict[str, float] | None = None
    test: dict[str, float] | None = None


class Candidate:
    """Making one checks the model and all three files. Its folder is named after its weights."""

    def __init__(self, options: CompareOptions, name: str) -> None:
        self._options, self.name = options, name
        inputs = Inputs(options, open_model(name, options.bert_config_file))
        if options.test_file:
            Examples.read(inputs.task, options.test_file, "evaluate")
        digest = hashlib.sha256(f"{inputs.assets.config} {inputs.assets.casing} {inputs.training}".encode())
        for _, weight in sorted((inputs.inherited_weights() | inputs.new_head(options.random_seed)).items()):
            digest.update(weight.tobytes())
        label = re.sub(r"[^\w.-]", "_", os.path.basename(name.rstrip("/")))[:60].lstrip(".")
        self.folder = os.path.join(options.output_dir, f"{label}-{digest.hexdigest()[:8]}")
        self.metric, self.steps = inputs.task.MAIN_METRIC, usual_steps(options, inputs)
        self.rates = options.rates or [
            float(f"{usual_rate(options, inputs) * by:.2g}") for by in _RATE_FACTORS
        ]
        self.trials: list[Trial] = []

    def has_run(self, rate: float, seed: int) -> bool:
        return files.exists(os.path.join(self._folder(rate, seed), _RESULT_FILE))

    def run(self, rate: float, seed: int, progress: Progress, minutes_left: float | None) -> Trial:
        """Trains, or goes on training, unless the result is there already."""
        folder = self._folder(rate, seed)
        if not self.has_run(rate, seed):
            changes: dict[str, Any] = {
                "init_checkpoint": self.name,
                "output_dir": folder,
                "keep_checkpoint_max": 1,
            }
            changes |= {"learning_rate": rate, "random_seed": seed, "max_run_minutes": minutes_left}
            run_in_subprocess(make_trial, progress, flags=self._options.given, changes=changes)
        self.trials.append(trial := _read_trial(os.path.join(folder, _RESULT_FILE)))
        self.keep_best_weights()
        return trial

    def keep_best_weights(self) -> str | None:
        """Removes all finished runs' checkpoints, but for the best one's best. Returns where that is."""
        paths = (os.path.join(self.folder, name, _RESULT_FILE) for name in files.list_dir(self.folder))
        finished = {os.path.dirname(path): _read_trial(path) for path in paths if files.exists(path)}
        scores = {folder: trial.eval[self.metric] for folder, trial in finished.items() if trial.eval}
        kept = [folder for folder in scores if files.exists(os.path.join(folder, BEST_FOLDER))]
        best = max(kept, key=scores.__getitem__, default=None)
        for folder in finished:
            checkpoint.remove_all(folder)
            if folder != best:
                files.remove(os.path.join(folder, BEST_FOLDER))
        return best and os.path.join(best, BEST_FOLDER)

    def _folder(self, rate: float, seed: int) -> str:
        return os.path.join(self.folder, f"rate-{rate:g}-seed-{seed}")

    def by_example(self, trials: list[Trial]) -> np.ndarray:
        """[runs, examples]. Earlier releases did not keep these, so the best run's then stand for all."""
        folders = [self._folder(trial.learning_rate, trial.random_seed) for trial in trials]
        paths = [path for each in folders if files.exists(path := os.path.join(each, _BY_EXAMPLE_FILE))]
        if not paths:
            if not (best := self.keep_best_weights()):
                raise BertsmithError(
                    f"{self.folder} has lost its best model. Delete it, and it is made again."
                )
            paths = [os.path.join(os.path.dirname(best), _BY_EXAMPLE_FILE)]
            if not files.exists(paths[0]):
                run_in_subprocess(
                    score_best, no_progress, flags=self._options.given, folder=os.path.dirname(best)
                )
        return np.array([files.read_versioned_json(path, newest_version=1)["scores"] for path in paths])


def make_trial(progress: Progress, flags: dict[str, Any], changes: dict[str, Any]) -> None:
    options, folder = CompareOptions(**flags), changes["output_dir"]
    trial = Trial(changes["learning_rate"], changes["random_seed"])
    with contextlib.suppress(Diverged):
        finetune(options.shared_with(FinetuneOptions, **changes), progress=progress)
        logged, scored = metrics_of(summarize_run(folder)["best"] or {}), score_best(progress, flags, folder)
        epoch = logged.pop("epoch", None)
        if not options.test_file:
            logged = scored.metrics
        elif not logged.keys() >= scored.metrics.keys():  # The log is damaged.
            logged = _scored(options, folder, options.eval_file).metrics
        test = scored.metrics if options.test_file else None
        trial = dataclasses.replace(trial, epoch=epoch, eval=logged, test=test)
    content = {"format_version": FORMAT_VERSION, **dataclasses.asdict(trial)}
    files.write_json(os.path.join(folder, _RESULT_FILE), content)


def score_best(progress: Progress, flags: dict[str, Any], folder: str) -> Evaluation:
    """On the examples that the comparison is of."""
    options = CompareOptions(**flags)
    scored = _scored(options, folder, options.test_file or options.eval_file)
    content = {"format_version": 1, "scores": scored.by_example.round(6).tolist()}
    files.write_json(os.path.join(folder, _BY_EXAMPLE_FILE), content)
    return scored


def _scored(options: CompareOptions, folder: str, path: str | None) -> Evaluation:
    """Without a path, on the held-out share of the training file."""
    best, nothing = os.path.join(folder, BEST_FOLDER), dict.fromkeys(("bert_config_file", "vocab_file"))
    asked = options.shared_with(
        EvaluateOptions, checkpoint=best, eval_file=path or options.train_file, **nothing
    )
    model = asked.load_model()
    data = Examples.read(task_of(model, asked), asked.eval_file, "evaluate" if path else "train")
    data = data if path else data.split(options.eval_share or 0)[1]
    return data.score(
        local_function(data.task.outputs, model.variables), options.eval_batch_size, no_progress
    )


def _read_trial(path: str) -> Trial:
    content = files.read_versioned_json(path, newest_version=FORMAT_VERSION)
    try:
        return Trial(*(content[field.name] for field in dataclasses.fields(Trial)))
    except KeyError as missing:
        raise BertsmithError(
            f"{path} lacks {missing}. Delete its folder, and that run is made again."
        ) from None
