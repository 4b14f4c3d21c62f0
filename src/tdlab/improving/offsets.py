"""What a label adds to each action's advantage, by empirical Bayes: the fewer the rows, the more it is shrunk.

A spread is the variance of true advantages, over that of a TD error.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from tdlab.arrays import Flags, Floats, Integers, Sparse, sums_by
from tdlab.fitting.blocks import one_hot
from tdlab.fitting.folds import Folds, Part
from tdlab.fitting.survey import pair_codes
from tdlab.improving.contrasts import Decisions

_SPREADS = np.geomspace(1e-4, 10, 41)
# These were chosen on logs of ICU-Sepsis. The penalty is in standard deviations of the posterior.
_ROWS_OF_PRIOR, _FEWEST_FOR_NORMAL, _ROWS_TO_SATURATE, _PENALTY = 3, 5, 20, 0.05


class Offsets:
    """Over the pairs of label and action that were chosen."""

    def __init__(self, folds: Folds, decisions: Callable[[Part], Decisions]) -> None:
        self._folds, self._decisions, survey = folds, decisions, folds.survey
        self._pairs = sparse.coo_array(survey.pairs[:, :-1])
        self._numbers: Any = sparse.csr_array((np.arange(self._pairs.nnz), self._pairs.coords), self._pairs.shape)
        self._rows, self._visits = self._pairs.data, self._by_label(self._pairs.data)
        expected = survey.propensities[survey.pairs.indices < self._pairs.shape[1]] * self._visits
        self._moved = self._spread_of_successors(expected if folds.log.has_propensities else self._rows)

    def learn(self, errors: Callable[[Part], Floats]) -> tuple[Sparse, Sparse]:
        """[label, action]: its posterior mean, less a penalty if it is rare; and the weight of the pair's own rows."""

        def sums(part: Part) -> Floats:
            chosen, pair = self._chosen(part)
            weight, error = self._decisions(part).weights[chosen], errors(part)[chosen]
            return np.array([sums_by(pair, weight * error**power, len(self._rows)) for power in range(3)])

        (weights, totals, squares), rows, visits = self._folds.total(sums), self._rows, self._visits
        mean, square = (self._by_label(each) / self._by_label(weights) for each in (totals, squares))
        variance = np.maximum(square - mean**2, 0)
        variance = (visits * variance + _ROWS_OF_PRIOR * np.average(variance, weights=rows)) / (
            visits + _ROWS_OF_PRIOR - 1
        )
        excess, noise, rivalled = totals / weights - mean, 1 / rows - 1 / visits, rows < visits

        # The successors don't show what actions do to rewards. That spread is the likeliest one, and is shared by all.
        telling = rivalled & (rows >= min(_FEWEST_FOR_NORMAL, rows.max())) & (variance > 0)
        squared, known = excess[telling] ** 2 / variance[telling], (noise + self._moved)[telling]
        misfits = [np.sum(np.log(known + each) + squared / (known + each)) for each in _SPREADS]
        spread = self._moved + _SPREADS[np.argmin(misfits)]
        credibility = rivalled * spread / (spread + noise)
        offsets = credibility * excess - rivalled * _PENALTY * np.sqrt(variance * spread * (1 - credibility))
        places, shape = self._pairs.coords, np.add(self._pairs.shape, (1, 0))
        return sparse.csr_array((offsets, places), tuple(shape)), sparse.csr_array((credibility, places), tuple(shape))

    def _spread_of_successors(self, expected: Floats) -> Floats:
        """The squared distance of a pair's chances of each successor from its label's, among pairs about as common.

        If those chances are Dirichlet, this is the spread of any function of the successor. All the successors' counts
        show it far better than one mean of TD errors does.
        """
        labels, mean_reward = self._pairs.shape[0], self._folds.survey.mean_reward

        def successors(part: Part) -> Sparse:
            (chosen, pair), steps = self._chosen(part), part.steps
            next_state = 0 if steps.next_state is None else steps.next_state
            ends = np.where(steps.terminated, labels + (steps.reward > mean_reward), next_state)
            return sparse.csr_array((np.ones(len(pair)), (pair, ends[chosen])), (len(self._rows), labels + 2))

        counts = self._folds.total(successors)
        whole = sparse.csr_array(one_hot(self._pairs.row, labels).T @ counts)
        rows, visits, own = self._rows, self._visits, (counts * counts).sum(axis=1)
        # How often two different rows have the same successor: in the pair, between it and its rivals, in the label.
        within = (own - rows) / np.maximum(rows * (rows - 1), 1)
        between = ((counts * whole[self._pairs.row]).sum(axis=1) - own) / np.maximum(rows * (visits - rows), 1)
        overall = ((whole * whole).sum(axis=1)[self._pairs.row] - visits) / np.maximum(visits * (visits - 1), 1)
        band = np.log2(np.maximum(expected, 1)).astype(int)
        weights = rows * (rows - 1) / (1 + rows / _ROWS_TO_SATURATE) * (rows < visits)
        distances = np.bincount(band, weights * (within - 2 * between + overall)) / np.maximum(
            np.bincount(band, weights), 1
        )
        return np.asarray(np.maximum(distances, 0)[band])

    def _chosen(self, part: Part) -> tuple[Flags, Integers]:
        """The steps with a choice, and the number of each one's pair."""
        chosen = np.asarray(self._decisions(part).taken.any(axis=1))
        state, action = (codes[chosen] for codes in pair_codes(part.steps, self._pairs.shape[1]))
        return chosen, self._numbers[state, action] if len(state) else state

    def _by_label(self, values: Floats) -> Floats:
        return sums_by(self._pairs.row, values, self._pairs.shape[0])[self._pairs.row]
