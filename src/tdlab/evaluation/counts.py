"""All that a model over labels needs from a log: counts by state, action and successor."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from scipy import sparse

from tdlab.arrays import Floats, Integers, Sparse, sums_by
from tdlab.evaluation.sampling import Units
from tdlab.logs import Log, Policy, Steps

_ROWS_TO_SHOW_ABSORPTION = 10


def codes(steps: Steps, name: str) -> Integers:
    """A column of label codes; all one label if the log has no such column."""
    found: Integers | None = getattr(steps, name)
    return np.zeros(len(steps), np.int32) if found is None else found


@dataclass(frozen=True)
class Counts:
    """Sums over steps. `starts` has an entry for each state, and the rest a row for each logged pair."""

    starts: Floats
    visits: Floats
    rewards: Floats
    squared_rewards: Floats
    moves: Sparse
    """[pair, successor]: steps that did not terminate."""
    move_rewards: Sparse

    def __add__(self, other: Self) -> "Counts":
        return Counts(*(getattr(self, field.name) + getattr(other, field.name) for field in fields(self)))


class Pairs:
    """The pairs of state and action that a log shows.

    Attributes:
        state, action: Of each pair.
        halves: Counts over the even and the odd units.
        whole: Counts over all.
        stays: How often each pair led straight back to its state.
        least_propensity, most_propensity: Logged for each pair, if any were.
    """

    def __init__(self, log: Log, units: Units) -> None:
        self.log, self.state_count = log, max(1, len(log.states))
        shape = (self.state_count, max(1, len(log.actions)))
        self._index: Any = sparse.csr_array(shape)
        for steps in log.batches():
            self._index = self._index + sparse.csr_array(
                (np.ones(len(steps)), (codes(steps, "state"), codes(steps, "action"))), shape
            )
        self._index.sum_duplicates()
        self._index.data = np.arange(self._index.nnz, dtype=float)
        self.state, self.action = self._index.tocoo().coords

        self.least_propensity, self.most_propensity = np.full(len(self.state), np.inf), np.zeros(len(self.state))
        halves: list[Counts] = []
        for steps, unit in units.batches():
            pair = self.of(steps)
            more = [self._count(steps, pair, unit % 2 == half) for half in (0, 1)]
            halves = [sums + new for sums, new in zip(halves, more, strict=True)] if halves else more
            if steps.propensity is not None:
                np.minimum.at(self.least_propensity, pair, steps.propensity)
                np.maximum.at(self.most_propensity, pair, steps.propensity)
        self.halves, self.whole = halves, halves[0] + halves[1]
        self.stays = self.whole.moves[np.arange(len(self.state)), self.state]
        self.absorbing = self._absorbing()

    def of(self, steps: Steps) -> Integers:
        """Each step's pair."""
        return np.asarray(self._index[codes(steps, "state"), codes(steps, "action")], np.intp)

    def by_state(self, values: Floats) -> Floats:
        """Sums over each state's pairs."""
        return sums_by(self.state, values, self.state_count)

    def into_states(self, weights: Floats) -> Sparse:
        """The matrix that takes those sums, with a weight on each pair."""
        places = (self.state, np.arange(len(weights)))
        return sparse.csr_array((weights, places), (self.state_count, len(weights)))

    def successors(self, counts: Counts) -> Sparse:
        """[pair, successor]: the chance of going on there."""
        rows, columns = sparse.diags_array(1 / np.maximum(counts.visits, 1)), sparse.diags_array(1.0 - self.absorbing)
        return sparse.csr_array(rows @ counts.moves @ columns)

    def policy_table(self, policy: Policy | None) -> Sparse:
        """[state, action]: the policy's mean probabilities, or with no policy the log's own frequencies."""
        if policy is not None and policy.matrix is not None:
            return policy.matrix
        sums: Any = sparse.csr_array((self.whole.visits, (self.state, self.action)), self._index.shape)
        if policy is not None:
            sums = sparse.csr_array((self.state_count, len(policy.actions)))
            for steps in self.log.batches():
                places = (codes(steps, "state"), np.arange(len(steps)))
                members = sparse.csr_array((np.ones(len(steps)), places), (self.state_count, len(steps)))
                sums += members @ sparse.csr_array(policy.probabilities(steps))
        return sparse.csr_array(sparse.diags_array(1 / np.maximum(self.by_state(self.whole.visits), 1)) @ sums)

    @property
    def explain_propensities(self) -> bool:
        """Whether the logging policy seems to have looked at nothing but the label."""
        return not np.any(self.most_propensity > 1.01 * self.least_propensity)

    def _count(self, steps: Steps, pair: Integers, chosen: Any) -> Counts:
        size, moved = len(self.state), chosen & ~steps.terminated
        places = (pair[moved], codes(steps, "next_state")[moved])
        return Counts(
            sums_by(codes(steps, "state"), chosen & steps.first, self.state_count),
            sums_by(pair, chosen, size),
            sums_by(pair, chosen * steps.reward, size),
            sums_by(pair, chosen * steps.reward**2, size),
            sparse.csr_array((np.ones(moved.sum()), places), (size, self.state_count)),
            sparse.csr_array((steps.reward[moved], places), (size, self.state_count)),
        )

    def _absorbing(self) -> Floats:
        """States that the log never leaves and that earn nothing: an episode's end by another name."""
        visits = self.by_state(self.whole.visits)
        idle = (self.by_state(self.stays) == visits) & (self.by_state(self.whole.squared_rewards) == 0)
        return np.asarray(idle & (visits >= _ROWS_TO_SHOW_ABSORPTION), float)
