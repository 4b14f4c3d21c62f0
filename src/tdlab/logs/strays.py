"""Where a table of events really stops, if a few late rows, such as pre-orders, come after that."""

import numpy as np

from tdlab.arrays import Floats, Integers
from tdlab.tables.database import Database

_SLOTS_IN_PERIOD = 32
_SHORTEST = 0.45
"""In periods. Twice this is under a short month, so that monthly events fall one in each window."""
_QUIETER, _FEWEST_EXPECTED, _MOST_STRAY, _EARLY = 20, 20, 0.05, 0.2


def end_before_strays(database: Database, staged: str, length: float) -> float | None:
    """The time after which the `staged` events all but stop, unless chance, a fading trend or a precedent explains it.

    Args:
        length: Of a period, in the units of the times.
    """
    # A first event says nothing of how often customers return, and an episode that ends is owed no later ones.
    events = f"""SELECT episode, time, (max(time) OVER () - time) / {length!r} AS age,
        time >= min(time) OVER own + {length!r} / 2 AND NOT bool_or(terminated) OVER own AS again
        FROM {staged} WINDOW own AS (PARTITION BY episode)"""
    slots = database.arrays(
        f"""SELECT max(time) AS time, min(age) AS age, count(DISTINCT episode) AS seen,
            count(DISTINCT episode) FILTER (again) AS again
        FROM ({events}) GROUP BY floor(age * {_SLOTS_IN_PERIOD}) ORDER BY time DESC"""
    )
    at = _last_busy(slots["age"], *(np.append(0, np.cumsum(slots[name])) for name in ("seen", "again")))
    return slots["time"][at].item() if at else None


def _last_busy(age: Floats, later: Integers, later_again: Integers) -> int:
    """Of slots from the latest back, with how many events, and how many repeats, come after each. 0 if none stray."""
    ends = np.flatnonzero(later[:-1] <= _MOST_STRAY * later[-1])
    rates, window = np.zeros(len(ends)), _SHORTEST
    while window <= age[ends[-1]]:
        before = np.diff(later_again[np.searchsorted(age, age[ends] + window * np.arange(4)[:, None])], axis=0)
        expected = before.min(axis=0) * np.minimum(1, before[0] / np.maximum(before[1], 1))
        after = later[ends] - later[np.searchsorted(age, age[ends] - 1.25 * window)]
        sudden = (age[ends] >= window) & (expected >= np.maximum(_FEWEST_EXPECTED, _QUIETER * after))
        lasting = expected / window * age[ends] >= _QUIETER * later[ends]
        rates, window = np.maximum(rates, sudden * lasting * expected / window), 2 * window
    if not rates.any():
        return 0
    quiet_rate = rates.max() / _QUIETER
    end = int(np.argmax(quiet_rate * age[ends] - later[ends]))
    # Weekends and closed seasons have been as quiet for as long. A thin start is no such precedent.
    starts = np.arange(end, len(age) - 1)
    stops = np.maximum(np.searchsorted(age, age[starts] + age[end]), starts + 1)
    as_quiet = later[stops] - later[starts + 1] <= quiet_rate * age[end]
    return 0 if (as_quiet & (later[stops] <= (1 - _EARLY) * later[-1])).any() else end
