"""Iterations toward the TD fixed point, such as descent along the projected Bellman error's gradient -2AᵀC⁺(b - Aw)."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tdlab.arrays import Floats, as_dense
from tdlab.errors import DivergenceError, InputError
from tdlab.solvers.fixed_point import System, whiten
from tdlab.solvers.moments import Moments

_MOST_STEPS, _MOST_DOUBLINGS = 200_000, 36


def descent_direction(batches: Sequence[Moments]) -> tuple[Floats, Floats, Floats]:
    """(g, H, B), where g - Hw estimates minus half the gradient at w, and BBᵀ estimates C⁺.

    With one batch that is the exact gradient of the batch's own error. With three, each gives one factor.
    """
    first, second, third = batches if len(batches) == 3 else [batches[0]] * 3
    basis = as_dense(System(second).basis) * np.sqrt(second.rows)
    left: Any = (basis.T @ first.a).T @ basis.T / (first.rows * third.rows)
    return left @ third.b, left @ third.a, basis


def descend(batches: Sequence[Moments], start: Floats, step_size: float | Callable[[int], float] | None) -> Floats:
    """Take O(d²) steps until the direction vanishes. With no step size, steps are scaled by C⁺."""
    offset, curvature, basis = descent_direction(batches)
    if callable(step_size):
        gains: Iterator[Any] = (np.array(step_size(step)) for step in range(_MOST_STEPS))
    elif step_size is None:
        gains = _constant(basis @ basis.T / (np.linalg.norm(basis.T @ curvature @ basis, 2) or 1), curvature)
    else:
        gains = _constant(step_size * np.eye(len(start)), curvature)
    return _iterate(offset, curvature, basis, start, gains)


def project_repeatedly(moments: Moments, start: Floats, step_size: float, ridge: float) -> Floats:
    """LSPE's iteration w += α(C + ridge I)⁺(b - Aw), until it converges."""
    basis, a = as_dense(whiten(as_dense(moments.c) + ridge * np.eye(len(start)))[0]), as_dense(moments.a)
    return _iterate(moments.b, a, basis, start, _constant(step_size * basis @ basis.T, a))


def _constant(gain: Floats, matrix: Floats) -> Iterator[Floats]:
    """One step at a time for as long as that is the cheaper; then gains that take 2, 4, 8, ... such steps at once."""
    yield from itertools.repeat(gain, len(gain))
    for _ in range(_MOST_DOUBLINGS):
        gain = 2 * gain - gain @ matrix @ gain
        yield gain


def _iterate(offset: Floats, matrix: Floats, basis: Floats, weights: Floats, gains: Iterator[Floats]) -> Floats:
    """Add each gain times offset - matrix @ w until that vanishes, as measured through the basis."""
    tolerance = 1e-10 * max(np.linalg.norm(basis.T @ term) for term in (offset, matrix @ weights))
    with np.errstate(over="ignore", invalid="ignore"):
        for step, gain in enumerate(gains):
            direction = offset - matrix @ weights
            size = np.linalg.norm(basis.T @ direction)
            if size <= tolerance:
                return weights
            if not size <= 1e22 * tolerance:
                raise DivergenceError(step, "Lower the step size, or use LSTD, which finds the same solution directly.")
            weights = weights + gain.dot(direction)
    raise InputError("The weights did not converge. LSTD finds the same solution directly.")
