"""Learners that run a rule on an engine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from tdlab import checks
from tdlab.archive import Contents, Storable, shaped_floats, within
from tdlab.arrays import Floats, Integers, Matrix
from tdlab.engines import sparse_step
from tdlab.engines.blocked import BlockedEngine
from tdlab.engines.dense import DenseEngine
from tdlab.engines.plan import AUTOMATIC, SCALE, STEPS, EngineSettings, Plan, ScalarState, rows_of
from tdlab.engines.sparse import SparseEngine
from tdlab.errors import DivergenceError, InputError
from tdlab.features.tiles import RowCoder
from tdlab.learners.base import Learner, LearnerState
from tdlab.learners.lookahead import Lookahead
from tdlab.learners.registry import method_named
from tdlab.learners.schedules import Relative, StepSize, is_derived, step_sizes
from tdlab.rules import Rule
from tdlab.transitions import Transitions


def largest_feature(data: Transitions) -> float:
    """With the largest initial weight, it bounds the initial values, which predictions may not far outgrow."""
    pair: Any = (data.features, data.next_features)
    return float(max(abs(matrix).max() for matrix in pair))


class RuleState(LearnerState):
    """An engine, and what feeds it."""

    def __init__(self, learner: "RuleLearner", vectors: Mapping[str, Floats], is_sparse: bool) -> None:
        engine = SparseEngine if is_sparse else DenseEngine if vectors["weights"].ndim == 1 else BlockedEngine
        self.engine: DenseEngine | SparseEngine = engine(
            learner.plan(), learner.engine_settings(len(vectors["weights"])), vectors
        )
        self.lookahead = learner.lookahead()
        self._step_sizes, self._remedy = learner.engine_step_sizes(), learner.remedy
        self._unmeasured_weight = 0.0 if learner.initial_weights is None else np.abs(learner.initial_weights).max()

    @property
    def steps(self) -> int:
        return int(self.engine.scalar_state[:, STEPS].min())

    def learn(self, data: Transitions) -> None:
        ready = data if self.lookahead is None else self.lookahead.ready(data, self.steps)
        if ready is not None:
            self.apply(ready)

    def apply(self, data: Transitions) -> None:
        """Run the rule on these very rows."""
        as_stored = sparse.issparse(data.features) and isinstance(self.engine, SparseEngine)
        for block in data.blocks(data.features.size / len(data) if as_stored else self.engine.feature_count):
            if self._unmeasured_weight and (largest := largest_feature(block)):
                self.engine.scalar_state[:, SCALE] = self.engine.scalar_state[:, SCALE].clip(
                    self._unmeasured_weight * largest
                )
                self._unmeasured_weight = 0.0
            sizes = (step_sizes(size, self.steps, len(block)) for size in self._step_sizes)
            if not self.engine.learn(block, rows_of(block, *sizes)):
                raise DivergenceError(self.steps, self._remedy)

    def weights(self, features: Integers | slice) -> Floats:
        last = self.engine.vector("weights", features)
        if self.engine.plan.averaged and self.steps:
            last -= self.engine.vector("lag", features) / self.steps
        return last

    def value(self, columns: Integers, values: Floats, width: int) -> float:
        if isinstance(self.engine, SparseEngine):
            return sparse_step.value(self.engine, columns, values)
        return super().value(columns, values, width)

    @property
    def is_plain(self) -> bool:
        """Whether nothing needs to be done in Python between steps."""
        return self.lookahead is None and not self._unmeasured_weight and not any(map(callable, self._step_sizes))

    def single_step(self) -> Callable[..., int] | None:
        """A quick function of (x, reward, x', discount, ratio, terminated, truncated, interest), if there is one."""
        if self._unmeasured_weight or isinstance(self.engine, BlockedEngine):
            return None
        is_scheduled = any(map(callable, self._step_sizes))
        step = self._scheduled_step if is_scheduled else self._engine_step(*self._step_sizes)
        return step if self.lookahead is None else self.lookahead.single_step(step, self.engine)

    def tiled_step(self, coder: RowCoder, dtype: np.dtype[np.floating]) -> Callable[..., int] | None:
        """The same for a tile coder's inputs."""
        if not (self.is_plain and isinstance(self.engine, SparseEngine)):
            return None
        step_size, secondary_step_size = self._step_sizes
        return sparse_step.tiled_step(self.engine, step_size, secondary_step_size, coder, dtype)

    def _engine_step(self, *sizes: float) -> Callable[..., int]:
        if isinstance(self.engine, SparseEngine):
            return sparse_step.single_step(self.engine, *sizes)
        return self.engine.single_step(*sizes)

    def _scheduled_step(self, *row: object) -> int:
        steps = int(self.engine.scalar_state[0, STEPS])
        sizes = (checks.number("step_size", size(steps), 0) if callable(size) else size for size in self._step_sizes)
        return self._engine_step(*sizes)(*row)

    def arrays(self) -> dict[str, Storable]:
        arrays: dict[str, Storable] = {name: self.engine.vector(name) for name in self.engine.plan.vectors}
        if self.lookahead is not None and self.lookahead.waiting:
            waiting = Transitions.concatenate(self.lookahead.waiting)
            arrays |= {f"waiting/{name}": array for name, array in waiting.arrays().items()}
        scalar_state = dict(zip(ScalarState._fields, self.engine.scalar_state.T, strict=True))
        return {**arrays, **scalar_state, "sparse": isinstance(self.engine, SparseEngine)}


@dataclass(frozen=True, eq=False)
class RuleLearner(Learner[RuleState]):
    """A method that takes O(d) steps. To make one, subclass this with a `name` and a `rule`.

    The first rows choose the engine. Dense rows keep weights in their own dtype; sparse rows keep float64.

    Args:
        step_size: α: a number, used as it is, or a schedule. Left out, it is derived from the rows so far.
        average: Answer with the mean of all the weights so far, which is less noisy than the last.
        initial_weights: Zero if left out.
    """

    rule: ClassVar[Rule]

    step_size: StepSize = None
    average: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        kind = type(self).__name__
        if not isinstance(getattr(self, "rule", None), Rule) or not hasattr(self, "name"):
            raise InputError(f'{kind} needs two class attributes: `name = "my-method"` and `rule = Rule(update)`.')
        if self.rule.secondary != hasattr(self, "secondary_step_size"):
            raise InputError(f"{kind} must subclass SecondaryLearner if its rule has secondary=True, and only then.")
        self.parameter()

    def to_archive(self) -> Contents:
        if (namesake := method_named(self.name).__qualname__) != type(self).__qualname__:
            raise InputError(f"This would load as {namesake}. Give {type(self).__name__} a `name` of its own.")
        return super().to_archive()

    def parameter(self) -> float | None:
        """What the rule sees as `step.parameter`. None stands for the mean of x·x so far."""
        return 0.0

    def lookahead(self) -> Lookahead | None:
        return None

    def plan(self) -> Plan:
        automatic = self.parameter() is None or any(map(is_derived, self._sizes()))
        return Plan(self.rule, getattr(self, "trace_decay", 0) > 0, bool(self.average), automatic)

    def engine_settings(self, feature_count: int) -> EngineSettings:
        parameter = AUTOMATIC if (given := self.parameter()) is None else given
        values = (getattr(self, "trace_decay", 0), parameter, getattr(self, "published", False), feature_count)
        return EngineSettings(*map(float, values))

    def engine_step_sizes(self) -> list[Any]:
        return [
            -size.share if isinstance(size, Relative) else AUTOMATIC if size is None else size for size in self._sizes()
        ]

    def check(self, data: Transitions) -> None:
        super().check(data)
        if "target_probability" in self.rule.reads and data.target_probabilities is None:
            raise InputError(f"{self.name} needs the target's probability of each action. Give target_probabilities.")

    def _shortcut(self) -> Callable[..., int] | None:
        state = self._progress.states[0]
        needs_no_check = type(self).check is RuleLearner.check and "target_probability" not in self.rule.reads
        return state.single_step() if needs_no_check else None

    def _sizes(self) -> tuple[StepSize, StepSize]:
        return self.step_size, getattr(self, "secondary_step_size", 0.0)

    def _holds_all_predictions(self, first: Transitions) -> bool:
        return isinstance(first.features, np.ndarray) and self.lookahead() is None

    def _start(self, weights: Floats, first: Transitions) -> RuleState:
        is_sparse = sparse.issparse(first.features)
        return RuleState(self, {"weights": weights if is_sparse else weights.astype(first.features.dtype)}, is_sparse)

    def _resume(self, arrays: Mapping[str, Matrix], feature_count: int) -> RuleState:
        predictions = arrays["weights"].shape[1:]
        vectors = {name: shaped_floats(arrays, name, feature_count, *predictions) for name in self.plan().vectors}
        state = RuleState(self, vectors, bool(arrays["sparse"]))
        state.engine.scalar_state.T[:] = [
            shaped_floats(arrays, name, len(state.engine.scalar_state)) for name in ScalarState._fields
        ]
        waiting: Mapping[str, Any] = within(arrays, "waiting")
        if state.lookahead is not None and waiting:
            state.lookahead.waiting = (Transitions(**waiting),)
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
class SecondaryLearner(TraceLearner):
    """A method with secondary weights.

    Args:
        secondary_step_size: β, for the secondary weights; absolute, like `step_size`, and derived if left out.
    """

    secondary_step_size: StepSize = None

    @property
    def secondary_weights(self) -> Floats:
        """A copy of h."""
        return self._collect(lambda state: state.engine.vector("secondary"))


@dataclass(frozen=True, eq=False)
class GradientLearner(SecondaryLearner):
    """A method whose secondary weights predict the TD error: h += β(δz - ρ(h·x)x).

    Args:
        published: Leave ρ out of the last term, as most published code does. The mean update is the same.
    """

    published: bool = field(default=False, kw_only=True)
