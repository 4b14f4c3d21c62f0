"""Maps that need to know the range of each input."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from tdlab import checks
from tdlab.arrays import Floats
from tdlab.errors import InputError
from tdlab.features.base import Batches, FeatureMap

# Environments write "unbounded" as the largest float32, which would put every real input in one tile.
_LARGEST_BOUND = 1e30


@dataclass(frozen=True, eq=False)
class Ranged(FeatureMap):
    """A map over a box. An input beyond it counts as the nearest edge.

    Args:
        low: The least value of all inputs, or of each. Left out, `fit` finds it.
        high: Likewise the greatest.
        out_of_range: How many rows so far had an input beyond the box.
    """

    low: ArrayLike | None = field(default=None, kw_only=True)
    high: ArrayLike | None = field(default=None, kw_only=True)
    out_of_range: int = field(default=0, init=False, repr=False)

    def __post_init__(self) -> None:
        for name in ("low", "high"):
            if (given := getattr(self, name)) is not None:
                self._set(**{name: checks.bounded_array(name, given, -_LARGEST_BOUND, _LARGEST_BOUND).tolist()})
        if self.low is not None and self.high is not None:
            low, high = self._box(max(np.size(self.low), np.size(self.high)))
            if (low >= high).any():
                raise InputError(f"{self.name} needs low below high, but they are {self.low} and {self.high}.")

    def fit_batches(self, batches: Batches) -> Self:
        extremes = np.array([(rows.min(axis=0), rows.max(axis=0)) for rows in batches()])
        least, most = extremes[:, 0].min(axis=0), extremes[:, 1].max(axis=0)
        low = least if self.low is None else self._by_input("low", len(least))
        high = np.where(most == low, low + np.maximum(1, np.abs(low)), most) if self.high is None else self.high
        return replace(self, low=low, high=high)

    def _box(self, inputs: int) -> tuple[Any, Any]:
        if self.low is None or self.high is None:
            raise InputError(f"{self.name} needs each input's range. Give low and high, or use map.fit(rows).")
        return self._by_input("low", inputs), self._by_input("high", inputs)

    def _unit(self, rows: Floats) -> Floats:
        """The rows in a box from 0 to 1."""
        low, high = self._box(rows.shape[1])
        inside: Floats = rows.clip(low, high)
        self._count_outside(np.count_nonzero((inside != rows).any(axis=1)))
        return (inside - low) / (high - low)  # type: ignore[no-any-return]

    def _count_outside(self, rows: Any) -> None:
        self._set(out_of_range=self.out_of_range + int(rows))
