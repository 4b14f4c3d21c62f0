"""Draw a sweep's learning curves and its sensitivity to a parameter."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from tdlab.arrays import Floats
from tdlab.errors import InputError
from tdlab.plots.style import BLUE, GREEN, ORANGE, PINK, RED, SKY, faint_grid, legend_below, open_frames
from tdlab.sweeps import Sweep
from tdlab.sweeps.grid import is_number
from tdlab.sweeps.results import SweepRow

# Shapes and dashes for where methods coincide.
_COLOURS = (BLUE, RED, GREEN, PINK, ORANGE, SKY, "#000000")
_MARKERS = "osD^vP<>Xph"
_DASHES = ("-", (0, (5, 1.5)), (0, (1.2, 1.2)), (0, (5, 1.2, 1.2, 1.2)), (0, (2.5, 2.5)), (0, (8, 3)))
_SYMBOLS = {"step_size": "α", "trace_decay": "λ", "secondary_step_size": "β", "secondary_ratio": "β/α"}
_MOST_TRACE_DECAYS = 3
_WIDEST_LINEAR_RANGE = 50


def draw(result: Sweep, title: str = "") -> Figure:
    """Learning curves beside step-size sensitivity, with a row for each λ if there are few."""
    decays = sorted({row.get("trace_decay") for row in result}, key=str)
    by_decay = 1 < len(decays) <= _MOST_TRACE_DECAYS and None not in decays
    parts = {f", λ = {decay:g}": result.where(trace_decay=decay) for decay in decays} if by_decay else {"": result}
    columns = 1 + (len(_values(result, "step_size")) > 1)
    styles = styles_of(result["method"])
    height = 0.9 + 0.22 * math.ceil(len(styles) / (3 * columns)) + 3.3 * len(parts)
    figure = Figure(figsize=(2 + 4 * columns, height), layout="constrained")
    panels = figure.subplots(len(parts), columns, squeeze=False)
    for (suffix, part), row in zip(parts.items(), panels, strict=True):
        learning_curves(row[0], part.best(), styles)
        row[0].set_title(f"At each method's best setting{suffix}", fontsize="medium")
        if columns > 1:
            sensitivity(row[1], part, styles=styles)
            row[1].set_title(f"At each step size{suffix}", fontsize="medium")
    best = {row["method"] for row in result.best()}
    labels = [_text(method if method in best else f"{method} (diverged)") for method in styles]
    keys = [Line2D([], [], **style) for style in styles.values()]
    legend_below(figure, keys, labels, ncols=3 * columns, handlelength=3.2)
    facts = f"{result.runs:,} runs of {result.steps:,} steps, ± one standard error" if result.runs > 1 else "one run"
    figure.suptitle(f"{title}: {facts}" if title else facts, fontweight="bold", parse_math=False)
    return figure


def styles_of(methods: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A line style for each method, to share between panels."""
    return {
        method: {
            "color": _COLOURS[at % len(_COLOURS)],
            "linestyle": _DASHES[at % len(_DASHES)],
            "marker": _MARKERS[at % len(_MARKERS)],
            "markersize": 4.5,
            "fillstyle": "none",
            "linewidth": 1.5,
        }
        for at, method in enumerate(dict.fromkeys(methods))
    }


def learning_curves(axes: Axes, result: Sweep, styles: Mapping[str, Any] | None = None) -> None:
    """A curve for each row that never diverged, with a band of one standard error. Usually given `sweep.best()`.

    Each line has a label, for `axes.legend()`. Where a method has several rows, it names what differs.
    """
    varied = [name for name in result.parameters if len({row[name] for row in result}) > 1]
    repeated = len(set(result["method"])) < len(result)
    labels = [_label(row, varied if repeated else []) for row in result]
    styles = styles_of(labels) | dict(styles or {})
    for at, (row, label) in enumerate(zip(result, labels, strict=True)):
        if not row["diverged"]:
            style = styles[label] | {"markevery": (0.03 + 0.025 * (at % 8), 0.2)}
            _band(axes, result.curve_steps, result.curves[at], result.curve_standard_errors[at], label, style)
    axes.set(xlim=(0, result.steps), xlabel="steps")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    shown = result.curves[np.isfinite(result.curves)]
    if shown.size and shown.max() > _WIDEST_LINEAR_RANGE * shown.min() > 0:
        axes.set_yscale("log")
    else:
        _from_zero(axes, shown.min(initial=np.inf), axes.get_ylim()[1])
    _finish(axes, result.measure, empty=not shown.size)


def sensitivity(
    axes: Axes, result: Sweep, parameter: str = "step_size", styles: Mapping[str, Any] | None = None
) -> None:
    """Each method's mean error against one parameter, at the best of its other settings.

    The axis ends a little above the error that learning starts from. Crosses along its top mark divergence.
    """
    best, values = result.best(parameter), _values(result, parameter)
    if not values:
        raise InputError(f"No setting in this sweep has a number for {parameter}. Give it a grid.")
    styles = styles_of(result["method"]) | dict(styles or {})
    crossed = 0
    for method in dict.fromkeys(result["method"]):
        own, found = result.where(method=method), best.where(method=method)
        style, xs = styles[method], np.array(_values(own, parameter))
        means, spreads = errors_at(found, parameter, xs)
        if len(xs):
            _band(axes, xs, means, spreads, method, style)
            if len(failed := xs[np.isnan(means)]):
                mark = {"color": style["color"], "markersize": 4.5}
                heights, crossed = np.full(len(failed), 0.98 - 0.03 * crossed), crossed + 1
                axes.plot(failed, heights, "x", transform=axes.get_xaxis_transform(), **mark)
        elif found:
            axes.axhline(own.best()[0]["mean_error"], label=_text(method), **style | {"marker": ""})
    if values[0] > 0 and values[-1] >= 8 * values[0]:
        axes.set_xscale("log", base=2 if all(math.log2(value).is_integer() for value in values) else 10)
    axes.update_datalim([(values[0], 0), (values[-1], 0)])
    axes.autoscale_view()
    if len(winners := best.best()):
        start = float(np.quantile(best.curves[:, 0], 0.75, method="lower"))
        top = min(max(best["mean_error"]), max(1.15 * start, 2 * float(np.median(winners["mean_error"]))))
        _from_zero(axes, min(best["mean_error"]), (1.08 + 0.03 * crossed) * top)
    axes.set_xlabel(f"{parameter.replace('_', ' ')} {_SYMBOLS.get(parameter, '')}{'  (× diverged)' if crossed else ''}")
    _finish(axes, f"mean {result.measure}", empty=not len(best))


def errors_at(best: Sweep, parameter: str, values: Iterable[float]) -> tuple[Floats, Floats]:
    """The mean error and its standard error at each value of a parameter; NaN where `best` has no row."""
    rows = {row[parameter]: row for row in best}
    found = [rows.get(value, {}) for value in values]
    means, spreads = (np.array([row.get(name) for row in found], float) for name in ("mean_error", "standard_error"))
    return means, spreads


def _values(result: Sweep, parameter: str) -> list[float]:
    return sorted({row[parameter] for row in result if is_number(row.get(parameter))})


def _band(axes: Axes, xs: Floats, means: Floats, spreads: Floats, label: str, style: Mapping[str, Any]) -> None:
    axes.plot(xs, means, label=_text(label), **style)
    # Where one run dwarfs the others, a band would flood the panel and say nothing.
    spreads = np.where(spreads < 0.5 * means, spreads, np.nan)
    axes.fill_between(xs, means - spreads, means + spreads, color=style["color"], alpha=0.15, linewidth=0)


def _from_zero(axes: Axes, least: float, top: float) -> None:
    """Start the axis at 0, or just below it if a line would hide on the frame."""
    top = top or 1.0
    axes.set_ylim(0 if least > 0.02 * top else -0.03 * top, top)


def _finish(axes: Axes, measure: str, empty: bool) -> None:
    axes.set_ylabel(measure)
    open_frames(axes)
    faint_grid(axes)
    if empty:
        axes.text(0.5, 0.5, "every setting diverged", transform=axes.transAxes, ha="center")


def _label(row: SweepRow, parameters: list[str]) -> str:
    cells = {_SYMBOLS.get(name, name): row[name] for name in parameters if row[name] is not None}
    settings = (f"{name} = {cell:.3g}" if is_number(cell) else f"{name} = {cell}" for name, cell in cells.items())
    return ", ".join([row["method"], *settings])


def _text(label: str) -> str:
    """Matplotlib would read what lies between dollar signs as mathematics."""
    return label.replace("$", r"\$")
