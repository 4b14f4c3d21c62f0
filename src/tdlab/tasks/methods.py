"""Each method's expected update, from its matrix formula.

Every one is affine: the mean direction is `offset - matrix @ θ`, where θ is w, or w followed by h.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from tdlab import checks
from tdlab.arrays import Floats, sums_by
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


def tdrc(model: Model, trace_decay: float, regularization: float | None = None) -> Dynamics:
    """TDC, with -βh added to the direction of h. By default β is E[x·x]."""
    beta = model.mean_square if regularization is None else checks.number("regularization", regularization, 0)
    matrix, offset = tdc(model, trace_decay)
    return Dynamics(matrix + np.kron(np.diag([0, beta]), model.identity), offset)


def htd(model: Model, trace_decay: float) -> Dynamics:
    """w: b - Aw + (A - B)ᵀh.  h: b - Aw - Bᵀh.  B is the behaviour's own A."""
    (A, b, _), B = model.matrices(trace_decay), model.on_policy.matrices(trace_decay).A
    return Dynamics(np.block([[A, (B - A).T], [A, B.T]]), np.concatenate([b, b]))


def gtd_2008(model: Model, trace_decay: float) -> Dynamics:
    """w: Aᵀh.  h: b - Aw - h."""
    A, b, _ = model.matrices(trace_decay)
    return Dynamics(np.block([[np.zeros_like(A), -A.T], [A, model.identity]]), np.concatenate([np.zeros_like(b), b]))


def lspe(model: Model, trace_decay: float) -> Dynamics:
    """w: C⁺(b - Aw)."""
    A, b, _ = model.matrices(trace_decay)
    return Dynamics(model.basis @ (model.basis.T @ A), model.basis @ (model.basis.T @ b))


def n_step_td(model: Model, trace_decay: float, n: int = 4) -> Dynamics:
    """TD with I + P + ... + Pⁿ⁻¹ in place of K."""
    traces = model.weighted_features
    for _ in range(checks.count("n", n) - 1):
        traces = model.weighted_features + traces @ model.chain
    return _semi_gradient(model, traces)


def etd(model: Model, trace_decay: float) -> Dynamics:
    """TD with the emphasis λd + (1 - λ)(I - Pᵀ)⁻¹d in place of d."""
    return _emphatic(model, trace_decay, model.outcomes.continuation)


def etd_beta(model: Model, trace_decay: float, follow_on_decay: float = 0.5) -> Dynamics:
    """ETD whose follow-on trace decays by β within an episode, in place of γ."""
    beta = checks.number("follow_on_decay", follow_on_decay, 0, 1)
    return _emphatic(model, trace_decay, beta * (model.outcomes.continuation > 0))


def v_trace(model: Model, trace_decay: float, ratio_limit: float | None = None) -> Dynamics:
    """The trace decays by γλ min(1, ρ). With a limit, the TD error is weighted by min(limit, ρ)."""
    target, behavior = model.probabilities
    kept = (
        1.0 if ratio_limit is None else np.minimum(1, checks.positive("ratio_limit", ratio_limit) * behavior / target)
    )
    return _semi_gradient(model, _cut_traces(model, trace_decay * np.minimum(1, target / behavior)), kept)


def tree_backup(model: Model, trace_decay: float) -> Dynamics:
    """The trace decays by γλπ."""
    target, _ = model.probabilities
    return _semi_gradient(model, _cut_traces(model, trace_decay * target))


def abtd(model: Model, trace_decay: float, xi_zero: float = 1.0, xi_max: float = 2.0) -> Dynamics:
    """The trace decays by γπ min(ξ, 1/max(π, b)), where ξ is 0, ξ₀ and its maximum at ζ = 0, 1/2 and 1."""
    target, behavior = model.probabilities
    xi = np.interp(
        trace_decay, [0, 0.5, 1], [0, checks.positive("xi_zero", xi_zero), checks.positive("xi_max", xi_max)]
    )
    return _semi_gradient(model, _cut_traces(model, target * np.minimum(xi, 1 / np.maximum(target, behavior))))


def double_sampled_residual_gradient(model: Model, trace_decay: float) -> Dynamics:
    """w: (X - PX)ᵀD(r + PXw - Xw)."""
    return _semi_gradient(model, (model.features - model.chain @ model.features).T * model.distribution)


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


def _semi_gradient(model: Model, traces: Floats, kept: Floats | float = 1.0) -> Dynamics:
    """`traces` times each state's expected TD error, of which each outcome keeps a share."""
    outcomes, states = model.outcomes._replace(probability=model.outcomes.probability * kept), model.states
    change = outcomes.matrix(outcomes.continuation, states) - np.diag(
        sums_by(outcomes.state, outcomes.probability, states)
    )
    return Dynamics(-traces @ (change @ model.features), traces @ outcomes.mean(outcomes.reward, states))


def _emphatic(model: Model, trace_decay: float, follow_on_decays: Floats) -> Dynamics:
    follow_on = model.carried(model.distribution, follow_on_decays)
    emphasis = trace_decay * model.distribution + (1 - trace_decay) * follow_on
    return _semi_gradient(model, model.carried(model.features.T * emphasis, trace_decay * model.outcomes.continuation))


def _cut_traces(model: Model, cuts: Floats) -> Floats:
    """The mean traces when each outcome decays the trace by γc, in place of γλρ."""
    target, behavior = model.probabilities
    return model.carried(model.weighted_features, model.outcomes.continuation * cuts * behavior / target)


class Method(NamedTuple):
    """A row of the table of methods.

    Attributes:
        dynamics: The expected update, given a model, λ, and the method's own settings by name.
        solves: The update of w alone that is zero at the weights that the method seeks, if not the same.
        vectors: 2 if the method has secondary weights.
        has_trace: Whether λ applies.
        whitens: Whether the method learns alike under any recombination of the features.
    """

    dynamics: Callable[..., Dynamics]
    solves: Callable[..., Dynamics] | None = None
    vectors: int = 1
    has_trace: bool = True
    whitens: bool = False

    @property
    def settings(self) -> list[str]:
        return list(inspect.signature(self.dynamics).parameters)[2:]


METHODS = {
    "gradient-mc": Method(gradient_mc, has_trace=False),
    "td": Method(td),
    "n-step-td": Method(n_step_td, has_trace=False),
    "gtd-2008": Method(gtd_2008, solves=td, vectors=2, has_trace=False),
    "gtd2": Method(gtd2, solves=td, vectors=2),
    "tdc": Method(tdc, solves=td, vectors=2),
    "tdrc": Method(tdrc, solves=td, vectors=2),
    "htd": Method(htd, solves=td, vectors=2),
    "etd": Method(etd),
    "etd-beta": Method(etd_beta),
    "v-trace": Method(v_trace),
    "tree-backup": Method(tree_backup),
    "abtd": Method(abtd),
    "lspe": Method(lspe, solves=td, whitens=True),
    "residual-gradient": Method(residual_gradient, has_trace=False),
    "double-sampled-residual-gradient": Method(double_sampled_residual_gradient, has_trace=False),
}


def find(name: str, trace_decay: float, settings: Mapping[str, float | None]) -> Method:
    """The method of that name, with its `settings` applied."""
    method = METHODS.get(str(name).lower())
    if method is None:
        raise InputError(f"There is no expected update for {name!r}. Choose from {', '.join(METHODS)}.")
    if checks.number("trace_decay", trace_decay, 0, 1) and not method.has_trace:
        raise InputError(f"{name} has no trace. Leave trace_decay at 0.")
    if unknown := set(settings) - set(method.settings):
        raise InputError(f"{name} has no setting {min(unknown)!r}. It has {', '.join(method.settings) or 'none'}.")
    return method._replace(dynamics=partial(method.dynamics, **settings))
