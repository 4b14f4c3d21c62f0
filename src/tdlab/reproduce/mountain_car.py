"""Figures 10.2 and 10.4 of Sutton & Barto: semi-gradient Sarsa on Mountain Car."""

from collections.abc import Sequence

import numpy as np
from matplotlib.ticker import NullFormatter, ScalarFormatter

from tdlab.arrays import Floats
from tdlab.parallel import mapped
from tdlab.plots.style import BLUE, GREEN, RED, panels, shades
from tdlab.reproduce.car import LONGEST_EPISODE, episode_lengths
from tdlab.reproduce.registry import Progress, reproduction
from tdlab.reproduce.results import BOOK, INDEPENDENT, Comparison, Reproduction
from tdlab.sweeps.plan import run_seed

_RUNS, _REFERENCE_RUNS = 100, 300
_SETUP = (
    "8 tilings of 8 × 8 tiles, no discount, and greedy actions from weights of 0. An episode is cut off at "
    f"{LONGEST_EPISODE:,} steps"
)
# For each n, α times the number of tilings.
_STEP_SIZES = {
    1: (0.4, 0.6, 0.8, 1.0, 1.2, 1.4, 1.6),
    2: (0.3, 0.4, 0.6, 0.8, 1.0, 1.2, 1.4, 1.6),
    4: (0.2, 0.3, 0.4, 0.6, 0.8, 1.0, 1.2, 1.4),
    8: (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 0.9),
    16: (0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6),
}


@reproduction("figure-10.2", runs=_RUNS)
def learning_curves(runs: int, seed: int, progress: Progress) -> Reproduction:
    references, title = {0.1: "202.8", 0.2: "168.9", 0.5: "143.5"}, "Semi-gradient Sarsa on Mountain Car"
    lengths = _lengths([(1, size) for size in references], 500, runs, seed, progress)
    figure, [axes] = panels(title, (7, 4.4))
    comparisons = []
    for (size, reference), own, colour in zip(references.items(), lengths, (BLUE, GREEN, RED), strict=True):
        axes.plot(np.arange(1, 501), own.mean(axis=0), color=colour, linewidth=1, label=f"α = {size}/8")
        comparisons.append(_comparison(f"steps an episode, α = {size}/8", own, reference))
    axes.set(xlabel="episode", ylabel="steps an episode", xlim=(0, 500), yscale="log", ylim=(100, 1000))
    axes.set_yticks([100, 200, 400, 1000])
    axes.yaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
    axes.legend(frameon=False)
    method = f"Figure 10.2 of {BOOK}: {_SETUP}. The means are over 500 episodes and {runs:,} runs."
    return Reproduction(title, method, comparisons, figure, int(np.nansum(lengths)))


@reproduction("figure-10.4", runs=_RUNS)
def early_performance(runs: int, seed: int, progress: Progress) -> Reproduction:
    references = {(1, 1.0): "236.3", (2, 1.0): "227.7", (4, 0.6): "225.9", (8, 0.4): "232.9", (16, 0.2): "249.3"}
    settings, title = [(n, size) for n in _STEP_SIZES for size in _STEP_SIZES[n]], "n-step Sarsa on Mountain Car"
    lengths = _lengths(settings, 50, runs, seed, progress)
    by_setting = dict(zip(settings, lengths, strict=True))
    figure, [axes] = panels(title, (7, 4.4))
    for (n, sizes), colour in zip(_STEP_SIZES.items(), shades(len(_STEP_SIZES)), strict=True):
        axes.plot(sizes, [by_setting[n, size].mean() for size in sizes], "o-", color=colour, markersize=3, label=n)
    axes.set(xlabel="α × number of tilings", ylabel="steps an episode, in the first 50", xlim=(0, 1.7), ylim=(210, 320))
    axes.legend(title="n", loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    comparisons = [
        _comparison(f"steps an episode, n = {n}, α = {size}/8", by_setting[n, size], reference)
        for (n, size), reference in references.items()
    ]
    method = f"Figure 10.4 of {BOOK}: {_SETUP}. The means are over 50 episodes and {runs:,} runs."
    return Reproduction(title, method, comparisons, figure, int(np.nansum(lengths)))


def _lengths(settings: Sequence[tuple[int, float]], episodes: int, runs: int, seed: int, progress: Progress) -> Floats:
    """By setting, run and episode."""

    def one_run(run: int) -> list[Floats]:
        return [episode_lengths(n, size, episodes, run_seed(seed, run)) for n, size in settings]

    by_run = []
    for lengths in mapped(one_run, range(runs)):
        by_run.append(lengths)
        progress(len(by_run) / runs)
    return np.swapaxes(by_run, 0, 1)


def _comparison(quantity: str, lengths: Floats, reference: str) -> Comparison:
    means, runs = lengths.mean(axis=1), len(lengths)
    if np.isnan(means).any():
        return Comparison(quantity, None, reference, INDEPENDENT)
    error = means.std(ddof=1) / np.sqrt(runs)
    return Comparison(quantity, float(means.mean()), reference, INDEPENDENT, float(error), (runs, _REFERENCE_RUNS))
