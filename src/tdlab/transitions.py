"""Experience as arrays: what every learner consumes."""

import copy
import math
from collections.abc import Sequence
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from tdlab import checks, frames
from tdlab.arrays import Flags, Floats, Integers, Matrix
from tdlab.checks import MatrixLike
from tdlab.errors import InputError

_NUMBERS_PER_BLOCK = 1 << 22
_Scalar = TypeVar("_Scalar", bound=np.generic)


class Transitions:
    """Steps of experience, one a row, in time order.

    Args:
        features: (n, d) features of the state that each step leaves; a NumPy array or a SciPy sparse
            matrix, float64 or float32. Not copied, so `X[:-1]` and `X[1:]` cost nothing.
        rewards: (n,), or (n, k) to make k predictions.
        next_features: (n, d) features of the state that each step reaches.
        discount: In [0, 1]; broadcast against `rewards`.
        ratios: Target over behaviour probability of each action taken; (n,) or (n, k). On-policy if left out.
        terminated: Steps after which nothing follows: they don't bootstrap, and they cut the trace.
        truncated: Steps after which the record stops: they bootstrap, and they cut the trace.
        target_probabilities: The target policy's probability of each action taken, for methods that need it.
        interest: How much each state matters, for emphatic methods; 1 if left out.

    Attributes:
        columns: The features' names, if they came as a data frame. A learner matches later frames by them.
    """

    columns: frames.Names = None

    def __init__(
        self,
        features: MatrixLike,
        rewards: ArrayLike,
        next_features: MatrixLike,
        discount: ArrayLike,
        ratios: ArrayLike | None = None,
        terminated: ArrayLike | None = None,
        truncated: ArrayLike | None = None,
        target_probabilities: ArrayLike | None = None,
        interest: ArrayLike | None = None,
    ) -> None:
        if columns := frames.column_names(features):
            self.columns, next_features = columns, frames.in_order_of("next_features", next_features, columns)
        self.features = checks.feature_matrix("features", features)
        self.next_features = checks.feature_matrix("next_features", next_features)
        self.rewards = checks.bounded_array("rewards", rewards)
        self._check_shapes()
        self.discount = _spread("discount", checks.bounded_array("discount", discount, 0, 1), self.rewards.shape)
        self.ratios = self._by_row("ratios", 1.0 if ratios is None else ratios)
        self.interest = self._by_row("interest", 1.0 if interest is None else interest)
        self.terminated = self._flags("terminated", terminated)
        self.truncated = self._flags("truncated", truncated)
        self.target_probabilities = (
            None if target_probabilities is None else self._by_row("target_probabilities", target_probabilities, 1)
        )

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, rows: slice) -> Self:
        """A run of consecutive rows, as for `partial_fit`."""
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise InputError("Transitions are in time order, so take consecutive rows, such as data[100:200].")
        start, stop, _ = rows.indices(len(self))
        return self._with(**{name: _take(array, start, stop) for name, array in self.arrays().items()})

    def __repr__(self) -> str:
        return f"Transitions({len(self):,} rows, {self.features.shape[1]:,} features)"

    def arrays(self) -> dict[str, Any]:
        """The arguments that would build these transitions again."""
        return {name: array for name, array in vars(self).items() if array is not None and name != "columns"}

    def blocks(self, numbers_per_row: float) -> list[Self]:
        """Consecutive runs of rows, short enough that work on one needs little memory or time."""
        size = max(1, int(_NUMBERS_PER_BLOCK / max(numbers_per_row, 1)))
        return [self] if len(self) <= size else [self[at : at + size] for at in range(0, len(self), size)]

    def by_prediction(self) -> list[Self]:
        """One set of transitions for each column of `rewards`."""
        if self.rewards.ndim == 1:
            return [self]
        wide = {name: array for name, array in self.arrays().items() if array.ndim == 2 and "features" not in name}
        columns = range(self.rewards.shape[1])
        return [self._with(**{name: array[:, k] for name, array in wide.items()}) for k in columns]

    def picked(self, rows: Flags | Integers) -> Self:
        """A copy of these rows, in the order given. Whether that order suits a trace is up to the caller."""
        return type(self)(**{name: array[rows] for name, array in self.arrays().items()})._named(self.columns)

    def in_order(self, columns: frames.Names) -> Self:
        """The same rows with these features, in this order; or as they are, if either side has no names."""
        if columns is None or self.columns in (None, columns):
            return self
        order = frames.positions("features", self.columns or (), columns)
        return self._with(features=self.features[:, order], next_features=self.next_features[:, order], columns=columns)

    def cut_off(self) -> Self:
        """The same rows with the last one truncated, so that whatever comes next starts afresh."""
        truncated = self.truncated.copy()
        truncated[-1] = True
        return self._with(truncated=truncated)

    def scaled(self, factors: Floats) -> Self:
        """The same rows, with each feature multiplied by its factor."""
        return self.projected(sparse.diags_array(factors, format="csr"))._named(self.columns)

    def projected(self, matrix: Matrix) -> Self:
        """The same rows, with their features multiplied by this matrix."""
        self.require_intact()
        return self._with(features=self.features @ matrix, next_features=self.next_features @ matrix, columns=None)

    @property
    def continuation(self) -> Floats:
        """The weight of the next state's value in each row: the discount, or 0 on termination."""
        return np.where(self.terminated, 0.0, self.discount.T).T

    def require_finite(self) -> None:
        checks.require_finite("features", self.features)
        checks.require_finite("next_features", self.next_features)

    def require_intact(self) -> None:
        """The matrices are still the caller's, who may have changed them since. Kernels trust shapes and indices."""
        for name, array in self.arrays().items():
            if array.shape[:1] != (len(self),):
                raise InputError(f"{name} no longer has a row for each reward. Build the Transitions again.")
            if not isinstance(array, np.ndarray):
                checks.require_sound_indices(name, array)
        self._check_shapes()

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The rows of `parts`, one after another."""
        for part in parts:
            part.require_intact()
        columns = next((part.columns for part in parts if part.columns), None)
        parts = [part.in_order(columns) for part in parts]
        shared = set.intersection(*(set(part.arrays()) for part in parts))
        return cls(**{name: _join([getattr(part, name) for part in parts]) for name in shared})._named(columns)

    def _named(self, columns: frames.Names) -> Self:
        return self._with(columns=columns) if columns else self

    def _with(self, **arrays: object) -> Self:
        changed = copy.copy(self)
        vars(changed).update(arrays)
        return changed

    def _check_shapes(self) -> None:
        shape = self.features.shape
        if shape[0] == 0:
            raise InputError("There are no transitions: features has no rows.")
        if self.next_features.shape != shape:
            raise InputError(
                f"features has shape {shape} but next_features has {self.next_features.shape}; they must "
                "match. For one trajectory X, pass X[:-1] and X[1:]."
            )
        if self.rewards.ndim not in (1, 2) or len(self.rewards) != shape[0] or not self.rewards.size:
            raise InputError(
                f"rewards has shape {self.rewards.shape}, but {shape[0]} rows of features need "
                f"({shape[0]},), or ({shape[0]}, k) for k predictions."
            )

    def _by_row(self, name: str, values: ArrayLike, high: float = math.inf) -> Floats:
        array = checks.bounded_array(name, values, 0, high)
        return _spread(name, array, self.rewards.shape if array.ndim == 2 else (len(self),))

    def _flags(self, name: str, values: ArrayLike | None) -> NDArray[np.bool_]:
        return _spread(name, checks.flags(name, False if values is None else values), (len(self),))


def _spread(name: str, array: NDArray[_Scalar], shape: tuple[int, ...]) -> NDArray[_Scalar]:
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise InputError(f"{name} has shape {array.shape}; give one value, or shape {shape}.") from None


def _take(array: Matrix, start: int, stop: int) -> Matrix:
    if isinstance(array, np.ndarray):
        return array[start:stop]
    # SciPy's own slice copies the entries.
    starts = array.indptr[start : max(start, stop) + 1]
    rows = sparse.csr_array((len(starts) - 1, array.shape[1]), dtype=array.dtype)
    entries = slice(starts[0], starts[-1])
    rows.data, rows.indices, rows.indptr = array.data[entries], array.indices[entries], starts - starts[0]
    return rows


def _join(arrays: list[Any]) -> Any:
    if any(map(sparse.issparse, arrays)):
        return sparse.vstack([sparse.csr_array(array) for array in arrays], format="csr")
    if any(array.ndim == 2 for array in arrays):
        width = max(array.shape[1] for array in arrays if array.ndim == 2)
        arrays = [np.broadcast_to(array.reshape(len(array), -1), (len(array), width)) for array in arrays]
    return np.concatenate(arrays)
