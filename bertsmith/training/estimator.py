"""The Estimator contract on `tf.function` and `tf.distribute`."""

import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.formats import checkpoint
from bertsmith.formats.assets import Assets
from bertsmith.progress import Progress, no_progress
from bertsmith.training import devices
from bertsmith.training.inference import Inference
from bertsmith.training.model_call import ModelCall
from bertsmith.training.optimizers import Update
from bertsmith.training.outer_loop import OuterLoop
from bertsmith.training.run_config import RunConfig
from bertsmith.training.run_folder import RunFolder
from bertsmith.training.spec import ModeKeys, call_with_accepted
from bertsmith.training.state import STEP, create_variables, first_values, saved_values
from bertsmith.training.stopping import StopRequests
from bertsmith.training.train_step import TrainLoop

logger = logging.getLogger(__name__)
InputFn = Callable[..., Any]


class Estimator:
    """Trains, evaluates and runs `model_fn(features, labels, mode, params)` on all visible devices.

    `input_fn(params)` returns a `tf.data.Dataset` of whole batches, the same in every process. `params`
    also holds `batch_size`, `seed` and `start_step`; and for `model_fn`, `weight_totals`: for each feature
    named `*_weights`, the divisor that makes a weighted sum the mean over the whole batch.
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
        assets: Assets | None = None,
    ) -> None:
        """`assets` are kept beside the checkpoints, so that an export needs only the folder."""
        self.config, self.params = config or RunConfig(), dict(params or {})
        if not (model_dir := model_dir or self.config.model_dir):
            raise BertsmithError("An Estimator needs a model_dir, as an argument or in its RunConfig.")
        self.model_dir = str(model_dir)
        self._model_fn, self._assets = model_fn, assets
        self._batch_sizes = {
            ModeKeys.TRAIN: train_batch_size,
            ModeKeys.EVAL: eval_batch_size,
            ModeKeys.PREDICT: predict_batch_size,
        }
        self._devices = devices.connect(self.config)

    @property
    def is_chief(self) -> bool:
        """Whether this is the one process that should write results."""
        return self._devices.is_chief

    def latest_checkpoint(self) -> str | None:
        steps = checkpoint.list_steps(self.model_dir)
        return self._folder().prefix(steps[-1]) if steps else None

    def train(
        self,
        input_fn: InputFn,
        *,
        steps: int | None = None,
        max_steps: int | None = None,
        eval_input_fn: InputFn | None = None,
        eval_every_steps: int | None = None,
        progress: Progress = no_progress,
    ) -> "Estimator":
        """Trains for `steps` more steps, up to step `max_steps`, or until the data ends.

        `eval_input_fn` is evaluated every `eval_every_steps` (by default, at every checkpoint) and at the
        end, and the weights with the lowest loss are kept in `best/`.
        Raises `TrainingStopped` after a signal or `max_run_minutes`.
        """
        if steps is not None and max_steps is not None:
            raise BertsmithError(f"Give steps ({steps}) or max_steps ({max_steps}), not both.")
        folder, stop_requests = self._folder(), StopRequests(self._devices, self.config.max_run_minutes)
        with stop_requests.listening(), folder.locked(), self._devices.noticing_lost_processes():
            model, _ = self._bind(input_fn, ModeKeys.TRAIN)
            values = folder.newest_values(model, self._assets, with_optimizer=True)
            resumed = values is not None
            values = values or first_values(model, self.config.random_seed)
            state = create_variables(model, values, self._devices, self.config, with_optimizer=True)
            step = int(state[STEP].numpy())
            last_step = max_steps if steps is None else step + steps
            if last_step is not None and step >= last_step:
                logger.info(
                    f"Nothing is left to train: {self.model_dir} is at step {step:,} of {last_step:,}."
                )
                return self
            if resumed:
                unused = "; any --init_checkpoint is not used" if model.outline.init_checkpoint else ""
                logger.info(f"Resuming at step {step:,} from {folder.prefix(step)}{unused}.")
            logger.info(f"Training on {self._devices} in {self.config.precision}.")

            assert model.outline.train_op
            dataset = self._dataset(input_fn, ModeKeys.TRAIN, start_step=step)
            loop = OuterLoop(
                take_steps=TrainLoop(model, state, dataset, self._devices, self.config),
                learning_rate=model.outline.train_op.optimizer.rate,
                evaluate=self._evaluator(eval_input_fn, state, stop_requests) if eval_input_fn else None,
                eval_every_steps=eval_every_steps or self.config.save_checkpoints_steps,
                last_step=last_step,
                state=state,
                folder=folder,
                stop_requests=stop_requests,
                devices=self._devices,
                config=self.config,
                progress=progress,
            )
            with folder.recording(step, self._settings(model.outline.train_op), self._assets):
                loop.run()
        return self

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
        state = self._restore(model, checkpoint_path)

        def batches() -> Iterator[Any]:
            for done, batch in enumerate(itertools.islice(dataset, steps), 1):
                yield batch
                progress("evaluating", done, steps)

        results = Inference(model, state, self._devices, self.config).evaluate(batches())
        return {**results, STEP: int(state[STEP].numpy())}

    def predict(self, input_fn: InputFn, *, checkpoint_path: str | None = None) -> Iterator[Any]:
        """Each example's predictions as NumPy values, in input order."""
        model, dataset = self._bind(input_fn, ModeKeys.PREDICT)
        return Inference(model, self._restore(model, checkpoint_path), self._devices, self.config).predict(
            dataset
        )

    def _folder(self) -> RunFolder:
        return RunFolder(
            self.model_dir, is_chief=self.is_chief, keep_checkpoint_max=self.config.keep_checkpoint_max
        )

    def _params(self, mode: str, start_step: int = 0) -> dict[str, Any]:
        batch_size = {"batch_size": self._batch_sizes[mode]} if self._batch_sizes[mode] else {}
        return {**self.params, **batch_size, "seed": self.config.random_seed, "start_step": start_step}

    def _dataset(self, input_fn: InputFn, mode: str, start_step: int = 0) -> tf.data.Dataset:
        dataset = call_with_accepted(input_fn, params=self._params(mode, start_step), mode=mode)
        if not isinstance(dataset, tf.data.Dataset):
            raise BertsmithError(f"input_fn returned {type(dataset)}, not a tf.data.Dataset of batches.")
        return dataset

    def _bind(self, input_fn: InputFn, mode: str) -> tuple[ModelCall, tf.data.Dataset]:
        dataset = self._dataset(input_fn, mode)
        return ModelCall(self._model_fn, mode, self._params(mode), self.config, dataset.element_spec), dataset

    def _restore(self, model: ModelCall, checkpoint_path: str | None) -> dict[str, tf.Variable]:
        if checkpoint_path:
            values = saved_values(model, str(checkpoint_path), with_optimizer=False)
        elif not (values := self._folder().newest_values(model, self._assets, with_optimizer=False) or {}):
            if not model.outline.init_checkpoint:
                logger.warning(f"{self.model_dir} holds no checkpoint, so the weights are random.")
            values = first_values(model, self.config.random_seed)
        return create_variables(model, values, self._devices, self.config, with_optimizer=False)

    def _evaluator(
        self, input_fn: InputFn, state: Mapping[str, tf.Variable], stop_requests: StopRequests
    ) -> Callable[[], dict[str, float] | None]:
        model, dataset = self._bind(input_fn, ModeKeys.EVAL)
        inference = Inference(model, state, self._devices, self.config)

        def batches() -> Iterator[Any]:
            for batch in dataset:
                yield batch
                if stop_requests.reason():
                    return

        def evaluate() -> dict[str, float] | None:
            figures = inference.evaluate(batches())
            return None if stop_requests.reason() else figures

        return evaluate

    def _settings(self, update: Update) -> dict[str, Any]:
        """What decides the course of a run, so that a resumed one can say what has changed."""
        optimizer = dataclasses.asdict(update.optimizer)
        rate = optimizer.pop("learning_rate")
        settings = {
            **self.params,
            "train_batch_size": self._batch_sizes[ModeKeys.TRAIN],
            **(rate if isinstance(rate, dict) else {"learning_rate": rate}),
            **optimizer,
            "name": None,
            "optimizer": type(update.optimizer).__name__,
            "max_gradient_norm": update.max_gradient_norm,
            "random_seed": self.config.random_seed,
            "precision": self.config.precision,
            "gradient_accumulation_steps": self.config.gradient_accumulation_steps,
            "replicas": self._devices.replicas,
        }
        return {name: value for name, value in settings.items() if isinstance(value, str | int | float)}
