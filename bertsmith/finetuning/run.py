"""`bertsmith finetune`: read and check both files, train, and score after each epoch."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from bertsmith.errors import BertsmithError
from bertsmith.estimator import devices, stopping
from bertsmith.estimator.estimator import Training
from bertsmith.estimator.inference import Inference
from bertsmith.estimator.loop import Validation
from bertsmith.estimator.optimizers import create_optimizer
from bertsmith.estimator.schedules import Schedule
from bertsmith.estimator.spec import EstimatorSpec, Shapes
from bertsmith.finetuning.inputs import Inputs
from bertsmith.finetuning.options import FinetuneOptions
from bertsmith.finetuning.plan import FinetunePlan, make_plan
from bertsmith.finetuning.task import Evaluation, Features
from bertsmith.formats.sources import Source, Weights, open_model
from bertsmith.model import heads
from bertsmith.progress import Progress, no_progress
from bertsmith.runs.run import Job, Metrics, Run


def finetune(options: FinetuneOptions, *, progress: Progress = no_progress) -> Evaluation | None:
    """`bertsmith finetune`: returns the last scores on `eval_file`, if any. May raise `TrainingStopped`."""
    with stopping.at_once(options.output_dir), devices.connect(options).in_this_process():
        run = Run("finetune", options, FinetunePlan)
        if not run.step:
            inputs = Inputs(options, open_model(options.init_checkpoint, options.bert_config_file))
        elif (
            run.assets.config
            and run.assets.vocabulary
            and run.assets.task
            and run.assets.task.name == options.task
        ):
            options = options.defaulting_to(run.stored | run.assets.task.settings)
            inputs = Inputs(options, options.describe(Source(run.folder, run.assets, dict), to_train=True))
        else:
            raise BertsmithError(
                f"{run.folder} holds a run that is not one of finetune --task={options.task}. "
                "Choose another --output_dir."
            )
        plan = make_plan(options, inputs, run.origin(inputs.start))
        scoring = _Scoring(plan, inputs, progress, jit_compile=options.use_tpu)
        job = Job(
            assets=dataclasses.replace(
                inputs.assets, facts={"training_data": str(inputs.training), **plan.facts()}
            ),
            model_fn=_model_fn(plan, inputs),
            input_fn=functools.partial(inputs.training.for_training, plan.num_train_steps),
            validation=scoring.validation if inputs.held_out else None,
            results=scoring.results if inputs.held_out else None,
            jit_compile=options.use_tpu,  # Compiling each length would not pay.
        )
        metrics = run.train(plan, job, [_describe(plan, inputs)], progress)
        return scoring.last and Evaluation(dict(metrics), scoring.last.table)


def _describe(plan: FinetunePlan, inputs: Inputs) -> str:
    examples = len(inputs.training.examples)
    windows = f" in {plan.train_rows:,} windows" if plan.train_rows > examples else ""
    return (
        f"Data: {examples:,} {inputs.task.UNIT}{windows}. {plan.num_train_steps:,} steps of "
        f"{plan.train_batch_size} are {plan.num_train_epochs:g} epochs, "
        f"at a peak rate of {plan.learning_rate:.2g}."
    )


def _model_fn(plan: FinetunePlan, inputs: Inputs) -> Callable[[Schedule], Callable[..., EstimatorSpec]]:
    task, settings = inputs.task, plan.optimizer_settings(inputs.task.config)
    first_weights = inputs.first_weights(plan.random_seed)

    def hand_over(shapes: Shapes) -> Weights:
        """Gives the first weights up, so that they are not in memory twice."""
        return {name: first_weights.pop(name) for name in shapes if name in first_weights}

    def model_fn(schedule: Schedule, features: Features, mode: str, params: dict[str, Any]) -> EstimatorSpec:
        logits = task.logits(features, is_training=True)
        labels, weights = features["labels"], features["label_weights"]  # [batch, choices]
        loss = heads.weighted_mean(
            task.losses(logits, labels), weights, params["weight_totals"].get("label_weights")
        )
        update = create_optimizer(loss, schedule, plan.num_train_steps, plan.num_warmup_steps, **settings)
        metrics = task.training_metrics(logits, labels, weights)
        return EstimatorSpec(mode, None, loss, update, training_metrics=metrics, init_checkpoint=hand_over)

    return lambda schedule: functools.partial(model_fn, schedule)


class _Scoring:
    """F1 and correlations do not add up over batches, so they come from all the predictions."""

    def __init__(self, plan: FinetunePlan, inputs: Inputs, progress: Progress, *, jit_compile: bool) -> None:
        self._plan, self._inputs, self._progress, self._jit_compile = plan, inputs, progress, jit_compile
        self.last: Evaluation | None = None

    def validation(self, training: Training) -> Validation:
        task, model, epoch = self._inputs.task, training.model, self._plan.eval_every_steps or 1
        self._inference = Inference(
            task.outputs,
            model.state,
            model.devices,
            jit_compile=self._jit_compile,
            any_shape=not self._jit_compile,
        )

        def measure(progress: Progress) -> Metrics:
            return {"epoch": training.step / epoch, **self._score(progress)}

        return Validation(
            measure, epoch, metric=task.MAIN_METRIC, patience=self._plan.early_stopping_patience
        )

    def results(self, training: Training, validated: Metrics | None) -> Metrics:
        return self.last.metrics if validated and self.last else self._score(self._progress)

    def _score(self, progress: Progress) -> Metrics:
        assert self._inputs.held_out
        self.last = self._inputs.held_out.score(self._inference.rows, self._plan.eval_batch_size, progress)
        return self.last.metrics
