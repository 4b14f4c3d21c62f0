"""A log's states as features, and the weights on those features as a model of its columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tdlab.arrays import Flags, Floats, Integers, Matrix, Sparse, scale_rows, sums_by
from tdlab.errors import InputError
from tdlab.features import FeatureMap
from tdlab.fitting.mapping import active_in, is_sparse, numbers_per_row, only, pieces
from tdlab.fitting.model import LabelValues, LinearValues, SparseValues, ValueModel
from tdlab.logs import Log, Policy, Steps
from tdlab.solvers.fixed_point import System, whiten
from tdlab.solvers.moments import Moments
from tdlab.transitions import Transitions

_EXITS_TO_BELIEVE_A_LOOP = 10
# An intercept this large hardly feels the ridge.
_INTERCEPT = 1000.0


def ratios_of(steps: Steps, policy: Policy | None) -> Floats:
    if policy is None or steps.propensity is None:
        return np.ones(len(steps))
    return policy.taken(steps) / steps.propensity


class Encoding(ABC):
    """A log as transitions under a policy.

    Attributes:
        described: The number of features that the log's columns amount to.
        rank: How many of them the log tells apart.
        width: The number of features that a learner is given.
        pooled: The number of states that count as an average state.
        active: How many of a learner's features a row has.
        ridge: For least squares, unless one is given.
    """

    described: int
    rank: int
    width: int
    pooled: int = 0
    active: int = 1
    ridge: float = 0.0

    def __init__(self, log: Log, policy: Policy | None, discount: float, feature_map: FeatureMap | None = None) -> None:
        self.log, self.policy, self.discount = log, policy, discount
        self._row_size = 1 if feature_map is None else numbers_per_row(feature_map, next(log.batches()).features)

    def batches(self) -> Iterator[Steps]:
        """The log's, divided further if a map makes each row large."""
        return (piece for steps in self.log.batches() for piece in pieces(steps, self._row_size))

    @abstractmethod
    def features(self, steps: Steps) -> tuple[Matrix, Matrix]:
        """Of each step's state and its successor."""

    @abstractmethod
    def model(self, weights: Floats) -> ValueModel: ...

    @abstractmethod
    def conditioning(self, moments: Moments) -> tuple[Floats, Floats]:
        """Factors for the features that help iterative methods settle, and the weights that predict 1."""

    def ratios(self, steps: Steps) -> Floats:
        return ratios_of(steps, self.policy)

    def system(self, trace_decay: float, progress: Callable[[float], None] = lambda done: None) -> System:
        moments = Moments.zero(self.width)
        carried: Floats = np.zeros(self.width)
        for data in self.transitions():
            moments, carried = moments.plus(data, trace_decay, carried)
            progress(min(1.0, moments.rows / self.log.transitions))
        return System(moments)

    def mean_start(self) -> Floats:
        """The mean features of the episodes' first states."""
        sums = [self.features(steps)[0].T @ (steps.first / self.log.episodes) for steps in self.batches()]
        return np.asarray(np.sum(sums, axis=0))

    def transitions(self) -> Iterator[Transitions]:
        for steps in self.batches():
            (x, next_x), ratios = self.features(steps), self.ratios(steps)
            chances = steps.propensity if self.policy is None else self.policy.taken(steps)
            chances = None if chances is None or chances.max() > 1 else chances
            yield Transitions(
                x, steps.reward, next_x, self.discount, ratios, steps.terminated, steps.truncated, chances
            )

    def _possible_rows(self) -> Iterator[tuple[Floats, Floats]]:
        """The numeric rows that the policy might have produced, and their ratios."""
        for steps in self.batches():
            assert steps.features is not None
            ratios = ratios_of(steps, self.policy)
            if ratios.any():
                yield steps.features[ratios > 0], ratios[ratios > 0]


class LabelEncoding(Encoding):
    """One feature for each state from which the log takes an action that the policy might take.

    The other states can't be learnt, nor can those caught in a loop by chance. Yet steps lead to them, and to count
    them as 0 would drag every value toward 0. They are pooled in one more feature, which extra rows tie to the mean
    value of the logged steps.
    """

    def __init__(self, log: Log, policy: Policy | None, discount: float) -> None:
        super().__init__(log, policy, discount)
        # The last column stands for termination.
        count = len(log.states)
        taken, declined = (sparse.csr_array((count + 1, count + 1)) for _ in range(2))
        reached = np.zeros(count + 1, bool)
        for steps in log.batches():
            assert steps.state is not None
            assert steps.next_state is not None
            kept, successor = ratios_of(steps, policy) > 0, np.where(steps.terminated, count, steps.next_state)
            taken = taken + sparse.csr_array((1.0 * kept, (steps.state, successor)), taken.shape)
            declined = declined + sparse.csr_array((1.0 - kept, (steps.state, successor)), taken.shape)
            reached[steps.state[steps.first]] = reached[successor[kept]] = True
        support = np.where(_chance_loops(taken, declined), 0, taken.sum(axis=1))[:count]
        self.known = np.flatnonzero(support)
        self.described, self.rank = int(np.count_nonzero(log.visits)), len(self.known)
        self.width = self.rank + 1
        self.pooled = int(np.count_nonzero(reached[:count] & (support == 0)))
        self._codes = np.full(len(support), self.rank, np.int32)
        self._codes[self.known] = np.arange(self.rank)

    def features(self, steps: Steps) -> tuple[Matrix, Matrix]:
        return self._one_hot(self._codes[steps.state]), self._one_hot(self._codes[steps.next_state])

    def ratios(self, steps: Steps) -> Floats:
        return np.where(self._codes[steps.state] < self.rank, super().ratios(steps), 0.0)

    def transitions(self) -> Iterator[Transitions]:
        yield from super().transitions()
        if self.pooled:
            # Weighted through their features, not their ratios, so that an on-policy log stays on-policy.
            roots = np.sqrt(self.log.visits[self.known] / self.log.visits[self.known].max())
            pool, known = (
                scale_rows(roots, self._one_hot(codes))
                for codes in (np.full(self.rank, self.rank), self._codes[self.known])
            )
            yield Transitions(pool, np.zeros(self.rank), known, 1.0, truncated=True, target_probabilities=0.0)

    def model(self, weights: Floats) -> ValueModel:
        labels = tuple(self.log.states[code] for code in self.known)
        return LabelValues(self.log.state_columns, weights[: self.rank], labels)

    def conditioning(self, moments: Moments) -> tuple[Floats, Floats]:
        return _favouring_the_rare(moments.c.diagonal()), np.ones(self.width)

    def _one_hot(self, codes: Integers) -> Sparse:
        starts = np.arange(len(codes) + 1, dtype=np.int32)
        return sparse.csr_array((np.ones(len(codes)), codes.astype(np.int32), starts), (len(codes), self.width))


def _chance_loops(taken: Sparse, declined: Sparse) -> Flags:
    """States that the policy's logged steps never leave, though at the rate of other steps that could be chance."""
    count, loop = connected_components(taken > 0, connection="strong")

    def steps_and_exits(moves: Sparse) -> tuple[Floats, Floats]:
        edges = moves.tocoo()
        source, target = loop[edges.row], loop[edges.col]
        return sums_by(source, edges.data, count), sums_by(source, edges.data * (source != target), count)

    (steps, exits), (other_steps, other_exits) = steps_and_exits(taken), steps_and_exits(declined)
    expected_exits = steps * other_exits / np.maximum(other_steps, 1)
    by_chance = (exits == 0) & (expected_exits > 0) & (expected_exits < _EXITS_TO_BELIEVE_A_LOOP)
    return np.asarray(by_chance & (steps < steps.sum() / 20))[loop]


class NumericEncoding(Encoding):
    """An intercept, and the numeric columns or a dense map of them: centred, scaled and decorrelated."""

    def __init__(self, log: Log, policy: Policy | None, discount: float, feature_map: FeatureMap | None = None) -> None:
        super().__init__(log, policy, discount, feature_map)
        self._map = feature_map
        # Measured from a row of the log, a constant column is exactly zero.
        origin = next(self._rows())[0][0]
        sums = [(ratios.sum(), ratios @ (rows - origin)) for rows, ratios in self._rows()]
        total = sum(weight for weight, _ in sums)
        self._means = origin + sum(offsets for _, offsets in sums) / total
        rooted = ((rows - self._means) * np.sqrt(ratios / total)[:, None] for rows, ratios in self._rows())
        with np.errstate(over="ignore", invalid="ignore"):
            covariance: Any = sum(rows.T @ rows for rows in rooted)
        if not np.isfinite(covariance).all():
            raise InputError(f"The features of {log.name} are too large to square. Scale them down.")
        self._basis = whiten(covariance)[0]
        has_constant = np.any((covariance.diagonal() == 0) & (self._means != 0))
        self.described = len(origin) + (not has_constant)
        self.rank = self.width = self.active = self._basis.shape[1] + 1

    def features(self, steps: Steps) -> tuple[Matrix, Matrix]:
        return self.encode(steps.features), self.encode(steps.next_features)

    def model(self, weights: Floats) -> ValueModel:
        return LinearValues(
            self.log.feature_columns, self._basis @ weights[1:], self._means, float(weights[0]), feature_map=self._map
        )

    def conditioning(self, moments: Moments) -> tuple[Floats, Floats]:
        return np.ones(self.width), np.eye(1, self.width)[0]

    def encode(self, rows: Any) -> Floats:
        return np.column_stack([np.ones(len(rows)), (self._mapped(rows) - self._means) @ self._basis])

    def _rows(self) -> Iterator[tuple[Floats, Floats]]:
        return ((self._mapped(rows), ratios) for rows, ratios in self._possible_rows())

    def _mapped(self, rows: Any) -> Any:
        return rows if self._map is None else self._map(rows)


class SparseEncoding(Encoding):
    """An intercept, and those features of a sparse map that the log shows.

    Many are seen only a few times, so a ridge draws them toward the intercept; those never seen stay there.
    """

    def __init__(self, log: Log, policy: Policy | None, discount: float, feature_map: FeatureMap) -> None:
        super().__init__(log, policy, discount, feature_map)
        self._map = feature_map
        self.known = active_in(feature_map, (rows for rows, _ in self._possible_rows()))
        self.described, self.rank = feature_map.width(len(log.feature_columns)), len(self.known)
        self.width = self.rank + 1
        self.active = 1 + self._row_size
        # A state's value then has the same prior variance, however many features share it.
        self.ridge = self._row_size / 8

    def features(self, steps: Steps) -> tuple[Matrix, Matrix]:
        return self._encode(steps.features), self._encode(steps.next_features)

    def model(self, weights: Floats) -> ValueModel:
        return SparseValues(
            self.log.feature_columns, weights[1:], self.known, _INTERCEPT * weights[0], feature_map=self._map
        )

    def conditioning(self, moments: Moments) -> tuple[Floats, Floats]:
        constant = np.eye(1, self.width)[0] / _INTERCEPT
        return np.append(0.1 / _INTERCEPT, _favouring_the_rare(moments.c.diagonal()[1:])), constant

    def _encode(self, rows: Any) -> Any:
        intercept = sparse.csr_array(np.full((len(rows), 1), _INTERCEPT))
        return sparse.hstack([intercept, only(self.known, self._map(rows))], format="csr")


def _favouring_the_rare(visits: Floats) -> Floats:
    """Factors with which rare features take larger steps."""
    visits = np.maximum(visits, 1)
    return np.asarray((np.median(visits) / visits) ** 0.25)


def encode(log: Log, policy: Policy | None, discount: float, feature_map: FeatureMap | None = None) -> Encoding:
    if not log.feature_columns and not log.states:
        raise InputError(f"{log.name} has no column 'state'. Name it with --state, or numeric columns with --features.")
    if policy is not None:
        if not log.has_propensities:
            raise InputError(f"{log.name} has no column 'propensity', which a policy needs. Name it with --propensity.")
        if not any(policy.taken(steps).any() for steps in log.batches()):
            raise InputError(f"{policy.name} takes none of the actions in {log.name}, so its values can't be learnt.")
    if feature_map is not None and is_sparse(feature_map, log):
        return SparseEncoding(log, policy, discount, feature_map)
    if log.feature_columns:
        return NumericEncoding(log, policy, discount, feature_map)
    return LabelEncoding(log, policy, discount)
