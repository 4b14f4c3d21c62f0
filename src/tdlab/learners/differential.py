"""Differential TD(λ): the average reward, and values relative to it.

The TD error is δ = R - R̄ + w·x' - w·x. Give x one more feature, equal to √η, and x' a zero in its place. With R̄
as √η times that feature's weight, δ is the usual undiscounted TD error, so TD's own rule learns w and R̄ together.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeGuard

import numpy as np
from scipy import sparse

from tdlab import checks
from tdlab.archive import Storable
from tdlab.arrays import Floats, Integers, Matrix
from tdlab.engines import DECLINED
from tdlab.errors import InputError
from tdlab.learners.base import Learner, LearnerState
from tdlab.learners.incremental import RuleState
from tdlab.learners.methods import TD
from tdlab.learners.schedules import StepSize
from tdlab.transitions import Transitions


class _AugmentedTD(TD):
    remedy = (
        "Lower the step size or trace_decay. Off-policy, differential TD can diverge at any step size: "
        "use one-hot features and a trace_decay of 0."
    )


@dataclass
class DifferentialState(LearnerState):
    """TD's state for one feature more than the rows have."""

    augmented: RuleState
    feature_count: int
    extra_feature: float

    @property
    def steps(self) -> int:
        return self.augmented.steps

    def learn(self, data: Transitions) -> None:
        for block in data.blocks(data.features.size / len(data)):
            self.augmented.learn(
                Transitions(
                    _with_column(block.features, self.extra_feature),
                    block.rewards,
                    _with_column(block.next_features, 0.0),
                    discount=1.0,
                    ratios=block.ratios,
                    truncated=block.truncated,
                )
            )

    def weights(self, features: Integers | slice) -> Floats:
        own = slice(*features.indices(self.feature_count)) if isinstance(features, slice) else features
        return self.augmented.weights(own)

    def average_reward(self) -> Floats:
        return self.extra_feature * self.augmented.weights(np.array([self.feature_count]))

    def arrays(self) -> dict[str, Storable]:
        return self.augmented.arrays()


@dataclass(frozen=True, eq=False)
class DifferentialTD(Learner[DifferentialState]):
    """Differential TD(λ), for a run that never ends: w += αδz and R̄ += ηαδu, with δ = R - R̄ + w·x' - w·x.

    The traces are z ← ρ(λz + x) and u ← ρ(λu + 1), so the rows' discount plays no part. Predictions are differential
    values, up to a constant. On-policy R̄ tends to the average reward with any features. Off-policy it is right only
    if the features can represent the values, and learning can diverge.

    Args:
        step_size: α: a number, used as it is, or a schedule. Left out, it is derived from the rows so far.
        trace_decay: λ, below 1.
        reward_step_ratio: η. It has the units of x·x, so the default suits features of about unit length.
        average: Answer with the mean of all the estimates so far, which is less noisy than the last.
        initial_weights: Zero if left out. R̄ starts at zero.
    """

    name = "differential-td"
    remedy = _AugmentedTD.remedy

    step_size: StepSize = None
    trace_decay: float = field(default=0.0, kw_only=True)
    reward_step_ratio: float = field(default=1.0, kw_only=True)
    average: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.positive("reward_step_ratio", self.reward_step_ratio)
        if self.trace_decay == 1:
            raise InputError("With no discount and no episodes, a trace_decay of 1 never fades. Use one below 1.")

    @property
    def average_reward(self) -> float | Floats:
        """R̄, the target policy's long-run reward a step; one for each prediction if there are several."""
        found = self._collect(DifferentialState.average_reward)
        return float(found[0]) if found.ndim == 1 else np.asarray(found[0])

    def check(self, data: Transitions) -> None:
        if not data.continuation.all():
            raise InputError(
                f"{self.name} needs a run that never ends, but some rows are terminated or have a discount of 0. Let "
                "an episode's last row lead to the next one's first features, or use TD for the values of episodes."
            )

    def _shortcut(self) -> Callable[..., int] | None:
        state = self._progress.states[0]
        if (augmented := state.augmented.single_step()) is None:
            return None
        extra, zero = np.array([state.extra_feature]), np.zeros(1)

        def step(
            x: object, reward: float, next_x: object, discount: float, ratio: float, ended: bool, *rest: object
        ) -> int:
            if not (_is_dense(x) and _is_dense(next_x) and 0 < discount <= 1) or ended:
                return DECLINED
            x, next_x = np.concatenate((x, extra), dtype=x.dtype), np.concatenate((next_x, zero), dtype=next_x.dtype)
            return augmented(x, reward, next_x, 1.0, ratio, ended, *rest)

        return step

    def _start(self, weights: Floats, first: Transitions) -> DifferentialState:
        return self._state(self._td()._start(np.append(weights, 0.0), first), len(weights))

    def _resume(self, arrays: Mapping[str, Matrix], feature_count: int) -> DifferentialState:
        return self._state(self._td()._resume(arrays, feature_count + 1), feature_count)

    def _td(self) -> TD:
        return _AugmentedTD(
            self.step_size, trace_decay=self.trace_decay, average=self.average, initial_weights=self.initial_weights
        )

    def _state(self, augmented: RuleState, feature_count: int) -> DifferentialState:
        return DifferentialState(augmented, feature_count, math.sqrt(self.reward_step_ratio))

    @property
    def _fails_only_on_bad_numbers(self) -> bool:
        return True


def _is_dense(vector: object) -> TypeGuard[Floats]:
    return type(vector) is np.ndarray and vector.dtype.kind == "f"


def _with_column(matrix: Matrix, value: float) -> Matrix:
    column = np.full((matrix.shape[0], 1), value, matrix.dtype)
    if isinstance(matrix, np.ndarray):
        return np.hstack([matrix, column])
    return sparse.csr_array(sparse.hstack([matrix, sparse.csr_array(column)], format="csr"))
