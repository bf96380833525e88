"""`bertsmith finetune`: it reads and checks the files, trains, and scores the model after each epoch."""

import dataclasses

from bertsmith.errors import counted
from bertsmith.estimator import devices, stopping
from bertsmith.finetuning.inputs import FinetuneInputs, read_inputs
from bertsmith.finetuning.job import Finetuning
from bertsmith.finetuning.options import FinetuneOptions
from bertsmith.finetuning.plan import StoredFinetuning, resolve_schedule, resolve_settings
from bertsmith.finetuning.settings import FinetunePlan, FinetuneSettings
from bertsmith.finetuning.task import Evaluation
from bertsmith.progress import Progress, no_progress
from bertsmith.runs.origin import find_origin
from bertsmith.runs.plan import Plan
from bertsmith.runs.run import Run

_HEAD_STARTS = {
    "cls": "The head starts from a fit to the encoder's outputs at [CLS].",
    "mean": "The head starts from the mean of the encoder's outputs, which one added layer computes.",
}


def finetune(options: FinetuneOptions, *, progress: Progress = no_progress) -> Evaluation | None:
    """Runs `bertsmith finetune`. Returns the held-out scores of the last weights, if there are any.

    Raises `TrainingStopped` after a signal or `max_run_minutes`.
    """
    with stopping.at_once(options.output_dir), devices.connect(options).in_this_process():
        run = Run("finetune", options, FinetuneSettings)
        run.require_plan()
        plan, inputs = plan_finetuning(options, run.stored)
        finetuning = Finetuning(options, plan, inputs, progress)
        run.train(plan, finetuning.job(), _describe(plan, inputs), progress)
        evaluation = finetuning.finish()
        if evaluation:
            run.write_results(evaluation.metrics)
        return evaluation


def plan_finetuning(
    options: FinetuneOptions, stored: StoredFinetuning
) -> tuple[FinetunePlan, FinetuneInputs]:
    """Reads the model and the files, and returns the plan with them. Writes nothing."""
    settings = resolve_settings(options, stored)
    inputs = read_inputs(options, settings, stored)
    settings = dataclasses.replace(
        settings,
        head_start=inputs.head_start,
        teacher_data=inputs.distillation.digest if inputs.distillation else None,
    )
    plan = Plan(
        origin=find_origin(options.init_checkpoint, inputs.start, options.output_dir, stored),
        data=inputs.data_facts,
        settings=settings,
        schedule=resolve_schedule(options, stored, settings, inputs.schedule_facts),
    )
    return plan, inputs


def _describe(plan: FinetunePlan, inputs: FinetuneInputs) -> list[str]:
    """Returns the lines with which the run's log states its plan."""
    schedule = plan.schedule
    epochs = "1 epoch" if schedule.num_train_epochs == 1 else f"{schedule.num_train_epochs:g} epochs"
    make = "makes" if schedule.num_train_steps == 1 else "make"
    lines = [
        f"Data: {_describe_data(plan, inputs)}. {counted(schedule.num_train_steps, 'step')} of "
        f"{plan.settings.train_batch_size} {make} {epochs}, at a peak rate of {schedule.learning_rate:.2g}."
    ]
    if inputs.start and inputs.head_start in _HEAD_STARTS:
        lines.append(_HEAD_STARTS[inputs.head_start])
    return lines


def _describe_data(plan: FinetunePlan, inputs: FinetuneInputs) -> str:
    examples = len(inputs.training.examples)
    if not inputs.distillation:
        windows = f" in {plan.data.train_rows:,} windows" if plan.data.train_rows > examples else ""
        return f"{inputs.training.count()}{windows}"
    texts = len(inputs.distillation.texts.examples)
    text = f"{inputs.distillation.texts.count()} for the teacher"
    if inputs.labelled:
        labelled = len(inputs.labelled.examples)
        text += f", and {labelled:,} with labels × {(examples - texts) // labelled}"
    return text
