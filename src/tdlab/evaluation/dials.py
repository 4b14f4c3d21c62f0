"""The one rule for the headline's settings: assume as little as is cheap, and less if the log objects.

The constants were chosen on the tuning worlds of benchmarks/calibration.py.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from tdlab.arrays import Floats
from tdlab.evaluation.gain import LOGGED, PRODUCTS, TRACE_DECAYS, UNSHRUNK, Scores
from tdlab.evaluation.statistic import Statistic, ratio
from tdlab.evaluation.views import ENDLESS, POOLED, TIMED

_COST, _COST_OF_FULL_RETURNS, _COST_IF_NOT_MARKOV = 1.25, 1.6, 2.0
"""What may be paid to assume less, as a multiple of the standard error. At λ = 1 no error in V can bias the gain."""
_TIMES_DISAGREE, _DISAGREE, _REFUTED = 2.0, 2.5, 3.5
"""In standard errors of a difference."""


class Setting(NamedTuple):
    """How time is treated; λ; whether w is products of ratios; how far episodes' levels count; if U has no ridge."""

    time: str
    trace_decay: float
    products: bool = False
    levels: float = 0.0
    unshrunk: bool = False


@dataclass(frozen=True)
class Ladder:
    """The estimates at every setting.

    Attributes:
        gains: For each treatment of time, from the setting that assumes most to the one that assumes least.
        logged: The logging policy's value.
        doubly_robust: The target's, by products of ratios.
        tails: The parts of the gain and of the value that lie beyond the end of the records.
    """

    gains: dict[Setting, Statistic]
    logged: Statistic
    doubly_robust: Statistic
    tails: tuple[float, float]

    @classmethod
    def of(cls, scores: Mapping[str, Scores], episodes: Floats, trust_products: bool) -> Self:
        """From each view's scores by cluster."""
        means = {time: {key: ratio(each, episodes) for key, each in own.items()} for time, own in scores.items()}
        tails = 0.0, 0.0
        if endless := means.pop(ENDLESS, None):
            gain, logged = (endless[key] - means[TIMED][key] for key in (0.0, LOGGED))
            means[TIMED] = {key: each + (logged if key == LOGGED else gain) for key, each in means[TIMED].items()}
            means[TIMED][UNSHRUNK] = endless[UNSHRUNK]
            tails = gain.value, gain.value + logged.value
        gains = {
            Setting(time, decay): own[decay] for time, own in means.items() for decay in TRACE_DECAYS if decay in own
        }
        gains |= {Setting(time, 0.0, unshrunk=True): own[UNSHRUNK] for time, own in means.items()}
        if TIMED in means and trust_products:
            gains[Setting(TIMED, 1.0, products=True)] = means[TIMED][PRODUCTS]
        fullest = means.get(TIMED, means[POOLED])
        return cls(gains, fullest[LOGGED], fullest[LOGGED] + fullest[PRODUCTS], tails)

    def against(self, baseline: "Ladder") -> "Ladder":
        """With gains over another policy in place of the logging policy, at the settings that both have."""
        gains = {each: own - baseline.gains[each] for each, own in self.gains.items() if each in baseline.gains}
        return replace(self, gains=gains, tails=(self.tails[0] - baseline.tails[0], self.tails[1]))

    def choose(self, markov: bool, delayed: bool) -> dict[Setting, Statistic]:
        """The gain that is the estimate, and then any others whose intervals the answer's must span.

        Args:
            markov: Whether the state passed the specification test.
            delayed: Whether actions were seen to move later TD errors.
        """
        gains, pooled, timed = self.gains, Setting(POOLED, 0.0), Setting(TIMED, 0.0)
        narrowest = min(gains[each].error for each in (pooled, timed) if each in gains)
        cost = _COST if markov else _COST_IF_NOT_MARKOV
        trend = timed in gains and self._distance(pooled, timed) > _TIMES_DISAGREE
        by_step = trend or (timed in gains and gains[timed].error <= cost * narrowest)
        rungs = [each for each in gains if each == Setting(TIMED if by_step else POOLED, each.trace_decay)]
        worst = [max(self._distance(each, other) for other in rungs[at:]) for at, each in enumerate(rungs)]
        agreed = next(at for at, each in enumerate(worst) if each < _DISAGREE)
        markov = markov and worst[0] < _REFUTED

        budget = (_COST if markov else _COST_IF_NOT_MARKOV) * narrowest
        if trend or agreed:
            budget = max(budget, _COST * gains[rungs[agreed]].error)
        budgets = {False: budget, True: max(budget, _COST_OF_FULL_RETURNS * narrowest)}
        cheap = [each for each in gains if gains[each].error <= budgets[each.trace_decay == 1]]
        lightest = max([rungs[agreed], *(each for each in rungs if each in cheap)])
        spanned = [rungs[0] if markov else lightest, rungs[agreed], lightest]
        if agreed or delayed:  # Effects then outlast the state, and only whole returns are sure to count all of them.
            spanned.append(rungs[-1])
        # Products of ratios can miss rare episodes and not show it, so they only ever widen the interval.
        spanned += [
            each for each in gains if each.products and (each in cheap or self._distance(spanned[0], each) > _DISAGREE)
        ]
        unshrunk = rungs[0]._replace(unshrunk=True)
        if (shrinkage := self._distance(rungs[0], unshrunk)) > _DISAGREE:
            spanned.insert(0 if shrinkage > _REFUTED else 1, unshrunk)
        return {each: gains[each] for each in spanned}

    def _distance(self, first: Setting, second: Setting) -> float:
        """A difference under a tenth of the estimate's own error doesn't matter, however sure it is."""
        gap = self.gains[first] - self.gains[second]
        return abs(gap.value) / (float(np.hypot(gap.error, self.gains[first].error / 10)) or np.inf)
