"""How the lanes engine measures errors, and the basis in which it learns.

A rule sees only dot products, so it learns the same in any orthonormal basis. In the basis of the error's principal
axes, a measurement costs 2d multiplications in place of d²/2.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from tdlab.arrays import Floats, as_dense
from tdlab.compiling import inlined, read_only, variant
from tdlab.engines.simd import load, load_first, store, zeros
from tdlab.errors import InputError
from tdlab.indexed import IndexedBatch

# Rotating a row costs 2d² multiplications, which pays only if the error is measured about this often.
_RAREST_MEASUREMENTS_ROTATED = 4
_MOST_ROUNDING_GROWTH = 1e3
_COLUMNS_AT_ONCE = 8
_latest = threading.local()
"""A thread keeps the vectors of one table, so memory doesn't grow with the tasks of a sweep."""


class QuadraticError:
    """A mean squared error of ‖matrix @ w - target‖² + floor, in the features' own basis.

    Attributes:
        form: An upper triangle R, for a squared error of ‖R @ (w, -1)‖² + `floor`; and then three rows of zeros.
    """

    rotated = False

    def __init__(self, matrix: Floats, target: Floats, floor: float) -> None:
        self.size = size = matrix.shape[1]
        whole: Any = np.linalg.qr(np.pad(np.column_stack([matrix, target]), ((0, size + 1), (0, 0))), mode="r")
        self._matrix, self._target = np.ascontiguousarray(whole[:-1, :-1]), whole[:-1, -1]
        self.form, self.floor = np.pad(whole[:-1], ((0, 3), (0, 0))), float(max(floor, 0) + whole[-1, -1] ** 2)
        self._basis = np.zeros((0, size + -size % _COLUMNS_AT_ONCE))

    def suited_to(self, every: int, starts: Floats) -> "QuadraticError":
        """The same error, rotated if that is quicker and as accurate.

        Rotating mixes the features. That would round away the small ones, where they start with large weights.
        """
        if every > _RAREST_MEASUREMENTS_ROTATED:
            return self
        if not starts.any():
            return self._rotated
        scales, sizes = np.abs(self._matrix).max(axis=0), np.abs(starts)
        mixed, apart = sizes.max(axis=1) / _MOST_ROUNDING_GROWTH, np.vecdot(sizes, scales / (scales.max() or 1))
        return self._rotated if (mixed <= apart).all() else self

    def vectors(self, batch: IndexedBatch) -> Floats:
        """The x, x' and γ'x' - x of each row of the table, as lanes take them, with spare columns."""
        data, (quadratic, table, vectors) = batch.table, getattr(_latest, "kept", (None, None, np.empty(0)))
        if quadratic is not self or table is not data:
            if data.features.shape[1] != self.size or data.rewards.ndim != 1:
                raise InputError(f"These rows must have {self.size} features and one reward each.")
            pair = (np.ascontiguousarray(as_dense(x), np.float64) for x in (data.features, data.next_features))
            vectors = np.empty((len(data), 3, self._basis.shape[1]))
            _kernel()(*pair, data.continuation, self._basis, vectors)
            if batch.order is not None:
                _latest.kept = self, data, vectors
        return vectors

    def rotate(self, weights: Floats) -> Floats:
        return weights

    def rotate_back(self, weights: Floats) -> Floats:
        return weights

    def root_errors(self, weights: Floats) -> Any:
        """Of each row of weights, in the features' own basis."""
        gaps = np.vecdot(self._matrix, weights[:, None]) - self._target
        return np.sqrt(np.vecdot(gaps, gaps) + self.floor)

    @functools.cached_property
    def _rotated(self) -> "QuadraticError":
        return _RotatedError(self._matrix, self._target, self.floor)


class _RotatedError(QuadraticError):
    """In the basis of the principal axes. `form` has a row (σ, c) for each, for ‖σw - c‖² + `floor`."""

    rotated = True

    def __init__(self, matrix: Floats, target: Floats, floor: float) -> None:
        super().__init__(matrix, target, floor)
        left, lengths, self._axes = np.linalg.svd(self._matrix)
        self.form = np.column_stack([lengths, np.vecdot(left.T, self._target)])
        self._basis = np.zeros((self.size, self._basis.shape[1]))
        self._basis[:, : self.size] = self._axes.T

    def rotate(self, weights: Floats) -> Any:
        return np.vecdot(self._axes, weights[:, None])

    def rotate_back(self, weights: Floats) -> Any:
        return np.vecdot(self._axes.T, weights[:, None])


@functools.cache
def _kernel() -> Callable[..., None]:
    """BLAS would start threads inside a sweep's own, and may round a row according to how many there are."""

    def prepare(features: Floats, next_features: Floats, discounts: Floats, basis: Floats, vectors: Floats) -> None:
        zero, size = zeros(basis, _COLUMNS_AT_ONCE), features.shape[1]
        for row in range(len(features)):
            for column in range(0, size, _COLUMNS_AT_ONCE):
                x = next_x = zero
                if not len(basis):  # There is no rotation.
                    x = load_first(features, (row, column), zero, size - column)
                    next_x = load_first(next_features, (row, column), zero, size - column)
                for i in range(len(basis)):
                    axes = load(basis, (i, column), zero)
                    x, next_x = x + features[row, i] * axes, next_x + next_features[row, i] * axes
                store(vectors, (row, 0, column), x)
                store(vectors, (row, 1, column), next_x)
                store(vectors, (row, 2, column), discounts[row] * next_x - x)

    matrix = read_only(np.float64, 2, "C")
    return variant(prepare, (matrix, matrix, read_only(np.float64), matrix, numba.float64[:, :, ::1]), "quadratic")


@inlined
def plus_axis(squares: Any, form: Floats, axis: int, w: Any) -> Any:
    """Add one principal axis's part of the squared error."""
    gap = form[axis, 0] * w - form[axis, 1]
    return squares + gap * gap


@inlined
def unrotated_squares(table: Floats, form: Floats, zero: Any) -> Any:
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
