"""The comparison of Ghiassian et al. (2020): six methods on five small tasks, at constant step sizes."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tdlab import tasks
from tdlab.errors import GROWTH_LIMIT
from tdlab.learners import GTD2, HTD, TD, TDC, TDRC, RuleLearner, VTrace
from tdlab.plots.style import legend_below, panels
from tdlab.plots.sweeps import learning_curves, styles_of
from tdlab.reproduce.registry import Progress, reproduction
from tdlab.reproduce.results import INDEPENDENT, Comparison, Reproduction
from tdlab.sweeps import Sweep, sweep
from tdlab.tasks import Task

_RUNS = 200
_EVERY = 100
_TALLEST_BAR = 2.4
_METHODS: dict[str, Callable[[float], RuleLearner]] = {
    "GTD2": partial(GTD2, published=True),
    "TDC": partial(TDC, published=True),
    "HTD": HTD,
    "TD": TD,
    "V-trace": partial(VTrace, ratio_limit=1),
    "TDRC": partial(TDRC, published=True, regularization=1),
}


class Trial(NamedTuple):
    """`halvings` (α is 2 to minus each) and `references` follow the order of the methods."""

    task: Callable[[], Task]
    steps: int
    halvings: tuple[int, ...]
    references: str


_WALK = partial(tasks.random_walk_5, off_policy=True)
_BOYAN = partial(tasks.boyan, skip_to_end=False)
_TRIALS = {
    "Tabular": Trial(partial(_WALK, "tabular"), 3000, (5, 4, 5, 5, 5, 5), "0.0986 0.0783 0.0666 0.0637 0.0754 0.0665"),
    "Inverted": Trial(partial(_WALK, "inverted"), 3000, (3,) * 6, "0.0893 0.0732 0.0728 0.0734 0.0789 0.0699"),
    "Dependent": Trial(
        partial(_WALK, "dependent"), 3000, (4, 4, 5, 5, 5, 5), "0.0470 0.0438 0.0379 0.0365 0.0483 0.0383"
    ),
    "Boyan": Trial(_BOYAN, 10_000, (1, 1, 4, 4, 4, 4), "0.2990 0.3118 0.2360 0.2360 0.2360 0.2317"),
    "Baird": Trial(tasks.baird, 20_000, (8, 8, 8, 8, 8, 6), "0.198 0.165 5e4 6e7 44.7 0.093"),
}


@reproduction("tdrc", runs=_RUNS)
def comparison(runs: int, seed: int, progress: Progress) -> Reproduction:
    results, comparisons = {}, []
    for name, trial in _TRIALS.items():
        learners = {method: _METHODS[method](2.0**-k) for method, k in zip(_METHODS, trial.halvings, strict=True)}
        results[name] = sweep(
            trial.task(),
            learners,
            steps=trial.steps,
            runs=runs,
            seed=seed,
            measure="projected-bellman",
            every=_EVERY,
            growth_limit=GROWTH_LIMIT,  # How far the unstable methods get on Baird's task is part of the result.
        )
        for row, reference in zip(results[name], trial.references.split(), strict=True):
            comparisons.append(
                Comparison.of_row(f"{name}: {row['method']}", row, reference, INDEPENDENT, (runs, _RUNS))
            )
        progress(len(results) / len(_TRIALS))
    title = "TDRC beside five other methods"
    return Reproduction(
        title,
        "The tasks of Ghiassian, Patterson, Garg, Gupta, White & White (2020), with the constant step sizes of their "
        f"code. Root projected Bellman error after steps 1, 101, 201, ..., averaged over those and {runs:,} runs. "
        "Boyan's chain is scored by the model that generates its steps.",
        comparisons,
        _draw(f"{title}: {runs:,} runs, ± one standard error", results),
    )


def _draw(title: str, results: dict[str, Sweep]) -> Figure:
    figure, (*curves, bars) = panels(title, (13, 7.2), rows=2, columns=3)
    styles = styles_of(_METHODS)
    for place, (axes, (name, result)) in enumerate(zip(curves, results.items(), strict=True)):
        learning_curves(axes, result, styles)
        axes.set_title(name if name in ("Boyan", "Baird") else f"Walk, {name.lower()} features")
        if name == "Boyan":
            axes.set(ylim=(0.08, 4), yscale="log")
        baseline = result.where(method="TDRC")[0]["mean_error"]
        for offset, row in enumerate(result):
            x, height = place + (offset - 2.5) * 0.14, row["mean_error"] / baseline
            colour = styles[row["method"]]["color"]
            if height < _TALLEST_BAR:
                bars.bar(
                    x, height, 0.13, color=colour, yerr=row["standard_error"] / baseline, error_kw={"linewidth": 0.8}
                )
            else:
                bars.bar(x, 0.97 * _TALLEST_BAR, 0.13, color=colour, alpha=0.45)
                bars.plot(x, 0.985 * _TALLEST_BAR, "^", color=colour, markersize=5, clip_on=False)
    bars.axhline(1, color="black", linewidth=0.8)
    bars.set(title="Mean error over TDRC's (▲ off the scale)", ylabel="ratio", ylim=(0, _TALLEST_BAR))
    bars.set_xticks(range(len(results)), results, fontsize=8.5)
    keys = [Line2D([], [], label=method, **style) for method, style in styles.items()]
    legend_below(figure, handles=keys, ncols=len(keys), handlelength=3.2)
    return figure
