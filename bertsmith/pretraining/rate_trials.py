"""Chooses the learning rate for `adapt` by short trials, each scored on held-out text.

A high rate pays on a new domain. On familiar text, or on little text, it only shakes what the model knows.
Where that line lies depends on the model, the text and its amount, so it is measured.
"""

import dataclasses
import gc
import logging
import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from bertsmith.estimator.devices import Devices
from bertsmith.estimator.estimator import BaseEstimator, InputFn
from bertsmith.estimator.schedules import LearningRate, LinearSchedule
from bertsmith.estimator.timing import Timing
from bertsmith.formats.held_out_loss import LOSS, STANDARD_ERROR
from bertsmith.pretraining import recipes
from bertsmith.pretraining.evaluation import SAMPLED_RECORDS, EvalSample
from bertsmith.pretraining.inputs import PretrainInputs
from bertsmith.pretraining.settings import PretrainSettings
from bertsmith.progress import Progress, no_progress, quietly

logger = logging.getLogger(__name__)

_MOST_STEPS = 40
_FEWEST_RECORDS = 128
_MOST_SHARE_OF_HOURS = 0.25
_FEWEST_TIMED_STEPS = 5
# Learning a document's names and topic lowers the loss on its own end by about this much, and on no other.
_GAIN_FROM_THE_SAME_DOCUMENT = 0.15


MakeEstimator = Callable[[LearningRate], BaseEstimator]


class Score(NamedTuple):
    loss: float
    standard_error: float


@dataclasses.dataclass(frozen=True)
class Trials:
    """Each trial takes the same `steps` from the run's present weights, with its own warm-up and decay."""

    rates: list[float]  # They are in ascending order.
    steps: int
    input_fn: InputFn
    sample: EvalSample
    discount: float  # This much of a gain on the sample may not carry over to other documents.

    def most_seconds(self, timing: Timing) -> float:
        """Returns the time that the trials take if every rate is tried."""
        each = self.steps * timing.step_seconds + self.sample.batches * timing.eval_batch_seconds
        return timing.start_seconds + len(self.rates) * each

    def choose_rate(self, make_estimator: MakeEstimator, devices: Devices, progress: Progress) -> float:
        """Runs the trials, and returns the learning rate for the run. Nothing is written."""
        logger.info(
            f"Trying learning rates from {self.rates[0]:g} up, in at most {len(self.rates)} trials of "
            f"{self.steps} steps. Give --learning_rate to skip them."
        )
        # The run loads the same weights, and says what there is to say of them.
        with quietly("formats"), devices.together():
            scores = self._scores(make_estimator, devices, progress)
        gc.collect()  # The run needs the memory of the trials' weights.
        return lowest_rate_near_the_best(scores, self.discount)

    def _scores(
        self, make_estimator: MakeEstimator, devices: Devices, progress: Progress
    ) -> dict[float, Score]:
        # As variables, these can change from trial to trial while the step is compiled only once.
        with devices.strategy.scope():
            peak_rate = tf.Variable(0.0, trainable=False)
            first_step = tf.Variable(0, dtype=tf.int64, trainable=False)
        shape = LinearSchedule(1.0, self.steps, recipes.default_warmup_steps("adapt", "linear", self.steps))
        training = make_estimator(lambda step: peak_rate * shape(step - first_step)).restore(self.input_fn)
        first_step.assign(training.step)
        evaluation = training.evaluation(self.sample.eval_input.input_fn)

        with training.stepping() as take_steps:

            def score(rate: float) -> Score:
                peak_rate.assign(rate)
                for step in range(1, self.steps + 1):
                    if not all(np.isfinite(pair).all() for pair in take_steps(1).values()):
                        return Score(math.inf, 0.0)
                    progress("trying a rate", step, self.steps, f"lr {rate:g}")
                metrics = evaluation(no_progress)
                return Score(metrics[LOSS], metrics[STANDARD_ERROR])

            def from_the_start(rate: float) -> Score:
                if rate != self.rates[0]:
                    training.rewind()
                    take_steps.rewind()
                found = score(rate)
                logger.info(f"At a rate of {rate:g}, the held-out masked-LM loss is {found.loss:.3f}.")
                return found

            return scores_while_improving(self.rates, from_the_start)


def plan_trials(
    settings: PretrainSettings, inputs: PretrainInputs, input_fn: InputFn, run_steps: int, *, is_timed: bool
) -> Trials | None:
    """Returns the trials for a run, or None if they cannot be made. `is_timed` is for --train_hours."""
    # The part that was set aside is like the training text, which an --eval_file need not be.
    set_aside = inputs.records.held_out_parts(settings.shares)
    held_out = set_aside or inputs.held_out
    if not held_out:
        logger.info(
            "Without held-out records no learning rate can be tried, so the run gets a low one. "
            "For more gain on a new domain, give --eval_file, or records from `bertsmith create-data`."
        )
        return None
    rates = recipes.trial_rates(
        inputs.config.hidden_size, settings.train_batch_size * inputs.records.max_seq_length
    )
    steps = min(run_steps, _MOST_STEPS)
    if is_timed:
        steps = min(steps, int(run_steps * _MOST_SHARE_OF_HOURS / len(rates)))
        if steps < _FEWEST_TIMED_STEPS:
            logger.info("--train_hours leaves no time to try learning rates, so the run gets a low one.")
            return None
    # A trial is scored on no more rows than it trains on, so scoring stays the smaller part of it.
    records = min(max(steps * settings.train_batch_size, _FEWEST_RECORDS), SAMPLED_RECORDS)
    batches = math.ceil(records / settings.eval_batch_size)
    sample = EvalSample.of(held_out, batches, settings.eval_batch_size, inputs.config.vocab_size)
    has_document_ends = any(not part.has_whole_documents for part in held_out.listed_held_out)
    discount = _GAIN_FROM_THE_SAME_DOCUMENT if set_aside and has_document_ends else 0.0
    return Trials(rates, steps, input_fn, sample, discount)


def scores_while_improving(rates: Iterable[float], score: Callable[[float], Score]) -> dict[float, Score]:
    """Tries the rates in turn, up to the first that does no better than the one before it."""
    scores = {}
    best_loss = math.inf
    for rate in rates:
        scores[rate] = score(rate)
        if not scores[rate].loss < best_loss:  # A NaN is no better either.
            break
        best_loss = scores[rate].loss
    return scores


def lowest_rate_near_the_best(scores: Mapping[float, Score], discount: float) -> float:
    """Returns the lowest rate whose loss is within one standard error and `discount` of the best.

    A gain that small may be chance, and a rate that is too high costs far more than one that is too low.
    """
    finite = {rate: score for rate, score in scores.items() if math.isfinite(score.loss)}
    if not finite:
        return min(scores)
    best = min(finite.values())
    limit = best.loss + best.standard_error + discount
    return min(rate for rate, score in finite.items() if score.loss <= limit)
