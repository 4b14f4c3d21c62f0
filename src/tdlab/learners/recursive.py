"""Recursive LSTD, whose weights are up to date after every row."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tdlab import checks
from tdlab.archive import Storable, dense, shaped_floats
from tdlab.arrays import Floats, Integers, Matrix, as_dense
from tdlab.errors import DivergenceError
from tdlab.learners.base import Learner, LearnerState
from tdlab.solvers.kernels import update_inverse
from tdlab.solvers.moments import differences, require_few_features
from tdlab.solvers.traces import block_traces
from tdlab.transitions import Transitions

_RELATIVE_RIDGE = 1e-6


@dataclass
class _Inverse(LearnerState):
    trace_decay: float
    inverse: Floats
    """(A + ridge I)⁻¹, or zero while the ridge waits for a row that shows the features' scale."""
    solution: Floats
    carried: Floats
    rows: int = 0

    @property
    def steps(self) -> int:
        return self.rows

    def learn(self, data: Transitions) -> None:
        data.require_finite()
        size = len(self.solution)
        for block in data.blocks(size * max(1, size // 64)):
            sparse_or_dense, self.carried = block_traces(block, self.trace_decay, self.carried)
            traces = as_dense(sparse_or_dense)
            if not self.inverse.any() and traces.any():
                first = as_dense(block.features)[traces.any(axis=1).argmax()].astype(np.float64)
                np.fill_diagonal(self.inverse, 1 / (_RELATIVE_RIDGE * (first @ first)))
            changes = np.ascontiguousarray(as_dense(differences(block)))
            taken = update_inverse(self.inverse, self.solution, traces, changes, np.array(block.rewards))
            self.rows += taken
            if taken < len(block):
                raise DivergenceError(self.rows, "The system became singular. Change the ridge, or use LSTD.")

    def weights(self, features: Integers | slice) -> Floats:
        return self.solution[features].copy()

    def arrays(self) -> dict[str, Storable]:
        return {"inverse": self.inverse, "weights": self.solution, "carried": self.carried, "rows": self.rows}


@dataclass(frozen=True, eq=False)
class RecursiveLSTD(Learner[_Inverse]):
    """LSTD(λ) at O(d²) a row, with no solve: w = (A + ridge I)⁻¹(b + ridge w₀) after each (Bradtke & Barto 1996).

    Args:
        trace_decay: λ, in [0, 1].
        ridge: Above 0, and added to the sums. Left out, it is a millionth of the first row's x·x.
    """

    name = "recursive-lstd"
    trace_decay: float = 0.0
    ridge: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ridge is not None:
            checks.positive("ridge", self.ridge)

    def _start(self, weights: Floats, first: Transitions) -> _Inverse:
        require_few_features(len(weights))
        inverse = np.eye(len(weights)) * (0.0 if self.ridge is None else 1 / self.ridge)
        return _Inverse(self.trace_decay, inverse, weights.copy(), np.zeros(len(weights)))

    def _resume(self, arrays: Mapping[str, Matrix], feature_count: int) -> _Inverse:
        inverse = shaped_floats(arrays, "inverse", feature_count, feature_count)
        weights, carried = (shaped_floats(arrays, name, feature_count) for name in ("weights", "carried"))
        return _Inverse(self.trace_decay, inverse, weights, carried, int(dense(arrays, "rows")))
