"""Draw an agent's learning curve."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tdlab.arrays import Floats
from tdlab.plots.style import BLUE, SKY, faint_grid, legend_below, panels


def learning_curve(returns: Floats, title: str) -> Figure:
    """Each episode's return, and their running mean."""
    figure, [axes] = panels(title, (7, 4))
    episodes, window = np.arange(1, len(returns) + 1), len(returns) // 20
    axes.plot(episodes, returns, ".", color=SKY, markersize=3, label="each episode")
    if window > 1:
        means = np.convolve(returns, np.full(window, 1 / window), "valid")
        axes.plot(episodes[window - 1 :], means, color=BLUE, label=f"mean of the last {window:,}")
        legend_below(figure, ncols=2)
    axes.set(xlabel="episode", ylabel="return")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    faint_grid(axes)
    return figure
