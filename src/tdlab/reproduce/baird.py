"""Figures 11.2, 11.5 and 11.6 of Sutton & Barto: three methods on Baird's counterexample."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tdlab import tasks
from tdlab.arrays import Floats
from tdlab.learners import TD, TDC, RuleLearner
from tdlab.plots.style import BLUE, GREEN, PINK, RED, legend_below, panels
from tdlab.reproduce.registry import Progress, reproduction
from tdlab.reproduce.results import BOOK, INDEPENDENT, Comparison, Reproduction
from tdlab.tasks import Task

_STEPS = 1000
_WEIGHTS = {
    "$w_1$ to $w_6$": (slice(0, 6), BLUE),
    "$w_7$": (slice(6, 7), GREEN),
    "$w_8$": (slice(7, 8), PINK),
}
_ERRORS = {
    "root value error": (Task.value_error, RED, "--"),
    "root projected Bellman error": (Task.projected_bellman_error, "black", ":"),
}


@reproduction("figure-11.2")
def semi_gradient_td(runs: int, seed: int, progress: Progress) -> Reproduction:
    task, title = tasks.baird(), "Semi-gradient TD diverges on Baird's counterexample"
    sampled = _sampled_path(task, TD(0.01, initial_weights=task.initial_weights), seed)
    expected = task.expected_learning("td", _STEPS, 0.01).history
    return Reproduction(
        title,
        f"Figure 11.2 of {BOOK}: 1,000 sampled steps of off-policy TD(0), and 1,000 expected ones, with α = 0.01.",
        [
            *_final_weights(expected, "114.43372", "6.85003", "335.00121"),
            Comparison("sampled: w8", sampled[-1, 7]),
        ],
        _draw(title, task, {"Sampled updates": sampled, "Expected updates": expected}, []),
    )


@reproduction("figure-11.5")
def tdc(runs: int, seed: int, progress: Progress) -> Reproduction:
    task, title = tasks.baird(), "TDC on Baird's counterexample: stable, but slow to find the values"
    learner = TDC(0.005, secondary_step_size=0.05, initial_weights=task.initial_weights)
    sampled = _sampled_path(task, learner, seed)
    expected = task.expected_learning("tdc", _STEPS, 0.005, 0.05).history
    return Reproduction(
        title,
        f"Figure 11.5 of {BOOK}: 1,000 sampled steps of TDC, and 1,000 expected ones, with α = 0.005 and β = 0.05.",
        [
            *_final_weights(expected, "2.13531", "6.62805", "-2.33796"),
            _final_error(task, expected, "root value error", "1.93546"),
            _final_error(task, expected, "root projected Bellman error", "0.007379"),
            Comparison("sampled: root value error", task.value_error(sampled[-1]) ** 0.5, "2", f"{BOOK}, by eye"),
        ],
        _draw(title, task, {"Sampled updates": sampled, "Expected updates": expected}, list(_ERRORS)),
    )


@reproduction("figure-11.6")
def emphatic_td(runs: int, seed: int, progress: Progress) -> Reproduction:
    task, title = tasks.baird(), "Emphatic TD on Baird's counterexample"
    expected = task.expected_learning("etd", _STEPS, 0.03).history
    return Reproduction(
        title,
        f"Figure 11.6 of {BOOK}: 1,000 expected steps of ETD(0) with α = 0.03. Sampled ones vary too much to settle.",
        [
            *_final_weights(expected, "1.69231", "6.76923", "-3.38462"),
            _final_error(task, expected, "root value error", "0.000000000000"),
        ],
        _draw(title, task, {"Expected updates": expected}, ["root value error"]),
    )


def _sampled_path(task: Task, learner: RuleLearner, seed: int) -> Floats:
    later = [learner.partial_fit(row).weights for row in task.stream(_STEPS, seed, rows=1)]
    return np.array([task.initial_weights, *later])


def _final_weights(path: Floats, *references: str) -> list[Comparison]:
    named = zip(("w1 to w6", "w7", "w8"), path[-1, 5:], references, strict=True)
    return [Comparison(f"expected: {name}", ours, reference, INDEPENDENT) for name, ours, reference in named]


def _final_error(task: Task, path: Floats, error: str, reference: str) -> Comparison:
    return Comparison(f"expected: {error}", _ERRORS[error][0](task, path[-1]) ** 0.5, reference, INDEPENDENT)


def _draw(title: str, task: Task, paths: dict[str, Floats], errors: list[str]) -> Figure:
    figure, grid = panels(title, (2.5 + 3.5 * len(paths), 4.2), columns=len(paths))
    for axes, (name, path) in zip(grid, paths.items(), strict=True):
        axes.sharey(grid[0])
        keys = _draw_path(axes, task, path, errors)
        axes.set(title=name, xlabel="steps", xlim=(0, _STEPS))
    grid[0].set_ylabel("weight or error" if errors else "weight")
    legend_below(figure, handles=keys, ncols=len(keys))
    return figure


def _draw_path(axes: Axes, task: Task, path: Floats, errors: list[str]) -> list[Line2D]:
    """Draw the weights and errors, and return a line of each kind."""
    axes.axhline(0, color="#CCCCCC", linewidth=0.8)
    keys = [
        axes.plot(path[:, columns], color=colour, linewidth=1.1, label=label)[0]
        for label, (columns, colour) in _WEIGHTS.items()
    ]
    for label in errors:
        error, colour, dashes = _ERRORS[label]
        keys += axes.plot([error(task, weights) ** 0.5 for weights in path], dashes, color=colour, label=label)
    return keys
