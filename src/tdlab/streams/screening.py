"""Keep spikes, junk and outages away from what learns.

Learning follows a signal's `level`, which moves as the readings do but by no more than `_REACH` usual moves a row.
"""

import math

from tdlab.compiling import inlined
from tdlab.streams.records import Record, record

SCREEN = record(
    "rows",  # since the first reading
    "readings",
    "silence",  # rows since the last reading
    "reading",
    "level",
    "moves",  # how many readings differed from the one before
    "scale",  # the recent root mean square of those moves
    "suspicion",  # how many readings in a row have been out of reach
    "outliers",
    "lasting",  # outliers that the next reading bore out
)
_REACH = 8.0
_SCALE_MEMORY = 256.0
_PATIENCE = 3
# A spike is two moves, so the least of the first three is a true one.
_FIRST_MOVES = 3
_LARGEST, _SMALLEST = 1e100, 1e-100


@inlined
def is_reading(value: float) -> bool:
    return abs(value) < _LARGEST


@inlined
def screen_reading(screen: Record, value: float) -> float:
    """Take in a value, which may be missing, and return the move that is fit to learn from."""
    screen.rows += 1
    screen.silence += 1
    if not is_reading(value):
        return 0.0
    if screen.readings == 0:
        screen.reading = screen.level = value
    jump, wanted = abs(value - screen.reading), value - screen.level
    if screen.suspicion == 1:
        screen.outliers += 1
        screen.lasting += jump < abs(wanted)
    reach = _REACH * screen.scale if screen.moves >= _FIRST_MOVES else 0.0
    move: float = min(max(wanted, -reach), reach)
    screen.suspicion = 0 if move == wanted else screen.suspicion + 1
    if screen.suspicion == _PATIENCE:
        screen.suspicion = 0
    screen.level = screen.level + move if screen.suspicion else value
    screen.reading, screen.silence = value, 0
    screen.readings += 1
    if jump > _SMALLEST:
        screen.moves += 1
        if screen.moves <= _FIRST_MOVES:
            screen.scale = min(screen.scale, jump) if screen.scale else jump
        else:
            variance = screen.scale**2
            variance += (move * move - variance) / min(screen.moves, _SCALE_MEMORY)
            screen.scale = max(math.sqrt(variance), _SMALLEST)
    return move


@inlined
def is_out(screen: Record) -> bool:
    """Whether the signal has been silent for much longer than is usual for it."""
    silent: bool = screen.silence * screen.readings > 3 * (screen.rows - screen.silence)
    return silent


@inlined
def trusted_level(screen: Record, discount: float) -> float:
    """The level, plus as much of an outlier as is likely to last.

    With no outlier to go by, the share is the one that loses nothing to the moving average if this is a spike,
    and at most 9% to the last reading if it is a step.
    """
    if not screen.suspicion:
        return float(screen.level)
    prior = math.sqrt((1 - discount) / (1 + discount))
    share = (screen.lasting + prior / 2) / (screen.outliers + 1 / 2)
    return float(screen.level + min(1.0, share * screen.suspicion**2) * (screen.reading - screen.level))
