"""The features from which a signal's change is predicted: its own, in its own units, and then those of any inputs."""

import math

import numpy as np
from numpy.typing import ArrayLike

from tdlab.arrays import Floats
from tdlab.compiling import inlined
from tdlab.durations import DAY
from tdlab.streams.records import Record, record
from tdlab.streams.screening import flushed, is_out, is_reading

_TIME_SCALES = np.array([2.0, 4, 8, 16, 32, 64, 256, 1024, 4096])
_CALENDAR = np.array([DAY, DAY / 2, DAY / 3, 7 * DAY, 7 * DAY / 2])
CYCLES, _CYCLES_REMEMBERED = 5, 6.0

# The last difference, the gaps, a pair for each cycle and each calendar period, a drift, and the difference before.
_GAPS = 1
FIRST_CYCLE = _GAPS + len(_TIME_SCALES)
_FIRST_CALENDAR, CALENDAR_TERMS = FIRST_CYCLE + 2 * CYCLES, 2 * len(_CALENDAR)
DRIFT = _FIRST_CALENDAR + CALENDAR_TERMS
OWN = DRIFT + 2

# An input has its last first differences, which show any dead time, and its gaps.
_LAGS, _INPUT_SCALES = 16, np.array([4.0, 8, 16, 32, 64, 128, 256, 1024])
PER_INPUT = _LAGS + len(_INPUT_SCALES)
INPUT = record("readings", "reading", features=PER_INPUT)


def persistence(inputs: int) -> Floats:
    """About how many rows each feature keeps its sign for."""
    own: list[ArrayLike] = [[1.0], _TIME_SCALES, np.full(2 * CYCLES + CALENDAR_TERMS, 4.0), [_TIME_SCALES[-1], 1.0]]
    return np.concatenate(own + [np.ones(_LAGS), _INPUT_SCALES] * inputs)


@inlined
def fill_calendar(terms: Floats, clock: float, age: float) -> None:
    """The phases of the day and week. Until one has come round it would only stand in for a trend, so it is 0."""
    for i in range(len(_CALENDAR)):
        terms[2 * i] = terms[2 * i + 1] = 0.0
        if age >= _CALENDAR[i] and not math.isnan(clock):
            phase = 2 * math.pi * (clock % _CALENDAR[i]) / _CALENDAR[i]
            terms[2 * i], terms[2 * i + 1] = math.cos(phase), math.sin(phase)


@inlined
def advance_input(source: Record, value: float) -> None:
    x, difference = source.features, 0.0
    if is_reading(value):
        difference = value - source.reading if source.readings else 0.0
        source.reading, source.readings = value, source.readings + 1
    for i in range(_LAGS - 1, 0, -1):
        x[i] = x[i - 1]
    x[0] = difference
    for i in range(len(_INPUT_SCALES)):
        x[_LAGS + i] = gap_after(x[_LAGS + i], difference, 1 - 1 / _INPUT_SCALES[i], 1e-50)


@inlined
def advance_features(
    x: Floats, frequencies: Floats, screen: Record, difference: float, tick: float, shared: Floats
) -> None:
    """Through an outage nothing is forgotten, and the cycles keep turning. `shared` has the calendar and the inputs."""
    fading = 0.0 if is_out(screen) else 1.0
    x[0], x[OWN - 1] = difference, x[0]
    for i in range(len(_TIME_SCALES)):
        decay = 1 - fading / min(_TIME_SCALES[i], screen.rows)
        x[_GAPS + i] = gap_after(x[_GAPS + i], difference, decay, screen.scale)
    for i in range(CYCLES):
        if frequencies[i]:
            at, angle = FIRST_CYCLE + 2 * i, frequencies[i] * tick
            decay = math.exp(-fading * angle / (2 * math.pi * _CYCLES_REMEMBERED))
            cosine, sine = decay * math.cos(angle), decay * math.sin(angle)
            real = cosine * x[at] - sine * x[at + 1] + difference / (math.pi * _CYCLES_REMEMBERED)
            x[at + 1] = flushed(sine * x[at] + cosine * x[at + 1], screen.scale)
            x[at] = flushed(real, screen.scale)
    for i in range(CALENDAR_TERMS):
        x[_FIRST_CALENDAR + i] = screen.scale * shared[i]
    x[DRIFT] = screen.scale
    for i in range(len(x) - OWN):
        x[OWN + i] = shared[CALENDAR_TERMS + i]


@inlined
def gap_after(gap: float, difference: float, decay: float, scale: float) -> float:
    """A signal less its moving average, one row later. Kept as a gap, it loses no digits to a large offset."""
    return flushed(decay * (gap + difference), scale)
