"""`bertsmith compare`: fine-tunes several models alike, and says which differences exceed the noise."""

import dataclasses
import itertools
import logging
import os
import statistics
import time
from typing import Any

from bertsmith import files
from bertsmith.errors import BertsmithError, TrainingStopped, counted
from bertsmith.estimator import devices, stopping
from bertsmith.estimator.config import EngineOptions
from bertsmith.files import outputs
from bertsmith.finetuning.intervals import Difference
from bertsmith.finetuning.options import TEXT_TASKS, CompareOptions, TrainingOptions
from bertsmith.finetuning.trials import FORMAT_VERSION, Candidate, Trial
from bertsmith.formats import upgrades
from bertsmith.progress import Progress, no_progress

logger = logging.getLogger(__name__)

RESULTS_FILE, _SETTINGS_FILE = "comparison.json", "settings.json"


def compare(options: CompareOptions, *, progress: Progress = no_progress) -> dict[str, Any]:
    """`bertsmith compare`: returns what it writes to comparison.json. May raise `TrainingStopped`."""
    outputs.check_folder("--output_dir", options.output_dir)
    with stopping.at_once(options.output_dir):
        if devices.is_one_of_several():
            raise BertsmithError(
                "compare runs in one process, on all its devices. Start one task, not several."
            )
        path = os.path.join(options.output_dir, _SETTINGS_FILE)
        stored = files.read_versioned_json(path, newest_version=FORMAT_VERSION) if files.exists(path) else {}
        if stored and options.task in TEXT_TASKS:
            stored = upgrades.comparison_settings(stored)
        kept = {name: getattr(options, name) or stored.get(name) for name in ("precision", "head_start")}
        options = options.shared_with(CompareOptions, **kept)
        candidates = [Candidate(options, name) for name in files.split_list(options.checkpoints)]
        with outputs.one_trainer(options.output_dir):
            _keep_settings(options, stored)
            _run_all(options, candidates, progress)
            results = _summarize(options, candidates)
            files.write_json(os.path.join(options.output_dir, RESULTS_FILE), results)
    return results


def _keep_settings(options: CompareOptions, before: dict[str, Any]) -> None:
    """Finished runs are not made again, so they must have been made as those to come will be."""
    of_one_start = {"output_dir", *(field.name for field in dataclasses.fields(EngineOptions))}
    names = [field.name for field in dataclasses.fields(TrainingOptions) if field.name not in of_one_start]
    settings = {name: getattr(options, name) for name in [*names, "precision"]}
    for name in ("train_file", "eval_file", "test_file"):
        settings[name] = (path := getattr(options, name)) and files.sha256(path)
    if not before:
        outputs.check_own("--output_dir", options.output_dir, [_SETTINGS_FILE, RESULTS_FILE], {})
    if changed := [f"--{name}" for name in before if settings.get(name, before[name]) != before[name]]:
        raise BertsmithError(
            f"{options.output_dir} holds a comparison with another {' and '.join(changed)}. "
            "Choose another --output_dir."
        )
    files.write_json(
        os.path.join(options.output_dir, _SETTINGS_FILE), {"format_version": FORMAT_VERSION, **settings}
    )


def _run_all(options: CompareOptions, candidates: list[Candidate], progress: Progress) -> None:
    seeds = range(options.random_seed, options.random_seed + options.num_seeds)
    jobs = [(each, rate, seed) for each in candidates for rate, seed in itertools.product(each.rates, seeds)]
    left = [candidate.steps for candidate, rate, seed in jobs if not candidate.has_run(rate, seed)]
    logger.info(
        f"{counted(len(candidates), 'model')} × {counted(len(candidates[0].rates), 'rate')} × "
        f"{counted(len(seeds), 'seed')} make {counted(len(jobs), 'run')}. "
        f"Still to train: {len(left)}, with {sum(left):,} steps in all."
    )
    began, limit = time.monotonic(), options.max_run_minutes
    for done, (candidate, rate, seed) in enumerate(jobs):
        name = f"{candidate.name}, rate {rate:g}, seed {seed}"
        progress("runs", done, len(jobs), name)
        minutes_left = limit and max(limit - (time.monotonic() - began) / 60, 0)
        try:
            trial = candidate.run(rate, seed, progress, minutes_left)
        except TrainingStopped:
            logger.info(f"{done} of {len(jobs)} runs are finished.")
            raise
        found = (
            f"{candidate.metric} {trial.eval[candidate.metric]:.4f}" if trial.eval else "the loss became NaN"
        )
        logger.info(f"Run {done + 1} of {len(jobs)}, {name}: {found}.")
    progress("runs", len(jobs), len(jobs))


def _summarize(options: CompareOptions, candidates: list[Candidate]) -> dict[str, Any]:
    split, metric = "test" if options.test_file else "eval", candidates[0].metric
    chosen = list(map(_at_best_rate, candidates))
    first, *_ = all_scores = [[getattr(trial, split)[metric] for trial in trials] for trials in chosen]
    models = []
    for candidate, trials, scores in zip(candidates, chosen, all_scores, strict=True):
        interval = dict.fromkeys(("margin", "within_noise", "examples", "seeds_needed", "examples_needed"))
        if scores is not first and len(scores) > 1:
            by_example = candidate.by_example(trials), candidates[0].by_example(chosen[0])
            interval = Difference.between((scores, first), by_example).described()
        models.append(
            {
                "checkpoint": candidate.name,
                "learning_rate": trials[0].learning_rate,
                "epochs": [trial.epoch for trial in trials],
                "eval_mean": _eval_mean(trials, metric),
                "scores": scores,
                "mean": statistics.fmean(scores),
                "standard_deviation": statistics.stdev(scores) if len(scores) > 1 else None,
                "difference": None if scores is first else statistics.fmean(scores) - statistics.fmean(first),
                **interval,
                "best_model": candidate.keep_best_weights(),
                "runs": list(map(dataclasses.asdict, candidate.trials)),
            }
        )
    header = {"format_version": FORMAT_VERSION, "task": options.task, "metric": metric, "scored_on": split}
    return header | {"models": models}


def _eval_mean(trials: list[Trial], metric: str) -> float:
    return statistics.fmean(trial.eval[metric] for trial in trials if trial.eval)


def _at_best_rate(candidate: Candidate) -> list[Trial]:
    """Chosen by the mean on the eval file, among the rates at which no run diverged."""
    groups = [
        [trial for trial in candidate.trials if trial.learning_rate == rate] for rate in candidate.rates
    ]
    if not (sound := [group for group in groups if all(trial.eval for trial in group)]):
        raise BertsmithError(
            f"The loss of {candidate.name} became NaN at every rate. Give lower --learning_rates."
        )
    best = max(sound, key=lambda group: _eval_mean(group, candidate.metric))
    if len(groups) > 1 and (rate := best[0].learning_rate) in (min(candidate.rates), max(candidate.rates)):
        side = "lower" if rate == min(candidate.rates) else "higher"
        logger.warning(
            f"{candidate.name} did best at the rate {rate:g}, and no {side} one was tried. "
            "Add one to --learning_rates; finished runs are kept."
        )
    return best
