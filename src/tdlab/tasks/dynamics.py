"""Where a method's expected updates come to rest, whether they get there, and by what path."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from tdlab.arrays import Floats
from tdlab.errors import GROWTH_LIMIT, DivergenceError, InputError
from tdlab.tasks.algebra import ROUNDING, unreachable_directions
from tdlab.tasks.methods import Method
from tdlab.tasks.model import Model

_DOUBLINGS, _POINTS_PER_DOUBLING = 20, 6


@dataclass(frozen=True)
class LearningPath:
    """The result of noise-free learning.

    Attributes:
        history: (steps + 1, d) weights, from the initial ones to the last.
        secondary_weights: The last h; zeros for a method that has none.
    """

    history: Floats
    secondary_weights: Floats

    @property
    def weights(self) -> Floats:
        return np.asarray(self.history[-1])


class Flow(NamedTuple):
    """The weights at each of `times`, which are the step size times the number of steps."""

    times: Floats
    history: Floats


def resting_weights(model: Model, method: Method, trace_decay: float, name: str) -> Floats:
    matrix, offset = (method.solves or method.dynamics)(model.whitened, trace_decay)
    unreachable = unreachable_directions(matrix)
    if not len(unreachable):
        return model.basis @ np.linalg.solve(matrix, offset)
    problem = (
        "no fixed point: its matrix A is singular, and no weights solve Aw = b"
        if _drifts(model, unreachable @ offset)
        else "no single fixed point: its matrix A is singular, and weights with different values solve Aw = b"
    )
    raise InputError(f"To working precision, {name} has {problem}. Change the features, behaviour or discount.")


def is_stable(model: Model, method: Method, trace_decay: float, step_size_ratio: float) -> bool:
    """Whether the mean dynamics have a resting point and no growing mode, within the span of the features."""
    matrix, offset = method.dynamics(model.whitened, trace_decay)
    neutral = unreachable_directions(matrix)
    if _drifts(model, neutral @ offset):
        return False
    # Then the distance to a resting point never grows, whatever the step sizes and the features' units.
    if np.linalg.eigvalsh(matrix + matrix.T).min(initial=0) >= -ROUNDING:
        return True
    # Learning moves the raw weights, which preconditions the whitened dynamics by TTᵀ. Pivoting orders T
    # from large to small, and in that order the eigenvalues of small features survive rounding.
    mixing = np.eye(len(offset)) if method.whitens else model.whitened.weighted_features @ model.features
    speeds = np.sqrt([1.0, step_size_ratio][: method.vectors])
    rotation, factor, _ = linalg.qr(
        np.kron(np.diag(speeds), mixing / np.abs(mixing).max()), mode="economic", pivoting=True
    )
    rates = np.linalg.eigvals(factor @ factor.T @ (rotation.T @ matrix @ rotation))
    rates = rates[np.argsort(np.abs(rates))][len(neutral) :]
    return bool(np.all(rates.real >= -ROUNDING * np.abs(rates)))


def learn(
    model: Model, method: Method, trace_decay: float, steps: int, step_sizes: list[float], weights: Floats
) -> LearningPath:
    dynamics = method.dynamics(model, trace_decay)
    size = len(weights)
    both = np.concatenate([weights, np.zeros(size)])
    parameters, rates = both[: method.vectors * size], np.repeat(step_sizes[: method.vectors], size)
    in_bounds = _bounds(model, weights)
    history = np.empty((steps + 1, size))
    history[0] = weights
    with np.errstate(over="ignore", invalid="ignore"):
        for step in range(1, steps + 1):
            parameters += rates * dynamics.direction(parameters)
            history[step] = parameters[:size]
            if not in_bounds(history[step]):
                ratio = step_sizes[1] / step_sizes[0]
                raise DivergenceError(
                    step,
                    "The mean dynamics are stable, so use smaller step sizes."
                    if is_stable(model, method, trace_decay, ratio)
                    else "The mean dynamics are unstable, so smaller steps won't help. Use gtd2.",
                )
    return LearningPath(history, both[size:])


def flow(model: Model, method: Method, trace_decay: float, step_size_ratio: float, weights: Floats) -> Flow:
    """Solve the mean dynamics' differential equation by its matrix exponential, whose square spans twice the time."""
    matrix, offset = method.dynamics(model, trace_decay)
    size, in_bounds = len(weights), _bounds(model, weights)
    rates = np.repeat([1.0, step_size_ratio][: method.vectors], size)
    # A last coordinate that stays at 1 carries the offset.
    generator = np.pad(rates[:, None] * np.column_stack([-matrix, offset]), ((0, 1), (0, 0)))
    point = np.concatenate([weights, np.zeros(len(offset) - size), [1.0]])
    stride = 0.01 / (1.0 if method.whitens else model.mean_square or 1.0) / _POINTS_PER_DOUBLING
    times, history = [0.0], [weights]
    with np.errstate(over="ignore", invalid="ignore"):
        advance = linalg.expm(stride * generator)
        for taken in range(1, (_DOUBLINGS + 1) * _POINTS_PER_DOUBLING + 1):
            point = advance @ point
            if not in_bounds(point[:size]):
                break
            times.append(times[-1] + stride)
            history.append(point[:size])
            if taken > _POINTS_PER_DOUBLING and not taken % _POINTS_PER_DOUBLING:
                advance, stride = advance @ advance, 2 * stride
    return Flow(np.array(times), np.array(history))


def _bounds(model: Model, start: Floats) -> Callable[[Floats], bool]:
    """A test that weights have not diverged."""
    units = np.abs(model.features).max(axis=0)
    ceiling = GROWTH_LIMIT * max(units @ np.abs(start), np.abs(model.outcomes.reward).max())
    return lambda weights: bool(units @ np.abs(weights) <= ceiling)


def _drifts(model: Model, unopposed: Floats) -> bool:
    """Whether the part of the expected update that no weights can cancel is more than rounding error."""
    reward_scale = np.sqrt(model.frequencies @ model.outcomes.reward**2)
    # Methods that in effect square A lose half the digits.
    return bool(np.linalg.norm(unopposed) > 10 * np.sqrt(ROUNDING) * reward_scale)
