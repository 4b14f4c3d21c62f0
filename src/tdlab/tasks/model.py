"""The matrices of linear TD learning.

X holds the features and D the behaviour's state distribution. P holds the target policy's transitions with
the discount folded in, and r its expected rewards. With K = (I - λP)⁻¹,

    A = XᵀDK(I - P)X        b = XᵀDKr        C = XᵀDX
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tdlab import checks
from tdlab.arrays import Floats
from tdlab.errors import InputError
from tdlab.tasks import algebra, chains
from tdlab.tasks.outcomes import Outcomes


class Matrices(NamedTuple):
    """The expectations E[z(x - γx')ᵀ], E[zR] and E[xxᵀ], where z is the trace."""

    A: Floats
    b: Floats
    C: Floats


@dataclass(frozen=True)
class Model:
    """The target policy's `outcomes` from the states that the behaviour visits, and how often it does."""

    outcomes: Outcomes
    distribution: Floats
    features: Floats

    @property
    def states(self) -> int:
        return len(self.distribution)

    @cached_property
    def chain(self) -> Floats:
        """P."""
        return self.outcomes.matrix(self.outcomes.continuation, self.states)

    @cached_property
    def rewards(self) -> Floats:
        """r."""
        return self.outcomes.mean(self.outcomes.reward, self.states)

    @cached_property
    def values(self) -> Floats:
        return defined(chains.expected_returns(self.outcomes, self.states))

    @cached_property
    def weighted_features(self) -> Floats:
        """XᵀD."""
        return self.features.T * self.distribution

    @cached_property
    def frequencies(self) -> Floats:
        """The share of steps with each outcome, weighted by the importance ratio."""
        return self.distribution[self.outcomes.state] * self.outcomes.probability

    @cached_property
    def basis(self) -> Floats:
        """B, which takes weights for the whitened features to the shortest equivalent ones. BBᵀ is C⁺."""
        return algebra.shortest(self._whitening, self.features[self.distribution > 0])

    @cached_property
    def whitened(self) -> "Model":
        """The same model with independent features that span the same values and have C = I."""
        return replace(self, features=self.features @ self._whitening)

    @cached_property
    def _whitening(self) -> Floats:
        return algebra.orthonormal_basis(self.features, self.distribution)

    def traces(self, trace_decay: float) -> Floats:
        """XᵀDK: for each state, its share of steps times the mean trace there."""
        if checks.number("trace_decay", trace_decay, 0, 1) == 0:
            return self.weighted_features
        if trace_decay == 1 and chains.endless_states(self.outcomes, self.states).any():
            raise InputError(
                "With trace_decay 1 the trace grows for ever, because the target policy can go on with "
                "neither discounting nor termination. Lower trace_decay or the discount."
            )
        return np.linalg.solve(np.eye(self.states) - trace_decay * self.chain.T, self.weighted_features.T).T

    def matrices(self, trace_decay: float) -> Matrices:
        traces, features = self.traces(trace_decay), self.features
        return Matrices(
            A=traces @ (features - self.chain @ features),
            b=traces @ self.rewards,
            C=self.weighted_features @ features,
        )

    def bellman_residuals(self, weights: Floats) -> Floats:
        """The expected TD error in each visited state."""
        values = self.features @ weights
        return self.rewards + self.chain @ values - values

    def td_errors(self, weights: Floats) -> Floats:
        """The TD error of each outcome."""
        values, outcomes = self.features @ weights, self.outcomes
        return outcomes.reward + outcomes.continuation * values[outcomes.next_state] - values[outcomes.state]


def defined(values: Floats) -> Floats:
    if np.isnan(values).any():
        raise InputError(
            f"State {np.isnan(values).argmax()} has no finite value: from it the target policy can collect "
            "undiscounted rewards for ever. Use a discount below 1, or let every episode terminate."
        )
    return values
