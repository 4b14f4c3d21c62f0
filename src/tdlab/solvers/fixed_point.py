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
_CLEARLY_INDEPENDENT = 1e-10


class System:
    """The least-squares problem of some moments, in coordinates where C is the identity.

    Attributes:
        basis: Its columns span the directions that the rows excite; w = basis @ coordinates.
        rank: The number of those directions, or None where there are too many sparse features to find it.
    """

    def __init__(self, moments: Moments) -> None:
        self.moments = moments
        self.basis, self.rank = whiten(moments.c, principal=False)

    def fixed_point(self, ridge: float = 0.0) -> Floats:
        """The w with (A + ridge I)w = b. It has no part in directions that the rows never excite."""
        a: Any = self.moments.a
        basis: Any = self.basis
        if ridge:
            a = a + ridge * sparse.eye_array(a.shape[0])
            basis = _unit_scaling(self.moments.c.diagonal() + ridge)
        weights: Floats = basis @ solve(basis.T @ a @ basis, basis.T @ self.moments.b)
        return weights

    def adjoint(self, query: Floats) -> Floats:
        """The u with Aᵀu = query: a change in b moves query·w by u times as much."""
        basis: Any = self.basis
        solution: Floats = basis @ solve(basis.T @ self.moments.a.T @ basis, basis.T @ query)
        return solution

    def projected_bellman_error(self, weights: Floats) -> float:
        """eᵀC⁺e with e = b - Aw, as means over the rows."""
        error = self.basis.T @ (self.moments.b - self.moments.a @ weights)
        return float(error @ error) / self.moments.rows


def solve(matrix: Matrix, target: Floats) -> Floats:
    """Solve a system whose entries are of order 1.

    Each round is an implicit step along TD's own mean dynamics. So a singular system gets the answer that TD
    would reach from zero (a loop with no reward is worth 0), and one with no answer is found out.
    """
    if not target.any():
        return np.zeros_like(target)
    solve_shifted = _solver(matrix + _SHIFT * sparse.eye_array(len(target)))
    solution = solve_shifted(target)
    for _ in range(20):
        correction = solve_shifted(target - matrix @ solution)
        solution = solution + correction
        if np.abs(correction).max() <= 1e-6 * np.abs(solution).max() < np.inf:
            return solution
    raise InputError(
        "These rows determine no finite values. With a discount of 1, that happens when some states collect "
        "reward and never reach a terminated row. Lower the discount, or mark where episodes terminate."
    )


def _solver(matrix: Any) -> Callable[[Floats], Floats]:
    if isinstance(matrix, np.ndarray) or matrix.shape[0] <= _MOST_FOR_DENSE_LU:
        return functools.partial(linalg.lu_solve, linalg.lu_factor(as_dense(matrix)), check_finite=False)
    from scipy.sparse.linalg import gmres, splu

    # States that mix quickly fill LU in but suit GMRES; long chains are the other way round.
    factors: list[Any] = []

    def solve_sparse(target: Floats) -> Any:
        if not factors:
            solution, failed = gmres(matrix, target, rtol=1e-10, restart=40, maxiter=10)
            if not failed:
                return solution
            factors.append(splu(matrix.tocsc()))
        return factors[0].solve(target)

    return solve_sparse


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
        if seen > _MOST_OVERLAPPING:
            raise InputError(
                f"The rows use {seen:,} overlapping features, and least squares is limited to "
                f"{_MOST_OVERLAPPING:,}. Use fewer, or TDC, whose cost follows the active features."
            )
        return scaling, None
    correlations = as_dense(correlations)
    if not principal:
        root, failed = lapack.dpotrf(correlations)
        if not failed and lapack.dpocon(root, np.abs(correlations).sum(axis=0).max())[0] > _CLEARLY_INDEPENDENT:
            return scaling @ lapack.dtrtri(root)[0], seen
    variances, directions = np.linalg.eigh(correlations)
    kept = variances > max(seen, 100) * np.finfo(float).eps * variances[-1]
    return scaling @ (directions[:, kept] / np.sqrt(variances[kept])), int(kept.sum())
