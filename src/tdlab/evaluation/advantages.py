"""Features of a state and action, and a model of the policy's advantages on them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from tdlab.arrays import Floats, Integers, Sparse, scale_sparse_rows
from tdlab.fitting.blocks import one_hot
from tdlab.fitting.encoder import Encoder
from tdlab.fitting.folds import LABEL, Folds, Part, without
from tdlab.fitting.target import Target
from tdlab.fitting.trees import Trees
from tdlab.solvers.design import Design
from tdlab.solvers.fixed_point import System
from tdlab.solvers.moments import Moments

_MOST_DENSE = 128
_RIDGES = (0.1, 10.0, 1000.0)


class ActionEncoder:
    """A feature for each logged pair of label and action; and for each action, some of the state's dense features.

    Those are as many as there is room for, the learnt ones first.
    """

    def __init__(self, folds: Folds, target: Target, encoder: Encoder) -> None:
        self._target, self._pairs = target, target.pairs
        self._actions = np.unique(self._pairs.indices)
        dense = [block for block in encoder.blocks if not block.is_sparse] if folds.log.feature_columns else []
        self._encoder = Encoder(tuple(sorted(dense, key=lambda block: not isinstance(block, Trees))))
        self._kept = min(self._encoder.width, _MOST_DENSE // len(self._actions)) if dense else 0
        penalty = np.append(1, self._encoder.ridge(1, 1)[1:])[: self._kept]
        self.penalty = np.append(np.tile(penalty, len(self._actions)), np.ones(self._pairs.nnz))

    def __call__(self, part: Part, chances: Sparse, states: Integers) -> Design:
        """The mean features of these rows of its states, over actions with these chances."""
        row = np.repeat(np.arange(len(states)), np.diff(chances.indptr))
        labels = part.states[states, LABEL].astype(int)
        pair = self._target.numbers(labels[row], chances.indices)
        entries = chances.data * (pair > 0), np.maximum(pair - 1, 0), chances.indptr
        dense: Floats = np.zeros((len(states), 0))
        if self._kept:
            columns = self._encoder.encode(part).dense[states, None, : self._kept]
            dense = (chances[:, self._actions].toarray()[:, :, None] * columns).reshape(len(states), -1)
        return Design(dense, sparse.csr_array(entries, (len(states), self._pairs.nnz)))

    def of_states(self, part: Part, chances: Sparse, states: Integers, factors: Floats) -> Design:
        """The same times some factors, with the pairs that were logged standing in for those that weren't."""
        found: Any = self(part, scale_sparse_rows(factors, chances), states)
        logged = found.sparse @ np.ones(self._pairs.nnz)
        return Design(found.dense, scale_sparse_rows(factors / np.where(logged > 0, logged, 1), found.sparse))

    def logged(self, part: Part) -> Design:
        return part.memo(self._logged)

    def _logged(self, part: Part) -> Design:
        return self(part, one_hot(self._target.choices(part).action, self._target.width), np.arange(len(part)))


class Advantages:
    """g(s, a): a ridge regression of the policy's TD errors, for each fold on the others' sample.

    Of a few ridges, it has the one with the least held-out error.

    Args:
        td_errors: Gives a part's, in a column for each fold's values.
    """

    def __init__(
        self, folds: Folds, target: Target, encoder: ActionEncoder, td_errors: Callable[[Part], Floats]
    ) -> None:
        self._target, self._encoder = target, encoder
        rows = folds.reduce_sample(lambda part: (encoder.logged(part), td_errors(part)))
        grams = {fold: x.cross(x, True) for fold, (x, _) in rows.items()}

        def system(fold: int) -> System:
            # A fold's TD errors must not reach its own g, even through the values that the others' errors rest on.
            totals = {other: x.total(errors[:, fold]) for other, (x, errors) in rows.items()}
            return System(Moments(gram := without(grams, fold), without(totals, fold), gram, 1))

        systems = {fold: system(fold) for fold in range(folds.count)}
        ratios = folds.reduce_sample(target.ratios)

        def loss(weights: dict[int, Floats]) -> float:
            return sum(float(ratios[fold] @ (own[:, fold] - x @ weights[fold]) ** 2) for fold, (x, own) in rows.items())

        fits = {
            ridge: {fold: each.fixed_point(ridge * encoder.penalty) for fold, each in systems.items()}
            for ridge in _RIDGES
        }
        self.ridge = min(fits, key=lambda ridge: loss(fits[ridge]))
        self._weights = fits[self.ridge]

    def control(self, part: Part) -> Floats:
        """Σπg - ρg over the supported actions. Its mean is 0 if the propensities are right, whatever g is."""
        choices, weights = self._target.choices(part), self._weights[part.fold]
        logged = self._encoder(part, choices.chances - self._target.unsupported(part), np.arange(len(part)))
        return logged @ weights - self._target.ratios(part) * (self._encoder.logged(part) @ weights)
