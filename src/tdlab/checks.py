"""Turn what a caller passed into numbers, or say what is wrong with it."""

import math
import numbers
from typing import Any

import numpy as np
from scipy import sparse

from tdlab.arrays import Flags, Floats, Matrix, Sparse
from tdlab.errors import InputError


def float_array(name: str, values: Any) -> Floats:
    """`values` as an array: float32 if it is so already, and float64 otherwise."""
    try:
        array = np.asarray(values)
        if array.dtype.kind == "c":
            raise TypeError("they are complex")
        return array if array.dtype == np.float32 else array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be real numbers, in rows of equal length: {error}") from None


def bounded_array(name: str, values: Any, low: float = -math.inf, high: float = math.inf) -> Floats:
    """`values` as a float64 array, every entry finite and within [low, high]."""
    array = float_array(name, values).astype(np.float64, copy=False)
    if array.size:
        least, most = array.min(), array.max()
        if not (low <= least and most <= high and math.isfinite(least) and math.isfinite(most)):
            place = np.argwhere(~(np.isfinite(array) & (array >= low) & (array <= high)))[0]
            raise _out_of_range(name, tuple(place), array[tuple(place)], low, high)
    return array


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """`value` as one finite float within [low, high]."""
    array = bounded_array(name, value, low, high)
    if array.ndim:
        raise InputError(f"{name} must be one number, but it has shape {array.shape}.")
    return float(array)


def positive(name: str, value: Any) -> float:
    if number(name, value) <= 0:
        raise InputError(f"{name} is {value}, but it must be above 0.")
    return float(value)


def count(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} is {value!r}, but it must be a whole number, {least} or more.")
    return int(value)


def flags(name: str, values: Any) -> Flags:
    array = np.asarray(values)
    if array.dtype != bool and not np.isin(array, (0, 1)).all():
        raise InputError(f"{name} must hold only True and False, or 1 and 0.")
    return array.astype(bool, copy=False)


def feature_matrix(name: str, values: Any) -> Matrix:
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


def _sparse_matrix(name: str, values: Any) -> Sparse:
    matrix: Sparse = values if isinstance(values, sparse.csr_array) else sparse.csr_array(values)
    if matrix.dtype not in (np.float32, np.float64):
        matrix = sparse.csr_array((float_array(name, matrix.data), matrix.indices, matrix.indptr), matrix.shape)
    # SciPy trusts these arrays and the kernels index with them. Seen as unsigned, a negative index is huge.
    starts, columns = matrix.indptr, matrix.indices.view(f"u{matrix.indices.itemsize}")
    if columns.size and columns.max() >= matrix.shape[1]:
        raise InputError(f"{name} has a column index outside 0 to {matrix.shape[1] - 1}. Check its shape.")
    if starts[0] != 0 or starts[-1] > min(columns.size, matrix.data.size) or (starts[1:] < starts[:-1]).any():
        raise InputError(f"{name} is not a valid CSR matrix: indptr must rise from 0 to the number of entries.")
    return matrix


def _out_of_range(name: str, place: tuple[Any, ...], value: Any, low: float, high: float) -> InputError:
    where = f"{name}[{', '.join(map(str, place))}]" if place else name
    if math.isfinite(high):
        wanted = f"a number from {low:g} to {high:g}"
    else:
        wanted = f"a finite number, {low:g} or more" if math.isfinite(low) else "a finite number"
    return InputError(f"{where} is {value}, but it must be {wanted}. Correct it and try again.")
