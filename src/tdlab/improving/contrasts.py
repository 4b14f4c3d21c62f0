"""By how much each action beats the logging policy's others, as a function of the columns: an R-learner for each."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tdlab.arrays import Flags, Floats
from tdlab.fitting.encoder import Encoder
from tdlab.fitting.folds import Folds, Part, whole, without
from tdlab.fitting.learnt_policy import ActionScores
from tdlab.fitting.trees import Booster, Trees
from tdlab.fitting.waves import waves

_MOST_BOOSTED, _LEFT_OUT = 6, 1e30
_RIDGES = (_LEFT_OUT, 3.0, 300.0), (_LEFT_OUT, 3.0, 100.0, 3000.0), (_LEFT_OUT, 1.0, 10.0, 100.0, 1000.0)
"""In rows: on the intercept and the trees, on the columns, and on the waves."""
_LEAST_EVIDENCE, _HALF_CONVINCING = 2.0, 50.0
"""Falls in the held-out sum of squares, in units of one row's variance."""


class Decisions(NamedTuple):
    """Of a part's steps.

    Attributes:
        taken: [step, action]. A step with no choice has no flag.
        centred: The same less the logging policy's chances, so that no error in a state's value passes for an effect.
        weights: Of the steps.
    """

    taken: Flags
    centred: Floats
    weights: Floats


def learn_contrasts(
    folds: Folds,
    columns: Encoder,
    booster: Booster,
    decisions: Callable[[Part], Decisions],
    errors: Callable[[Part], Floats],
) -> tuple[ActionScores, float]:
    """The contrasts; and from 0 to 1, how convincing the part of the columns is.

    Args:
        errors: Gives a part's, in a column for each source of noise. Each is shrunk as far as held-out folds favour.
    """
    actions, linear = len(folds.log.actions), Encoder(tuple(block for block in columns.blocks if not block.is_sparse))
    trees = list(_trees(folds, booster, decisions, errors)) if folds.log.feature_columns else []
    boosted = linear.plus(*trees)
    encoder = boosted.plus(waves(linear, trees))
    kinds = np.repeat([0, 1, 0, 2], np.diff([0, 1, linear.width, boosted.width, encoder.width]))

    def sums(part: Part) -> tuple[Floats, Floats, Floats]:
        own, error, x = decisions(part), errors(part), encoder.encode(part).dense[: len(part)]
        rooted = (x * (np.sqrt(own.weights) * each)[:, None] for each in own.centred.T)
        targets = np.array([x.T @ (error * (own.weights * each)[:, None]) for each in own.centred.T])
        return np.array([each.T @ each for each in rooted]), targets, own.weights @ error**2

    by_fold, penalty = folds.reduce(sums), np.append(1, encoder.ridge(1, 1)[1:])
    others, total = {fold: without(by_fold, fold) for fold in by_fold}, whole(by_fold)

    def solved(totals: tuple[Floats, Floats, Floats], ridges: tuple[float, ...]) -> Floats:
        kept, weights = np.take(ridges, kinds) < _LEFT_OUT, np.zeros_like(totals[1])
        ridge = np.diag(penalty * np.take(ridges, kinds))
        weights[:, kept] = np.linalg.solve((totals[0] + ridge)[:, kept][:, :, kept], totals[1][:, kept])
        return weights

    def evidence(ridges: tuple[float, ...]) -> Floats:
        fits = ((solved(others[fold], ridges), *own[:2]) for fold, own in by_fold.items())
        fall = sum(np.sum(w * (2 * b - a @ w), axis=(0, 1)) for w, a, b in fits)
        return np.asarray(fall * (1 - 1 / actions) * folds.survey.transitions / np.where(total[2] > 0, total[2], 1))

    grid = list(itertools.product(*(each if kind in kinds else each[:1] for kind, each in enumerate(_RIDGES))))
    found = np.array([evidence(ridges) - _LEAST_EVIDENCE * np.sum(np.less(ridges, _LEFT_OUT)) for ridges in grid])
    fitted = sum(solved(total, grid[best])[..., source] for source, best in enumerate(found.argmax(axis=0)))
    convincing = float(found.max() / (found.max() + _HALF_CONVINCING)) * bool(folds.log.feature_columns)
    return ActionScores(encoder, np.transpose(fitted)), convincing


def _trees(
    folds: Folds, booster: Booster, decisions: Callable[[Part], Decisions], errors: Callable[[Part], Floats]
) -> Iterator[Trees | None]:
    """For each source of noise and each of the commonest actions. Of two, one is the other's opposite."""
    taken, centred, weights = map(np.concatenate, zip(*map(decisions, folds.sample), strict=True))
    for error in np.vstack([errors(part) for part in folds.sample]).T:
        for action in np.argsort(-taken.sum(axis=0))[: 1 if taken.shape[1] == 2 else _MOST_BOOSTED]:
            own = centred[:, action]
            yield booster.regression([error / np.where(np.abs(own) > 1e-9, own, np.inf)], [weights * own**2])
