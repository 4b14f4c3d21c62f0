"""Where the policy that acts goes in the long run."""

from functools import cached_property

from tdlab.arrays import Flags, Floats
from tdlab.tasks import chains
from tdlab.tasks.outcomes import Outcomes


class BehaviorChain:
    """The behaviour's Markov chain, in which termination leads straight to a new start.

    Attributes:
        steps: The outcomes that the behaviour can meet.
        reachable: The states that it can come to.
    """

    def __init__(self, steps: Outcomes, start: Floats) -> None:
        self.steps, self._start = steps, start
        self._chain = chains.with_restarts(steps, start)
        self.reachable = chains.reachable(self._chain, start > 0)

    @cached_property
    def classes(self) -> list[Flags]:
        """The separate sets of states in which a run can settle."""
        return [members for members in chains.closed_classes(self._chain) if self.reachable[members].any()]

    def distribution(self) -> Floats:
        return chains.long_run_distribution(self._chain, self._start, self.classes)
