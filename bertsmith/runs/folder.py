"""Checks that a folder may hold a run, and records each start of the run in it."""

import contextlib
import logging
import os
from collections.abc import Mapping
from typing import Any

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.estimator.model_dir import BEST_LOSS
from bertsmith.files import outputs
from bertsmith.formats import checkpoint, provenance
from bertsmith.formats.assets import NOTES_FILE, Assets
from bertsmith.formats.checkpoint import BEST_FOLDER, STEP
from bertsmith.formats.history import HISTORY_FILE
from bertsmith.runs.decision import changed_settings
from bertsmith.runs.options import RunOptions, absolute_paths, command_line
from bertsmith.runs.plan import Plan
from bertsmith.runs.stored import PLAN_FILE, StoredRun, read_settings, write_plan
from bertsmith.runs.summary import OUTCOME_FILE, RESULTS_FILE, holds_only_metrics

logger = logging.getLogger(__name__)

_FILES_OF_A_RUN = (PLAN_FILE, provenance.STARTS_FILE, HISTORY_FILE, NOTES_FILE, OUTCOME_FILE, "checkpoint")


def check_output_dir(folder: str) -> None:
    """Refuses a folder in which a run would replace a model or a user's own file."""
    outputs.check_folder("--output_dir", folder, may_hold_run=True)
    step = checkpoint.last_step(folder)
    if step:
        _check_optimizer_state(folder, step)
    must_not_exist = []
    if not holds_only_metrics(folder):
        must_not_exist.append(RESULTS_FILE)
    if not step and not read_settings(folder):
        must_not_exist += _FILES_OF_A_RUN
    outputs.check_own("--output_dir", folder, must_not_exist, {})


def check_model_files(folder: str, model: Assets) -> None:
    """Refuses to start a run where its config or vocabulary would replace a user's own.

    An earlier start that was killed before its first checkpoint has signed those that it wrote.
    """
    outputs.check_own(
        "--output_dir", folder, model.changed_files(folder), outputs.receipts(folder, PLAN_FILE)
    )


def _check_optimizer_state(folder: str, step: int) -> None:
    """Refuses a model that is only named like a run: a `best` folder, or a release of weights alone."""
    if files.exists(os.path.join(folder, HISTORY_FILE)):
        return
    with contextlib.suppress(checkpoint.DamagedCheckpoint):  # Resuming passes over such a checkpoint.
        shapes = checkpoint.shapes(checkpoint.prefix_at(folder, step))
        if shapes.keys() <= {*checkpoint.without_training_state(shapes), STEP, BEST_LOSS}:
            raise BertsmithError(
                f"--output_dir={folder} holds a model (model.ckpt-{step}) with no optimizer "
                "state to resume. Give it as --init_checkpoint, and choose another folder."
            )


def record_start(
    command: str,
    options: RunOptions,
    stored: StoredRun,
    plan: Plan,
    model: Assets,
    *,
    step: int,
    corpus: Mapping[str, int],
    hardware: Mapping[str, str],
) -> None:
    """Stores the plan with which training goes on from `step`, and removes results of any other plan."""
    folder = options.output_dir
    changes = changed_settings(stored, plan, model)
    if stored.plan and stored.plan.data.eval_sample != plan.data.eval_sample and "eval_data" not in changes:
        changes["eval_sample"] = (stored.plan.data.eval_sample, plan.data.eval_sample)
    _retire_best(folder, stored, plan, changes, step)
    files.remove(os.path.join(folder, RESULTS_FILE))
    files.remove(os.path.join(folder, OUTCOME_FILE))

    given_flags = options.as_flags()
    kept_flags = _flags_still_in_force(stored, plan)
    left_out = {name: value for name, value in kept_flags.items() if name not in given_flags}
    if left_out:
        logger.info(f"Keeping the run's {command_line(left_out)}.")

    signed_before = outputs.receipts(folder, PLAN_FILE)
    write_plan(folder, plan)
    provenance.add_start(
        folder,
        step=step,
        command=f"bertsmith {command} {command_line(given_flags)}",
        flags=kept_flags | given_flags | absolute_paths(options),
        plan=plan.to_dict(),
        changes=changes,
        corpus=dict(corpus),
        hardware=dict(hardware),
    )
    written = model.save(folder)
    if not step:
        outputs.sign(folder, {*written, *signed_before}, into=PLAN_FILE)


def _flags_still_in_force(stored: StoredRun, plan: Plan) -> dict[str, Any]:
    values = plan.to_dict()
    return {name: value for name, value in stored.flags.items() if name in values and values[name] == value}


def _retire_best(folder: str, stored: StoredRun, plan: Plan, changes: provenance.Changes, step: int) -> None:
    """Clears `best/` if it is not from this run's steps, or cannot be compared with later weights."""
    best_folder = os.path.join(folder, BEST_FOLDER)
    best_step = checkpoint.last_step(best_folder)
    is_from_other_steps = not step or (bool(changes) and best_step > step)
    is_on_other_data = "eval_data" in changes or "eval_sample" in changes
    if is_from_other_steps:
        checkpoint.remove_all(best_folder)
    elif best_step and is_on_other_data and plan.data.eval_data:
        aside = f"{best_folder}-{best_step}"
        files.remove(aside)
        files.rename(best_folder, aside)
        stored.model.save(aside)
        logger.info(f"The best model on the earlier held-out data is now in {aside}.")
