"""The Estimator contract on `tf.function` and `tf.distribute`."""

import dataclasses
import inspect
import itertools
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.estimator import devices, hardware, traps
from bertsmith.estimator.config import RunConfig
from bertsmith.estimator.inference import Inference
from bertsmith.estimator.loop import TrainingLoop
from bertsmith.estimator.rehearsal import Rehearsal, rehearse
from bertsmith.estimator.schedules import Schedule
from bertsmith.estimator.spec import ModeKeys, Scorer, call_with_accepted
from bertsmith.estimator.state import BoundModel
from bertsmith.estimator.step import TrainStep, check_divisible
from bertsmith.estimator.stopping import StopRequests
from bertsmith.formats import checkpoint
from bertsmith.formats.checkpoint import STEP
from bertsmith.progress import Progress, no_progress
from bertsmith.runs.folder import ModelFiles, RunFolder
from bertsmith.runs.summary import read_settings

logger = logging.getLogger(__name__)
InputFn = Callable[..., Any]


class Estimator:
    """Trains, evaluates and runs `model_fn(features, labels, mode, params)` on all visible devices.

    `input_fn(params)` returns a `tf.data.Dataset` of whole batches, the same in every process. In training,
    one that also takes `host_share=(index, count)` returns only that part of each batch. `params`
    also holds `batch_size`, `seed` and `start_step`; and for `model_fn`, `weight_totals`: for each feature
    named `*_weights`, the divisor that makes a weighted sum the mean over the whole batch. Tokens per second
    are counted from the [batch, length] feature named `*_mask` that has the most nonzero values.
    """

    def __init__(
        self,
        model_fn: Callable[..., Any],
        model_dir: str | None = None,
        config: RunConfig | None = None,
        params: Mapping[str, Any] | None = None,
        *,
        train_batch_size: int | None = None,
        eval_batch_size: int | None = None,
        predict_batch_size: int | None = None,
        assets: ModelFiles | None = None,
    ) -> None:
        self.config, self.params = config or RunConfig(), dict(params or {})
        self.model_dir = files.as_path(model_dir or self.config.model_dir or "")
        self._model_fn, self._assets = model_fn, assets
        self._batch_sizes = {
            ModeKeys.TRAIN: train_batch_size,
            ModeKeys.EVAL: eval_batch_size,
            ModeKeys.PREDICT: predict_batch_size,
        }
        self._devices = devices.connect(self.config)
        self.last_evaluation: dict[str, float] = {}  # The last one that `train` made, if it was whole.

    @property
    def is_chief(self) -> bool:
        """Whether this is the one process that should write results."""
        return self._devices.is_chief

    def latest_checkpoint(self) -> str | None:
        steps = checkpoint.list_steps(self.model_dir) if self.model_dir else []
        return checkpoint.prefix_at(self.model_dir, steps[-1]) if steps else None

    def train(
        self,
        input_fn: InputFn,
        *,
        steps: int | None = None,
        max_steps: int | None = None,
        eval_input_fn: InputFn | None = None,
        scorer: Scorer | None = None,
        eval_every_steps: int | None = None,
        evaluate_first: bool = False,
        origin: Mapping[str, Any] | None = None,
        progress: Progress = no_progress,
    ) -> "Estimator":
        """Trains for `steps` more steps, up to step `max_steps`, or until the data ends.

        `eval_input_fn` is evaluated every `eval_every_steps` (by default, at every checkpoint) and at the
        end, and the weights with the lowest loss are kept in `best/`. A `scorer` takes its place.
        `evaluate_first` adds step 0. `origin` has fields for this start's entry in `starts.json`.
        Raises `TrainingStopped` after a signal or `max_run_minutes`.
        """
        if steps is not None and max_steps is not None:
            raise BertsmithError(f"Give steps ({steps}) or max_steps ({max_steps}), not both.")
        if not self.model_dir:
            raise BertsmithError(
                "To train, an Estimator needs a model_dir, as an argument or in its RunConfig."
            )
        folder, stop_requests = self._folder(), StopRequests(self._devices.total, self.config.max_run_minutes)
        judge = scorer or eval_input_fn
        with stop_requests.listening(), folder.locked(), self._devices.together():
            model, dataset = self._bind(input_fn, ModeKeys.TRAIN)
            # A user's own model_fn may meet `evaluate` only hours from now.
            if not judge and not origin:
                self._try_evaluation(dataset)
            resumed = bool(values := folder.read_newest(model.saved_values, self._settings(model)))
            model.create_variables(values or model.first_values())
            step = model.step
            last_step = max_steps if steps is None else step + steps
            is_owed = judge and step == last_step and self._devices.total(folder.lacks_evaluation(step))[0]
            if last_step is not None and step >= last_step and not is_owed:
                logger.info(f"Nothing is left to train: the run is at step {step:,} of {last_step:,}.")
                return self
            if resumed:
                unused = "; any --init_checkpoint is not used" if model.outline.init_checkpoint else ""
                logger.info(f"Resuming at step {step:,} from {folder.prefix(step)}{unused}.")
            elif not origin:  # A command says so in the terms of its flags.
                _say_first_weights(model.outline.init_checkpoint)
            logger.info(f"Training on {self._devices} in {self.config.precision}.")

            if step:
                dataset = self._dataset(input_fn, ModeKeys.TRAIN, start_step=step)
                self._continue_schedule(model)
            loop = TrainingLoop(
                model=model,
                take_steps=TrainStep(model, dataset, is_share=self._takes_share(input_fn)),
                evaluate=self._evaluator(judge, model, stop_requests) if judge else None,
                scorer=scorer,
                eval_every_steps=eval_every_steps or self.config.save_checkpoints_steps,
                evaluates_first=evaluate_first,
                last_step=last_step,
                folder=folder,
                stop_requests=stop_requests,
                progress=progress,
            )
            start = {"hardware": hardware.describe(self._devices), **(origin or {})}
            with folder.recording(step, self._settings(model), start):
                loop.run()
        return self

    def rehearse(
        self, input_fn: InputFn, *, eval_input_fn: InputFn | None = None, seconds: float = 5
    ) -> Rehearsal:
        """Starts as `train` would, and times steps for about `seconds`. Writes nothing."""
        began = time.monotonic()
        with self._devices.together():
            model, dataset = self._bind(input_fn, ModeKeys.TRAIN)
            saved = self._folder().read_newest(model.saved_values, self._settings(model))
            model.create_variables(saved or model.first_values())
            take_steps = TrainStep(model, dataset, is_share=self._takes_share(input_fn))
            if not eval_input_fn:
                return rehearse(model, take_steps, None, began, seconds)
            inference, batches = self._sharing_weights(model, eval_input_fn, ModeKeys.EVAL)
            batch = next(iter(batches))
            return rehearse(
                model, take_steps, lambda count: inference.evaluate([batch] * count), began, seconds
            )

    def evaluate(
        self,
        input_fn: InputFn,
        steps: int | None = None,
        *,
        checkpoint_path: str | None = None,
        progress: Progress = no_progress,
    ) -> dict[str, float]:
        """The metrics, `loss` and `global_step`, over the whole dataset or its first `steps` batches."""
        model, dataset = self._bind(input_fn, ModeKeys.EVAL)

        def batches() -> Iterator[Any]:
            for done, batch in enumerate(itertools.islice(dataset, steps), 1):
                yield batch
                progress("evaluating", done, steps)

        with self._devices.together():
            return self._restore(model, checkpoint_path).evaluate(batches()) | {STEP: model.step}

    def predict(self, input_fn: InputFn, *, checkpoint_path: str | None = None) -> Iterator[Any]:
        """Each example's predictions as NumPy values, in input order."""
        model, dataset = self._bind(input_fn, ModeKeys.PREDICT)
        inference = self._restore(model, checkpoint_path)

        def predictions() -> Iterator[Any]:
            with self._devices.together():
                yield from inference.predict(dataset)

        return predictions()

    def _continue_schedule(self, model: BoundModel) -> None:
        optimizer = model.update.optimizer
        if isinstance(optimizer.learning_rate, Schedule):
            schedule = optimizer.learning_rate.continuing(read_settings(self.model_dir), model.step)
            optimizer = dataclasses.replace(optimizer, learning_rate=schedule)
            model.update = dataclasses.replace(model.update, optimizer=optimizer)
            if schedule.rewarm_start == model.step:
                logger.info(
                    f"The run is longer now, so it warms up again until step {schedule.rewarm_end:,}."
                )

    def _try_evaluation(self, dataset: tf.data.Dataset) -> None:
        try:
            BoundModel(
                self._model_fn, ModeKeys.EVAL, self._params(ModeKeys.EVAL), self.config, dataset.element_spec
            )
        except traps.ForeignMetrics:
            raise
        except Exception as error:  # It may never be evaluated, or be so on other features.
            logger.info(f"model_fn cannot evaluate the training batches ({error!r}).")

    def _folder(self) -> RunFolder:
        keep = self.config.keep_checkpoint_max
        return RunFolder(self.model_dir, self._assets, is_chief=self.is_chief, keep=keep)

    def _params(self, mode: str, start_step: int = 0) -> dict[str, Any]:
        batch_size = {"batch_size": self._batch_sizes[mode]} if self._batch_sizes[mode] else {}
        return {**self.params, **batch_size, "seed": self.config.random_seed, "start_step": start_step}

    def _dataset(self, input_fn: InputFn, mode: str, start_step: int = 0) -> tf.data.Dataset:
        if mode == ModeKeys.TRAIN and self._takes_share(input_fn):  # Or hosts might get shares of two sizes.
            check_divisible(self._batch_sizes[mode] or 0, self._devices.replicas, self.config)
        share = (self._devices.index, self._devices.processes) if mode == ModeKeys.TRAIN else (0, 1)
        with self._devices.in_this_process():
            dataset = call_with_accepted(
                input_fn, params=self._params(mode, start_step), mode=mode, host_share=share
            )
        if not isinstance(dataset, tf.data.Dataset):
            raise BertsmithError(f"input_fn returned {type(dataset)}, not a tf.data.Dataset of batches.")
        return dataset

    def _takes_share(self, input_fn: InputFn) -> bool:
        return self._devices.processes > 1 and "host_share" in inspect.signature(input_fn).parameters

    def _bind(self, input_fn: InputFn, mode: str) -> tuple[BoundModel, tf.data.Dataset]:
        dataset = self._dataset(input_fn, mode)
        model = BoundModel(self._model_fn, mode, self._params(mode), self.config, dataset.element_spec)
        return model, dataset

    def _restore(self, model: BoundModel, checkpoint_path: str | None) -> Inference:
        values = model.saved_values(files.as_path(checkpoint_path)) if checkpoint_path else {}
        if self.model_dir and not checkpoint_path:
            values = self._folder().read_newest(model.saved_values)
        if model.weights and not values and not model.outline.init_checkpoint:
            lack = f"{self.model_dir} holds no checkpoint" if self.model_dir else "No checkpoint is named"
            raise BertsmithError(f"{lack}, so the weights would be random. Train first, or name a model.")
        model.create_variables(values or model.first_values())
        return Inference(model)

    def _sharing_weights(
        self, trained: BoundModel, input_fn: InputFn, mode: str
    ) -> tuple[Inference, tf.data.Dataset]:
        model, dataset = self._bind(input_fn, mode)
        model.state = trained.state
        return Inference(model), dataset

    def _evaluator(
        self, judge: InputFn | Scorer, trained: BoundModel, stop_requests: StopRequests
    ) -> Callable:
        input_fn, mode = (
            (judge.input_fn, ModeKeys.PREDICT) if isinstance(judge, Scorer) else (judge, ModeKeys.EVAL)
        )
        inference, dataset = self._sharing_weights(trained, input_fn, mode)

        def batches() -> Iterator[Any]:
            for batch in dataset:
                yield batch
                if stop_requests.reason():
                    return

        def evaluate() -> Mapping[str, float] | None:
            if isinstance(judge, Scorer):
                predictions = list(inference.predict(batches()))
                return None if stop_requests.reason() else judge.score(predictions, trained.step)
            metrics = inference.evaluate(batches())
            self.last_evaluation = {} if stop_requests.reason() else metrics | {STEP: trained.step}
            return metrics if self.last_evaluation else None

        return evaluate

    def _settings(self, model: BoundModel) -> dict[str, Any]:
        """What decides the course of a run, so that a resumed one can say what has changed."""
        settings = {
            **self.params,
            "train_batch_size": self._batch_sizes[ModeKeys.TRAIN],
            **model.update.optimizer.settings(),
            "max_gradient_norm": model.update.max_gradient_norm,
            "random_seed": self.config.random_seed,
            "precision": self.config.precision,
            "gradient_accumulation_steps": self.config.gradient_accumulation_steps,
            "replicas": self._devices.replicas,
        }
        return {name: value for name, value in settings.items() if isinstance(value, str | int | float)}


def _say_first_weights(start: object) -> None:
    if start:
        logger.info(f"The first weights are from {getattr(start, '__qualname__', start)}.")
    else:
        logger.warning(
            "The first weights are random, because model_fn's EstimatorSpec has no init_checkpoint."
        )
