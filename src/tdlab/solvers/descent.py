"""Iterations toward the TD fixed point, such as descent along the projected Bellman error's gradient -2AᵀC⁺(b - Aw)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tdlab.arrays import Floats, as_dense
from tdlab.errors import DivergenceError, InputError
from tdlab.solvers.fixed_point import System, whiten
from tdlab.solvers.moments import Moments

_MOST_STEPS = 200_000


def descent_direction(batches: Sequence[Moments]) -> tuple[Floats, Floats, Floats]:
    """(g, H, B), where g - Hw estimates minus half the gradient at w, and BBᵀ estimates C⁺.

    With one batch that is the exact gradient of the batch's own error. With three, each gives one factor.
    """
    first, second, third = batches if len(batches) == 3 else [batches[0]] * 3
    basis = as_dense(System(second).basis) * np.sqrt(second.rows)
    left: Any = (basis.T @ first.a).T @ basis.T / (first.rows * third.rows)
    return left @ third.b, left @ third.a, basis


def descend(batches: Sequence[Moments], start: Floats, step_size: Callable[[int], float] | None) -> Floats:
    """Take O(d²) steps until the direction vanishes. With no step size, steps are scaled by C⁺."""
    offset, curvature, basis = descent_direction(batches)
    if step_size is not None:
        return _iterate(offset, curvature, basis, start, lambda step, direction: step_size(step) * direction)
    natural = basis @ basis.T / (np.linalg.norm(basis.T @ curvature @ basis, 2) or 1)
    return _iterate(offset, curvature, basis, start, lambda _, direction: natural @ direction)


def project_repeatedly(moments: Moments, start: Floats, step_size: float, ridge: float) -> Floats:
    """LSPE's iteration w += α(C + ridge I)⁺(b - Aw), until it settles."""
    basis = as_dense(whiten(as_dense(moments.c) + ridge * np.eye(len(start)))[0])
    inverse = step_size * basis @ basis.T
    return _iterate(moments.b, as_dense(moments.a), basis, start, lambda _, direction: inverse @ direction)


def _iterate(
    offset: Floats, matrix: Floats, basis: Floats, weights: Floats, move: Callable[[int, Floats], Floats]
) -> Floats:
    """Move until offset - matrix @ w vanishes, as measured through the basis."""
    tolerance = 1e-10 * max(np.linalg.norm(basis.T @ term) for term in (offset, matrix @ weights))
    for step in range(_MOST_STEPS):
        direction = offset - matrix @ weights
        size = np.linalg.norm(basis.T @ direction)
        if size <= tolerance:
            return weights
        if not size <= 1e22 * tolerance:
            raise DivergenceError(step, "Lower the step size, or use LSTD, which finds the same solution directly.")
        weights = weights + move(step, direction)
    raise InputError(f"It did not settle in {_MOST_STEPS:,} steps. LSTD finds the same solution directly.")
