"""Where a method's expected updates come to rest, whether they get there, and by what path."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from tdlab.arrays import Floats
from tdlab.errors import GROWTH_LIMIT, DivergenceError, InputError
from tdlab.tasks.algebra import ROUNDING, unreachable_directions
from tdlab.tasks.methods import Method
from tdlab.tasks.model import Model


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
    units = np.abs(model.features).max(axis=0)
    ceiling = GROWTH_LIMIT * max(units @ np.abs(weights), np.abs(model.outcomes.reward).max())
    history = np.empty((steps + 1, size))
    history[0] = weights
    with np.errstate(over="ignore", invalid="ignore"):
        for step in range(1, steps + 1):
            parameters += rates * dynamics.direction(parameters)
            history[step] = parameters[:size]
            if not units @ np.abs(history[step]) <= ceiling:
                ratio = step_sizes[1] / step_sizes[0]
                raise DivergenceError(
                    step,
                    "The mean dynamics are stable, so use smaller step sizes."
                    if is_stable(model, method, trace_decay, ratio)
                    else "The mean dynamics are unstable, so smaller steps won't help. Use gtd2.",
                )
    return LearningPath(history, both[size:])


def _drifts(model: Model, unopposed: Floats) -> bool:
    """Whether the part of the expected update that no weights can cancel is more than rounding error."""
    reward_scale = np.sqrt(model.frequencies @ model.outcomes.reward**2)
    # Methods that in effect square A lose half the digits.
    return bool(np.linalg.norm(unopposed) > 10 * np.sqrt(ROUNDING) * reward_scale)
