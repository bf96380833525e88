"""Measures what a schedule may depend on: the speed of a step, and the best learning rate.

Both take real steps with the run's settings, and throw the result away.
"""

import dataclasses
import functools
import logging
import time

import tensorflow as tf

from bertsmith.estimator import devices
from bertsmith.estimator.schedules import LearningRate
from bertsmith.estimator.timing import time_steps
from bertsmith.options import given_or
from bertsmith.pretraining.evaluation import steps_between_evaluations
from bertsmith.pretraining.forecast import Pace
from bertsmith.pretraining.inputs import PretrainInputs
from bertsmith.pretraining.job import make_model_fn
from bertsmith.pretraining.options import PretrainOptions
from bertsmith.pretraining.rate_trials import Trials, plan_trials
from bertsmith.pretraining.settings import PretrainSettings
from bertsmith.progress import Progress
from bertsmith.records.feed import RecordFeed
from bertsmith.runs.estimator import Estimator
from bertsmith.runs.run import Run
from bertsmith.runs.summary import summarize_run

logger = logging.getLogger(__name__)

_SECONDS_OF_DRY_RUN = 5
# With --train_hours, the steps are timed for a hundredth of those, within these bounds.
_SHARE_OF_HOURS = 0.01
_LEAST_SECONDS = 1
_MOST_SECONDS = 60


class Measurements:
    def __init__(
        self,
        options: PretrainOptions,
        settings: PretrainSettings,
        run: Run[PretrainSettings],
        inputs: PretrainInputs,
        feed: RecordFeed,
    ) -> None:
        self._options = options
        self._settings = settings
        self._run = run
        self._inputs = inputs
        self._input_fn = dataclasses.replace(feed, bookmarks_file=None).for_training  # This writes nothing.
        self._began = time.monotonic()
        self._skipped_trials: Trials | None = None

    @functools.cached_property
    def pace(self) -> Pace:
        """The speed of training and of evaluation. It is measured on first use."""
        seconds: float = _SECONDS_OF_DRY_RUN
        if self._options.train_hours:
            seconds = 3600 * self._options.train_hours * _SHARE_OF_HOURS
            seconds = min(max(seconds, _LEAST_SECONDS), _MOST_SECONDS)
        logger.info("Taking a few steps to measure the speed.")
        estimator = self._make_estimator(_rate_for_timing)
        sample = self._inputs.eval_sample
        if not sample:
            timing = time_steps(estimator, self._input_fn, None, seconds)
            return Pace(timing, 0, self._settings.save_checkpoints_steps)
        timing = time_steps(estimator, self._input_fn, sample.eval_input.input_fn, seconds)
        stored_plan = self._run.stored.plan
        stored_period = stored_plan.schedule.eval_every_steps if stored_plan else None
        period = given_or(self._options.eval_every_steps, stored_period)
        return Pace(timing, sample.batches, steps_between_evaluations(sample, self._settings, period))

    def steps_in_train_hours(self) -> int:
        """Returns the step at which the run has used up --train_hours, with the time that has gone so far."""
        assert self._options.train_hours
        pace = self.pace
        steps_done = self._run.stored.step
        seconds_gone = time.monotonic() - self._began
        if steps_done:
            seconds_gone += summarize_run(self._run.folder)["seconds"]
        seconds_gone = devices.connect(self._options).mean(seconds_gone)
        return pace.steps_in(self._options.train_hours, seconds_gone, steps_done)

    def rate_from_trials(self, run_steps: int, progress: Progress) -> float | None:
        """Returns the learning rate that did best. It is None in a dry run, and if none can be tried."""
        is_timed = self._options.train_hours is not None
        trials = plan_trials(self._settings, self._inputs, self._input_fn, run_steps, is_timed=is_timed)
        if not trials:
            return None
        if self._options.dry_run:
            self._skipped_trials = trials
            logger.info(f"A real run would try rates from {trials.rates[0]:g} to {trials.rates[-1]:g} first.")
            return None
        return trials.choose_rate(self._make_estimator, devices.connect(self._options), progress)

    def seconds_of_skipped_trials(self) -> float:
        """Returns the most time that a real run would spend on the trials which a dry run leaves out."""
        return self._skipped_trials.most_seconds(self.pace.timing) if self._skipped_trials else 0.0

    def _make_estimator(self, learning_rate: LearningRate) -> Estimator:
        model_fn = make_model_fn(self._settings, self._inputs, learning_rate, one_hot=self._options.use_tpu)
        return self._run.make_estimator(model_fn, self._settings)


def _rate_for_timing(step: tf.Tensor) -> tf.Tensor:
    """Returns a rate too small to ruin any model. It is not 0, or the compiler might leave the update out."""
    return tf.constant(1e-7)
