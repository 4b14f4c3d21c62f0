"""What an episode's earlier events say of it, as numbers in which its value is nearly linear.

None grows with age, so they also serve for episodes older than any that was learnt from. They were chosen on the
tuning seeds of benchmarks/lifetime.py.
"""

from collections.abc import Sequence

import numpy as np

from tdlab.arrays import Floats, Integers
from tdlab.solvers.traces import accumulate

# The shapes of gamma priors: on an episode's rate of events, and on its rate of leaving.
_EVENTS, _LEAVING = 0.5, 0.7


def half_lives(longest: int) -> tuple[int, ...]:
    """In periods, for a record of this many."""
    return tuple(4**power for power in range(9) if 4**power <= max(longest, 4))[-4:]


def prior_periods(active: int, periods: int) -> float:
    """How many the priors count for, so that with no history an episode has events as often as the others do."""
    return _EVENTS * (periods + 1) / (active + 1)


def history(age: Integers, counts: Floats, rewards: Floats, lives: Sequence[int], prior: float) -> dict[str, Floats]:
    """Of each period, from those before it. `age` counts each episode's periods from 0, and the first has an event."""
    begun = age > 0
    count, reward = np.roll([counts, rewards], 1, axis=1) * begun
    events, total = accumulate(1.0 * begun, np.column_stack([count, reward])).T
    quiet = np.arange(len(age)) - np.maximum.accumulate(np.arange(len(age)) * ((count > 0) | ~begun))
    shape, exposure = np.maximum(events - 1, 0) + _EVENTS, age + prior
    rate = begun * shape / exposure
    # Pareto/NBD's odds that the silence since the last event means that the episode is over.
    surprise = np.minimum((shape + _LEAVING) * np.log(exposure / (exposure - quiet)), 50)
    live = rate / (1 + _LEAVING / (shape + _LEAVING) * np.expm1(surprise))
    found = {"begun": 1.0 * begun, "just seen": 1.0 * (count > 0), "rate": rate, "live rate": live}
    found |= {f"{name} / events": found[name] / (events + 1) for name in ("rate", "live rate")}
    found |= {f"recency {life}": begun * np.exp2(-quiet / life) for life in lives}
    mean = total / np.maximum(events, 1)
    found |= {f"{name} * mean reward": each * mean for name, each in found.items()}
    # The first period has an event by definition, so it says nothing of the rate.
    later = np.column_stack([(count > 0) & (age > 1), reward * (age > 1), begun])
    for life in lives:
        active, earned, span = accumulate(0.5 ** (1 / life) * begun, later).T
        found |= {f"activity {life}": active / (span + 1), f"reward {life}": earned / (span + 1)}
    return found


def interest(age: Integers, rewards: Floats, usual: float, prior: float) -> Floats:
    """A weight for each period that falls as its reward is likely to vary more, so that a few episodes don't decide."""
    earlier = accumulate(1.0 * (age > 0), np.roll(np.abs(rewards), 1) * (age > 0))
    return np.asarray(2 / (1 + earlier / (age + prior / 2) / (usual or 1)))
