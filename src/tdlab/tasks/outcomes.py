"""An environment as a flat list of everything that can happen in one step."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from tdlab.arrays import Flags, Floats, Integers, sums_by
from tdlab.transitions import Transitions


class PossibleSteps(NamedTuple):
    """Each possible step as a row of `transitions`, with its long-run share of steps and the states it joins."""

    transitions: Transitions
    frequencies: Floats
    states: Integers
    next_states: Integers


class Outcomes(NamedTuple):
    """One entry for each possible result of an action, in order of state.

    Unlike an [s, a, s'] array, this can hold two results that reach one state but differ in reward or in
    whether they end the episode.
    """

    state: Integers
    action: Integers
    next_state: Integers
    probability: Floats
    reward: Floats
    discount: Floats
    terminated: Flags

    @property
    def continuation(self) -> Floats:
        """The weight of the next state's value: the discount, or 0 on termination."""
        return np.where(self.terminated, 0.0, self.discount)

    def under(self, policy: Floats) -> "Outcomes":
        """The outcomes that `policy` can meet, with their probabilities given the state alone."""
        weighted = self._replace(probability=self.probability * policy[self.state, self.action])
        return weighted._only(weighted.probability > 0)

    def leaving(self, states: Flags) -> "Outcomes":
        return self._only(states[self.state])

    def within(self, active: Flags) -> "Outcomes":
        """The same outcomes, where returns stop on leaving the `active` states and are zero outside them."""
        inside = active[self.state]
        return self._replace(reward=self.reward * inside, discount=self.discount * (inside & active[self.next_state]))

    def totals(self, states: int, actions: int) -> Floats:
        """The probability of all outcomes together, with shape (states, actions, 1)."""
        return sums_by(self.state * actions + self.action, self.probability, states * actions).reshape(states, -1, 1)

    def mean(self, values: Floats | Flags, states: int) -> Floats:
        """The probability-weighted sum of `values` for each state."""
        return sums_by(self.state, self.probability * values, states)

    def matrix(self, values: Floats | Flags, states: int) -> Floats:
        """The probability-weighted sum of `values` for each state and next state."""
        entries = (self.probability * values, (self.state, self.next_state))
        return sparse.coo_array(entries, shape=(states, states)).toarray()

    def _only(self, kept: Flags) -> "Outcomes":
        return self if kept.all() else Outcomes._make(column[kept] for column in self)
