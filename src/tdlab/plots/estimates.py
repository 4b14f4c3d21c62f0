"""Draw policies' estimated values and intervals beside the logging policy's value."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from tdlab.evaluation import report
from tdlab.evaluation.result import Evaluation
from tdlab.fitting.survey import Interval
from tdlab.plots.style import BLUE, RED, faint_grid, legend_below

_HEADLINE, _ESTIMATOR, _LOGGED = BLUE, "#666666", RED
# How far the axis may reach beyond the headlines and the logged value, in multiples of their spread.
_REACH = 5.0
_LABEL_WIDTH = 32


class _Row(NamedTuple):
    name: str
    value: float
    interval: Interval | None
    headline: bool
    verdict: str = ""


def draw(results: Sequence[Evaluation]) -> Figure:
    """One policy's headline over each of its estimators, or several policies' headlines, best first."""
    first, numbers = results[0], report.Rounding(results)
    if len(results) > 1:
        title, subtitle = "Policies by estimated value", f"verdicts are against {report.rival(first)}"
        rows = [_Row(each.policy, each.value, each.interval, headline=True, verdict=each.verdict) for each in results]
    else:
        title = report.verdict(first)
        subtitle = f"difference {_figures(first.difference, first.difference_interval, numbers, '+')}"
        rows = [_Row(first.policy, first.value, first.interval, headline=True)]
        if first.baseline_value is not None:
            rows.append(_Row(report.rival(first), first.baseline_value, None, headline=True, verdict="baseline"))
        found = first.estimates.items()
        rows += [_Row(name, one.value, one.interval, headline=False) for name, one in found if one.value is not None]

    figure = Figure(figsize=(9.5, 1.9 + 0.38 * len(rows)), layout=ConstrainedLayoutEngine(h_pad=0.08, w_pad=0.15))
    axes, quantity = figure.subplots(), "long-run reward a step" if first.average else "expected return"
    axes.set(xlim=_limits(rows, first.logged_value), ylim=(len(rows) - 0.4, -0.6), xlabel=quantity)
    logged = axes.axvline(first.logged_value, color=_LOGGED, linestyle="--", linewidth=1.2)
    logged.set_label(f"logging policy, {numbers.value(first.logged_value)}")
    for place, row in enumerate(rows):
        _draw_row(axes, place, row)
        _label_row(axes, place, row, numbers)
    axes.set_yticks([])
    axes.spines[["top", "right", "left"]].set_visible(False)
    faint_grid(axes, "x")
    axes.locator_params(axis="x", nbins=6)

    keys = [Line2D([], [], color=_HEADLINE, linewidth=3, label="95% interval, allowing for bias")]
    if len(rows) > len(results):
        keys.append(Line2D([], [], color=_ESTIMATOR, label="95% interval, for noise alone"))
    legend_below(figure, handles=[*keys, logged], ncols=3)
    axes.set_title(report.printable(subtitle), fontsize="medium", color=_ESTIMATOR, parse_math=False)
    figure.suptitle(textwrap.fill(report.printable(title), 85), fontweight="bold", parse_math=False)
    return figure


def _limits(rows: Sequence[_Row], logged: float) -> Interval:
    """Room for every headline, and for those of the other numbers that are not far from them."""
    needed = [logged, *(x for row in rows if row.headline for x in (row.value, *(row.interval or ())))]
    spread = max(needed) - min(needed) or abs(logged) / 10 or 1.0
    low, high = min(needed) - _REACH * spread, max(needed) + _REACH * spread
    shown = needed + [x for row in rows for x in (row.value, *(row.interval or ())) if low <= x <= high]
    margin = 0.08 * max(max(shown) - min(shown), spread)
    return min(shown) - margin, max(shown) + margin


def _draw_row(axes: Axes, place: int, row: _Row) -> None:
    """What runs off the axis ends in an arrowhead."""
    left, right = axes.get_xlim()
    colour, width, size = (_HEADLINE, 3, 9) if row.headline else (_ESTIMATOR, 1.4, 5.5)
    low, high = row.interval or (row.value, row.value)
    axes.plot(
        [min(max(end, left), right) for end in (low, high)],
        [place, place],
        color=colour,
        linewidth=width,
        solid_capstyle="butt",
    )
    if left <= row.value <= right:
        axes.plot(row.value, place, "o", color=colour, markersize=size)
    for beyond, edge, arrow in ((low < left, left, "<"), (high > right, right, ">")):
        if beyond:
            axes.plot(edge, place, arrow, color=colour, markersize=6, clip_on=False)


def _label_row(axes: Axes, place: int, row: _Row, numbers: report.Rounding) -> None:
    name = report.printable(row.name)
    if len(name) > _LABEL_WIDTH:
        name = f"…{name[1 - _LABEL_WIDTH :]}"
    figures = f"{_figures(row.value, row.interval, numbers)}  {row.verdict}".rstrip()
    for x, side, text in ((-0.03, "right", name), (1.03, "left", figures)):
        axes.text(
            x,
            place,
            text,
            transform=axes.get_yaxis_transform(),
            ha=side,
            va="center",
            fontweight="bold" if row.headline else "normal",
            parse_math=False,
        )


def _figures(value: float, interval: Interval | None, numbers: report.Rounding, sign: str = "") -> str:
    return f"{numbers.value(value, sign)}  ({numbers.interval(interval, sign) if interval else 'no interval'})"
