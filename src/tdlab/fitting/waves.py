"""Random Fourier features. Beside trees, which are steps, they give what is smooth in the columns that matter."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tdlab.archive import shaped
from tdlab.arrays import Floats
from tdlab.fitting.blocks import Block, Numbers
from tdlab.fitting.encoder import Encoder
from tdlab.fitting.folds import Part
from tdlab.fitting.trees import Trees

_WAVES, _FREQUENCY = 96, 1.5
"""The frequency is in radians a standard deviation, over all the columns."""


@dataclass(frozen=True, eq=False)
class Waves(Numbers):
    """Cosines of random mixtures of the centred numbers. The last row of `frequencies` has their phases."""

    frequencies: Floats

    def __call__(self, inputs: Floats) -> Floats:
        angles: Floats = super().__call__(inputs) @ self.frequencies[:-1] + self.frequencies[-1]
        return np.cos(angles, out=angles)

    def encode(self, part: Part) -> Floats:
        return part.memo(self._encode)

    def _encode(self, part: Part) -> Floats:
        return self(part.states)

    @property
    def penalty(self) -> Floats:
        return np.ones(self.frequencies.shape[1])

    @classmethod
    def from_archive(cls, description: Mapping[str, Any], arrays: Mapping[str, Any]) -> Self:
        numbers = vars(Numbers.from_archive(description, arrays))
        shape = len(arrays["positions"]) + 1, arrays["frequencies"].shape[-1]
        return cls(**numbers, frequencies=shaped(arrays, "frequencies", *shape))


def waves(columns: Encoder, trees: Sequence[Trees | None]) -> Block | None:
    """On the numbers among these columns, each the faster the more that the trees gain by it."""
    numbers = next((block for block in columns.blocks if isinstance(block, Numbers)), None)
    if numbers is None or not any(trees):
        return None
    gains = np.zeros(len(numbers.positions))
    for each in filter(None, trees):
        own = np.sum([booster.feature_importance("gain") for booster in each.boosters], axis=0)
        gains += own[np.searchsorted(each.positions, numbers.positions)] / (own.sum() or 1)
    rng, shares = np.random.default_rng(0), np.sqrt(gains) / (np.sqrt(gains).sum() or 1)
    speeds = _FREQUENCY * np.sqrt(shares / numbers.penalty)[:, None] * rng.normal(size=(len(gains), _WAVES))
    return Waves(**dataclasses.asdict(numbers), frequencies=np.vstack([speeds, rng.uniform(0, 2 * np.pi, _WAVES)]))
