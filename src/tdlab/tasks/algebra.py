"""Linear algebra whose decisions about rank don't depend on the units of the features."""

import numpy as np
from scipy import linalg

from tdlab.arrays import Floats

ROUNDING = 1e-12


def orthonormal_basis(features: Floats, distribution: Floats) -> Floats:
    """B of shape (features, rank), such that the columns of XB are orthonormal under `distribution`.

    BBᵀ is the pseudo-inverse of C, and Bu is the shortest weight vector that gives the values XBu.
    """
    weighted = (np.sqrt(distribution)[:, None] * features)[distribution > 0]
    scales = np.abs(weighted).max(axis=0)
    used = scales > 0
    if not used.any():
        return np.zeros((len(scales), 0))
    scaled, scales = weighted[:, used] / scales[used], scales[used, None]
    _, lengths, directions = linalg.svd(scaled, full_matrices=len(scaled) < len(scales))
    rank = np.sum(lengths > ROUNDING * lengths[0])
    spanning = directions[:rank].T / lengths[:rank] / scales
    # Rounding noise, once divided by a small feature's scale, would pass for a real dependence.
    idle = np.where(np.abs(directions[rank:]) > ROUNDING / 100, directions[rank:], 0).T / scales
    basis = np.zeros((len(used), rank))
    basis[used] = spanning - idle @ np.linalg.lstsq(idle, spanning)[0]
    return basis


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
