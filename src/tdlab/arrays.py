"""The array types that pass between layers, and what is done alike to dense and sparse matrices."""

import functools
import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array, csr_matrix, diags_array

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


def sparse_entries(vector: object, width: int) -> tuple[Integers, Floats] | None:
    """The columns and values, unread, of one CSR vector of this width; None for anything else."""
    if isinstance(vector, (csr_array, csr_matrix)) and vector.shape in ((width,), (1, width)):
        columns = vector.indices
        if vector.indptr.tolist() == [0, len(columns)]:
            return columns, vector.data
    return None


def are_within(columns: Integers, values: Floats, width: int) -> bool:
    """Whether these are real entries of a vector of this width. For a few, Python is quicker than NumPy."""
    listed = columns.tolist()
    are_real = columns.dtype.kind == "i" and values.dtype.kind == "f" and len(listed) == len(values)
    return are_real and (not listed or (min(listed) >= 0 and max(listed) < width))


def finite_entries(vector: object, width: int) -> tuple[Integers, Floats] | None:
    """As `sparse_entries`, but they are read, and must be floats that a kernel can trust."""
    entries = sparse_entries(vector, width)
    is_sound = entries and are_within(*entries, width) and entries[1].dtype in (np.float64, np.float32)
    return entries if entries and is_sound and math.isfinite(sum(entries[1].tolist())) else None


def sparse_vector(columns: Integers, values: Floats, width: int) -> Sparse:
    """A one-dimensional CSR array of sound entries. SciPy's constructor would spend ten times as long checking them."""
    vector: Sparse = object.__new__(csr_array)
    starts = np.array((0, len(columns)), columns.dtype)
    vars(vector).update(vars(_empty_vector(width)), indices=columns, data=values, indptr=starts)
    return vector


@functools.lru_cache(64)
def _empty_vector(width: int) -> object:
    return csr_array((width,))
