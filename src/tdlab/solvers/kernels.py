"""The loops of least squares that no matrix product can do. Imported on use, since many solves need none."""

import functools
from collections.abc import Callable

import numba
import numpy as np

from tdlab.arrays import Floats
from tdlab.compiling import kernel, read_only, variant


@functools.cache
def recurrence() -> Callable[[Floats, Floats, Floats], None]:
    """One kernel serves every layout, reversed views included."""

    def recur(factors: Floats, terms: Floats, sums: Floats) -> None:
        total = 0.0
        for t in range(len(terms)):
            total = factors[t] * total + terms[t] if factors[t] else terms[t]
            sums[t] = total

    return variant(recur, (read_only(float), read_only(float), numba.float64[::1]), "")


@kernel
def add_decayed_rows(traces: Floats, decays: Floats, previous: Floats) -> None:
    """Add to each row, in order, its decay times the row before."""
    for t in range(len(traces)):
        row = traces[t]
        for i in range(len(row)):
            row[i] += decays[t] * previous[i]
        previous = row


@kernel
def update_inverse(inverse: Floats, weights: Floats, traces: Floats, differences: Floats, rewards: Floats) -> int:
    """Add each row's zΔᵀ to A by the Sherman-Morrison formula. Returns how many rows left w finite."""
    size = len(weights)
    gain, pulled = np.empty(size), np.empty(size)
    for t in range(len(rewards)):
        pulled[:] = 0.0
        error, denominator = rewards[t], 1.0
        for i in range(size):
            product = 0.0
            for j in range(size):
                product += inverse[i, j] * traces[t, j]
                pulled[j] += differences[t, i] * inverse[i, j]
            gain[i] = product
            denominator += differences[t, i] * product
            error -= differences[t, i] * weights[i]
        if not np.isfinite(error / denominator):
            return t
        for i in range(size):
            share = gain[i] / denominator
            weights[i] += share * error
            for j in range(size):
                inverse[i, j] -= share * pulled[j]
    return len(rewards)
