"""`bertsmith inspect`: what a set of records or a training run holds."""

import dataclasses
import logging
from typing import Any

from bertsmith import files
from bertsmith.errors import BertsmithError, listing
from bertsmith.formats.history import read_history
from bertsmith.formats.sources import find_vocabulary
from bertsmith.options import REQUIRED, Options, PathList, PathName, option
from bertsmith.progress import Progress, no_progress
from bertsmith.records import statistics
from bertsmith.records.sets import open_records
from bertsmith.runs.curves import draw_curves
from bertsmith.runs.summary import holds_run, summarize_run

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class InspectOptions(Options):
    """Summarise records or a training run, or set several runs side by side.

    bertsmith inspect records/train --verify
    """

    input_file: PathList = option(
        REQUIRED, "Records (a comma list of files, globs and folders), or training folders.", positional=True
    )
    vocab_file: PathName | None = option(None, "The vocabulary of records that have no manifest.")
    max_records: int = option(
        20_000, "Take the statistics from this many records, spread over the shards; 0 for all.", minimum=0
    )
    num_examples: int = option(2, "How many records to show.", minimum=0)
    verify: bool = option(False, "Check every record's checksum, and every shard against its manifest.")
    json: bool = option(False, "Print JSON, for scripts.")
    plot: PathName | None = option(None, "For training folders: draw their curves to this picture file.")


def inspect(options: InspectOptions, *, progress: Progress = no_progress) -> dict[str, Any]:
    """Runs `bertsmith inspect`. Returns what --json prints."""
    paths = files.split_list(options.input_file)
    runs = [path for path in paths if holds_run(path)]
    others = [path for path in paths if path not in runs]
    if runs and others:
        raise BertsmithError(
            f"{runs[0]} holds a run, and {others[0]} does not. Give only runs, or only records."
        )
    report = _inspect_runs(runs, options.plot) if runs else _inspect_records(options, progress)
    return {"format_version": 1, **report}


def _inspect_runs(folders: list[str], plot: str | None) -> dict[str, Any]:
    if plot:
        draw_curves({folder: read_history(folder) for folder in folders}, plot)
    summaries = {folder: summarize_run(folder) for folder in folders}
    return {"runs": summaries} if len(summaries) > 1 else summaries[folders[0]]


def _inspect_records(options: InspectOptions, progress: Progress) -> dict[str, Any]:
    path = options.input_file
    if options.plot:
        raise BertsmithError(f"--plot draws a training run, and {path} holds none. Give its --output_dir.")
    records = open_records(path)
    vocabulary = find_vocabulary(options.vocab_file)[0] if options.vocab_file else records.vocabulary
    if options.verify:
        statistics.verify(records, progress)
    if records.missing:
        logger.warning(f"Shards that a manifest lists are missing: {listing(records.missing, 3)}.")
    measured = statistics.measure(records, vocabulary, options.max_records)
    examples = statistics.read_examples(records.shards[0].path, options.num_examples, vocabulary)
    return {
        "records": records.count,
        "max_seq_length": records.max_seq_length,
        "max_predictions_per_seq": records.max_predictions_per_seq,
        "next_sentence_prediction": records.has_next_sentence,
        "vocab_size": len(vocabulary) if vocabulary else None,
        "casing": vars(records.casing) if records.casing else None,
        "verified": options.verify,
        **measured,
        "corpus": [file._asdict() for file in records.corpus],
        "shards": list(map(vars, records.shards)),
        "held_out": [vars(part.shard) for part in records.listed_held_out],
        "examples": list(map(vars, examples)),
    }
