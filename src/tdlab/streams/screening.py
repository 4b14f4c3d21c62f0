"""Keep spikes, junk and outages away from what learns.

Learning follows a signal's `level`. A reading more than `REACH` usual first differences from it is an outlier, and
leaves it where it is. A run of `_PATIENCE` is a level shift, which the level takes up but nothing learns from, unless
the next undoes it. Each outlier widens the usual difference a little, so that common ones come to be learnt from.
"""

import math

from tdlab.compiling import inlined
from tdlab.features.running import update_mean
from tdlab.streams.records import Record, record

SCREEN = record(
    "rows",  # since the first reading
    "readings",
    "silence",  # rows since the last reading
    "reading",
    "level",
    "changes",  # how many readings differed from the one before
    "scale",  # the recent root mean square of those first differences
    "outliers",  # in the current run
    "shift",  # the last level shift
)
REACH, _PATIENCE, _RECENT = 8.0, 3, 256.0
_FIRST_CHANGES = 3
"""A spike is two changes, so the least of the first three is a true one."""
_LARGEST, _SMALLEST = 1e60, 1e-50


@inlined
def is_reading(value: float) -> bool:
    return abs(value) < _LARGEST


@inlined
def screen_reading(screen: Record, value: float) -> float:
    """Take in a value, which may be missing, and return the first difference that is fit to learn from."""
    screen.rows += 1
    screen.silence += 1
    if not is_reading(value):
        return 0.0
    if screen.readings == 0:
        screen.reading = screen.level = value
    jump, difference, reach = abs(value - screen.reading), value - screen.level, REACH * screen.scale
    known = screen.changes >= _FIRST_CHANGES
    if abs(difference + screen.shift) <= reach < abs(difference):
        difference, screen.shift = difference + screen.shift, 0.0
    usual = known and abs(difference) <= reach
    screen.outliers = (screen.outliers + 1) % _PATIENCE if known and not usual else 0
    if not screen.outliers:
        screen.level, screen.shift = value, difference if known and not usual else screen.shift
    screen.reading, screen.silence = value, 0
    screen.readings += 1
    if jump > _SMALLEST:
        screen.changes += 1
        if known:
            size = difference if usual else min(jump, reach)
            screen.scale = max(math.sqrt(recent_mean(screen.scale**2, size * size, screen.changes)), _SMALLEST)
        else:
            screen.scale = min(screen.scale, jump) if screen.scale else jump
    return float(difference) if usual else 0.0


@inlined
def recent_mean(mean: float, value: float, count: float, memory: float = 0.0) -> float:
    """The mean of all `count` values at first, and later of the last few hundred, or of `memory` if more."""
    return update_mean(mean, min(count, max(_RECENT, memory)) - 1, value, 1.0)[0]


@inlined
def is_out(screen: Record) -> bool:
    """Whether the signal has been silent for much longer than is usual for it."""
    silent: bool = screen.silence * screen.readings > 3 * (screen.rows - screen.silence)
    return silent


@inlined
def flushed(value: float, scale: float) -> float:
    """Zero for what has decayed to nothing, which would otherwise end as a slow denormal."""
    return value if abs(value) > 1e-30 * scale else 0.0


@inlined
def clipped(value: float, reach: float) -> float:
    return min(max(value, -reach), reach)
