"""What an episode's earlier events say of it, as numbers that its value is nearly linear in."""

import numpy as np

from tdlab.arrays import Floats, Integers
from tdlab.solvers.traces import accumulate


def half_lives(longest: int) -> tuple[int, ...]:
    """In periods, for a record of this many."""
    return tuple(4**power for power in range(9) if 4**power <= max(longest, 4))[-4:]


def history(age: Integers, counts: Floats, rewards: Floats, lives: tuple[int, ...]) -> dict[str, Floats]:
    """Of each period, from those before it. `age` counts each episode's periods from 0, and the first has an event."""
    begun, place = age > 0, np.arange(len(age))
    active = counts > 0
    earlier = np.roll(np.stack([active & begun, rewards * begun, counts, rewards]), 1, axis=1) * begun
    repeats, repeated, events, total = accumulate(1.0 * begun, earlier.T).T
    quiet = (place - 1 - np.maximum.accumulate(np.where(np.roll(active, 1), place - 1, -1))) * begun
    mean = total / (repeats + 1)
    pace = (repeats + 0.5) / (age - quiet + 1)
    live = np.exp(-quiet * pace / 2) * begun
    rate = repeats / (age + 4)
    found = {"new": 1.0 * ~begun, "mean": mean, "live": live, "live mean": live * mean}
    found |= {"rate": rate, "rate mean": rate * mean, "live rate": live * rate, "live rate mean": live * rate * mean}
    for life in lives:
        decay = 0.5 ** (1 / life)
        fade = decay**quiet * begun
        count, reward, span = accumulate(decay * begun, np.column_stack([earlier[0], earlier[1], begun])).T
        found |= {f"recency {life}": fade, f"recency mean {life}": fade * mean}
        found |= {f"events {life}": count / (span + 1), f"reward {life}": reward / (span + 1)}
    return found
