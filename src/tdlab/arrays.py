"""The array types that pass between layers, and what is done alike to dense and sparse matrices."""

import copy
import functools
import math
from collections.abc import Iterable
from typing import Any, Protocol, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array, csr_matrix, diags_array

Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]
Flags: TypeAlias = NDArray[np.bool_]
Sparse: TypeAlias = "csr_array[Any, tuple[int, int]]"
Matrix: TypeAlias = "Floats | Sparse"
_Sums = TypeVar("_Sums")
_MOST_DENSE_ENTRIES = 2_000_000  # 16 MB, for each of some dozens of sums.


def sums_by(codes: Integers, values: ArrayLike, count: int) -> Floats:
    """For each code up to `count`, the sum of the values that have it."""
    return np.asarray(np.bincount(codes, np.asarray(values, float), count), float)


def summed(terms: Iterable[_Sums]) -> _Sums:
    """The sum of at least one term, taken inside tuples and dictionaries. Lists are joined. No term is changed."""
    return cast(_Sums, functools.reduce(_added, terms, None))


def _added(total: Any, term: Any) -> Any:
    """The total shares nothing with the terms, so that large sums can grow in place."""
    if isinstance(term, tuple):
        return tuple(map(_added, total or [None] * len(term), term))
    if isinstance(term, dict):
        total = total or {}
        return total | {key: _added(total.get(key), more) for key, more in term.items()}
    if total is None:
        return list(term) if isinstance(term, list) else copy.deepcopy(term)
    if isinstance(total, np.ndarray):  # The sum may need a wider dtype.
        return total + term
    total += term
    return total


def add_into(total: Matrix, more: Matrix) -> Matrix:
    """It may overwrite the total. A small sparse one that outgrows its terms turns dense, so that they alone cost."""
    if not isinstance(total, np.ndarray):
        is_outgrown = total.nnz > 4 * more.size and math.prod(total.shape) <= _MOST_DENSE_ENTRIES
        if is_outgrown or isinstance(more, np.ndarray):
            return add_into(total.toarray(), more)
        total.sort_indices()  # SciPy adds sorted rows three times as fast.
        return total + more.sorted_indices()
    if isinstance(more, np.ndarray):
        return np.add(total, more, out=total)
    entries = more.tocoo(copy=False)
    np.add.at(total.reshape(-1, copy=False), np.ravel_multi_index(entries.coords, total.shape), entries.data)
    return total


class Implicit(Protocol):
    """A matrix that is not held as one array."""

    def toarray(self) -> Floats: ...


def as_dense(matrix: Floats | Implicit) -> Floats:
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
