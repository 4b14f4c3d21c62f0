"""The logging policy's chances, where the log doesn't give them: counts by label, then a logistic fit, then trees."""

from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from tdlab.arrays import Floats, Integers
from tdlab.features.base import slices
from tdlab.fitting.encoder import Encoder
from tdlab.fitting.folds import Folds, Part
from tdlab.fitting.survey import pair_codes
from tdlab.fitting.trees import Booster

_MOST_ITERATIONS = 60
_MOST_NUMBERS = 300_000
"""Rows times actions to learn from. Boosting grows a tree for each action."""
_LEAST_SHARE_OF_USUAL = 0.01
"""No chance counts as less than this share of the action's usual one. What that cuts off shows in the mean ratio."""
_NEVER = 1e-12


class Propensities:
    """Gives the estimated chance of each step's logged action."""

    def __init__(self, folds: Folds, encoder: Encoder, booster: Booster) -> None:
        self._actions = len(folds.log.actions)
        self._counts: Any = folds.survey.pairs[:, : self._actions]
        self._least = _LEAST_SHARE_OF_USUAL * self._counts.sum(axis=0) / (self._counts.sum() or 1)
        self._encoder = Encoder(tuple(block for block in encoder.blocks if not block.is_sparse))
        self._weights, self._trees = np.zeros((self._encoder.width, self._actions)), None
        state, action = np.hstack([pair_codes(part.steps, self._actions) for part in folds.sample])
        chosen = action < self._actions
        kept = chosen & (np.random.default_rng(0).random(len(action)) * chosen.sum() * self._actions < _MOST_NUMBERS)
        if self._encoder.width == 1 or self._actions == 1 or not kept.any():
            return
        scales = np.append(1, self._encoder.ridge(1, 1)[1:] ** -0.5)
        x = np.vstack([self._encoder.encode(part).dense[: len(part)] for part in folds.sample])[kept]
        offsets = self._counted(state[kept])
        self._weights = scales[:, None] * _logistic(scales * x, offsets, action[kept])
        self._trees = booster.classification(kept, action[kept], log_softmax(offsets + x @ self._weights, axis=1))

    def __call__(self, part: Part) -> Floats:
        return part.memo(self._chances)

    def linear_form(self) -> tuple[Encoder, Floats]:
        """Features, and their weights for each action, that give what is added to the logarithms of the counts."""
        return self._encoder.plus(self._trees), np.vstack([self._weights, *[np.eye(self._actions)] * bool(self._trees)])

    def _chances(self, part: Part) -> Floats:
        (state, action), x = pair_codes(part.steps, self._actions), self._encoder.encode(part).dense[: len(part)]
        logged, chances = np.minimum(action, self._actions - 1), np.empty(len(part))
        for rows in slices(len(part), self._actions):
            logits = self._counted(state[rows]) + x[rows] @ self._weights
            if self._trees is not None:
                logits += self._trees.encode(part)[: len(part)][rows]
            chances[rows] = np.exp(log_softmax(logits, axis=1)[np.arange(len(logits)), logged[rows]])
        return np.where(action == logged, np.maximum(chances, self._least[logged]), 1.0)

    def _counted(self, states: Integers) -> Floats:
        return np.asarray(np.log(self._counts[states].toarray() + _NEVER))


def _logistic(x: Floats, offsets: Floats, taken: Integers) -> Floats:
    """The likeliest weights of each action, under a standard normal prior."""
    places, shape = (np.arange(len(taken)), taken), (x.shape[1], offsets.shape[1])

    def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        logarithms = log_softmax(offsets + x @ weights.reshape(shape), axis=1)
        errors = np.exp(logarithms)
        errors[places] -= 1
        return weights @ weights / 2 - logarithms[places].sum(), weights + (x.T @ errors).ravel()

    options: Any = {"maxiter": _MOST_ITERATIONS, "ftol": 1e-7}
    found = minimize(loss_and_gradient, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options=options)
    return np.asarray(found.x.reshape(shape))
