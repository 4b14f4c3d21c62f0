"""LSTD(1) for a signal's discounted change, solved at intervals.

With λ = 1, A is the features' Gram matrix, which all horizons share, less one term for the returns still open.
That term moves to the right-hand side as a bootstrap from the latest prediction. What remains is positive definite
and is factorised afresh each time, so no rounding error builds up as it would in a running inverse.
"""

import math

import numpy as np

from tdlab.arrays import Floats, Integers
from tdlab.compiling import inlined
from tdlab.engines.simd import lane, load, store, total, zeros
from tdlab.streams.features import DRIFT, OWN
from tdlab.streams.screening import flushed

# The prior was chosen on the data of benchmarks/streams.py. The least ridge is well above rounding error.
_PRIOR_VARIANCE, _LEAST_RIDGE = 0.2, 1e-9
_LANES = 8
"""A signal's own features and an input's each come in whole packs of this many."""
_BEYOND = np.repeat([0.0, 1.0], _LANES)


@inlined
def add_outer(gram: Floats, x: Floats, weight: float) -> None:
    """To its upper triangle, in whole packs."""
    like = zeros(x, _LANES)
    for j in range(0, len(x), _LANES):
        part = weight * load(x, (j,), like)
        for top in range(0, j + _LANES, _LANES):
            for i in range(_LANES):
                store(gram, (top + i, j), load(gram, (top + i, j), like) + x[top + i] * part)


@inlined
def take_row(trace: Floats, moments: Floats, x: Floats, reward: float, discount: float, weight: float) -> None:
    """Add a reward to the open returns, and open one more."""
    like = zeros(x, _LANES)
    for i in range(0, len(x), _LANES):
        before = load(trace, (i,), like)
        store(moments, (i,), load(moments, (i,), like) + reward * before)
        store(trace, (i,), discount * before + weight * load(x, (i,), like))


@inlined
def dot(weights: Floats, x: Floats, start: int, stop: int) -> float:
    sums = zeros(x, _LANES)
    for i in range(start, stop, _LANES):
        sums = sums + load(weights, (i,), sums) * load(x, (i,), sums)
    return float(total(sums))


@inlined
def active_features(gram: Floats, active: Integers) -> int:
    """List those that have not always been 0, and count them."""
    count = 0
    for i in range(len(gram)):
        active[count] = i
        count += gram[i, i] != 0
    return count


@inlined
def factorise(gram: Floats, active: Integers, persistence: Floats, noise: float, ahead: float, upper: Floats) -> None:
    """Cholesky's factor, with a row for each of these features. Its diagonal is kept apart, inverted, in the last row.

    The row before that is room for `solve`. The ridge is the Bayesian one for errors of variance `noise`. Returns
    overlap, so a feature that persists sees the same error many times over, and is shrunk the more.
    An input's features count in their own usual size.
    """
    like = zeros(gram, _LANES)
    for i, own in enumerate(active):
        overlap = ahead * persistence[own] / (ahead + persistence[own])
        size = 1.0 if own < OWN else gram[own, own] / gram[DRIFT, DRIFT]
        ridge = size * (2 * noise * overlap / _PRIOR_VARIANCE + _LEAST_RIDGE) + _LEAST_RIDGE * gram[own, own]
        inverse, first = 0.0, own - own % _LANES
        for j in range(first, len(gram), _LANES):
            entries = load(gram, (own, j), like)
            for k in range(i):
                entries = entries - upper[k, own] * load(upper, (k, j), like)
            if j == first:
                inverse = upper[-1, i] = 1 / math.sqrt(max(lane(entries, own - first) + ridge, ridge))
                entries = entries * load(_BEYOND, (_LANES - 1 - own + first,), like)
            store(upper, (i, j), inverse * entries)


@inlined
def solve(upper: Floats, active: Integers, trace: Floats, moments: Floats, bootstrap: float, weights: Floats) -> None:
    """For those features that `weights` has room for. A factor's leading part is the factor of the leading part."""
    count, w, inverses, like = 0, upper[-2], upper[-1], zeros(weights, _LANES)
    for j in range(0, len(weights), _LANES):
        store(w, (j,), load(moments, (j,), like) + bootstrap * load(trace, (j,), like))
        store(weights, (j,), like)
    while count < len(active) and active[count] < len(weights):
        own = active[count]
        entry = w[own] * inverses[count]
        for j in range(own - own % _LANES, len(weights), _LANES):
            store(w, (j,), load(w, (j,), like) - entry * load(upper, (count, j), like))
        count += 1
    for i in range(count - 1, -1, -1):
        own = active[i]
        weights[own] = (w[own] * inverses[i] - dot(upper[i], weights, own - own % _LANES, len(weights))) * inverses[i]


@inlined
def fade(sums: Floats, kept: float, scale: float) -> None:
    for i in range(len(sums)):
        sums[i] = flushed(sums[i] * kept, scale)
