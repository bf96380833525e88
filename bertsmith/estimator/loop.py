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


class _Interrupted(Exception): ...


@dataclasses.dataclass
class _Span:
    """The metrics of some consecutive steps."""

    pairs: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    seconds: float = 0.0

    def __add__(self, other: "_Span") -> "_Span":
        pairs = {name: self.pairs.get(name, 0) + pair.astype(float) for name, pair in other.pairs.items()}
        return _Span(pairs, self.seconds + other.seconds)

    @property
    def steps(self) -> int:
        return round(self.pairs["rows"][1]) if self.pairs else 0

    def means(self) -> dict[str, float]:
        return {name: float(t / w) for name, (t, w) in self.pairs.items() if w and name not in COUNTS}

    def per_second(self, name: str) -> float:
        return float(self.pairs[name][0] / self.seconds)


@dataclasses.dataclass(kw_only=True)
class TrainingLoop:
    model: BoundModel
    take_steps: TrainStep | None  # None if no step is left.
    last_step: int | None
    kept_step: int  # Gets a checkpoint that stays.
    validation: Validation | None
    folder: ModelDir
    stop_requests: StopRequests
    progress: Progress

    def run(self) -> Mapping[str, float] | None:
        """Returns the metrics of the last weights, if it measured them."""
        self.state, self.devices, self.config = self.model.state, self.model.devices, self.model.config
        self._step = self._saved_at = first_step = self.model.step
        self._unrecorded, self._loop_size, self._data_ended = _Span(), 1, False
        profile_steps = self.config.profile_steps
        while True:
            finished = self._data_ended or (self.last_step is not None and self._step >= self.last_step)
            reason, metrics = self.stop_requests.reason(), None
            if finished or reason or self._step % self.config.save_summary_steps == 0:
                self._record()
            # An evaluation that a stop cuts short is still owed when the run resumes at this step.
            is_owed = self._owes_evaluation(finished)
            if is_owed and not reason:
                metrics = self._evaluate()
                is_owed, reason = not metrics, self.stop_requests.reason()
            if not (finished or is_owed) and self._is_out_of_patience():
                finished = True
                self._record()
            is_kept = self._step % self.config.save_checkpoints_steps == 0 or self._step == self.kept_step
            if finished or reason or is_kept:
                self._save()
            if reason and (is_owed or not finished or reason != TIME_LIMIT):
                raise TrainingStopped(self._step, reason)
            if finished:
                return metrics
            if profile_steps and self._step > first_step:  # The first step is mostly compilation.
                self._profile(min(profile_steps, self._steps_to_next_event()))
                profile_steps = 0
            else:
                self._train(min(self._loop_size, self._steps_to_next_event()))

    def _steps_to_next_event(self) -> int:
        periods = [self.config.save_summary_steps, self.config.save_checkpoints_steps]
        if self.validation:
            periods.append(self.validation.every_steps)
        remaining = self.last_step - self._step if self.last_step else self.config.iterations_per_loop
        if self._step < self.kept_step:
            remaining = min(remaining, self.kept_step - self._step)
        return min(self.config.iterations_per_loop, remaining, *(p - self._step % p for p in periods))

    def _train(self, count: int) -> None:
        assert self.take_steps
        began = time.perf_counter()
        span = _Span(self.take_steps(count), time.perf_counter() - began)
        self._step += span.steps
        if not all(np.isfinite(pair).all() for pair in span.pairs.values()):
            self._diverged()
        self._data_ended = span.steps < count
        self._unrecorded += span
        # Every process must ask for the same number of steps.
        seconds = self.devices.mean(span.seconds)
        self._loop_size = max(1, int(_SECONDS_PER_LOOP * count / seconds))
        if span.steps:
            metrics = span.means()
            if any(name.endswith("_loss") for name in metrics):
                del metrics["loss"]
            pace = f"lr {self._last_rate():.2e}  {span.per_second('rows'):,.1f} seq/s"
            self.progress("training", self._step, self.last_step, f"{self._describe(metrics)}  {pace}")

    def _describe(self, metrics: Mapping[str, float]) -> str:
        """Losses and accuracies, short enough for one line."""
        also = ("epoch", self.validation.metric) if self.validation else ()
        shown = (name for name in metrics if name.endswith(("loss", "accuracy", *also)))
        forms = {"accuracy": ".1%", "epoch": ".3g"}
        text = "  ".join(f"{n} {metrics[n]:{forms.get(n.rpartition('_')[2], '.3f')}}" for n in shown)
        for long, short in {**self.model.outline.short_names, "accuracy": "acc", "_": " "}.items():
            text = text.replace(long, short)
        return text

    def _last_rate(self) -> float:
        return float(self.model.update.optimizer.rate(tf.constant(self._step - 1, tf.int64)))

    def _profile(self, count: int) -> None:
        if not self.devices.is_chief:
            self._train(count)
            return
        with tf.profiler.experimental.Profile(self.folder.path):
            self._train(count)
        logger.info(f"Wrote a profile of {count} steps. See it with: tensorboard --logdir {self.folder.path}")

    def _record(self) -> None:
        span, self._unrecorded = self._unrecorded, _Span()
        if not span.steps:
            return
        metrics = span.means() | {
            "learning_rate": self._last_rate(),
            "sequences_per_second": span.per_second("rows"),
            "tokens_per_second": span.per_second("tokens"),
            "input_wait_seconds": float(span.pairs["wait"][0]),
            "seconds": span.seconds,
        }
        if LOSS_SCALE in self.state:
            metrics["loss_scale"] = float(self.state[LOSS_SCALE].numpy())
            metrics["skipped_steps"] = float(span.pairs["skipped"][0])
        self.folder.record("train", self._step, metrics)

    def _owes_evaluation(self, finished: bool) -> bool:
        if not (validation := self.validation):
            return False
        is_due = (finished or self._step % validation.every_steps == 0) if self._step else validation.at_start
        # Asked of all processes, because one may have read the history while the chief rewrote it.
        return is_due and bool(self.devices.total(float(self.folder.evaluated_at != self._step))[0])

    def _evaluate(self) -> Mapping[str, float] | None:
        """None if a request to stop cut it short."""

        def after_a_batch(stage: str, done: int, total: int | None, detail: str = "") -> None:
            self.progress(stage, done, total, detail)
            if self.stop_requests.reason():
                raise _Interrupted

        assert self.validation
        try:
            metrics, metric = self.validation.measure(after_a_batch), self.validation.metric
        except _Interrupted:
            return None
        for part, own in by_part(metrics).items():
            logger.info(f"Evaluation at step {self._step:,}{part and f' on {part}'}: {self._describe(own)}")
        if self._step:  # The first weights are not this run's work.
            weights = {name: self.state[name] for name in (*self.model.weights, STEP)}
            self.folder.save_if_best(
                self._step, weights, metrics[metric] if metric == "loss" else -metrics[metric]
            )
        self.folder.record("eval", self._step, metrics)
        return metrics

    def _is_out_of_patience(self) -> bool:
        if not (self.validation and self.validation.patience) or self._step % self.validation.every_steps:
            return False
        patience, best = self.validation.patience, self.folder.best_step
        # Asked of all processes, because only the chief knows the best.
        if is_over := self.devices.total(
            float(0 < best <= self._step - patience * self.validation.every_steps)
        )[0]:
            logger.info(f"Stopping early: the last {patience} evaluations brought no better score.")
        return bool(is_over)

    def _save(self) -> None:
        if self._step == self._saved_at:
            return
        # The next loss would show a ruined update, but by then it might have displaced a good checkpoint.
        if not all(math.isfinite(tf.reduce_sum(tf.cast(value, tf.float32))) for value in self.state.values()):
            self._diverged()
        self.folder.save(self._step, self.state, self.kept_step)
        self._saved_at = self._step
        self.devices.total(0.0)  # No process goes on, or exits, before the checkpoint is there.

    def _diverged(self) -> NoReturn:
        kept = f"The last good checkpoint is {self.folder.prefix(self._saved_at)}"
        kept = kept if checkpoint.list_steps(self.folder.path) else "Nothing was saved"
        raise Diverged(
            f"The loss or its gradient became NaN or infinite at step {self._step:,}. {kept}. "
            "Lower the learning rate or lengthen the warm-up, and run again."
        )
