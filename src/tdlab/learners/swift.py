"""SwiftTD, which learns a step size for each feature."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeGuard

import numpy as np
from scipy import sparse

from tdlab import checks
from tdlab.archive import Storable, dense, shaped_floats
from tdlab.arrays import Flags, Floats, Integers, Matrix, as_dense, as_sparse, finite_entries
from tdlab.engines import DECLINED, DIVERGED, swift
from tdlab.engines.csr import csr_arrays
from tdlab.errors import DivergenceError, InputError
from tdlab.learners.base import Learner, LearnerState
from tdlab.transitions import Transitions

_REMEDY = "Lower max_step_size or trace_decay, check that the rows are on-policy and in order, or use LSTD."


@dataclass
class _Dense(LearnerState):
    settings: swift.SwiftSettings
    average: bool
    scalar_state: Floats
    table: Floats

    @property
    def steps(self) -> int:
        return int(self.scalar_state[swift.STEPS])

    def learn(self, data: Transitions) -> None:
        for block in data.blocks(self.table.shape[1]):
            while (taken := self._take(block)) < len(block):
                if taken == DIVERGED:
                    raise DivergenceError(self.steps, _REMEDY)
                block = block[taken:]

    def weights(self, features: Integers | slice) -> Floats:
        last = self.read(swift.WEIGHT, features)
        return last - self.read(swift.LAG, features) / self.steps if self.average and self.steps else last

    def single_step(
        self,
        x: object,
        reward: float,
        next_x: object,
        discount: float,
        ratio: object,
        terminated: object,
        truncated: object,
        interest: object,
    ) -> int:
        are_numbers = isinstance(reward, float | int) and isinstance(discount, float | int) and 0 <= discount <= 1
        if not (are_numbers and {terminated, truncated} <= {True, False}):
            return DECLINED
        return self._take_one(
            x, next_x, float(reward), 0.0 if terminated else float(discount), bool(terminated or truncated)
        )

    def _take_one(self, x: object, next_x: object, reward: float, discount: float, ended: bool) -> int:
        if not (_is_vector(x) and _is_vector(next_x)):
            return DECLINED
        return swift.learn_one(self.table, self.scalar_state, tuple(self.settings), x, next_x, reward, discount, ended)

    def read(self, name: int, features: Integers | slice) -> Floats:
        return np.array(self.table[name, features])

    def arrays(self) -> dict[str, Storable]:
        return {"tally": self.scalar_state, "table": self.table}

    def _take(self, data: Transitions) -> int:
        x, next_x = (np.ascontiguousarray(as_dense(matrix)) for matrix in (data.features, data.next_features))
        return swift.learn_dense(self.table, self.scalar_state, self.settings, x, next_x, _scalars(data))


@dataclass
class _Sparse(_Dense):
    owners: Integers
    """The feature in each column of the table."""
    resting: Floats

    def read(self, name: int, features: Integers | slice) -> Floats:
        columns = self.resting[features, swift.COLUMN].astype(np.intp) - 1
        return np.where(columns < 0, self.resting[features, name], self.table[name, columns])

    def arrays(self) -> dict[str, Storable]:
        return super().arrays() | {"owners": self.owners, "resting": self.resting[:, : swift.COLUMN]}

    def _take_one(self, x: Any, next_x: Any, reward: float, discount: float, ended: bool) -> int:
        """If the table is full the kernel takes no row, which declines the step."""
        if not (math.isfinite(reward) and all(finite_entries(each, len(self.resting)) for each in (x, next_x))):
            return DECLINED
        state = (self.table, self.owners, self.resting, self.scalar_state, self.settings)
        scalars = (np.array([reward]), np.array([discount]), np.array([ended]))
        return swift.learn_sparse(*state, csr_arrays(x), csr_arrays(next_x), scalars)

    def _take(self, data: Transitions) -> int:
        pair = (csr_arrays(as_sparse(matrix)) for matrix in (data.features, data.next_features))
        state = (self.table, self.owners, self.resting, self.scalar_state, self.settings)
        taken = swift.learn_sparse(*state, next(pair), next(pair), _scalars(data))
        if 0 <= taken < len(data):
            # Not a power of two, at which the table's rows would compete for the same cache lines.
            more = len(self.owners) + 8
            self.table, self.owners = np.pad(self.table, ((0, 0), (0, more))), np.pad(self.owners, (0, more))
        return taken


def _is_vector(features: object) -> TypeGuard[Floats]:
    return type(features) is np.ndarray and features.ndim == 1 and features.dtype in (np.float64, np.float32)


def _scalars(data: Transitions) -> tuple[Floats, Floats, Flags]:
    return np.array(data.rewards), data.continuation, data.terminated | data.truncated


@dataclass(frozen=True, eq=False)
class SwiftTD(Learner[_Dense]):
    """True online TD(λ) with a learnt step size for each feature (Javed, Sharifnassab & Sutton 2024). On-policy only.

    Args:
        step_size: Where every feature's step size starts.
        trace_decay: λ, in [0, 1].
        meta_step_size: θ, how fast the step sizes are learnt. It has the units of 1 / reward².
        max_step_size: η. It bounds each step size, and the share of its error that one step corrects.
        min_step_size: The floor under each step size.
        step_size_decay: When that share had to be cut, each step size is multiplied by this to the power x².
        trace_cutoff: With sparse rows, a feature's trace is dropped once it has faded by this factor.
        average: Answer with the mean of all the weights so far.
    """

    name = "swift-td"
    on_policy = True
    remedy = _REMEDY
    step_size: float = 0.01
    trace_decay: float = field(default=0.0, kw_only=True)
    meta_step_size: float = field(default=1e-3, kw_only=True)
    max_step_size: float = field(default=0.1, kw_only=True)
    min_step_size: float = field(default=1e-10, kw_only=True)
    step_size_decay: float = field(default=0.999, kw_only=True)
    trace_cutoff: float = field(default=1e-6, kw_only=True)
    average: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("meta_step_size", self.meta_step_size, 0)
        checks.number("trace_cutoff", self.trace_cutoff, 0, 1)
        checks.number("step_size_decay", checks.positive("step_size_decay", self.step_size_decay), 0, 1)
        least, most = (checks.positive(name, getattr(self, name)) for name in ("min_step_size", "max_step_size"))
        if not least <= checks.number("step_size", self.step_size) <= most:
            raise InputError(
                f"step_size is {self.step_size:g}, but it must lie between min_step_size ({least:g}) and "
                f"max_step_size ({most:g})."
            )

    @property
    def step_sizes(self) -> Floats:
        """A copy of each feature's step size."""
        return self._collect(lambda state: state.read(swift.STEP_SIZE, slice(None)))

    def _shortcut(self) -> Callable[..., int] | None:
        return self._progress.states[0].single_step

    def _start(self, weights: Floats, first: Transitions) -> _Dense:
        scalar_state = np.zeros(swift.SCALAR_FIELDS)
        scalar_state[swift.LARGEST_INITIAL] = np.abs(weights).max()
        if not sparse.issparse(first.features):
            table = np.zeros((swift.LIVE_FIELDS, len(weights)))
            table[swift.WEIGHT], table[swift.STEP_SIZE] = weights, self.step_size
            return _Dense(*self._constants(), scalar_state, table)
        resting = np.zeros((len(weights), swift.RESTING_FIELDS))
        resting[:, swift.WEIGHT], resting[:, swift.STEP_SIZE] = weights, self.step_size
        return _Sparse(
            *self._constants(), scalar_state, np.zeros((swift.LIVE_FIELDS, 8)), np.zeros(8, np.int64), resting
        )

    def _resume(self, arrays: Mapping[str, Matrix], feature_count: int) -> _Dense:
        scalar_state = shaped_floats(arrays, "tally", swift.SCALAR_FIELDS)
        if "owners" not in arrays:
            return _Dense(
                *self._constants(), scalar_state, shaped_floats(arrays, "table", swift.LIVE_FIELDS, feature_count)
            )
        owners, live = dense(arrays, "owners").astype(np.int64), int(scalar_state[swift.LIVE])
        if live < 0 or len(np.unique(owners[:live])) != live or owners.min() < 0:
            raise ValueError("its live features are not a set of features")
        resting = np.pad(shaped_floats(arrays, "resting", feature_count, swift.COLUMN), ((0, 0), (0, 1)))
        resting[owners[:live], swift.COLUMN] = np.arange(1, live + 1)
        table = shaped_floats(arrays, "table", swift.LIVE_FIELDS, len(owners))
        return _Sparse(*self._constants(), scalar_state, table, owners, resting)

    def _constants(self) -> tuple[swift.SwiftSettings, bool]:
        return swift.SwiftSettings(*(float(getattr(self, name)) for name in swift.SwiftSettings._fields)), bool(
            self.average
        )

    @property
    def _fails_only_on_bad_numbers(self) -> bool:
        return True
