"""Targets that look several steps ahead, as rows for TD's own rule.

A return that bootstraps is a reward plus w dotted with some vector, so a row with that reward and that vector
as its successor makes TD's update the update toward the return. Rows wait until what they look at has arrived.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from tdlab.arrays import Flags, Floats, Integers, scale_rows
from tdlab.compiling import kernel
from tdlab.errors import DivergenceError
from tdlab.solvers.moments import differences
from tdlab.solvers.traces import accumulate
from tdlab.transitions import Transitions


def ends(data: Transitions) -> Flags:
    return data.terminated | data.truncated


def _sums_are_finite(matrix: Any) -> bool:
    """A screen for NaN and infinity that reads the entries once."""
    with np.errstate(over="ignore", invalid="ignore"):
        sums = matrix @ np.ones(matrix.shape[1], matrix.dtype) if isinstance(matrix, np.ndarray) else matrix.data
    return bool(np.isfinite(sums).all())


@dataclass
class Lookahead:
    """Holds rows back until their targets are known.

    Attributes:
        horizon: How many rows a target spans; None for the rest of the episode.
    """

    horizon: int | None
    waiting: tuple[Transitions, ...] = ()

    def ready(self, data: Transitions, steps: int) -> Transitions | None:
        """Take in rows, and give out those whose targets are now known."""
        if not (_sums_are_finite(data.features) and _sums_are_finite(data.next_features)):
            data.require_finite()
        if self.horizon is None and not ends(data).any():
            self.waiting += (Transitions.concatenate([data]),)
            return None
        data = Transitions.concatenate([*self.waiting, data]) if self.waiting else data
        ended = int(np.max(np.flatnonzero(ends(data)), initial=-1)) + 1
        count = max(ended, len(data) + 1 - (self.horizon or len(data) + 1))
        self.waiting = (Transitions.concatenate([data[count:]]),) if count < len(data) else ()
        if not count:
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            rewards, successors = _whole(data[:count]) if self.horizon is None else _partial(data, self.horizon, count)
        if not np.isfinite(rewards).all():
            raise DivergenceError(steps, "A product of ratios overflowed. Use TDC or LSTD, which bootstrap sooner.")
        features = data[:count].features
        return Transitions(
            features, rewards, features if successors is None else successors, float(successors is not None)
        )

    def arrivals(self, rows: Integers, data: Transitions, seen: int) -> Integers:
        """When each of these rows of a stream became ready. `data` made them so, and follows `seen` rows."""
        stops = seen + np.append(np.flatnonzero(ends(data)), len(data))
        return np.asarray(np.minimum(stops[np.searchsorted(stops, rows)], rows + (self.horizon or stops[-1] + 1) - 1))


def _whole(episodes: Transitions) -> tuple[Floats, Any]:
    """G = ρ(R + γ'G'), bootstrapping only where an episode was cut off."""
    last, onward = ends(episodes), episodes.ratios * episodes.continuation
    rewards, tails = (
        accumulate((onward * ~last)[::-1], terms[::-1])[::-1]
        for terms in (episodes.ratios * episodes.rewards, onward * last)
    )
    if not tails.any():
        return rewards, None
    return rewards + 0 * tails, scale_rows(tails, episodes.next_features[np.flatnonzero(last)[np.cumsum(last) - last]])


def _partial(data: Transitions, horizon: int, count: int) -> tuple[Floats, Any]:
    """G = w·x + Σ_k (Πγ)(Πρ)δ_k, over the next `horizon` rows or to the episode's end."""
    onward = np.append(data.continuation * ~ends(data), 0)[:-2] * data.ratios[1:]
    bands: Any = [np.array(data.ratios)]
    while len(bands) < min(horizon, len(data)) and bands[-1].any():
        bands.append(bands[-1][:-1] * onward[len(bands) - 1 :])
    weights: Any = sparse.diags_array(bands, offsets=range(len(bands)), format="csr")[:count]
    if not (isinstance(data.features, np.ndarray) and isinstance(data.next_features, np.ndarray)):
        return weights @ data.rewards, data[:count].features - weights @ differences(data)
    successors = np.empty((count, data.features.shape[1]))
    pair = (np.ascontiguousarray(x) for x in (data.features, data.next_features))
    _subtract_differences(successors, (weights.indptr, weights.indices, weights.data), data.continuation, *pair)
    return weights @ data.rewards, successors


@kernel
def _subtract_differences(out: Floats, weights: Any, discounts: Floats, features: Any, next_features: Any) -> None:
    """X - W(X - γ'X') for dense rows. Whole-matrix products would pass through memory five times."""
    starts, steps, values = weights
    for t in range(len(out)):
        row = out[t]
        for i in range(len(row)):
            row[i] = features[t, i]
        for k in range(starts[t], starts[t + 1]):
            x, next_x, weight, discount = features[steps[k]], next_features[steps[k]], values[k], discounts[steps[k]]
            for i in range(len(row)):
                row[i] -= weight * (x[i] - discount * next_x[i])
