"""The Collision study of Ghiassian and Sutton (2021): eleven off-policy methods over full grids of settings."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tdlab.learners import ABTD, ETD, GTD2, HTD, TD, TDC, TDRC, ETDBeta, ProximalGTD2, TreeBackup, VTrace
from tdlab.plots.style import faint_grid, legend_below, panels, shades
from tdlab.plots.sweeps import errors_at
from tdlab.reproduce.registry import Progress, reproduction
from tdlab.reproduce.results import INDEPENDENT, Comparison, Reproduction
from tdlab.sweeps import Sweep, sweep

_RUNS, _STEPS = 50, 20_000
_STEP_SIZES = [2.0**power for power in range(-18, 1)]
_TRACE_DECAYS = sorted([0, 0.1, 0.2, 0.3, 0.5, 0.9, 1, *(1 - 2.0**-power for power in range(2, 7))])
_SECONDARY_RATIOS = [4.0**power for power in range(-3, 5)]
_PAPER = "Ghiassian & Sutton (2021), by eye"
_HIGHEST_ERROR = 0.75
_NAMES = {
    "TD": TD.name,
    "TDC": TDC.name,
    "GTD2": GTD2.name,
    "HTD": HTD.name,
    "Proximal GTD2": ProximalGTD2.name,
    "TDRC": TDRC.name,
    "ETD": ETD.name,
    "ETD(λ, β = 0.5)": ETDBeta.name,
    "V-trace": VTrace.name,
    "Tree backup": TreeBackup.name,
    "ABTD": ABTD.name,
}

# The best mean error, by method and λ.
_REFERENCES: dict[str, dict[str, dict[float, str]]] = {
    INDEPENDENT: {
        "TD": {0: "0.324", 0.9: "0.102", 1: "0.105"},
        "TDRC": {0: "0.325", 0.9: "0.102", 1: "0.105"},
        "ETD": {0: "0.125", 0.9: "0.098", 1: "0.105"},
        "V-trace": {0: "0.324", 0.9: "0.174", 1: "0.161"},
    },
    _PAPER: {
        **{method: {0: "0.32", 1: "0.10"} for method in ("TD", "TDC", "GTD2", "HTD", "TDRC")},
        "Proximal GTD2": {0: "0.18"},
        "ETD": {0: "0.12", 1: "0.10"},
        **{method: {0: "0.32", 1: "0.16"} for method in ("V-trace", "Tree backup", "ABTD")},
    },
}


@reproduction("collision", runs=_RUNS)
def study(runs: int, seed: int, progress: Progress) -> Reproduction:
    # TDRC has one step size for both its vectors, so it takes no part in the grid of ratios.
    tdrc = [TDRC(size, secondary_step_size=size, regularization=1, published=True) for size in _STEP_SIZES]
    methods = [
        TD(),
        TDC(published=True),
        GTD2(published=True, expanded=True),
        HTD(),
        ProximalGTD2(published=True, expanded=True),
        *tdrc,
        ETD(),
        ETDBeta(follow_on_decay=0.5),
        VTrace(),
        TreeBackup(),
        ABTD(),
    ]
    result = sweep(
        "collision",
        methods,
        steps=_STEPS,
        runs=runs,
        seed=seed,
        progress=progress,
        step_size=_STEP_SIZES,
        trace_decay=_TRACE_DECAYS,
        secondary_ratio=_SECONDARY_RATIOS,
    )
    title = "Eleven off-policy methods on the Collision task"
    return Reproduction(
        title,
        f"The study of Ghiassian & Sutton (2021): {len(result):,} settings, each with {runs:,} runs of {_STEPS:,} "
        "steps and new features for each run. Root value error after every step, averaged over steps and runs, at the "
        "best step sizes. A setting that diverged in any run is left out.",
        _compare(result.best("trace_decay")),
        _draw(f"{title}: {runs:,} runs of {_STEPS:,} steps", result),
        updates=len(result) * runs * _STEPS,
    )


def _compare(best: Sweep) -> list[Comparison]:
    comparisons = []
    for source, table in _REFERENCES.items():
        for method, references in table.items():
            for decay, reference in references.items():
                (row,) = best.where(method=_NAMES[method], trace_decay=decay)
                quantity = f"{method}, λ = {decay:g} (α = 2^{math.log2(row['step_size']):.0f})"
                comparisons.append(Comparison.of_row(quantity, row, reference, source, (best.runs, _RUNS)))
    return comparisons


def _draw(title: str, result: Sweep) -> Figure:
    figure, (*grid, summary) = panels(title, (13, 9), rows=3, columns=4)
    best = result.best("trace_decay", "step_size")
    for axes, (label, name) in zip(grid, _NAMES.items(), strict=True):
        _draw_sensitivity(axes, best.where(method=name))
        axes.set_title(label)
    for axes in grid[::4]:
        axes.set_ylabel("mean root value error")
    _draw_summary(summary, result.best("trace_decay"))
    legend_below(
        figure,
        *grid[0].get_legend_handles_labels(),
        title="Each point is at its best secondary step size, and a curve ends where learning becomes unstable. "
        "Bands and bars are one standard error.\nλ (for ABTD, ζ, whose curves coincide from 0.5 up):",
        ncols=len(_TRACE_DECAYS),
    ).get_title().set_multialignment("center")
    return figure


def _draw_sensitivity(axes: Axes, best: Sweep) -> None:
    for decay, colour in zip(_TRACE_DECAYS, shades(len(_TRACE_DECAYS)), strict=True):
        means, spreads = errors_at(best.where(trace_decay=decay), "step_size", _STEP_SIZES)
        means[means > _HIGHEST_ERROR] = np.nan
        axes.plot(_STEP_SIZES, means, color=colour, linewidth=2 if decay in (0, 1) else 0.9, label=f"{decay:.3g}")
        if decay in (0, 1):
            axes.fill_between(_STEP_SIZES, means - spreads, means + spreads, color=colour, alpha=0.2, linewidth=0)
    axes.set_xscale("log", base=2)
    axes.set(xlim=(_STEP_SIZES[0], 1), ylim=(0, _HIGHEST_ERROR), xticks=_STEP_SIZES[::6], xlabel="step size α")
    faint_grid(axes)


def _draw_summary(axes: Axes, best: Sweep) -> None:
    places = np.arange(len(_NAMES))
    for decay, colour, marker in zip((0, 1), shades(2), "os", strict=True):
        rows = [best.where(method=name, trace_decay=decay)[0] for name in _NAMES.values()]
        means, spreads = ([row[name] for row in rows] for name in ("mean_error", "standard_error"))
        axes.errorbar(means, places, xerr=spreads, fmt=marker, color=colour, markersize=4.5)
    axes.set_yticks(places, _NAMES, fontsize="small")
    axes.invert_yaxis()
    axes.set_xlim(left=0)
    axes.set(title="At the best α, for λ = 0 and 1", xlabel="mean root value error")
    faint_grid(axes)
