"""Dense maps, whose features vary smoothly with the inputs."""

import functools
import itertools
import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tdlab import checks
from tdlab.arrays import Floats, Integers
from tdlab.compiling import kernel
from tdlab.errors import InputError
from tdlab.features.base import MOST_DENSE, FeatureMap, counts, room_for
from tdlab.features.ranges import Ranged


@dataclass(frozen=True, eq=False)
class Fourier(Ranged):
    """cos(π c·u) for each vector c of whole numbers up to `order`, with u from 0 to 1 (Sutton & Barto §9.5.2).

    Args:
        order: The highest frequency.
        coupled: Whether a feature may involve several inputs. If not, their number is linear in the inputs.
    """

    name = "fourier"
    order: int = 3
    coupled: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(order=checks.count("order", self.order), coupled=bool(checks.flags("coupled", self.coupled)))

    def width(self, inputs: int) -> int:
        count = (self.order + 1) ** inputs if self.coupled else 1 + self.order * inputs
        return self._within(count, MOST_DENSE, "Lower the order, use fewer columns, or set coupled to false.")

    def _apply(self, rows: Floats) -> Floats:
        features: Floats = room_for(len(rows), self.width(rows.shape[1]))
        angles = np.pi * self._unit(rows)[:, :, None] * np.arange(self.order + 1)
        if self.coupled:
            _grid_products(np.exp(1j * angles), np.full(rows.shape[1], self.order + 1), features)
        else:
            features[:, 0], features[:, 1:] = 1.0, np.cos(angles[:, :, 1:]).reshape(features[:, 1:].shape)
        return features


@dataclass(frozen=True, eq=False)
class Radial(Ranged):
    """A Gaussian bump at each point of an even grid, edges included (Sutton & Barto §9.5.5).

    Args:
        centres: How many there are along all inputs, or each; 2 or more.
        spread: A bump's standard deviation, in units of the distance between centres.
    """

    name = "radial"
    centres: ArrayLike = 5
    spread: float = 0.75

    def __post_init__(self) -> None:
        super().__post_init__()
        counts("centres", self.centres, MOST_DENSE, least=2)
        checks.positive("spread", self.spread)

    def width(self, inputs: int) -> int:
        count = math.prod(self._by_input("centres", inputs).tolist())
        return self._within(count, MOST_DENSE, "Use fewer centres or columns, or hashed tiles.")

    def _apply(self, rows: Floats) -> Floats:
        features: Floats = room_for(len(rows), self.width(rows.shape[1]))
        sides = self._by_input("centres", rows.shape[1])
        gaps = (self._unit(rows) * (sides - 1))[:, :, None] - np.arange(sides.max())
        _grid_products(np.exp(-0.5 * (gaps / self.spread) ** 2), sides, features)
        return features


@dataclass(frozen=True, eq=False)
class Polynomial(FeatureMap):
    """Every product of up to `degree` inputs, from the constant 1 upward (Sutton & Barto §9.5.1)."""

    name = "polynomial"
    degree: int = 2

    def __post_init__(self) -> None:
        counts("degree", checks.count("degree", self.degree), 64)

    def width(self, inputs: int) -> int:
        count = math.comb(inputs + self.degree, self.degree)
        return self._within(count, MOST_DENSE, "Lower the degree, or use fewer columns.")

    def _apply(self, rows: Floats) -> Floats:
        features: Floats = room_for(len(rows), self.width(rows.shape[1]))
        _monomials(rows, _factors(rows.shape[1], self.degree), features)
        if not np.isfinite(features).all():
            raise InputError("The polynomial overflowed. Scale the inputs first, or lower the degree.")
        return features


@functools.lru_cache(16)
def _factors(inputs: int, degree: int) -> Integers:
    """For each monomial after the constant, the earlier one and the input whose product it is."""
    by_degree = (itertools.combinations_with_replacement(range(inputs), each) for each in range(degree + 1))
    places = {term: place for place, term in enumerate(itertools.chain.from_iterable(by_degree))}
    return np.array([(places[term[:-1]], term[-1]) for term in places if term])


@kernel
def _monomials(rows: Floats, factors: Integers, features: Floats) -> None:
    for t in range(len(rows)):
        features[t, 0] = 1.0
        for k in range(len(factors)):
            features[t, k + 1] = features[t, factors[k, 0]] * rows[t, factors[k, 1]]


@kernel
def _grid_products(factors: NDArray[np.complex128], sides: Integers, features: Floats) -> None:
    """The real part of every product of one factor from each input: a multiplication a feature, not a cosine."""
    products = np.empty(features.shape[1], factors.dtype)
    for t in range(len(factors)):
        products[0], filled = 1.0, 1
        for i in range(len(sides) - 1, -1, -1):
            for k in range(sides[i] - 1, -1, -1):
                for j in range(filled):
                    products[k * filled + j] = products[j] * factors[t, i, k]
            filled *= sides[i]
        for j in range(filled):
            features[t, j] = products[j].real
