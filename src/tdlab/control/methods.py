"""The control methods: each is a prediction rule, and a choice of what to bootstrap from."""

import math
from dataclasses import dataclass, field
from typing import SupportsFloat

from numpy.typing import ArrayLike

from tdlab import checks
from tdlab.control.agent import Agent
from tdlab.control.engine import Backup
from tdlab.errors import InputError
from tdlab.learners import GQ, TD, Relative, RuleLearner, TrueOnlineTD
from tdlab.learners.schedules import StepSize

# Values move as the policy does, so the default steps don't fall. On CartPole an α of half this learnt less reliably.
# A smaller β learns Mountain Car a little sooner, but holds the values of Baird's task less well.
_STEP_SIZE, _SECONDARY_STEP_SIZE = Relative(0.5), Relative(0.2)


def _or(step_size: StepSize, default: Relative = _STEP_SIZE) -> StepSize:
    return default if step_size is None else step_size


@dataclass(frozen=True, eq=False)
class Sarsa(Agent):
    """Sarsa(λ): TD(λ) with δ = R + γq(S', A') - q(S, A) (Sutton & Barto §10.1, §12.7).

    Args:
        true_online: Use Dutch traces, which equal the online λ-return algorithm and bear larger steps.
    """

    name = "sarsa"
    _backup = Backup.SAMPLED

    true_online: bool = field(default=False, kw_only=True)

    def _learner(self) -> RuleLearner:
        method = TrueOnlineTD if checks.flags("true_online", self.true_online) else TD
        return method(_or(self.step_size), trace_decay=self.trace_decay)


class ExpectedSarsa(Agent):
    """Expected Sarsa(λ): δ = R + γ Σ π(a|S')q(S', a) - q(S, A), for its own ε-greedy π (Sutton & Barto §6.6)."""

    name = "expected-sarsa"
    _backup = Backup.EXPECTED

    def _learner(self) -> RuleLearner:
        return TD(_or(self.step_size), trace_decay=self.trace_decay)


class QLearning(Agent):
    """Watkins's Q(λ): δ = R + γ max q(S', a) - q(S, A), and an action that isn't greedy cuts the trace.

    With features that states share it can diverge at any step size (Sutton & Barto §11.2, §12.10).
    """

    name = "q-learning"
    remedy = "Lower the step size, or leave it out. Q-learning can diverge at any step size: use GreedyGQ or Sarsa."
    _backup = Backup.GREEDY_CUT

    def _learner(self) -> RuleLearner:
        return TD(_or(self.step_size), trace_decay=self.trace_decay)


@dataclass(frozen=True, eq=False)
class GreedyGQ(Agent):
    """Greedy-GQ(λ): GQ(λ) with the greedy policy as its target (Maei, Szepesvári, Bhatnagar & Sutton 2010).

    It descends the projected Bellman error, which here may have local minima. Its guarantee is for a fixed behaviour,
    such as `exploration=1`, and a β that is large enough beside α.

    Args:
        secondary_step_size: β, for the secondary weights; absolute, like `step_size`, and derived if left out.
    """

    name = "greedy-gq"
    remedy = "Lower the step sizes, keeping the secondary one the larger."
    _backup = Backup.GREEDY_WEIGHTED

    secondary_step_size: StepSize = field(default=None, kw_only=True)

    def _learner(self) -> RuleLearner:
        return GQ(
            _or(self.step_size), _or(self.secondary_step_size, _SECONDARY_STEP_SIZE), trace_decay=self.trace_decay
        )


@dataclass(frozen=True, eq=False)
class DifferentialSarsa(Agent):
    """Differential Sarsa(λ), for a run that never terminates: δ = R - R̄ + q(S', A') - q(S, A) (Sutton & Barto §10.3).

    R̄ += ηαδu, with the trace u ← λu + 1. There is no discount, and λ must be below 1.

    Args:
        reward_step_ratio: η.
    """

    name = "differential-sarsa"
    _backup = Backup.SAMPLED

    discount: float = field(default=1.0, init=False, repr=False)
    reward_step_ratio: float = field(default=0.1, kw_only=True)

    @property
    def average_reward(self) -> float:
        """R̄, the long-run reward a step of the agent's own ε-greedy policy."""
        return self._reward_feature() * float(self._learnt().engine.vector("weights", slice(-1, None))[0])

    def step(
        self, reward: SupportsFloat, observation: ArrayLike, terminated: bool = False, truncated: bool = False
    ) -> int | None:
        if terminated:
            raise InputError(f"{self.name} needs a run that never terminates, but this one did. Use Sarsa.")
        return super().step(reward, observation, terminated, truncated)

    def _learner(self) -> RuleLearner:
        learner = TD(_or(self.step_size), trace_decay=self.trace_decay)
        if self.trace_decay == 1:
            raise InputError("With no discount and no episodes, a trace_decay of 1 never fades. Use one below 1.")
        checks.positive("reward_step_ratio", self.reward_step_ratio)
        return learner

    def _reward_feature(self) -> float:
        return math.sqrt(self.reward_step_ratio)
