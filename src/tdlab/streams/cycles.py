"""Find the cycles in a signal's recent moves."""

import numpy as np

from tdlab.arrays import Floats

HISTORY = 4096
_FIRST_SEARCH, _SEARCH_INTERVAL = 64, 1024
_NEIGHBOURS = 16
# Noise stands this far above its neighbours' geometric mean at about one frequency in 100,000.
_PROMINENCE = 20.0
_LEAST_CYCLES = 3
_SAME_CYCLE = 0.04


def next_search(rows: int) -> int:
    """The next count of rows at which to search: doubling at first, and then at even intervals."""
    if rows < _SEARCH_INTERVAL:
        return max(_FIRST_SEARCH, 1 << rows.bit_length())
    return rows - rows % _SEARCH_INTERVAL + _SEARCH_INTERVAL


def retune(frequencies: Floats, moves: Floats, ticks: Floats) -> list[int]:
    """Set `frequencies`, in radians a tick, to the strongest cycles. Return the places that hold a new one.

    A cycle keeps its place until one twice as strong needs it, since what was learnt about it is then lost.
    """
    found, strengths = _peaks(moves, ticks)
    held, fresh = np.zeros(len(frequencies)), []
    for frequency, strength in zip(found[: 2 * len(held)], strengths, strict=False):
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


def _peaks(moves: Floats, ticks: Floats) -> tuple[Floats, Floats]:
    """The frequencies that stand out of the periodogram and their strengths, strongest first."""
    clock, count = np.cumsum(ticks), len(moves)
    span = clock[-1] - clock[0]
    even = np.diff(np.interp(np.linspace(clock[0], clock[-1], count + 1), clock, np.cumsum(moves)))
    power = np.abs(np.fft.rfft((even - even.mean()) * np.hanning(count))) ** 2
    if not (span > 0 and power.any()):
        return np.empty(0), np.empty(0)
    logs = np.log(power / power.max() + 1e-12)
    window = np.full(2 * _NEIGHBOURS + 1, 1 / (2 * _NEIGHBOURS + 1))
    around = np.pad(logs, _NEIGHBOURS, mode="reflect")
    before, after = around[_NEIGHBOURS - 1 :][: len(logs)], around[_NEIGHBOURS + 1 :][: len(logs)]
    prominent = logs - np.convolve(around, window, "valid") > np.log(_PROMINENCE)
    bins = np.flatnonzero(prominent & (logs > before) & (logs >= after))
    bins = bins[bins >= _LEAST_CYCLES]
    bins = bins[np.argsort(-power[bins] / bins)]
    vertex = (before - after)[bins] / (2 * (before + after - 2 * logs)[bins])
    return 2 * np.pi * (bins + vertex) / span, power[bins] / bins
