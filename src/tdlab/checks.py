"""Turn what a caller passed into numbers, or say what is wrong with it."""

import math
import numbers
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from tdlab.arrays import Flags, Floats, Matrix, Sparse
from tdlab.errors import InputError

MatrixLike: TypeAlias = ArrayLike | sparse.sparray | sparse.spmatrix
"""An array, a data frame, nested lists or a SciPy sparse matrix."""


def float_array(name: str, values: object) -> Floats:
    """`values` as an array: float32 if it is so already, and float64 otherwise."""
    try:
        array = np.asarray(values)
        if array.dtype.kind == "c":
            raise TypeError("they are complex")
        return array if array.dtype == np.float32 else array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be real numbers, in rows of equal length: {error}") from None


def dimensions(values: Any) -> int:
    """`np.ndim`, whose signature leaves out the sparse arrays that it takes."""
    return np.ndim(values)


def bounded_array(name: str, values: object, low: float = -math.inf, high: float = math.inf) -> Floats:
    """`values` as a float64 array, every entry finite and within [low, high]."""
    array = float_array(name, values).astype(np.float64, copy=False)
    if array.size:
        least, most = array.min(), array.max()
        if not (low <= least and most <= high and math.isfinite(least) and math.isfinite(most)):
            place = np.argwhere(~(np.isfinite(array) & (array >= low) & (array <= high)))[0]
            raise _out_of_range(name, tuple(place), array[tuple(place)], low, high)
    return array


def number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    """`value` as one finite float within [low, high]."""
    if isinstance(value, float) and low <= value <= high and math.isfinite(value):
        return float(value)  # NumPy would take longer than the rest of building a learner.
    array = bounded_array(name, value, low, high)
    if array.ndim:
        raise InputError(f"{name} must be one number, but it has shape {array.shape}.")
    return float(array)


def positive(name: str, value: object) -> float:
    if (checked := number(name, value)) <= 0:
        raise InputError(f"{name} is {value}, but it must be above 0.")
    return checked


def count(name: str, value: object, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} is {value!r}, but it must be a whole number, {least} or more.")
    return int(value)


def flags(name: str, values: object) -> Flags:
    array = np.asarray(values)
    if array.dtype != bool and not np.isin(array, (0, 1)).all():
        raise InputError(f"{name} must hold only True and False, or 1 and 0.")
    return array.astype(bool, copy=False)


def feature_matrix(name: str, values: object) -> Matrix:
    """`values` as a dense or CSR matrix, not copied where it already is one.

    The entries are not read: a pass to look for NaN costs as much as learning from them. Whoever
    multiplies by them notices a bad result, and then calls `require_finite` to name the entry.
    """
    matrix: Any = values if sparse.issparse(values) else float_array(name, values)
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise InputError(
            f"{name} must have a row for each step and a column for each feature, but its shape is "
            f"{matrix.shape}. For a single feature use reshape(-1, 1)."
        )
    return matrix if isinstance(matrix, np.ndarray) else _sparse_matrix(name, matrix)


def require_finite(name: str, matrix: Matrix) -> None:
    if isinstance(matrix, np.ndarray):
        bounded_array(name, matrix)
    elif not (finite := np.isfinite(matrix.data)).all():
        entry = int(finite.argmin())
        row = np.searchsorted(matrix.indptr, entry, side="right") - 1
        raise _out_of_range(name, (row, matrix.indices[entry]), matrix.data[entry], -math.inf, math.inf)


def require_sound_indices(name: str, matrix: Any) -> None:
    """SciPy and the kernels write wherever a sparse array's indices point, even to convert or reshape it."""
    if matrix.format == "lil":
        matrix = matrix.tocsr()  # This copies its indices unread.
    if matrix.format == "coo":
        axes = list(zip(matrix.coords, matrix.shape, strict=True))
    elif matrix.format in ("csr", "csc", "bsr"):
        (rows, columns), (height, width) = (1, *matrix.shape)[-2:], getattr(matrix, "blocksize", (1, 1))
        lines, length = (columns, rows) if matrix.format == "csc" else (rows // height, columns // width)
        starts, axes = matrix.indptr, [(matrix.indices, length)]
        ends_fit = starts.dtype.kind == "i" and starts.shape == (lines + 1,) and starts[0] == 0
        if not ends_fit or starts[-1] > len(matrix.data) or (starts[1:] < starts[:-1]).any():
            raise InputError(f"{name} is not a valid sparse matrix: indptr must rise from 0 to the number of entries.")
    else:
        return
    for indices, length in axes:
        if indices.dtype.kind != "i" or indices.shape != matrix.data.shape[:1]:
            raise InputError(f"{name} is not a valid sparse matrix: each entry needs one whole number as its index.")
        # Seen as unsigned, a negative index is huge.
        if indices.size and indices.view(f"u{indices.itemsize}").max() >= length:
            raise InputError(f"{name} has a row or column index outside its shape, {matrix.shape}. Check both.")


def _sparse_matrix(name: str, values: Any) -> Sparse:
    require_sound_indices(name, values)
    matrix: Sparse = values if isinstance(values, sparse.csr_array) else sparse.csr_array(values)
    if matrix.dtype not in (np.float32, np.float64):
        matrix = sparse.csr_array((float_array(name, matrix.data), matrix.indices, matrix.indptr), matrix.shape)
    return matrix


def _out_of_range(name: str, place: tuple[object, ...], value: object, low: float, high: float) -> InputError:
    where = f"{name}[{', '.join(map(str, place))}]" if place else name
    if math.isfinite(high):
        wanted = f"a number from {low:g} to {high:g}"
    else:
        wanted = f"a finite number, {low:g} or more" if math.isfinite(low) else "a finite number"
    return InputError(f"{where} is {value}, but it must be {wanted}. Correct it and try again.")
