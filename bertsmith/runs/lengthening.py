"""The schedule that a plan describes, and what happens to it when a run is made longer.

A `wsd` run goes back to the checkpoint from before its decay, and then ends as a run that was long from the
start. Any other run goes on from its last step, and warms up again so that its learning rate does not jump.
"""

import contextlib
import dataclasses
import logging
import os

from bertsmith import files
from bertsmith.estimator.schedules import SCHEDULES, Schedule
from bertsmith.formats import checkpoint
from bertsmith.formats.checkpoint import BEST_FOLDER, STEP
from bertsmith.runs.plan import SchedulePlan
from bertsmith.runs.stored import StoredRun
from bertsmith.runs.summary import RESULTS_FILE

logger = logging.getLogger(__name__)


def make_schedule(planned: SchedulePlan) -> Schedule:
    """Returns the learning rate as a function of the step."""
    return SCHEDULES[planned.schedule](
        learning_rate=planned.learning_rate,
        num_train_steps=planned.num_train_steps,
        num_warmup_steps=planned.num_warmup_steps,
        rewarm_start=planned.rewarm_start,
        rewarm_end=planned.rewarm_end,
        rewarm_share=planned.rewarm_share,
    )


def step_before_decay(folder: str, stored: StoredRun, planned: SchedulePlan) -> int | None:
    """Returns the step at which the decay began, if the run has gone past it and is now to be longer."""
    if not stored.plan:
        return None
    earlier = stored.plan.schedule
    if planned.schedule != earlier.schedule or planned.num_train_steps <= earlier.num_train_steps:
        return None
    decay_start = make_schedule(earlier).decay_start
    older_checkpoints = checkpoint.list_steps(folder)[:-1]
    return decay_start if decay_start and decay_start in older_checkpoints else None


def step_to_go_on_from(folder: str, stored: StoredRun, planned: SchedulePlan) -> int:
    """Returns the step at which a second warm-up would begin.

    Training passes over a damaged checkpoint. The steps that it then takes again must not lie before that
    warm-up, where the rate is near zero. So a run that changes its length reads its checkpoints first.
    """
    if stored.plan and planned.num_train_steps != stored.plan.schedule.num_train_steps:
        for step in reversed(checkpoint.list_steps(folder)):
            with contextlib.suppress(checkpoint.DamagedCheckpoint):
                checkpoint.read(checkpoint.prefix_at(folder, step))
                return step
    return stored.step


def with_second_warmup(planned: SchedulePlan, earlier: SchedulePlan, step: int) -> SchedulePlan:
    """Returns the schedule for a run that has followed `earlier` up to `step`."""
    schedule = make_schedule(planned).continuing(make_schedule(earlier), step)
    if schedule.rewarm_start == step:
        logger.info(f"The run is longer now, so it warms up again until step {schedule.rewarm_end:,}.")
    return dataclasses.replace(
        planned,
        rewarm_start=schedule.rewarm_start,
        rewarm_end=schedule.rewarm_end,
        rewarm_share=schedule.rewarm_share,
    )


def set_decay_aside(folder: str, stored: StoredRun, step: int) -> None:
    """Takes the folder back to `step`.

    The shorter run's last weights and results get a folder of their own.
    """
    aside = os.path.join(folder, f"decayed-{stored.step}")
    last_prefix = checkpoint.prefix_at(folder, stored.step)
    with contextlib.suppress(checkpoint.DamagedCheckpoint):
        names = [*checkpoint.without_training_state(checkpoint.shapes(last_prefix)), STEP]
        checkpoint.write(checkpoint.prefix_at(aside, stored.step), checkpoint.read(last_prefix, names))
    stored.model.save(aside)

    moved = [RESULTS_FILE]
    if stored.best_step > step:
        moved.append(BEST_FOLDER)
    for name in moved:
        path = os.path.join(folder, name)
        if files.exists(path):
            files.remove(os.path.join(aside, name))
            files.rename(path, os.path.join(aside, name))

    checkpoint.keep_only(folder, [each for each in checkpoint.list_steps(folder) if each <= step])
    logger.info(
        f"The longer run goes on from before the decay. The weights of step {stored.step:,} are in {aside}."
    )
