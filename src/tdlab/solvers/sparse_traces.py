"""Sparse eligibility traces, a feature at a time. Imported on use, since most solves need no compiler."""

from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from scipy import sparse

from tdlab.arrays import Floats, Integers, Sparse
from tdlab.compiling import kernel

_NEGLIGIBLE = float(np.finfo(float).eps)


@dataclass(frozen=True)
class TransposedTraces:
    """Zᵀ. SciPy would walk the terms of a sparse product twice, to count and to add, and keep a linked list."""

    matrix: Sparse

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return self.matrix @ other
        mine, theirs = (_arrays(matrix) for matrix in (self.matrix, other.tocsr()))
        shape = (self.matrix.shape[0], other.shape[1])
        return _from_arrays(*_product(mine, theirs, shape[1]), shape)


@dataclass(frozen=True)
class SparseTraces:
    """Z, with a row for each step. It is kept by feature, which is how it is multiplied."""

    T: TransposedTraces

    @classmethod
    def of(cls, terms: Sparse, decays: Floats, carried: Floats) -> Self:
        by_feature = terms.T.tocsr()
        entries = (by_feature.indptr.astype(np.int64), by_feature.indices.astype(np.int64), by_feature.data)
        arrays = _decay_columns(*entries, np.ascontiguousarray(decays), np.array(carried, float))
        return cls(TransposedTraces(_from_arrays(*arrays, by_feature.shape)))

    def toarray(self) -> Floats:
        return np.ascontiguousarray(self.T.matrix.toarray().T)


_Arrays: TypeAlias = tuple[Integers, Integers, Floats]


def _arrays(matrix: Sparse) -> _Arrays:
    # Unsigned indices spare each access a test for a negative one.
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), np.ascontiguousarray(matrix.data, float)


def _from_arrays(values: Floats, places: Integers, starts: Integers, shape: tuple[int, int]) -> Sparse:
    fits = len(values) <= np.iinfo(np.int32).max  # If so, SciPy need not widen the other indices.
    return sparse.csr_array((values, places, starts.astype(np.int32) if fits else starts), shape)


@kernel
def _product(left: _Arrays, right: _Arrays, width: int) -> tuple[Floats, Integers, Integers]:
    """Gustavson's product of CSR matrices. A row with more terms than columns is read off in order, with no list."""
    (starts, steps, traces), (right_starts, columns, entries) = left, right
    terms, most = np.zeros(len(starts) - 1, np.int64), 0
    for row in range(len(terms)):
        for t in steps[starts[row] : starts[row + 1]]:
            terms[row] += right_starts[t + 1] - right_starts[t]
        most += min(terms[row], width)
    values, places, ends = np.empty(most + 1), np.empty(most + 1, np.int32), np.zeros(len(starts), np.int64)
    sums, size = np.zeros(width), 0
    for row in range(len(terms)):
        for k in range(starts[row], starts[row + 1]):
            trace = traces[k]
            for j in range(np.uint64(right_starts[steps[k]]), np.uint64(right_starts[steps[k] + 1])):
                sums[columns[j]] += trace * entries[j]
        if terms[row] >= width:
            for column in range(width):
                values[size], places[size] = sums[column], column
                size, sums[column] = size + (sums[column] != 0), 0.0
        else:
            for t in steps[starts[row] : starts[row + 1]]:
                for at in columns[right_starts[t] : right_starts[t + 1]]:
                    values[size], places[size] = sums[at], at
                    size, sums[at] = size + (sums[at] != 0), 0.0
        ends[row + 1] = size
    return values[:size], places[:size], ends


@kernel
def _decay_columns(
    starts: Integers, rows: Integers, terms: Floats, decays: Floats, carried: Floats
) -> tuple[Floats, Integers, Integers]:
    """The data, indices and indptr of Zᵀ, where z_t = decay_t z_(t-1) + term_t. Each feature has its terms in order.

    An entry is dropped once it is negligible beside its last term, however much later ratios may swell it.
    """
    count = len(decays)
    swelling = np.ones(count + 1)
    for t in range(count - 1, -1, -1):
        swelling[t] = decays[t] * max(1.0, swelling[t + 1]) if decays[t] else 0.0
    values, places, ends = np.empty(0), np.empty(0, np.int32), np.empty(len(starts), np.int64)
    ends[0] = size = 0
    for filling in (False, True):  # The first pass only counts.
        values, places, size = np.empty(size), np.empty(size, np.int32), 0
        for feature in range(len(carried)):
            k, stop, t, z = starts[feature], starts[feature + 1], 0, carried[feature]
            fade = 1.0 if z else 0.0
            while t < count:
                if not fade * swelling[t] > _NEGLIGIBLE:
                    if k == stop:
                        break
                    t, z = rows[k], 0.0
                z, fade = z * decays[t], fade * decays[t]
                while k < stop and rows[k] == t:
                    z, fade, k = z + terms[k], 1.0, k + 1
                if filling:
                    values[size], places[size] = z, t
                size, t = size + 1, t + 1
            ends[feature + 1] = size
    return values, places, ends
