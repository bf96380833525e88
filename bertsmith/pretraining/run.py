"""A whole pretraining run: plan, train, evaluate, export."""

import dataclasses
import functools
import logging
import math
import time
from collections.abc import Callable

from bertsmith import outputs
from bertsmith.estimator import devices, stopping
from bertsmith.estimator.estimator import Estimator
from bertsmith.estimator.precision import choose_precision
from bertsmith.estimator.rehearsal import Rehearsal
from bertsmith.estimator.schedules import SCHEDULES
from bertsmith.formats import checkpoint
from bertsmith.formats.export import ExportOptions, check_export_dir, export
from bertsmith.pretraining import fast_start, forecast, settings
from bertsmith.pretraining.budget import Budget, Pace, choose_budget, fit_to_time
from bertsmith.pretraining.inputs import gather_inputs
from bertsmith.pretraining.model_fn import model_fn_builder
from bertsmith.pretraining.novelty import measure_novelty
from bertsmith.pretraining.options import PretrainOptions
from bertsmith.pretraining.recipes import share_of_adapting
from bertsmith.progress import Progress, no_progress
from bertsmith.records.diagnosis import naming_bad_records
from bertsmith.records.feed import RecordFeed
from bertsmith.runs.folder import check_resumable
from bertsmith.runs.summary import summarize_run, write_eval_results

logger = logging.getLogger(__name__)

_ORIGINAL_MAX_EVAL_STEPS = 100
_ANY_BUDGET = Budget(100_000, 100_000, 1e-4, {})  # For work that does not depend on the schedule.
_SECONDS_OF_DRY_RUN, _MOST_SECONDS_OF_MEASURING = 5, 60


def pretrain(options: PretrainOptions, *, progress: Progress = no_progress) -> dict[str, float]:
    """`bertsmith pretrain`: returns the metrics of `do_eval` or the costs of `dry_run`, if any.

    May raise `TrainingStopped`.
    """
    with stopping.at_once(options.output_dir), devices.connect(options).in_this_process():
        return _Run(options).carry_out(progress)


class _Run:
    """Making one reads and checks everything, and writes nothing."""

    def __init__(self, options: PretrainOptions) -> None:
        self._began, folder = time.monotonic(), options.output_dir
        self._rehearsed: tuple[Rehearsal, Pace] | None = None
        if options.do_train:
            outputs.check_folder("--output_dir", folder, may_hold_run=True)
            check_resumable(folder)
        if options.export_dir:
            check_export_dir(options.export_dir)
        is_resuming = bool(checkpoint.list_steps(folder))
        saved = settings.read_saved(folder) if is_resuming else {}
        if options.do_train and is_resuming:
            options = options.continuing(folder, settings.as_options(saved, options))
        self._options, self._inputs = options, (inputs := gather_inputs(options, saved))
        wanted = options.precision or ("float32" if is_resuming else options.usual_precision)
        precision = choose_precision(wanted, devices.connect(options), is_asked=options.is_asked("precision"))
        self._run_config = options.run_config(precision)

        evaluated = inputs.held_out or inputs.records
        self._eval_feed = feed = RecordFeed(evaluated, vocab_size=inputs.config.vocab_size)
        self._eval_batches = math.ceil(evaluated.count / options.eval_batch_size)
        by_entry = inputs.held_out and len(evaluated.entries) > 1
        self._evaluation = feed.for_evaluation_by_entry if by_entry else feed.for_evaluation
        is_trained_on = {s.sha256 for s in inputs.records.shards} & {s.sha256 for s in evaluated.shards}
        if (options.do_eval or inputs.held_out) and options.input_file and is_trained_on:
            logger.warning("The evaluation uses the training records, so its metrics are not held out.")

    def carry_out(self, progress: Progress) -> dict[str, float]:
        options, inputs, results = self._options, self._inputs, {}
        with naming_bad_records([inputs.records, self._eval_feed.records], inputs.config.vocab_size):
            if options.do_train:
                epochs = forecast.Epochs(self._feed)
                per_epoch = epochs.rows / options.train_batch_size
                budget = choose_budget(options, inputs, per_epoch, self._steps_in_hours, lambda: self._share)
                forecast.describe_run(options, inputs, budget, epochs)
                if options.dry_run:
                    rehearsal, pace = self._rehearse(budget, _SECONDS_OF_DRY_RUN)
                    return forecast.costs(options, inputs, budget, epochs, rehearsal, pace)
                estimator = self._train(budget, progress)
            else:
                estimator = self._estimator(_ANY_BUDGET)
            if options.do_eval:
                results = self._evaluate(estimator, progress)
        if estimator.is_chief and results:
            write_eval_results(options.output_dir, results)
        if estimator.is_chief and options.export_dir:
            model = estimator.latest_checkpoint() or options.init_checkpoint or options.output_dir
            export(
                ExportOptions(checkpoint=model, export_dir=options.export_dir, format=options.export_format)
            )
            logger.info(f"Exported to {options.export_dir}.")
        return results

    @functools.cached_property
    def _feed(self) -> RecordFeed:
        return self._inputs.training_feed(self._options)

    @functools.cached_property
    def _share(self) -> float:
        """Of the recipe's rate and length."""
        if self._inputs.recipe.recipe != "adapt":
            return 1.0
        config = dataclasses.replace(self._run_config, model_dir=self._options.output_dir)
        share = share_of_adapting(novelty := measure_novelty(self._inputs, self._feed, config))
        kind = "new" if share > 0.8 else "partly new" if share > 0.05 else "familiar"
        logger.info(
            f"Text: {kind} to the model (its token frequencies are {novelty:.3f} nats from those expected), "
            "which sets the default rate and length."
        )
        return share

    def _train(self, budget: Budget, progress: Progress) -> Estimator:
        corpus = {"corpus": dict(self._inputs.records.corpus)}
        return self._estimator(budget).train(
            self._feed.for_training,
            max_steps=budget.steps,
            eval_input_fn=self._evaluation if self._inputs.held_out else None,
            eval_every_steps=self._options.eval_every_steps,
            evaluate_first=True,
            origin=self._options.origin("pretrain") | corpus,
            progress=forecast.saying_the_time(progress),
        )

    def _evaluate(self, estimator: Estimator, progress: Progress) -> dict[str, float]:
        batches = self._eval_batches
        usual = batches if self._inputs.held_out else _ORIGINAL_MAX_EVAL_STEPS
        limit = self._options.max_eval_steps or usual
        if limit >= batches and estimator.last_evaluation:  # Training ends with this very evaluation.
            return estimator.last_evaluation
        # Within a limit, later entries might have no rows.
        input_fn = self._evaluation if limit >= batches else self._eval_feed.for_evaluation
        return estimator.evaluate(input_fn, min(batches, limit), progress=progress)

    def _rehearse(self, budget: Budget, seconds: float) -> tuple[Rehearsal, Pace]:
        if not self._rehearsed:
            logger.info("Taking a few steps to measure the speed.")
            rehearsal = self._estimator(budget).rehearse(
                dataclasses.replace(self._feed, bookmarks_file=None).for_training,
                eval_input_fn=self._evaluation if self._inputs.held_out else None,
                seconds=seconds,
            )
            self._rehearsed = rehearsal, Pace.of(self._options, rehearsal, self._eval_batches)
        return self._rehearsed

    def _steps_in_hours(self, hours: float) -> int:
        """Measures for a hundredth of the time. The steps' cost does not depend on the schedule."""
        options, seconds = self._options, min(max(36 * hours, 1), _MOST_SECONDS_OF_MEASURING)
        rehearsal, pace = self._rehearse(_ANY_BUDGET, seconds)
        earlier = summarize_run(options.output_dir)["seconds"] if rehearsal.step else 0
        gone = devices.connect(options).mean(time.monotonic() - self._began + earlier)
        return fit_to_time(hours, pace, gone, rehearsal.step)

    def _estimator(self, budget: Budget) -> Estimator:
        options, inputs = self._options, self._inputs
        config, recipe = inputs.config, inputs.recipe
        if (rate := recipe.dropout_prob) is not None:
            config = dataclasses.replace(config, hidden_dropout_prob=rate, attention_probs_dropout_prob=rate)
        start: Callable | None = inputs.warm_start
        if recipe.recipe == "fast" and options.do_train:
            start = functools.partial(fast_start.first_weights, config, inputs.records, options.random_seed)
        model_fn = model_fn_builder(
            config,
            start,
            SCHEDULES[recipe.schedule](budget.learning_rate, budget.steps, budget.warmup_steps),
            budget.steps,
            budget.warmup_steps,
            use_one_hot_embeddings=options.use_tpu,
            optimizer=recipe.optimizer,
            weight_decay_rate=recipe.weight_decay_rate,
            beta_1=recipe.beta_1,
            beta_2=recipe.beta_2,
            max_gradient_norm=options.max_gradient_norm,
            frozen=options.frozen_scopes(config),
        )
        return Estimator(
            model_fn,
            options.output_dir,
            self._run_config,
            settings.run_settings(options, inputs, config, budget),
            train_batch_size=options.train_batch_size,
            eval_batch_size=options.eval_batch_size,
            assets=dataclasses.replace(inputs.assets, facts=settings.card_facts(options, inputs, budget)),
        )
