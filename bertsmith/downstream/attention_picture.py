"""Draws a grid of token-by-token heat maps, in fonts that have the tokens' characters.

Lengths are in cells: one cell is one token wide.
"""

import contextlib
import logging
import unicodedata
from typing import Any

import numpy as np

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.files.outputs import picture_format

logger = logging.getLogger(__name__)

_CELL_INCHES = 0.18
_DOTS_PER_INCH = 100
_FONT_POINTS = 9
_MAX_CELLS = 700
_TITLE_CELLS = 2
_LEGEND_CELLS = 4.5
_MIN_WIDTH_CELLS = 26


def draw(panels: list[list[tuple]], tokens: list[str], output_file: str, font_file: str | None) -> None:
    """Draws a grid of heat maps. `panels` holds rows of (title, probabilities [tokens, tokens])."""
    with files.local_copy(font_file) if font_file else contextlib.nullcontext() as local_font:
        _draw(panels, tokens, output_file, local_font)


def _draw(panels: list[list[tuple]], tokens: list[str], output_file: str, font_file: str | None) -> None:
    file_format = picture_format("--output_file", output_file)
    from matplotlib.colors import PowerNorm
    from matplotlib.figure import Figure

    families, labels = _fonts_and_labels(tokens, font_file)
    size = len(tokens)
    margin = 1 + max(map(_label_cells, labels))
    step_x = max(margin + size + 1, 10)
    step_y = _TITLE_CELLS + size + margin
    width = max(step_x * len(panels[0]), _MIN_WIDTH_CELLS)
    height = step_y * len(panels) + _LEGEND_CELLS
    if max(width, height) > _MAX_CELLS:
        raise BertsmithError(
            f"{size} tokens in {len(panels)} by {len(panels[0])} panels make a picture of over "
            f"{_MAX_CELLS * _CELL_INCHES * _DOTS_PER_INCH:,.0f} pixels a side. "
            "Shorten the text, or choose fewer --layers and --heads."
        )

    # One set of axes holds every panel: 144 of them with ticks of their own take far longer to draw.
    figure = Figure(figsize=(width * _CELL_INCHES, height * _CELL_INCHES), dpi=_DOTS_PER_INCH)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    font: dict[str, Any] = {"family": families, "size": _FONT_POINTS, "parse_math": False, "usetex": False}
    scale = PowerNorm(0.5, 0, 1)  # A square root, or thinly spread attention would look like none.
    for row, row_panels in enumerate(panels):
        for column, (title, probabilities) in enumerate(row_panels):
            left = column * step_x + margin
            top = row * step_y + _TITLE_CELLS
            edges = np.arange(size + 1)
            mesh = axes.pcolormesh(left + edges, top + edges, probabilities, cmap="Blues", norm=scale)
            axes.text(left + size, top - 0.4, title, ha="right", size=_FONT_POINTS, weight="bold")
            for place, label in enumerate(labels):
                axes.text(left - 0.3, top + place + 0.5, label, ha="right", va="center", **font)
                x = left + place + 0.5
                y = top + size + 0.3
                angle = 0 if len(label) == 1 else 90
                axes.text(x, y, label, ha="center", va="top", rotation=angle, **font)
    axes.set(xlim=(0, width), ylim=(height, 0))
    legend = figure.add_axes((2 / width, 3 / height, (_MIN_WIDTH_CELLS - 4) / width, 0.7 / height))
    figure.colorbar(mesh, legend, orientation="horizontal", ticks=[0, 0.05, 0.25, 0.5, 1], format="%g")
    legend.tick_params(labelsize=_FONT_POINTS)
    legend.set_xlabel("share of a row's attention that goes to a column", size=_FONT_POINTS)
    with files.atomic_write(output_file) as file:
        figure.savefig(file, format=file_format, dpi=_DOTS_PER_INCH)


def _label_cells(label: str) -> float:
    """Returns a little more than the label's width, in cells."""
    wide = (unicodedata.east_asian_width(c) in "WF" or c in "#mwMW@%" for c in label)
    return sum(0.72 if is_wide else 0.48 for is_wide in wide)


def _fonts_and_labels(tokens: list[str], font_file: str | None) -> tuple[list[str], list[str]]:
    """Returns font families that between them have the tokens' characters.

    A character that none has is shown as its code.
    """
    from matplotlib import font_manager, ft2font

    if font_file:
        try:
            ft2font.FT2Font(font_file)
        except RuntimeError:
            raise BertsmithError(
                f"--font_file={font_file} is not a font. Give a .ttf or .otf file."
            ) from None
    paths = [*filter(None, [font_file]), str(font_manager.findfont("DejaVu Sans"))]
    # Matplotlib's own list is cached, and misses a font that was installed since.
    paths += sorted(font_manager.findSystemFonts(), key=lambda path: ("Regular" not in path, path))
    families = []
    lacking = set("".join(tokens))
    for path in paths:
        with contextlib.suppress(OSError, RuntimeError):  # A font that cannot be read is passed over.
            font = ft2font.FT2Font(path)
            if font.scalable and (covered := {c for c in lacking if font.get_char_index(ord(c))}):
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                lacking -= covered
        if not lacking:
            return families, tokens
    logger.warning(
        f"No font on this machine has {' '.join(sorted(lacking)[:8])}, so the picture shows their code "
        "points. For Chinese, install Noto Sans CJK (apt-get install fonts-noto-cjk), or give --font_file."
    )
    return families, ["".join(f"U+{ord(c):04X}" if c in lacking else c for c in token) for token in tokens]
