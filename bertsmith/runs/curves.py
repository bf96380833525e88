"""Draws a run's history."""

import math

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.outputs import picture_format
from bertsmith.runs.history import Entry, metrics_of

_ENDINGS = ("loss", "accuracy", "f1", "pearson", "exact_match")
_ALWAYS_DRAWN = ("learning_rate", "gradient_norm", "tokens_per_second")
_STYLES: dict[str, dict] = {
    "train": {"label": "training"},
    "eval": {"label": "evaluation", "marker": "o", "markersize": 3},
}


def draw_curves(entries: list[Entry], path: str) -> None:
    """One panel for each loss and score, and for the rate, the gradient's norm and the speed."""
    file_format = picture_format("--plot", path)
    from matplotlib.figure import Figure

    entries = [{name.removeprefix("eval_"): value for name, value in entry.items()} for entry in entries]
    present = {name for entry in entries for name in metrics_of(entry)}
    names = [name for ending in _ENDINGS for name in sorted(present) if name.endswith(ending)]
    names += [name for name in _ALWAYS_DRAWN if name in present]
    if not names:
        raise BertsmithError("The run has recorded no metrics yet. Try again after --save_summary_steps.")

    columns = math.ceil(len(names) / 2)
    figure = Figure((3.4 * columns, 5.6), dpi=120, layout="constrained")
    for place, name in enumerate(names, 1):
        panel = figure.add_subplot(2, columns, place)
        for index, (mode, style) in enumerate(_STYLES.items()):
            if points := [(e["step"], e[name]) for e in entries if e["mode"] == mode and name in e]:
                lone: dict = {"marker": "o"} if len(points) == 1 else {}
                panel.plot(*zip(*points, strict=True), color=f"C{index}", linewidth=1.2, **style | lone)
        panel.set_title(name, fontsize=10, parse_math=False)
        panel.set_xlabel("step")
        panel.grid(alpha=0.3)
        if name in _ALWAYS_DRAWN:
            panel.set_ylim(bottom=0)
    figure.axes[0].legend()
    with files.atomic_write(path) as file:
        figure.savefig(file, format=file_format)
