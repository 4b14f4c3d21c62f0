"""Solve Aw = b, where A is not symmetric and the features may be dependent, unseen or of any scale."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from tdlab.arrays import Floats, Matrix, as_dense
from tdlab.errors import InputError
from tdlab.solvers.moments import Moments

_MOST_TO_WHITEN = 4096
_MOST_OVERLAPPING = 20_000
_MOST_FOR_DENSE_LU = 1500
_SHIFT = 1e-9
NEGLIGIBLE_RIDGE = 30 * _SHIFT
"""For each row. It settles which of some redundant features gets the weight, and a smaller one would go unseen."""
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
        a: Any = self.moments.a
        if not np.any(ridge):
            return Factors(a, self.basis)
        ridges = np.full(a.shape[0], ridge, float)
        diagonal = np.diag(ridges) if isinstance(a, np.ndarray) else sparse.diags_array(ridges)
        return Factors(a + diagonal, (np.where(size := self.moments.c.diagonal() + ridges, size, np.inf)) ** -0.5)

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
    """

    def __init__(self, matrix: Any, basis: Any) -> None:
        self._inward: Callable[[Any], Any]
        self._outward: Callable[[Any], Any]
        if basis.ndim == 1:
            scaled = _scaled(matrix, basis)
            self._inward = self._outward = lambda vectors: (basis * vectors.T).T
        else:
            scaled = basis.T @ matrix @ basis
            self._inward, self._outward = basis.T.__matmul__, basis.__matmul__
        size = scaled.shape[0]
        self._dense: Any = None
        self._sparse: Any = None
        if isinstance(scaled, np.ndarray) or (size <= _MOST_FOR_DENSE_LU and scaled.nnz > size):
            self._matrix: Any = scaled if isinstance(scaled, np.ndarray) else scaled.tocsr()
            self._dense = linalg.lu_factor(as_dense(scaled) + _SHIFT * np.eye(size), overwrite_a=True)
        else:
            self._matrix = scaled.tocsr()
            self._shifted = self._matrix + _SHIFT * sparse.eye_array(size)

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
        matrix, target = self._matrix.T if transposed else self._matrix, self._inward(target)
        if not target.any():
            return np.asarray(self._outward(target))
        solution = self._solve_shifted(target, transposed)
        for _ in range(20):
            correction = self._solve_shifted(target - matrix @ solution, transposed)
            solution = solution + correction
            if np.abs(correction).max() <= 1e-6 * np.abs(solution).max() < np.inf:
                return np.asarray(self._outward(solution))
        raise InputError(
            "These rows determine no finite values. With a discount of 1, that happens when some states collect "
            "reward and never reach a terminated row. Lower the discount, or mark where episodes terminate."
        )

    def _solve_shifted(self, target: Floats, transposed: bool) -> Any:
        if self._dense is not None:
            return linalg.lu_solve(self._dense, target, trans=1 if transposed else 0, check_finite=False)
        if target.ndim == 2:
            return np.column_stack([self._solve_shifted(column, transposed) for column in target.T])
        from scipy.sparse.linalg import gmres, splu

        # States that mix quickly fill LU in but suit GMRES; long chains are the other way round.
        if self._sparse is None:
            matrix = self._shifted.T if transposed else self._shifted
            solution, failed = gmres(matrix, target, rtol=1e-10, restart=40, maxiter=10)
            if not failed:
                return solution
            self._sparse = splu(self._shifted.tocsc())
        return self._sparse.solve(target, "T" if transposed else "N")


def require_few_overlapping(count: int) -> None:
    if count > _MOST_OVERLAPPING:
        raise InputError(
            f"The rows use {count:,} overlapping features, and least squares is limited to "
            f"{_MOST_OVERLAPPING:,}. Use fewer, or TDC, whose cost follows the active features."
        )


def _scaled(matrix: Any, factors: Floats) -> Any:
    """With each row and each column times its factor."""
    if isinstance(matrix, np.ndarray):
        return matrix * factors[:, None] * factors
    rows = matrix.tocsr()
    entries = rows.data * np.repeat(factors, np.diff(rows.indptr)) * factors[rows.indices]
    return sparse.csr_array((entries, rows.indices, rows.indptr), rows.shape)


def _unit_scaling(squares: Floats) -> Any:
    """A column for each feature that was seen, which scales it to unit length."""
    seen = np.flatnonzero(squares)
    return sparse.csr_array((squares[seen] ** -0.5, (seen, np.arange(len(seen)))), shape=(len(squares), len(seen)))


def whiten(gram: Any, principal: bool = True) -> tuple[Matrix, int | None]:
    """A basis B with BᵀCB = I for the directions in which C isn't zero, and their number.

    If `principal`, they are the principal components, the largest last. Any others are quicker to find.
    """
    scaling = _unit_scaling(gram.diagonal())
    seen = scaling.shape[1]
    correlations = scaling.T @ gram @ scaling
    if (correlations != 0).sum() == seen:
        return scaling, seen
    if sparse.issparse(gram) and seen > _MOST_TO_WHITEN:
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
