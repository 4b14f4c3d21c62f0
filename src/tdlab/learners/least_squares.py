"""Learners that keep sums over all the rows, and solve for the weights when asked."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from tdlab import checks
from tdlab.archive import Storable, dense, shaped, shaped_floats
from tdlab.arrays import Floats, Integers, Matrix
from tdlab.errors import InputError
from tdlab.learners.base import Learner, LearnerState
from tdlab.learners.schedules import step_sizes
from tdlab.solvers.descent import descend, project_repeatedly
from tdlab.solvers.fixed_point import System
from tdlab.solvers.moments import Moments, require_few_features
from tdlab.solvers.traces import emphasised
from tdlab.transitions import Transitions

_ROWS_PER_TURN = 256


@dataclass
class _Sums(LearnerState):
    """Moments of one batch, or of several that take turns at runs of rows."""

    batches: list[Moments]
    carried: Floats
    trace_decay: float
    solve: Callable[["_Sums"], Floats]
    start: Floats
    follow_on: float | None
    """None unless the sums are emphatic."""

    @property
    def steps(self) -> int:
        return sum(batch.rows for batch in self.batches)

    @functools.cached_property
    def system(self) -> System:
        return System(self.batches[0])

    @functools.cached_property
    def solution(self) -> Floats:
        return self.solve(self)

    def learn(self, data: Transitions) -> None:
        emphatic = self.follow_on is not None
        if self.follow_on is not None:
            data, self.follow_on = emphasised(data, self.trace_decay, self.follow_on)
        while len(data):
            turn, taken = divmod(self.steps, _ROWS_PER_TURN)
            count = len(data) if len(self.batches) == 1 else _ROWS_PER_TURN - taken
            turn %= len(self.batches)
            self.batches[turn], self.carried = self.batches[turn].plus(
                data[:count], self.trace_decay, self.carried, emphatic
            )
            data = data[count:]
        vars(self).pop("system", None)
        vars(self).pop("solution", None)

    def weights(self, features: Integers | slice) -> Floats:
        return self.solution[features].copy()

    def arrays(self) -> dict[str, Storable]:
        arrays: dict[str, Storable] = {"carried": self.carried, "start": self.start, "follow_on": self.follow_on or 0.0}
        for index, batch in enumerate(self.batches):
            for name, sums in vars(batch).items():  # A stored sparse matrix is read back by rows.
                arrays[f"{name}{index}"] = sums.tocsr() if isinstance(sums, sparse.csc_array) else sums
        return arrays


@dataclass(frozen=True, eq=False)
class _SummingLearner(Learner[_Sums]):
    emphatic: ClassVar[bool] = False

    trace_decay: float = 0.0

    @abstractmethod
    def _solve(self, sums: _Sums) -> Floats: ...

    def _start(self, weights: Floats, first: Transitions) -> _Sums:
        batches = [Moments.zero(len(weights))] * self._settings().get("batches", 1)
        return _Sums(
            batches,
            np.zeros(len(weights)),
            self.trace_decay,
            self._solve,
            weights.copy(),
            0.0 if self.emphatic else None,
        )

    def _resume(self, arrays: Mapping[str, Matrix], feature_count: int) -> _Sums:
        batches = []
        for index in range(self._settings().get("batches", 1)):
            a, c = (shaped(arrays, f"{name}{index}", feature_count, feature_count) for name in "ac")
            batches.append(
                Moments(a, shaped_floats(arrays, f"b{index}", feature_count), c, int(dense(arrays, f"rows{index}")))
            )
        carried, start = (shaped_floats(arrays, name, feature_count) for name in ("carried", "start"))
        follow_on = float(dense(arrays, "follow_on")) if self.emphatic else None
        return _Sums(batches, carried, self.trace_decay, self._solve, start, follow_on)


@dataclass(frozen=True, eq=False)
class LSTD(_SummingLearner):
    """Least-squares TD(λ): the w with (A + ridge I)w = b, where A = Σ z(x - γ'x')ᵀ and b = Σ zR (Boyan 2002).

    It needs no step size, and costs O(d²) a dense row and O(d³) a solve. Directions that the rows never
    excite get no weight: compare `rank` with the number of features.

    Args:
        trace_decay: λ, in [0, 1].
        ridge: Added to the sums, not the means, so its effect fades as rows accumulate.
    """

    name = "lstd"
    ridge: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("ridge", self.ridge, 0)
        if self.initial_weights is not None:
            raise InputError("LSTD solves for its weights, so it takes no initial_weights.")

    @property
    def rank(self) -> int | None:
        """How many independent directions the rows excite; None past 4,096 overlapping sparse features."""
        return self._states()[0].system.rank

    @property
    def a(self) -> Matrix:
        """A copy of the sampled A, as a mean over the rows and with no ridge. It is sparse if they were."""
        matrices: list[Any] = [state.batches[0].a for state in self._states()]
        if any(abs(matrices[0] - other).max() for other in matrices[1:]):
            raise InputError("These predictions' discounts or ratios differ, and so does A. Fit a learner to each.")
        mean: Matrix = matrices[0] / self.steps
        return mean

    @property
    def b(self) -> Floats:
        """The sampled b, as a mean over the rows: shape (d,), or (d, k) for k predictions."""
        return self._collect(lambda state: state.batches[0].b / state.steps)

    def projected_bellman_error(self, weights: ArrayLike) -> float:
        """The mean squared projected Bellman error of any weights, on these rows. It does not measure accuracy."""
        candidate = checks.bounded_array("weights", weights)
        if candidate.shape != self._progress.shape:
            raise InputError(f"weights has shape {candidate.shape}, but this learner's is {self._progress.shape}.")
        pairs = zip(self._states(), candidate.reshape(len(candidate), -1).T, strict=True)
        return float(np.mean([state.system.projected_bellman_error(column) for state, column in pairs]))

    def _solve(self, sums: _Sums) -> Floats:
        return sums.system.fixed_point(self.ridge)


class EmphaticLSTD(LSTD):
    """LSTD(λ) with emphatic TD's trace: the fixed point of ETD(λ), found directly (Yu 2015)."""

    name = "emphatic-lstd"
    emphatic = True


@dataclass(frozen=True, eq=False)
class LSPE(_SummingLearner):
    """Least-squares policy evaluation: w += α(C + ridge I)⁺(b - Aw), until it converges (Nedić & Bertsekas 2003).

    At λ = 0 and α = 1 this is fitted value iteration. It converges to LSTD's solution, or off-policy may diverge.

    Args:
        trace_decay: λ, in [0, 1].
        step_size: α.
        ridge: Added to the sum C. It damps the steps, and doesn't move the solution.
    """

    name = "lspe"
    step_size: float = field(default=1.0, kw_only=True)
    ridge: float = field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.positive("step_size", self.step_size)
        checks.number("ridge", self.ridge, 0)

    def _solve(self, sums: _Sums) -> Floats:
        require_few_features(len(sums.start))
        return project_repeatedly(sums.batches[0], sums.start, self.step_size, self.ridge)


@dataclass(frozen=True, eq=False)
class ProjectedBellmanDescent(_SummingLearner):
    """Gradient descent on the projected Bellman error: w += αAᵀC⁺(b - Aw) (Sutton & Barto eq. 11.27).

    The three factors are estimated from batches of rows, because the product of one row's terms is biased.
    Descent runs until it converges, at O(d²) a step, to LSTD's solution for the batch that gives b - Aw.

    Args:
        trace_decay: λ, in [0, 1].
        step_size: α, a number or a schedule. Left out, each direction gets its own, from C⁺.
        batches: 1, or 3 to give each factor rows of its own, dealt out in runs of 256.
    """

    name = "projected-bellman-descent"
    step_size: float | Callable[[int], float] | None = field(default=None, kw_only=True)
    batches: int = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if checks.count("batches", self.batches) not in (1, 3):
            raise InputError(f"batches is {self.batches}, but it must be 1 or 3.")

    def _start(self, weights: Floats, first: Transitions) -> _Sums:
        require_few_features(len(weights))
        return super()._start(weights, first)

    def _solve(self, sums: _Sums) -> Floats:
        if not sums.batches[-1].rows:
            raise InputError(f"Three batches need more than {2 * _ROWS_PER_TURN} rows. Give more, or use batches=1.")
        size = self.step_size
        return descend(sums.batches, sums.start, (lambda t: step_sizes(size, t, 1)[0]) if callable(size) else size)
