"""Descent on the projected Bellman error, whose gradient is -2AᵀC⁺(b - Aw): a product of three expectations."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tdlab.arrays import Floats, as_dense
from tdlab.errors import DivergenceError, InputError
from tdlab.solvers.fixed_point import System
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
    tolerance = 1e-10 * max(np.linalg.norm(basis.T @ term) for term in (offset, curvature @ start))
    if not tolerance:
        return start
    natural = basis / np.linalg.norm(basis.T @ curvature @ basis, 2)
    weights = start
    for step in range(_MOST_STEPS):
        direction = offset - curvature @ weights
        whitened = basis.T @ direction
        size = np.linalg.norm(whitened)
        if size <= tolerance:
            return weights
        if not size <= 1e22 * tolerance:
            raise DivergenceError(step, "Lower the step size, or leave it out; with three batches, give more rows.")
        weights = weights + (natural @ whitened if step_size is None else step_size(step) * direction)
    raise InputError(f"Descent did not settle in {_MOST_STEPS:,} steps. LSTD finds the same solution directly.")
