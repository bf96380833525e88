"""Decides from the stored plan and the new one whether a run starts, goes on, is finished or is refused.

The rule behind it is that the results in a folder always belong to the plan that is stored there.
Nothing here reads or writes a file.
"""

import dataclasses
import enum

from bertsmith.formats import provenance
from bertsmith.formats.assets import Assets
from bertsmith.runs.plan import Origin, Plan, SchedulePlan
from bertsmith.runs.stored import StoredRun


class Action(enum.Enum):
    START = enum.auto()
    RESUME = enum.auto()
    FINISHED = enum.auto()
    REFUSE = enum.auto()


@dataclasses.dataclass(frozen=True)
class Decision:
    action: Action
    changes: provenance.Changes = dataclasses.field(default_factory=dict)
    refusal: str = ""  # This says what the folder holds, and what to do.


def decide(stored: StoredRun, plan: Plan, model: Assets) -> Decision:
    """Returns what to do with a folder, given the plan and the model that a command asks for."""
    if not stored.step:
        return Decision(Action.START)

    refusal = refusal_of_other_model(stored, plan.origin, model)
    if refusal:
        return Decision(Action.REFUSE, refusal=refusal)

    changes = changed_settings(stored, plan, model)
    fixed_changes = {name: change for name, change in changes.items() if name in plan.settings.FIXED}
    if fixed_changes:
        return Decision(Action.REFUSE, changes, _another_run(provenance.describe(fixed_changes)))

    is_at_new_end = has_ended(stored, plan.schedule)
    if not changes:
        return Decision(Action.FINISHED if is_at_new_end else Action.RESUME)

    was_finished = stored.plan is not None and has_ended(stored, stored.plan.schedule)
    if was_finished and (is_at_new_end or _asks_for_the_same_length(stored, plan)):
        return Decision(Action.REFUSE, changes, _finished_run(plan, changes))
    if is_at_new_end:
        return Decision(Action.REFUSE, changes, _run_beyond_the_end(stored.step, changes))
    return Decision(Action.RESUME, changes)


def refusal_of_other_model(stored: StoredRun, origin: Origin, model: Assets) -> str | None:
    """Returns a refusal if the run has another architecture, vocabulary or task, or other first weights."""
    if not stored.step:
        return None
    differences = model.differences_from(stored.model)
    if differences:
        return _another_run(f"it has {' and '.join(differences)}")
    if origin != stored.origin:
        return _another_run(f"it began from other weights than those now in {origin.init_checkpoint}")
    return None


def changed_settings(stored: StoredRun, plan: Plan, model: Assets) -> provenance.Changes:
    """Returns the old and the new value of each setting that affects the result and that differs."""
    old_values = stored.plan.values_that_affect_result() if stored.plan else {}
    old_values |= stored.model.settings()
    new_values = plan.values_that_affect_result() | model.settings()
    return {
        name: (old_values[name], new_value)
        for name, new_value in new_values.items()
        if name in old_values and old_values[name] != new_value
    }


def has_ended(stored: StoredRun, schedule: SchedulePlan) -> bool:
    """Returns whether the run's checkpoints are at the end of a schedule, or early stopping has ended it."""
    if stored.step >= schedule.num_train_steps:
        return True
    if not (schedule.early_stopping_patience and schedule.eval_every_steps and stored.best_step):
        return False
    return stored.step >= stored.best_step + schedule.early_stopping_patience * schedule.eval_every_steps


def _asks_for_the_same_length(stored: StoredRun, plan: Plan) -> bool:
    """Returns whether the new plan's length is the old one, in the unit in which it was asked for.

    Its steps may differ all the same: a smaller batch makes more steps of the same epochs.
    """
    assert stored.plan
    return _requested_length(stored.plan.schedule) == _requested_length(plan.schedule)


def _requested_length(schedule: SchedulePlan) -> tuple[str, float, int | None]:
    """Returns the length in the unit in which it was asked for, and the patience."""
    patience = schedule.early_stopping_patience
    if schedule.train_hours:
        return "hours", schedule.train_hours, patience
    if schedule.num_train_epochs:
        return "epochs", schedule.num_train_epochs, patience
    return "steps", schedule.num_train_steps, patience


def _another_run(difference: str) -> str:
    return f"another run: {difference}. Choose another --output_dir."


def _run_beyond_the_end(step: int, changes: provenance.Changes) -> str:
    return (
        f"an unfinished run at step {step:,}, which these settings would leave nothing to train: "
        f"{provenance.describe(changes)}. Leave the settings as they were, or ask for a longer run."
    )


def _finished_run(plan: Plan, changes: provenance.Changes) -> str:
    patience = " with --early_stopping_patience=0" if plan.schedule.early_stopping_patience else ""
    return (
        f"a finished run, and this one differs: {provenance.describe(changes)}. "
        f"Choose another --output_dir, or make the run longer{patience}. To score the model as it "
        "is, use `bertsmith evaluate` or `bertsmith pretrain --do_eval`."
    )
