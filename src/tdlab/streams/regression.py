"""LSTD(1) for a signal's discounted change, solved at intervals.

With λ = 1, A is the features' Gram matrix, which all horizons share, less one term for the returns still open.
That term moves to the right-hand side as a bootstrap from the latest prediction. What remains is positive definite
and is factorised afresh each time, so no rounding error builds up as it would in a running inverse.
"""

import math

from tdlab.arrays import Floats, Integers
from tdlab.compiling import inlined
from tdlab.streams.features import DRIFT, OWN
from tdlab.streams.screening import flushed

_PRIOR_VARIANCE, _LEAST_RIDGE = 0.2, 1e-9


@inlined
def add_outer(gram: Floats, x: Floats, weight: float) -> None:
    """To its lower triangle. A signal's own features are taken whole, since a loop of fixed length is the quicker."""
    for i in range(len(x)):
        factor = weight * x[i]
        if factor != 0:
            row = gram[i]
            for j in range(OWN):
                row[j] += factor * x[j]
            for j in range(OWN, i + 1):
                row[j] += factor * x[j]


@inlined
def take_row(trace: Floats, moments: Floats, x: Floats, reward: float, discount: float, weight: float) -> None:
    """Add a reward to the open returns, and open one more."""
    for i in range(OWN):
        moments[i], trace[i] = moments[i] + trace[i] * reward, discount * trace[i] + weight * x[i]
    for i in range(OWN, len(x)):
        moments[i], trace[i] = moments[i] + trace[i] * reward, discount * trace[i] + weight * x[i]


@inlined
def dot(weights: Floats, x: Floats, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += weights[i] * x[i]
    return total


@inlined
def active_features(gram: Floats, active: Integers) -> int:
    """List those that have not always been 0, and count them."""
    count = 0
    for i in range(len(gram)):
        active[count] = i
        count += gram[i, i] != 0
    return count


@inlined
def factorise(gram: Floats, active: Integers, persistence: Floats, noise: float, ahead: float, lower: Floats) -> None:
    """Cholesky's factor for these features, with its diagonal inverted. `lower` has a row to spare, for `solve`.

    The ridge is the Bayesian one for errors of variance `noise`. Returns overlap, so a feature that persists
    sees the same error many times over, and is shrunk the more. An input's features count in their own usual size.
    """
    for i in range(len(active)):
        own = active[i]
        overlap = ahead * persistence[own] / (ahead + persistence[own])
        size = 1.0 if own < OWN else gram[own, own] / gram[DRIFT, DRIFT]
        ridge = size * (2 * noise * overlap / _PRIOR_VARIANCE + _LEAST_RIDGE) + _LEAST_RIDGE * gram[own, own]
        pivot = gram[own, own] + ridge
        for j in range(i):
            entry = gram[own, active[j]]
            for k in range(j):
                entry -= lower[i, k] * lower[j, k]
            lower[i, j] = entry = entry * lower[j, j]
            pivot -= entry * entry
        lower[i, i] = 1 / math.sqrt(max(pivot, ridge))


@inlined
def solve(lower: Floats, active: Integers, trace: Floats, moments: Floats, bootstrap: float, weights: Floats) -> None:
    """For those features that `weights` has room for. A factor's leading part is the factor of the leading part."""
    count, w = 0, lower[-1]
    while count < len(active) and active[count] < len(weights):
        total = moments[active[count]] + trace[active[count]] * bootstrap
        for j in range(count):
            total -= lower[count, j] * w[j]
        w[count] = total * lower[count, count]
        count += 1
    for i in range(count - 1, -1, -1):
        weight = weights[active[i]] = w[i] * lower[i, i]
        for j in range(i):
            w[j] -= lower[i, j] * weight


@inlined
def fade(sums: Floats, kept: float, scale: float) -> None:
    for i in range(len(sums)):
        sums[i] = flushed(sums[i] * kept, scale)
