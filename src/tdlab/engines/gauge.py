"""How the lanes engine measures errors.

A rule sees only dot products, so it learns the same in any orthonormal basis. In the basis of the error's principal
axes, a measurement costs 2d multiplications in place of d²/2.
"""

from typing import Any

import numpy as np

from tdlab.arrays import Floats, as_dense
from tdlab.compiling import inlined, kernel
from tdlab.engines.simd import load, store, zeros
from tdlab.errors import InputError
from tdlab.transitions import Transitions

# Turning a row costs 2d² multiplications, which pays only if the error is measured about this often.
_RAREST_MEASUREMENTS_TURNED = 4
_COLUMNS_AT_ONCE = 8


class Gauge:
    """A mean squared error of ‖matrix @ w - target‖² + floor, to be measured once in `every` steps.

    Attributes:
        turned: Whether lanes learn in the basis of its principal axes.
        form: If so, a row (σ, c) for each axis, for a squared error of ‖σw - c‖² + floor. If not, an upper triangle R
            for ‖R @ (w, -1)‖² + floor, and then three rows of zeros.
        floor: The least squared error of any weights, or less.
    """

    def __init__(self, matrix: Floats, target: Floats, floor: float, every: int) -> None:
        self.size = size = matrix.shape[1]
        self.turned = every <= _RAREST_MEASUREMENTS_TURNED
        whole: Any = np.linalg.qr(np.pad(np.column_stack([matrix, target]), ((0, size + 1), (0, 0))), mode="r")
        self._triangle = triangle = np.ascontiguousarray(whole[:-1])
        self.floor = float(max(floor, 0) + whole[-1, -1] ** 2)
        self._latest: tuple[Any, ...] = (None,)
        if self.turned:
            left, lengths, self._axes = np.linalg.svd(triangle[:, :-1])
            self.form = np.column_stack([lengths, np.vecdot(left.T, triangle[:, -1])])
            self._basis = np.zeros((size, size + -size % _COLUMNS_AT_ONCE))
            self._basis[:, :size] = self._axes.T
        else:
            self.form = np.pad(triangle, ((0, 3), (0, 0)))

    def features(self, data: Transitions) -> tuple[Floats, ...]:
        """x, x' and γ'x' - x as lanes take them, perhaps with spare columns. Those of the latest rows are kept."""
        latest = self._latest
        if latest[0] is not data:
            if data.features.shape[1] != self.size or data.rewards.ndim != 1:
                raise InputError(f"These rows must have {self.size} features and one reward each.")
            data.require_finite()
            x, next_x = (self.turn(as_dense(each)) for each in (data.features, data.next_features))
            self._latest = latest = data, x, next_x, data.continuation[:, None] * next_x - x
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
        return np.sqrt(np.vecdot(gaps, gaps) + self.floor)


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
def plus_axis(squares: Any, form: Any, axis: int, w: Any) -> Any:
    """Add one principal axis's part of the squared error."""
    gap = form[axis, 0] * w - form[axis, 1]
    return squares + gap * gap


@inlined
def unturned_squares(table: Any, form: Any, zero: Any) -> Any:
    """The squared error above the floor, of a pack of lanes whose weights are `table[:, 0]`.

    Four rows go at a time, so that each load of w serves four sums that don't wait on one another.
    """
    squares, size = zero, len(table)
    for row in range(0, size, 4):
        a, b = zero - form[row, size], zero - form[row + 1, size]
        c, d = zero - form[row + 2, size], zero - form[row + 3, size]
        for column in range(row, size):
            w = load(table, (column, 0, 0), zero)
            a, b = a + form[row, column] * w, b + form[row + 1, column] * w
            c, d = c + form[row + 2, column] * w, d + form[row + 3, column] * w
        squares = squares + (a * a + b * b) + (c * c + d * d)
    return squares
