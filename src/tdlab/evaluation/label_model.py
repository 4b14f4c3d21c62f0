"""Action-value LSTD over labels, with pooled features: an intercept, the state, and the state and action.

A ridge on the last two makes a rare action borrow from its state, and a rare state from all states. The
weights of the pairs can be eliminated, which leaves one equation for each state and one for the intercept:

    target T = mean reward + γ mean V(successor)           for each pair, seen n times
    Q = αT + (1 - α)M                                      with α = n / (n + ridge)
    M = (η intercept + Σ αT) / (η + Σ α)                   over the state's pairs; η × ridge is the states' ridge
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from tdlab.arrays import Floats, Sparse
from tdlab.evaluation.counts import Counts, Pairs, codes
from tdlab.evaluation.critics import Model, Values
from tdlab.logs import Policy, Steps
from tdlab.solvers.fixed_point import solve

_RIDGES = (0.01, 0.06, 0.4, 2.5)


@dataclass(frozen=True)
class _Spreads:
    """Standard deviations: of one step's target, of a state's actions' values, and of states' values."""

    noise: float
    actions: float
    states: float


class PooledTable:
    """The solution for one policy, one set of counts and one ridge."""

    def __init__(
        self,
        pairs: Pairs,
        counts: Counts,
        policy: Policy | None,
        table: Sparse,
        discount: float,
        ridge: float,
        eta: float,
    ) -> None:
        self._pairs, self._counts, self._policy, self._discount, self.ridge = pairs, counts, policy, discount, ridge
        self._trust = counts.visits / np.maximum(counts.visits + ridge, 1e-300)
        direct, evidence = table[pairs.state, pairs.action] * self._trust, pairs.by_state(self._trust)
        self._borrowed = np.maximum(1 - pairs.by_state(direct), 0)
        self._share = self._trust / (eta + evidence[pairs.state])
        self._unknown = eta / (eta + evidence)
        pooled = direct + self._borrowed[pairs.state] * self._share
        intercept = sparse.csr_array(self._share[None] / (self._share.sum() or 1))
        self._smoother: Any = sparse.vstack([pairs.into_states(pooled), intercept], format="csr")
        self._successors = pairs.successors(counts)
        leak = sparse.csr_array(np.append(self._borrowed * self._unknown, 0)[:, None])
        flow = sparse.hstack([discount * (self._smoother @ self._successors), leak])
        self._matrix: Any = sparse.csr_array(sparse.eye_array(pairs.state_count + 1) - flow)

    def values(self, steps: Steps) -> Values:
        state, action, means, deviations = self._tables
        here, there = codes(steps, "state"), codes(steps, "next_state")
        taken = action[self._pairs.of(steps)]
        if self._policy is None or self._policy.matrix is not None:
            return Values(taken, state[here], state[there])
        logged = slice(0, deviations.shape[1])
        now = means[here] + deviations[here].multiply(self._policy.probabilities(steps)[:, logged]).sum(axis=1)
        then = means[there] + deviations[there].multiply(self._policy.next_probabilities(steps)[:, logged]).sum(axis=1)
        return Values(taken, now, then)

    def weights(self, steps: Steps) -> tuple[Floats, Floats]:
        pair = self._pairs.of(steps)
        visits = self._counts.visits[pair]
        return self._pair_weights[pair] / visits, (self._trust * self._leaving)[pair] / visits

    def risk(self, spreads: _Spreads) -> tuple[float, float]:
        """The start value's standard error, and its bias if all that borrow are one spread off, the same way."""
        noise = spreads.noise * np.sqrt(np.sum(self._pair_weights**2 * self._leaving / self._counts.visits))
        borrowing = self._occupancy[:-1] * self._borrowed
        return float(noise), float(borrowing @ np.hypot(spreads.actions, spreads.states * self._unknown))

    def amplification(self) -> float:
        """A pair that only ever loops takes its value from others, so an error in its reward is left out."""
        counted = (self._leaving > 0) | (self._discount < 1)
        return float(solve(self._matrix, self._smoother @ counted).max())

    def spreads(self) -> _Spreads:
        """By analysis of variance. The actions' is one standard error high, so that a small log can't hide it."""
        pairs, counts, values = self._pairs, self._counts, self._discount * self._solution[:-1]
        visits, targets = counts.visits, self._targets
        squares = counts.squared_rewards + 2 * (counts.move_rewards @ values) + counts.moves @ values**2
        within = np.maximum(squares - visits * targets**2 - 1e-12 * squares, 0)
        overall = max(0.0, squares.sum() / visits.sum() - np.average(targets, weights=visits) ** 2)
        noise = within.sum() / (visits - 1).sum() if visits.max() > 1 else overall

        state_visits = np.maximum(pairs.by_state(visits), 1)
        means = pairs.by_state(visits * targets) / state_visits
        contrasts = np.maximum(pairs.by_state(np.ones(len(visits))) - 1, 0)
        if not contrasts.any():
            return _Spreads(noise**0.5, overall**0.5, overall**0.5)
        local_noise = (pairs.by_state(within) + noise) / (pairs.by_state(visits - 1) + 1)
        excess = visits @ (targets - means[pairs.state]) ** 2 - contrasts @ local_noise
        exposure = visits.sum() - np.sum(visits**2 / state_visits[pairs.state])
        actions = (max(excess, 0) + np.sqrt(2 * contrasts @ local_noise**2)) / exposure
        return _Spreads(noise**0.5, actions**0.5, max(overall - noise, actions) ** 0.5)

    @functools.cached_property
    def _leaving(self) -> Floats:
        """The share of each pair's steps that leave its state. The others have large weights, but no noise to weigh."""
        return np.asarray(1 - self._pairs.stays / self._counts.visits)

    @functools.cached_property
    def _mean_rewards(self) -> Floats:
        return self._counts.rewards / np.maximum(self._counts.visits, 1)

    @functools.cached_property
    def _solution(self) -> Floats:
        return solve(self._matrix, self._smoother @ self._mean_rewards)

    @functools.cached_property
    def _targets(self) -> Floats:
        return self._mean_rewards + self._discount * (self._successors @ self._solution[:-1])

    @functools.cached_property
    def _tables(self) -> tuple[Floats, Floats, Floats, Any]:
        pairs = self._pairs
        means = self._unknown * self._solution[-1] + pairs.by_state(self._share * self._targets)
        gaps = self._trust * (self._targets - means[pairs.state])
        deviations = sparse.csr_array((gaps, (pairs.state, pairs.action)), (pairs.state_count, pairs.action.max() + 1))
        return self._solution[:-1] * (1 - pairs.absorbing), means[pairs.state] + gaps, means, deviations

    @functools.cached_property
    def _occupancy(self) -> Floats:
        return solve(self._matrix.T, np.append(self._counts.starts / self._counts.starts.sum(), 0))

    @functools.cached_property
    def _pair_weights(self) -> Floats:
        return np.asarray(self._smoother.T @ self._occupancy)


def label_model(pairs: Pairs, policy: Policy | None, table: Sparse, discount: float) -> Model:
    """Fit with the ridge that makes the start value's error least, noise and bias together."""

    def fitted(counts: Counts, ridge: float, eta: float) -> PooledTable:
        return PooledTable(pairs, counts, policy, table, discount, ridge, eta)

    spreads = fitted(pairs.whole, 0.25, 0.1).spreads()
    eta = float(np.clip((spreads.actions / spreads.states) ** 2, 1e-3, 1)) if spreads.states else 1.0
    candidates = [fitted(pairs.whole, ridge, eta) for ridge in (_RIDGES if spreads.noise else (0.0,))]
    best = min(candidates, key=lambda candidate: np.hypot(*candidate.risk(spreads)))
    # Half a log has more loops that it never shows a way out of, and only a ridge opens those.
    odd, even = (fitted(counts, max(best.ridge, _RIDGES[0]), eta) for counts in reversed(pairs.halves))
    settings: dict[str, float | str] = {"features": "intercept, state, state and action", "ridge": best.ridge}
    return Model(best, (odd, even), best.risk(spreads)[1], best.amplification(), settings)
