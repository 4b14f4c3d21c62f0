"""Rows of features of which some are dense and the rest sparse. Each kind is multiplied in its own, quicker way."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from tdlab.arrays import Floats, Integers, Matrix, Sparse, scale_sparse_rows
from tdlab.solvers.bordered import Bordered, Square

_NARROW = 256
"""With up to so many sparse features, dense matrices are the quicker."""


@dataclass(frozen=True)
class Design:
    """A matrix whose first columns are `dense`, and whose others, if any, are `sparse`."""

    dense: Floats
    sparse: "Sparse | None" = None

    @classmethod
    def of(cls, *blocks: "Matrix | Design") -> Self:
        """The blocks side by side, the dense ones first."""
        parts = [
            part for each in blocks for part in ((each.dense, each.sparse) if isinstance(each, Design) else [each])
        ]
        scattered: list[Any] = [part for part in parts if sparse.issparse(part)]
        rows = next(part for part in parts if part is not None).shape[0]
        return cls(
            np.hstack([np.zeros((rows, 0)), *(part for part in parts if isinstance(part, np.ndarray))]),
            sparse.hstack(scattered, format="csr") if len(scattered) > 1 else next(iter(scattered), None),
        )

    def __getitem__(self, rows: Integers) -> "Design":
        return Design(self.dense.take(rows, axis=0), None if self.sparse is None else self.sparse[rows])

    def head(self, rows: int) -> "Design":
        """A view of the first."""
        if (own := self.sparse) is None:
            return Design(self.dense[:rows])
        entries = own.data[: own.indptr[rows]], own.indices[: own.indptr[rows]], own.indptr[: rows + 1]
        return Design(self.dense[:rows], sparse.csr_array(entries, (rows, own.shape[1])))

    def __sub__(self, other: Self) -> "Design":
        theirs: Any = other.sparse
        return Design(self.dense - other.dense, None if self.sparse is None else self.sparse - theirs)

    def __matmul__(self, weights: Floats) -> Floats:
        leading = self.dense.shape[1]
        product: Floats = self.dense @ weights[:leading]
        return product if self.sparse is None else product + self.sparse @ weights[leading:]

    def scaled(self, factors: Floats) -> "Design":
        """With each row multiplied by its factor."""
        return Design(
            self.dense * factors[:, None], None if self.sparse is None else scale_sparse_rows(factors, self.sparse)
        )

    def total(self, factors: Floats) -> Floats:
        """The sum of the rows, each times its factor."""
        return np.concatenate([factors @ part for part in (self.dense, self.sparse) if part is not None], axis=-1)

    def cross(self, other: Self, symmetric: bool = False) -> Square:
        """This matrix transposed, times the other. If the product is known to be `symmetric`, it takes less room."""
        corner: Floats = self.dense.T @ other.dense
        if self.sparse is None or other.sparse is None:
            return corner
        mine = self.sparse.T.tocsr()
        rest: Sparse = mine @ other.sparse
        if not corner.size and rest.shape[0] > _NARROW:
            return rest
        theirs, seen = other.sparse.T, np.arange(rest.shape[0])
        if len(seen) > len(self.dense):  # The rows then show few of the features.
            seen = np.union1d(self.sparse.indices, other.sparse.indices)
            mine, theirs = mine[seen], other.sparse[:, seen].T
        lower = mine @ other.dense
        product = Bordered(corner, lower if symmetric else theirs @ self.dense, lower, rest, seen)
        return product if rest.shape[0] > _NARROW else product.toarray()

    def joined(self) -> Matrix:
        if self.sparse is None:
            return self.dense
        return sparse.csr_array(sparse.hstack([sparse.csr_array(self.dense), self.sparse], format="csr"))
