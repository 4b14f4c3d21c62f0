"""Draw a stream's latest predictions against the returns that followed them."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from tdlab.arrays import Floats
from tdlab.evaluation.report import printable
from tdlab.plots.style import BLUE, RED, legend_below, open_frames
from tdlab.streams import Score, Stream, realised_returns
from tdlab.streams.feeds import Feed, FeedBatch

_PREDICTION, _RETURN, _READING, _NOTE = RED, BLUE, "#C4C4C4", "#555555"
_MOST_SIGNALS = _MOST_HORIZONS = 4
_MOST_NUMBERS, _MOST_ROWS = 4_000_000, 200_000
# A panel spans at least this many rows, and this many times the rows that a return needs to be complete.
_LEAST_ROWS, _RETURNS_SHOWN = 120, 4


class Recent:
    """The latest rows of a run, in a ring of fixed size."""

    def __init__(self, stream: Stream) -> None:
        self._shape = (len(stream.signals), 1 + len(stream.horizons))
        width = 1 + self._shape[0] * self._shape[1]
        self._ring = np.empty((min(_MOST_ROWS, max(_LEAST_ROWS, _MOST_NUMBERS // width)), width))
        self.count = 0

    def add(self, batch: FeedBatch, predictions: Floats) -> None:
        numbers = np.dstack([batch.readings[:, : self._shape[0]], predictions]).reshape(-1, self._ring.shape[1] - 1)
        places = np.arange(self.count, self.count + len(batch)) % len(self._ring)
        self._ring[places[-len(self._ring) :]] = np.column_stack([batch.times, numbers])[-len(self._ring) :]
        self.count += len(batch)

    def rows(self) -> tuple[Floats, Floats, Floats]:
        """Times, readings and predictions, oldest first."""
        kept = self._ring[np.arange(max(0, self.count - len(self._ring)), self.count) % len(self._ring)]
        numbers = kept[:, 1:].reshape(len(kept), *self._shape)
        return kept[:, 0], numbers[..., 0], numbers[..., 1:]


def draw(recent: Recent, stream: Stream, feed: Feed) -> Figure:
    """A row of panels for each of the most varied signals, and a column for each horizon."""
    times, readings, predictions = recent.rows()
    variety = [len(np.unique(column[np.isfinite(column)][-1000:])) for column in readings.T]
    signals = sorted(np.argsort(np.negative(variety), kind="stable")[:_MOST_SIGNALS])
    count = len(stream.horizons)
    horizons = np.linspace(0, count - 1, min(count, _MOST_HORIZONS)).round().astype(int)
    returns = realised_returns(readings[:, signals], times if feed.timed else None, stream.horizons)
    places = times if feed.timed else np.arange(stream.rows - len(times), stream.rows) + 1.0
    scores, summarised = stream.scores(stream.devices[0]), len(signals) < len(stream.signals)

    heights = [1.0] * len(signals) + [0.6] * summarised
    size = (max(7.5, 0.6 + 3.9 * len(horizons)), 1.5 + 1.75 * sum(heights))
    figure = Figure(figsize=size, layout=ConstrainedLayoutEngine(h_pad=0.07, w_pad=0.1))
    panels = figure.subplots(len(heights), len(horizons), squeeze=False, height_ratios=heights)
    for column, k in zip(panels.T, horizons, strict=True):
        shown = _window(returns[..., k])
        x = (places[shown] * 1e6).astype("M8[us]") if feed.dated else places[shown]
        for row, (axes, s) in enumerate(zip(column, signals, strict=False)):
            axes.plot(x, readings[shown, s], color=_READING, linewidth=0.7, label="reading")
            axes.plot(x, returns[shown, row, k], color=_RETURN, linewidth=1.7, label="realised return")
            axes.plot(x, predictions[shown, s, k], color=_PREDICTION, linewidth=1.0, label="prediction")
            _fit_to_forecasts(axes, np.append(returns[shown, row, k], predictions[shown, s, k]))
            axes.set_title(_verdict(scores[s * count + k]), loc="right", fontsize="small", color=_NOTE, pad=3)
            _mark_time(axes, feed, labelled=row == len(signals) - 1)
        name = stream.horizons[k]
        column[0].annotate(
            f"Horizon {name}{' rows' if name[-1].isdigit() else ''}",
            (0.5, 1),
            (0, 20),
            xycoords="axes fraction",
            textcoords="offset points",
            ha="center",
            fontsize="large",
        )
        if summarised:
            _draw_ratios(column[-1], scores[k::count], scores)
    for axes, s in zip(panels[:, 0], signals, strict=False):
        axes.set_ylabel(textwrap.fill(printable(stream.signals[s])[:40], 20), fontweight="bold", parse_math=False)
    if summarised:
        panels[-1, 0].set_ylabel(f"All {len(stream.signals):,}\nsignals", fontweight="bold")
    open_frames(*panels.flat)
    for axes in panels.flat:
        axes.tick_params(labelsize="small")
    figure.align_ylabels(panels[:, 0])
    legend_below(figure, handles=panels[0, 0].lines, ncols=3)
    title = "Latest predictions against the returns that followed" + f": {stream.devices[0][:40]}" * bool(
        feed.device_columns
    )
    figure.suptitle(printable(title), fontweight="bold", fontsize="x-large", parse_math=False)
    return figure


def _window(returns: Floats) -> slice:
    """The last stretch of rows whose returns are complete, or every row if none is."""
    known = np.flatnonzero(np.isfinite(returns).any(axis=1))
    if not len(known):
        return slice(None)
    end = known[-1] + 1
    return slice(max(0, end - max(_LEAST_ROWS, _RETURNS_SHOWN * (len(returns) - end))), end)


def _fit_to_forecasts(axes: Axes, forecasts: Floats) -> None:
    """Let wild readings run off the panel, rather than flatten the two lines that it compares."""
    known = forecasts[np.isfinite(forecasts)]
    if len(known) and (spread := float(np.ptp(known))) > 1e-9 * np.abs(known).max():
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, float(known.min()) - spread), min(high, float(known.max()) + spread))


def _verdict(score: Score) -> str:
    if not score.count:
        return "too few rows to score"
    return "constant" if score.ratio is None else f"whole-run error {score.ratio:.2f} × best baseline"


def _mark_time(axes: Axes, feed: Feed, labelled: bool) -> None:
    axes.margins(x=0)
    axes.locator_params(axis="y", nbins=4)
    if feed.dated:
        locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, show_offset=labelled))  # type: ignore[no-untyped-call]
        axes.xaxis.get_offset_text().set_fontsize("small")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=not feed.timed))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.12g}"))
        axes.set_xlabel(("seconds" if feed.timed else "row") if labelled else "", fontsize="small")
    axes.tick_params(labelbottom=labelled)


def _draw_ratios(axes: Axes, scores: Sequence[Score], everything: Sequence[Score]) -> None:
    """How many signals have each error, on one scale for all horizons."""
    ratios = [score.ratio for score in everything if score.ratio is not None]
    edges = np.linspace(min([0.5, *ratios]), max([1.1, *ratios]), 31)
    axes.hist([score.ratio for score in scores if score.ratio is not None], list(edges), color=_PREDICTION, rwidth=0.85)
    axes.axvline(1, color=_NOTE, linestyle="--", linewidth=1)
    axes.set_ylim(0, max(1, axes.get_ylim()[1]))
    axes.yaxis.set_major_locator(MaxNLocator(3, integer=True))
    axes.set_xlabel("error ÷ best baseline's (below 1 is a gain)", fontsize="small")
