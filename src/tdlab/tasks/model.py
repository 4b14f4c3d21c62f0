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
    """An environment, two policies, the behaviour's state distribution, and features.

    Attributes:
        raw: The model with the features that a learner sees, if these are whitened.
    """

    environment: Outcomes
    target: Floats
    behavior: Floats
    distribution: Floats
    features: Floats
    raw: "Model | None" = None

    @property
    def states(self) -> int:
        return len(self.distribution)

    @cached_property
    def outcomes(self) -> Outcomes:
        """The target policy's outcomes, from the states that the behaviour visits."""
        return self.environment.under(self.target * (self.distribution > 0)[:, None])

    @cached_property
    def probabilities(self) -> tuple[Floats, Floats]:
        """The target's and the behaviour's probability of each outcome's action."""
        taken = self.outcomes.state, self.outcomes.action
        return self.target[taken], self.behavior[taken]

    @cached_property
    def on_policy(self) -> "Model":
        """The model that evaluates the behaviour itself."""
        return replace(self, target=self.behavior)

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
        return replace(self, features=self.features @ self._whitening, raw=self)

    @cached_property
    def identity(self) -> Floats:
        """The I of a formula in the learner's weights, as it acts on weights for these features."""
        return np.eye(self.features.shape[1]) if self.raw is None else self.raw.basis.T @ self.raw.basis

    @property
    def mean_square(self) -> float:
        """E[x·x], for the features that a learner sees."""
        return float(self.distribution @ np.sum((self.raw or self).features ** 2, axis=1))

    @cached_property
    def _whitening(self) -> Floats:
        return algebra.orthonormal_basis(self.features, self.distribution)

    def traces(self, trace_decay: float) -> Floats:
        """XᵀDK: for each state, its share of steps times the mean trace there."""
        if checks.number("trace_decay", trace_decay, 0, 1) == 0:
            return self.weighted_features
        return self.carried(self.weighted_features, trace_decay * self.outcomes.continuation)

    def carried(self, deposits: Floats, decays: Floats) -> Floats:
        """The mean of a trace in each state, times that state's share of steps.

        The trace gains `deposits`, which are weighted likewise, and each outcome multiplies it by ρ and its decay.
        """
        fading = self.outcomes._replace(discount=decays)
        if chains.endless_states(fading, self.states).any():
            raise InputError(
                "The trace grows for ever, because the target policy can go on with "
                "neither discounting nor termination. Lower trace_decay or the discount."
            )
        return np.linalg.solve(np.eye(self.states) - fading.matrix(decays, self.states).T, deposits.T).T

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
