"""Where, among numeric states, a logging policy that left no propensities avoids an action.

A rule such as "treat only above a threshold" shows every action somewhere, yet says nothing of the other side of the
threshold. Logistic regression of the action on the state finds such regions.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from tdlab.arrays import Flags, Floats
from tdlab.evaluation.counts import codes
from tdlab.evaluation.numeric_model import Basis
from tdlab.logs import Log, Steps

_MOST_ROWS, _MOST_NUMBERS = 20_000, 1_000_000
_RIDGE, _MOST_ITERATIONS = 0.1, 100
_SHARE_OF_USUAL_CHANCE = 0.02


def avoided_actions(log: Log) -> Callable[[Steps], Flags]:
    """A function that flags, for each step and logged action, whether the log all but never takes it in such states."""
    count = len(log.actions)
    basis, generator = Basis(log, count), np.random.default_rng(0)
    share = min(_MOST_ROWS, _MOST_NUMBERS / max(count, basis.size)) / log.transitions
    rows, actions = [], []
    for steps in log.batches():
        assert steps.features is not None
        kept = generator.random(len(steps)) < share
        rows.append(steps.features[kept])
        actions.append(codes(steps, "action")[kept])
    x = basis(np.vstack(rows))
    taken = np.concatenate(actions)[:, None] == np.arange(count)

    def loss_and_gradient(flat: Floats) -> tuple[float, Floats]:
        logarithms = log_softmax(x @ flat.reshape(-1, count), axis=1)
        gradient = x.T @ (np.exp(logarithms) - taken)
        return _RIDGE * (flat @ flat) / 2 - logarithms[taken].sum(), _RIDGE * flat + gradient.ravel()

    start = np.zeros(basis.size * count)
    weights = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": _MOST_ITERATIONS}).x
    least = _SHARE_OF_USUAL_CHANCE * taken.mean(axis=0)
    return lambda steps: softmax(basis(steps.features) @ weights.reshape(-1, count), axis=1) < least
