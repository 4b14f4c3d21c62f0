"""The three sums on which every least-squares method rests."""

import operator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from tdlab.arrays import Floats, Matrix, scale_rows, summed
from tdlab.errors import InputError
from tdlab.solvers.bordered import Square, omitting
from tdlab.solvers.traces import block_traces
from tdlab.transitions import Transitions

MOST_DENSE_FEATURES = 8192
_TYPICAL_TRACE_ENTRIES = 4096
# Dense rows go in runs whose three copies fit a second-level cache of 1 MB. Wide ones go in longer runs, so that their
# products outweigh adding them to A and C.
_CACHED_NUMBERS, _ROWS_PER_FEATURE, _MOST_WIDE_ROWS = 1 << 15, 4, 2048


def require_few_features(feature_count: int) -> None:
    if feature_count > MOST_DENSE_FEATURES:
        raise InputError(
            f"This method keeps a number for each pair of features, and {feature_count:,} are more than its limit "
            f"of {MOST_DENSE_FEATURES:,}. Use fewer features, or TDC, whose cost is linear in them."
        )


def differences(data: Transitions) -> Matrix:
    """Each row's x - γ'x', in float64."""
    result: Any = scale_rows(-data.continuation, data.next_features)
    result += data.features
    return result  # type: ignore[no-any-return]


def _plus_product(sums: Any, left: Any, right: Any) -> Any:
    """sums + leftᵀ right, with one new matrix and not two."""
    product = left.T @ right
    product += sums
    return product


@dataclass(frozen=True)
class Moments:
    """Sums over rows: A = Σ z(x - γ'x')ᵀ, b = Σ zR and C = Σ ρxxᵀ. Sparse features give sparse matrices."""

    a: Square
    b: Floats
    c: Square
    rows: int

    @classmethod
    def zero(cls, feature_count: int) -> Self:
        empty = sparse.csr_array((feature_count, feature_count))
        return cls(empty, np.zeros(feature_count), empty, 0)

    def __add__(self, other: Self) -> Self:
        return summed([self, other])

    def __iadd__(self, other: Self) -> Self:
        """It may overwrite these sums' matrices."""
        a, c = map(operator.iadd, (self.a, self.c), (other.a, other.c))
        return type(self)(a, self.b + other.b, c, self.rows + other.rows)

    def omitting(self, dense: slice) -> Self:
        """The sums that the rows would give without these dense features."""
        return type(self)(omitting(self.a, dense), np.delete(self.b, dense), omitting(self.c, dense), self.rows)

    def plus(
        self, data: Transitions, trace_decay: float, carried: Floats, emphatic: bool = False
    ) -> tuple[Self, Floats]:
        """These sums with more rows in them, and the trace to carry on with."""
        feature_count = len(self.b)
        if isinstance(data.features, np.ndarray):
            require_few_features(feature_count)
            rows = max(_CACHED_NUMBERS // feature_count, min(_ROWS_PER_FEATURE * feature_count, _MOST_WIDE_ROWS))
            blocks = [data] if len(data) <= rows else [data[at : at + rows] for at in range(0, len(data), rows)]
        else:
            row_size = _TYPICAL_TRACE_ENTRIES if trace_decay else data.features.nnz // len(data)
            blocks = data.blocks(min(row_size, feature_count))
        a: Any = self.a
        c: Any = self.c
        b = self.b
        with np.errstate(over="ignore", invalid="ignore"):
            for block in blocks:
                traces, carried = block_traces(block, trace_decay, carried, emphatic)
                rooted = scale_rows(np.sqrt(block.ratios), block.features)
                a, c = _plus_product(a, traces, differences(block)), _plus_product(c, rooted, rooted)
                b = b + traces.T @ block.rewards
        if not all(np.isfinite(sums if isinstance(sums, np.ndarray) else sums.data).all() for sums in (a, b, c)):
            data.require_finite()
            raise InputError("The sums overflowed. Scale the features and rewards down, or lower trace_decay.")
        return type(self)(a, b, c, self.rows + len(data)), carried
