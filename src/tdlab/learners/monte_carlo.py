"""Gradient Monte Carlo, which must wait for an episode to end."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from tdlab import checks
from tdlab.archive import within
from tdlab.arrays import Flags, Floats, scale_rows
from tdlab.compiling import kernel
from tdlab.errors import DivergenceError, InputError
from tdlab.learners.base import as_row
from tdlab.learners.incremental import RuleLearner, RuleState
from tdlab.rules import one_vector
from tdlab.transitions import Transitions


@kernel
def _returns(rewards: Floats, discounts: Floats, ratios: Floats, ends: Flags) -> tuple[Floats, Floats]:
    """G = ρ(R + γ'G') as two parts: the rewards, and the weight of the value where the episode stops."""
    returns, tails = np.empty(len(rewards)), np.empty(len(rewards))
    total, tail = 0.0, 1.0
    for t in range(len(rewards) - 1, -1, -1):
        if ends[t]:
            total, tail = 0.0, 1.0
        returns[t] = total = ratios[t] * (rewards[t] + discounts[t] * total)
        tails[t] = tail = ratios[t] * discounts[t] * tail
    return returns, tails


def _ends(data: Transitions) -> Flags:
    return data.terminated | data.truncated


class _MonteCarloState(RuleState):
    waiting: tuple[Transitions, ...] = ()

    def learn(self, data: Transitions) -> None:
        data.require_finite()
        ends = np.flatnonzero(_ends(data))
        finished = ends[-1] + 1 if len(ends) else 0
        if finished:
            episodes = Transitions.concatenate([*self.waiting, data[:finished]]) if self.waiting else data[:finished]
            self.waiting = ()
            super().learn(self._with_targets(episodes))
        if finished < len(data):
            self.waiting += (Transitions.concatenate([data[finished:]]),)

    def arrays(self) -> dict[str, Any]:
        waiting = Transitions.concatenate(self.waiting).arrays() if self.waiting else {}
        return super().arrays() | {f"waiting/{name}": array for name, array in waiting.items()}

    def restore(self, arrays: Mapping[str, Any]) -> None:
        super().restore(arrays)
        if waiting := within(arrays, "waiting"):
            self.waiting = (Transitions(**waiting),)

    def _with_targets(self, episodes: Transitions) -> Transitions:
        """Each row as one step to its episode's end, so that TD's update is the update toward its return."""
        ends = _ends(episodes)
        returns, tails = _returns(np.array(episodes.rewards), episodes.continuation, np.array(episodes.ratios), ends)
        if not np.isfinite(returns + tails).all():
            raise DivergenceError(self.steps, "A product of ratios overflowed. Use TDC or LSTD, which bootstrap.")
        if not tails.any():
            return Transitions(episodes.features, returns, episodes.features, discount=0.0)
        last_rows = np.flatnonzero(ends)[np.cumsum(ends) - ends]
        return Transitions(episodes.features, returns, scale_rows(tails, episodes.next_features[last_rows]), 1.0)


class GradientMC(RuleLearner):
    """Gradient Monte Carlo: w += α(G - w·x)x, with G = ρ(R + γ'G') (Sutton & Barto §9.3).

    Converges to the least value error. An episode's rows are learnt when it ends, and held until then; a
    truncated one bootstraps from its last state.
    """

    name = "gradient-mc"
    rule = one_vector.TD
    state_type = _MonteCarloState
    needs_order = True

    def fit(self, data: Transitions, passes: int = 1) -> Self:
        if isinstance(data, Transitions) and not _ends(data).any():
            raise InputError("Monte Carlo learns when an episode ends, and none does. Mark the last row truncated.")
        return super().fit(data, passes)

    def update(self, features: Any, target: ArrayLike) -> Self:
        """w += α(target - w·x)x, for any target."""
        x = as_row("features", features)
        return self._take(Transitions(x, checks.bounded_array("target", target)[None], x, 0.0), RuleState.learn)
