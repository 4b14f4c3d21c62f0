"""The array types that pass between layers, and what is done alike to dense and sparse matrices."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array, diags_array

Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]
Flags: TypeAlias = NDArray[np.bool_]
Sparse: TypeAlias = "csr_array[Any, tuple[int, int]]"
Matrix: TypeAlias = "Floats | Sparse"


def sums_by(codes: Integers, values: ArrayLike, count: int) -> Floats:
    """For each code up to `count`, the sum of the values that have it."""
    return np.asarray(np.bincount(codes, np.asarray(values, float), count), float)


def added(first: Any, second: Any) -> Any:
    """`+`, taken inside tuples and dictionaries. Lists are joined."""
    if isinstance(first, tuple):
        return tuple(map(added, first, second))
    if isinstance(first, dict):
        return first | {key: added(first[key], more) if key in first else more for key, more in second.items()}
    return first + second


def as_dense(matrix: Matrix) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def as_sparse(matrix: Matrix) -> Sparse:
    return csr_array(matrix) if isinstance(matrix, np.ndarray) else matrix


def scale_rows(factors: Floats, matrix: Matrix) -> Matrix:
    """A float64 copy with each row multiplied by its factor."""
    if isinstance(matrix, np.ndarray):
        return np.multiply(factors[:, None], matrix, dtype=np.float64, order="C")
    return diags_array(factors.astype(np.float64), format="csr") @ matrix


def scale_sparse_rows(factors: Floats, matrix: Sparse) -> Sparse:
    """The same, but it keeps the entries that become zero, and shares the matrix's indices."""
    entries = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    return csr_array((entries, matrix.indices, matrix.indptr), matrix.shape)
