"""The ways to treat time: pool the steps of all times, or weigh each as the discount does."""

from dataclasses import dataclass

import numpy as np

from tdlab.arrays import Floats
from tdlab.fitting.blocks import Block
from tdlab.fitting.encoder import Encoder, clocks
from tdlab.fitting.folds import STEP, Folds, Part
from tdlab.fitting.survey import Surprises
from tdlab.solvers.traces import accumulate

POOLED, TIMED, ENDLESS = "pooled", "by step", "endless"
_LEAST_FOLLOWED = 0.1
"""The log speaks for a step as long as this share of the episodes that would reach it are still on record."""
_NEGLIGIBLE, _MANY = 1e-4, 100


@dataclass(frozen=True, eq=False)
class Lifetime(Block):
    """The discounted number of steps to come, by the step's index: the value of any level that all rewards share."""

    remaining: Floats

    def __call__(self, inputs: Floats) -> Floats:
        return self.remaining.take(inputs[:, self.positions].astype(int), mode="clip")

    @property
    def penalty(self) -> Floats:
        return np.array([_NEGLIGIBLE])


@dataclass(frozen=True, eq=False)
class Level(Block):
    """The mean surprise in the rewards of a step's whole episode or block, which stands for what sets that apart."""

    surprises: Surprises

    def __call__(self, inputs: Floats) -> Floats:
        return np.zeros((len(inputs), 1))

    def encode(self, part: Part) -> Floats:
        run = np.cumsum(~np.roll(part.follows, 1)) - 1
        levels = np.empty(len(part.states))
        levels[: len(part)] = (np.bincount(run, self.surprises(part.steps)) / np.bincount(run))[run]
        levels[part.successor] = levels[: len(part)].copy()
        return np.clip(levels, -3, 3)[:, None]

    @property
    def penalty(self) -> Floats:
        return np.array([_NEGLIGIBLE])


@dataclass(frozen=True, eq=False)
class View:
    """One of them.

    Attributes:
        weights: Of the rows, by the step's index; the last holds from there on.
        clock: Its features of the step's index.
        horizon: The number of steps after which an episode counts as over.
    """

    weights: Floats
    clock: tuple[Block, ...] = ()
    horizon: float = np.inf

    def encoder(self, states: Encoder) -> Encoder:
        return states.plus(*self.clock)

    def row_weights(self, part: Part) -> Floats:
        return self.weights.take(part.steps.index, mode="clip") * (part.steps.index < self.horizon)

    def continuation(self, part: Part) -> Floats:
        return part.continuation * (part.steps.index + 1 < self.horizon)


def views_of(folds: Folds) -> dict[str, View]:
    """Those that differ for this log. If records are cut off, `TIMED` stops where they do, and `ENDLESS` goes on."""
    survey, pooled = folds.survey, View(np.ones(1))
    if folds.kind == "block" or folds.discounts.average or (survey.longest == 1 and not survey.leaving.any()):
        return {POOLED: pooled}
    going_on = survey.leaving + np.append(survey.reaching[1:], 0)
    followed = np.cumprod(np.append(1, 1 - survey.leaving / np.maximum(going_on, 1)))  # Kaplan and Meier's estimate.
    horizon = int(np.count_nonzero(followed[:-1] >= _LEAST_FOLLOWED))
    weights = folds.discount ** np.arange(len(going_on)) / np.maximum(followed[:-1], _LEAST_FOLLOWED)
    beyond = folds.discount * weights[horizon - 1] * going_on[horizon - 1] / survey.episodes
    weights *= (weights @ survey.reaching) / (weights**2 @ survey.reaching)  # So that a ridge is worth so many rows.

    def timed(steps: int) -> tuple[Block, ...]:
        # Where few episodes remain, their own lengths would show in the feature, so its last value holds from there.
        known = max(1, min(steps, int(np.count_nonzero(survey.reaching >= min(_MANY, survey.episodes)))))
        onward = folds.discount * going_on[:steps] / survey.reaching[:steps]
        remaining = accumulate(onward[::-1], np.ones(steps))[::-1]
        return *clocks(folds, weights[:steps]), Lifetime(np.array([STEP]), remaining[:known] / remaining.max())

    if beyond < _NEGLIGIBLE:
        return {POOLED: pooled, TIMED: View(weights, timed(len(weights)))}
    # The clock stops early, so that it is the last third of the record that goes on for ever, not its last step.
    early = weights[: 2 * (horizon - 1) // 3 + 1]
    return {
        POOLED: pooled,
        TIMED: View(weights, timed(horizon), horizon),
        ENDLESS: View(weights, tuple(clocks(folds, early))),
    }
