"""By how much each action beats the logging policy's others, as a function of the columns: an R-learner for each."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tdlab.arrays import Flags, Floats
from tdlab.fitting.encoder import Encoder
from tdlab.fitting.folds import Folds, Part, whole, without
from tdlab.fitting.learnt_policy import ActionScores
from tdlab.fitting.trees import Booster

_MOST_BOOSTED = 6
# In rows. The first of each leaves those features out.
_RIDGES, _COLUMN_RIDGES = (1e30, 3.0, 300.0), (1e30, 3.0, 100.0, 1000.0, 10_000.0)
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
    """The contrasts, shrunk as held-out folds favour; and from 0 to 1, how convincing the part of the columns is."""
    actions, sample = len(folds.log.actions), [(decisions(part), errors(part)) for part in folds.sample]
    encoder = Encoder(tuple(block for block in columns.blocks if not block.is_sparse))
    linear = encoder.width
    commonest = np.argsort(-sum(own.taken.sum(axis=0) for own, _ in sample))
    for action in commonest[: (1 if actions == 2 else _MOST_BOOSTED) * bool(folds.log.feature_columns)]:
        centred = [own.centred[:, action] for own, _ in sample]
        targets = [
            error / np.where(np.abs(each) > 1e-9, each, np.inf)
            for (_, error), each in zip(sample, centred, strict=True)
        ]
        weights = [own.weights * each**2 for (own, _), each in zip(sample, centred, strict=True)]
        encoder = encoder.plus(booster.regression(targets, weights))

    def sums(part: Part) -> tuple[Floats, Floats, float]:
        own, error, x = decisions(part), errors(part), encoder.encode(part).dense[: len(part)]
        grams = np.array([(x.T * (own.weights * each**2)) @ x for each in own.centred.T])
        return grams, (own.centred.T * (own.weights * error)) @ x, float(own.weights @ error**2)

    by_fold, penalty = folds.reduce(sums), np.append(1, encoder.ridge(1, 1)[1:])
    is_column = (np.arange(encoder.width) > 0) & (np.arange(encoder.width) < linear)

    def solved(totals: tuple[Floats, Floats, float], ridges: tuple[float, float]) -> Floats:
        ridge = np.diag(penalty * np.where(is_column, ridges[1], ridges[0]))
        return np.asarray(np.linalg.solve(totals[0] + ridge, totals[1][..., None])[..., 0])

    def evidence(ridges: tuple[float, float]) -> float:
        fits = ((solved(without(by_fold, fold), ridges), *own[:2]) for fold, own in by_fold.items())
        fall = sum(2 * np.sum(w * b) - np.einsum("ai,aij,aj", w, a, w) for w, a, b in fits)
        return float(fall * (1 - 1 / actions) / (whole(by_fold)[2] / folds.survey.transitions or 1))

    found = {ridges: evidence(ridges) for ridges in itertools.product(_RIDGES, _COLUMN_RIDGES[: 1 + 9 * (linear > 1)])}
    best = max(found, key=lambda ridges: found[ridges] - _LEAST_EVIDENCE * sum(each < 1e30 for each in ridges))
    fitted = solved(whole(by_fold), best).T
    convincing = max(found[best], 0) / (max(found[best], 0) + _HALF_CONVINCING) * bool(folds.log.feature_columns)
    return ActionScores(encoder, np.where(np.abs(fitted) > 1e-15, fitted, 0)), convincing
