"""One model's trials in a comparison. Each is an ordinary run of `finetune`, in a folder of its own.

A finished trial keeps its scores, and only the best one keeps its weights.
"""

import dataclasses
import hashlib
import json
import os
import re
from typing import Any

import numpy as np

from bertsmith import files
from bertsmith.errors import BertsmithError, Diverged
from bertsmith.estimator.inference import local_function
from bertsmith.finetuning.examples import Examples
from bertsmith.finetuning.held_out import (
    NO_FINGERPRINTS,
    Fingerprints,
    HeldOut,
    fingerprints_of,
    read_trained_texts,
    require_some_unseen,
    split,
)
from bertsmith.finetuning.inputs import FinetuneInputs
from bertsmith.finetuning.options import CompareOptions
from bertsmith.finetuning.predict import task_of
from bertsmith.finetuning.run import finetune, plan_finetuning
from bertsmith.finetuning.settings import FinetunePlan, FinetuneSettings
from bertsmith.finetuning.subprocesses import run_in_subprocess
from bertsmith.finetuning.task import Evaluation, Task
from bertsmith.finetuning.trial_files import (
    Trial,
    forget_trial,
    read_scores,
    read_trial,
    write_scores,
    write_trial,
)
from bertsmith.finetuning.unseen import is_about_seen_examples
from bertsmith.formats import checkpoint, upgrades
from bertsmith.formats.assets import Assets
from bertsmith.formats.checkpoint import BEST_FOLDER
from bertsmith.formats.history import metrics_of
from bertsmith.progress import Progress, no_progress, quietly
from bertsmith.readers.data_file import DataFile
from bertsmith.runs.stored import StoredRun, read_plan
from bertsmith.runs.summary import summarize_run

_RATE_FACTORS = (0.5, 1, 2)
_LONGEST_LABEL = 60


class Candidate:
    """A model that is compared. Making one checks the model and all three files, and trains nothing."""

    def __init__(self, options: CompareOptions, name: str) -> None:
        self.name = name
        self._options = options
        # This is the plan that `finetune` would follow by default. A trial's differs only in rate and seed.
        self.plan, inputs = plan_finetuning(options.for_finetune(name, options.output_dir), StoredRun())
        if options.test_file:
            test = Examples.read(inputs.task, options.test_file, "evaluate")
            require_some_unseen(test, _in_train_file(options, inputs.task), "--test_file")
        self.folder = _find_folder(options.output_dir, name, self.plan, inputs)
        self.metric = inputs.task.MAIN_METRIC
        default_rate = self.plan.schedule.learning_rate
        self.rates = options.rates or [float(f"{default_rate * factor:.2g}") for factor in _RATE_FACTORS]
        self.trials: list[Trial] = []

    def has_run(self, rate: float, seed: int) -> bool:
        with quietly("files"):  # `run` reports a damaged file.
            return read_trial(self._trial_folder(rate, seed), self.metric) is not None

    def run(self, rate: float, seed: int, progress: Progress, minutes_left: float | None) -> Trial:
        """Trains a trial or goes on with it, unless its result is there already. Returns that result."""
        folder = self._trial_folder(rate, seed)
        trial = read_trial(folder, self.metric)
        if not trial:
            forget_trial(folder)
            flags = self._options.as_flags() | {"max_run_minutes": minutes_left}
            run_in_subprocess(
                make_trial, progress, flags=flags, model=self.name, folder=folder, rate=rate, seed=seed
            )
            trial = read_trial(folder, self.metric)
        assert trial
        self.trials.append(trial)
        self.keep_best_weights()
        return trial

    def keep_best_weights(self) -> str | None:
        """Removes the weights of all finished trials but the best. Returns where the best ones are."""
        folders = [os.path.join(self.folder, name) for name in files.list_dir(self.folder)]
        with quietly("files"):
            trials = {folder: read_trial(folder, self.metric) for folder in filter(files.is_dir, folders)}
        scores = {
            folder: trial.eval[self.metric]
            for folder, trial in trials.items()
            if trial and trial.eval and files.exists(os.path.join(folder, BEST_FOLDER))
        }
        best = max(scores, key=scores.__getitem__, default=None)
        for folder, trial in trials.items():
            if trial:
                checkpoint.remove_all(folder)
                if folder != best:
                    files.remove(os.path.join(folder, BEST_FOLDER))
        return os.path.join(best, BEST_FOLDER) if best else None

    def by_example(self, trials: list[Trial]) -> np.ndarray:
        """Returns the scores [runs, examples] of these trials."""
        folders = [self._trial_folder(trial.learning_rate, trial.random_seed) for trial in trials]
        found = [scores for scores in map(read_scores, folders) if scores is not None]
        if not found:
            found = [self._scores_of_best_trial()]
        if len({len(scores) for scores in found}) > 1:
            raise BertsmithError(
                f"The runs in {self.folder} have other examples. Delete it, and it is made again."
            )
        return np.array(found)

    def _scores_of_best_trial(self) -> np.ndarray:
        """Returns the scores that stand for all trials, if their release kept only the best one's weights."""
        best_weights = self.keep_best_weights()
        if not best_weights:
            raise BertsmithError(f"{self.folder} has lost its best model. Delete it, and it is made again.")
        folder = os.path.dirname(best_weights)
        if read_scores(folder) is None:
            run_in_subprocess(score_best, no_progress, flags=self._options.as_flags(), folder=folder)
        scores = read_scores(folder)
        assert scores is not None
        return scores

    def _trial_folder(self, rate: float, seed: int) -> str:
        return os.path.join(self.folder, f"rate-{rate:g}-seed-{seed}")


def _find_folder(output_dir: str, name: str, plan: FinetunePlan, inputs: FinetuneInputs) -> str:
    """Returns the folder whose trials have this plan, or else the path of a new one.

    A folder is known by the plans in it. The digest in its name only keeps two models of one name apart.
    """
    label = re.sub(r"[^\w.-]", "_", os.path.basename(name.rstrip("/")))[:_LONGEST_LABEL].lstrip(".")
    for entry in sorted(files.list_dir(output_dir)):
        folder = os.path.join(output_dir, entry)
        if entry.rpartition("-")[0] == label and files.is_dir(folder):
            trial_folders = [os.path.join(folder, trial) for trial in files.list_dir(folder)]
            if any(_is_trial_of(trial_folder, plan, inputs) for trial_folder in trial_folders):
                return folder
    config = inputs.task.config.to_json_string()
    identity = json.dumps([plan.origin.first_weights, plan.data.train_data, config])
    return os.path.join(output_dir, f"{label}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}")


def _is_trial_of(folder: str, plan: FinetunePlan, inputs: FinetuneInputs) -> bool:
    """Returns whether a trial trained the same model from the same weights on the same rows.

    The comparison's settings.json guards the settings that all its models share.
    """
    stored_plan = read_plan(folder, FinetuneSettings) if files.is_dir(folder) else None
    if not stored_plan or stored_plan.data.train_data != plan.data.train_data:
        return False
    try:
        stored_model = Assets.load(folder)
    except BertsmithError:
        return False
    if stored_model.config != inputs.model.config:
        return False
    if stored_plan.origin.first_weights:
        return stored_plan.origin.first_weights == plan.origin.first_weights
    weights = inputs.inherited_weights() | inputs.new_head(plan.settings.random_seed)
    digest = upgrades.comparison_folder_digest(
        inputs.model, stored_model.facts.get("training_data", ""), weights
    )
    return os.path.dirname(folder).endswith(f"-{digest}")


def make_trial(
    progress: Progress, flags: dict[str, Any], model: str, folder: str, rate: float, seed: int
) -> None:
    """Fine-tunes and scores one trial. It runs in a process of its own, so it takes the options as flags."""
    options = CompareOptions(**flags)
    trial_options = dataclasses.replace(
        options.for_finetune(model, folder), learning_rate=rate, random_seed=seed, keep_checkpoint_max=1
    )
    try:
        finetune(trial_options, progress=progress)
    except Diverged:
        write_trial(folder, Trial(rate, seed), examples=None)
        return

    compared = score_best(progress, flags, folder)
    logged = metrics_of(summarize_run(folder)["best"] or {})
    epoch = logged.pop("epoch", None)
    if not options.test_file:
        trial = Trial(rate, seed, epoch, eval=compared.metrics)
    elif logged.keys() >= {name for name in compared.metrics if not is_about_seen_examples(name)}:
        trial = Trial(rate, seed, epoch, eval=logged, test=compared.metrics)
    else:  # The log is damaged.
        held_out = _score(options, folder, options.eval_file)
        trial = Trial(rate, seed, epoch, eval=held_out.metrics, test=compared.metrics)
    write_trial(folder, trial, examples=len(compared.by_example))


def score_best(progress: Progress, flags: dict[str, Any], folder: str) -> Evaluation:
    """Scores a trial's best weights on the examples that are compared, and stores each one's score."""
    options = CompareOptions(**flags)
    evaluation = _score(options, folder, options.test_file or options.eval_file)
    write_scores(folder, evaluation.by_example)
    return evaluation


def _score(options: CompareOptions, folder: str, path: str | None) -> Evaluation:
    """Scores a trial's best weights on a file or, without one, on the held-out share of the training file."""
    evaluate_options = options.for_evaluate(os.path.join(folder, BEST_FOLDER), path or options.train_file)
    model = evaluate_options.load_model()
    task = task_of(model, evaluate_options)
    seen = read_trained_texts(folder)
    if not path:
        assert options.held_out_share
        _, data = split(Examples.read(task, options.train_file, "train"), options.held_out_share)
    else:
        data = Examples.read(task, path, "evaluate")
        # The share that is held out has chosen the rate and the epoch, so to the test it counts as seen.
        seen = np.union1d(_in_train_file(options, task), NO_FINGERPRINTS if seen is None else seen)
        if options.test_file and options.eval_file:  # So has this file.
            chose_the_rate = task.read(DataFile(options.eval_file, options.input_encoding), "evaluate")
            seen = np.union1d(seen, fingerprints_of(task, chose_the_rate))
    compute = local_function(task.outputs, model.variables)
    return HeldOut.of(data, seen).score(compute, evaluate_options.eval_batch_size, no_progress)


def _in_train_file(options: CompareOptions, task: Task) -> Fingerprints:
    return fingerprints_of(task, task.read(DataFile(options.train_file, options.input_encoding), "train"))
