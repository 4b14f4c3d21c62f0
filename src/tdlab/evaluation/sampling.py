"""Sampling error, from each independent unit's influence on an estimate."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from tdlab.arrays import Flags, Floats, Integers, sums_by
from tdlab.evaluation.result import Interval
from tdlab.logs import Log, Steps

# Beyond this many, units are dealt into groups. Groups are independent too, and memory stays flat.
_MOST_UNITS = 8192
_FEWEST_BLOCKS, _MOST_BLOCKS, _HORIZONS_PER_BLOCK = 10, 200, 5


class Units:
    """The parts of a log that count as independent: clusters, episodes, or blocks of a few long episodes."""

    def __init__(self, log: Log, discount: float) -> None:
        self.log = log
        blocks = int(log.transitions * (1 - discount) / _HORIZONS_PER_BLOCK)
        if log.clusters:
            self.kind, self.count = "cluster", min(log.clusters, _MOST_UNITS)
        elif log.episodes < _FEWEST_BLOCKS <= blocks:
            self.kind, self.count = "block", min(blocks, _MOST_BLOCKS)
        else:
            self.kind, self.count = "episode", min(log.episodes, _MOST_UNITS)

    def batches(self) -> Iterator[tuple[Steps, Integers]]:
        """Each batch of steps, and the unit of each step."""
        seen = 0
        for steps in self.log.batches():
            if self.kind == "block":
                yield steps, np.arange(seen, seen + len(steps)) * self.count // self.log.transitions
            else:
                yield steps, (steps.episode if steps.cluster is None else steps.cluster) % self.count
            seen += len(steps)


class Totals(dict[str, Floats]):
    """Sums by unit, under any names."""

    def __init__(self, units: Units) -> None:
        self._units = units

    def __missing__(self, name: str) -> Floats:
        return np.zeros(self._units.count)

    def add(self, unit: Integers, **terms: Floats | Flags) -> None:
        for name, term in terms.items():
            self[name] = self[name] + sums_by(unit, term, self._units.count)

    def mean(self, name: str, per: str = "episodes") -> "Sampled":
        """One sum over another."""
        value = float(self[name].sum() / self[per].sum())
        influence = (self[name] - value * self[per]) / self[per].sum()
        # A few long episodes say nothing of how starts vary, so their starts are taken as given.
        return Sampled(value, influence * (per != "episodes" or self._units.kind != "block"))


@dataclass(frozen=True)
class Sampled:
    """An estimate, and what is uncertain about it.

    Attributes:
        influence: How much each unit moves the estimate.
        hidden_variance: Noise that fitting has taken out of the residuals.
        below, above: Allowances for bias, on each side.
    """

    value: float
    influence: Floats
    hidden_variance: float = 0.0
    below: float = 0.0
    above: float = 0.0

    def __sub__(self, other: Self) -> "Sampled":
        return Sampled(
            self.value - other.value,
            self.influence - other.influence,
            self.hidden_variance + other.hidden_variance,
            self.below + other.above,
            self.above + other.below,
        )

    def widened(self, below: float, above: float) -> Self:
        return replace(self, below=self.below + below, above=self.above + above)

    @property
    def error(self) -> float:
        """The standard error."""
        count = len(self.influence)
        return float(np.sqrt(self.influence.var() * count**2 / max(count - 1, 1) + self.hidden_variance))

    def interval(self) -> Interval | None:
        """A 95% t interval, stretched toward the side of any skew by its Cornish-Fisher term, plus the allowances."""
        if len(self.influence) < 2 or not np.isfinite(error := self.error):
            return None
        reach = float(special.stdtrit(len(self.influence) - 1, 0.975)) * error
        skew = 1.45 * error * float(np.sum(((self.influence - self.influence.mean()) / error) ** 3)) if error else 0.0
        return self.value - reach + min(skew, 0) - self.below, self.value + reach + max(skew, 0) + self.above
