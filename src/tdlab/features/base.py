"""What every feature map does alike: take a row or a batch, refuse bad ones, and save."""

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from scipy import sparse

from tdlab import checks, features
from tdlab.archive import write_archive
from tdlab.arrays import Floats, Integers, Matrix, Sparse
from tdlab.errors import InputError
from tdlab.files import PathLike

Batches: TypeAlias = Callable[[], Iterable[Floats]]
"""Gives the same rows each time that it is called."""

MOST_DENSE, MOST_SPARSE, MOST_NUMBERS = 1 << 16, 1 << 28, (1 << 31) - 1
_NUMBERS_PER_PIECE = 1 << 23
_KINDS: dict[str, type["FeatureMap"]] = {}


@dataclass(frozen=True, eq=False)
class FeatureMap(ABC):
    """Turns inputs into features. A subclass with a `name` can be saved, and named on the command line."""

    kind: ClassVar[str] = "features"
    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            _KINDS[cls.name] = cls

    def __call__(self, inputs: Any) -> Any:
        """The features of each row of a matrix, or of one row. One row of a sparse map is a one-dimensional array."""
        single = np.ndim(inputs) < 2
        rows = as_rows(inputs)
        self.width(rows.shape[1])
        result: Any = self._apply(rows)
        if not single:
            return result
        if isinstance(result, np.ndarray):
            return result[0]
        return sparse.csr_array((result.data, result.indices, result.indptr), result.shape[1:])

    def fit(self, inputs: Any) -> Self:
        """A copy in which whatever was left out, such as ranges, is taken from these rows."""
        rows = as_rows(inputs)
        if not len(rows):
            raise InputError("There are no rows to take ranges from.")
        return self.fit_batches(lambda: [rows])

    def fit_batches(self, batches: Batches) -> Self:
        """As `fit`, for more rows than memory holds."""
        return copy.deepcopy(self)

    @abstractmethod
    def width(self, inputs: int) -> int:
        """The number of features for so many inputs. It raises `InputError` if the map can't take them."""

    @abstractmethod
    def _apply(self, rows: Floats) -> Matrix:
        """Rows are finite, contiguous and float64, and `width` has accepted them."""

    def walk(self) -> Iterator["FeatureMap"]:
        """This map and all those within it."""
        yield self

    @property
    def remembers(self) -> bool:
        """Whether a row's features depend on the rows before it."""
        return False

    def reset(self) -> None:  # noqa: B027
        """Forget the recent rows, as when an episode ends."""

    def save(self, path: PathLike) -> None:
        """Write a file for `tdlab.load`."""
        description, arrays = self.to_archive()
        write_archive(path, {"kind": self.kind, **description}, arrays)

    def to_archive(self) -> tuple[dict[str, Any], dict[str, Any]]:
        given = {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.init}
        settings = {name: value if value is None else np.asarray(value).tolist() for name, value in given.items()}
        return {"map": self.name, "settings": settings}, {}

    @staticmethod
    def from_archive(description: Mapping[str, Any], arrays: Mapping[str, Any]) -> "FeatureMap":
        return map_named(description["map"])._restore(description, arrays)

    @classmethod
    def _restore(cls, description: Mapping[str, Any], arrays: Mapping[str, Any]) -> Self:
        return cls(**description["settings"])

    def _set(self, **values: Any) -> None:
        vars(self).update(values)

    def _within(self, width: int, most: int, remedy: str) -> int:
        if width > most:
            count = f"{width:,}" if width < 10**15 else "over a quadrillion"
            raise InputError(f"{self.name} would make {count} features, and the limit is {most:,}. {remedy}")
        return width

    def _by_input(self, name: str, inputs: int) -> Any:
        """A setting that is one value for all inputs, or one for each."""
        values = np.asarray(getattr(self, name))
        if values.shape not in ((), (inputs,)):
            raise InputError(f"{self.name} has {values.size} values of {name}, but the rows have {inputs} inputs.")
        return np.full(inputs, values)


def map_named(name: str) -> type[FeatureMap]:
    wanted = name.strip().lower().replace("_", "-")
    if wanted not in _KINDS:
        for public in dir(features):  # A map is registered when its module is imported.
            getattr(features, public)
    if wanted not in _KINDS:
        raise InputError(f"There is no feature map called {name!r}. Choose from {', '.join(sorted(_KINDS))}.")
    return _KINDS[wanted]


def as_rows(inputs: Any) -> Floats:
    """One row or a matrix, as a contiguous float64 matrix of finite numbers."""
    return _contiguous(checks.bounded_array("inputs", _numbers(inputs)))


def as_unread_rows(inputs: Any) -> Floats:
    """As `as_rows`, for a map that notices by itself a number that isn't finite."""
    return _contiguous(_numbers(inputs))


def _numbers(inputs: Any) -> Floats:
    if sparse.issparse(inputs):
        checks.require_sound_indices("inputs", inputs)
        inputs = inputs.toarray()  # type: ignore[attr-defined]
    return checks.float_array("inputs", inputs)


def _contiguous(rows: Floats) -> Floats:
    if rows.ndim > 2 or 0 in rows.shape[-1:]:
        raise InputError(f"inputs must be one row or a matrix of rows, but its shape is {rows.shape}.")
    return np.array(rows, np.float64, copy=None, order="C", ndmin=2)


def room_for(rows: int, columns: int, dtype: Any = np.float64) -> Any:
    if rows * columns > MOST_NUMBERS:
        raise InputError(f"{rows:,} rows of {columns:,} features are too many at once. Give the rows in batches.")
    return np.empty((rows, columns), dtype)


def slices(rows: int, row_size: int) -> list[slice]:
    """Runs of rows whose features need little memory."""
    size = max(1, _NUMBERS_PER_PIECE // max(1, row_size))
    return [slice(at, at + size) for at in range(0, rows, size)]


def ones_at(columns: Integers, width: int) -> Sparse:
    """A matrix with a 1 in each of a row's columns."""
    starts = np.arange(0, columns.size + 1, columns.shape[1], dtype=np.int32)
    return sparse.csr_array((np.ones(columns.size, np.float32), columns.ravel(), starts), (len(columns), width))


def counts(name: str, values: Any, most: int, least: int = 1) -> None:
    """Require a whole number within these bounds, or a list of them."""
    for value in np.ravel(values).tolist() or [values]:
        if checks.count(name, value, least) > most:
            raise InputError(f"{name} is {value:,}, and the limit is {most:,}. Use a smaller number.")
