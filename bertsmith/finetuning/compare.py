"""`bertsmith compare`: fine-tunes several models alike, and says which differences exceed the noise."""

import dataclasses
import itertools
import logging
import os
import statistics
import time
from typing import Any

from bertsmith import files
from bertsmith.errors import BertsmithError, TrainingStopped, counted, listing
from bertsmith.estimator import devices, stopping
from bertsmith.files import outputs
from bertsmith.finetuning.intervals import Difference
from bertsmith.finetuning.options import TEXT_TASKS, CompareOptions, TrainingOptions
from bertsmith.finetuning.settings import FinetunePlan, FinetuneSettings
from bertsmith.finetuning.trial_files import FORMAT_VERSION, Trial
from bertsmith.finetuning.trials import Candidate
from bertsmith.finetuning.unseen import SEEN_EXAMPLES, UNSEEN_SUFFIX
from bertsmith.formats import upgrades
from bertsmith.options import given_or
from bertsmith.progress import Progress, no_progress, without_repeats
from bertsmith.runs.options import RunOptions
from bertsmith.runs.plan import Settings

logger = logging.getLogger(__name__)

RESULTS_FILE = "comparison.json"
_SETTINGS_FILE = "settings.json"
_INTERVAL_KEYS = ("margin", "within_noise", "examples", "seeds_needed", "examples_needed")


def compare(options: CompareOptions, *, progress: Progress = no_progress) -> dict[str, Any]:
    """Runs `bertsmith compare`. Returns what it writes to comparison.json.

    Raises `TrainingStopped` after a signal or `max_run_minutes`.
    """
    outputs.check_folder("--output_dir", options.output_dir)
    with stopping.at_once(options.output_dir):
        if devices.is_one_of_several():
            raise BertsmithError(
                "compare runs in one process, on all its devices. Start one task, not several."
            )
        stored = _read_shared_settings(options)
        options = dataclasses.replace(
            options,
            precision=given_or(options.precision, stored.get("precision")),
            head_start=given_or(options.head_start, stored.get("head_start")),
        )
        with without_repeats():
            candidates = [Candidate(options, name) for name in files.split_list(options.checkpoints)]
        with outputs.one_trainer(options.output_dir):
            _keep_shared_settings(options, candidates[0].plan, stored)
            _run_all(options, candidates, progress)
            results = _summarize(options, candidates)
            files.write_json(os.path.join(options.output_dir, RESULTS_FILE), results)
    return results


def _read_shared_settings(options: CompareOptions) -> dict[str, Any]:
    """Returns what `_keep_shared_settings` stored. That is nothing for a new comparison."""
    path = os.path.join(options.output_dir, _SETTINGS_FILE)
    if not files.exists(path):
        return {}
    stored = files.read_versioned_json(path, newest_version=FORMAT_VERSION)
    return upgrades.comparison_settings(stored, is_on_whole_texts=options.task in TEXT_TASKS)


def _keep_shared_settings(options: CompareOptions, plan: FinetunePlan, stored: dict[str, Any]) -> None:
    """Stores the settings that all trials share, and refuses any that differ from the stored ones.

    Finished trials are not made again, so they must have been made as those to come will be.
    """
    run_flags = {field.name for field in dataclasses.fields(RunOptions)}
    names = [field.name for field in dataclasses.fields(TrainingOptions) if field.name not in run_flags]
    settings = {name: getattr(options, name) for name in names}
    # The plan has the values of those that are the same for every model, whether or not they were given.
    shared = {field.name for field in dataclasses.fields(Settings)} - {"random_seed"}
    settings |= {name: value for name, value in plan.values_that_affect_result().items() if name in shared}
    settings |= {
        "precision": options.precision,
        "eval_batch_size": plan.settings.eval_batch_size,
        "eval_share": plan.settings.eval_share,
        "repair_answers": plan.settings.repair_answers,
        "warmup_proportion": plan.schedule.warmup_proportion,
    }
    del settings["max_unknown_share"]  # It only lets a run begin.
    for name in ("train_file", "eval_file", "test_file", "corpus_file", "query_file"):
        path = getattr(options, name)
        settings[name] = files.sha256(path) if path else path

    if not stored:
        outputs.check_own("--output_dir", options.output_dir, [_SETTINGS_FILE, RESULTS_FILE], {})
    changed = [f"--{name}" for name, value in stored.items() if name in settings and settings[name] != value]
    if changed:
        raise BertsmithError(
            f"{options.output_dir} holds a comparison with another {' and '.join(changed)}. "
            "Choose another --output_dir."
        )
    path = os.path.join(options.output_dir, _SETTINGS_FILE)
    files.write_json(path, {"format_version": FORMAT_VERSION, **settings})


def _run_all(options: CompareOptions, candidates: list[Candidate], progress: Progress) -> None:
    first_seed = given_or(options.random_seed, FinetuneSettings.random_seed)
    seeds = range(first_seed, first_seed + options.num_seeds)
    runs = [(each, rate, seed) for each in candidates for rate, seed in itertools.product(each.rates, seeds)]
    steps_to_train = [
        candidate.plan.schedule.num_train_steps
        for candidate, rate, seed in runs
        if not candidate.has_run(rate, seed)
    ]
    logger.info(
        f"{counted(len(candidates), 'model')} × {counted(len(candidates[0].rates), 'rate')} × "
        f"{counted(len(seeds), 'seed')} make {counted(len(runs), 'run')}. "
        f"Still to train: {len(steps_to_train)}, with {sum(steps_to_train):,} steps in all."
    )
    began = time.monotonic()
    for done, (candidate, rate, seed) in enumerate(runs):
        name = f"{candidate.name}, rate {rate:g}, seed {seed}"
        progress("runs", done, len(runs), name)
        minutes_left = None
        if options.max_run_minutes is not None:
            minutes_left = max(options.max_run_minutes - (time.monotonic() - began) / 60, 0)
        try:
            trial = candidate.run(rate, seed, progress, minutes_left)
        except TrainingStopped:
            logger.info(f"{done} of {len(runs)} runs are finished.")
            raise
        result = (
            f"{candidate.metric} {trial.eval[candidate.metric]:.4f}" if trial.eval else "the loss became NaN"
        )
        logger.info(f"Run {done + 1} of {len(runs)}, {name}: {result}.")
    progress("runs", len(runs), len(runs))


def _summarize(options: CompareOptions, candidates: list[Candidate]) -> dict[str, Any]:
    """Returns the content of comparison.json. Every model is compared with the first."""
    split = "test" if options.test_file else "eval"
    metric = candidates[0].metric
    chosen_trials = [_trials_at_best_rate(candidate) for candidate in candidates]
    all_scores = [[getattr(trial, split)[metric] for trial in trials] for trials in chosen_trials]

    _warn_of_rates_at_the_edge(candidates, chosen_trials)

    models = []
    for index, (candidate, trials, scores) in enumerate(
        zip(candidates, chosen_trials, all_scores, strict=True)
    ):
        has_several_seeds = len(scores) > 1
        difference = statistics.fmean(scores) - statistics.fmean(all_scores[0]) if index else None
        interval = dict.fromkeys(_INTERVAL_KEYS)
        if index and has_several_seeds:
            by_example = (candidate.by_example(trials), candidates[0].by_example(chosen_trials[0]))
            interval = Difference.between((scores, all_scores[0]), by_example).described()
        models.append(
            {
                "checkpoint": candidate.name,
                "learning_rate": trials[0].learning_rate,
                "epochs": [trial.epoch for trial in trials],
                "eval_mean": _eval_mean(trials, metric),
                "scores": scores,
                "mean": statistics.fmean(scores),
                "standard_deviation": statistics.stdev(scores) if has_several_seeds else None,
                "seen_examples": int(getattr(trials[0], split).get(SEEN_EXAMPLES, 0)),
                "mean_unseen": _mean([getattr(trial, split).get(metric + UNSEEN_SUFFIX) for trial in trials]),
                "difference": difference,
                **interval,
                "best_model": candidate.keep_best_weights(),
                "runs": [dataclasses.asdict(trial) for trial in candidate.trials],
            }
        )
    return {
        "format_version": FORMAT_VERSION,
        "task": options.task,
        "metric": metric,
        "scored_on": split,
        "models": models,
    }


def _mean(scores: list[float | None]) -> float | None:
    return None if None in scores else statistics.fmean(score or 0 for score in scores)


def _eval_mean(trials: list[Trial], metric: str) -> float:
    return statistics.fmean(trial.eval[metric] for trial in trials if trial.eval)


def _trials_at_best_rate(candidate: Candidate) -> list[Trial]:
    """Returns the trials with the best mean on the eval file, among the rates at which none diverged."""
    groups = [
        [trial for trial in candidate.trials if trial.learning_rate == rate] for rate in candidate.rates
    ]
    sound_groups = [group for group in groups if all(trial.eval for trial in group)]
    if not sound_groups:
        raise BertsmithError(
            f"The loss of {candidate.name} became NaN at every rate. Give lower --learning_rates."
        )
    return max(sound_groups, key=lambda group: _eval_mean(group, candidate.metric))


def _warn_of_rates_at_the_edge(candidates: list[Candidate], chosen_trials: list[list[Trial]]) -> None:
    """Says which models did best at the lowest or the highest rate, since one beyond it may be better."""
    for side, edge in (("lowest", min), ("highest", max)):
        at_edge = [
            f"{candidate.name} ({trials[0].learning_rate:g})"
            for candidate, trials in zip(candidates, chosen_trials, strict=True)
            if len(candidate.rates) > 1 and trials[0].learning_rate == edge(candidate.rates)
        ]
        if at_edge:
            logger.warning(
                f"The {side} rate that was tried is the best for {listing(at_edge)}. "
                "Add one beyond it to --learning_rates; finished runs are kept."
            )
