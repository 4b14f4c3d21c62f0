"""An estimate with its influence function. Differences and simultaneous intervals are then arithmetic."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from tdlab.arrays import Floats
from tdlab.fitting.folds import Folds, Part
from tdlab.fitting.survey import Interval

LEVEL = 0.05
_DRAWS = 20_000


@dataclass(frozen=True)
class Statistic:
    """A value, and how much each cluster moves it."""

    value: float
    influence: Floats

    def __add__(self, other: Self) -> "Statistic":
        return Statistic(self.value + other.value, self.influence + other.influence)

    def __sub__(self, other: Self) -> "Statistic":
        return Statistic(self.value - other.value, self.influence - other.influence)

    @property
    def error(self) -> float:
        """The standard error."""
        count = len(self.influence)
        return float(np.sqrt(self.influence.var() * count**2 / max(count - 1, 1)))

    def interval(self, level: float = LEVEL) -> Interval | None:
        """A t interval that misses with this chance, stretched toward any skew by its Cornish-Fisher term."""
        if len(self.influence) < 2 or not np.isfinite(error := self.error):
            return None
        reach = float(special.stdtrit(len(self.influence) - 1, 1 - level / 2)) * error
        skew = float(np.sum(((self.influence - self.influence.mean()) / error) ** 3)) if error else 0.0
        stretch = (2 * float(special.ndtri(level / 2)) ** 2 + 1) / 6 * skew * error
        return self.value - reach + min(stretch, 0), self.value + reach + max(stretch, 0)


def by_cluster(folds: Folds, part: Part, terms: Floats, starts: Floats | float = 0.0) -> Floats:
    """The sums of each step's term and, in the steps that count as first, of `starts`."""
    starts = starts * folds.starts(part)
    if folds.starts_are_given:
        return folds.by_cluster(part, terms) + float(np.sum(starts)) / folds.clusters
    return folds.by_cluster(part, terms + starts)


def ratio(sums: Floats, per: Floats) -> Statistic:
    """One sum over another, from each cluster's part of both."""
    value = float(sums.sum() / per.sum())
    return Statistic(value, (sums - value * per) / per.sum())


def midway(first: Statistic, second: Statistic) -> Statistic:
    return Statistic((first.value + second.value) / 2, (first.influence + second.influence) / 2)


def width(statistics: Iterable[Statistic]) -> float:
    """Of the span of their intervals."""
    return float(np.ptp([each.interval() or (0, 0) for each in statistics]))


def simultaneous_level(statistics: Sequence[Statistic]) -> float:
    """The chance of a miss to allow each interval, so that all hold at once 95% of the time (the max-t method)."""
    varying = [each.influence for each in statistics if 0 < each.error < np.inf]
    if len(varying) < 2:
        return LEVEL
    draws = np.random.default_rng(0).multivariate_normal(np.zeros(len(varying)), np.corrcoef(varying), _DRAWS)
    return min(LEVEL, 2 * float(special.ndtr(-np.quantile(np.abs(draws).max(axis=1), 1 - LEVEL))))
