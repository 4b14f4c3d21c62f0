"""Learners that run a rule on an engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from tdlab.archive import shaped
from tdlab.arrays import Floats, Integers
from tdlab.engines.dense import DenseEngine
from tdlab.engines.scalars import AUTOMATIC, Plan, Settings, Tally, rows_of
from tdlab.engines.sparse import SparseEngine
from tdlab.errors import DivergenceError
from tdlab.learners.base import Learner, State
from tdlab.learners.schedules import Relative, StepSize, is_derived, step_sizes
from tdlab.rules import Rule
from tdlab.transitions import Transitions

_STEPS, _SCALE = Tally._fields.index("steps"), Tally._fields.index("scale")


class RuleState(State):
    """An engine, and the step sizes to feed it."""

    def __init__(self, learner: "RuleLearner", vectors: Mapping[str, Floats], is_sparse: bool) -> None:
        settings = learner._settings()
        sizes = (learner.step_size, settings.get("secondary_step_size", 0.0))
        trace_decay = float(settings.get("trace_decay", 0.0))
        plan = Plan(learner.rule, trace_decay > 0, bool(learner.average), any(map(is_derived, sizes)))
        engine = SparseEngine if is_sparse else DenseEngine
        self.engine = engine(plan, Settings(trace_decay, float(len(vectors["weights"]))), vectors)
        self._step_sizes = [
            -size.share if isinstance(size, Relative) else AUTOMATIC if size is None else size for size in sizes
        ]
        self._remedy = learner.remedy
        self._unmeasured_weight = 0.0 if learner.initial_weights is None else np.abs(learner.initial_weights).max()

    @property
    def steps(self) -> int:
        return int(self.engine.tally[_STEPS])

    def learn(self, data: Transitions) -> None:
        as_stored = sparse.issparse(data.features) and isinstance(self.engine, SparseEngine)
        for block in data.blocks(data.features.size / len(data) if as_stored else self.engine.feature_count):
            if self._unmeasured_weight:
                self._measure_initial_values(block)
            sizes = (step_sizes(size, self.steps, len(block)) for size in self._step_sizes)
            if not self.engine.learn(block, rows_of(block, *sizes)):
                raise DivergenceError(self.steps, self._remedy)

    def weights(self, features: Integers | slice) -> Floats:
        last = self.engine.vector("weights", features)
        if self.engine.plan.averaged and self.steps:
            last -= self.engine.vector("lag", features) / self.steps
        return last

    def arrays(self) -> dict[str, Any]:
        vectors = {name: self.engine.vector(name) for name in self.engine.plan.vectors}
        tally = dict(zip(Tally._fields, self.engine.tally, strict=True))
        return {**vectors, **tally, "sparse": isinstance(self.engine, SparseEngine)}

    def restore(self, arrays: Mapping[str, Any]) -> None:
        """Take up what `arrays` holds besides the vectors."""
        self.engine.tally[:] = [shaped(arrays, name) for name in Tally._fields]

    def _measure_initial_values(self, block: Transitions) -> None:
        """Count the initial values into the scale that predictions may not outgrow."""
        pair: Any = (block.features, block.next_features)
        if largest := max(abs(matrix).max() for matrix in pair):
            self.engine.tally[_SCALE] = max(self.engine.tally[_SCALE], self._unmeasured_weight * largest)
            self._unmeasured_weight = 0.0


@dataclass(frozen=True, eq=False)
class RuleLearner(Learner[RuleState]):
    """A method that takes O(d) steps.

    The first rows choose the engine. Dense rows keep weights in their own dtype; sparse rows keep float64.

    Args:
        step_size: α: a number, used as it is, or a schedule. Left out, it is derived from the rows so far.
        average: Answer with the mean of all the weights so far, which is less noisy than the last.
        initial_weights: Zero if left out.
    """

    rule: ClassVar[Rule]
    remedy: ClassVar[str] = "Lower the step sizes, or leave them out to have them chosen; or use LSTD."
    state_type: ClassVar[type[RuleState]] = RuleState

    step_size: StepSize = None
    average: bool = field(default=False, kw_only=True)

    def _start(self, weights: Floats, first: Transitions) -> RuleState:
        is_sparse = sparse.issparse(first.features)
        weights = weights if is_sparse else weights.astype(first.features.dtype)
        return self.state_type(self, {"weights": weights}, is_sparse)

    def _resume(self, arrays: Mapping[str, Any], feature_count: int) -> RuleState:
        plan = Plan(self.rule, self._settings().get("trace_decay", 0) > 0, self.average, False)
        vectors = {name: shaped(arrays, name, feature_count) for name in plan.vectors}
        state = self.state_type(self, vectors, bool(arrays["sparse"]))
        state.restore(arrays)
        return state

    @property
    def _fails_only_on_bad_numbers(self) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class TraceLearner(RuleLearner):
    """A method with a trace.

    Args:
        trace_decay: λ, in [0, 1].
    """

    trace_decay: float = field(default=0.0, kw_only=True)


@dataclass(frozen=True, eq=False)
class GradientLearner(TraceLearner):
    """A method with secondary weights.

    Args:
        secondary_step_size: β, for the secondary weights; absolute, like `step_size`, and derived if left out.
    """

    secondary_step_size: StepSize = None

    @property
    def secondary_weights(self) -> Floats:
        """A copy of h, which predicts the TD error from the features."""
        return self._collect(lambda state: state.engine.vector("secondary"))
