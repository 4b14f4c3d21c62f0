"""Rows of a CSR matrix against a table that has a row for each feature. Indices may be in any order, and may repeat."""

from typing import Any, TypeAlias

import numpy as np

from tdlab.arrays import Floats, Integers, Sparse
from tdlab.compiling import inlined
from tdlab.engines.simd import lane, load, prefetch, store, with_lane

CsrArrays: TypeAlias = tuple[Integers, Integers, Floats]
"""Where each row starts, and the entries' columns and values."""
CsrRow: TypeAlias = tuple[np.uint64, np.uint64, Integers, Floats]
"""Where one row's entries start and stop, and the arrays that hold them."""

_ENTRIES_AHEAD = np.uint64(256)


def csr_arrays(matrix: Sparse) -> CsrArrays:
    # Unsigned indices spare each access a test for a negative one.
    starts, columns = (array.view(f"u{array.itemsize}") for array in (matrix.indptr, matrix.indices))
    return np.ascontiguousarray(starts), np.ascontiguousarray(columns), np.ascontiguousarray(matrix.data)


@inlined
def entries(matrix: CsrArrays, t: np.uint64) -> CsrRow:
    starts, columns, values = matrix
    return np.uint64(starts[t]), np.uint64(starts[t + np.uint64(1)]), columns, values


@inlined
def is_one_hot(x: CsrRow) -> bool:
    return bool(x[0] + np.uint64(1) == x[1])


@inlined
def prefetch_row(table: Floats, features: CsrArrays, next_features: CsrArrays, t: np.uint64) -> None:
    """Start to fetch the table's rows for step t's successor, and the entries of the matrices some way on."""
    start, stop, columns, values = entries(next_features, t)
    for k in range(start, stop):
        prefetch(table, (columns[k], 0))
    for k in range(start + _ENTRIES_AHEAD, stop + _ENTRIES_AHEAD, np.uint64(8)):
        prefetch(columns, (k,))
        prefetch(values, (k,))
        prefetch(features[1], (k,))
        prefetch(features[2], (k,))


@inlined
def gather(table: Floats, zero: Any, x: CsrRow) -> Any:
    """The dot product of x with each column of the table."""
    start, stop, columns, values = x
    products = zero
    if table.shape[1] == 1:  # The compiler vectorises a loop over plain numbers, but not one over packs.
        product = 0.0
        for k in range(start, stop):
            product += values[k] * table[columns[k], 0]
        return zero + product
    for k in range(start, stop):
        products = products + values[k] * load(table, (columns[k], 0), zero)
    return products


@inlined
def scatter(table: Floats, coefficients: Any, x: CsrRow) -> None:
    """Add a multiple of x to each column of the table."""
    start, stop, columns, values = x
    for k in range(start, stop):
        at = (columns[k], 0)
        store(table, at, load(table, at, coefficients) + values[k] * coefficients)


@inlined
def own_products(
    table: Floats, zero: Any, scratch: int, x: CsrRow, next_x: CsrRow, discount: float
) -> tuple[float, ...]:
    """x·x, c·c and x·c, for c = γ'x' - x. Repeated indices are summed first, in a scratch column that is left zero."""
    if is_one_hot(x) and is_one_hot(next_x):
        now, then = np.float64(x[3][x[0]]), discount * next_x[3][next_x[0]]
        if x[2][x[0]] == next_x[2][next_x[0]]:
            return now * now, (then - now) ** 2, now * (then - now)
        return now * now, now * now + then * then, -now * now
    scatter(table, with_lane(zero, -1.0, scratch), x)
    x_x = -lane(gather(table, zero, x), scratch)
    scatter(table, with_lane(zero, discount, scratch), next_x)
    x_change = lane(gather(table, zero, x), scratch)
    return x_x, _drain(table, zero, scratch, x) + _drain(table, zero, scratch, next_x), x_change


@inlined
def _drain(table: Floats, zero: Any, scratch: int, x: CsrRow) -> float:
    start, stop, columns, _ = x
    squares = zero
    for k in range(start, stop):
        row = load(table, (columns[k], 0), zero)
        squares = squares + row * row
        store(table, (columns[k], 0), with_lane(row, 0.0, scratch))
    return float(lane(squares, scratch))
