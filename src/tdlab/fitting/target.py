"""A policy beside a log: which of its choices the log shows, and each step's importance ratio."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tdlab.arrays import Flags, Floats, Integers, Sparse, sums_by
from tdlab.errors import InputError
from tdlab.fitting.blocks import one_hot
from tdlab.fitting.folds import Folds, Part
from tdlab.fitting.survey import pair_codes
from tdlab.logs import Policy

_MOST_UNLOGGED, _MOST_AVOIDED = 0.05, 0.01
_FEWEST_STEPS, _STANDARD_ERRORS, _MOST_DENSE_PAIRS = 30, 4, 1_000_000
# An action with even a tenth of an equal share is missed in so many visits only 5% of the time.
_VISITS_PER_ACTION_TO_RULE_OUT_CHANCE = 30


class Choices(NamedTuple):
    """What the policy does at each of a part's steps. Matrices have its actions, the log's first, and then "no choice".

    Attributes:
        state, action: The logged ones.
        chances, next_chances: The policy's, in the state and in its successor.
        unlogged: Those of `chances` that the log never shows in that state.
        avoided: Those of them that the logging policy is known to avoid; the rest are absent by chance.
        taken: The policy's chance of the logged action.
    """

    state: Integers
    action: Integers
    chances: Sparse
    next_chances: Sparse
    unlogged: Sparse
    avoided: Sparse
    taken: Floats


class Target:
    """The policy to learn about.

    Args:
        propensities: Gives a part's, if the log has none.
    """

    def __init__(self, folds: Folds, policy: Policy, propensities: Callable[[Part], Floats] | None = None) -> None:
        self.policy, self.width, self._estimate = policy, len(policy.actions) + 1, propensities
        survey, self._logged_actions = folds.survey, len(folds.log.actions)
        counts = sparse.coo_array(survey.pairs)
        column = np.where(counts.col == self._logged_actions, self.width - 1, counts.col)
        self.pairs: Sparse = sparse.csr_array(
            (1.0 + np.arange(counts.nnz), (counts.row, column)), (counts.shape[0], self.width)
        )
        """[state, action]: the number of each logged pair, from 1."""
        self._never_logged = sums_by(column, counts.data, self.width) == 0

        chosen, states = counts.col < self._logged_actions, counts.shape[0]
        visits = sums_by(counts.row, counts.data * chosen, states)
        self._shows_all = visits >= _VISITS_PER_ACTION_TO_RULE_OUT_CHANCE * len(policy.actions)
        if folds.log.has_propensities:
            # Where they depend on the label alone, the propensities say whether any action is yet to be seen.
            means, squares = survey.propensities, survey.squared_propensities
            steady = sums_by(counts.row, squares > 1.0001 * means**2, states) == 0
            complete = np.abs(sums_by(counts.row, means * chosen, states) - 1) < 1e-4
            self._shows_all = np.where(steady & (not folds.log.feature_columns), complete, self._shows_all)

    def numbers(self, state: Integers, action: Integers) -> Integers:
        """Those of these pairs, or 0 if they were never logged."""
        return np.asarray(self._lookup[state, action] if len(state) else state, np.int32)

    @functools.cached_property
    def _lookup(self) -> Any:
        return self.pairs.astype(np.int32).toarray() if np.prod(self.pairs.shape) <= _MOST_DENSE_PAIRS else self.pairs

    def choices(self, part: Part) -> Choices:
        return part.memo(self._choices)

    def ratios(self, part: Part) -> Floats:
        """The policy's chance of the logged action over the logging policy's."""
        return part.memo(self._ratios)

    def unsupported(self, part: Part) -> Sparse:
        """The choices that ratios can't stand for. True propensities make up for an action that is absent by chance."""
        return self.choices(part).avoided if self._estimate is None else self.choices(part).unlogged

    def supported_ratios(self, part: Part) -> Floats:
        """Of the policy that does as the log did in place of those choices."""
        return self.ratios(part) + self.unsupported(part) @ np.ones(self.width)

    def _ratios(self, part: Part) -> Floats:
        return self.choices(part).taken / self.propensities(part)

    def propensities(self, part: Part) -> Floats:
        return np.asarray(part.steps.propensity) if self._estimate is None else self._estimate(part)

    def _choices(self, part: Part) -> Choices:
        steps, rows = part.steps, np.arange(len(part))
        state, action = pair_codes(steps, self.width - 1)
        now, then = (sparse.csr_array(each) for each in self.policy.choices(steps))
        now, then = (
            sparse.csr_array((each.data, each.indices, each.indptr), (len(part), self.width)) for each in (now, then)
        )
        if steps.available is not None:
            next_available = np.where(part.follows, np.roll(steps.available, -1), steps.available)
            now, then = self._where(steps.available, now), self._where(next_available, then)
        row = np.repeat(rows, np.diff(now.indptr))
        own = now.indices == action[row]
        missing = self.numbers(state[row], now.indices) == 0
        certain = self._shows_all[state[row]] | self._never_logged[now.indices]
        if steps.propensity is not None:
            forced = (steps.propensity >= 1 - 1e-9)[row] & ~own
            missing, certain = missing | forced, certain | forced
        unlogged, avoided = (
            sparse.csr_array((now.data * kept, now.indices, now.indptr), now.shape)
            for kept in (missing, missing & certain)
        )
        return Choices(state, action, now, then, unlogged, avoided, sums_by(row, now.data * own, len(part)))

    def _where(self, available: Flags, chances: Sparse) -> Sparse:
        no_choice = one_hot(np.where(available, -1, self.width - 1), self.width)
        return sparse.csr_array(sparse.diags_array(1.0 * available) @ chances + no_choice)


def require_coverage(folds: Folds, target: Target) -> float:
    """The share of the policy's choices, over the logged steps, that the log never shows. A large one is refused.

    Ratios only reweight the actions that were logged. Where others are missing, the values are those of a policy that
    never takes them, which in the extreme is the logging policy.
    """
    log, name, steps = folds.log, target.policy.name, folds.survey.transitions
    if not log.has_propensities:
        raise InputError(f"{log.name} has no column 'propensity', which a policy needs. Name it with --propensity.")

    def sums(part: Part) -> Floats:
        excess = target.ratios(part) - 1
        return np.array([target.choices(part).unlogged.sum(), excess.sum(), np.abs(excess).sum(), excess @ excess])

    share, excess, departure, square = folds.total(sums) / steps
    if excess == -1:
        raise InputError(f"{name} takes none of the actions in {log.name}, so its values can't be learnt.")
    remedy = "Log more of those actions, or use tdlab evaluate, whose interval allows for them."
    # The pull is toward the logging policy, so it does no harm to a policy that hardly departs from it.
    if min(share, departure) > _MOST_UNLOGGED:
        raise InputError(
            f"{share:.0%} of the choices of {name} are actions that {log.name} never shows in that state, "
            f"so its values can't be learnt. {remedy}"
        )
    # Ratios average 1, less the policy's chance of an action that the logging policy avoids.
    error = np.sqrt(max(square - excess**2, 0) / steps)
    if steps >= _FEWEST_STEPS and -excess > max(_STANDARD_ERRORS * error, _MOST_AVOIDED):
        raise InputError(
            f"The ratios of {name} to the propensities of {log.name} average {1 + excess:.3g}, not 1. Either "
            f"the propensities are wrong, or the policy takes actions that the logging policy doesn't. {remedy}"
        )
    return float(share)
