"""How the lanes engine measures errors.

A rule sees only dot products, so it learns the same in any orthonormal basis. In the basis of the error's principal
axes, a measurement costs 2d multiplications in place of d²/2.
"""

from typing import Any

import numpy as np

from tdlab.arrays import Floats, as_dense
from tdlab.compiling import inlined, kernel
from tdlab.engines.simd import load, square_root, store, zeros
from tdlab.errors import InputError
from tdlab.transitions import Transitions

# Turning a row costs 2d² multiplications, which pays only if it is measured about this often.
_RAREST_MEASUREMENTS_TURNED = 8
_COLUMNS_AT_ONCE = 8


class Gauge:
    """A mean squared error of ‖matrix @ w - target‖² + floor, to be measured once in `every` steps.

    Attributes:
        turned: Whether lanes learn in the basis of its principal axes.
        form: If so, rows of (σ, c) for an error of ‖σw - c‖, the last with σ = 0. If not, an upper triangle R for an
            error of ‖R @ (w, -1)‖, with three rows of zeros before its last.
    """

    def __init__(self, matrix: Floats, target: Floats, floor: float, every: int) -> None:
        self.size = size = matrix.shape[1]
        self.turned = every < _RAREST_MEASUREMENTS_TURNED
        padding = np.zeros((size + 1, size + 1))
        padding[-1, -1] = max(floor, 0) ** 0.5
        triangle: Any = np.linalg.qr(np.vstack([np.column_stack([matrix, target]), padding]), mode="r")
        self._triangle = triangle
        self._latest: tuple[Any, ...] = (None,)
        if self.turned:
            left, lengths, self._axes = np.linalg.svd(triangle[:-1, :-1])
            ends = np.append(np.vecdot(left.T, triangle[:-1, -1]), triangle[-1, -1])
            self.form = np.column_stack([np.append(lengths, 0), ends])
            self._basis = np.zeros((size, size + -size % _COLUMNS_AT_ONCE))
            self._basis[:, :size] = self._axes.T
        else:
            self.form = np.ascontiguousarray(np.insert(triangle, [-1] * 3, 0.0, axis=0))

    def features(self, data: Transitions) -> tuple[Floats, ...]:
        """x and x' as lanes take them, perhaps with spare columns. A stock that comes again is not worked on again."""
        latest = self._latest
        if latest[0] is not data:
            if data.features.shape[1] != self.size or data.rewards.ndim != 1:
                raise InputError(f"These rows must have {self.size} features and one reward each.")
            data.require_finite()
            self._latest = latest = data, *(self.turn(as_dense(x)) for x in (data.features, data.next_features))
        return latest[1:]

    def turn(self, vectors: Floats) -> Floats:
        vectors = np.ascontiguousarray(vectors, np.float64)
        if not self.turned:
            return vectors
        product = np.empty((len(vectors), self._basis.shape[1]))
        _multiply(vectors, self._basis, product)
        return product

    def turn_back(self, weights: Floats) -> Floats:
        return np.vecdot(self._axes.T, weights[:, None]) if self.turned else weights

    def root_errors(self, weights: Floats) -> Any:
        """Of each row of weights, in the features' own basis."""
        gaps = np.vecdot(self._triangle[:, :-1], weights[:, None]) - self._triangle[:, -1]
        return np.sqrt(np.vecdot(gaps, gaps))


@kernel
def _multiply(vectors: Floats, basis: Floats, product: Floats) -> None:
    """BLAS would start threads inside a sweep's own, and may round a row according to how many there are."""
    zero = zeros(basis, _COLUMNS_AT_ONCE)
    for row in range(len(vectors)):
        for column in range(0, basis.shape[1], _COLUMNS_AT_ONCE):
            total = zero
            for i in range(len(basis)):
                total = total + vectors[row, i] * load(basis, (i, column), zero)
            store(product, (row, column), total)


@inlined
def root_error(table: Any, form: Any, turned: bool, zero: Any) -> Any:
    """Of a pack of lanes, whose weights are `table[:, 0]`."""
    size = len(table)
    squares = zero + form[-1, -1] ** 2
    if turned:
        for i in range(size):
            gap = form[i, 0] * load(table, (i, 0, 0), zero) - form[i, 1]
            squares = squares + gap * gap
        return square_root(squares)
    # Four rows at a time, so that each load of w serves four sums that don't wait on one another.
    for row in range(0, size, 4):
        by = form[row : row + 4, size]
        a, b, c, d = zero - by[0], zero - by[1], zero - by[2], zero - by[3]
        for column in range(row, size):
            w, by = load(table, (column, 0, 0), zero), form[row : row + 4, column]
            a, b, c, d = a + by[0] * w, b + by[1] * w, c + by[2] * w, d + by[3] * w
        squares = squares + (a * a + b * b) + (c * c + d * d)
    return square_root(squares)
