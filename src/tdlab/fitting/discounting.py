"""How much a step's successor counts: by the row, or by the time that passes."""

import numpy as np

from tdlab import checks
from tdlab.arrays import Floats, Integers, sums_by
from tdlab.durations import parse_duration
from tdlab.errors import InputError
from tdlab.logs import Log
from tdlab.logs.steps import Steps, present

_HORIZONS, _SHORTEST_HORIZON = 12, 50
"""How many horizons fit in a log. With more, slow effects are missed; with fewer, the ridge outweighs the discount."""
_BINS = 512  # A gap is then placed to within a few percent.


class Discount:
    """`rate` for each row, or for each span `per` of the log's time.

    Attributes:
        usual, greatest: The mean and the most, of one step.
        note: What the user should know of it, if anything.
        average: Whether the aim is the long-run reward a step, and not the return from the first states.
        scale: What turns a return into that aim.
    """

    average, scale = False, 1.0

    def __init__(self, log: Log, rate: float, per: str | float | None = None) -> None:
        self.rate = self.usual = self.greatest = checks.number("discount", rate, 0, 1)
        self._span, self.note = None if per is None else _span(log, per), ""
        self._lost_gaps: _LostGaps | None = None
        if self._span:
            if log.uneven and len(log.censoring):
                self._lost_gaps = _LostGaps(log, self)
            total, greatest = log.reduce(lambda steps: ((each := self(steps)).sum(), [each.max()]))
            self.usual, self.greatest = total / log.transitions, max(greatest)
        elif log.timing and log.uneven and 0 < self.rate < 1:
            self.note = (
                f"The times in {log.timing.column!r} are unevenly spaced, but the discount counts rows. To discount by "
                f"elapsed time, give --discount-per, such as {'30d' if log.timing.time.per_second else 1}."
            )

    def __call__(self, steps: Steps) -> Floats:
        if not self._span:
            return np.full(len(steps), self.rate)
        discounts: Floats = self.rate ** (present(steps.elapsed) / self._span)
        return discounts * self._lost_gaps(steps) if self._lost_gaps else discounts


class _LostGaps:
    """What to multiply discounts by, since a record that stops on a date shows only the gaps that fit before it.

    The gaps' distribution is Lynden-Bell's estimate for truncated data. A step's factor is the mean discount of all
    gaps, over that of those that would have been seen from there.
    """

    def __init__(self, log: Log, discounts: Discount) -> None:
        moments = log.reduce(lambda steps: [present(steps.moment).min(), _arrivals(steps).max()])
        self._end, shortest = max(moments), present(log.timing).step / _BINS
        self._edges = np.geomspace(shortest, max(self._end - min(moments), 2 * shortest), _BINS - 1)

        def sums(steps: Steps) -> Floats:
            steps = steps[~steps.terminated]
            gap, room = self._bins(present(steps.elapsed)), self._bins(self._end - present(steps.moment))
            counts = (np.bincount(each, minlength=_BINS) for each in (gap, np.maximum(room, gap)))
            return np.array([sums_by(gap, discounts(steps), _BINS), *counts])

        totals, gaps, rooms = log.reduce(sums)
        at_risk = np.cumsum(gaps) - np.cumsum(rooms) + rooms
        hazards = gaps / (at_risk + 1)  # The 1 keeps a sparse stretch from ruling out all shorter gaps.
        shares = hazards * np.append(np.cumprod(1 - hazards[:0:-1])[::-1], 1)
        seen, means = np.cumsum(shares), np.cumsum(shares * totals / np.maximum(gaps, 1))
        self._factors = np.divide(means[-1] * seen, means * seen[-1], np.ones(_BINS), where=means > 0)

    def __call__(self, steps: Steps) -> Floats:
        return np.asarray(self._factors[self._bins(self._end - present(steps.moment))])

    def _bins(self, spans: Floats) -> Integers:
        return np.searchsorted(self._edges, spans)


def _arrivals(steps: Steps) -> Floats:
    return np.asarray(present(steps.moment) + present(steps.elapsed) * ~steps.terminated)


class LongRun(Discount):
    """The reward a step, as (1 - γ) times the mean value of all logged states, with 1 - γ falling as the log grows.

    In the limit this is differential LSTD. Short of it, groups that never mix, such as the users of two regions, keep
    their shares of the log, where the differential equations alone would leave those open.
    """

    average = True

    def __init__(self, log: Log) -> None:
        if ended := log.reduce(lambda steps: int(steps.terminated.sum())):
            raise InputError(
                f"--average is for logs that never end, but {ended:,} of the episodes of {log.name} terminate. Give "
                "--discount in its place; or if the records only stop there, flag those rows with --truncated."
            )
        self.scale = min(_HORIZONS / log.transitions, 1 / _SHORTEST_HORIZON)
        super().__init__(log, 1 - self.scale)
        self.note = "Values are the long-run reward a step. They assume that things go on as they did during the log."


def _span(log: Log, per: str | float) -> float:
    if log.timing is None:
        raise InputError(f"--discount-per needs episodes with times. Name the column of {log.name} with --time.")
    (length, has_unit), where = parse_duration("--discount-per", per), f"{log.name}, column {log.timing.column!r}"
    if log.timing.time.ambiguous:
        raise InputError(f"{where}: the dates could be day first or month first. Say which with --time-format.")
    if has_unit != bool(log.timing.time.per_second):
        held = (
            "bare numbers. Give --discount-per as one too" if has_unit else "dates. Give --discount-per a unit, as 30d"
        )
        raise InputError(f"{where} holds {held}.")
    return length
