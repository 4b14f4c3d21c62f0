"""Action-value LSTD over numeric columns.

Each action has its own weights on an intercept, the whitened columns and either radial basis functions or a
feature map, with a ridge toward their mean over actions. The ridge, and whether to go beyond the linear part, are
chosen on held-out units.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from tdlab.arrays import Floats, as_dense, as_sparse
from tdlab.errors import InputError
from tdlab.evaluation.counts import codes
from tdlab.evaluation.critics import Model, Values, trace_weights
from tdlab.evaluation.sampling import Units
from tdlab.features import FeatureMap
from tdlab.features.base import slices
from tdlab.fitting.encoding import NumericEncoding
from tdlab.fitting.episodes import Running
from tdlab.fitting.mapping import active_in, is_sparse, only, pieces
from tdlab.logs import Log, Policy, Steps
from tdlab.solvers.fixed_point import solve

_RIDGES = (1.0, 30.0, 1000.0)
_SHARED_RIDGE = 1e-2
_MOST_WEIGHTS, _ROOM_FOR_CENTRES, _MOST_CENTRES = 4096, 1200, 48
_NUMBERS_PER_BLOCK = 1 << 22


class Basis:
    """The features of a state. With many actions, only the columns' leading principal components are kept."""

    extra = "radial"

    def __init__(self, log: Log, action_count: int) -> None:
        self._encoding = NumericEncoding(log, None, 1.0)
        self.linear = max(1, min(self._encoding.width, _MOST_WEIGHTS // action_count))
        rows = self._linear(next(log.batches()).features)
        rows = np.unique(rows[np.random.default_rng(0).integers(len(rows), size=4 * _MOST_CENTRES)], axis=0)
        count = min(_MOST_CENTRES, _ROOM_FOR_CENTRES // action_count - self.linear, log.transitions // 50, len(rows))
        self._centres = np.random.default_rng(0).permutation(rows)[: count if count > 3 else 0]
        self.size = self.linear + len(self._centres)
        if len(self._centres):
            self._width = np.mean(np.sort(cdist(self._centres, self._centres, "sqeuclidean"))[:, 3])

    def __call__(self, columns: Any) -> Floats:
        linear = self._linear(columns)
        if not len(self._centres):
            return linear
        return np.hstack([linear, np.exp(cdist(linear, self._centres, "sqeuclidean") / (-2 * self._width))])

    def _linear(self, columns: Any) -> Floats:
        encoded = self._encoding.encode(columns)
        return np.hstack([encoded[:, :1], encoded[:, encoded.shape[1] - self.linear + 1 :]])


class MappedBasis(Basis):
    """With a map's features in place of the radial ones: of a sparse map, those that the log shows."""

    extra = "mapped"

    def __init__(self, log: Log, action_count: int, feature_map: FeatureMap) -> None:
        super().__init__(log, action_count)
        self._map, self._known, self._dense = feature_map, None, None
        if is_sparse(feature_map, log):
            self._known = active_in(feature_map, (steps.features for steps in log.batches()))
            self.size = self.linear + len(self._known)
        else:
            self._dense = NumericEncoding(log, None, 1.0, feature_map)
            self.size = self.linear + self._dense.width - 1
        if self.size * action_count > _MOST_WEIGHTS:
            raise InputError(
                f"{self.size:,} features for each of {action_count:,} actions are more than the limit of "
                f"{_MOST_WEIGHTS:,} weights. Use a smaller feature map, such as hashed tiles with a small size."
            )

    def __call__(self, columns: Any) -> Any:
        linear = self._linear(columns)
        if self._dense is not None:
            # Together they have unit variance, so that the ridge holds them about as firmly as one column.
            return np.hstack([linear, self._dense.encode(columns)[:, 1:] / np.sqrt(self._dense.width)])
        assert self._known is not None
        return sparse.hstack([as_sparse(linear), only(self._known, self._map(columns))], format="csr")


@dataclass(frozen=True)
class _Rows:
    """A batch of steps as the model sees it. With no policy there is one action: whatever was logged."""

    steps: Steps
    action: Any
    now: Floats
    then: Floats
    choice: Floats
    next_choice: Floats

    @classmethod
    def of(cls, steps: Steps, basis: Basis, policy: Policy | None) -> "_Rows":
        pair, one = (basis(steps.features), basis(steps.next_features)), np.ones((len(steps), 1))
        if policy is None:
            return cls(steps, _actions(steps, policy), *pair, one, one)
        next_choice = policy.next_probabilities(steps)
        next_choice = np.where(next_choice.any(axis=1, keepdims=True), next_choice, 1 / next_choice.shape[1])
        return cls(steps, _actions(steps, policy), *pair, policy.probabilities(steps), next_choice)

    def values(self, weights: Floats) -> Values:
        now, then = self.now @ weights.T, self.then @ weights.T
        taken = now[np.arange(len(now)), self.action]
        return Values(taken, np.einsum("na,na->n", now, self.choice), np.einsum("na,na->n", then, self.next_choice))


@dataclass(frozen=True)
class _Critic:
    basis: Basis
    policy: Policy | None
    solution: Floats
    adjoint: Floats
    visits: Floats

    def values(self, steps: Steps) -> Values:
        return self._values(steps, self.solution)

    def weights(self, steps: Steps) -> tuple[Floats, Floats]:
        action, size = _actions(steps, self.policy), self.basis.size
        return self._values(steps, self.adjoint).action, size / (size + self.visits[action])

    def _values(self, steps: Steps, weights: Floats) -> Values:
        parts = [_Rows.of(piece, self.basis, self.policy).values(weights) for piece in pieces(steps, self.basis.size)]
        return Values(*np.concatenate(parts, axis=1))


def _actions(steps: Steps, policy: Policy | None) -> Any:
    return np.zeros(len(steps), int) if policy is None else codes(steps, "action")


def _batches(units: Units, basis: Basis) -> Iterator[tuple[Steps, Any]]:
    for steps, unit in units.batches():
        yield from zip(pieces(steps, basis.size), (unit[rows] for rows in slices(len(steps), basis.size)), strict=True)


def numeric_model(units: Units, policy: Policy | None, discount: float, feature_map: FeatureMap | None = None) -> Model:
    log, action_count = units.log, 1 if policy is None else len(policy.actions)
    basis = Basis(log, action_count) if feature_map is None else MappedBasis(log, action_count, feature_map)
    shape = (action_count, basis.size)
    a, b, start = np.zeros((2, *shape, *shape)), np.zeros((2, *shape)), np.zeros(shape)
    visits = np.zeros(action_count)
    for steps, unit in _batches(units, basis):
        rows = _Rows.of(steps, basis, policy)
        _accumulate(rows, unit % 2, discount, a, b)
        start += rows.choice[steps.first].T @ rows.now[steps.first] / log.episodes
        visits += np.bincount(rows.action, minlength=action_count)

    choices = list(
        itertools.product(sorted({basis.linear, basis.size}), _RIDGES[::-1] if action_count > 1 else _RIDGES[:1])
    )
    halves = [[_solve(a[half], b[half], *choice) for half in (1, 0)] for choice in choices]
    best = int(_held_out_losses(units, basis, policy, discount, halves).argmin())
    size, ridge = choices[best]
    whole = a.sum(axis=0)
    solution, adjoint = (
        _solve(whole, b.sum(axis=0), size, ridge),
        _solve(whole.transpose(2, 3, 0, 1), start, size, ridge),
    )
    odd, even = (_Critic(basis, policy, weights, adjoint, visits) for weights in halves[best])
    critic = _Critic(basis, policy, solution, adjoint, visits)
    amplification = sum(np.abs(critic.weights(steps)[0]).sum() for steps in log.batches())
    features = "linear" if size == basis.linear else f"linear and {size - basis.linear} {basis.extra}"
    return Model(critic, (odd, even), 0.0, float(amplification), {"features": features, "ridge": ridge})


def _held_out_losses(
    units: Units, basis: Basis, policy: Policy | None, discount: float, candidates: list[list[Floats]]
) -> Floats:
    """Squared distance from one target, the last candidate's Retrace return, less a constant.

    A candidate's own TD error would not do, since it favours values that are too flat.
    """
    losses, traces = np.zeros(len(candidates)), [Running() for _ in candidates]
    for steps, unit in _batches(units, basis):
        rows, kept = _Rows.of(steps, basis, policy), trace_weights(steps, policy)
        values = [Values(*np.where(unit % 2, rows.values(odd), rows.values(even))) for even, odd in candidates]
        errors = values[-1].td_errors(steps, discount)
        for index, (trace, own) in enumerate(zip(traces, values, strict=True)):
            gap = own.action - values[-1].action
            losses[index] += gap @ gap - 2 * errors @ (
                gap + kept * trace.before(steps, discount * kept, discount * gap)
            )
    return losses


def _accumulate(rows: _Rows, half: Any, discount: float, a: Floats, b: Floats) -> None:
    """A row's features fill one action's block, so each action adds to its own rows of A alone."""
    continuation = np.where(rows.steps.terminated, 0.0, discount)
    block_size = max(1, _NUMBERS_PER_BLOCK // b[0].size)
    for part, action in itertools.product((0, 1), np.unique(rows.action)):
        members = np.flatnonzero((half == part) & (rows.action == action))
        for chosen in np.split(members, range(block_size, len(members), block_size)):
            now, then = as_dense(rows.now[chosen]), as_dense(rows.then[chosen])
            onward = rows.next_choice[chosen] * continuation[chosen, None]
            a[part, action] -= np.tensordot(now, onward[:, :, None] * then[:, None], (0, 0))
            a[part, action, :, action] += now.T @ now
            b[part, action] += rows.steps.reward[chosen] @ now


def _solve(a: Floats, b: Floats, size: int, ridge: float) -> Floats:
    """The weights when each action has only its first `size` features. The shared intercept is free."""
    count = len(b)
    mean = np.full((count, count), 1 / count)
    penalty = np.kron(np.eye(count) - mean, ridge * np.eye(size))
    penalty += np.kron(mean, np.diag(np.append(0, np.full(size - 1, _SHARED_RIDGE / count))))
    scale = max(1.0, np.abs(a).max())
    matrix = (a[:, :size, :, :size].reshape(penalty.shape) + penalty) / scale
    weights = np.zeros_like(b)
    weights[:, :size] = solve(matrix, b[:, :size].ravel() / scale).reshape(count, size)
    return weights
