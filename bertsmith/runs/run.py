"""A run's life in its folder: it starts, resumes, is refused or is found finished."""

import contextlib
import dataclasses
import logging
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.estimator import devices, hardware
from bertsmith.estimator.bfloat16 import choose_precision
from bertsmith.estimator.estimator import Estimator, InputFn, Training
from bertsmith.estimator.loop import Validation
from bertsmith.estimator.model_dir import BEST_LOSS
from bertsmith.estimator.schedules import SCHEDULES, Schedule
from bertsmith.estimator.stopping import StopRequests
from bertsmith.files import outputs
from bertsmith.formats import checkpoint, hub, provenance
from bertsmith.formats.assets import NOTES_FILE, Assets
from bertsmith.formats.checkpoint import BEST_FOLDER, STEP
from bertsmith.formats.history import HISTORY_FILE
from bertsmith.formats.sources import Source, open_model
from bertsmith.progress import Progress, quietly
from bertsmith.runs.options import RunOptions, spelled
from bertsmith.runs.plan import PLAN_FILE, RANDOM, Plan, read_settings
from bertsmith.runs.summary import OUTCOME_FILE, RESULTS_FILE, holds_only_metrics, write_eval_results

logger = logging.getLogger(__name__)

PlanT = TypeVar("PlanT", bound=Plan)
Metrics = Mapping[str, float]
_LENGTHS = ("num_train_steps", "num_train_epochs", "train_hours", "early_stopping_patience")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """What a command trains. `results` gets the metrics of the last validation, if this start made it.

    `prepare` does long work that comes before training. It must heed the requests to stop.
    """

    assets: Assets
    model_fn: Callable[[Schedule], Callable[..., Any]]
    input_fn: InputFn
    prepare: Callable[[StopRequests], None] | None = None
    validation: Callable[[Training], Validation | None] | None = None
    results: Callable[[Training, Metrics | None], Metrics] | None = None
    jit_compile: bool = True
    corpus: Mapping[str, int] = dataclasses.field(default_factory=dict)  # The text files and their sizes.


class Run(Generic[PlanT]):
    """The run in `options.output_dir`, as a command finds it. It is new if `step` is 0."""

    def __init__(self, command: str, options: RunOptions, kind: type[PlanT]) -> None:
        self._command, self._options, self.folder = command, options, options.output_dir
        outputs.check_folder("--output_dir", self.folder, may_hold_run=True)
        self.step = checkpoint.last_step(self.folder)
        self._check_optimizer_state()
        must_not_exist = [] if holds_only_metrics(self.folder) else [RESULTS_FILE]
        if not (self.step or read_settings(self.folder)):
            must_not_exist += [
                PLAN_FILE,
                provenance.STARTS_FILE,
                HISTORY_FILE,
                NOTES_FILE,
                OUTCOME_FILE,
                "checkpoint",
            ]
        outputs.check_own("--output_dir", self.folder, must_not_exist, {})
        self._written = outputs.receipts(self.folder, PLAN_FILE)  # By a start that saved no checkpoint.
        self.assets = Assets.load(self.folder) if self.step else Assets(None, None, None)
        starts = provenance.read_starts(self.folder) if self.step else []
        self.earlier_flags = kind.valid_fields(starts[-1]["flags"]) if starts else {}
        self.stored = dict(self.earlier_flags)
        copy = starts[-1].get("plan") if starts else None  # Should `run.json` be damaged.
        for values in (self.assets.facts, copy, read_settings(self.folder) if self.step else None):
            self.stored |= kind.valid_fields(values) if isinstance(values, dict) else {}

    def origin(self, start: Source | None) -> dict[str, Any]:
        """The plan's fields for where the weights and the files are from. Only a new run has a `start`."""
        names = {
            name: path for name, path in self._options.with_absolute_paths().items() if name.endswith("_file")
        }
        if self.step:
            return names | {name: self.stored.get(name) for name in ("init_checkpoint", "first_weights")}
        name = self._options.with_absolute_paths().get("init_checkpoint")
        return names | {"init_checkpoint": name, "first_weights": start.digest if start else RANDOM}

    def train(self, plan: PlanT, job: Job, description: Sequence[str], progress: Progress) -> Metrics:
        """Takes the run to the end of `plan`, from wherever it stands. Returns the job's results, if any."""
        self.admit(plan, job.assets, description)
        if not self._has_ended(vars(plan)):
            plan = self._rewarming(plan)
        estimator, before_decay = self.estimator(plan, job), self._step_before_decay(plan)
        with estimator.session() as stop_requests:
            if job.prepare:
                job.prepare(stop_requests)
            training = estimator.restore(job.input_fn, up_to=before_decay or math.inf)
            validation = job.validation(training) if job.validation else None
            estimator.devices.total(0.0)  # Every process has read the folder before the chief changes it.
            if estimator.devices.is_chief and not self._has_ended(vars(plan)):
                if before_decay:
                    self._set_decay_aside(training.step)
                self._begin(dataclasses.replace(plan, precision=estimator.config.precision), job, training)
            kept_step = _schedule(vars(plan)).decay_start
            metrics = training.run(plan.num_train_steps, validation, stop_requests, progress, kept_step)
        if not job.results:
            return {}
        with estimator.devices.together():
            results = job.results(training, metrics)
        results = results and {**results, STEP: training.step}
        if results and estimator.devices.is_chief:
            write_eval_results(self.folder, results)
        return results

    def admit(self, plan: PlanT, assets: Assets, description: Sequence[str]) -> None:
        """Refuses a plan that this run's results would not belong to, and prints any other."""
        # Without the digest of its data, a run could pass its results off as those of other data.
        is_ours = self.earlier_flags or files.exists(os.path.join(self.folder, PLAN_FILE))
        if self.step and is_ours and "train_data" not in self.stored:
            raise BertsmithError(
                f"{os.path.join(self.folder, PLAN_FILE)} is missing or damaged, so the run cannot go on. "
                "Restore it, or give this folder as --init_checkpoint with another --output_dir."
            )
        changes = self._changes(plan, assets)
        given = self._options.given
        is_extended = any(given[name] != self.stored.get(name) for name in _LENGTHS if name in given)
        is_finished = self._has_ended(vars(plan)) or (self._has_ended(self.stored) and not is_extended)
        self.check_model(assets, is_finished=is_finished or self._has_ended(self.stored))
        if not self.step:
            outputs.check_own("--output_dir", self.folder, assets.changed_files(self.folder), self._written)
        if changes and is_finished:
            patience = " with --early_stopping_patience=0" if plan.early_stopping_patience else ""
            raise BertsmithError(
                f"{self.folder} holds a finished run, and this one differs: {provenance.describe(changes)}. "
                f"Choose another --output_dir, or make the run longer{patience}. To score the model as it "
                "is, use `bertsmith evaluate` or `bertsmith pretrain --do_eval`."
            )
        if changes.keys() & set(plan.FIXED):
            raise self._another(provenance.describe(changes))
        for line in description:
            logger.info(line)
        if changes:
            logger.warning(f"The run continues with other settings: {provenance.describe(changes)}.")

    def check_model(self, assets: Assets, *, is_finished: bool) -> None:
        """Refuses another architecture, vocabulary or task than the run's, and other first weights."""
        if self.step and (differences := assets.differences_from(self.assets)):
            raise self._another(f"it has {' and '.join(differences)}")
        name, began_from = self._options.given.get("init_checkpoint"), self.stored.get("init_checkpoint")
        if not (self.step and name) or self.named_step() is not None:
            return
        is_where_it_was = self._options.with_absolute_paths()["init_checkpoint"] == began_from
        if is_where_it_was and (hub.is_name(began_from or "") or not is_finished):
            return  # What became of it since does not matter.
        is_same = is_where_it_was or f"/{files.as_path(began_from or '')}".endswith(f"/{name}")
        if digest := self.stored.get("first_weights"):
            with contextlib.suppress(BertsmithError), quietly("formats"):  # It may be gone by now.
                is_same = open_model(name).digest == digest
        if not is_same and (digest or began_from):
            raise self._another(f"it began from other weights than those now in {name}")

    def named_step(self) -> int | None:
        """To go on in the original, people give the run or one of its checkpoints as the start."""
        name = self._options.given.get("init_checkpoint", "")
        step = None if files.is_dir(name) else re.search(r"model\.ckpt-(\d+)[^/]*$", name)
        if not name or os.path.realpath(os.path.dirname(name) if step else name) != os.path.realpath(
            self.folder
        ):
            return None
        return int(step[1]) if step else self.step

    def estimator(self, plan: PlanT, job: Job, schedule: Any = None) -> Estimator:
        """`schedule` is a function of the step, which replaces the plan's learning rate."""
        engine_settings = {
            name: value for name, value in vars(plan).items() if name in vars(self._options.run_config())
        }
        is_asked = "precision" in (*self._options.given, *self.earlier_flags)
        precision = choose_precision(plan.precision, devices.connect(self._options), is_asked=is_asked)
        return Estimator(
            job.model_fn(schedule or _schedule(vars(plan))),
            self.folder,
            self._options.run_config(
                **engine_settings | {"precision": precision, "jit_compile": job.jit_compile}
            ),
            train_batch_size=plan.train_batch_size,
            eval_batch_size=plan.eval_batch_size,
        )

    def _another(self, difference: str) -> BertsmithError:
        return BertsmithError(f"{self.folder} holds another run: {difference}. Choose another --output_dir.")

    def _changes(self, plan: Plan, assets: Assets) -> provenance.Changes:
        before, now = self.stored | self.assets.settings(), plan.decisive() | assets.settings()
        return {
            name: (before[name], value) for name, value in now.items() if before.get(name, value) != value
        }

    def _has_ended(self, settings: Mapping[str, Any]) -> bool:
        patience = (settings.get("early_stopping_patience") or 0) * (settings.get("eval_every_steps") or 0)
        best = checkpoint.last_step(os.path.join(self.folder, BEST_FOLDER))
        is_out_of_patience = bool(patience and best) and self.step >= best + patience
        return is_out_of_patience or self.step >= settings.get("num_train_steps", math.inf)

    def _check_optimizer_state(self) -> None:
        """Refuses a model that is only named like a run: a `best`, or a release of its weights alone."""
        if not self.step or files.exists(os.path.join(self.folder, HISTORY_FILE)):
            return
        with contextlib.suppress(checkpoint.DamagedCheckpoint):  # Resuming passes over it.
            shapes = checkpoint.shapes(checkpoint.prefix_at(self.folder, self.step))
            if shapes.keys() <= {*checkpoint.without_training_state(shapes), STEP, BEST_LOSS}:
                raise BertsmithError(
                    f"--output_dir={self.folder} holds a model (model.ckpt-{self.step}) with no optimizer "
                    "state to resume. Give it as --init_checkpoint, and choose another folder."
                )

    def _stored_schedule(self) -> Schedule | None:
        is_known = self.stored.keys() >= {"schedule", "learning_rate", "num_train_steps", "num_warmup_steps"}
        return _schedule(self.stored) if is_known else None

    def _step_before_decay(self, plan: Plan) -> int:
        """Where the decay began, if the run has gone past that step and is now to be longer. Otherwise 0."""
        before = self._stored_schedule()
        if (
            not before
            or plan.schedule != self.stored["schedule"]
            or plan.num_train_steps <= before.num_train_steps
        ):
            return 0
        return before.decay_start if before.decay_start in checkpoint.list_steps(self.folder)[:-1] else 0

    def _rewarming(self, plan: PlanT) -> PlanT:
        if not (before := self._stored_schedule()):
            return plan
        schedule = _schedule(vars(plan)).continuing(
            before, step := self._step_before_decay(plan) or self.step
        )
        if schedule.rewarm_start == step:
            logger.info(f"The run is longer now, so it warms up again until step {schedule.rewarm_end:,}.")
        return dataclasses.replace(plan, **vars(schedule))

    def _set_decay_aside(self, step: int) -> None:
        """Takes the folder back to `step`. The shorter run's last weights get a folder of their own."""
        last, aside = (
            checkpoint.prefix_at(self.folder, self.step),
            os.path.join(self.folder, f"decayed-{self.step}"),
        )
        with contextlib.suppress(checkpoint.DamagedCheckpoint):
            names = [*checkpoint.without_training_state(checkpoint.shapes(last)), STEP]
            checkpoint.write(checkpoint.prefix_at(aside, self.step), checkpoint.read(last, names))
        self.assets.save(aside)
        has_later_best = checkpoint.last_step(os.path.join(self.folder, BEST_FOLDER)) > step
        for name in (RESULTS_FILE, BEST_FOLDER) if has_later_best else (RESULTS_FILE,):
            if files.exists(path := os.path.join(self.folder, name)):
                files.remove(os.path.join(aside, name))
                files.rename(path, os.path.join(aside, name))
        checkpoint.keep_only(
            self.folder, [each for each in checkpoint.list_steps(self.folder) if each <= step]
        )
        logger.info(
            f"The longer run goes on from before the decay. The weights of step {self.step:,} are in {aside}."
        )

    def _begin(self, plan: Plan, job: Job, training: Training) -> None:
        """Stores the plan, and removes the results that do not belong to it."""
        changes, best = self._changes(plan, job.assets), os.path.join(self.folder, BEST_FOLDER)
        if self.step and self.stored.get("eval_sample") != plan.eval_sample and "eval_data" not in changes:
            changes["eval_sample"] = (self.stored.get("eval_sample"), plan.eval_sample)
        best_step = checkpoint.last_step(best)
        if not training.step or (changes and best_step > training.step):
            checkpoint.remove_all(best)
        elif best_step and changes.keys() & {"eval_data", "eval_sample"} and plan.eval_data:
            files.remove(aside := f"{best}-{best_step}")
            files.rename(best, aside)
            self.assets.save(aside)
            logger.info(f"The best model on the earlier held-out data is now in {aside}.")
        for name in (RESULTS_FILE, OUTCOME_FILE):
            files.remove(os.path.join(self.folder, name))
        kept = {name: x for name, x in self.earlier_flags.items() if getattr(plan, name) == x}
        if left_out := {name: x for name, x in kept.items() if name not in self._options.given}:
            logger.info(f"Keeping the run's {spelled(left_out)}.")
        plan.save(self.folder)
        provenance.add_start(
            self.folder,
            step=training.step,
            command=f"bertsmith {self._command} {spelled(self._options.given)}",
            flags=kept | self._options.with_absolute_paths(),
            plan=dataclasses.asdict(plan),
            changes=changes,
            corpus=dict(job.corpus),
            hardware=hardware.describe(training.model.devices),
        )
        changed = job.assets.save(self.folder)
        if not training.step:
            outputs.sign(self.folder, {*changed, *self._written}, into=PLAN_FILE)


def _schedule(settings: Mapping[str, Any]) -> Schedule:
    names = (field.name for field in dataclasses.fields(Schedule))
    return SCHEDULES[settings["schedule"]](**{name: settings[name] for name in names if name in settings})
