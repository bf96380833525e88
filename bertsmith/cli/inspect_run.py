"""`bertsmith inspect` on a training run's folder."""

import datetime
import json
import os

from bertsmith.cli import terminal
from bertsmith.training.curves import draw_curves
from bertsmith.training.history import figures_of, read_history
from bertsmith.training.run_summary import summarize_run


def run(path: str, *, plot: str | None, as_json: bool) -> None:
    if plot:
        draw_curves(read_history(path), os.path.expanduser(plot))
    summary = summarize_run(path)
    if as_json:
        print(json.dumps({"format_version": 1, **summary}, indent=2))
        return

    facts = {
        "checkpoints": ", ".join(map(str, summary["checkpoints"])) or "none yet",
        "time in steps": datetime.timedelta(seconds=round(summary["seconds"])),
    }
    terminal.print_facts(facts | summary["settings"] | ({"plot": plot} if plot else {}))
    entries = {title: summary[title] for title in ("training", "evaluation", "best") if summary[title]}
    names = sorted({name for entry in entries.values() for name in figures_of(entry)} - {"seconds"})
    if entries:
        print()
        terminal.print_table(
            ["", *entries],
            [[name, *(_number(entry.get(name)) for entry in entries.values())] for name in ["step", *names]],
        )


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
