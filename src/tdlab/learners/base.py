"""What every learner does alike: take rows all or nothing, predict, and save."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Generic, NoReturn, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from tdlab import checks, frames
from tdlab.archive import Contents, Storable, dense, within, write_archive
from tdlab.arrays import Floats, Integers, Matrix, are_within, sparse_entries
from tdlab.checks import MatrixLike
from tdlab.engines import DECLINED, DIVERGED, TAKEN
from tdlab.errors import DivergenceError, InputError
from tdlab.files import PathLike
from tdlab.guards import Turns, uninterrupted
from tdlab.learners import schedules
from tdlab.parameters import Parameters
from tdlab.transitions import Transitions

MOST_FEATURES = 1 << 28


class LearnerState(ABC):
    """What has been learnt about one prediction, or about all of them."""

    @property
    @abstractmethod
    def steps(self) -> int: ...

    @abstractmethod
    def learn(self, data: Transitions) -> None:
        """Raise `DivergenceError` on meeting a number that isn't finite, wherever it came from."""

    @abstractmethod
    def weights(self, features: Integers | slice) -> Floats: ...

    def value(self, columns: Integers, values: Floats, width: int) -> float:
        """The prediction for a sparse vector's entries, which have not been read; NaN if they are unusable."""
        return float(np.vdot(values, self.weights(columns))) if are_within(columns, values, width) else math.nan

    @abstractmethod
    def arrays(self) -> dict[str, Storable]:
        """All that is needed to carry on, in a form that doesn't depend on how it is computed."""


StateType = TypeVar("StateType", bound=LearnerState, covariant=True)
Result = TypeVar("Result")


@dataclass
class _Progress(Generic[StateType]):
    states: list[StateType] = field(default_factory=list)
    shape: tuple[int, ...] = ()
    columns: frames.Names = None
    failure: DivergenceError | None = None
    shortcut: Callable[..., int] | None = None
    """A compiled single step, bound to these very states, and so left out of copies.

    It is called without the lock, which would add a third to its cost. So it must be atomic, and whoever holds the
    lock to use the states withdraws it first.
    """

    @property
    def joint(self) -> bool:
        return len(self.states) < math.prod(self.shape[1:])

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"shortcut": None}


@dataclass(frozen=True, eq=False)
class Learner(Parameters, ABC, Generic[StateType]):
    """A method's settings, which are fixed, and what it has learnt.

    Bad input raises `InputError` and leaves the learner as it was. After a `DivergenceError` it won't predict,
    save or carry on, until `fit` starts it afresh. Threads that share one take turns. Ctrl-C leaves it as it was,
    except that a call with very few rows is finished first.
    """

    name: ClassVar[str]
    """The method's name on the command line and in saved files."""
    paired: ClassVar[bool] = False
    """Whether it needs two independent steps out of each state."""
    on_policy: ClassVar[bool] = False
    """Whether it takes only ratios of 1."""
    remedy: ClassVar[str] = "Lower the step sizes, or leave them out to have them chosen; or use LSTD."
    """What to do if it diverges."""

    initial_weights: ArrayLike | None = field(default=None, kw_only=True, repr=False)
    _progress: _Progress[StateType] = field(default_factory=_Progress, init=False, repr=False)
    _turns: Turns = field(default_factory=Turns, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.initial_weights is not None:
            weights = checks.bounded_array("initial_weights", self.initial_weights).copy()
            if weights.ndim not in (1, 2) or not weights.size:
                raise InputError(f"initial_weights has shape {weights.shape}; give one weight for each feature.")
            object.__setattr__(self, "initial_weights", weights)
        for name, value in self._settings().items():
            if name.endswith("step_size"):
                schedules.check_step_size(name, value)
            elif name == "trace_decay":
                checks.number(name, value, 0, 1)

    @abstractmethod
    def _start(self, weights: Floats, first: Transitions) -> StateType:
        """A new state, suited to rows like `first`."""

    @abstractmethod
    def _resume(self, arrays: Mapping[str, Matrix], feature_count: int) -> StateType:
        """The state that gave these arrays."""

    def _holds_all_predictions(self, first: Transitions) -> bool:
        """Whether one state serves for all columns of rewards, in place of one each."""
        return False

    def check(self, data: Transitions) -> None:
        """Refuse rows that lack what this method needs."""
        if self.on_policy and np.abs(data.ratios - 1).max() > 1e-9:
            raise InputError(f"{self.name} is on-policy, but some ratios are not 1. Use TDC, or TD.")

    def _shortcut(self) -> Callable[..., int] | None:
        """A quick function of `step`'s arguments but the target probability, if there is one for the first state."""
        return None

    def _give_up(self) -> NoReturn:
        self._progress.failure, self._progress.shortcut = DivergenceError(self.steps, self.remedy), None
        raise self._progress.failure

    def fit(self, data: Transitions, passes: int = 1) -> Self:
        """Learn from the start. The trace is cut between passes."""
        checks.count("passes", passes)

        def learn(state: LearnerState, rows: Transitions) -> None:
            for _ in range(passes - 1):
                state.learn(rows.cut_off())
            state.learn(rows)

        return self._take(data, learn, afresh=True)

    def partial_fit(self, data: Transitions) -> Self:
        """Carry on from the rows before, trace included. How rows are divided among calls makes no difference."""
        return self._take(data, lambda state, rows: state.learn(rows))

    def step(
        self,
        features: MatrixLike,
        reward: ArrayLike,
        next_features: MatrixLike,
        discount: ArrayLike,
        ratio: ArrayLike = 1.0,
        terminated: bool = False,
        truncated: bool = False,
        target_probability: float | None = None,
        interest: float = 1.0,
    ) -> Self:
        """Carry on with one transition."""
        lock = self._turns.lock
        try:  # `with` would add a fifth to the time of a small step.
            lock.acquire()
            if (shortcut := self._progress.shortcut) and target_probability is None:
                try:
                    fits = not self.on_policy or ratio == 1
                    outcome = fits and shortcut(
                        features, reward, next_features, discount, ratio, terminated, truncated, interest
                    )
                except (TypeError, ValueError):  # Not arrays of the engine's dtype, or not plain numbers.
                    outcome = DECLINED
                if outcome == TAKEN:
                    return self
                if outcome == DIVERGED:
                    self._give_up()
            extras = (terminated, truncated, target_probability, interest)
            self.partial_fit(one_transition(features, reward, next_features, discount, ratio, *extras))
            if len(self._progress.shape) == 1:
                self._progress.shortcut = self._shortcut()
        finally:
            lock.release()
        return self

    def predict(self, features: MatrixLike) -> Any:
        """The value of each row of a matrix, or of one feature vector. A new learner's are 0."""
        if (value := self._predict_one(features)) is not None:
            return value
        features = frames.in_order("features", features, self._progress.columns)
        single = checks.dimensions(features) == 1
        matrix = checks.feature_matrix("features", as_row("features", features) if single else features)
        if not self._progress.states and self.initial_weights is None:
            checks.require_finite("features", matrix)
            return np.float64(0) if single else np.zeros(matrix.shape[0])
        self._require_width(matrix.shape[1], self._progress.shape or self.weights.shape)
        with np.errstate(over="ignore", invalid="ignore"):
            if isinstance(matrix, np.ndarray) or not 0 < matrix.nnz < matrix.shape[1]:
                values: Any = matrix @ self.weights
            else:
                by_entry = sparse.csr_array((matrix.data, np.arange(len(matrix.data)), matrix.indptr))
                values = by_entry @ self._weights(matrix.indices)
        if not np.isfinite(values).all():
            checks.require_finite("features", matrix)
            raise InputError("The predictions overflowed. Give features on the scale of those that were learnt from.")
        return values[0] if single else values

    def _predict_one(self, features: object) -> np.floating | None:
        """One prediction for a plain vector, with few checks; None if it takes more than that."""
        shape = self._progress.shape
        if len(shape) != 1:
            return None
        value: np.floating
        if type(features) is np.ndarray and features.shape == shape and features.dtype.kind == "f":
            # Unlike `@`, this doesn't warn of an overflow.
            value = self._read(lambda states: np.vdot(features, states[0].weights(slice(None))))
        elif entries := sparse_entries(features, shape[0]):
            value = np.float64(self._read(lambda states: states[0].value(*entries, shape[0])))
        else:
            return None
        return value if math.isfinite(value) else None

    @property
    def columns(self) -> frames.Names:
        """The names of the features, if the first rows were a data frame. Later frames are matched by them."""
        return self._progress.columns

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        return frames.feature_names_in(self.columns)

    @property
    def weights(self) -> Floats:
        """A copy of w: shape (d,), or (d, k) for k predictions."""
        return self._weights(slice(None))

    @property
    def steps(self) -> int:
        """The number of rows learnt from."""
        return self._progress.states[0].steps if self._progress.states else 0

    @property
    def needs_order(self) -> bool:
        """Whether rows must come in time order. Without a trace they may be shuffled."""
        return bool(self._settings().get("trace_decay"))

    def save(self, path: PathLike) -> None:
        """Write a file from which `tdlab.load` carries on exactly. An existing file is replaced only by a whole one."""
        with self._turns.lock:
            self._progress.shortcut = None
            write_archive(path, *self.to_archive())

    def to_archive(self) -> Contents:
        arrays: dict[str, Storable] = {} if self.initial_weights is None else {"initial": self.initial_weights}
        for index, state in enumerate(self._states()):
            arrays |= {f"{index}/{name}": array for name, array in state.arrays().items()}
        settings = {name: schedules.describe(value) for name, value in self._settings().items()}
        sizes = {"shape": self._progress.shape, "states": len(self._progress.states), "columns": self.columns}
        return {"kind": "learner", "method": self.name, "settings": settings, **sizes}, arrays

    @classmethod
    def from_archive(cls, description: Mapping[str, Any], arrays: Mapping[str, Matrix]) -> Self:
        settings = {name: schedules.revive(value) for name, value in description["settings"].items()}
        learner = cls(initial_weights=dense(arrays, "initial") if "initial" in arrays else None, **settings)
        feature_count, *predictions = shape = tuple(description["shape"])
        count = checks.count("states", description["states"])
        states = [learner._resume(within(arrays, str(index)), feature_count) for index in range(count)]
        if count != math.prod(predictions) and (count != 1 or states[0].weights(slice(None)).shape != shape):
            raise ValueError("its states don't match its shape")
        learner._set_progress(_Progress(states, shape, frames.stored_names(description.get("columns"))))
        return learner

    def _settings(self) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.repr}

    def _set_progress(self, progress: _Progress[StateType]) -> None:
        object.__setattr__(self, "_progress", progress)

    def _states(self) -> list[StateType]:
        if failure := self._progress.failure:
            raise DivergenceError(failure.step, failure.remedy)
        if not self._progress.states:
            raise InputError("This learner has seen no rows yet. Call fit, partial_fit or step first.")
        return self._progress.states

    def _read(self, read: Callable[[list[StateType]], Result]) -> Result:
        """Read the states with no step coming in between."""
        with self._turns.lock:
            progress = self._progress
            shortcut, progress.shortcut = progress.shortcut, None
            try:
                return read(self._states())
            finally:
                progress.shortcut = None if progress.failure else shortcut

    def _collect(self, read: Callable[[StateType], Floats]) -> Floats:
        """One vector from each prediction, side by side."""
        vectors = self._read(lambda states: list(map(read, states)))
        collected = vectors[0] if len(self._progress.shape) == 1 else np.column_stack(vectors)
        if not np.isfinite(collected).all():
            raise DivergenceError(self.steps, "The weights overflowed. Lower the step size or trace_decay.")
        return collected

    def _weights(self, features: Integers | slice) -> Floats:
        if not self._progress.states and self.initial_weights is not None:
            return np.array(self.initial_weights)[features]
        return self._collect(lambda state: state.weights(features))

    def _take(self, data: Transitions, learn: Callable[[StateType, Transitions], None], afresh: bool = False) -> Self:
        require_transitions(data)
        self.check(data)
        with self._turns.lock:
            self._progress.shortcut = None
            is_new = afresh or not self._progress.states
            data = data if is_new else data.in_order(self.columns)
            progress = self._new_progress(data) if is_new else self._progress_to_change(data)
            parts = [data] if progress.joint else data.by_prediction()
            with uninterrupted() if progress is self._progress else nullcontext():
                try:
                    for state, rows in zip(progress.states, parts, strict=True):
                        learn(state, rows)
                except DivergenceError as failure:
                    data.require_finite()
                    progress.failure = failure
                    self._set_progress(progress)
                    raise
            self._set_progress(progress)
        return self

    def _new_progress(self, data: Transitions) -> _Progress[StateType]:
        feature_count, predictions = data.features.shape[1], data.rewards.shape[1:]
        if feature_count > MOST_FEATURES:
            raise InputError(f"{feature_count:,} features are more than the limit of {MOST_FEATURES:,}. Hash them.")
        shape = (feature_count, *predictions)
        weights = np.zeros(feature_count) if self.initial_weights is None else np.asarray(self.initial_weights)
        if weights.shape not in (shape[:1], shape):
            raise InputError(f"initial_weights has shape {weights.shape}; these rows need {shape}.")
        columns = np.broadcast_to(weights.reshape(feature_count, -1), (feature_count, math.prod(predictions)))
        if columns.shape[1] > 1 and self._holds_all_predictions(data):
            return _Progress([self._start(columns, data)], shape, data.columns)
        return _Progress(list(map(self._start, columns.T, data.by_prediction())), shape, data.columns)

    def _progress_to_change(self, data: Transitions) -> _Progress[StateType]:
        """Make sure that bad rows can do no harm, by checking them or by working on a copy, whichever is cheaper."""
        self._states()
        shape = self._progress.shape
        self._require_width(data.features.shape[1], shape)
        if data.rewards.shape[1:] != shape[1:]:
            raise InputError(f"Each row's reward must have shape {shape[1:]}, as before, not {data.rewards.shape[1:]}.")
        if data.features.size > shape[0] or not self._fails_only_on_bad_numbers:
            return copy.deepcopy(self._progress)
        data.require_finite()
        return self._progress

    @property
    def _fails_only_on_bad_numbers(self) -> bool:
        return False

    @staticmethod
    def _require_width(width: int, shape: tuple[int, ...]) -> None:
        if width != shape[0]:
            raise InputError(f"This learner has {shape[0]} features, but these rows have {width}. Give the same ones.")


def require_transitions(data: object) -> None:
    if not isinstance(data, Transitions):
        raise InputError(f"Learners take `Transitions(features, rewards, ...)`, not {type(data).__name__}.")
    data.require_intact()


def one_transition(
    features: MatrixLike,
    reward: ArrayLike,
    next_features: MatrixLike,
    discount: ArrayLike,
    ratio: ArrayLike,
    *rest: Any,
) -> Transitions:
    """The arguments of `step`, as one row."""
    columns = frames.column_names(features)
    x = as_row("features", features)
    next_x = as_row("next_features", frames.in_order_of("next_features", next_features, columns))
    rewards, ratios = checks.float_array("reward", reward)[None], checks.float_array("ratio", ratio)[None]
    return Transitions(x, rewards, next_x, discount, ratios, *rest)._named(columns)


def as_row(name: str, features: MatrixLike) -> Matrix:
    """One feature vector, dense or sparse, as a matrix of one row."""
    if is_sparse := sparse.issparse(features):
        checks.require_sound_indices(name, features)
    vector: Any = features if is_sparse else checks.float_array(name, features)
    if vector.shape[:-1] not in ((), (1,)):
        raise InputError(f"{name} must be one vector, but it has shape {vector.shape}.")
    row: Matrix = vector if vector.ndim == 2 else vector.reshape(1, -1)
    return row
