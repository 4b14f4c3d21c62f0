"""What the logged episodes earned, and what an episode could."""

import math
from collections import Counter
from dataclasses import dataclass

from tdlab.evaluation.result import Interval
from tdlab.fitting.episodes import Running
from tdlab.logs import Log

_NEARLY_ALL = 0.8


@dataclass(frozen=True)
class Returns:
    """Ranges of an episode's return, taking rewards to stay within the logged ones.

    Attributes:
        seen: Of the logged episodes.
        possible: If episodes also last no longer than the logged ones.
        limits: However long they last; may be infinite.
        longest: The most steps in an episode.
        cut_off: Whether any episode is unfinished.
        rare: Whether nearly all episodes earn the least, or nearly all the most, as with clicks or failures.
    """

    seen: Interval
    possible: Interval
    limits: Interval
    longest: int
    cut_off: bool
    rare: bool


def logged_returns(log: Log, discount: float) -> Returns:
    weight, earned, clock = Running(1.0), Running(), Running()
    returns, passing, final = list[float](), [0.0], list[float]()
    longest, cut_off, ties = 1, False, Counter[float]()
    for steps in log.batches():
        gains = weight.before(steps, discount) * steps.reward
        totals = (earned.before(steps, 1.0, gains) + gains)[steps.terminated | steps.truncated]
        parts = (totals, steps.reward[~steps.terminated], steps.reward[steps.terminated])
        for extremes, values in zip((returns, passing, final), parts, strict=True):
            extremes += [float(values.min()), float(values.max())] if len(values) else []
        ties.update({end: int((totals == end).sum()) for end in returns[-2:]})
        longest = max(longest, int(clock.before(steps, 1.0, 1.0).max()) + 1)
        cut_off |= bool(steps.truncated.any())
    # A last reward can be put off or never come; and one that never varies says nothing of what else might.
    if longest > 1 or cut_off or min(final) == max(final):
        final.append(0.0)

    def reach(steps: float) -> Interval:
        low, high = (extreme(final) + (extreme(passing) and extreme(passing) * steps) for extreme in (min, max))
        return low, high

    endless = 1 / (1 - discount) if discount < 1 else math.inf
    horizon = endless if cut_off and discount < 1 else min(endless, longest - (not cut_off))
    seen = min(returns), max(returns)
    rare = max(ties[end] for end in seen) >= _NEARLY_ALL * log.episodes
    return Returns(seen, reach(horizon), reach(endless), longest, cut_off, rare)
