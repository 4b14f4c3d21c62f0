"""What a label adds to each action's advantage, by empirical Bayes: the fewer the rows, the more it is shrunk."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import softmax

from tdlab.arrays import Floats, Sparse, sums_by
from tdlab.fitting.folds import Folds, Part
from tdlab.fitting.survey import pair_codes
from tdlab.improving.contrasts import Decisions

_SPREADS = np.geomspace(1e-3, 10, 33)
"""The variances that true advantages may have, over that of a TD error. All are as likely beforehand."""
_SHARES = (0.02, 0.04, 0.08, 0.16, 0.32, 0.64)
"""Actions that are taken about as often share a variance, which is likely within a few times the common one."""
_SPREAD_OF_LOG_SPREADS, _ROWS_OF_PRIOR, _PENALTY = 1.0, 10, 0.1


def learn_offsets(
    folds: Folds, counts: Sparse, decisions: Callable[[Part], Decisions], errors: Callable[[Part], Floats]
) -> tuple[Sparse, Sparse]:
    """[label, action]: its posterior mean, less a penalty for a rare action; and the weight of the pair's own rows."""
    pairs = sparse.coo_array(counts[:-1])
    numbers: Any = sparse.csr_array((np.arange(pairs.nnz), pairs.coords), pairs.shape)

    def sums(part: Part) -> Floats:
        chosen = decisions(part).taken.any(axis=1)
        state, action = (codes[chosen] for codes in pair_codes(part.steps, counts.shape[1]))
        pair, weight, error = (
            numbers[state, action] if chosen.any() else state,
            decisions(part).weights[chosen],
            errors(part)[chosen],
        )
        return np.array([sums_by(pair, weight * error**power, pairs.nnz) for power in range(3)])

    def by_label(values: Floats) -> Floats:
        return sums_by(pairs.row, values, pairs.shape[0])[pairs.row]

    weights, totals, squares = folds.total(sums)
    rows, visits, mean = pairs.data, by_label(pairs.data), by_label(totals) / by_label(weights)
    variance = np.maximum(by_label(squares) / by_label(weights) - mean**2, 0)
    variance = (visits * variance + _ROWS_OF_PRIOR * np.average(variance, weights=rows)) / (visits - 1 + _ROWS_OF_PRIOR)
    excess, noise = totals / weights - mean, np.maximum(1 / rows - 1 / visits, 1e-9)

    group, rivalled = np.digitize(rows / visits, _SHARES), rows < visits
    squared = excess**2 / np.where(variance > 0, variance, 1)
    likelihoods = np.array(
        [
            sums_by(group, rivalled * (np.log(noise + each) + squared / (noise + each)) / -2, len(_SHARES) + 1)
            for each in _SPREADS
        ]
    )
    common = softmax(likelihoods.sum(axis=1)) @ np.log(_SPREADS)
    prior = ((np.log(_SPREADS) - common) / _SPREAD_OF_LOG_SPREADS) ** 2 / -2
    spread = (_SPREADS @ softmax(likelihoods + prior[:, None], axis=0))[group]
    credibility = rivalled * spread / (spread + noise)
    offsets = credibility * excess - rivalled * _PENALTY * np.sqrt(variance * spread * (1 - credibility))
    return sparse.csr_array((offsets, pairs.coords), counts.shape), sparse.csr_array(
        (credibility, pairs.coords), counts.shape
    )
