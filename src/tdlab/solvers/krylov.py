"""Solves with a matrix that is too large to hold densely, by BiCGSTAB with as little factorisation as will do."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, bicgstab, spilu, splu

from tdlab.arrays import Floats, Sparse

_MOST_ITERATIONS = 500
_INCOMPLETE = ((1e-2, 5), (1e-5, 15))
"""For each incomplete LU: the size of the entries that it drops, and how many times the matrix's own it may hold."""
# Plain iterates stay in the range of a singular matrix. Those with factors stray from it, so they must go further.
_FACTORED_TOLERANCE = 1e-14


class Krylov:
    """States that mix quickly fill LU in but need few iterations; long chains are the other way round.

    So it starts with no factors, and takes fuller ones each time that the iterations fail, ending with the exact LU.

    Args:
        product: Of the matrix, or if told so of its transpose, and a vector.
        entries: Writes the matrix out, which only factors need.
        corner: Its block for the dense features, which come first. They are often near to collinear.
    """

    def __init__(
        self, product: Callable[[Floats, bool], Floats], entries: Callable[[], Sparse], corner: Floats
    ) -> None:
        self._product, self._entries, self._corner_inverse = product, entries, np.linalg.inv(corner)
        self._factors: Any = None
        self._failures = 0

    def solve(self, target: Floats, transposed: bool, tolerance: float) -> Floats:
        """With a residual of at most `tolerance` times the target."""
        if target.ndim == 2:
            return np.column_stack([self.solve(column, transposed, tolerance) for column in target.T])
        if not (scale := np.abs(target).max()):
            return target
        while self._failures <= len(_INCOMPLETE):
            # SciPy's test for a breakdown takes the target to be of order 1.
            if (solution := self._iterate(target / scale, transposed, tolerance)) is not None:
                return np.asarray(solution * scale)
            self._factorise_further()
        return self._by_factors(target, transposed)

    def _by_factors(self, vector: Floats, transposed: bool) -> Floats:
        if self._factors:
            return np.asarray(self._factors.solve(vector, "T" if transposed else "N"))
        inverse = self._corner_inverse.T if transposed else self._corner_inverse
        return np.append(inverse @ vector[: len(inverse)], vector[len(inverse) :])

    def _iterate(self, target: Floats, transposed: bool, tolerance: float) -> Floats | None:
        def operator(function: Callable[[Floats], Floats]) -> LinearOperator:
            return LinearOperator((len(target), len(target)), matvec=function, dtype=np.float64)

        matrix = operator(lambda vector: self._product(vector, transposed))
        inverse = operator(lambda vector: self._by_factors(vector, transposed))
        tolerance = _FACTORED_TOLERANCE if self._factors else tolerance
        solution, left = None, _MOST_ITERATIONS

        def count(_: object = None) -> None:
            nonlocal left
            left -= 1

        # A target with few entries, such as one rewarded state, breaks the recurrence down. It then starts afresh.
        while left > 0:
            with np.errstate(all="ignore"):
                solution, failed = bicgstab(
                    matrix, target, solution, rtol=tolerance, maxiter=left, M=inverse, callback=count
                )
            if not failed:
                return solution
            count()
        return None

    def _factorise_further(self) -> None:
        matrix, self._factors = self._entries().tocsc(), None
        for drop, fill in _INCOMPLETE[self._failures :]:
            self._failures += 1
            with contextlib.suppress(RuntimeError):  # What it dropped left a pivot of zero.
                self._factors = spilu(matrix, drop, fill, diag_pivot_thresh=0, options={"SymmetricMode": True})
                return
        self._failures += 1
        self._factors = splu(matrix)
