"""Solve Aw = b, where A is not symmetric and the features may be dependent, unseen or of any scale."""

import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from tdlab.arrays import Flags, Floats, Matrix, Sparse, as_dense
from tdlab.errors import InputError
from tdlab.solvers.bordered import Bordered, Square, corner
from tdlab.solvers.moments import Moments

_MOST_TO_WHITEN = 4096
MOST_OVERLAPPING = 20_000
_MOST_FOR_DENSE_LU = 1500
_SHIFT = 1e-9
NEGLIGIBLE_RIDGE = 30 * _SHIFT
"""For each row. It settles which of some redundant features gets the weight, and a smaller one would go unseen."""
_TOLERANCE, _TOLERANCE_OF_CORRECTIONS = 1e-8, 1e-4
_CLEARLY_INDEPENDENT = 1e-10


class System:
    """The least-squares problem of some moments, in coordinates where C is the identity.

    Attributes:
        basis: Its columns span the directions that the rows excite; w = basis @ coordinates.
        rank: The number of those directions, or None where there are too many sparse features to find it.
    """

    def __init__(self, moments: Moments) -> None:
        self.moments = moments

    @property
    def basis(self) -> Matrix:
        return self._whitened[0]

    @property
    def rank(self) -> int | None:
        return self._whitened[1]

    @functools.cached_property
    def _whitened(self) -> tuple[Matrix, int | None]:
        return whiten(self.moments.c, principal=False)

    def factors(self, ridge: Floats | float = 0.0) -> "Factors":
        """Of A, with a ridge on its diagonal: one for all features, or one for each."""
        if not np.any(ridge):
            return Factors(self.moments.a, self.basis)
        squares = self.moments.c.diagonal()
        # A ridge of so many rows dwindles in a long log, until nearly collinear features can't be solved for.
        ridge = np.maximum(ridge, NEGLIGIBLE_RIDGE * squares * (np.asarray(ridge) > 0))
        size = squares + ridge
        return Factors(self.moments.a, np.where(size, size, np.inf) ** -0.5, ridge)

    def fixed_point(self, ridge: Floats | float = 0.0) -> Floats:
        """The w with (A + ridge I)w = b. It has no part in directions that the rows never excite."""
        return self.factors(ridge).solve(self.moments.b)

    def projected_bellman_error(self, weights: Floats) -> float:
        """eᵀC⁺e with e = b - Aw, as means over the rows."""
        error = self.basis.T @ (self.moments.b - self.moments.a @ weights)
        return float(error @ error) / self.moments.rows


class Factors:
    """A matrix, factorised once for any number of solves with it and with its transpose.

    Args:
        basis: Its columns span the solutions, and in them the matrix's entries are of order 1. A vector is a diagonal.
        ridge: Added to the diagonal. It needs a basis that is a vector.
    """

    def __init__(self, matrix: Square, basis: Matrix, ridge: Floats | float = 0.0) -> None:
        self._inward: Callable[[Floats], Floats]
        self._outward: Callable[[Floats], Floats]
        scales: Floats
        if isinstance(basis, np.ndarray) and basis.ndim == 1:
            scales = basis
            self._inward = self._outward = lambda vectors: (scales * vectors.T).T
        else:
            matrix, scales = _in_basis(matrix, basis), np.ones(basis.shape[1])
            self._inward, self._outward = basis.T.__matmul__, basis.__matmul__
        size, ridges = len(scales), ridge * scales**2
        shifted = ridges + _SHIFT
        self._product = _product(matrix, scales, ridges)
        self._solve_shifted: Callable[[Floats, bool, float], Floats]
        coupled = isinstance(matrix, Bordered) or matrix.size > size
        if isinstance(matrix, np.ndarray) or (size <= _MOST_FOR_DENSE_LU and coupled):
            scaled = as_dense(matrix) * scales[:, None]
            scaled *= scales
            scaled[np.diag_indices(size)] += shifted
            lu: Any = linalg.lu_factor(scaled, overwrite_a=True)
            self._solve_shifted = lambda b, t, _: linalg.lu_solve(lu, b, 1 if t else 0, check_finite=False)
        else:
            from tdlab.solvers.krylov import Krylov

            def entries() -> Sparse:
                scaling = sparse.diags_array(scales)
                return sparse.csr_array(scaling @ _written_out(matrix) @ scaling + sparse.diags_array(shifted))

            head = slice(len(matrix.corner) if isinstance(matrix, Bordered) else 0)
            block = corner(matrix, head.stop) * scales[head, None] * scales[head] + np.diag(shifted[head])
            self._solve_shifted = Krylov(_product(matrix, scales, shifted), entries, block).solve

    def solve(self, target: Floats) -> Floats:
        """The w with Aw = target."""
        return self._refined(target, transposed=False)

    def adjoint(self, query: Floats) -> Floats:
        """The u with Aᵀu = query: a change in the target moves query·w by u times as much."""
        return self._refined(query, transposed=True)

    def _refined(self, target: Floats, transposed: bool) -> Floats:
        """Each round is an implicit step along TD's own mean dynamics. So a singular system gets the answer that TD
        would reach from zero (a loop with no reward is worth 0), and one with no answer is found out.
        """
        target = self._inward(target)
        if not target.any():
            return np.asarray(self._outward(target))
        solution = self._solve_shifted(target, transposed, _TOLERANCE)
        for _ in range(20):
            correction = self._solve_shifted(
                target - self._product(solution, transposed), transposed, _TOLERANCE_OF_CORRECTIONS
            )
            solution = solution + correction
            if np.abs(correction).max() <= 1e-6 * np.abs(solution).max() < np.inf:
                return np.asarray(self._outward(solution))
        raise InputError(
            "These rows determine no finite values. With a discount of 1, that happens when some states collect "
            "reward and never reach a terminated row. Lower the discount, or mark where episodes terminate."
        )


def require_few_overlapping(count: int) -> None:
    if count > MOST_OVERLAPPING:
        raise InputError(
            f"The rows use {count:,} overlapping features, and least squares is limited to "
            f"{MOST_OVERLAPPING:,}. Use fewer, or TDC, whose cost follows the active features."
        )


def _product(matrix: Square, scales: Floats, diagonal: Floats) -> Callable[[Floats, bool], Floats]:
    """With the matrix or its transpose, scaled on both sides and with a diagonal added. The matrix isn't copied."""
    both = matrix, matrix.T

    def product(vectors: Floats, transposed: bool) -> Floats:
        result: Floats = (both[transposed] @ (scales * vectors.T).T).T
        result *= scales
        result += diagonal * vectors.T
        return result.T

    return product


def _written_out(matrix: Square) -> Matrix:
    return matrix.tocsr() if isinstance(matrix, Bordered) else matrix


def _in_basis(matrix: Square, basis: Matrix) -> Matrix:
    return cast(Matrix, basis.T @ _written_out(matrix) @ basis)


def _unit_scaling(squares: Floats) -> Sparse:
    """A column for each feature that was seen, which scales it to unit length."""
    seen = np.flatnonzero(squares)
    return sparse.csr_array((squares[seen] ** -0.5, (seen, np.arange(len(seen)))), shape=(len(squares), len(seen)))


def whiten(gram: Square, principal: bool = True) -> tuple[Matrix, int | None]:
    """A basis B with BᵀCB = I for the directions in which C isn't zero, and their number.

    If `principal`, they are the principal components, the largest last. Any others are quicker to find.
    """
    scaling = _unit_scaling(gram.diagonal())
    seen = scaling.shape[1]
    if isinstance(gram, Bordered) and seen > _MOST_TO_WHITEN:
        return scaling, None
    correlations = _in_basis(gram, scaling)
    if np.sum(cast(Flags, correlations != 0)) == seen:
        return scaling, seen
    if sparse.issparse(correlations) and seen > _MOST_TO_WHITEN:
        require_few_overlapping(seen)
        return scaling, None
    correlations = as_dense(correlations)
    if not principal:
        root, failed = lapack.dpotrf(correlations)
        if not failed and lapack.dpocon(root, np.abs(correlations).sum(axis=0).max())[0] > _CLEARLY_INDEPENDENT:
            return scaling @ lapack.dtrtri(root)[0], seen
    variances, directions = np.linalg.eigh(correlations)
    kept = variances > max(seen, 100) * np.finfo(float).eps * variances[-1]
    return scaling @ (directions[:, kept] / np.sqrt(variances[kept])), int(kept.sum())
