"""LSTD(1) for a signal's discounted change, solved at intervals.

With λ = 1, A is the features' Gram matrix, which all horizons share, less one term for the returns still open.
That term moves to the right-hand side as a bootstrap from the latest prediction. What remains is positive definite
and is factorised afresh each time, so no rounding error builds up as it would in a running inverse.
"""

import math

from tdlab.arrays import Floats
from tdlab.compiling import inlined
from tdlab.streams.inputs import FEATURES, PERSISTENCE, flushed
from tdlab.streams.records import Record, record

REGRESSION = record(trace=FEATURES, moments=FEATURES, weights=FEATURES)
_PRIOR_VARIANCE = 0.1
_LEAST_RIDGE = 1e-9


@inlined
def add_outer(gram: Floats, x: Floats) -> None:
    for i in range(FEATURES):
        factor = x[i]
        if factor != 0:
            for j in range(FEATURES):
                gram[i * FEATURES + j] += factor * x[j]


@inlined
def credit_move(sums: Record, move: float, discount: float) -> None:
    """Add a move to the open returns of a regression or a blend."""
    for i in range(len(sums.trace)):
        sums.moments[i] += sums.trace[i] * move
        sums.trace[i] *= discount


@inlined
def open_return(regression: Record, x: Floats, weight: float) -> None:
    for i in range(FEATURES):
        regression.trace[i] += weight * x[i]


@inlined
def predicted_change(regression: Record, x: Floats) -> float:
    change = 0.0
    for i in range(FEATURES):
        change += regression.weights[i] * x[i]
    return change


@inlined
def solve(regression: Record, gram: Floats, bootstrap: float, noise: float, rows_ahead: float, lower: Floats) -> None:
    """Set the weights, by Cholesky's method with `lower` as room to work.

    The ridge is the Bayesian one for errors of variance `noise`. Returns overlap, so a feature that persists
    sees the same error many times over, and is shrunk the more.
    """
    w = regression.weights
    for i in range(FEATURES):
        overlap = rows_ahead * PERSISTENCE[i] / (rows_ahead + PERSISTENCE[i])
        ridge = 2 * noise * overlap / _PRIOR_VARIANCE + _LEAST_RIDGE * (1 + gram[i * FEATURES + i])
        total = regression.moments[i] + regression.trace[i] * bootstrap
        pivot = gram[i * FEATURES + i] + ridge
        if gram[i * FEATURES + i]:
            for j in range(i):
                entry = gram[i * FEATURES + j]
                if gram[j * FEATURES + j]:
                    for k in range(j):
                        entry -= lower[i, k] * lower[j, k]
                    entry *= lower[j, j]
                lower[i, j] = entry
                pivot -= entry * entry
                total -= entry * w[j]
        lower[i, i] = 1 / math.sqrt(max(pivot, ridge))
        w[i] = total * lower[i, i] if gram[i * FEATURES + i] else 0.0
    for i in range(FEATURES - 1, -1, -1):
        if gram[i * FEATURES + i]:
            w[i] *= lower[i, i]
            for j in range(i):
                w[j] -= lower[i, j] * w[i]


@inlined
def fade(sums: Floats, kept: float, scale: float) -> None:
    for i in range(len(sums)):
        sums[i] = flushed(sums[i] * kept, scale)
