"""Targets that look several steps ahead, as rows for TD's own rule.

A return that bootstraps is a reward plus w dotted with some vector, so a row with that reward and that vector
as its successor makes TD's update the update toward the return. Rows wait until what they look at has arrived.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tdlab.arrays import (
    Flags,
    Floats,
    Integers,
    Matrix,
    as_dense,
    as_sparse,
    finite_entries,
    scale_rows,
    sparse_vector,
)
from tdlab.compiling import kernel
from tdlab.engines import DECLINED, DIVERGED, TAKEN
from tdlab.engines.base import Engine
from tdlab.engines.dense import DenseEngine
from tdlab.engines.plan import STEPS
from tdlab.engines.single import are_valid
from tdlab.errors import DivergenceError
from tdlab.guards import uninterrupted
from tdlab.solvers.moments import differences
from tdlab.solvers.traces import accumulate
from tdlab.transitions import Transitions

_NUMBERS = {float, int, bool, np.float64, np.float32, np.int64, np.bool_}


def ends(data: Transitions) -> Flags:
    return data.terminated | data.truncated


def _sums_are_finite(matrix: Matrix) -> bool:
    """A screen for NaN and infinity that reads the entries once."""
    with np.errstate(over="ignore", invalid="ignore"):
        sums = matrix @ np.ones(matrix.shape[1], matrix.dtype) if isinstance(matrix, np.ndarray) else matrix.data
    return bool(np.isfinite(sums).all())


class _Step(NamedTuple):
    """A row that came by itself."""

    features: Any
    reward: float
    next_features: Any
    discount: float
    ratio: float
    terminated: bool
    truncated: bool


class Lookahead:
    """Holds rows back until their targets are known.

    Attributes:
        horizon: How many rows a target spans; None for the rest of the episode.
    """

    def __init__(self, horizon: int | None) -> None:
        self.horizon = horizon
        self._batches: tuple[Transitions, ...] = ()
        self._steps: list[_Step] = []
        """These follow the batches. To make `Transitions` of one would cost many times as much as to learn it."""

    @property
    def waiting(self) -> tuple[Transitions, ...]:
        return (*self._batches, _as_transitions(self._steps)) if self._steps else self._batches

    @waiting.setter
    def waiting(self, batches: tuple[Transitions, ...]) -> None:
        self._batches, self._steps = batches, []

    def single_step(self, learn: Callable[..., int], engine: Engine) -> Callable[..., int]:
        """The engine's single step, `learn`, fed with rows as they become ready."""
        width, scalar_state = engine.feature_count, engine.scalar_state[0]
        dtype = engine.dtype if isinstance(engine, DenseEngine) else None

        def step(x: object, reward: float, next_x: object, discount: float, ratio: float, *rest: float) -> int:
            terminated, truncated, _ = rest
            numbers = (reward, discount, ratio, *rest)
            if not (_NUMBERS.issuperset(map(type, numbers)) and are_valid(*numbers)):
                return DECLINED
            now, then = _copied(x, width, dtype), _copied(next_x, width, dtype)
            has_ended = bool(terminated or truncated)
            if now is None or then is None or (has_ended and self.horizon is None):
                return DECLINED
            new = _Step(now, float(reward), then, float(discount), float(ratio), bool(terminated), bool(truncated))
            if self.horizon is None:
                self._steps.append(new)
                return TAKEN
            held = [*_as_steps(self._batches, dtype), *self._steps, new]
            count = len(held) if has_ended else max(0, len(held) + 1 - self.horizon)
            steps = scalar_state[STEPS]
            # Putting off Ctrl-C costs as much as all the rest. For one row, the count shows whether it was learnt.
            with uninterrupted() if count > 1 else nullcontext():
                try:
                    for first in range(count):
                        if (outcome := learn(*_target(held[first:]), 1.0, 1.0, 0.0, 0.0, 1.0)) != TAKEN:
                            return DIVERGED if first else outcome
                finally:
                    if scalar_state[STEPS] == steps + count:
                        self._batches, self._steps = (), held[count:]
            return TAKEN

        return step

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


def _copied(vector: object, width: int, dtype: np.dtype[np.floating] | None) -> "Matrix | None":
    """The caller may fill the same array again. None unless it is a finite vector of the engine's dtype, or sparse."""
    if dtype is not None:
        if type(vector) is not np.ndarray or vector.shape != (width,) or vector.dtype != dtype:
            return None
        return vector.copy() if math.isfinite(np.vdot(vector, vector)) else None
    entries = finite_entries(vector, width)
    return entries and sparse_vector(entries[0].astype(np.int64), entries[1].astype(np.float64), width)


def _as_steps(batches: tuple[Transitions, ...], dtype: np.dtype[np.floating] | None) -> Iterator[_Step]:
    for data in batches:
        pair = (data.features, data.next_features)
        x, next_x = (
            as_sparse(each).astype(np.float64) if dtype is None else as_dense(each).astype(dtype) for each in pair
        )
        rewards, discounts, ratios = (each.tolist() for each in (data.rewards, data.discount, data.ratios))
        for t in range(len(data)):
            yield _Step(_row(x, t), rewards[t], _row(next_x, t), discounts[t], ratios[t], False, False)


def _row(matrix: Matrix, t: int) -> Matrix:
    if isinstance(matrix, np.ndarray):
        return np.asarray(matrix[t])
    entries = slice(matrix.indptr[t], matrix.indptr[t + 1])
    return sparse_vector(matrix.indices[entries].astype(np.int64), matrix.data[entries], matrix.shape[1])


def _as_transitions(steps: list[_Step]) -> Transitions:
    x, rewards, next_x, *rest = zip(*steps, strict=True)
    return Transitions(_stacked(x), rewards, _stacked(next_x), *rest)


def _stacked(vectors: Sequence[Any]) -> Matrix:
    if isinstance(vectors[0], np.ndarray):
        return np.array(vectors)
    values, columns = np.concatenate([x.data for x in vectors]), np.concatenate([x.indices for x in vectors])
    starts = np.cumsum([0, *(len(x.data) for x in vectors)])
    return sparse.csr_array((values, columns, starts), (len(vectors), vectors[0].shape[0]))


def _target(steps: list[_Step]) -> tuple[Matrix, float, Matrix]:
    """The first row of `_partial`, for steps of one episode: its features, reward and successor."""
    x = steps[0].features
    vectors, factors, reward, weight = [x], [1.0], 0.0, 1.0
    for step in steps:
        weight *= step.ratio
        reward += weight * step.reward
        onward = 0.0 if step.terminated else weight * step.discount
        vectors += (step.features, step.next_features)
        factors += (-weight, onward)
        weight = onward
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(x, np.ndarray):
            return x, reward, np.dot(factors, vectors).astype(x.dtype, copy=False)
        values = np.concatenate([each.data for each in vectors])
        values *= np.array(factors).repeat([len(each.data) for each in vectors])
    return x, reward, sparse_vector(np.concatenate([each.indices for each in vectors]), values, x.shape[0])


def _whole(episodes: Transitions) -> tuple[Floats, "Matrix | None"]:
    """G = ρ(R + γ'G'), bootstrapping only where an episode was cut off."""
    last, onward = ends(episodes), episodes.ratios * episodes.continuation
    rewards, tails = (
        accumulate((onward * ~last)[::-1], terms[::-1])[::-1]
        for terms in (episodes.ratios * episodes.rewards, onward * last)
    )
    if not tails.any():
        return rewards, None
    return rewards + 0 * tails, scale_rows(tails, episodes.next_features[np.flatnonzero(last)[np.cumsum(last) - last]])


def _partial(data: Transitions, horizon: int, count: int) -> tuple[Floats, Matrix]:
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
def _subtract_differences(
    out: Floats, weights: tuple[Integers, Integers, Floats], discounts: Floats, features: Floats, next_features: Floats
) -> None:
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
