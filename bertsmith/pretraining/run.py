"""`bertsmith pretrain`, the second step: it plans a run, trains it, evaluates it and exports it."""

import dataclasses
import logging
import math

from bertsmith.estimator import devices, stopping
from bertsmith.formats import checkpoint, held_out_loss
from bertsmith.formats.export import ExportOptions, check_export_dir, choose_format, write_export
from bertsmith.options import given_or
from bertsmith.pretraining import forecast
from bertsmith.pretraining.inputs import PretrainInputs, gather_inputs
from bertsmith.pretraining.job import make_job, training_feed
from bertsmith.pretraining.measuring import Measurements
from bertsmith.pretraining.model_fn import model_fn_builder
from bertsmith.pretraining.options import PretrainOptions
from bertsmith.pretraining.plan import (
    ScheduleFacts,
    fit_to_records,
    needs_rate_trials,
    needs_timing,
    resolve_schedule,
    resolve_settings,
)
from bertsmith.pretraining.settings import PretrainSettings
from bertsmith.progress import Progress, no_progress
from bertsmith.records.diagnosis import naming_bad_records
from bertsmith.records.feed import RecordFeed
from bertsmith.runs.origin import find_origin
from bertsmith.runs.plan import Plan, SchedulePlan
from bertsmith.runs.run import EvalInput, Metrics, Run
from bertsmith.runs.stored import StoredRun, read_settings

logger = logging.getLogger(__name__)

_ORIGINAL_MAX_EVAL_STEPS = 100

PretrainRun = Run[PretrainSettings]


def pretrain(options: PretrainOptions, *, progress: Progress = no_progress) -> dict[str, float]:
    """Runs `bertsmith pretrain`. Returns the metrics of `do_eval` or the costs of `dry_run`, if any.

    Raises `TrainingStopped` after a signal or `max_run_minutes`.
    """
    with stopping.at_once(options.output_dir), devices.connect(options).in_this_process():
        if options.export_dir:
            check_export_dir(options.export_dir, [options.output_dir, *options.input_paths()])
        run = Run("pretrain", options, PretrainSettings)
        if options.trains:
            run.require_plan()
            settings = resolve_settings(options, run.stored)
        else:  # An evaluation alone takes no settings from the run that it scores.
            settings = resolve_settings(options, StoredRun())
        inputs = gather_inputs(options, settings, run.stored)
        if options.export_dir:
            choose_format(options.export_format, inputs.model)  # This refuses now what would fail at the end.

        with naming_bad_records([inputs.records, inputs.evaluated], inputs.config.vocab_size):
            if options.trains:
                results = _train(options, settings, run, inputs, progress)
            else:
                results = _evaluate(options, settings, run, inputs, progress)

        if devices.connect(options).is_chief and not options.dry_run:
            if options.trains:
                _check_gain(run.folder)
            if options.export_dir:
                _export(options, options.export_dir)
        return dict(results)


def _train(
    options: PretrainOptions,
    settings: PretrainSettings,
    run: PretrainRun,
    inputs: PretrainInputs,
    progress: Progress,
) -> Metrics:
    records = inputs.records
    settings = fit_to_records(
        settings,
        options,
        has_vocabulary=inputs.model.vocabulary is not None,
        stored_masks=records.max_predictions_per_seq if records.has_masks else None,
    )
    origin = find_origin(options.init_checkpoint, inputs.start, run.folder, run.stored)
    feed = training_feed(settings, inputs, run.folder)
    epochs = forecast.Epochs(feed)
    measurements = Measurements(options, settings, run, inputs, feed)
    schedule = _plan_schedule(options, settings, run, inputs, epochs, measurements, progress)

    plan = Plan(origin=origin, data=inputs.data_facts, settings=settings, schedule=schedule)
    job = make_job(plan, inputs, feed, one_hot=options.use_tpu)
    description = forecast.describe(plan, inputs, epochs)
    if options.dry_run:
        run.admit(plan, job.model, description)
        return forecast.costs(
            plan,
            epochs,
            measurements.pace,
            folder=run.folder,
            steps_done=run.stored.step,
            exports=bool(options.export_dir),
            trials_seconds=measurements.seconds_of_skipped_trials(),
        )
    estimator = run.train(plan, job, description, forecast.saying_the_time(progress))
    if not options.do_eval:
        return {}
    return run.evaluate(estimator, _final_eval_input(settings, inputs), progress)


def _plan_schedule(
    options: PretrainOptions,
    settings: PretrainSettings,
    run: PretrainRun,
    inputs: PretrainInputs,
    epochs: forecast.Epochs,
    measurements: Measurements,
    progress: Progress,
) -> SchedulePlan:
    """Measures whatever `resolve_schedule` needs, and returns its result."""
    facts = ScheduleFacts(
        rows_per_epoch=epochs.rows,
        passes_per_epoch=inputs.records.passes,
        max_seq_length=inputs.records.max_seq_length,
        hidden_size=inputs.config.hidden_size,
    )
    is_timed = needs_timing(options, run.stored)
    if is_timed:
        facts = dataclasses.replace(facts, steps_in_train_hours=measurements.steps_in_train_hours())
    if needs_rate_trials(options, run.stored, settings):
        steps = resolve_schedule(options, run.stored, settings, facts).num_train_steps
        facts = dataclasses.replace(facts, rate_from_trials=measurements.rate_from_trials(steps, progress))
        if is_timed:  # The trials have used up some of the hours.
            facts = dataclasses.replace(facts, steps_in_train_hours=measurements.steps_in_train_hours())

    schedule = resolve_schedule(options, run.stored, settings, facts)
    if schedule.num_warmup_steps > schedule.num_train_steps:
        logger.warning(
            f"--num_warmup_steps ({schedule.num_warmup_steps:,}) is more than --num_train_steps "
            f"({schedule.num_train_steps:,}), so the learning rate never reaches its peak. "
            f"Try --num_warmup_steps={schedule.num_train_steps // 10}."
        )
    return schedule


def _evaluate(
    options: PretrainOptions,
    settings: PretrainSettings,
    run: PretrainRun,
    inputs: PretrainInputs,
    progress: Progress,
) -> Metrics:
    run.check_model_to_evaluate(options.init_checkpoint, inputs.model)
    model_fn = model_fn_builder(
        inputs.config,
        inputs.warm_start,
        learning_rate=0.0,
        num_train_steps=0,
        num_warmup_steps=0,
        use_one_hot_embeddings=options.use_tpu,
    )
    estimator = run.make_estimator(model_fn, dataclasses.replace(settings, precision="float32"))
    return run.evaluate(estimator, _final_eval_input(settings, inputs), progress)


def _final_eval_input(settings: PretrainSettings, inputs: PretrainInputs) -> EvalInput:
    """Returns the batches that `do_eval` reads."""
    sample = inputs.eval_sample
    if sample:
        if not sample.is_whole:
            logger.info(f"The metrics are those of {sample}. --max_eval_steps=0 reads all.")
        return sample.eval_input
    # As in the original, these are the first batches of the training records.
    batches = math.ceil(inputs.records.count / settings.eval_batch_size)
    limit = given_or(settings.max_eval_steps, _ORIGINAL_MAX_EVAL_STEPS)
    feed = RecordFeed(inputs.records, vocab_size=inputs.config.vocab_size)
    return EvalInput(feed.for_evaluation, min(limit, batches) if limit else batches)


def _check_gain(folder: str) -> None:
    """Stops if the held-out loss has risen, unless the user chose the learning rate."""
    step = checkpoint.last_step(folder)
    changes = held_out_loss.loss_changes(folder, step)
    if not held_out_loss.has_got_worse(changes):
        return
    if read_settings(folder).get(held_out_loss.RATE_CHOSEN_BY):
        raise held_out_loss.refusal(folder, step, changes)
    logger.warning("The held-out loss has risen. A lower --learning_rate or a shorter run may do better.")


def _export(options: PretrainOptions, export_dir: str) -> None:
    model = options.output_dir
    if options.init_checkpoint and not checkpoint.last_step(options.output_dir):  # It was only evaluated.
        model = options.init_checkpoint
    write_export(ExportOptions(checkpoint=model, export_dir=export_dir, format=options.export_format))
    logger.info(f"Exported to {export_dir}.")
