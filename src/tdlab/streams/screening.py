"""Keep spikes, junk and outages away from what learns.

Learning follows a signal's `level`, which is its last reading within `_REACH` usual moves of the level before.
A reading farther off is held back until `_PATIENCE` of them in a row show a real shift.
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
    "moves",  # how many readings differed from the one before
    "scale",  # the recent root mean square of those moves
    "suspicion",  # how many readings in a row have been out of reach
    "outliers",  # their summed squares
    "lasting",  # the part of that which the next reading bore out
    "precedent",  # the size of the last real shift, fading
    "displacement",  # the last shift that was kept from learning, until it is undone
    "last_vast",
    "earlier_vast",
)
_REACH = 8.0
_VAST = 256.0
_RECENT = 256.0
_OUTLIERS_KEPT, _PRECEDENT_KEPT = 0.95, 1 - 1 / 2048
_PATIENCE = 3
# A spike is two moves, so the least of the first three is a true one.
_FIRST_MOVES = 3
_LARGEST, _SMALLEST = 1e60, 1e-50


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
        size = (screen.reading - screen.level) ** 2
        screen.outliers = _OUTLIERS_KEPT * screen.outliers + size
        screen.lasting = _OUTLIERS_KEPT * screen.lasting + size * (jump < abs(wanted))
    reach = max(_REACH * screen.scale, 2 * screen.precedent) if screen.moves >= _FIRST_MOVES else 0.0
    if abs(wanted + screen.displacement) <= reach < abs(wanted):  # A run of junk has ended.
        wanted, screen.displacement = wanted + screen.displacement, 0.0
    screen.suspicion = 0 if abs(wanted) <= reach else screen.suspicion + 1
    move: float = 0.0 if screen.suspicion else wanted
    # The first readings have no better claim to be the level than this one.
    if screen.suspicion == _PATIENCE or (screen.suspicion and screen.readings < _PATIENCE):
        screen.suspicion = 0
        move = _accept_shift(screen, wanted) if reach else 0.0
    if not screen.suspicion:
        screen.level = value
    screen.reading, screen.silence = value, 0
    screen.readings += 1
    if jump > _SMALLEST:
        # An outlier widens the reach a little, so that outliers which are common come to be learnt from.
        _rescale(screen, jump, reach if screen.suspicion == 1 else move)
    return move


@inlined
def _accept_shift(screen: Record, shift: float) -> float:
    """A shift that has lasted is real, and others like it may follow. A vast one must first have come twice before."""
    size = abs(shift)
    if size > _VAST * screen.scale:
        familiar = size <= 4 * min(screen.last_vast, screen.earlier_vast)
        screen.last_vast, screen.earlier_vast = size, screen.last_vast
        if not familiar:
            screen.displacement = shift
            return 0.0
    screen.precedent = size
    return shift


@inlined
def _rescale(screen: Record, jump: float, move: float) -> None:
    screen.moves += 1
    screen.precedent = screen.precedent * _PRECEDENT_KEPT if screen.precedent > screen.scale else 0.0
    if screen.moves <= _FIRST_MOVES:
        screen.scale = min(screen.scale, jump) if screen.scale else jump
    else:
        variance = recent_mean(screen.scale**2, move * move, screen.moves)
        screen.scale = max(math.sqrt(variance), _SMALLEST)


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
def trusted_level(screen: Record, discount: float, retained: float) -> float:
    """The level, plus as much of an outlier as is likely to last.

    `retained` is how much of an ordinary move the prediction keeps.
    With no outlier to go by, the share is the one that loses nothing to the moving average if this is a spike,
    and at most 9% to the last reading if it is a step.
    """
    prior = math.sqrt((1 - discount) / (1 + discount))
    excess = screen.reading - screen.level
    weight = excess * excess / 4 + _SMALLEST**2
    share = (screen.lasting * max(retained, 0.0) + weight * prior * screen.suspicion**2) / (screen.outliers + weight)
    return float(screen.level + min(1.0, share) * excess)
