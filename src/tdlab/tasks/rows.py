"""Turn the behaviour's outcomes into the rows that a learner sees."""

from functools import cached_property

import numpy as np

from tdlab.arrays import Flags, Floats, Integers, Matrix
from tdlab.indexed import IndexedBatch
from tdlab.tasks.outcomes import Outcomes
from tdlab.transitions import Transitions


class RowMaker:
    """The outcomes that the behaviour can meet, and a task's arrays by state."""

    def __init__(self, steps: Outcomes, features: Matrix, target: Floats, behavior: Floats, active: Flags) -> None:
        self.steps, self._features, self._active = steps, features, active
        self._target = target[steps.state, steps.action]
        self._ratios = self._target / behavior[steps.state, steps.action]

    @property
    def numbers_per_row(self) -> float:
        return 2 * self._features.size / len(self._active) + 10

    def rows(self, drawn: Integers, paired: bool = False, last: bool = False) -> Transitions:
        """The transitions for these entries of `steps`. The `last` of a run end in a truncation or a termination."""
        steps, states = self.steps, self.steps.state[drawn]
        truncated = np.zeros(len(drawn), dtype=bool)
        truncated[-1] = self._is_cut_off(drawn, last)
        return Transitions(
            self._features_of(states),
            steps.reward[drawn],
            self._features_of(steps.next_state[drawn]),
            discount=steps.discount[drawn],
            ratios=self._ratios[drawn],
            terminated=steps.terminated[drawn],
            truncated=truncated,
            target_probabilities=self._target[drawn],
            interest=self._active[states] & (np.arange(len(drawn)) % 2 == 1) if paired else self._active[states],
        )

    def indexed_batch(self, drawn: Integers, last: bool) -> IndexedBatch:
        """The same rows, from a table of every outcome."""
        return IndexedBatch(self._transition_table, drawn, self._is_cut_off(drawn, last))

    @cached_property
    def _transition_table(self) -> Transitions:
        return self.rows(np.arange(len(self._ratios)))

    def _is_cut_off(self, drawn: Integers, last: bool) -> bool:
        return last and not self.steps.terminated[drawn[-1]]

    def _features_of(self, states: Integers) -> Matrix:
        return self._features.take(states, axis=0) if isinstance(self._features, np.ndarray) else self._features[states]
