"""What one pass shows of a log before anything is learnt: its pairs of state and action, rewards and lengths."""

import math
from dataclasses import replace
from typing import TypeAlias, TypedDict

import numpy as np
from scipy import sparse

from tdlab.arrays import Flags, Floats, Integers, Sparse, sums_by
from tdlab.errors import InputError
from tdlab.logs import Log, Steps
from tdlab.logs.steps import present
from tdlab.tables.limits import LONGEST_WHOLE_EPISODE

Interval: TypeAlias = tuple[float, float]
_ROWS_OF_PRIOR = 10
_IDLE = "it is in a state that is never left and earns nothing, so its episode is over"
_THINNED = "it ends an episode at a step where the rows that go on are lost, so to keep it would overstate endings"


def evenly(numbers: Integers, irrational: float = 0.6180339887498949) -> Floats:
    """Fractions that any run of whole numbers spreads evenly from 0 to 1. Each irrational gives its own."""
    products = numbers * irrational
    return np.asarray(products - np.floor(products))  # Ten times as quick as % 1.


def absorbing_labels(log: Log) -> Flags:
    """Those that the log never leaves and that earn nothing: an episode's end by another name."""

    def signs_of_life(steps: Steps) -> Floats:
        lively = (steps.reward != 0) | (steps.state != steps.next_state) | steps.terminated
        return sums_by(present(steps.state), lively, len(log.states))

    return np.asarray((log.reduce(signs_of_life) == 0) & (log.visits >= _ROWS_OF_PRIOR))


def cut_off(steps: Steps) -> Flags:
    """The last steps of episodes that didn't finish."""
    return np.asarray(steps.truncated & np.append(steps.episode[1:] != steps.episode[:-1], True))


def pair_codes(steps: Steps, actions: int) -> tuple[Integers, Integers]:
    """Each step's state and action, or 0 if the log has none. Where there was no choice, the action is `actions`."""
    state, action = (
        np.zeros(len(steps), np.int32) if codes is None else codes for codes in (steps.state, steps.action)
    )
    return state, action if steps.available is None else np.where(steps.available, action, actions)


class _Sums(TypedDict):
    pairs: Sparse
    propensities: tuple[Sparse, ...]
    reaching: Floats
    leaving: Floats
    longest: list[int]
    unfinished: int
    lost: dict[str, list[Integers]]
    texts: dict[int, Floats]
    rewards: float
    squared_rewards: float
    passing: list[float]
    final: list[float]


class Survey:
    """Counts and ranges over the steps that are used. To reach a label that is `absorbing` ends an episode.

    Attributes:
        pairs: [state, action] counts. The last column is for the steps with no choice.
        propensities, squared_propensities: Their means, for each entry of `pairs`.
        reaching: By index, the number of episodes with such a step.
        leaving: By index, the number that are cut off after it.
        dropped: The numbers of the rows that are not used, by reason.
        acted_from: For each feature that is text, by its place, the number of steps with each of its texts.
        rewards: The least and the greatest.
        possible: What a return can be, if rewards stay within the logged ones and episodes last no longer.
        limits: The same, however long they last; may be infinite.
    """

    def __init__(self, log: Log, discount: float, absorbing: Flags | None = None) -> None:
        self._log, self._absorbing = log, absorbing
        with np.errstate(over="ignore"):
            sums = log.reduce(self._sums)
        if not np.isfinite(sums["squared_rewards"]):
            raise InputError(f"The rewards of {log.name} are too large to square. Scale them down.")
        self.pairs: Sparse = sums["pairs"]
        self.propensities, self.squared_propensities = (each.data / self.pairs.data for each in sums["propensities"])
        self.transitions, self.longest = int(self.pairs.sum()), max(sums["longest"])
        self.reaching: Floats = sums["reaching"][: self.longest]
        self.leaving: Floats = sums["leaving"][: self.longest]
        self.episodes = int(self.reaching[0])
        self.dropped = log.dropped | {reason: np.sort(np.concatenate(rows)) for reason, rows in sums["lost"].items()}
        self.acted_from: dict[int, Floats] = sums["texts"]
        self.mean_reward = float(sums["rewards"] / self.transitions)
        self.reward_spread = math.sqrt(max(sums["squared_rewards"] / self.transitions - self.mean_reward**2, 0))

        passing, final, unfinished = [0.0, *sums["passing"]], sums["final"], bool(sums["unfinished"])
        self.rewards: Interval = min(sums["passing"] + final), max(sums["passing"] + final)
        # A last reward can be put off or never come; and one that never varies says nothing of what else might.
        if self.longest > 1 or unfinished or min(final) == max(final):
            final.append(0.0)

        def reach(steps: float) -> Interval:
            low, high = (extreme(final) + (extreme(passing) and extreme(passing) * steps) for extreme in (min, max))
            return low, high

        endless = 1 / (1 - discount) if discount < 1 else math.inf
        self.possible = reach(endless if unfinished and discount < 1 else min(endless, self.longest - (not unfinished)))
        self.limits = reach(endless)

    def per_step(self) -> None:
        """Make `possible` and `limits` those of a mean reward."""
        least, greatest = self.rewards
        self.possible = self.limits = self.rewards if least < greatest else (min(least, 0), max(greatest, 0))

    def take_ranges(self, whole: "Survey") -> None:
        """From a log of which this is a part, since a few episodes say little of what rewards can be."""
        self.rewards, self.possible, self.limits = whole.rewards, whole.possible, whole.limits

    def used(self, steps: Steps) -> tuple[Steps, dict[str, list[Integers]]]:
        """The steps to learn from, and the rows of the others by reason.

        A cut-off episode's last row has no successor, and is dropped. A terminal row needs none. To keep all of the
        one kind and none of the other would make episodes seem to end sooner than they do.
        """
        censoring, terminated = np.append(self._log.censoring, 0), steps.terminated
        thinned = terminated & (evenly(steps.episode + 1) < censoring[np.minimum(steps.index, len(censoring) - 1)])
        idle = np.zeros_like(thinned)
        if self._absorbing is not None:
            idle = self._absorbing[steps.state] & ~steps.first & ~thinned
            terminated = terminated | self._absorbing[steps.next_state]
        truncated = (steps.truncated | np.append((thinned & ~steps.first)[1:], False)) & ~terminated
        marked = replace(steps, terminated=terminated, truncated=truncated)
        lost = {reason: [steps.row[rows]] for reason, rows in ((_THINNED, thinned), (_IDLE, idle)) if rows.any()}
        return marked[~(thinned | idle)] if lost else marked, lost

    def _sums(self, steps: Steps) -> _Sums:
        steps, lost = self.used(steps)
        shape = max(1, len(self._log.states)), max(1, len(self._log.actions)) + 1
        places, ones = pair_codes(steps, shape[1] - 1), np.ones(len(steps))
        chances = ones if steps.propensity is None else steps.propensity
        ages = min(self._log.transitions, LONGEST_WHOLE_EPISODE)
        early, names, features = steps.index < ages, self._log.feature_columns, np.asarray(steps.features)
        texts = [(at := names.index(name), len(own), features[:, at]) for name, own in self._log.levels.items()]

        def extremes(values: Floats) -> list[float]:
            return [float(values.min()), float(values.max())] if len(values) else []

        return {
            "pairs": sparse.csr_array((ones, places), shape),
            "propensities": tuple(sparse.csr_array((chances**power, places), shape) for power in (1, 2)),
            "reaching": np.bincount(steps.index[early], minlength=ages).astype(float),
            "leaving": np.bincount(steps.index[early & cut_off(steps)], minlength=ages).astype(float),
            "longest": [int(steps.index.max(initial=0)) + 1],
            "unfinished": int(steps.truncated.sum()),
            "lost": lost,
            "texts": {
                at: sums_by(codes[codes >= 0].astype(int), codes[codes >= 0] >= 0, count) for at, count, codes in texts
            },
            "rewards": steps.reward.sum(),
            "squared_rewards": float(steps.reward @ steps.reward),
            "passing": extremes(steps.reward[~steps.terminated]),
            "final": extremes(steps.reward[steps.terminated]),
        }


class Surprises:
    """By how many standard deviations a reward exceeds the usual one at its step, for its label and action.

    Args:
        steps: Those that show what is usual.
    """

    def __init__(self, steps: Steps, survey: Survey) -> None:
        self._actions, self._mean = survey.pairs.shape[1] - 1, survey.mean_reward
        excess, ages = steps.reward - self._mean, np.minimum(steps.index, LONGEST_WHOLE_EPISODE)
        self._by_step = np.bincount(ages, excess) / (np.bincount(ages) + _ROWS_OF_PRIOR)
        excess -= self._by_step[ages]
        # Weighted, so that what an action usually earns doesn't depend on who was given it.
        weights = np.ones(len(steps)) if steps.propensity is None else 1 / steps.propensity
        places, shape = pair_codes(steps, self._actions), survey.pairs.shape
        terms = np.ones(len(steps)), weights * excess, weights
        counts, sums, totals = (sparse.csr_array((each, places), shape) for each in terms)
        counts.data = sums.data / totals.data * counts.data / (counts.data + _ROWS_OF_PRIOR)
        self._by_pair = counts
        self._spread = float(excess.std()) or 1.0

    def __call__(self, steps: Steps) -> Floats:
        usual = (
            self._mean + self._by_step.take(steps.index, mode="clip") + self._by_pair[pair_codes(steps, self._actions)]
        )
        return np.asarray((steps.reward - usual) / self._spread)
