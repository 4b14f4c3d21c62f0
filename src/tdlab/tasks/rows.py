"""Turn the behaviour's outcomes into the rows that a learner sees."""

from dataclasses import dataclass

import numpy as np

from tdlab.arrays import Flags, Floats, Integers, Matrix
from tdlab.tasks.outcomes import Outcomes
from tdlab.transitions import Transitions


@dataclass(frozen=True, eq=False)
class RowMaker:
    """The outcomes that the behaviour can meet, and a task's arrays by state."""

    steps: Outcomes
    features: Matrix
    target: Floats
    behavior: Floats
    active: Flags

    @property
    def numbers_per_row(self) -> float:
        return 2 * self.features.size / len(self.active) + 10

    def rows(self, drawn: Integers, paired: bool = False, cut_off: bool = False) -> Transitions:
        """The transitions for these entries of `steps`."""
        steps, states = self.steps, self.steps.state[drawn]
        target, behavior = (policy[steps.state, steps.action] for policy in (self.target, self.behavior))
        terminated, truncated = steps.terminated[drawn], np.zeros(len(drawn), dtype=bool)
        truncated[-1] = cut_off and not terminated[-1]
        return Transitions(
            self._features_of(states),
            steps.reward[drawn],
            self._features_of(steps.next_state[drawn]),
            discount=steps.discount[drawn],
            ratios=(target / behavior)[drawn],
            terminated=terminated,
            truncated=truncated,
            target_probabilities=target[drawn],
            interest=self.active[states] & (np.arange(len(drawn)) % 2 == 1) if paired else self.active[states],
        )

    def _features_of(self, states: Integers) -> Matrix:
        return self.features.take(states, axis=0) if isinstance(self.features, np.ndarray) else self.features[states]
