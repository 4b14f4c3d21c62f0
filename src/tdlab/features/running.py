"""Maps that remember earlier rows. Their arithmetic is for other kernels to call too."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from tdlab import checks
from tdlab.archive import Contents, dense
from tdlab.arrays import Floats, Matrix
from tdlab.compiling import inlined, kernel
from tdlab.errors import InputError
from tdlab.features.base import MOST_DENSE, Batches, FeatureMap, room_for


@inlined
def update_mean(mean: float, total_weight: float, value: float, decay: float) -> tuple[float, float]:
    """A mean whose weights fall by `decay` a row, and their sum. From zeros it has no start-up bias."""
    total_weight = decay * total_weight + 1.0
    return mean + (value - mean) / total_weight, total_weight


@inlined
def update_spread(
    mean: float, variance: float, total_weight: float, value: float, decay: float
) -> tuple[float, float, float]:
    """As `update_mean`, with the variance under the same weights."""
    gap = value - mean
    mean, total_weight = update_mean(mean, total_weight, value, decay)
    kept = 1.0 - 1.0 / total_weight
    return mean, kept * variance + (kept * gap) * (gap / total_weight), total_weight


@inlined
def standardize(value: float, mean: float, variance: float, limit: float) -> float:
    """Standard deviations from the mean, at most `limit`; 0 while there has been no spread."""
    return max(-limit, min(limit, (value - mean) / math.sqrt(variance))) if variance > 0 else 0.0


@dataclass(frozen=True, eq=False)
class _Running(FeatureMap):
    _memory: Floats | None = field(default=None, init=False, repr=False)
    """Indexed first by input."""

    @abstractmethod
    def _blank(self, inputs: int) -> Floats: ...

    @abstractmethod
    def _run(self, rows: Floats, memory: Floats, features: Floats) -> None: ...

    @property
    def remembers(self) -> bool:
        return True

    def width(self, inputs: int) -> int:
        if self._memory is not None and len(self._memory) != inputs:
            raise InputError(f"{self.name} has had {len(self._memory)} inputs, but these rows have {inputs}.")
        return inputs

    def _apply(self, rows: Floats) -> Floats:
        memory = self._blank(rows.shape[1]) if self._memory is None else self._memory.copy()
        features: Floats = room_for(len(rows), self.width(rows.shape[1]))
        self._run(rows, memory, features)
        if not np.isfinite(memory).all():
            raise InputError(f"The inputs are so large that {self.name} overflowed. Scale them down.")
        self._set(_memory=memory)
        return features

    def to_archive(self) -> Contents:
        return super().to_archive()[0], {} if self._memory is None else {"memory": self._memory}

    @classmethod
    def _restore(cls, description: Mapping[str, Any], arrays: Mapping[str, Matrix]) -> Self:
        restored = super()._restore(description, arrays)
        if "memory" in arrays:
            memory = dense(arrays, "memory")
            if memory.shape != restored._blank(len(memory)).shape:
                raise ValueError("the memory of a feature map doesn't match its settings")
            restored._set(_memory=memory.astype(np.float64))
        return restored


@dataclass(frozen=True, eq=False)
class Traces(_Running):
    """Each input's moving average over each horizon h, with weights that fall by 1 - 1/h a row.

    Args:
        horizons: In rows, 1 or more. At 1 the average is the input itself.
    """

    name = "traces"
    horizons: ArrayLike = (1, 4, 16, 64)

    def __post_init__(self) -> None:
        horizons = checks.bounded_array("horizons", self.horizons, 1).ravel()
        checks.count("The number of horizons", len(horizons))
        self._set(horizons=tuple(horizons.tolist()))

    def width(self, inputs: int) -> int:
        return self._within(super().width(inputs) * np.size(self.horizons), MOST_DENSE, "Use fewer horizons.")

    def reset(self) -> None:
        self._set(_memory=None)

    def _blank(self, inputs: int) -> Floats:
        return np.zeros((inputs, np.size(self.horizons), 2))

    def _run(self, rows: Floats, memory: Floats, features: Floats) -> None:
        _average(rows, 1 - 1 / np.asarray(self.horizons, float), memory, features)


@dataclass(frozen=True, eq=False)
class Scale(_Running):
    """Each input in standard deviations from its mean, over the rows up to and including its own.

    Args:
        horizon: Old rows lose weight by 1 - 1/horizon a row. Left out, all count alike.
        limit: The features stay within plus or minus this.
        frozen: Keep the statistics as they are. `fit` returns such a map.
    """

    name = "scale"
    horizon: float | None = None
    limit: float = 10.0
    frozen: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        checks.positive("limit", self.limit)
        if self.horizon is not None:
            checks.number("horizon", self.horizon, 2)

    @property
    def remembers(self) -> bool:
        return not self.frozen

    def fit_batches(self, batches: Batches) -> Self:
        if self.frozen and self._memory is not None:
            return self
        learning, fitted = Scale(), replace(self, frozen=True)
        for rows in batches():
            learning(rows)
        fitted._set(_memory=learning._memory)
        return fitted

    def _blank(self, inputs: int) -> Floats:
        return np.zeros((inputs, 3))

    def _run(self, rows: Floats, memory: Floats, features: Floats) -> None:
        if self.frozen and self._memory is None:
            raise InputError("A frozen scale has no statistics yet. Make one with Scale().fit(rows).")
        decay = 1.0 if self.horizon is None else 1 - 1 / self.horizon
        _scale(rows, decay, float(self.limit), bool(self.frozen), memory, features)


@kernel
def _average(rows: Floats, decays: Floats, memory: Floats, features: Floats) -> None:
    for t in range(len(rows)):
        for i in range(rows.shape[1]):
            for k in range(len(decays)):
                memory[i, k, 0], memory[i, k, 1] = update_mean(memory[i, k, 0], memory[i, k, 1], rows[t, i], decays[k])
                features[t, i * len(decays) + k] = memory[i, k, 0]


@kernel
def _scale(rows: Floats, decay: float, limit: float, frozen: bool, memory: Floats, features: Floats) -> None:
    for t in range(len(rows)):
        for i in range(rows.shape[1]):
            if not frozen:
                mean, variance, weight = memory[i, 0], memory[i, 1], memory[i, 2]
                memory[i, 0], memory[i, 1], memory[i, 2] = update_spread(mean, variance, weight, rows[t, i], decay)
            features[t, i] = standardize(rows[t, i], memory[i, 0], memory[i, 1], limit)
