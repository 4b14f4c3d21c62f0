"""The sums of products of a few dense features and many sparse ones."""

from dataclasses import dataclass
from typing import Any, Self, TypeAlias, cast

import numpy as np
from scipy import sparse

from tdlab.arrays import Floats, Integers, Matrix, Sparse, add_into, as_dense, summed


@dataclass(eq=False)
class Bordered:
    """The square matrix [[corner, upperᵀ], [lower, rest]], with as much of an array's interface as solvers use.

    Attributes:
        upper, lower: A row for each sparse feature in `seen`; the others' are zero. They may be one array.
        seen: A part of a log shows few of the features. Sums cover them all, so that more can be added in place.
    """

    corner: Floats
    upper: Floats
    lower: Floats
    rest: Matrix
    seen: Integers | slice

    @property
    def shape(self) -> tuple[int, int]:
        size = len(self.corner) + self.rest.shape[0]
        return size, size

    @property
    def T(self) -> "Bordered":
        return Bordered(self.corner.T, self.lower, self.upper, cast(Matrix, self.rest.T), self.seen)

    def diagonal(self) -> Floats:
        return np.append(self.corner.diagonal(), self.rest.diagonal())

    def __matmul__(self, vectors: Floats) -> Floats:
        head, tail = np.split(vectors, [len(self.corner)])
        below = self.rest @ tail
        below[self.seen] += self.lower @ head
        return np.concatenate([self.corner @ head + self.upper.T @ tail[self.seen], below])

    def __add__(self, other: Self) -> "Bordered":
        return summed([self, other])

    def __iadd__(self, other: Self) -> "Bordered":
        total = self if isinstance(self.seen, slice) else self._spread()
        total.corner, total.rest = total.corner + other.corner, add_into(total.rest, other.rest)
        if total.upper is total.lower and other.upper is not other.lower:
            total.upper = total.upper.copy()
        total.lower[other.seen] += other.lower
        if total.upper is not total.lower:
            total.upper[other.seen] += other.upper
        return total

    def tocsr(self) -> Sparse:
        full = self._spread()
        rows = (full.corner, full.upper.T), (full.lower, full.rest)
        blocks: Any = [[sparse.csr_array(block) for block in row] for row in rows]
        return sparse.csr_array(sparse.block_array(blocks, format="csr"))

    def toarray(self) -> Floats:
        full = self._spread()
        return np.block([[full.corner, full.upper.T], [full.lower, as_dense(full.rest)]])

    def _spread(self) -> "Bordered":
        """With new borders, that cover every feature."""

        def spread(border: Floats) -> Floats:
            full = np.zeros((self.rest.shape[0], len(self.corner)))
            full[self.seen] = border
            return full

        lower = spread(self.lower)
        upper = lower if self.upper is self.lower else spread(self.upper)
        return Bordered(self.corner, upper, lower, self.rest, slice(None))


Square: TypeAlias = "Matrix | Bordered"


def corner(matrix: Square, size: int) -> Floats:
    """The block of a matrix of sums that belongs to its first features, which are dense."""
    return as_dense((matrix.corner if isinstance(matrix, Bordered) else matrix)[:size, :size])


def omitting(matrix: Square, dense: slice) -> Square:
    """A matrix of sums without some of its dense features."""

    def kept(square: Floats) -> Floats:
        return np.delete(np.delete(square, dense, 0), dense, 1)

    if not isinstance(matrix, Bordered):
        return kept(as_dense(matrix))
    lower = np.delete(matrix.lower, dense, 1)
    upper = lower if matrix.upper is matrix.lower else np.delete(matrix.upper, dense, 1)
    return Bordered(kept(matrix.corner), upper, lower, matrix.rest, matrix.seen)
