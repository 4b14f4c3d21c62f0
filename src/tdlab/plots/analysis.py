"""Draw a task's exact analysis."""

import textwrap
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tdlab.arrays import Floats
from tdlab.plots.style import BLUE, GREEN, ORANGE, PINK, RED, SKY, faint_grid, legend_below, open_frames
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
_CURVES = {"td": (RED, "-"), "tdc": (SKY, "--"), "gtd2": (ORANGE, "-."), "etd": (PINK, ":")}
_MOST_STATES_SPREAD_OUT = 12


def draw(analysis: Analysis, curves: Mapping[str, tuple[Floats, Floats]], title: str) -> Figure:
    """Each solution's values and errors, the state distribution, and how the main methods learn in the mean."""
    figure = Figure(figsize=(13.5, 6.4), layout="constrained")
    panels = figure.subplot_mosaic(
        [["learning", "values", "errors"], ["stability", "visits", "errors"]],
        width_ratios=[4, 5, 3],
        height_ratios=[5, 2.5],
    )
    _draw_learning(panels["learning"], analysis, curves)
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


def _draw_learning(axes: Axes, analysis: Analysis, curves: Mapping[str, tuple[Floats, Floats]]) -> None:
    axes.set_title("Expected learning, with small steps")
    start = max((errors[0] for _, errors in curves.values()), default=0.0)
    if not start:
        axes.set_axis_off()
        axes.text(0.5, 0.5, "The initial values are exact." if curves else "The values are not finite.", ha="center")
        return
    for method, (times, errors) in curves.items():
        colour, dashes = _CURVES[method]
        label = method if analysis.stable[method] else f"{method} (unstable)"
        axes.loglog(times[1:], errors[1:], label=label, color=colour, linestyle=dashes, linewidth=2)
    # Errors that vanish or explode would flatten all the others.
    shown = np.concatenate([errors for _, errors in curves.values()]).clip(start / 1e3, start * 1e3)
    axes.set(ylim=(shown.min() / 1.5, shown.max() * 1.5), xlabel="step size × steps", ylabel="root value error")
    axes.legend(frameon=False)
    faint_grid(axes)


def _draw_values(axes: Axes, analysis: Analysis) -> None:
    states = analysis.visited_states
    # A line would suggest values for the states in between, if any of them is unvisited.
    as_lines = len(states) > _MOST_STATES_WITH_MARKERS and np.ptp(states) < len(states)
    size = 7 if len(states) <= _MOST_STATES_WITH_MARKERS else 3

    def plot(values: Floats, label: str, colour: str, marker: str, dashes: str, shift: float = 0.0) -> None:
        shape = {"linestyle": dashes} if as_lines else {"linestyle": "", "marker": marker, "markersize": size}
        axes.plot(states + shift, values, label=label, color=colour, fillstyle="none", **shape)

    # Side by side, since solutions often coincide.
    spread = 0.32 if np.ptp(states) < _MOST_STATES_SPREAD_OUT else 0.0
    shifts = np.linspace(-spread, spread, len(analysis.solutions))
    for (key, solution), shift in zip(analysis.solutions.items(), shifts, strict=True):
        if solution is not None:
            plot(solution.values, SOLUTION_NAMES[key], *_STYLES[key], shift)
    if analysis.true_values is not None and spread:
        axes.hlines(analysis.true_values, states - 0.42, states + 0.42, "black", label="true values", linewidth=1)
    elif analysis.true_values is not None:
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
