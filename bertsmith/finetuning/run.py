"""`bertsmith finetune`: read and check the files, train, and score after each epoch."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bertsmith.errors import BertsmithError, TrainingStopped
from bertsmith.estimator import devices, stopping
from bertsmith.estimator.estimator import Training
from bertsmith.estimator.inference import Inference
from bertsmith.estimator.loop import Validation
from bertsmith.estimator.optimizers import create_optimizer
from bertsmith.estimator.schedules import Schedule
from bertsmith.estimator.spec import EstimatorSpec, Shapes
from bertsmith.execution.context import LONG, current_execution
from bertsmith.finetuning import head_start
from bertsmith.finetuning.examples import Compute
from bertsmith.finetuning.inputs import Inputs
from bertsmith.finetuning.options import FinetuneOptions
from bertsmith.finetuning.outcome import measure_outcome
from bertsmith.finetuning.plan import FinetunePlan, make_plan
from bertsmith.finetuning.task import Evaluation, Features
from bertsmith.formats import checkpoint
from bertsmith.formats.loading import variables_of
from bertsmith.formats.sources import Source, Weights, open_model
from bertsmith.model.architecture import Architecture
from bertsmith.progress import Progress, no_progress
from bertsmith.runs.run import Job, Metrics, Run
from bertsmith.runs.summary import read_outcome, write_outcome
from bertsmith.text.batches import Row

_EXAMPLES_TO_TRY_A_HEAD = 256


def finetune(options: FinetuneOptions, *, progress: Progress = no_progress) -> Evaluation | None:
    """`bertsmith finetune`: returns the last held-out scores, if any. May raise `TrainingStopped`."""
    with stopping.at_once(options.output_dir), devices.connect(options).in_this_process():
        run = Run("finetune", options, FinetunePlan)
        stored = run.assets
        if not run.step:
            inputs = Inputs(options, open_model(options.init_checkpoint, options.bert_config_file))
        elif stored.config and stored.vocabulary and stored.task and stored.task.name == options.task:
            options = options.defaulting_to(run.stored | stored.task.settings)
            described = options.describe(Source(run.folder, stored, dict), to_train=True)
            inputs = Inputs(options, dataclasses.replace(described, task=stored.task, modules=stored.modules))
        else:
            raise BertsmithError(
                f"{run.folder} holds a run that is not one of finetune --task={options.task}. "
                "Choose another --output_dir."
            )
        plan = make_plan(options, inputs, run.origin(inputs.start))
        work = _Work(options, plan, inputs, progress)
        job = Job(
            assets=dataclasses.replace(
                inputs.assets, facts={"training_data": str(inputs.training), **plan.facts()}
            ),
            prepare=work.prepare,
            model_fn=lambda schedule: functools.partial(work.model_fn, schedule),
            input_fn=lambda params: inputs.training.for_training(plan.num_train_steps, params),
            validation=work.validation,
            results=work.results,
            jit_compile=options.use_tpu,  # Compiling each length would not pay.
        )
        metrics = run.train(plan, job, _describe(plan, inputs), progress)
        return work.last and dataclasses.replace(work.last, metrics=dict(metrics))


def _describe(plan: FinetunePlan, inputs: Inputs) -> list[str]:
    examples, unit = len(inputs.training.examples), inputs.task.UNIT
    data = f"{examples:,} {unit}" + (f" in {plan.train_rows:,} windows" if plan.train_rows > examples else "")
    if inputs.teacher:
        texts, labelled = (
            len(inputs.teacher.texts.examples),
            inputs.labelled and len(inputs.labelled.examples),
        )
        data = f"{texts:,} {unit} for the teacher"
        data += f", and {labelled:,} with labels × {(examples - texts) // labelled}" if labelled else ""
    heads = {
        "cls": ["The head starts from a fit to the encoder's outputs at [CLS]."],
        "mean": ["The head starts from the mean of the encoder's outputs, which one added layer computes."],
    }
    epochs = "1 epoch" if plan.num_train_epochs == 1 else f"{plan.num_train_epochs:g} epochs"
    return [
        f"Data: {data}. {plan.num_train_steps:,} steps of {plan.train_batch_size} are {epochs}, "
        f"at a peak rate of {plan.learning_rate:.2g}.",
        *(heads.get(plan.head_start or "", []) if inputs.start else []),
    ]


class _Work:
    """F1 and correlations do not add up over batches, so the scores come from all the predictions."""

    def __init__(
        self, options: FinetuneOptions, plan: FinetunePlan, inputs: Inputs, progress: Progress
    ) -> None:
        self._options, self._plan, self._inputs, self._progress = options, plan, inputs, progress
        self._task, self._devices = inputs.task, devices.connect(options)
        self._settings = plan.optimizer_settings(inputs.task.config)
        self._first_weights = inputs.inherited_weights()
        self._is_long = inputs.training.longest > LONG
        self.last: Evaluation | None = None

    def _running(self, function: Callable[[Any], Any], variables: Mapping[str, Any]) -> Compute:
        is_tpu = self._options.use_tpu
        return Inference(function, variables, self._devices, jit_compile=is_tpu, any_shape=not is_tpu).rows

    def _fixed(self, function: Callable[[Any], Any], config: Architecture, weights: Weights) -> Compute:
        """With weights that are not being trained."""
        with self._devices.strategy.scope():
            variables = variables_of(config, weights)
        return self._running(function, variables)

    def _teacher(self) -> Compute:
        teacher = self._inputs.teacher
        assert teacher
        return self._fixed(teacher.task.outputs, teacher.model.config, teacher.model.weights)

    def prepare(self, requests: stopping.StopRequests) -> None:
        def progress(
            stage: str, done: int, total: int | None, detail: str = "", *, unless: str | None = None
        ) -> None:
            self._progress(stage, done, total, detail)
            if (reason := requests.reason()) and reason != unless:
                raise TrainingStopped(checkpoint.last_step(self._options.output_dir), reason)

        inputs, start, weights = self._inputs, self._inputs.head_start, self._first_weights
        if inputs.teacher:
            inputs.training = inputs.teacher.teach(self._devices, self._teacher, progress)
        # The work on a head is not saved, so under a short time limit it would never end.
        patient = functools.partial(progress, unless=stopping.TIME_LIMIT)
        self._task.prepare_training(inputs.training.rows)
        weights |= inputs.new_head(self._plan.random_seed)
        if inputs.start and inputs.keeps_head:
            weights |= self._task.adapted_head(weights, functools.partial(self._run_sample, patient))
        if inputs.start and inputs.labelled and start in ("cls", "mean"):
            sample = head_start.sample_for_fit(inputs.labelled)
            summarize = functools.partial(head_start.summaries, self._task.config, start)
            compute = self._fixed(summarize, self._task.config, weights)
            vectors = [own for (own,) in sample.outputs(compute, self._plan.eval_batch_size, patient)]
            is_close = start == "mean" and inputs.start.pools_mean
            weights |= head_start.fitted_head(sample, start, np.stack(vectors), weights, is_close=is_close)

    def _run_sample(self, progress: Progress, weights: Weights) -> tuple[list[Row], np.ndarray]:
        """Returns some of the training rows, and their logits under these weights."""
        sample = self._inputs.training.sample(_EXAMPLES_TO_TRY_A_HEAD)
        compute = self._fixed(self._task.outputs, self._task.config, weights)
        groups = sample.outputs(compute, self._plan.eval_batch_size, progress)
        return sample.rows, np.stack([output["logits"] for group in groups for output in group])

    def model_fn(self, schedule: Schedule, features: Features, mode: str, params: Any) -> EstimatorSpec:
        plan, weights = self._plan, self._first_weights

        def hand_over(shapes: Shapes) -> Weights:
            """Gives the first weights up, so that they are not in memory twice."""
            return {name: weights.pop(name) for name in shapes if name in weights}

        current_execution().in_blocks = self._is_long  # The batches' lengths vary, so no shape shows it.
        loss, metrics = self._task.loss(features, params)
        update = create_optimizer(
            loss, schedule, plan.num_train_steps, plan.num_warmup_steps, **self._settings
        )
        update = dataclasses.replace(update, optimizer=self._task.adapted_optimizer(update.optimizer))
        return EstimatorSpec(mode, None, loss, update, training_metrics=metrics, init_checkpoint=hand_over)

    def validation(self, training: Training) -> Validation | None:
        self._compute = self._running(self._task.outputs, training.model.state)
        epoch = self._plan.eval_every_steps or 1

        def measure(progress: Progress) -> Metrics:
            return {"epoch": training.step / epoch, **self._score(progress)}

        metric, patience = self._task.MAIN_METRIC, self._plan.early_stopping_patience
        return Validation(measure, epoch, metric=metric, patience=patience) if self._inputs.held_out else None

    def _score(self, progress: Progress) -> Metrics:
        if self._inputs.held_out:
            self.last = self._inputs.held_out.score(self._compute, self._plan.eval_batch_size, progress)
        return self.last.metrics if self.last else {}

    def results(self, training: Training, validated: Metrics | None) -> Metrics:
        metrics = self.last.metrics if validated and self.last else self._score(self._progress)
        folder, size = self._options.output_dir, self._plan.eval_batch_size
        if self._devices.total(float(not read_outcome(folder)))[0]:  # All processes measure it, or none.
            outcome = measure_outcome(self._inputs, metrics, self._compute, self._teacher, size)
            if self._devices.is_chief:
                write_outcome(folder, outcome)
        return metrics
