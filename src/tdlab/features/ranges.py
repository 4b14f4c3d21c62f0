"""Maps that need to know the range of each input."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tdlab import checks
from tdlab.arrays import Floats
from tdlab.compiling import kernel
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
    _boxes: dict[int, tuple[Floats, Floats]] = field(default_factory=dict, init=False, repr=False)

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

    def _box(self, inputs: int) -> tuple[Floats, Floats]:
        if self.low is None or self.high is None:
            raise InputError(f"{self.name} needs each input's range. Give low and high, or use map.fit(rows).")
        return self._by_input("low", inputs), self._by_input("high", inputs)

    def _unit(self, rows: Floats) -> Floats:
        """The rows in a box from 0 to 1."""
        if (inputs := rows.shape[1]) not in self._boxes:
            self._boxes[inputs] = self._box(inputs)
        unit = np.empty(rows.shape)
        self._count_outside(_to_unit(rows, *self._boxes[inputs], unit))
        return unit

    def _count_outside(self, rows: int) -> None:
        self._set(out_of_range=self.out_of_range + rows)


@kernel
def _to_unit(rows: Floats, low: Floats, high: Floats, unit: Floats) -> int:
    """Gives the number of rows that were out of range."""
    outside = 0
    for t in range(len(rows)):
        is_clipped = False
        for i in range(len(low)):
            inside = min(max(rows[t, i], low[i]), high[i])
            is_clipped |= inside != rows[t, i]
            unit[t, i] = (inside - low[i]) / (high[i] - low[i])
        outside += is_clipped
    return outside
