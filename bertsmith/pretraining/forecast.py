"""What a run will do and cost: said in the log before it trains, and measured by `--dry_run`."""

import datetime
import logging
import os
import shutil
import time

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.estimator import hardware
from bertsmith.estimator.rehearsal import Rehearsal
from bertsmith.formats import checkpoint
from bertsmith.pretraining.budget import Budget, Pace
from bertsmith.pretraining.inputs import Inputs
from bertsmith.pretraining.options import PretrainOptions
from bertsmith.progress import Progress
from bertsmith.records.feed import RecordFeed

logger = logging.getLogger(__name__)

_SECONDS_TIMED = 3
_PURPOSES = {
    "original": "the settings of google-research/bert",
    "fast": "for training from scratch",
    "adapt": "for continuing a trained model",
}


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


def describe_run(options: PretrainOptions, inputs: Inputs, budget: Budget, epochs: Epochs) -> None:
    config, records, recipe = inputs.config, inputs.records, inputs.recipe
    start = inputs.init_checkpoint or "random weights"
    logger.info(
        f"Model: depth {config.num_hidden_layers}, width {config.hidden_size}, "
        f"{config.vocab_size:,} tokens, {config.count_parameters():,} parameters, from {start}."
    )
    logger.info(f"Recipe: {recipe.recipe}, {_PURPOSES[recipe.recipe]}.")
    rows = budget.steps * options.train_batch_size
    passes = rows / epochs.rows * records.passes
    logger.info(
        f"Data: {records.count:,} records of length {records.max_seq_length}"
        + f", packed about {records.count / epochs.rows:.2f} to a row" * recipe.pack_sequences
        + ", without sentence pairs" * (not records.has_next_sentence)
        + f". {budget.steps:,} steps of {options.train_batch_size} are {rows / epochs.rows:,.2f} epochs"
        + (
            f", or {passes:,.1f} passes over the text."
            if records.vocabulary and records.passes > 1.5
            else "."
        )
    )
    for name, share, own in epochs.by_entry(rows):
        logger.info(f"{name}: {share:.1%} of the rows, {own:,.2f} epochs.")
    logger.info(
        f"Schedule: {recipe.schedule}, with {budget.warmup_steps:,} steps of warm-up and a peak rate of "
        f"{budget.learning_rate:.3g}."
    )
    if budget.warmup_steps > budget.steps:
        logger.warning(
            f"--num_warmup_steps ({budget.warmup_steps:,}) is more than --num_train_steps "
            f"({budget.steps:,}), so the learning rate never reaches its peak. "
            f"Try --num_warmup_steps={budget.steps // 10}."
        )


def saying_the_time(progress: Progress) -> Progress:
    """Passes everything on, and says once, after a few seconds of steps, how long the rest will take."""
    first: tuple[float, int] | None = None  # After the step that was compiled.
    is_said = False

    def note(stage: str, done: int, total: int | None, detail: str = "") -> None:
        nonlocal first, is_said
        first = first or (time.monotonic(), done)
        if (
            not is_said
            and total
            and done < total
            and (seconds := time.monotonic() - first[0]) > _SECONDS_TIMED
        ):
            left = datetime.timedelta(seconds=round(seconds * (total - done) / (done - first[1])))
            logger.info(f"Time: the remaining {total - done:,} steps will take about {left}.")
            is_said = True
        progress(stage, done, total, detail)

    return note


def costs(
    options: PretrainOptions, inputs: Inputs, budget: Budget, epochs: Epochs, rehearsal: Rehearsal, pace: Pace
) -> dict[str, float]:
    """The result of a dry run."""
    saves = -(-budget.steps // options.save_checkpoints_steps)
    # An old checkpoint goes only once the new one is whole, and the one before a decay stays.
    kept = min(saves, (options.keep_checkpoint_max or saves) + 1) + (inputs.recipe.schedule == "wsd")
    disk = kept * rehearsal.checkpoint_bytes
    disk += (bool(inputs.held_out) + bool(options.export_dir)) * rehearsal.weight_bytes
    _check_room(
        options.output_dir, disk - len(checkpoint.list_steps(options.output_dir)) * rehearsal.checkpoint_bytes
    )
    rows, left = budget.steps * options.train_batch_size, max(budget.steps - rehearsal.step, 0)
    return {
        "steps": budget.steps,
        **({"steps_left": left} if rehearsal.step else {}),
        "epochs": rows / epochs.rows,
        **{f"epochs of {name}": own for name, _, own in epochs.by_entry(rows)},
        "sequences_per_second": options.train_batch_size / pace.step,
        "total_seconds": pace.seconds_for(left),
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
