"""Draw a task's exact analysis."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tdlab.arrays import Floats
from tdlab.plots.style import BLUE, GREEN, PINK, RED, legend_below, open_frames
from tdlab.tasks.analysis import SOLUTION_NAMES, Analysis

_MOST_STATES_WITH_MARKERS = 70
# Shapes that stay visible when they coincide.
_STYLES = {
    "initial": ("#999999", "s", ":"),
    "best": (BLUE, "o", "-"),
    "fixed_point": (RED, "x", "--"),
    "emphatic_fixed_point": (PINK, "D", ":"),
    "least_td_error": (GREEN, "+", "-."),
}


def draw(analysis: Analysis, title: str) -> Figure:
    """The values of each solution beside the truth, the state distribution, and each solution's errors."""
    figure = Figure(figsize=(10, 6.4), layout="constrained")
    panels = figure.subplot_mosaic(
        [["values", "errors"], ["visits", "stability"]], width_ratios=[3, 2], height_ratios=[5, 2.5]
    )
    panels["values"].sharex(panels["visits"])
    _draw_values(panels["values"], analysis)
    _draw_visits(panels["visits"], analysis)
    _draw_errors(panels["errors"], analysis)
    _draw_stability(panels["stability"], analysis)
    open_frames(*panels.values())
    settings = f"γ = {analysis.discount:.10g}, λ = {analysis.trace_decay:g}"
    figure.suptitle(f"{title}, {settings}", fontweight="bold", parse_math=False)
    legend_below(figure, *panels["values"].get_legend_handles_labels(), ncols=6)
    return figure


def _draw_values(axes: Axes, analysis: Analysis) -> None:
    states = analysis.visited_states
    # A line would suggest values for the states in between, if any of them is unvisited.
    as_lines = len(states) > _MOST_STATES_WITH_MARKERS and np.ptp(states) < len(states)
    size = 8 if len(states) <= _MOST_STATES_WITH_MARKERS else 3

    def plot(values: Floats, label: str, colour: str, marker: str, dashes: str) -> None:
        shape = {"linestyle": dashes} if as_lines else {"linestyle": "", "marker": marker, "markersize": size}
        axes.plot(states, values, label=label, color=colour, fillstyle="none", **shape)

    for key, solution in analysis.solutions.items():
        if solution is not None:
            plot(solution.values, SOLUTION_NAMES[key], *_STYLES[key])
    if analysis.true_values is not None:
        plot(analysis.true_values, "true values", "black", ".", "-")
    axes.set(title="Values", ylabel="value")
    axes.tick_params(labelbottom=False)


def _draw_visits(axes: Axes, analysis: Analysis) -> None:
    states = analysis.visited_states
    width = 0.6 if len(states) <= _MOST_STATES_WITH_MARKERS else 1
    axes.bar(states, analysis.state_distribution, width, color="#555555", snap=False, antialiased=width < 1)
    axes.set(title="The behaviour's state distribution", xlabel="state", ylabel="share of steps")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))


def _draw_errors(axes: Axes, analysis: Analysis) -> None:
    solutions = {key: solution for key, solution in analysis.solutions.items() if solution is not None}
    for place, (key, solution) in enumerate(solutions.items()):
        errors = [
            np.nan if solution.root_value_error is None else solution.root_value_error,
            solution.root_bellman_error,
            solution.root_td_error,
            solution.root_projected_bellman_error,
        ]
        shown = analysis.without_rounding(errors)
        positions = np.arange(len(errors)) + 0.17 * (place - (len(solutions) - 1) / 2)
        bars = axes.barh(positions, shown, 0.16, color=_STYLES[key][0])
        axes.bar_label(bars, fmt="%.3g", padding=2, fontsize=7.5)
    axes.set_yticks(range(4), ["value", "Bellman", "TD", "projected\nBellman"])
    axes.invert_yaxis()
    axes.margins(x=0.15, y=0.02)
    axes.set_title("Root mean squared errors")


def _draw_stability(axes: Axes, analysis: Analysis) -> None:
    axes.set_title(f"Mean dynamics, step size ratio {analysis.step_size_ratio:g}")
    axes.set_axis_off()
    verdicts, paragraphs = analysis.verdicts(), []
    for verdict in sorted(set(verdicts.values())):
        methods = ", ".join(method for method in verdicts if verdicts[method] == verdict)
        paragraphs.append(rf"$\bf{{{verdict}}}$" + "\n" + textwrap.fill(methods, 52, break_on_hyphens=False))
    axes.text(0, 0.95, "\n".join(paragraphs), va="top", fontsize=9, linespacing=1.4)
