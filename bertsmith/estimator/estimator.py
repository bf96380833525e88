"""The Estimator contract on `tf.function` and `tf.distribute`."""

import contextlib
import inspect
import itertools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.estimator import devices, mistakes
from bertsmith.estimator.config import RunConfig
from bertsmith.estimator.inference import Inference
from bertsmith.estimator.loop import TrainingLoop, Validation
from bertsmith.estimator.metrics import Metric
from bertsmith.estimator.model_dir import ModelDir
from bertsmith.estimator.spec import ModeKeys, call_with_accepted
from bertsmith.estimator.state import BoundModel
from bertsmith.estimator.step import TrainStep, check_divisible
from bertsmith.estimator.stopping import StopRequests
from bertsmith.formats import checkpoint
from bertsmith.formats.checkpoint import STEP
from bertsmith.progress import Progress, no_progress

logger = logging.getLogger(__name__)
InputFn = Callable[..., Any]


class Estimator:
    """Trains, evaluates and runs `model_fn(features, labels, mode, params)` on all visible devices.

    `input_fn(params)` returns a `tf.data.Dataset` of whole batches, the same in every process. In training,
    one that also takes `host_share=(index, count)` returns only that part of each batch. `params`
    also holds `batch_size`, `seed` and `start_step`; and for `model_fn`, `weight_totals`: for each feature
    named `*_weights`, the divisor that makes a weighted sum the mean over the whole batch. Tokens per second
    are counted from the [batch, length] feature named `*_mask` that has the most nonzero values.

    For a loss that compares rows, `params["whole_batch"](tensors)` takes float32 tensors with this part's
    rows, and gives those of the whole batch. Call it once. A split batch then costs a second forward pass.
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
    ) -> None:
        self.config, self.params = config or RunConfig(), dict(params or {})
        self.model_dir = files.as_path(model_dir or self.config.model_dir or "")
        self._model_fn = model_fn
        self._batch_sizes = {
            ModeKeys.TRAIN: train_batch_size,
            ModeKeys.EVAL: eval_batch_size,
            ModeKeys.PREDICT: predict_batch_size,
        }
        self.devices = devices.connect(self.config)
        self.last_evaluation: dict[str, float] = {}  # The last one that `train` made.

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
        eval_every_steps: int | None = None,
        evaluate_first: bool = False,
        progress: Progress = no_progress,
    ) -> "Estimator":
        """Trains for `steps` more steps, up to step `max_steps`, or until the data ends.

        `eval_input_fn` is evaluated every `eval_every_steps` (by default, at every checkpoint) and at the
        end, and the weights with the lowest loss are kept in `best/`. `evaluate_first` adds step 0.
        Raises `TrainingStopped` after a signal or `max_run_minutes`.
        """
        if steps is not None and max_steps is not None:
            raise BertsmithError(f"Give steps ({steps}) or max_steps ({max_steps}), not both.")
        if not self.model_dir:
            raise BertsmithError(
                "To train, an Estimator needs a model_dir, as an argument or in its RunConfig."
            )
        with self.session() as stop_requests:
            training, validation = self.restore(input_fn), None
            if eval_input_fn:
                evaluation = training.evaluation(eval_input_fn)

                def measure(progress: Progress) -> dict[str, float]:
                    metrics = evaluation(progress)
                    self.last_evaluation = metrics | {STEP: training.step}
                    return metrics

                period = eval_every_steps or self.config.save_checkpoints_steps
                validation = Validation(measure, period, evaluate_first)
            else:  # `evaluate` may meet a mistake only hours from now.
                self._try_evaluation(training.dataset)
            if not training.step:
                _say_first_weights(training.model.outline.init_checkpoint)
            last_step = max_steps if steps is None else training.step + steps
            training.run(last_step, validation, stop_requests, progress)
        return self

    @contextlib.contextmanager
    def session(self) -> Iterator[StopRequests]:
        """Holds the folder's lock, and notes signals for the training loop to act on."""
        stop_requests = StopRequests(self.devices.total, self.config.max_run_minutes)
        with stop_requests.listening(), self._folder().locked(), self.devices.together():
            yield stop_requests

    def restore(self, input_fn: InputFn, *, up_to: float = math.inf) -> "Training":
        """The newest checkpoint up to a step, or else the first weights, ready to train. Writes nothing."""
        (model, dataset), folder = self._bind(input_fn, ModeKeys.TRAIN), self._folder()
        model.create_variables(folder.read_newest(model.saved_values, up_to) or model.first_values())
        return Training(self, input_fn, model, dataset, folder)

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
        with self.devices.together():
            self._load(model, checkpoint_path)
            return Evaluation(model, dataset, steps)(progress) | {STEP: model.step}

    def predict(self, input_fn: InputFn, *, checkpoint_path: str | None = None) -> Iterator[Any]:
        """Each example's predictions as NumPy values, in input order."""
        model, dataset = self._bind(input_fn, ModeKeys.PREDICT)
        self._load(model, checkpoint_path)
        inference = Inference(
            lambda batch: model(batch).predictions,
            model.state,
            self.devices,
            jit_compile=self.config.jit_compile,
        )

        def predictions() -> Iterator[Any]:
            with self.devices.together():
                for batch in dataset:
                    yield from inference.rows(batch)

        return predictions()

    def _try_evaluation(self, dataset: tf.data.Dataset) -> None:
        try:
            BoundModel(
                self._model_fn, ModeKeys.EVAL, self._params(ModeKeys.EVAL), self.config, dataset.element_spec
            )
        except mistakes.ForeignMetrics:
            raise
        except Exception as error:  # It may never be evaluated, or be so on other features.
            logger.info(f"model_fn cannot evaluate the training batches ({error!r}).")

    def _folder(self) -> ModelDir:
        return ModelDir(self.model_dir, is_chief=self.devices.is_chief, keep=self.config.keep_checkpoint_max)

    def _params(self, mode: str, start_step: int = 0) -> dict[str, Any]:
        batch_size = {"batch_size": self._batch_sizes[mode]} if self._batch_sizes[mode] else {}
        return {**self.params, **batch_size, "seed": self.config.random_seed, "start_step": start_step}

    def _dataset(self, input_fn: InputFn, mode: str, start_step: int = 0) -> tf.data.Dataset:
        if mode == ModeKeys.TRAIN:  # Now, or hosts might get shares of two sizes.
            check_divisible(self._batch_sizes[mode] or 0, self.devices.replicas, self.config)
        share = (self.devices.index, self.devices.processes) if mode == ModeKeys.TRAIN else (0, 1)
        with self.devices.in_this_process():
            dataset = call_with_accepted(
                input_fn, params=self._params(mode, start_step), mode=mode, host_share=share
            )
        if not isinstance(dataset, tf.data.Dataset):
            raise BertsmithError(f"input_fn returned {type(dataset)}, not a tf.data.Dataset of batches.")
        return dataset

    def _bind(self, input_fn: InputFn, mode: str) -> tuple[BoundModel, tf.data.Dataset]:
        dataset = self._dataset(input_fn, mode)
        model = BoundModel(self._model_fn, mode, self._params(mode), self.config, dataset.element_spec)
        return model, dataset

    def _load(self, model: BoundModel, checkpoint_path: str | None) -> None:
        values = model.saved_values(files.as_path(checkpoint_path)) if checkpoint_path else {}
        if self.model_dir and not checkpoint_path:
            values = self._folder().read_newest(model.saved_values)
        if model.weights and not values and not model.outline.init_checkpoint:
            lack = f"{self.model_dir} holds no checkpoint" if self.model_dir else "No checkpoint is named"
            raise BertsmithError(f"{lack}, so the weights would be random. Train first, or name a model.")
        model.create_variables(values or model.first_values())


class Evaluation:
    """Calling it gives the metrics of a model's weights as they are then, over `steps` batches or all."""

    def __init__(self, model: BoundModel, dataset: tf.data.Dataset, steps: int | None) -> None:
        def batch_metrics(batch: Any) -> dict[str, list[tf.Tensor]]:
            spec, rows = model(batch), tf.cast(tf.shape(tf.nest.flatten(batch)[0])[0], tf.float32)
            metrics = {"loss": (spec.loss * rows, rows), **spec.eval_metric_ops}
            return {name: [tf.cast(half, tf.float32) for half in pair[:2]] for name, pair in metrics.items()}

        self.dataset, self._steps, self._described = dataset, steps, model.outline.eval_metric_ops
        self._inference = Inference(
            batch_metrics, model.state, model.devices, jit_compile=model.config.jit_compile
        )

    def __call__(self, progress: Progress) -> dict[str, float]:
        return self.over(itertools.islice(self.dataset, self._steps), progress)

    def over(self, batches: Iterable[Any], progress: Progress = no_progress) -> dict[str, float]:
        totals = None
        for done, batch in enumerate(batches, 1):
            for sums in self._inference.sums(batch):
                totals = sums if totals is None else tf.nest.map_structure(np.add, totals, sums)
            progress("evaluating", done, self._steps)
        if totals is None:
            raise BertsmithError("There is nothing to evaluate: input_fn gave no batch.")
        if done != self._steps:  # Only now is the total known.
            progress("evaluating", done, done)
        return {
            name: float(Metric(*self._described.get(name, pair)).finish(*map(tf.constant, pair)))
            for name, pair in totals.items()
        }


class Training:
    """A model and its optimizer's state, in memory."""

    def __init__(
        self,
        estimator: Estimator,
        input_fn: InputFn,
        model: BoundModel,
        dataset: tf.data.Dataset,
        folder: ModelDir,
    ) -> None:
        self._estimator, self._input_fn, self._folder = estimator, input_fn, folder
        self.model, self.dataset = model, dataset

    @property
    def step(self) -> int:
        return self.model.step

    def evaluation(self, input_fn: InputFn, steps: int | None = None) -> Evaluation:
        model, dataset = self._estimator._bind(input_fn, ModeKeys.EVAL)
        model.state = self.model.state
        return Evaluation(model, dataset, steps)

    def rewind(self) -> None:
        """Undoes every step that has not been saved."""
        model = self.model
        model.assign_variables(self._folder.read_newest(model.saved_values) or model.first_values())

    def stepping(self) -> contextlib.closing[TrainStep]:
        """Its input starts to fill its buffers at once."""
        dataset = (
            self._estimator._dataset(self._input_fn, ModeKeys.TRAIN, self.step) if self.step else self.dataset
        )
        takes_share = "host_share" in inspect.signature(self._input_fn).parameters
        is_share = takes_share and self.model.devices.processes > 1
        return contextlib.closing(TrainStep(self.model, dataset, is_share=is_share))

    def run(
        self,
        last_step: int | None,
        validation: Validation | None,
        stop_requests: StopRequests,
        progress: Progress,
        kept_step: int = 0,
    ) -> Mapping[str, float] | None:
        """Trains up to `last_step`. Returns the metrics of the last weights, if it measured them."""
        is_done = last_step is not None and self.step >= last_step
        if is_done:
            logger.info(f"Nothing is left to train: the run is at step {self.step:,} of {last_step:,}.")
        else:
            if self.step:
                logger.info(f"Resuming at step {self.step:,} from {self._folder.prefix(self.step)}.")
            logger.info(f"Training on {self.model.devices} in {self.model.config.precision}.")
        stepping = contextlib.nullcontext() if is_done else self.stepping()
        with stepping as take_steps, self._folder.recording(self.step):
            return TrainingLoop(
                model=self.model,
                take_steps=take_steps,
                last_step=last_step,
                kept_step=kept_step,
                validation=validation,
                folder=self._folder,
                stop_requests=stop_requests,
                progress=progress,
            ).run()


def _say_first_weights(start: object) -> None:
    if start:
        logger.info(f"The first weights are from {getattr(start, '__qualname__', start)}.")
    else:
        logger.warning(
            "The first weights are random, because model_fn's EstimatorSpec has no init_checkpoint."
        )
