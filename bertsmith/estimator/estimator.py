"""The Estimator contract on `tf.function` and `tf.distribute`."""

import abc
import contextlib
import dataclasses
import inspect
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import tensorflow as tf

from bertsmith import files
from bertsmith.errors import BertsmithError, TrainingStopped
from bertsmith.estimator import devices, mistakes
from bertsmith.estimator.config import RunConfig
from bertsmith.estimator.evaluation import Evaluation
from bertsmith.estimator.inference import Inference
from bertsmith.estimator.loop import TrainingLoop, Validation
from bertsmith.estimator.memory import blank_batch, fit_to_memory
from bertsmith.estimator.model_dir import ModelDir
from bertsmith.estimator.spec import ModeKeys, Shapes, Values, call_with_accepted
from bertsmith.estimator.state import BoundModel
from bertsmith.estimator.step import TrainStep, check_divisible
from bertsmith.estimator.stopping import TIME_LIMIT, StopRequests
from bertsmith.formats import checkpoint
from bertsmith.formats.checkpoint import STEP
from bertsmith.progress import Progress, no_progress

logger = logging.getLogger(__name__)
InputFn = Callable[..., Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingHooks:
    """What the commands add to `train`. All of it happens while the folder is locked."""

    # This does long work that comes before the weights are loaded. It must heed the requests to stop.
    prepare: Callable[[StopRequests], None] | None = None
    # This takes the place of `eval_input_fn`, for metrics that do not add up over batches.
    make_validation: Callable[["Training"], Validation | None] | None = None
    # The chief calls this with the step that was restored, once every process has read the folder.
    before_first_step: Callable[[int], None] | None = None
    # This gives the batch that takes the most memory, where their shapes vary.
    largest_batch: Callable[[], Any] | None = None
    resume_from_step: int | None = None  # Checkpoints after this step are passed over.
    kept_step: int = 0  # This step gets a checkpoint that is never pruned.


class BaseEstimator(abc.ABC):
    """Trains, evaluates and runs `model_fn(features, labels, mode, params)` on all visible devices.

    `input_fn(params)` returns a `tf.data.Dataset` of whole batches, the same in every process. In training,
    an `input_fn` that also takes `host_share=(index, count)` returns only that part of each batch.

    `params` also holds `batch_size`, `seed` and `start_step`. For `model_fn` it holds two more entries:

    - `weight_totals` has, for each feature named `*_weights`, the divisor that makes a weighted sum the mean
      over the whole batch.
    - `whole_batch(tensors)` is for a loss that compares rows. It takes float32 tensors with this part's rows,
      and gives those of the whole batch. Call it once. A split batch then costs a second forward pass.

    Tokens per second are counted from the [batch, length] feature named `*_mask` that has the most nonzeros.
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
        self.config = config or RunConfig()
        self.params = dict(params or {})
        self.model_dir = files.as_path(model_dir or self.config.model_dir or "")
        self._model_fn = model_fn
        self._batch_sizes = {
            ModeKeys.TRAIN: train_batch_size,
            ModeKeys.EVAL: eval_batch_size,
            ModeKeys.PREDICT: predict_batch_size,
        }
        self.devices = devices.connect(self.config)
        self.last_evaluation: dict[str, float] = {}  # This is the last one that `train` made.

    @abc.abstractmethod
    def read_model(self, name: str, shapes: Shapes) -> Values:
        """Returns the values that the model of this name has for weights of these shapes."""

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
        eval_steps: int | None = None,
        eval_every_steps: int | None = None,
        evaluate_first: bool = False,
        progress: Progress = no_progress,
        hooks: TrainingHooks | None = None,
    ) -> Self:
        """Trains for `steps` more steps, up to step `max_steps`, or until the data ends.

        The first `eval_steps` batches of `eval_input_fn`, or all of them, are evaluated every
        `eval_every_steps` (by default, at every checkpoint) and at the end. `evaluate_first` adds step 0.
        The weights with the lowest loss are kept in `best/`.

        Raises `TrainingStopped` after a signal or `max_run_minutes`.
        """
        if steps is not None and max_steps is not None:
            raise BertsmithError(f"Give steps ({steps}) or max_steps ({max_steps}), not both.")
        if not self.model_dir:
            raise BertsmithError(
                "To train, an Estimator needs a model_dir, as an argument or in its RunConfig."
            )
        is_users_model = hooks is None
        hooks = hooks or TrainingHooks()
        stop_requests = StopRequests(self.devices.total, self.config.max_run_minutes)
        with stop_requests.listening(), self._folder().locked(), self.devices.together():
            if hooks.prepare:
                hooks.prepare(stop_requests)
            training = self.restore(input_fn, up_to=hooks.resume_from_step)

            validation = None
            if eval_input_fn:
                measure = self._measuring(training, eval_input_fn, eval_steps)
                period = eval_every_steps or self.config.save_checkpoints_steps
                validation = Validation(measure, period, at_start=evaluate_first)
            elif hooks.make_validation:
                validation = hooks.make_validation(training)
            if is_users_model:
                self._check_users_model(training, is_evaluated=validation is not None)

            last_step = max_steps if steps is None else training.step + steps
            has_steps_left = last_step is None or training.step < last_step
            stepping = training.stepping(hooks.largest_batch) if has_steps_left else contextlib.nullcontext()
            with stepping as take_steps:
                # Every process must have read the folder before the chief changes it.
                self.devices.wait_for_all()
                if hooks.before_first_step and self.devices.is_chief:
                    hooks.before_first_step(training.step)
                training.run(take_steps, last_step, validation, stop_requests, progress, hooks.kept_step)
        return self

    def evaluate(
        self,
        input_fn: InputFn,
        steps: int | None = None,
        *,
        checkpoint_path: str | None = None,
        progress: Progress = no_progress,
    ) -> dict[str, float]:
        """Returns the metrics, `loss` and `global_step`, over the dataset or its first `steps` batches."""
        model, dataset = self._bind(input_fn, ModeKeys.EVAL)
        with self.devices.together():
            self._load(model, checkpoint_path)
            evaluation = Evaluation(model, dataset, steps)
            return evaluation(progress) | {STEP: model.step}

    def predict(self, input_fn: InputFn, *, checkpoint_path: str | None = None) -> Iterator[Any]:
        """Yields each example's predictions as NumPy values, in input order."""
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

    def restore(self, input_fn: InputFn, *, up_to: int | None = None) -> "Training":
        """Loads the newest checkpoint up to a step, or else the first weights, and writes nothing.

        `train` begins with this. Steps that are only timed or tried out begin with it too.
        """
        model, dataset = self._bind(input_fn, ModeKeys.TRAIN)
        folder = self._folder()
        model.create_variables(folder.read_newest(model.saved_values, up_to) or self._first_values(model))
        return Training(self, input_fn, model, dataset, folder)

    def _measuring(
        self, training: "Training", input_fn: InputFn, steps: int | None
    ) -> Callable[[Progress], dict[str, float]]:
        evaluation = training.evaluation(input_fn, steps)

        def measure(progress: Progress) -> dict[str, float]:
            metrics = evaluation(progress)
            self.last_evaluation = metrics | {STEP: training.step}
            return metrics

        return measure

    def _check_users_model(self, training: "Training", *, is_evaluated: bool) -> None:
        """Points out mistakes that a ported `model_fn` would otherwise show only after hours of training."""
        if not is_evaluated:
            batch = training.dataset.element_spec
            try:
                BoundModel(self._model_fn, ModeKeys.EVAL, self._params(ModeKeys.EVAL), self.config, batch)
            except mistakes.ForeignMetrics:
                raise
            except Exception as error:  # It may never be evaluated, or only on other features.
                logger.info(f"model_fn cannot evaluate the training batches ({error!r}).")
        if training.step:
            return
        start = training.model.outline.init_checkpoint
        if start:
            logger.info(f"The first weights are from {getattr(start, '__qualname__', start)}.")
        else:
            logger.warning(
                "The first weights are random, because model_fn's EstimatorSpec has no init_checkpoint."
            )

    def _folder(self) -> ModelDir:
        return ModelDir(self.model_dir, is_chief=self.devices.is_chief, keep=self.config.keep_checkpoint_max)

    def _params(self, mode: str, start_step: int = 0) -> dict[str, Any]:
        params = {**self.params, "seed": self.config.random_seed, "start_step": start_step}
        if self._batch_sizes[mode]:
            params["batch_size"] = self._batch_sizes[mode]
        return params

    def _dataset(self, input_fn: InputFn, mode: str, start_step: int = 0) -> tf.data.Dataset:
        host_share = (0, 1)
        if mode == ModeKeys.TRAIN:
            # This is checked before `input_fn` runs, or hosts might get shares of two sizes.
            check_divisible(self._batch_sizes[mode] or 0, self.devices.replicas, self.config)
            host_share = (self.devices.index, self.devices.processes)
        with self.devices.in_this_process():
            dataset = call_with_accepted(
                input_fn, params=self._params(mode, start_step), mode=mode, host_share=host_share
            )
        if not isinstance(dataset, tf.data.Dataset):
            raise BertsmithError(f"input_fn returned {type(dataset)}, not a tf.data.Dataset of batches.")
        return dataset

    def _bind(self, input_fn: InputFn, mode: str) -> tuple[BoundModel, tf.data.Dataset]:
        dataset = self._dataset(input_fn, mode)
        model = BoundModel(self._model_fn, mode, self._params(mode), self.config, dataset.element_spec)
        return model, dataset

    def _first_values(self, model: BoundModel) -> Values:
        """Returns a new run's weights. Those that `init_checkpoint` lacks come from their initializers."""
        model.check_memory()
        start = model.outline.init_checkpoint
        shapes = {name: weight.shape for name, weight in model.weights.items()}
        values: Values = {}
        if callable(start):
            values = dict(start(shapes))
        elif start:
            values = self.read_model(start, shapes)
        return model.with_initial_values(values)

    def _load(self, model: BoundModel, checkpoint_path: str | None) -> None:
        """Gives the model the weights of that checkpoint, or of the newest one, or else its first weights."""
        values: Values = {}
        if checkpoint_path:
            values = model.saved_values(files.as_path(checkpoint_path))
        elif self.model_dir:
            values = self._folder().read_newest(model.saved_values)
        if model.weights and not values and not model.outline.init_checkpoint:
            lack = f"{self.model_dir} holds no checkpoint" if self.model_dir else "No checkpoint is named"
            raise BertsmithError(f"{lack}, so the weights would be random. Train first, or name a model.")
        model.create_variables(values or self._first_values(model))


class Training:
    """A model and its optimizer's state, in memory and ready to take steps."""

    def __init__(
        self,
        estimator: BaseEstimator,
        input_fn: InputFn,
        model: BoundModel,
        dataset: tf.data.Dataset,
        folder: ModelDir,
    ) -> None:
        self.model = model
        self.dataset = dataset  # It begins at step 0.
        self._estimator = estimator
        self._input_fn = input_fn
        self._folder = folder

    @property
    def step(self) -> int:
        return self.model.step

    def evaluation(self, input_fn: InputFn, steps: int | None = None) -> Evaluation:
        """Returns an evaluation that shares the variables that are being trained."""
        model, dataset = self._estimator._bind(input_fn, ModeKeys.EVAL)
        model.state = self.model.state
        return Evaluation(model, dataset, steps)

    def rewind(self) -> None:
        """Undoes every step that has not been saved."""
        saved = self._folder.read_newest(self.model.saved_values)
        self.model.assign_variables(saved or self._estimator._first_values(self.model))

    @contextlib.contextmanager
    def stepping(self, largest_batch: Callable[[], Any] | None = None) -> Iterator[TrainStep]:
        """Yields the function that takes steps. Its input starts to fill its buffers at once.

        On a GPU the step is first made to fit the memory, and the Estimator's config then says how.
        """
        dataset = self.dataset
        if self.step:
            dataset = self._estimator._dataset(self._input_fn, ModeKeys.TRAIN, self.step)
        takes_share = "host_share" in inspect.signature(self._input_fn).parameters
        is_share = takes_share and self.model.devices.processes > 1
        with contextlib.closing(TrainStep(self.model, dataset, is_share=is_share)) as take_steps:
            if self.model.devices.is_gpu:
                batch = largest_batch() if largest_batch else blank_batch(dataset.element_spec)
                fit_to_memory(self.model, take_steps, batch)
                self._estimator.config = self.model.config
            yield take_steps

    def run(
        self,
        take_steps: TrainStep | None,
        last_step: int | None,
        validation: Validation | None,
        stop_requests: StopRequests,
        progress: Progress,
        kept_step: int,
    ) -> None:
        """Trains up to `last_step`. A run that is there already may still owe its last evaluation."""
        if not take_steps:
            logger.info(f"Nothing is left to train: the run is at step {self.step:,} of {last_step:,}.")
        else:
            if self.step:
                logger.info(f"Resuming at step {self.step:,} from {self._folder.prefix(self.step)}.")
            devices = self.model.devices
            is_one_cpu = devices.kind == "CPU" and devices.replicas == 1  # "1 CPU" would suggest one core.
            logger.info(
                f"Training on {'the CPU' if is_one_cpu else devices} in {self.model.config.precision}."
            )
        with self._folder.recording(self.step):
            TrainingLoop(
                model=self.model,
                take_steps=take_steps,
                last_step=last_step,
                kept_step=kept_step,
                validation=validation,
                folder=self._folder,
                stop_requests=stop_requests,
                progress=progress,
            ).run()
        # A signal may have come while the last checkpoint was saved or uploaded.
        reason = stop_requests.reason()
        if reason and reason != TIME_LIMIT:
            raise TrainingStopped(self.step, reason)
