"""Images inside the page, and the charts that are grids of coloured cells."""

import io
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap, to_rgba
from matplotlib.patches import Rectangle
from PIL import Image

from sweeper.report import charts
from sweeper.report.blocks import Chart, Mark, Picture, data_uri
from sweeper.report.charts import HOLLOW, ROW_LABEL, WIDTH
from sweeper.report.theme import CHARACTER, LINE, PAPER, extent, fitted

_T = TypeVar("_T")
_FRAME: Mark = {"color": "#f0a500", "linewidth": 1.5}
_BLUE, _RED = "#2f8fdc", "#e5532d"
_SHADES = 25


def picture(image: np.ndarray, label: str = "") -> Picture:
    """Of uint8 [C, H, W]. A stereo pair is shown by its first view."""
    pixels = image.transpose(1, 2, 0) if len(image) == 3 else image[0]
    Image.fromarray(pixels).save(content := io.BytesIO(), "png")
    return Picture(data_uri(content.getvalue(), "image/png"), label)


def contact_sheet(images: np.ndarray) -> Picture:
    """Of [rows, columns, C, H, W], with a white line between images."""
    framed = np.pad(images, [(0, 0)] * 3 + [(0, 1)] * 2, constant_values=255)
    rows, columns, channels, height, width = framed.shape
    return picture(
        framed.transpose(2, 0, 3, 1, 4).reshape(channels, rows * height, columns * width)
    )


def thinned(items: Sequence[_T], most: int) -> Sequence[_T]:
    """Evenly spaced ones, from the first on."""
    return items[:: math.ceil(len(items) / most) or 1]


def heat_map(
    accuracy: pd.DataFrame,
    xlabel: str,
    ylabel: str,
    width: float = WIDTH,
    framed: pd.DataFrame | None = None,
    mistakes_up_to: int | None = None,
) -> Chart:
    """Each cell shows its percentage, on one scale of colour for all maps.

    `framed` marks the cells that were in training. With `mistakes_up_to` it is a confusion matrix,
    whose scale ends at that percentage and leaves the right answers uncoloured.
    """
    percent = 100 * accuracy.to_numpy(dtype=float)
    rows, columns = (
        [v if isinstance(v, str) else charts.written(float(f"{v:g}")) for v in values]
        for values in accuracy.axes
    )
    rows = fitted(rows, ROW_LABEL if width > WIDTH else ROW_LABEL - 8)
    beside, lines = extent(rows)
    width = max(width, (beside + 3.6 * len(columns)) * CHARACTER + 1.1)
    axes = charts.new(xlabel, ylabel, width, max(1.8, 0.8 + (0.1 + lines * LINE) * len(rows)))
    colour, top, meaning, coloured = _BLUE, 100, "accuracy (%)", percent
    if mistakes_up_to:
        colour, top, meaning = _RED, mistakes_up_to, "of the label's images (%)"
        coloured = np.where(np.equal.outer(*map(np.asarray, accuracy.axes)), np.nan, percent)
    cells = axes.pcolormesh(
        coloured, cmap=_shades(colour), vmin=0, vmax=top, edgecolors=PAPER, linewidth=0.6
    )
    for (row, column), value in np.ndenumerate(percent):
        if not np.isnan(value):
            written = "<1" if mistakes_up_to and value < 1 else f"{value:.0f}"
            text: dict[str, Any] = {"ha": "center", "va": "center", "in_layout": False}
            axes.text(column + 0.5, row + 0.5, written, **text)
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
    charts.name_the_columns(axes, list(np.arange(len(columns)) + 0.5), columns)
    charts.colour_bar(axes, cells, meaning).set_ticks([0, top // 2, top])
    charts.unframe(axes)
    names = [ylabel or "arm", xlabel or "part"]
    frame = (
        accuracy.stack()
        .rename_axis(names)
        .reset_index(name="share" if mistakes_up_to else "accuracy")
    )
    if framed is None:
        return Chart(axes, frame)
    for row, column in np.argwhere(framed.to_numpy()):
        axes.add_patch(Rectangle((column, row), 1, 1, fill=False, clip_on=False, **_FRAME))
    frame["in training"] = framed.stack().to_numpy()
    return Chart(axes, frame, marks={"in training": HOLLOW | _FRAME | {"marker": "s"}})


def stripes(shares: pd.DataFrame, xlabel: str, meaning: str) -> Chart:
    """A stripe for each column of `shares`, stronger where the share is larger."""
    axes = charts.by_row(list(shares.columns), xlabel, width=2 * WIDTH)
    placed: dict[str, Any] = {"extent": (0, len(shares), shares.shape[1] - 0.5, -0.5)}
    image = axes.imshow(
        100 * shares.T, _shades(_RED), aspect="auto", interpolation="none", **placed
    )
    image.set_clim(0, 100)
    axes.hlines(np.arange(1, shares.shape[1]) - 0.5, 0, len(shares), PAPER, linewidth=3)
    axes.locator_params("x", integer=True)
    charts.colour_bar(axes, image, meaning, 1.01).set_ticks([0, 50, 100])
    charts.unframe(axes)
    return Chart(axes, shares.reset_index(names="image", allow_duplicates=True))


def _shades(colour: str) -> ListedColormap:
    """They fade into the page, light or dark. With so few, a colour bar is drawn as shapes."""
    return ListedColormap([to_rgba(colour, alpha) for alpha in np.linspace(0.06, 0.9, _SHADES)])
