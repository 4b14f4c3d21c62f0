"""LSTD on an encoder's features, with each fold valued by the others."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from tdlab.arrays import Floats
from tdlab.errors import InputError
from tdlab.fitting.encoder import Encoder
from tdlab.fitting.folds import Folds, Part, without
from tdlab.fitting.trees import Booster, Trees
from tdlab.solvers.design import Design
from tdlab.solvers.fixed_point import System
from tdlab.solvers.moments import Moments
from tdlab.transitions import Transitions

Ratios: TypeAlias = Callable[[Part], Floats]
Values: TypeAlias = Callable[[Part], Floats]
"""Gives the values of a part's states, learnt without its fold."""


def on_policy(part: Part) -> Floats:
    return np.ones(len(part))


def emphasis(part: Part, ratios: Ratios) -> Floats:
    """Each step's weight in a fit."""
    return ratios(part) if part.steps.interest is None else ratios(part) * part.steps.interest


def split(part: Part, features: Design, continuation: Floats | None = None) -> tuple[Design, Design]:
    """From the features of a part's states, each step's x and its x - γ'x'."""
    now = features.head(len(part))
    return now, now - features[part.successor].scaled(part.continuation if continuation is None else continuation)


def one_step_moments(now: Design, differences: Design, rewards: Floats, weights: Floats) -> Moments:
    rows = len(rewards)
    if 0 < len(kept := np.flatnonzero(weights)) < rows / 2:  # As under a deterministic policy.
        now, differences, rewards, weights = now[kept], differences[kept], rewards[kept], weights[kept]
    traces = now.scaled(weights)
    with np.errstate(over="ignore", invalid="ignore"):
        moments = Moments(traces.cross(differences), traces.total(rewards), traces.cross(now, True), rows)
    if not np.isfinite(moments.b).all() or not np.isfinite(moments.c.diagonal()).all():
        raise InputError("The sums overflowed. Scale the features and rewards down.")
    return moments


def transitions(part: Part, features: Design, ratios: Floats, chances: Floats | None = None) -> Transitions:
    x: Any = features.joined()
    ended = part.steps.terminated
    return Transitions(
        x[: len(part)],
        part.steps.reward,
        x[part.successor],
        part.continuation,
        ratios,
        ended,
        ~(part.follows | ended),
        chances,
        part.steps.interest,
    )


def moments_of(part: Part, encoder: Encoder, ratios: Ratios, trace_decay: float = 0.0) -> Moments:
    features = encoder.encode(part)
    if not trace_decay:
        return one_step_moments(*split(part, features), part.steps.reward, emphasis(part, ratios))
    data = transitions(part, features, ratios(part))
    return Moments.zero(encoder.width).plus(data, trace_decay, np.zeros(encoder.width), emphatic=True)[0]


@dataclass(frozen=True, eq=False)
class Critic:
    """For each fold, weights that were learnt from the others."""

    encoder: Encoder
    weights: Mapping[int, Floats]

    @classmethod
    def solving(cls, encoder: Encoder, sums: Mapping[int, Moments], ridge: Floats) -> Self:
        return cls(encoder, {fold: System(without(sums, fold)).fixed_point(ridge) for fold in sums})

    @classmethod
    def on_sample(cls, folds: Folds, encoder: Encoder, ratios: Ratios, ridge: Floats) -> Self:
        return cls.solving(encoder, folds.reduce_sample(lambda part: moments_of(part, encoder, ratios)), ridge)

    def values(self, part: Part) -> Floats:
        """Of its states."""
        return self.encoder.encode(part) @ self.weights[part.fold]


def trees_for_residuals(
    folds: Folds, booster: Booster, values: Values, ratios: Ratios, trace_decay: float, bootstrap: Values | None = None
) -> Trees | None:
    """Trees that learn what these values miss of the λ-returns, which `bootstrap` may complete in their place."""
    residuals = [
        part.returns((bootstrap or values)(part), ratios(part), trace_decay) - values(part)[: len(part)]
        for part in folds.sample
    ]
    return booster.regression(residuals, [emphasis(part, ratios) for part in folds.sample])
