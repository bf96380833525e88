"""What a run will do and cost: said in the log before it trains, and measured by `--dry_run`."""

import dataclasses
import datetime
import logging
import os
import shutil
import time

from bertsmith import files
from bertsmith.errors import BertsmithError, counted
from bertsmith.estimator import hardware
from bertsmith.estimator.timing import Timing
from bertsmith.formats import checkpoint
from bertsmith.model.architecture import count_parameters
from bertsmith.pretraining.inputs import Inputs
from bertsmith.pretraining.plan import PretrainPlan
from bertsmith.progress import Progress
from bertsmith.records.feed import RecordFeed
from bertsmith.runs.run import Run

logger = logging.getLogger(__name__)

_SECONDS_TIMED = 3
_SHARE_FOR_STEPS = 0.97  # The rest is for saving checkpoints, which is not timed.
_PURPOSES = {
    "original": "the settings of google-research/bert",
    "fast": "for training from scratch",
    "adapt": "for continuing a trained model",
}
_RATE_NOTES = {"trials": ", the lowest that came within the noise of the best trial"}


class Epochs:
    """How often a number of rows goes through the records."""

    def __init__(self, feed: RecordFeed) -> None:
        # Each estimate packs a window, and a list without weights may name hundreds of shards.
        own = [each.estimated_rows() for each in (feed.by_entry() if feed.shares else [feed])]
        self.rows = sum(own)  # In one pass over all entries.
        self._entries = list(zip(feed.records.entries, feed.shares, own, strict=False))

    def by_entry(self, rows: int) -> list[tuple[str, float, float]]:
        """The name, the share and the epochs of each entry that has a weight."""
        return [(entry.name, share, rows * share / own) for entry, share, own in self._entries if share]


@dataclasses.dataclass(frozen=True)
class Pace:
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
        """With an evaluation at the start and one at the end."""
        evaluation = self.evaluation_seconds
        each_step = (
            self.timing.step_seconds + evaluation / self.steps_between_evaluations
        ) / _SHARE_FOR_STEPS
        return self.timing.start_seconds + 2 * evaluation + steps * each_step

    def steps_in(self, hours: float, seconds_gone: float, steps_done: int) -> int:
        """`seconds_gone` went into measuring the pace, and into any earlier steps."""
        seconds, overhead = 3600 * hours, seconds_gone + self.seconds_for(0)
        if overhead > 0.75 * seconds and not steps_done:
            logger.warning(
                f"--train_hours is {hours:g}, and measuring, starting and evaluating take "
                f"{overhead / 3600:.2g}. The steps get a quarter of the time anyway."
            )
            overhead = 0.75 * seconds
        each_step = self.seconds_for(1) - self.seconds_for(0)
        return max(steps_done + int(max(seconds - overhead, 0) / each_step), 1)


def describe(plan: PretrainPlan, inputs: Inputs, epochs: Epochs) -> list[str]:
    config, records, rows = inputs.config, inputs.records, plan.num_train_steps * plan.train_batch_size
    data = f"Data: {records.count:,} records of length {records.max_seq_length}"
    if plan.pack_sequences:
        data += f", packed about {records.count / epochs.rows:.2f} to a row"
    if not records.has_next_sentence:
        data += ", without sentence pairs"
    data += (
        f". {plan.num_train_steps:,} steps of {plan.train_batch_size} are {rows / epochs.rows:,.2f} epochs"
    )
    if records.vocabulary and records.passes > 1.5:
        data += f", or {rows / epochs.rows * records.passes:,.1f} passes over the text"
    return [
        f"Model: depth {config.num_hidden_layers}, width {config.hidden_size}, {config.vocab_size:,} tokens, "
        f"{count_parameters(config):,} parameters, from {plan.init_checkpoint or 'random weights'}.",
        f"Recipe: {plan.recipe}, {_PURPOSES[plan.recipe]}.",
        f"{data}.",
        *(
            f"{name}: {share:.1%} of the rows, {own:,.2f} epochs."
            for name, share, own in epochs.by_entry(rows)
        ),
        f"Schedule: {plan.schedule}, with {counted(plan.num_warmup_steps, 'step')} of warm-up and a peak "
        f"rate of {plan.learning_rate:.3g}{_RATE_NOTES.get(plan.learning_rate_chosen_by or '', '')}.",
        _describe_evaluation(plan, inputs),
    ]


def _describe_evaluation(plan: PretrainPlan, inputs: Inputs) -> str:
    sample = inputs.eval_sample(plan.max_eval_steps, plan.eval_batch_size)
    if not sample and plan.eval_file is None:
        return "Evaluation: none, since these records have no held-out part and there is no --eval_file."
    if not sample:
        return "Evaluation: none."
    origin = "of --eval_file" if plan.eval_file else "that create-data set aside"
    period = plan.steps_between_evaluations(sample)
    between = f", every {counted(period, 'step')}" if period < plan.num_train_steps else ""
    return f"Evaluation: {sample} {origin}, at the start{between} and at the end."


def saying_the_time(progress: Progress) -> Progress:
    """Passes everything on, and says once, after a few seconds of steps, how long the rest will take."""
    first: tuple[float, int] | None = None  # After the step that was compiled.
    is_said = False

    def note(stage: str, done: int, total: int | None, detail: str = "") -> None:
        nonlocal first, is_said
        if stage == "training" and total and not is_said:
            first = first or (time.monotonic(), done)
            if done < total and (seconds := time.monotonic() - first[0]) > _SECONDS_TIMED:
                left = datetime.timedelta(seconds=round(seconds * (total - done) / (done - first[1])))
                logger.info(f"Time: the remaining {total - done:,} steps will take about {left}.")
                is_said = True
        progress(stage, done, total, detail)

    return note


def costs(
    plan: PretrainPlan, run: Run, epochs: Epochs, pace: Pace, *, exports: bool, trials_seconds: float
) -> dict[str, float]:
    """The result of a dry run."""
    saves = -(-plan.num_train_steps // plan.save_checkpoints_steps)
    kept = min(saves, (plan.keep_checkpoint_max or saves) + 1)  # An old one goes only once the new is whole.
    if plan.schedule == "wsd":  # The one before the decay stays.
        kept += 1
    copies = len([wanted for wanted in (plan.eval_data, exports) if wanted])  # best/, and the export.
    disk = kept * pace.timing.checkpoint_bytes + copies * pace.timing.weight_bytes
    _check_room(run.folder, disk - len(checkpoint.list_steps(run.folder)) * pace.timing.checkpoint_bytes)
    rows, left = plan.num_train_steps * plan.train_batch_size, max(plan.num_train_steps - run.step, 0)
    return {
        "steps": plan.num_train_steps,
        **({"steps_left": left} if run.step else {}),
        "epochs": rows / epochs.rows,
        **{f"epochs of {name}": own for name, _, own in epochs.by_entry(rows)},
        "sequences_per_second": plan.train_batch_size / pace.timing.step_seconds,
        **({"rate_trials_seconds": trials_seconds} if trials_seconds else {}),
        **({"evaluation_seconds": pace.seconds_evaluating(left)} if plan.eval_data else {}),
        "total_seconds": pace.seconds_for(left) + trials_seconds,
        **{f"peak_{name}_bytes": size for name, size in hardware.peak_bytes().items()},
        "disk_bytes": disk,
    }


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
    if needed > (free := shutil.disk_usage(place).free):
        logger.warning(
            f"The run needs {needed / 1e9:,.1f} GB more in {place}, and {free / 1e9:,.1f} GB are free. "
            "Lower --keep_checkpoint_max, or choose another --output_dir."
        )
