"""The look that all pictures share."""

from typing import Any, Literal

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.typing import ColorType

# Okabe and Ito's colours, which stay distinct under colour blindness.
BLUE, RED, GREEN, PINK, ORANGE, SKY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"


def panels(title: str, size: tuple[float, float], rows: int = 1, columns: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(title, fontweight="bold")
    grid: list[Axes] = list(figure.subplots(rows, columns, squeeze=False).flat)
    open_frames(*grid)
    return figure, grid


def open_frames(*grid: Axes) -> None:
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)


def faint_grid(axes: Axes, axis: Literal["x", "y"] = "y") -> None:
    axes.grid(axis=axis, color="#E8E8E8")
    axes.set_axisbelow(True)


def legend_below(figure: Figure, *entries: Any, **settings: Any) -> Legend:
    return figure.legend(*entries, loc="outside lower center", frameon=False, **settings)


def shades(count: int) -> list[ColorType]:
    """Colours in order, which stay so in grey and under colour blindness."""
    return [colormaps["viridis"](float(level)) for level in np.linspace(0, 0.85, count)]
