"""Find the cycles in a signal's recent first differences."""

import functools

import numpy as np

from tdlab.arrays import Flags, Floats, Integers
from tdlab.compiling import kernel

HISTORY = 4096
_FIRST_SEARCH, _SEARCH_INTERVAL = 64, 1024
_NEIGHBOURS = 16
# Noise stands this far above its neighbours' geometric mean at about one frequency in 100,000.
_PROMINENCE = 20.0
_LEAST_CYCLES = 3
_SAME_CYCLE = 0.04
_window = functools.cache(np.hanning)


@kernel
def plan_runs(done: Floats, codes: Integers, late: Flags) -> tuple[Integers, Integers, Integers]:
    """Group the rows that aren't late by device, in runs that stop at each search. Devices have `done` so many before.

    Returns the rows in that order; each run's device, start and stop in it; and the runs that a search follows.
    """
    order = np.flatnonzero(~late)
    order = order[np.argsort(codes[order], kind="mergesort")]
    runs, searches, start = np.empty((len(order), 3), np.int64), np.empty(len(order), np.int64), 0
    run = search = rows = 0
    for at, device in enumerate(codes[order]):
        rows = int(done[device]) + 1 if not at or device != codes[order[at - 1]] else rows + 1
        # The intervals double at first, and are then even.
        due = rows % _SEARCH_INTERVAL == 0 or (_FIRST_SEARCH <= rows < _SEARCH_INTERVAL and not rows & (rows - 1))
        if due:
            searches[search], search = run, search + 1
        if due or at + 1 == len(order) or device != codes[order[at + 1]]:
            runs[run], run, start = (device, start, at + 1), run + 1, at + 1
    return order, runs[:run], searches[:search]


def retune(frequencies: Floats, differences: Floats, ticks: Floats) -> list[int]:
    """Set `frequencies`, in radians a tick, to the strongest cycles. Return the places that hold a new one.

    A cycle keeps its place until one twice as strong needs it, since what was learnt about it is then lost.
    """
    found, strengths = _peaks(differences, ticks)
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


def _peaks(differences: Floats, ticks: Floats) -> tuple[Floats, Floats]:
    """The frequencies that stand out of the periodogram and their strengths, strongest first."""
    clock, count = np.cumsum(ticks), len(differences)
    span = clock[-1] - clock[0]
    even = np.diff(np.interp(np.linspace(clock[0], clock[-1], count + 1), clock, np.cumsum(differences)))
    power = np.abs(np.fft.rfft((even - even.mean()) * _window(count))) ** 2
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
