"""What `bertsmith inspect` prints of records and of runs."""

import datetime
import json
import types
from collections.abc import Callable, Iterable
from typing import Any

from rich.text import Text

import bertsmith
from bertsmith.cli import terminal
from bertsmith.errors import listing
from bertsmith.formats.history import metrics_of
from bertsmith.formats.provenance import Start, describe_files, describe_hardware, describe_versions
from bertsmith.text.casing import Casing


def show(options: "bertsmith.InspectOptions", report: dict[str, Any]) -> None:
    if options.json:
        print(json.dumps(report, indent=2))
    elif "records" in report:
        print_examples(report["examples"], has_pairs=report["next_sentence_prediction"])
        terminal.print_facts(_record_facts(types.SimpleNamespace(**report)))
    elif "runs" in report:
        _print_runs(report["runs"], options.plot)
    else:
        _print_run(report, options.plot)


def print_examples(examples: Iterable[dict[str, Any]], *, has_pairs: bool) -> None:
    """Prints records as tokens.

    A token to predict is written `shown→label`, so that it stands out in a log file too.
    """
    for number, example in enumerate(examples, 1):
        pair = " (random next)" if example["is_random_next"] else " (actual next)"
        terminal.stdout.print(Text(f"record {number}{pair if has_pairs else ''}", "bold"))
        words = [
            terminal.plain(token, "magenta") + terminal.plain(f"→{example['labels'][position]}", "green")
            if position in example["labels"]
            else terminal.plain(token, "cyan" if token in ("[CLS]", "[SEP]", "<s>", "</s>") else "")
            for position, token in enumerate(example["tokens"])
        ]
        terminal.stdout.print(Text(" ").join(words), end="\n\n")


def _record_facts(found: types.SimpleNamespace) -> dict[str, str]:
    facts = {"records": f"{found.records:,} in {describe_files([shard['size'] for shard in found.shards])}"}
    if found.corpus:
        names = listing([file["path"] for file in found.corpus], 3)
        facts["corpus"] = f"{describe_files([file['size'] for file in found.corpus])}: {names}"
    if found.held_out:
        names = listing([shard["path"] for shard in found.held_out], 3)
        facts["held out"] = f"{sum(shard['count'] for shard in found.held_out):,} records in {names}"
    if found.sampled_records < found.records:
        facts["sample"] = f"{found.sampled_records:,} records; --max_records=0 reads all"
    if found.casing:
        facts["vocabulary"] = f"{found.vocab_size:,} tokens, {Casing(**found.casing).describe()}"
    facts["length"] = (
        f"mean {found.mean_length:.1f} of {found.max_seq_length}; shortest {found.min_length}, "
        f"median {found.median_length}, longest {found.max_length}"
    )
    facts["padding"] = f"{found.padding_share:.1%}"
    facts["predictions"] = (
        f"mean {found.mean_predictions:.1f} of {found.max_predictions_per_seq}; "
        f"{found.masked_share:.1%} of tokens"
    )
    facts["shown as"] = f"{found.unchanged_share:.1%} unchanged"
    if found.unknown_share is None:
        facts["[UNK]"] = "not known; give --vocab_file for this, the [MASK] share and readable examples"
    else:
        facts["shown as"] += f", {found.mask_token_share:.1%} [MASK], {found.random_token_share:.1%} random"
        facts["[UNK]"] = f"{found.unknown_share:.2%} of tokens"
    if not found.mean_predictions:
        facts["predictions"] = "none; train on these with --dynamic_masking"
        del facts["shown as"]
    facts["random next"] = f"{found.random_next_share:.1%}" if found.next_sentence_prediction else "no pairs"
    return facts | ({"verified": "all intact"} if found.verified else {})


def _print_run(report: dict[str, Any], plot: str | None) -> None:
    facts = {
        "checkpoints": ", ".join(map(str, report["checkpoints"])) or "none yet",
        "training time": _time(report),
    }
    terminal.print_facts(facts | report["settings"] | ({"plot": plot} if plot else {}))
    _print_starts(report["starts"])
    titles = ["training"] if report["epochs"] else ["training", "evaluation", "best"]
    if entries := {title: report[title] for title in titles if report[title]}:
        names = [
            "step",
            *sorted({name for entry in entries.values() for name in metrics_of(entry)} - {"seconds"}),
        ]
        rows = [[name, *(_number(entry.get(name)) for entry in entries.values())] for name in names]
        terminal.stdout.print()
        terminal.print_table(["", *entries], rows)
    if epochs := report["epochs"]:
        names = ["epoch", "step", *(name for name in metrics_of(epochs[-1]) if name != "epoch")]
        rows = [
            [*(_number(each.get(name)) for name in names), "best" if each == report["best"] else ""]
            for each in epochs
        ]
        terminal.stdout.print()
        terminal.print_table([*(name.removeprefix("eval_") for name in names), ""], rows)


def _print_starts(starts: list[Start]) -> None:
    """Prints the first start in full, and of each later one what differs from the one before."""
    before: dict[str, str] = {}
    for start in starts:
        inputs = {name: x for name, x in start["flags"].items() if name.endswith(("_file", "_checkpoint"))}
        facts = {"command": start["command"], "directory": start["directory"], **inputs}
        if start["corpus"]:
            facts["corpus"] = describe_files(start["corpus"].values())
        facts["versions"] = describe_versions(start)
        facts["hardware"] = f"{describe_hardware(start)}, on {start['hardware'].get('host')}"
        terminal.stdout.print()
        when = {"started": f"{start['time']} at step {start['step']:,}"}
        terminal.print_facts(when | {name: x for name, x in facts.items() if before.get(name) != x})
        before = facts


def _print_runs(runs: dict[str, dict[str, Any]], plot: str | None) -> None:
    """Prints the settings in which the runs differ, and their latest metrics."""

    def rows(kind: str, columns: list[dict[str, Any]], form: Callable[[Any], str]) -> list[list[str]]:
        names = dict.fromkeys(name for column in columns for name in column)
        return [[kind + name, *(form(column.get(name)) for column in columns)] for name in names]

    settings = rows("", [run["settings"] for run in runs.values()], lambda x: "" if x is None else str(x))
    table = [row for row in settings if len(set(row[1:])) > 1]
    table.append(["training time", *map(_time, runs.values())])
    for title in ("training", "evaluation"):
        entries = [run[title] or {} for run in runs.values()]
        columns = [{"step": entry.get("step")} | metrics_of(entry) if entry else {} for entry in entries]
        table += [row for row in rows(f"{title}: ", columns, _number) if not row[0].endswith("seconds")]
    terminal.print_table(["", *runs], table)
    terminal.print_facts({"plot": plot} if plot else {})


def _time(report: dict[str, Any]) -> str:
    return str(datetime.timedelta(seconds=round(report["seconds"])))


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
