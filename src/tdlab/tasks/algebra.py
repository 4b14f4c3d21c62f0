"""Linear algebra whose decisions about rank don't depend on the units of the features."""

import numpy as np
from scipy import linalg

from tdlab.arrays import Floats, Integers

ROUNDING = 1e-12


def orthonormal_basis(features: Floats, distribution: Floats) -> Floats:
    """B of shape (features, rank), such that the columns of XB are orthonormal under `distribution`."""
    weighted = np.sqrt(distribution)[:, None] * features
    factor, order, scales = _independent_columns(weighted[distribution > 0])
    rank = len(factor)
    basis = np.zeros((len(scales), rank))
    basis[order[:rank]] = linalg.solve_triangular(factor[:, :rank], np.eye(rank))
    return basis / scales[:, None]


def shortest(weights: Floats, features: Floats) -> Floats:
    """For each column of `weights`, the shortest weights that give the same `features @ weights`."""
    factor, order, scales = _independent_columns(features)
    rank = len(factor)
    recipes = linalg.solve_triangular(factor[:, :rank], factor[:, rank:])
    # Rounding noise, once divided by a small feature's scale, would pass for a real dependence.
    recipes[np.abs(recipes) < ROUNDING / 10] = 0
    idle = np.vstack([recipes, -np.eye(len(order) - rank)])[np.argsort(order)] / scales[:, None]
    idle /= np.abs(idle).max(axis=0, initial=0)
    return np.asarray(weights - idle @ np.linalg.lstsq(idle, weights)[0])


def _independent_columns(matrix: Floats) -> tuple[Floats, Integers, Floats]:
    """Pivoted QR with the columns on one scale: the non-zero rows of R, the columns' order, their scales."""
    scales = np.abs(matrix).max(axis=0)
    scales[scales == 0] = 1
    factor, order = linalg.qr(matrix / scales, mode="r", pivoting=True)
    lengths = np.abs(np.diag(factor))
    return factor[: np.sum(lengths > ROUNDING * lengths.max(initial=0))], order, scales


def unreachable_directions(matrix: Floats) -> Floats:
    """Orthonormal rows that span the left null space of a matrix formed from orthonormal features.

    Such a matrix has terms of about unit size, so small means small against 1: a condition number would
    miss a 1×1 matrix that cancels to zero.
    """
    left, lengths, _ = np.linalg.svd(matrix)
    null = lengths <= ROUNDING * lengths.max(initial=1)
    # Rarely visited states can make a singular value tiny when no eigenvalue is anywhere near zero.
    if null.any() and np.abs(np.linalg.eigvals(matrix)).min() > np.sqrt(ROUNDING):
        null[:] = False
    return np.asarray(left.T[null])
