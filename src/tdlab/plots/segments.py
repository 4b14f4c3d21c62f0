"""Draw a policy's gain in each segment."""

import textwrap

from matplotlib.figure import Figure

from tdlab.evaluation import Evaluation, report
from tdlab.plots.style import BLUE, RED, faint_grid


def draw(result: Evaluation) -> Figure:
    rows = [*result.segments.items(), ("all together", result)]
    figure = Figure(figsize=(9.5, 1.3 + 0.34 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(0, color=RED, linestyle="--", linewidth=1.2)
    for place, (_, each) in enumerate(rows):
        colour = "#666666" if each is result else BLUE
        axes.plot(
            each.difference_interval or [], [place] * len(each.difference_interval or []), color=colour, linewidth=3
        )
        axes.plot(each.difference, place, "o", color=colour, markersize=8)
    labels = [textwrap.shorten(report.printable(label), 40) for label, _ in rows]
    axes.set_yticks(range(len(rows)), labels, parse_math=False)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_xlabel(report.printable(f"difference from {report.rival(result)}, with 95% intervals"), parse_math=False)
    axes.set_title(report.printable(f"{result.policy}, by {result.by}"), fontweight="bold", parse_math=False)
    axes.spines[["top", "right", "left"]].set_visible(False)
    faint_grid(axes, "x")
    return figure
