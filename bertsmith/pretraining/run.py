"""`bertsmith pretrain`: plan, train, evaluate, export."""

import dataclasses
import functools
import logging
import math
import time

from bertsmith.errors import BertsmithError
from bertsmith.estimator import devices, stopping
from bertsmith.estimator.estimator import Estimator, InputFn, Training
from bertsmith.estimator.timing import time_steps
from bertsmith.formats import checkpoint, held_out_loss
from bertsmith.formats.export import ExportOptions, check_export_dir, choose_format, write_export
from bertsmith.pretraining import forecast
from bertsmith.pretraining.inputs import Inputs, gather_inputs
from bertsmith.pretraining.job import make_job, training_feed
from bertsmith.pretraining.model_fn import model_fn_builder
from bertsmith.pretraining.options import PretrainOptions
from bertsmith.pretraining.plan import PretrainPlan, draft_plan, with_defaults, with_schedule
from bertsmith.pretraining.rate_trials import Trials, plan_trials
from bertsmith.progress import Progress, no_progress
from bertsmith.records.diagnosis import naming_bad_records
from bertsmith.records.feed import RecordFeed
from bertsmith.runs.plan import read_settings
from bertsmith.runs.run import Metrics, Run
from bertsmith.runs.summary import summarize_run, write_eval_results

logger = logging.getLogger(__name__)

_ORIGINAL_MAX_EVAL_STEPS = 100
_SECONDS_OF_DRY_RUN, _MOST_SECONDS_OF_TIMING = 5, 60


def pretrain(options: PretrainOptions, *, progress: Progress = no_progress) -> dict[str, float]:
    """`bertsmith pretrain`: returns the metrics of `do_eval` or the costs of `dry_run`, if any.

    May raise `TrainingStopped`.
    """
    with stopping.at_once(options.output_dir), devices.connect(options).in_this_process():
        if options.export_dir:
            check_export_dir(options.export_dir, [options.output_dir, *options.input_paths()])
        run = Run("pretrain", options, PretrainPlan)
        if options.do_train:
            options = with_defaults(options, run)
        inputs = gather_inputs(options, run)
        if options.export_dir:
            choose_format(options.export_format, inputs.assets)
        with naming_bad_records([inputs.records, inputs.evaluated], inputs.config.vocab_size):
            results = (_train if options.do_train else _evaluate)(options, run, inputs, progress)
        if options.dry_run or not devices.connect(options).is_chief:
            return dict(results)
        if options.do_train:
            _check_gain(run.folder)
        if options.export_dir:
            model = run.folder if checkpoint.last_step(run.folder) else options.given["init_checkpoint"]
            write_export(
                ExportOptions(checkpoint=model, export_dir=options.export_dir, format=options.export_format)
            )
            logger.info(f"Exported to {options.export_dir}.")
        return dict(results)


def _check_gain(folder: str) -> None:
    """Stops if the held-out loss has risen, unless the user chose the learning rate."""
    step = checkpoint.last_step(folder)
    changes = held_out_loss.loss_changes(folder, step)
    if not held_out_loss.has_got_worse(changes):
        return
    if read_settings(folder).get(held_out_loss.RATE_CHOSEN_BY):
        raise held_out_loss.refusal(folder, step, changes)
    logger.warning("The held-out loss has risen. A lower --learning_rate or a shorter run may do better.")


def _train(options: PretrainOptions, run: Run[PretrainPlan], inputs: Inputs, progress: Progress) -> Metrics:
    began, draft = time.monotonic(), draft_plan(options, run, inputs)
    feed = training_feed(draft, inputs, run.folder)
    epochs, trial_feed = forecast.Epochs(feed), dataclasses.replace(feed, bookmarks_file=None)
    trial_job = make_job(draft, inputs, trial_feed, one_hot=options.use_tpu)
    untried: list[Trials] = []  # A dry run only counts their cost.

    def rate_from_trials(steps: int) -> float | None:
        trials = plan_trials(draft, inputs, trial_job.input_fn, steps, is_timed=bool(options.train_hours))
        if not trials:
            return None
        if options.dry_run:
            untried.append(trials)
            logger.info(f"A real run would try rates from {trials.rates[0]:g} to {trials.rates[-1]:g} first.")
            return None
        make_estimator = functools.partial(run.estimator, draft, trial_job)
        return trials.choose_rate(make_estimator, devices.connect(options), progress)

    @functools.cache
    def pace() -> forecast.Pace:
        """With `train_hours` it is timed for a hundredth of those."""
        hours = options.train_hours
        seconds = min(max(3600 * hours / 100, 1), _MOST_SECONDS_OF_TIMING) if hours else _SECONDS_OF_DRY_RUN
        logger.info("Taking a few steps to measure the speed.")
        sample = inputs.eval_sample(draft.max_eval_steps, draft.eval_batch_size)
        estimator = run.estimator(draft, trial_job)
        timing = time_steps(estimator, trial_job.input_fn, sample.input_fn if sample else None, seconds)
        if not sample:
            return forecast.Pace(timing, 0, draft.save_checkpoints_steps)
        return forecast.Pace(timing, sample.batches, draft.steps_between_evaluations(sample))

    def steps_in_hours(hours: float) -> int:
        measured, earlier = pace(), summarize_run(run.folder)["seconds"] if run.step else 0
        return measured.steps_in(
            hours, devices.connect(options).mean(time.monotonic() - began + earlier), run.step
        )

    def results(training: Training, last: Metrics | None) -> Metrics:
        return last or training.evaluation(*_final_evaluation(options, inputs))(progress)

    per_epoch = epochs.rows / draft.train_batch_size
    plan = with_schedule(
        draft,
        options,
        run.stored,
        inputs,
        steps_per_epoch=per_epoch,
        steps_in_hours=steps_in_hours,
        rate_from_trials=rate_from_trials,
    )
    job, description = (
        make_job(plan, inputs, feed, one_hot=options.use_tpu),
        forecast.describe(plan, inputs, epochs),
    )
    if options.dry_run:
        run.admit(plan, job.assets, description)
        trials_seconds = sum(trials.most_seconds(pace().timing) for trials in untried)
        return forecast.costs(
            plan, run, epochs, pace(), exports=bool(options.export_dir), trials_seconds=trials_seconds
        )
    job = dataclasses.replace(job, results=results if options.do_eval else None)
    return run.train(plan, job, description, forecast.saying_the_time(progress))


def _evaluate(options: PretrainOptions, run: Run, inputs: Inputs, progress: Progress) -> Metrics:
    run.check_model(inputs.assets, is_finished=True)
    if run.named_step() not in (None, run.step):
        raise BertsmithError(
            f"--do_eval would score the newest checkpoint in {run.folder}, of step {run.step:,}. "
            f"To score {options.init_checkpoint}, choose another --output_dir."
        )
    model_fn = model_fn_builder(
        inputs.config, inputs.warm_start, 0.0, 1, 0, use_one_hot_embeddings=options.use_tpu
    )
    estimator = Estimator(model_fn, run.folder, options.run_config(), eval_batch_size=options.eval_batch_size)
    results = estimator.evaluate(*_final_evaluation(options, inputs), progress=progress)
    if estimator.devices.is_chief:
        write_eval_results(run.folder, results)
    return results


def _final_evaluation(options: PretrainOptions, inputs: Inputs) -> tuple[InputFn, int]:
    """The input of `do_eval`, and how many batches to read."""
    if sample := inputs.eval_sample(options.max_eval_steps, options.eval_batch_size):
        if not sample.is_whole:
            logger.info(f"Evaluating {sample}. --max_eval_steps=0 reads all.")
        return sample.input_fn, sample.batches
    # As in the original, these are the first batches of the training records.
    batches = math.ceil(inputs.records.count / options.eval_batch_size)
    limit = _ORIGINAL_MAX_EVAL_STEPS if options.max_eval_steps is None else options.max_eval_steps
    feed = RecordFeed(inputs.records, vocab_size=inputs.config.vocab_size)
    return feed.for_evaluation, min(limit or batches, batches)
