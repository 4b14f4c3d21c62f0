"""Each method's expected update, from its matrix formula.

Every one is affine: the mean direction is `offset - matrix @ θ`, where θ is w, or w followed by h.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tdlab import checks
from tdlab.arrays import Floats
from tdlab.errors import InputError
from tdlab.tasks.model import Model


class Dynamics(NamedTuple):
    matrix: Floats
    offset: Floats

    def direction(self, parameters: Floats) -> Floats:
        return self.offset - self.matrix @ parameters


def gradient_mc(model: Model, trace_decay: float) -> Dynamics:
    """w: XᵀD(v - Xw)."""
    return Dynamics(model.weighted_features @ model.features, model.weighted_features @ model.values)


def td(model: Model, trace_decay: float) -> Dynamics:
    """w: b - Aw."""
    A, b, _ = model.matrices(trace_decay)
    return Dynamics(A, b)


def gtd2(model: Model, trace_decay: float) -> Dynamics:
    """w: Aᵀh.  h: b - Aw - Ch."""
    A, b, C = model.matrices(trace_decay)
    return Dynamics(np.block([[np.zeros_like(A), -A.T], [A, C]]), np.concatenate([np.zeros_like(b), b]))


def tdc(model: Model, trace_decay: float) -> Dynamics:
    """w: b - Aw - (C - Aᵀ)h.  h: b - Aw - Ch."""
    A, b, C = model.matrices(trace_decay)
    return Dynamics(np.block([[A, C - A.T], [A, C]]), np.concatenate([b, b]))


def residual_gradient(model: Model, trace_decay: float) -> Dynamics:
    """w: E[ρδ(x - γx')], summed by state so that no array has a row of features for each outcome."""
    outcomes, distribution, features = model.outcomes, model.distribution, model.features
    onward = model.frequencies * outcomes.continuation
    squares = np.bincount(outcomes.next_state, onward * outcomes.continuation, model.states)
    rewards = np.bincount(outcomes.next_state, onward * outcomes.reward, model.states)
    flow = distribution[:, None] * model.chain
    return Dynamics(
        features.T @ (np.diag(distribution + squares) - flow - flow.T) @ features,
        features.T @ (distribution * model.rewards - rewards),
    )


class Method(NamedTuple):
    """A row of the table of methods.

    Attributes:
        dynamics: The expected update, given a model and λ.
        solves: The update of w alone that is zero at the weights that the method seeks.
        vectors: 2 if the method has secondary weights.
        has_trace: Whether λ applies.
    """

    dynamics: Callable[[Model, float], Dynamics]
    solves: Callable[[Model, float], Dynamics]
    vectors: int = 1
    has_trace: bool = True


METHODS = {
    "gradient-mc": Method(gradient_mc, solves=gradient_mc, has_trace=False),
    "td": Method(td, solves=td),
    "gtd2": Method(gtd2, solves=td, vectors=2),
    "tdc": Method(tdc, solves=td, vectors=2),
    "residual-gradient": Method(residual_gradient, solves=residual_gradient, has_trace=False),
}


def find(name: str, trace_decay: float) -> Method:
    method = METHODS.get(str(name).lower())
    if method is None:
        raise InputError(f"There is no expected update for {name!r}. Choose from {', '.join(METHODS)}.")
    if checks.number("trace_decay", trace_decay, 0, 1) and not method.has_trace:
        raise InputError(f"{name} has no trace. Leave trace_decay at 0.")
    return method
