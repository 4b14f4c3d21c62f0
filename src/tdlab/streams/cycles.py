"""Find the cycles in a signal's recent first differences."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from tdlab.arrays import Floats
from tdlab.compiling import inlined, kernel

HISTORY = 4096
_FIRST_SEARCH, SEARCH_INTERVAL = 64, 1024
_NEIGHBOURS = 16
# Noise stands this far above its neighbours' geometric mean at about one frequency in 100,000.
_PROMINENCE = 20.0
_LEAST_CYCLES = 3
_SAME_CYCLE = 0.04
_window = functools.cache(np.hanning)


@inlined
def rows_to_search(rows: int) -> int:
    """How many more rows a device takes before its next search. The intervals double at first, and are then even."""
    due = _FIRST_SEARCH
    while due <= min(rows, SEARCH_INTERVAL // 2):
        due *= 2
    return due - rows % SEARCH_INTERVAL


def retune(frequencies: Floats, differences: Floats, ticks: Floats, rows: int) -> list[int]:
    """Set `frequencies`, in radians a tick, to the strongest cycles. Return the places that hold a new one.

    A cycle keeps its place until one twice as strong needs it, since what was learnt about it is then lost.
    `differences` and `ticks` are rings, which have taken so many `rows`.
    """
    even, span = _evenly_spaced(differences, ticks, rows, _window(min(rows, HISTORY)))
    if not span > 0:
        return []
    bins, strengths = _peaks(np.fft.rfft(even))
    held, fresh = np.zeros(len(frequencies)), []
    for at in np.argsort(-strengths)[: 2 * len(held)]:
        frequency, strength = 2 * math.pi * bins[at] / span, strengths[at]
        place = int(np.abs(frequencies - frequency).argmin())
        if abs(frequencies[place] - frequency) > _SAME_CYCLE * frequency:
            fresh.append((frequency, strength))
        elif not held[place]:
            frequencies[place], held[place] = frequency, strength
    replaced = []
    for frequency, strength in fresh:
        place = int(np.lexsort((frequencies > 0, held))[0])
        if strength > 2 * held[place]:
            frequencies[place], held[place] = frequency, strength
            replaced.append(place)
    return replaced


@kernel
def _evenly_spaced(differences: Floats, ticks: Floats, rows: int, window: Floats) -> tuple[Floats, float]:
    """The differences between evenly spaced times, centred and windowed; and the time that they span."""
    count, span, total = len(window), 0.0, 0.0
    for row in range(rows - count + 1, rows):
        span, total = span + ticks[row % HISTORY], total + differences[row % HISTORY]
    even, row = np.empty(count), rows - count
    clock = level = before = 0.0
    for i in range(count):
        time = (i + 1) * (span / count)
        while row + 1 < rows and (clock < time or i + 1 == count):
            row += 1
            clock, level = clock + ticks[row % HISTORY], level + differences[row % HISTORY]
        ahead = (clock - time) / ticks[row % HISTORY] if clock > time and ticks[row % HISTORY] else 0.0
        now = level - ahead * differences[row % HISTORY]
        even[i], before = (now - before - total / count) * window[i], now
    return even, span


@kernel
def _peaks(spectrum: NDArray[np.complexfloating]) -> tuple[Floats, Floats]:
    """The frequencies that stand out of the periodogram, in bins, and their strengths."""
    count, found, most = len(spectrum), 0, 0.0
    power, logs, bins, strengths = np.empty(count), np.empty(count), np.empty(count), np.empty(count)
    for i in range(count):
        power[i] = spectrum[i].real ** 2 + spectrum[i].imag ** 2
        most = max(most, power[i])
    for i in range(count):
        logs[i] = math.log(power[i] / most + 1e-12) if most else 0.0
    around = 0.0
    for i in range(-_NEIGHBOURS, _NEIGHBOURS + 1):
        around += _reflected(logs, i)
    for i in range(1, count):
        around += _reflected(logs, i + _NEIGHBOURS) - _reflected(logs, i - _NEIGHBOURS - 1)
        if i >= _LEAST_CYCLES and logs[i] - around / (2 * _NEIGHBOURS + 1) > math.log(_PROMINENCE):
            before, after = logs[i - 1], _reflected(logs, i + 1)
            if before < logs[i] >= after:
                vertex = (before - after) / (2 * (before + after - 2 * logs[i]))
                bins[found], strengths[found], found = i + vertex, power[i] / i, found + 1
    return bins[:found], strengths[:found]


@inlined
def _reflected(values: Floats, at: int) -> float:
    return float(values[min(abs(at), 2 * (len(values) - 1) - at)])
