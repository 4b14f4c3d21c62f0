"""What every feature map does alike: take a row or a batch, refuse bad ones, and save."""

import copy
import importlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import FrozenInstanceError, dataclass
from typing import Any, ClassVar, Self, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from scipy import sparse

from tdlab import checks, features, frames
from tdlab.archive import Contents, write_archive
from tdlab.arrays import Floats, Integers, Matrix, Sparse, sparse_vector
from tdlab.checks import MatrixLike
from tdlab.errors import InputError
from tdlab.files import PathLike
from tdlab.parameters import Parameters

Batches: TypeAlias = Callable[[], Iterable[Floats]]
"""Gives the same rows each time that it is called."""

MOST_DENSE, MOST_SPARSE, MOST_NUMBERS = 1 << 16, 1 << 28, (1 << 31) - 1
_NUMBERS_PER_PIECE = 1 << 23
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_KINDS: dict[str, type["FeatureMap"]] = {}


@dataclass(frozen=True, eq=False)
class FeatureMap(Parameters, ABC):
    """Turns inputs into features. A subclass with a `name` can be saved, and named on the command line."""

    kind: ClassVar[str] = "features"
    name: ClassVar[str]
    _columns: ClassVar[frames.Names] = None
    _unfitted: ClassVar["FeatureMap | None"] = None
    """These two are defaults, which a fitted map overrides. As fields they would be missing from a composite."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            _KINDS[cls.name] = cls

    def __new__(cls, *settings: object, **named: object) -> Self:
        # scikit-learn keeps notes of its own on a pipeline's steps. A frozen dataclass forbids them, and can't define
        # these methods in its body.
        if cls.__setattr__ is not _set_note:
            for name, method in (("__setattr__", _set_note), ("__delattr__", _delete_note)):
                setattr(cls, name, method)
        return super().__new__(cls)

    def __call__(self, inputs: MatrixLike) -> Any:
        """The features of each row of a matrix, or of one row. One row of a sparse map is a one-dimensional array."""
        if is_plain_row(inputs):
            return self._apply_to_row(inputs)
        rows = as_rows(self._in_order(inputs))
        if checks.dimensions(inputs) < 2:
            return self._apply_to_row(rows[0])
        self.width(rows.shape[1])
        return self._apply(rows)

    def fit(self, inputs: MatrixLike, y: object = None) -> Self:
        """A copy in which whatever was left out, such as ranges, is taken from these rows. `y` is ignored."""
        rows = as_rows(self._in_order(inputs))
        if not len(rows):
            raise InputError("There are no rows to take ranges from.")
        fitted = copy.copy(self.fit_batches(lambda: [rows]))
        fitted._set(_columns=self._columns or frames.column_names(inputs))
        return fitted

    def transform(self, inputs: MatrixLike) -> Any:
        """The same as calling the map."""
        return self(inputs)

    def fit_transform(self, inputs: MatrixLike, y: object = None) -> Any:
        """Fit this very map afresh, as a scikit-learn `Pipeline` expects, and give the rows' features."""
        unfitted = self.clone()
        fitted = unfitted.fit(inputs)
        result = fitted(inputs)
        fitted._set(_unfitted=unfitted)
        self._become(fitted)
        return result

    @property
    def columns(self) -> frames.Names:
        """The names of the inputs, if `fit` was given a data frame. Later frames are matched by them."""
        return self._columns

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        return frames.feature_names_in(self._columns)

    def __sklearn_tags__(self) -> object:
        utils = importlib.import_module("sklearn.utils")  # Only scikit-learn calls this.
        return utils.Tags(None, utils.TargetTags(False), utils.TransformerTags(), requires_fit=False)

    def fit_batches(self, batches: Batches) -> Self:
        """As `fit`, for more rows than memory holds."""
        return copy.deepcopy(self)

    @abstractmethod
    def width(self, inputs: int) -> int:
        """The number of features for so many inputs. It raises `InputError` if the map can't take them."""

    @abstractmethod
    def _apply(self, rows: Floats) -> Matrix:
        """Rows are finite, contiguous and float64, and `width` has accepted them."""

    def _apply_to_row(self, row: Floats) -> Matrix:
        """The row has not been read."""
        rows = np.array(row, np.float64, ndmin=2)
        if not math.isfinite(sum(row.tolist())):
            checks.require_finite("inputs", rows)
        self.width(len(row))
        result = self._apply(rows)
        return (
            result[0] if isinstance(result, np.ndarray) else sparse_vector(result.indices, result.data, result.shape[1])
        )

    def _in_order(self, inputs: MatrixLike) -> MatrixLike:
        return frames.in_order("inputs", inputs, self._columns)

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() if self._unfitted is None else self._unfitted._arguments()

    def walk(self) -> Iterator["FeatureMap"]:
        """This map and all those within it."""
        yield self

    @property
    def remembers(self) -> bool:
        """Whether a row's features depend on the rows before it."""
        return False

    def reset(self) -> None:
        """Forget the recent rows, as when an episode ends."""

    def save(self, path: PathLike) -> None:
        """Write a file for `tdlab.load`."""
        description, arrays = self.to_archive()
        write_archive(path, {"kind": self.kind, **description}, arrays)

    def to_archive(self) -> Contents:
        given = super()._arguments()
        settings = {name: value if value is None else np.asarray(value).tolist() for name, value in given.items()}
        return {"map": self.name, "settings": settings, "columns": self._columns}, {}

    @staticmethod
    def from_archive(description: Mapping[str, Any], arrays: Mapping[str, Matrix]) -> "FeatureMap":
        restored = map_named(description["map"])._restore(description, arrays)
        restored._set(_columns=frames.stored_names(description.get("columns")))
        return restored

    @classmethod
    def _restore(cls, description: Mapping[str, Any], arrays: Mapping[str, Matrix]) -> Self:
        return cls(**description["settings"])

    def _set(self, **values: object) -> None:
        vars(self).update(values)

    def _within(self, width: int, most: int, remedy: str) -> int:
        if width > most:
            count = f"{width:,}" if width < 10**15 else "over a quadrillion"
            raise InputError(f"{self.name} would make {count} features, and the limit is {most:,}. {remedy}")
        return width

    def _by_input(self, name: str, inputs: int) -> NDArray[Any]:
        """A setting that is one value for all inputs, or one for each."""
        values = np.asarray(getattr(self, name))
        if values.shape not in ((), (inputs,)):
            raise InputError(f"{self.name} has {values.size} values of {name}, but the rows have {inputs} inputs.")
        return np.full(inputs, values)


def _set_note(feature_map: FeatureMap, name: str, value: object) -> None:
    vars(feature_map)[_changeable(feature_map, name)] = value


def _delete_note(feature_map: FeatureMap, name: str) -> None:
    vars(feature_map).pop(_changeable(feature_map, name), None)


def _changeable(feature_map: FeatureMap, name: str) -> str:
    if name in feature_map.__dataclass_fields__:
        raise FrozenInstanceError(f"{name} can't be assigned to. Use set_params.")
    return name


def map_named(name: str) -> type[FeatureMap]:
    wanted = name.strip().lower().replace("_", "-")
    if wanted not in _KINDS:
        for public in dir(features):  # A map is registered when its module is imported.
            getattr(features, public)
    if wanted not in _KINDS:
        raise InputError(f"There is no feature map called {name!r}. Choose from {', '.join(sorted(_KINDS))}.")
    return _KINDS[wanted]


def is_plain_row(inputs: object) -> TypeGuard[Floats]:
    return type(inputs) is np.ndarray and inputs.ndim == 1 and inputs.dtype in _FLOATS and len(inputs) > 0


def as_rows(inputs: MatrixLike) -> Floats:
    """One row or a matrix, as a contiguous float64 matrix of finite numbers."""
    return _contiguous(checks.bounded_array("inputs", _numbers(inputs)))


def as_unread_rows(inputs: MatrixLike) -> Floats:
    """As `as_rows`, for a map that notices by itself a number that isn't finite."""
    return _contiguous(_numbers(inputs))


def _numbers(inputs: MatrixLike) -> Floats:
    if sparse.issparse(inputs):
        checks.require_sound_indices("inputs", inputs)
        inputs = inputs.toarray()
    return checks.float_array("inputs", inputs)


def _contiguous(rows: Floats) -> Floats:
    if rows.ndim > 2 or 0 in rows.shape[-1:]:
        raise InputError(f"inputs must be one row or a matrix of rows, but its shape is {rows.shape}.")
    return np.array(rows, np.float64, copy=None, order="C", ndmin=2)


def room_for(rows: int, columns: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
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


def counts(name: str, values: ArrayLike, most: int, least: int = 1) -> None:
    """Require a whole number within these bounds, or a list of them."""
    for value in np.ravel(values).tolist() or [values]:
        if checks.count(name, value, least) > most:
            raise InputError(f"{name} is {value:,}, and the limit is {most:,}. Use a smaller number.")
