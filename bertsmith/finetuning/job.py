"""Turns a fine-tuning plan into the job that carries it out, and scores the model that it trains."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bertsmith.errors import TrainingStopped
from bertsmith.estimator import devices, stopping
from bertsmith.estimator.estimator import Training
from bertsmith.estimator.inference import Inference
from bertsmith.estimator.loop import Validation
from bertsmith.estimator.optimizers import create_optimizer
from bertsmith.estimator.schedules import LearningRate
from bertsmith.estimator.spec import EstimatorSpec, Shapes
from bertsmith.finetuning import head_start
from bertsmith.finetuning.examples import Compute
from bertsmith.finetuning.held_out import write_trained_texts
from bertsmith.finetuning.inputs import FinetuneInputs
from bertsmith.finetuning.options import FinetuneOptions
from bertsmith.finetuning.outcome import measure_outcome
from bertsmith.finetuning.settings import FinetunePlan
from bertsmith.finetuning.task import Evaluation, Features
from bertsmith.formats import checkpoint
from bertsmith.formats.checkpoint import STEP
from bertsmith.formats.loading import variables_of
from bertsmith.formats.sources import Weights
from bertsmith.model.architecture import Architecture
from bertsmith.progress import Progress
from bertsmith.runs.options import absolute_name
from bertsmith.runs.run import Job, Metrics, optimizer_arguments
from bertsmith.runs.summary import read_outcome, write_outcome
from bertsmith.text.batches import Row

_EXAMPLES_TO_TRY_A_HEAD = 256


class Finetuning:
    """One start of a fine-tuning run.

    `job` is handed to the run, and `finish` is called once that has trained.
    F1 and correlations do not add up over batches, so the scores come from all the predictions at once.
    """

    def __init__(
        self, options: FinetuneOptions, plan: FinetunePlan, inputs: FinetuneInputs, progress: Progress
    ) -> None:
        self._options = options
        self._plan = plan
        self._inputs = inputs
        self._progress = progress
        self._task = inputs.task
        self._devices = devices.connect(options)
        self._batch_size = plan.settings.eval_batch_size
        self._optimizer_arguments = optimizer_arguments(plan.settings, inputs.task.config)
        self._first_weights = inputs.inherited_weights()
        self._examples = inputs.training  # `_prepare` adds a teacher's targets to them.
        self._task.has_bucketed_lengths = self._devices.is_gpu
        self._last_evaluation: Evaluation | None = None
        # These two are set once the run has loaded its weights.
        self._training: Training
        self._compute: Compute

    def job(self) -> Job:
        return Job(
            model=dataclasses.replace(self._inputs.model, facts=self._card_facts()),
            make_model_fn=lambda learning_rate: functools.partial(self._model_fn, learning_rate),
            input_fn=lambda params: self._examples.for_training(self._plan.schedule.num_train_steps, params),
            jit_compile=self._devices.is_accelerator,  # On a CPU, compiling for each length would not pay.
            longest_row=self._inputs.training.longest,
            largest_batch=lambda: self._examples.largest_batch(self._plan.settings.train_batch_size),
            prepare=self._prepare,
            make_validation=self._make_validation,
        )

    def finish(self) -> Evaluation | None:
        """Returns the held-out scores of the last weights, if there is held-out data. Writes outcome.json."""
        folder = self._options.output_dir
        with self._devices.together():
            # Training ends with an evaluation, unless the run had ended before this start.
            evaluation = self._last_evaluation or self._score(self._progress)
            if self._devices.any(not read_outcome(folder)):  # Either all processes measure it, or none does.
                metrics = evaluation.metrics if evaluation else {}
                outcome = measure_outcome(
                    self._inputs,
                    self._plan.settings,
                    metrics,
                    self._compute,
                    self._start_teacher,
                    self._batch_size,
                )
                if self._devices.is_chief:
                    write_outcome(folder, outcome)
        if not evaluation:
            return None
        return dataclasses.replace(evaluation, metrics={**evaluation.metrics, STEP: self._training.step})

    def _card_facts(self) -> dict[str, Any]:
        settings = self._plan.settings
        schedule = self._plan.schedule
        facts = {
            "training_data": self._inputs.training.describe(),
            "init_checkpoint": self._plan.origin.init_checkpoint,
            "teacher": absolute_name(settings.teacher) if settings.teacher else None,
            "head_start": settings.head_start,
            "learning_rate": schedule.learning_rate,
            "train_batch_size": settings.train_batch_size,
            "num_train_epochs": schedule.num_train_epochs,
            "num_train_steps": schedule.num_train_steps,
            "warmup_proportion": schedule.warmup_proportion,
            "random_seed": settings.random_seed,
            "freeze": settings.freeze,
        }
        return {name: value for name, value in facts.items() if value is not None}

    def _prepare(self, stop_requests: stopping.StopRequests) -> None:
        """Notes what the run trains on, runs the teacher, and gives the head its first values."""
        inputs = self._inputs
        if self._devices.is_chief:
            write_trained_texts(self._options.output_dir, inputs.trained_texts)
        if inputs.distillation:
            self._examples = inputs.distillation.with_targets(
                self._options.output_dir,
                self._devices,
                self._start_teacher,
                self._batch_size,
                self._stoppable_progress(stop_requests, heeds_time_limit=True),
            )
        self._task.prepare_training(self._examples.rows)
        if not inputs.start:
            return

        # The work on a head is not saved, so under a short time limit it would never end.
        progress = self._stoppable_progress(stop_requests, heeds_time_limit=False)
        self._first_weights |= inputs.new_head(self._plan.settings.random_seed)
        if inputs.kept_head:
            run_sample = functools.partial(self._run_sample, progress)
            self._first_weights |= self._task.adapted_head(self._first_weights, run_sample)
        if inputs.labelled and inputs.head_start in ("cls", "mean"):
            sample = head_start.sample_for_fit(inputs.labelled)
            summarize = functools.partial(head_start.summaries, self._task.config, inputs.head_start)
            compute = self._with_fixed_weights(summarize, self._task.config, self._first_weights)
            vectors = np.stack([vector for (vector,) in sample.outputs(compute, self._batch_size, progress)])
            is_close = inputs.head_start == "mean" and inputs.start.pools_mean
            self._first_weights |= head_start.fitted_head(
                sample, inputs.head_start, vectors, self._first_weights, is_close=is_close
            )

    def _stoppable_progress(
        self, stop_requests: stopping.StopRequests, *, heeds_time_limit: bool
    ) -> Progress:
        def progress(stage: str, done: int, total: int | None, detail: str = "") -> None:
            self._progress(stage, done, total, detail)
            reason = stop_requests.reason()
            if reason and (heeds_time_limit or reason != stopping.TIME_LIMIT):
                raise TrainingStopped(checkpoint.last_step(self._options.output_dir), reason)

        return progress

    def _run_sample(self, progress: Progress, weights: Weights) -> tuple[list[Row], np.ndarray]:
        """Returns some of the training rows, and their logits under these weights."""
        sample = self._examples.sample(_EXAMPLES_TO_TRY_A_HEAD)
        compute = self._with_fixed_weights(self._task.outputs, self._task.config, weights)
        groups = sample.outputs(compute, self._batch_size, progress)
        return sample.rows, np.stack([output["logits"] for group in groups for output in group])

    def _model_fn(
        self, learning_rate: LearningRate, features: Features, mode: str, params: Any
    ) -> EstimatorSpec:
        first_weights = self._first_weights

        def hand_over(shapes: Shapes) -> Weights:
            """Gives the first weights up, so that they are not in memory twice."""
            return {name: first_weights.pop(name) for name in shapes if name in first_weights}

        loss, metrics = self._task.loss(features, params)
        # The learning rate is a function of the step already, so no numbers of steps are needed.
        update = create_optimizer(
            loss, learning_rate, num_train_steps=0, num_warmup_steps=0, **self._optimizer_arguments
        )
        update = dataclasses.replace(update, optimizer=self._task.adapted_optimizer(update.optimizer))
        return EstimatorSpec(
            mode, loss=loss, train_op=update, training_metrics=metrics, init_checkpoint=hand_over
        )

    def _make_validation(self, training: Training) -> Validation | None:
        self._training = training
        self._compute = self._with_variables(self._task.outputs, training.model.state)
        if not self._inputs.held_out:
            return None
        steps_per_epoch = self._plan.schedule.eval_every_steps
        assert steps_per_epoch

        def measure(progress: Progress) -> Metrics:
            self._last_evaluation = self._score(progress)
            assert self._last_evaluation
            return {"epoch": training.step / steps_per_epoch, **self._last_evaluation.metrics}

        patience = self._plan.schedule.early_stopping_patience
        return Validation(measure, steps_per_epoch, metric=self._task.MAIN_METRIC, patience=patience)

    def _score(self, progress: Progress) -> Evaluation | None:
        held_out = self._inputs.held_out
        return held_out.score(self._compute, self._batch_size, progress) if held_out else None

    def _start_teacher(self) -> Compute:
        assert self._inputs.distillation
        teacher = self._inputs.distillation.teacher
        return self._with_fixed_weights(teacher.task.outputs, teacher.model.config, teacher.model.weights)

    def _with_fixed_weights(
        self, function: Callable[[Any], Any], config: Architecture, weights: Weights
    ) -> Compute:
        with self._devices.strategy.scope():
            variables = variables_of(config, weights)
        return self._with_variables(function, variables)

    def _with_variables(self, function: Callable[[Any], Any], variables: Mapping[str, Any]) -> Compute:
        is_tpu = self._options.use_tpu
        return Inference(function, variables, self._devices, jit_compile=is_tpu, any_shape=not is_tpu).rows
