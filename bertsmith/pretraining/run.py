"""`bertsmith pretrain`: plan, train, evaluate, export."""

import dataclasses
import functools
import logging
import math
import time

from bertsmith import outputs
from bertsmith.errors import BertsmithError
from bertsmith.estimator import devices, stopping
from bertsmith.estimator.estimator import Estimator, InputFn, Training
from bertsmith.estimator.timing import time_steps
from bertsmith.formats import checkpoint
from bertsmith.formats.export import ExportOptions, check_export_dir, choose_format, write_export
from bertsmith.pretraining import forecast
from bertsmith.pretraining.inputs import Inputs, gather_inputs
from bertsmith.pretraining.job import make_job, training_feed
from bertsmith.pretraining.model_fn import model_fn_builder
from bertsmith.pretraining.novelty import measure_novelty
from bertsmith.pretraining.options import PretrainOptions
from bertsmith.pretraining.plan import PretrainPlan, draft_plan, with_defaults, with_schedule
from bertsmith.pretraining.recipes import share_of_adapting
from bertsmith.progress import Progress, no_progress
from bertsmith.records.diagnosis import naming_bad_records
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
            check_export_dir(options.export_dir, [options.output_dir, *outputs.inputs_of(options)])
        run = Run("pretrain", options, PretrainPlan)
        if options.do_train:
            options = with_defaults(options, run)
        inputs = gather_inputs(options, run)
        if options.export_dir:
            choose_format(options.export_format, inputs.assets)
        with naming_bad_records([inputs.records, inputs.evaluated], inputs.config.vocab_size):
            results = (_train if options.do_train else _evaluate)(options, run, inputs, progress)
        if options.export_dir and not options.dry_run and devices.connect(options).is_chief:
            model = run.folder if checkpoint.last_step(run.folder) else options.given["init_checkpoint"]
            write_export(
                ExportOptions(checkpoint=model, export_dir=options.export_dir, format=options.export_format)
            )
            logger.info(f"Exported to {options.export_dir}.")
        return dict(results)


def _train(options: PretrainOptions, run: Run[PretrainPlan], inputs: Inputs, progress: Progress) -> Metrics:
    began, draft = time.monotonic(), draft_plan(options, run, inputs)
    feed = training_feed(draft, inputs, run.folder)
    epochs, trial_feed = forecast.Epochs(feed), dataclasses.replace(feed, bookmarks_file=None)

    @functools.cache
    def adaptation_scale() -> float:
        """Of the recipe's rate and length."""
        if draft.recipe != "adapt":
            return 1.0
        novelty = measure_novelty(
            inputs, trial_feed, options.run_config(model_dir=run.folder, jit_compile=False)
        )
        logger.info(forecast.describe_novelty(novelty))
        return share_of_adapting(novelty)

    @functools.cache
    def pace() -> forecast.Pace:
        """With `train_hours` it is timed for a hundredth of those."""
        hours = options.train_hours
        seconds = min(max(3600 * hours / 100, 1), _MOST_SECONDS_OF_TIMING) if hours else _SECONDS_OF_DRY_RUN
        logger.info("Taking a few steps to measure the speed.")
        job = make_job(draft, inputs, trial_feed, one_hot=options.use_tpu)
        timing = time_steps(
            run.estimator(draft, job), job.input_fn, inputs.evaluation() if inputs.held_out else None, seconds
        )
        eval_batches = math.ceil(inputs.evaluated.count / draft.eval_batch_size)
        return forecast.Pace(timing, eval_batches, draft.eval_every_steps or draft.save_checkpoints_steps)

    def steps_in_hours(hours: float) -> int:
        measured, earlier = pace(), summarize_run(run.folder)["seconds"] if run.step else 0
        return measured.steps_in(
            hours, devices.connect(options).mean(time.monotonic() - began + earlier), run.step
        )

    def results(training: Training, last: Metrics | None) -> Metrics:
        if last and not options.max_eval_steps:
            return last
        return training.evaluation(*_final_evaluation(options, inputs))(progress)

    per_epoch = epochs.rows / draft.train_batch_size
    plan = with_schedule(
        draft,
        options,
        run.stored,
        inputs,
        steps_per_epoch=per_epoch,
        steps_in_hours=steps_in_hours,
        adaptation_scale=adaptation_scale,
    )
    job, description = (
        make_job(plan, inputs, feed, one_hot=options.use_tpu),
        forecast.describe(plan, inputs, epochs),
    )
    if options.dry_run:
        run.admit(plan, job.assets, description)
        return forecast.costs(plan, run, epochs, pace(), exports=bool(options.export_dir))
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
    limit = options.max_eval_steps or (None if inputs.held_out else _ORIGINAL_MAX_EVAL_STEPS)
    if limit and limit * options.eval_batch_size < inputs.evaluated.count:
        return inputs.evaluation(by_entry=False), limit  # Later entries might have no rows.
    return inputs.evaluation(), math.ceil(inputs.evaluated.count / options.eval_batch_size)
