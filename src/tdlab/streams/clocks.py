"""Each device's own clock: which rows are late, and how much time each of the others stands for."""

import functools
import re
from typing import NamedTuple

import numpy as np

from tdlab.arrays import Floats, Integers
from tdlab.compiling import inlined, kernel
from tdlab.streams.records import Record, record
from tdlab.tables.cells import REGIONS
from tdlab.tables.rows import Texts

_ZONE = re.compile(r":\d\d(?:\.\d+)? ?([-+]\d\d:?(?:\d\d)?|[A-Za-z]{1,5})\s*$")
DEVICE = record("rows", "timed", "first_time", "last_time", "spacing")
_GROWTH = 1.01
"""The usual spacing is the least of the recent ones. It may grow this much at each row."""


class Times(NamedTuple):
    """Each row's: as a number that orders them, and in seconds as its local clock reads, or NaN if it has none."""

    seconds: Floats
    local: Floats


@inlined
def advance_clock(device: Record, time: float) -> tuple[float, float]:
    """The time since the device's last row, which is negative for a late one; and the end of it that is fresh.

    The new reading stands for that end, which is the usual spacing. For the rest, the old one holds.
    """
    if not device.timed:
        device.timed, device.first_time, device.last_time = 1.0, time, time
    elapsed = time - device.last_time
    if elapsed <= 0:
        return elapsed, 0.0
    device.spacing = min(elapsed, _GROWTH * device.spacing) if device.spacing else elapsed
    device.last_time = time
    return elapsed, device.spacing


@kernel
def advance_clocks(devices: Record, codes: Integers, times: Floats) -> tuple[Floats, Floats]:
    """The same for many rows."""
    elapsed, fresh = np.empty(len(times)), np.empty(len(times))
    for t, time in enumerate(times):
        elapsed[t], fresh[t] = advance_clock(devices[codes[t]], time)
    return elapsed, fresh


def zone_offsets(stamps: Texts) -> Floats:
    """The seconds by which each time's local clock is ahead of UTC, if the first is written with a zone."""
    if not (len(stamps) and _ZONE.search(stamps[0])):
        return np.zeros(len(stamps))
    endings = [found[1] if (found := _ZONE.search(stamp)) else "" for stamp in stamps]
    return np.array(list(map(_offset, endings)))


@functools.cache
def _offset(zone: str) -> float:
    if digits := re.fullmatch(r"([-+])(\d\d):?(\d\d)?", zone):
        return (-60.0 if digits[1] == "-" else 60.0) * (60 * int(digits[2]) + int(digits[3] or 0))
    return 3600.0 * next((region[zone.upper()] for region in REGIONS if zone.upper() in region), 0)


def most_late(rows: int) -> float:
    """With more late rows than this, a table is simply unsorted."""
    return max(2, rows / 4)
