"""The features from which a signal's change is predicted, all in the signal's own units."""

import math

import numpy as np

from tdlab.arrays import Floats
from tdlab.compiling import inlined
from tdlab.streams.records import Record, record
from tdlab.streams.screening import is_out

_TIME_SCALES = np.array([2.0, 4, 8, 16, 32, 64, 256, 1024, 4096])
_DAY = 86400.0
_CALENDAR = np.array([_DAY, _DAY / 2, _DAY / 3, 7 * _DAY, 7 * _DAY / 2])
CYCLES = 5
_CYCLES_REMEMBERED = 6.0

# The features are the last move, the gaps, a pair for each cycle, a pair for each calendar period, and a drift.
_GAPS = 1
FIRST_CYCLE = _GAPS + len(_TIME_SCALES)
_FIRST_CALENDAR = FIRST_CYCLE + 2 * CYCLES
CALENDAR_TERMS = 2 * len(_CALENDAR)
_DRIFT = _FIRST_CALENDAR + CALENDAR_TERMS
FEATURES = _DRIFT + 1
PERSISTENCE = np.concatenate(([1.0], _TIME_SCALES, np.full(2 * CYCLES + CALENDAR_TERMS, 4.0), [_TIME_SCALES[-1]]))
"""About how many rows each feature keeps its sign for."""

RESPONSE = np.concatenate(([1.0], 1 - 1 / _TIME_SCALES, np.zeros(FEATURES - FIRST_CYCLE)))
"""What a move of 1 adds to the last move and the gaps."""

INPUTS = record(features=FEATURES, frequencies=CYCLES)


@inlined
def fill_calendar(terms: Floats, time: float, age: float) -> None:
    """The phases of the day and week. Until one has come round it would only stand in for a trend, so it is 0."""
    for i in range(len(_CALENDAR)):
        if age >= _CALENDAR[i]:
            phase = 2 * math.pi * (time % _CALENDAR[i]) / _CALENDAR[i]
            terms[2 * i], terms[2 * i + 1] = math.cos(phase), math.sin(phase)


@inlined
def advance_inputs(inputs: Record, screen: Record, move: float, tick: float, calendar: Floats) -> None:
    """Through an outage nothing is forgotten, and the cycles keep turning."""
    x, fading = inputs.features, 0.0 if is_out(screen) else 1.0
    x[0] = move
    for i in range(len(_TIME_SCALES)):
        x[_GAPS + i] = gap_after(x[_GAPS + i], move, 1 - fading / min(_TIME_SCALES[i], screen.rows), screen.scale)
    for i in range(CYCLES):
        if inputs.frequencies[i]:
            at, angle = FIRST_CYCLE + 2 * i, inputs.frequencies[i] * tick
            decay = math.exp(-fading * angle / (2 * math.pi * _CYCLES_REMEMBERED))
            cosine, sine = decay * math.cos(angle), decay * math.sin(angle)
            real = cosine * x[at] - sine * x[at + 1] + move / (math.pi * _CYCLES_REMEMBERED)
            x[at + 1] = flushed(sine * x[at] + cosine * x[at + 1], screen.scale)
            x[at] = flushed(real, screen.scale)
    for i in range(CALENDAR_TERMS):
        x[_FIRST_CALENDAR + i] = screen.scale * calendar[i]
    x[_DRIFT] = screen.scale


@inlined
def gap_after(gap: float, move: float, decay: float, scale: float) -> float:
    """A signal less its moving average, one move later. Kept as a gap, it loses no digits to a large offset."""
    return flushed(decay * (gap + move), scale)


@inlined
def flushed(value: float, scale: float) -> float:
    """Zero for what has decayed to nothing, which would otherwise end as a slow denormal."""
    return value if abs(value) > 1e-30 * scale else 0.0
