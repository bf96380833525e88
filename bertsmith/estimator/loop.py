"""The outer loop: between runs of steps it reports, evaluates, saves and decides whether to stop."""

import dataclasses
import logging
import math
import time
from collections.abc import Callable, Mapping
from typing import NoReturn

import numpy as np
import tensorflow as tf

from bertsmith.errors import Diverged, TrainingStopped
from bertsmith.estimator.model_dir import ModelDir
from bertsmith.estimator.state import LOSS_SCALE, BoundModel
from bertsmith.estimator.step import COUNTS, TrainStep
from bertsmith.estimator.stopping import TIME_LIMIT, StopRequests
from bertsmith.formats import checkpoint
from bertsmith.formats.checkpoint import STEP
from bertsmith.formats.history import by_part
from bertsmith.progress import Progress

logger = logging.getLogger(__name__)

_SECONDS_PER_LOOP = 1.0  # Python sees signals only between loops.
_FORMATS = {"accuracy": ".1%", "epoch": ".3g"}  # A metric's format goes by the last word of its name.


@dataclasses.dataclass(frozen=True)
class Validation:
    """Judges the weights every so many steps, and at the end. The best by `metric` are kept in `best/`.

    `measure` must report progress after each batch, which is where a request to stop interrupts it.
    """

    measure: Callable[[Progress], Mapping[str, float]]
    every_steps: int
    at_start: bool = False
    metric: str = "loss"  # Lower is better for "loss", and higher for any other.
    patience: int | None = None  # Training ends after this many evaluations in a row that were not the best.


class _EvaluationInterrupted(Exception):
    """A request to stop came while the weights were being measured."""


@dataclasses.dataclass
class _StepTotals:
    """The (total, weight) pair of each metric, summed over some consecutive steps."""

    pairs: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    seconds: float = 0.0

    def __add__(self, other: "_StepTotals") -> "_StepTotals":
        pairs = {name: self.pairs.get(name, 0) + pair.astype(float) for name, pair in other.pairs.items()}
        return _StepTotals(pairs, self.seconds + other.seconds)

    @property
    def steps(self) -> int:
        """The number of steps. Each adds 1 to the weight of the count of rows."""
        return round(self.pairs["rows"][1]) if self.pairs else 0

    def means(self) -> dict[str, float]:
        return {
            name: float(total / weight)
            for name, (total, weight) in self.pairs.items()
            if weight and name not in COUNTS
        }

    def total(self, name: str) -> float:
        return float(self.pairs[name][0])

    def per_second(self, name: str) -> float:
        return self.total(name) / self.seconds


class TrainingLoop:
    """Takes a model from its step to `last_step`, or to the end of its data if that is None."""

    def __init__(
        self,
        *,
        model: BoundModel,
        take_steps: TrainStep | None,
        last_step: int | None,
        kept_step: int,
        validation: Validation | None,
        folder: ModelDir,
        stop_requests: StopRequests,
        progress: Progress,
    ) -> None:
        """Prepares the loop.

        `take_steps` is None if no step is left. `kept_step` gets a checkpoint that is never pruned.
        """
        self._model = model
        self._devices = model.devices
        self._config = model.config
        self._take_steps = take_steps
        self._last_step = last_step
        self._kept_step = kept_step
        self._validation = validation
        self._folder = folder
        self._stop_requests = stop_requests
        self._progress = progress

        self._step = model.step
        self._saved_step = self._step
        self._unrecorded = _StepTotals()
        self._steps_per_loop = 1
        self._has_data_ended = False

    def run(self) -> None:
        first_step = self._step
        profile_steps = self._config.profile_steps
        while not self._between_steps():
            if profile_steps and self._step > first_step:  # The first step is mostly compilation.
                self._profile(min(profile_steps, self._steps_to_next_event()))
                profile_steps = 0
            else:
                self._train(min(self._steps_per_loop, self._steps_to_next_event()))

    def _between_steps(self) -> bool:
        """Records, evaluates and saves where that is due. Returns whether training is finished."""
        self._folder.check_uploads()
        has_reached_the_end = self._last_step is not None and self._step >= self._last_step
        is_finished = has_reached_the_end or self._has_data_ended
        stop_reason = self._stop_requests.reason()
        if is_finished or stop_reason or self._step % self._config.save_summary_steps == 0:
            self._record()

        # An evaluation that a stop cuts short is still owed when the run resumes at this step.
        owes_evaluation = self._owes_evaluation(is_finished)
        if owes_evaluation and not stop_reason:
            owes_evaluation = not self._evaluate()
            stop_reason = self._stop_requests.reason()
        if not is_finished and not owes_evaluation and self._is_out_of_patience():
            is_finished = True
            self._record()

        is_checkpoint_due = self._step % self._config.save_checkpoints_steps == 0
        if is_finished or stop_reason or is_checkpoint_due or self._step == self._kept_step:
            self._save()

        # A run that ends just as its time does has not been stopped. A signal stops even the export after it.
        has_ended_in_time = stop_reason == TIME_LIMIT and is_finished and not owes_evaluation
        if stop_reason and not has_ended_in_time:
            raise TrainingStopped(self._step, stop_reason)
        return is_finished

    def _steps_to_next_event(self) -> int:
        periods = [self._config.save_summary_steps, self._config.save_checkpoints_steps]
        if self._validation:
            periods.append(self._validation.every_steps)
        distances = [period - self._step % period for period in periods]
        if self._last_step:
            distances.append(self._last_step - self._step)
        if self._step < self._kept_step:
            distances.append(self._kept_step - self._step)
        return min(self._config.iterations_per_loop, *distances)

    def _train(self, count: int) -> None:
        assert self._take_steps
        began = time.perf_counter()
        pairs = self._take_steps(count)
        totals = _StepTotals(pairs, time.perf_counter() - began)
        self._step += totals.steps
        if not all(np.isfinite(pair).all() for pair in pairs.values()):
            self._diverged()
        self._has_data_ended = totals.steps < count
        self._unrecorded += totals
        # Every process must ask for the same number of steps, so they use their mean time.
        seconds = self._devices.mean(totals.seconds)
        self._steps_per_loop = max(1, int(_SECONDS_PER_LOOP * count / seconds))
        if totals.steps:
            self._report(totals)

    def _report(self, totals: _StepTotals) -> None:
        metrics = totals.means()
        if any(name.endswith("_loss") for name in metrics):  # The line has no room for their sum.
            del metrics["loss"]
        speed = f"{totals.per_second('rows'):,.1f} seq/s"
        detail = f"{self._describe(metrics)}  lr {self._last_rate():.2e}  {speed}"
        self._progress("training", self._step, self._last_step, detail)

    def _describe(self, metrics: Mapping[str, float]) -> str:
        """Returns the losses and accuracies, short enough for one line."""
        endings = ["loss", "accuracy"]
        if self._validation:
            endings += ["epoch", self._validation.metric]
        parts = []
        for name, value in metrics.items():
            if name.endswith(tuple(endings)):
                last_word = name.rpartition("_")[2]
                parts.append(f"{name} {value:{_FORMATS.get(last_word, '.3f')}}")
        text = "  ".join(parts)
        for long, short in {**self._model.outline.short_names, "accuracy": "acc", "_": " "}.items():
            text = text.replace(long, short)
        return text

    def _last_rate(self) -> float:
        return float(self._model.update.optimizer.rate(tf.constant(self._step - 1, tf.int64)))

    def _profile(self, count: int) -> None:
        if not self._devices.is_chief:
            self._train(count)
            return
        path = self._folder.path
        with tf.profiler.experimental.Profile(self._folder.log_folder):
            self._train(count)
        logger.info(f"Wrote a profile of {count} steps. See it with: tensorboard --logdir {path}")

    def _record(self) -> None:
        """Writes a line of the history for the steps since the last one."""
        totals = self._unrecorded
        if not totals.steps:
            return
        self._unrecorded = _StepTotals()
        metrics = totals.means() | {
            "learning_rate": self._last_rate(),
            "sequences_per_second": totals.per_second("rows"),
            "tokens_per_second": totals.per_second("tokens"),
            "input_wait_seconds": totals.total("wait"),
            "seconds": totals.seconds,
        }
        if LOSS_SCALE in self._model.state:
            metrics["loss_scale"] = float(self._model.state[LOSS_SCALE].numpy())
            metrics["skipped_steps"] = totals.total("skipped")
        self._folder.record("train", self._step, metrics)

    def _owes_evaluation(self, is_finished: bool) -> bool:
        if not self._validation:
            return False
        if self._step:
            is_due = is_finished or self._step % self._validation.every_steps == 0
        else:
            is_due = self._validation.at_start
        # All processes are asked, because one may have read the history while the chief rewrote it.
        return is_due and self._devices.any(self._folder.evaluated_at != self._step)

    def _evaluate(self) -> bool:
        """Measures and records the weights. Returns False if a request to stop cut that short."""
        assert self._validation

        def after_a_batch(stage: str, done: int, total: int | None, detail: str = "") -> None:
            self._progress(stage, done, total, detail)
            if self._stop_requests.reason():
                raise _EvaluationInterrupted

        try:
            metrics = self._validation.measure(after_a_batch)
        except _EvaluationInterrupted:
            return False
        for part, own_metrics in by_part(metrics).items():
            place = f" on {part}" if part else ""
            logger.info(f"Evaluation at step {self._step:,}{place}: {self._describe(own_metrics)}")
        if self._step:  # The first weights are not this run's work, so they never count as its best.
            weights = {name: self._model.state[name] for name in (*self._model.weights, STEP)}
            score = metrics[self._validation.metric]
            self._folder.save_if_best(
                self._step, weights, score if self._validation.metric == "loss" else -score
            )
        self._folder.record("eval", self._step, metrics)
        return True

    def _is_out_of_patience(self) -> bool:
        validation = self._validation
        if not validation or not validation.patience or self._step % validation.every_steps:
            return False
        best_step = self._folder.best_step
        steps_of_patience = validation.patience * validation.every_steps
        # All processes are asked, because only the chief knows the best step.
        if not self._devices.any(best_step > 0 and self._step >= best_step + steps_of_patience):
            return False
        logger.info(f"Stopping early: the last {validation.patience} evaluations brought no better score.")
        return True

    def _save(self) -> None:
        if self._step == self._saved_step:
            return
        # The next loss would show a ruined update, but by then it might have displaced a good checkpoint.
        for variable in self._model.state.values():
            if not math.isfinite(tf.reduce_sum(tf.cast(variable, tf.float32))):
                self._diverged()
        self._folder.save(self._step, self._model.state, self._kept_step)
        self._saved_step = self._step
        self._devices.wait_for_all()  # No process may go on before the chief has saved.

    def _diverged(self) -> NoReturn:
        self._folder.check_uploads(wait=True)
        if checkpoint.list_steps(self._folder.path):
            kept = f"The last good checkpoint is {self._folder.prefix(self._saved_step)}"
        else:
            kept = "Nothing was saved"
        raise Diverged(
            f"The loss or its gradient became NaN or infinite at step {self._step:,}. {kept}. "
            "Lower the learning rate or lengthen the warm-up, and run again."
        )
