"""Draws the history of one run, or of several."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.files.outputs import picture_format
from bertsmith.formats.history import Entry, by_part, metrics_of

_ENDINGS = ("loss", "accuracy", "f1", "pearson", "exact_match")
_ALWAYS_DRAWN = ("learning_rate", "gradient_norm", "tokens_per_second")
_MODES = {"train": "training", "eval": "evaluation"}
Curve = dict[str, list[tuple[int, float]]]  # It has the steps and values of each metric.


def draw_curves(histories: Mapping[str, list[Entry]], path: str) -> None:
    """Draws one panel for each loss and score, and for the rate, the gradient's norm and the speed."""
    file_format = picture_format("--plot", path)
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    curves = list(_styled_curves(histories))
    present = {name for curve, _ in curves for name in curve}
    names = [name for ending in _ENDINGS for name in sorted(present) if name.endswith(ending)]
    names += [name for name in _ALWAYS_DRAWN if name in present]
    if not names:
        raise BertsmithError("The run has recorded no metrics yet. Try again after --save_summary_steps.")

    columns = math.ceil(len(names) / 2)
    figure = Figure((3.4 * columns, 5.6 + 0.1 * len(curves)), dpi=120, layout="constrained")
    for place, name in enumerate(names, 1):
        panel = figure.add_subplot(2, columns, place)
        for curve, style in curves:
            if name in curve:
                steps, values = zip(*curve[name], strict=True)
                marker: dict[str, Any] = (
                    {"marker": "o"} if len(steps) == 1 else {}
                )  # One point makes no line.
                panel.plot(steps, values, **(marker | style))
        panel.set_title(name, fontsize=10, parse_math=False)
        panel.set_xlabel("step")
        panel.grid(alpha=0.3)
        if name in _ALWAYS_DRAWN:
            panel.set_ylim(bottom=0)
    lines = [Line2D([], [], **style) for _, style in curves]
    legend = figure.legend(
        lines, [style["label"] for _, style in curves], loc="outside lower center", ncols=columns
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    with files.atomic_write(path) as file:
        figure.savefig(file, format=file_format)


def _styled_curves(histories: Mapping[str, list[Entry]]) -> Iterator[tuple[Curve, dict[str, Any]]]:
    """Yields each curve with its style.

    Several runs get a colour each, and so do the curves of a single run.
    """
    is_single_run = len(histories) == 1
    for run_index, (run, entries) in enumerate(histories.items()):
        markers = itertools.cycle("os^vD")
        for curve_index, ((mode, part), curve) in enumerate(_curves_of(entries).items()):
            label = f"{_MODES[mode]} on {part}" if part else _MODES[mode]
            style = {
                "label": label if is_single_run else f"{run}: {label}",
                "color": f"C{curve_index if is_single_run else run_index}",
                "linewidth": 1.2,
            }
            if mode == "eval":
                style |= {"marker": next(markers), "markersize": 3, "linestyle": "--"}
            yield curve, style


def _curves_of(entries: list[Entry]) -> dict[tuple[str, str], Curve]:
    """Returns a curve for each mode and each part of the data. Those of training come first."""
    curves: dict[tuple[str, str], Curve] = {}
    for entry in sorted(entries, key=lambda entry: entry["mode"] == "eval"):
        for part, metrics in by_part(metrics_of(entry)).items():
            curve = curves.setdefault((entry["mode"], part), {})
            for name, value in metrics.items():
                curve.setdefault(name.removeprefix("eval_"), []).append((entry["step"], value))
    return curves
