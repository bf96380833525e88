"""Says what a run will do before it trains, and works out its costs for `--dry_run`."""

import dataclasses
import datetime
import logging
import math
import os
import shutil
import time

from bertsmith import files
from bertsmith.errors import BertsmithError, counted
from bertsmith.estimator import hardware
from bertsmith.estimator.timing import Timing
from bertsmith.formats import checkpoint
from bertsmith.model.architecture import count_parameters
from bertsmith.pretraining.evaluation import steps_between_evaluations
from bertsmith.pretraining.inputs import PretrainInputs
from bertsmith.pretraining.plan import CHOSEN_BY_TRIALS
from bertsmith.pretraining.settings import PretrainPlan
from bertsmith.progress import Progress
from bertsmith.records.feed import RecordFeed

logger = logging.getLogger(__name__)

_SECONDS_TIMED = 3
_SHARE_FOR_STEPS = 0.97  # The rest is for saving checkpoints, which is not timed.
_PURPOSES = {
    "original": "the settings of google-research/bert",
    "fast": "for training from scratch",
    "adapt": "for continuing a trained model",
}
_MOST_SHARE_FOR_OVERHEAD = 0.75


@dataclasses.dataclass(frozen=True)
class EntryShare:
    """What a run takes from one weighted entry of --input_file."""

    name: str
    share: float
    epochs: float


class Epochs:
    """Works out how often a number of rows goes through the records."""

    def __init__(self, feed: RecordFeed) -> None:
        self._feed = feed
        # Each estimate packs a window of records, and a list without weights may name hundreds of shards.
        feeds = feed.by_entry() if feed.shares else [feed]
        self._rows_of_entries = [each.estimated_rows() for each in feeds]
        self.rows = sum(self._rows_of_entries)  # This is one epoch over all entries.

    def by_entry(self, rows: int) -> list[EntryShare]:
        entries = zip(self._feed.records.entries, self._feed.shares, self._rows_of_entries, strict=False)
        return [
            EntryShare(entry.name, share, rows * share / entry_rows)
            for entry, share, entry_rows in entries
            if share
        ]


@dataclasses.dataclass(frozen=True)
class Pace:
    """How long a run takes, with its evaluations."""

    timing: Timing
    eval_batches: int
    steps_between_evaluations: int

    @property
    def evaluation_seconds(self) -> float:
        return self.timing.eval_batch_seconds * self.eval_batches

    def seconds_evaluating(self, steps: int) -> float:
        """Returns the part of `seconds_for(steps)` that goes into evaluations."""
        return self.evaluation_seconds * (2 + steps / self.steps_between_evaluations)

    def seconds_for(self, steps: int) -> float:
        """Returns the time of a run, with an evaluation at its start and one at its end."""
        return self.timing.start_seconds + 2 * self.evaluation_seconds + steps * self._seconds_per_step

    def steps_in(self, hours: float, seconds_gone: float, steps_done: int) -> int:
        """Returns the step at which the hours end.

        `seconds_gone` went into measuring and into `steps_done`.
        """
        seconds = 3600 * hours
        overhead = seconds_gone + self.seconds_for(0)
        if overhead > _MOST_SHARE_FOR_OVERHEAD * seconds and not steps_done:
            logger.warning(
                f"--train_hours is {hours:g}, and measuring, starting and evaluating take "
                f"{overhead / 3600:.2g}. The steps get a quarter of the time anyway."
            )
            overhead = _MOST_SHARE_FOR_OVERHEAD * seconds
        more_steps = int(max(seconds - overhead, 0) / self._seconds_per_step)
        return max(steps_done + more_steps, 1)

    @property
    def _seconds_per_step(self) -> float:
        """The time of a step, with its share of the evaluations and the checkpoints."""
        evaluating = self.evaluation_seconds / self.steps_between_evaluations
        return (self.timing.step_seconds + evaluating) / _SHARE_FOR_STEPS


def describe(plan: PretrainPlan, inputs: PretrainInputs, epochs: Epochs) -> list[str]:
    """Returns the lines with which a run's log states its plan."""
    config = inputs.config
    recipe = plan.settings.recipe
    rows = plan.schedule.num_train_steps * plan.settings.train_batch_size
    lines = [
        f"Model: depth {config.num_hidden_layers}, width {config.hidden_size}, "
        f"a vocabulary of {config.vocab_size:,}, {count_parameters(config):,} parameters without the heads, "
        f"from {plan.origin.init_checkpoint or 'random weights'}.",
        f"Recipe: {recipe}, {_PURPOSES[recipe]}.",
        _describe_data(plan, inputs, epochs),
    ]
    for entry in epochs.by_entry(rows):
        lines.append(f"{entry.name}: {entry.share:.1%} of the rows, {entry.epochs:,.2f} epochs.")
    return [*lines, _describe_schedule(plan), _describe_evaluation(plan, inputs)]


def _describe_data(plan: PretrainPlan, inputs: PretrainInputs, epochs: Epochs) -> str:
    records = inputs.records
    steps = plan.schedule.num_train_steps
    batch_size = plan.settings.train_batch_size
    epoch_count = steps * batch_size / epochs.rows
    text = f"Data: {records.count:,} records of length {records.max_seq_length}"
    if plan.settings.pack_sequences:
        text += f", about {records.count / epochs.rows:.2f} in each packed row"
    if not records.has_next_sentence:
        text += ", without sentence pairs"
    text += f". {steps:,} steps of {batch_size} rows are {epoch_count:,.2f} epochs."
    if records.vocabulary and records.passes > 1.5:  # Only a manifest tells the passes.
        text += (
            f" Each epoch has the text {records.passes:,.0f} times, "
            f"so the run reads it {epoch_count * records.passes:,.1f} times."
        )
    return text


def _describe_schedule(plan: PretrainPlan) -> str:
    schedule = plan.schedule
    text = (
        f"Schedule: {schedule.schedule}, with {counted(schedule.num_warmup_steps, 'step')} of warm-up and a "
        f"peak rate of {schedule.learning_rate:.3g}"
    )
    if schedule.learning_rate_chosen_by == CHOSEN_BY_TRIALS:
        text += ", chosen by the trials"
    return f"{text}."


def _describe_evaluation(plan: PretrainPlan, inputs: PretrainInputs) -> str:
    sample = inputs.eval_sample
    eval_file = plan.settings.eval_file
    if not sample and eval_file is None:
        return (
            "Evaluation: none during training, since these records have no held-out part. Give --eval_file."
        )
    if not sample:
        return "Evaluation: none during training."
    origin = "of --eval_file" if eval_file else "that create-data set aside"
    period = steps_between_evaluations(sample, plan.settings, plan.schedule.eval_every_steps)
    between = f", every {counted(period, 'step')}" if period < plan.schedule.num_train_steps else ""
    return f"Evaluation: {sample} {origin}, at the start{between} and at the end."


def saying_the_time(progress: Progress) -> Progress:
    """Returns a callback that passes everything on, and logs once how long the remaining steps will take."""
    first_report: tuple[float, int] | None = None  # It comes after the step that was compiled.
    is_said = False

    def note(stage: str, done: int, total: int | None, detail: str = "") -> None:
        nonlocal first_report, is_said
        if stage == "training" and total and not is_said:
            now = time.monotonic()
            first_report = first_report or (now, done)
            first_time, first_done = first_report
            seconds = now - first_time
            if done < total and seconds > _SECONDS_TIMED:
                left = datetime.timedelta(seconds=round(seconds * (total - done) / (done - first_done)))
                logger.info(f"Time: the remaining {total - done:,} steps will take about {left}.")
                is_said = True
        progress(stage, done, total, detail)

    return note


def costs(
    plan: PretrainPlan,
    epochs: Epochs,
    pace: Pace,
    *,
    folder: str,
    steps_done: int,
    exports: bool,
    trials_seconds: float,
) -> dict[str, float]:
    """Returns the result of a dry run."""
    steps = plan.schedule.num_train_steps
    steps_left = max(steps - steps_done, 0)
    rows = steps * plan.settings.train_batch_size
    disk_bytes = _disk_bytes(plan, pace.timing, exports=exports)
    _check_room(folder, disk_bytes - len(checkpoint.list_steps(folder)) * pace.timing.checkpoint_bytes)

    found: dict[str, float] = {"steps": steps}
    if steps_done:
        found["steps_left"] = steps_left
    found["epochs"] = rows / epochs.rows
    for entry in epochs.by_entry(rows):
        found[f"epochs of {entry.name}"] = entry.epochs
    found["sequences_per_second"] = plan.settings.train_batch_size / pace.timing.step_seconds
    if trials_seconds:
        found["rate_trials_seconds"] = trials_seconds
    if plan.data.eval_data:
        found["evaluation_seconds"] = pace.seconds_evaluating(steps_left)
    found["total_seconds"] = pace.seconds_for(steps_left) + trials_seconds
    for name, size in hardware.peak_bytes().items():
        found[f"peak_{name}_bytes"] = size
    found["disk_bytes"] = disk_bytes
    return found


def _disk_bytes(plan: PretrainPlan, timing: Timing, *, exports: bool) -> int:
    settings = plan.settings
    checkpoints = math.ceil(plan.schedule.num_train_steps / settings.save_checkpoints_steps)
    if settings.keep_checkpoint_max:  # An old checkpoint is removed only once the new one is whole.
        checkpoints = min(checkpoints, settings.keep_checkpoint_max + 1)
    if plan.schedule.schedule == "wsd":  # The checkpoint from before the decay stays.
        checkpoints += 1
    copies_of_weights = 0
    if plan.data.eval_data:  # The best weights are kept apart.
        copies_of_weights += 1
    if exports:
        copies_of_weights += 1
    return checkpoints * timing.checkpoint_bytes + copies_of_weights * timing.weight_bytes


def _check_room(folder: str, needed: int) -> None:
    if files.is_remote(folder):
        return
    place = os.path.abspath(folder)
    while not os.path.exists(place):
        place = os.path.dirname(place)
    if not (os.path.isdir(place) and os.access(place, os.W_OK)):
        raise BertsmithError(
            f"--output_dir={folder} cannot be written, because of {place}. Choose another folder."
        )
    free = shutil.disk_usage(place).free
    if needed > free:
        logger.warning(
            f"The run needs {needed / 1e9:,.1f} GB more in {place}, and {free / 1e9:,.1f} GB are free. "
            "Lower --keep_checkpoint_max, or choose another --output_dir."
        )
