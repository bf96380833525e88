"""The one path of every run, from a plan to the Estimator's `train` and `evaluate`."""

import dataclasses
import gc
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic

from bertsmith.errors import BertsmithError
from bertsmith.estimator import devices, hardware
from bertsmith.estimator.bfloat16 import choose_precision
from bertsmith.estimator.estimator import InputFn, Training, TrainingHooks
from bertsmith.estimator.loop import Validation
from bertsmith.estimator.schedules import LearningRate
from bertsmith.estimator.stopping import StopRequests
from bertsmith.formats import provenance
from bertsmith.formats.assets import Assets
from bertsmith.model.architecture import Architecture
from bertsmith.progress import Progress
from bertsmith.runs import folder, lengthening, origin
from bertsmith.runs.decision import Action, decide, refusal_of_other_model
from bertsmith.runs.estimator import Estimator
from bertsmith.runs.freezing import frozen_scopes
from bertsmith.runs.options import RunOptions, absolute_paths
from bertsmith.runs.plan import Plan, Settings, SettingsT
from bertsmith.runs.stored import PLAN_FILE, StoredRun, read_run
from bertsmith.runs.summary import write_eval_results

logger = logging.getLogger(__name__)

Metrics = Mapping[str, float]
ModelFn = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class EvalInput:
    """The first `batches` of an `input_fn`, on which the Estimator computes the `model_fn`'s metrics."""

    input_fn: InputFn
    batches: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """What a command hands over to be trained."""

    model: Assets
    make_model_fn: Callable[[LearningRate], ModelFn]
    input_fn: InputFn
    jit_compile: bool = True
    # Where the batches' lengths vary, these two say what the largest is.
    longest_row: int = 0
    largest_batch: Callable[[], Any] | None = None
    corpus: Mapping[str, int] = dataclasses.field(default_factory=dict)  # These are text files and sizes.
    # Pretraining is evaluated on these batches, at step 0 and then so many steps apart.
    eval_input: EvalInput | None = None
    eval_every_steps: int | None = None
    # Fine-tuning has long work before its first step, and scores its predictions itself. See `TrainingHooks`.
    prepare: Callable[[StopRequests], None] | None = None
    make_validation: Callable[[Training], Validation | None] | None = None


class Run(Generic[SettingsT]):
    """One start of the run in `options.output_dir`. `stored` is what the earlier starts have left there."""

    def __init__(self, command: str, options: RunOptions, settings_class: type[SettingsT]) -> None:
        self._command = command
        self._options = options
        self.folder = options.output_dir
        folder.check_output_dir(self.folder)
        self.stored: StoredRun[SettingsT] = read_run(self.folder, settings_class)
        self._last_estimator: Estimator | None = None

    def require_plan(self) -> None:
        """Refuses to go on with a run that has lost its plan, since any data could then pass for its own."""
        if self.stored.has_lost_its_plan:
            raise BertsmithError(
                f"{os.path.join(self.folder, PLAN_FILE)} is missing or damaged, so the run cannot go on. "
                "Restore it, or give this folder as --init_checkpoint with another --output_dir."
            )

    def check_model_to_evaluate(self, init_checkpoint: str | None, model: Assets) -> None:
        """Refuses to score the run's newest checkpoint if the flags describe any other weights."""
        stored = self.stored
        if not stored.step:
            return
        meant = origin.origin_of_resumed_run(init_checkpoint, self.folder, stored.origin, is_finished=True)
        refusal = refusal_of_other_model(stored, meant, model)
        if refusal:
            raise BertsmithError(f"{self.folder} holds {refusal}")
        if init_checkpoint and origin.step_named_in(self.folder, init_checkpoint) not in (None, stored.step):
            raise BertsmithError(
                f"--do_eval would score the newest checkpoint in {self.folder}, of step {stored.step:,}. "
                f"To score {init_checkpoint}, choose another --output_dir."
            )

    def admit(self, plan: Plan[SettingsT], model: Assets, description: Sequence[str]) -> Action:
        """Raises the refusal if `decide` gives one. Otherwise it logs the plan's description."""
        decision = decide(self.stored, plan, model)
        if decision.action is Action.REFUSE:
            raise BertsmithError(f"{self.folder} holds {decision.refusal}")
        if decision.action is Action.START:
            folder.check_model_files(self.folder, model)
        for line in description:
            logger.info(line)
        if decision.changes:
            logger.warning(f"The run continues with other settings: {provenance.describe(decision.changes)}.")
        return decision.action

    def train(
        self, plan: Plan[SettingsT], job: Job, description: Sequence[str], progress: Progress
    ) -> Estimator:
        """Takes the run to the end of its plan, from wherever it stands.

        Returns the Estimator that did so.
        """
        stored = self.stored
        action = self.admit(plan, job.model, description)

        schedule = plan.schedule
        step_before_decay = None
        if action is Action.RESUME and stored.plan:
            step_before_decay = lengthening.step_before_decay(self.folder, stored, schedule)
            next_step = step_before_decay or lengthening.step_to_go_on_from(self.folder, stored, schedule)
            schedule = lengthening.with_second_warmup(schedule, stored.plan.schedule, next_step)
        rate_at_step = lengthening.make_schedule(schedule)
        estimator = self.make_estimator(job.make_model_fn(rate_at_step), plan.settings, job.jit_compile)
        estimator.config = dataclasses.replace(estimator.config, longest_row=job.longest_row)

        def record_start(step: int) -> None:
            if step_before_decay:
                lengthening.set_decay_aside(self.folder, stored, step)
            settings = dataclasses.replace(
                plan.settings,
                precision=estimator.config.precision,
                gradient_accumulation_steps=estimator.config.gradient_accumulation_steps,
                **absolute_paths(plan.settings),
            )
            folder.record_start(
                self._command,
                self._options,
                stored,
                dataclasses.replace(plan, settings=settings, schedule=schedule),
                job.model,
                step=step,
                corpus=job.corpus,
                hardware=hardware.describe(estimator.devices),
            )

        hooks = TrainingHooks(
            prepare=job.prepare,
            make_validation=job.make_validation,
            before_first_step=None if action is Action.FINISHED else record_start,
            largest_batch=job.largest_batch,
            resume_from_step=step_before_decay,
            kept_step=rate_at_step.decay_start,
        )
        estimator.train(
            job.input_fn,
            max_steps=schedule.num_train_steps,
            eval_input_fn=job.eval_input.input_fn if job.eval_input else None,
            eval_steps=job.eval_input.batches if job.eval_input else None,
            eval_every_steps=job.eval_every_steps,
            evaluate_first=True,
            progress=progress,
            hooks=hooks,
        )
        return estimator

    def evaluate(self, estimator: Estimator, eval_input: EvalInput, progress: Progress) -> Metrics:
        """Returns the metrics of the newest weights, and writes them to eval_results.txt."""
        metrics = estimator.last_evaluation  # Training ends with an evaluation, unless none was due.
        if not metrics:
            gc.collect()  # The weights are loaded again, so those of training must be freed first.
            metrics = estimator.evaluate(eval_input.input_fn, eval_input.batches, progress=progress)
        self.write_results(metrics)
        return metrics

    def write_results(self, metrics: Metrics) -> None:
        if devices.connect(self._options).is_chief:
            write_eval_results(self.folder, metrics)

    def make_estimator(self, model_fn: ModelFn, settings: Settings, jit_compile: bool = True) -> Estimator:
        run_devices = devices.connect(self._options)
        was_precision_given = self._was_given("precision")
        splits_to_fit = not self._was_given("gradient_accumulation_steps")
        parts = settings.gradient_accumulation_steps
        if self._last_estimator:  # The steps that were timed or tried have found out what fits.
            parts = self._last_estimator.config.gradient_accumulation_steps
        if splits_to_fit and settings.train_batch_size % (run_devices.replicas * parts):
            parts = 1  # An earlier start chose them for another batch size, or for other devices.
        config = dataclasses.replace(
            self._options.run_config(),
            random_seed=settings.random_seed,
            precision=choose_precision(settings.precision, run_devices, is_asked=was_precision_given),
            gradient_accumulation_steps=parts,
            splits_to_fit=splits_to_fit,
            recompute_activations=settings.recompute_activations,
            save_checkpoints_steps=settings.save_checkpoints_steps,
            keep_checkpoint_max=settings.keep_checkpoint_max,
            save_summary_steps=settings.save_summary_steps,
            jit_compile=jit_compile,
        )
        self._last_estimator = Estimator(
            model_fn,
            self.folder,
            config,
            train_batch_size=settings.train_batch_size,
            eval_batch_size=settings.eval_batch_size,
        )
        return self._last_estimator

    def _was_given(self, flag: str) -> bool:
        """Returns whether the user chose a value, at this start or an earlier one."""
        return getattr(self._options, flag) is not None or flag in self.stored.flags


def optimizer_arguments(settings: Settings, config: Architecture) -> dict[str, Any]:
    """Returns the keyword arguments of `create_optimizer`."""
    return {
        "optimizer": settings.optimizer,
        "weight_decay_rate": settings.weight_decay_rate,
        "beta_1": settings.beta_1,
        "beta_2": settings.beta_2,
        "max_gradient_norm": settings.max_gradient_norm,
        "frozen": frozen_scopes(settings.freeze, config),
    }
