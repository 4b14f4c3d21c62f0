"""Each device's own clock: which rows are late, and how much time each of the others stands for."""

import functools
import re
from typing import Any, NamedTuple

import numpy as np

from tdlab.arrays import Flags, Floats, Integers
from tdlab.compiling import kernel
from tdlab.streams.records import Record, record
from tdlab.tables.cells import REGIONS

_ZONE = re.compile(r":\d\d(?:\.\d+)? ?([-+]\d\d:?(?:\d\d)?|[A-Za-z]{1,5})\s*$")
DEVICE = record("rows", "timed", "first_time", "last_time", "spacing")
_GROWTH = 1.01
"""The usual spacing is the least of the recent ones. It may grow this much at each row."""


class Times(NamedTuple):
    """Each row's: as a number that orders them, and in seconds as its local clock reads, or NaN if it has none."""

    seconds: Floats
    local: Floats


class Spans(NamedTuple):
    """For each row.

    Attributes:
        late: Whether it is earlier than one before it.
        elapsed: The time since the device's last row.
        fresh: The end of that for which the new reading stands: the usual spacing. For the rest, the old one holds.
        ages: The time since its first.
    """

    late: Flags
    elapsed: Floats
    fresh: Floats
    ages: Floats


def advance_clocks(devices: Record, codes: Integers, times: Floats) -> Spans:
    return Spans(*_advance(devices, codes, times))


@kernel
def _advance(devices: Record, codes: Integers, times: Floats) -> tuple[Flags, Floats, Floats, Floats]:
    late = np.zeros(len(times), np.bool_)
    elapsed, fresh, ages = np.zeros(len(times)), np.zeros(len(times)), np.zeros(len(times))
    for t, time in enumerate(times):
        device = devices[codes[t]]
        if not device.timed:
            device.timed, device.first_time, device.last_time = 1.0, time, time
        late[t] = time < device.last_time
        span = time - device.last_time
        if span > 0:
            device.spacing = min(span, _GROWTH * device.spacing) if device.spacing else span
            elapsed[t], fresh[t], device.last_time = span, device.spacing, time
        ages[t] = time - device.first_time
    return late, elapsed, fresh, ages


def zone_offsets(stamps: Any) -> Floats:
    """The seconds by which each time's local clock is ahead of UTC, if the first is spelled with a zone."""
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
