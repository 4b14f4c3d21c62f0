"""What a log can't show, as named bounds on how far the estimate may be off."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from scipy import sparse, special

from tdlab.arrays import Floats, Sparse
from tdlab.evaluation.gain import Nuisances
from tdlab.evaluation.result import Gap
from tdlab.evaluation.statistic import Statistic, by_cluster, ratio
from tdlab.fitting.blocks import one_hot
from tdlab.fitting.folds import Folds, Part
from tdlab.fitting.survey import Interval
from tdlab.fitting.target import Target

AVOIDED, UNLOGGED, PROPENSITIES, CUT_OFF = "avoided actions", "unlogged actions", "estimated propensities", "cut-off"
_GAPS_SHOWN, _THREE_SIGMA, _POWER = 10, 0.0027, 0.8
_UNSEEN_EVENTS = 3
"""The rule of three: an event that is expected more often than this fails to show only 5% of the time."""


class ExposureSums(TypedDict):
    gaps: Sparse
    avoided: float
    shortfall: Floats
    squared_errors: Floats
    amplification: float
    leverage: Floats


def exposure_sums(
    folds: Folds, target: Target, part: Part, ratios: Floats, found: Nuisances, baseline: Floats | None
) -> ExposureSums:
    """How much of the policy's weight rests on what. `baseline` is each reward's weight in the value of that."""
    choices, weights = target.choices(part), np.maximum(found.weights, 0)
    errors, rewarded = part.td_errors(found.logged_values), np.abs(found.weights * ratios)
    moved = np.abs(found.weights * ratios - (found.logged_weights if baseline is None else baseline))
    return {
        "gaps": one_hot(choices.state, target.pairs.shape[0]).T @ (sparse.diags_array(weights) @ choices.unlogged),
        "avoided": (weights @ choices.avoided).sum(),
        "shortfall": by_cluster(folds, part, found.logged_weights * (1 - ratios)),
        "squared_errors": np.array([errors**2, np.ones(len(part))]) @ (1 / target.propensities(part)),
        "amplification": np.abs(found.weights).sum(),
        "leverage": np.array([[each @ each, each.sum()] for each in (rewarded, moved)]),
    }


@dataclass(frozen=True)
class Exposure:
    """From the sums above. Shares are of the policy's episodes, discounted by when they meet such an action.

    Attributes:
        unsupported: The share that meet an action that the log never shows there, at most.
        avoided: The part of that which the logging policy avoids, as its propensities or the mean ratio show.
        misplaced: Where propensities are estimated: how much weight they are seen to misplace.
        spread: The size of a TD error, with all actions counting alike. It bounds how much their values differ.
        leverages: What a typical step's reward adds to the value, and to the gain.
    """

    unsupported: float
    avoided: float
    unlogged: float
    misplaced: float
    spread: float
    amplification: float
    leverages: Floats
    gaps: list[Gap]

    @classmethod
    def of(cls, folds: Folds, target: Target, sums: ExposureSums, episodes: Floats) -> "Exposure":
        log, count, scale = folds.log, episodes.sum(), folds.discounts.scale
        # Ratios average 1, less the policy's chance of actions that the logging policy avoids.
        shortfall = ratio(sums["shortfall"], episodes)
        least, _ = shortfall.interval(_THREE_SIGMA) or (0, 0)
        missing = shortfall.value if folds.count > 1 and least > 1e-9 else 0.0
        gaps, known = sparse.coo_array(sums["gaps"] / count), sums["avoided"] / count
        listed = [
            Gap(log.states[gaps.row[at]] if log.states else None, target.policy.actions[gaps.col[at]], chance)
            for at in np.argsort(-gaps.data, kind="stable")[:_GAPS_SHOWN]
            if (chance := min(1.0, float(gaps.data[at]) / scale)) > 1e-12
        ]
        unlogged, (squares, sizes) = max(0.0, float(gaps.sum() - known)), sums["leverage"].T
        return cls(
            unsupported=float(min(1, (known + missing + unlogged) / scale)),
            avoided=float(min(1, (known + missing) / scale)),
            unlogged=unlogged,
            misplaced=abs(shortfall.value - missing),
            spread=float(np.divide(*sums["squared_errors"])) ** 0.5,
            amplification=float(sums["amplification"] / count / scale),
            leverages=squares / np.where(sizes > 0, sizes, 1) / count,
            gaps=listed,
        )

    def unseen_rewards(self, folds: Folds) -> tuple[Interval, Interval]:
        """How far a few more of the least or the greatest reward would move the gain, and the value.

        Rewards that chance kept out of the log leave no trace in the standard error. Either can move the gain either
        way, since it may fall on an action that the policy takes more often or less.
        """
        least, greatest = folds.survey.rewards
        ends = (least, greatest) if least < greatest else (min(least, 0), max(greatest, 0))
        value, gain = (toward(folds.survey.mean_reward, ends, _UNSEEN_EVENTS * each) for each in self.leverages)
        return either_way(max(gain, key=abs)), value

    def bounds(self, folds: Folds, value: float) -> dict[str, Interval]:
        """By how much each may move the estimate, down and up."""
        bounds = {AVOIDED: toward(value, folds.survey.possible, self.avoided)}
        if not folds.log.has_propensities:  # True ones make up for the actions that are absent by chance.
            bounds |= {
                UNLOGGED: either_way(self.unlogged * self.spread),
                PROPENSITIES: either_way(self.misplaced * self.spread / 2),
            }
        return bounds


def either_way(size: float) -> Interval:
    return -abs(size), abs(size)


def toward(value: float, ends: Interval, share: float) -> Interval:
    """The change if this share of the episodes earned either end."""
    return share * min(ends[0] - value, 0), share * max(ends[1] - value, 0)


def interval(estimates: list[Statistic], level: float, unseen: Interval, bounds: list[Interval]) -> Interval | None:
    """It spans each estimate's interval for noise. What is `unseen` adds as noise would, and bounds in full."""
    if not (spans := [ends for each in estimates if (ends := each.interval(level))]):
        return None
    centre = estimates[0].value
    noise = centre + np.hypot(np.array([np.min(spans), np.max(spans)]) - centre, unseen) * [-1, 1]
    low, high = np.sum([noise, *bounds], axis=0)
    return float(low), float(high)


def growth_needed(estimates: list[Statistic], level: float, unseen: Interval, bounds: dict[str, Interval]) -> float:
    """By what factor the log must grow for that interval to leave out zero, 80% of the time, if the estimate is true.

    It is infinite if the bounds that more of the same log can't narrow reach zero by themselves.
    """
    centre = estimates[0].value
    side = int(centre < 0)
    noise = abs((interval(estimates, level, (0, 0), []) or (np.inf, np.inf))[side] - centre)
    lasting = sum(abs(ends[side]) for kind, ends in bounds.items() if kind in (AVOIDED, CUT_OFF))
    fading = sum(abs(ends[side]) for ends in bounds.values()) - lasting
    factors, luck = np.geomspace(1, 1e15, 3000), special.ndtri(_POWER) * estimates[0].error
    reach = (np.hypot(noise, unseen[side] / factors**0.5) + luck + fading) / factors**0.5
    return float(factors[reach < abs(centre) - lasting].min(initial=np.inf))
