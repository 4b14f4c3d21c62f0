"""Errors against the realised return: online in flat memory, or afterwards from the whole record."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tdlab import checks
from tdlab.arrays import Floats
from tdlab.compiling import inlined, kernel
from tdlab.streams.clocks import DEVICE, advance_clocks
from tdlab.streams.horizons import (
    DECAYS,
    DISCOUNT,
    HOLD,
    HorizonsLike,
    TimesLike,
    checked_times,
    fill_pace,
    lengths_of,
    parse_horizons,
)
from tdlab.streams.records import Record, Records, record
from tdlab.streams.screening import flushed, is_reading

_UNSEEN = 0.01
"""A return is complete once no more than this share of it is still to come."""
_FORECASTS = 4
# An open error is e + g·(the discounted change to come), so a cohort of them needs only Σe², Σeg and Σg².
_COHORT = record("count", "reach", squares=_FORECASTS, products=_FORECASTS)
TALLY = record("count", "gap", "unseen", totals=_FORECASTS, young=_COHORT, waiting=_COHORT)


@dataclass(frozen=True)
class Score:
    """Root mean squared errors against `count` realised returns. They are None while there is no such return.

    The `moving_average` has the horizon's own length, and the `tuned_average` the one that had been best so far.
    """

    signal: str
    horizon: str
    count: int
    prediction: float | None
    last_reading: float | None
    moving_average: float | None
    tuned_average: float | None

    @property
    def column(self) -> str:
        return f"{self.signal}@{self.horizon}"

    @property
    def ratio(self) -> float | None:
        """The prediction's error over the best baseline's, or None where that has none."""
        better = min(self.last_reading or 0.0, self.moving_average or 0.0, self.tuned_average or 0.0)
        return self.prediction / better if better and self.prediction is not None else None


def score_of(tallies: Records, signal: str, horizon: str) -> Score:
    """From the tallies of some devices."""
    count = int(tallies["count"].sum())
    errors = (math.sqrt(max(total, 0.0) / count) if count else None for total in tallies["totals"].sum(axis=0))
    return Score(signal, horizon, count, *errors)


@inlined
def tally_jump(tally: Record, jump: float, reward: float, discount: float, fresh: float, scale: float) -> None:
    """Carry the open errors over a change in the reading, and count the waiting cohort once it is complete."""
    tally.gap = flushed(discount * tally.gap + fresh * jump, scale)
    young, waiting = tally.young, tally.waiting
    _carry(young, reward, discount)
    _carry(waiting, reward, discount)
    tally.unseen *= discount
    if tally.unseen <= _UNSEEN:
        tally.count += waiting.count
        for i in range(_FORECASTS):
            tally.totals[i] += waiting.squares[i]
            waiting.squares[i], waiting.products[i] = young.squares[i], young.products[i]
            young.squares[i] = young.products[i] = 0.0
        waiting.count, waiting.reach = young.count, young.reach
        young.count = young.reach = 0.0
        tally.unseen = 1.0


@inlined
def tally_prediction(tally: Record, lead: float, tuned: float) -> None:
    """Open the errors of a prediction that is `lead` above the last reading, and of the baselines."""
    young = tally.young
    young.count += 1
    young.reach += 1
    for i, error in enumerate((-lead, 0.0, tally.gap, -tuned)):
        young.squares[i] += error * error
        young.products[i] += error


@inlined
def _carry(cohort: Record, jump: float, discount: float) -> None:
    for i in range(_FORECASTS):
        product = cohort.products[i]
        cohort.squares[i] += jump * (2 * product + jump * cohort.reach)
        cohort.products[i] = discount * (product + jump * cohort.reach)
    cohort.reach *= discount * discount


def realised_returns(values: ArrayLike, times: TimesLike | None, horizons: HorizonsLike) -> Floats:
    """What each prediction aimed at, of shape (rows, signals, horizons), from `values` of shape (rows, signals).

    A missing reading counts as the one before. The return is NaN in a late row, before a signal's first reading, and at
    the end, where more than 1% of it is still to come. `times` may be None if all horizons count rows.
    """
    readings, parsed = checks.float_array("values", values), parse_horizons(horizons)
    readings = np.array(readings[:, None] if readings.ndim == 1 else readings, np.float64, order="C")
    clock = checked_times(times, len(readings), parsed) if any(each.timed for each in parsed) else None
    codes = np.zeros(len(readings), int)
    elapsed, fresh = advance_clocks(np.zeros(1, DEVICE), codes, clock.seconds if clock else 0.0 * codes)
    returns, on_time = np.full((*readings.shape, len(parsed)), np.nan), elapsed >= 0
    returns[on_time] = _returns(readings[on_time], elapsed[on_time], fresh[on_time], lengths_of(parsed))
    return returns


@kernel
def _returns(held: Floats, elapsed: Floats, fresh: Floats, lengths: Floats) -> Floats:
    rows, signals = held.shape
    pace = np.empty((rows, len(lengths), DECAYS))
    for t in range(rows):
        fill_pace(pace[t], elapsed[t], fresh[t], lengths)
    returns = np.full((rows, signals, pace.shape[1]), np.nan)
    for s in range(signals):
        for t in range(rows):
            if not is_reading(held[t, s]):
                held[t, s] = held[t - 1, s] if t else np.nan
        for k in range(pace.shape[1]):
            change, unseen = 0.0, 1.0
            for t in range(rows - 2, -1, -1):
                gamma = pace[t + 1, k, DISCOUNT]
                change = pace[t + 1, k, HOLD] * (held[t + 1, s] - held[t, s]) + gamma * change
                unseen = flushed(unseen * gamma, 1.0)
                if unseen <= _UNSEEN:
                    returns[t, s, k] = held[t, s] + change
    return returns
