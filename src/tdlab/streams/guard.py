"""The guard: a bolder forecast counts only as far as it has beaten a safer one, and as the signal's range allows."""

import math
from typing import NamedTuple

from tdlab.compiling import inlined
from tdlab.streams.records import Record, record
from tdlab.streams.screening import clipped, flushed

SHARE = record("squares", "moments", "trace", "share", "usual")
"""Least squares, of the safer forecast's errors on the bolder one's departures from it; and their mean square."""
_END = record(
    "shown",  # the extreme, but for a lone outlier
    "advance",  # its last
    "met",  # how often the signal has come to just that
    "extreme",
    "recent",  # that of this stretch of rows
    "previous",  # of the one before
    "earlier",  # of all before that
    "recurring",  # what two stretches that aren't neighbours have both reached
)
RANGE = record(low=_END, high=_END)
"""The low end is kept as the high end of the signal's negative."""
# An extreme that is as likely to be passed as met is met so often, and never passed, once in 256 times.
_TIMES_TO_MAKE_A_WALL = 8
_FAR = 1e100


class Caution(NamedTuple):
    """How slowly a bolder forecast comes to be trusted.

    Attributes:
        sizes: The most that it may depart from the safer one, in usual departures.
        recent: The rows that a usual departure is taken over.
        doubt: A ridge on its share, in gains that luck alone could give.
        credit: The open returns are taken to end at the blend, moved by this share toward the bolder forecast.
        memory: The horizons that its share is judged over. A short one counts as `SHORTEST` rows.
    """

    sizes: float
    recent: float
    doubt: float
    credit: float
    memory: float


# Chosen on the data of benchmarks/streams.py, also reversed and cut short, and on the simulated signals of the tests.
LEARNT = Caution(sizes=3.0, recent=1024.0, doubt=2.0, credit=0.0, memory=32.0)
LAST_READING = Caution(sizes=2.0, recent=128.0, doubt=0.5, credit=0.25, memory=16.0)
SHORTEST = 32.0


@inlined
def trusted(
    sums: Record, departure: float, error: float, discount: float, weight: float, luck: float, caution: Caution
) -> float:
    """The part of `departure` to add to the safer forecast, whose latest TD error is `error`."""
    sums.moments += sums.trace * error
    sums.trace *= discount
    if sums.squares + luck > 0:
        moments = sums.moments + sums.trace * (sums.share + caution.credit * (1 - sums.share)) * departure
        sums.share = min(max(moments / (sums.squares + caution.doubt * luck), 0.0), 1.0)
    sums.trace += weight * departure
    sums.squares += weight * departure * departure
    return float(sums.share * departure)


@inlined
def restrained(sums: Record, departure: float, lasting: float, screen: Record, caution: Caution) -> float:
    """No more than a few usual departures, beyond a part that is `lasting`.

    So in a burst, which nothing has learnt, the safer forecast holds; but after a level shift it is let go.
    """
    departure = clipped(departure, caution.sizes * math.sqrt(sums.usual) + screen.scale + abs(lasting))
    sums.usual = flushed(sums.usual + (departure**2 - sums.usual) / min(screen.rows, caution.recent), screen.scale**2)
    return departure


@inlined
def fade_share(sums: Record, kept: float) -> None:
    sums.squares, sums.moments = flushed(sums.squares * kept, 1e-100), flushed(sums.moments * kept, 1e-100)
    sums.trace = flushed(sums.trace * kept, 1e-70)


@inlined
def widen(end: Record, reading: float, level: float, first: bool, changed: bool) -> float:
    """By how much it has moved out. That counts as at most the advance before, so that one step is no trend."""
    if first:
        end.shown = end.extreme = end.recent = reading
        end.previous = end.earlier = end.recurring = -_FAR
    shown, growth = max(level, min(reading, end.extreme)), 0.0
    if shown > end.shown:
        growth, end.advance, end.shown, end.met = min(shown - end.shown, end.advance), shown - end.shown, shown, 0
    end.met += changed and reading == end.shown
    end.extreme, end.recent = max(end.extreme, reading), max(end.recent, reading)
    return growth


@inlined
def close_stretch(end: Record, reading: float) -> float:
    """How far the signal has gone lately, or more than once."""
    end.recurring = max(end.recurring, min(end.recent, end.earlier))
    reach: float = max(end.recurring, end.recent)
    end.earlier, end.previous, end.recent = max(end.earlier, end.previous), end.recent, reading
    return reach


@inlined
def within_range(value: float, seen: Record, reading: float, below: float, above: float) -> float:
    """At most so far beyond what the signal has shown, and never of a sign that it hasn't."""
    return min(max(value, -_limit(seen.low, -reading, below)), _limit(seen.high, reading, above)) + 0.0


@inlined
def within_walls(value: float, seen: Record, reading: float) -> float:
    """The same, where only an extreme that the signal has come back to again and again is a limit."""
    below = 0.0 if seen.low.met >= _TIMES_TO_MAKE_A_WALL else math.inf
    above = 0.0 if seen.high.met >= _TIMES_TO_MAKE_A_WALL else math.inf
    return within_range(value, seen, reading, below, above)


@inlined
def _limit(end: Record, reading: float, allowance: float) -> float:
    shown = max(end.shown, reading)
    return float(min(shown + allowance, 0.0) if shown <= 0 else shown + allowance)
