"""The look that the reproductions share."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.typing import ColorType


def panels(title: str, size: tuple[float, float], rows: int = 1, columns: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(title, fontweight="bold")
    grid: list[Axes] = list(figure.subplots(rows, columns, squeeze=False).flat)
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid


def shades(count: int) -> list[ColorType]:
    """Colours in order, which stay so in grey and under colour blindness."""
    return [colormaps["viridis"](float(level)) for level in np.linspace(0, 0.85, count)]
