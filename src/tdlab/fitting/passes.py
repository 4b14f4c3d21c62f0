"""Pass over a log until an iterative method's predictions converge."""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tdlab.arrays import Floats
from tdlab.errors import DivergenceError, InputError
from tdlab.fitting.problem import Problem
from tdlab.learners.base import Learner, LearnerState
from tdlab.learners.schedules import Relative
from tdlab.solvers.fixed_point import System
from tdlab.solvers.moments import differences
from tdlab.transitions import Transitions

_MOST_WORK = 2e8
_FEWEST_PASSES = 64
_NUMBERS_IN_MEMORY = 2e7
# A short log is repeated up to this size: one small shuffle has accidents of order that never average out.
_NUMBERS_TO_SHUFFLE = 8_000_000
_FIRST_SHARE = 0.125
_MOST_RETREATS = 4
_FURTHEST_UNCONVERGED = 0.01


@dataclass(frozen=True)
class Outcome:
    weights: Floats
    passes: int = 1
    converged: bool = True


class Passes:
    """Learn in rounds, each as long as all before it, and each starting from the last one's mean weights.

    Doubling is what tells a slow drift from rest. Step sizes that were left out stay large while the weights
    drift, and halve when they rest or turn back; a round that runs away is undone. The weights have converged
    when two rounds in a row, the second with smaller steps, hardly move them. Weights that have not are
    refused, unless their values are within 1% of the least-squares ones.

    Args:
        learner: One that averages its iterates.
        most: The most passes; left out, some seconds' worth.
    """

    def __init__(self, learner: Learner[LearnerState], problem: Problem, system: System, most: int | None) -> None:
        moments = system.moments
        self._learner, self._problem, self._system, self._moments = learner, problem, system, moments
        first = next(problem.transitions()).features
        row_size = max(1, first.size // first.shape[0])
        self._most = most or max(_FEWEST_PASSES, int(_MOST_WORK / (1 + row_size / 32) / moments.rows))
        self._basis, self._constant = problem.conditioning(moments)
        self._generator = np.random.default_rng(0)
        self._copies, self._kept = 1, []
        if moments.rows * row_size <= _NUMBERS_IN_MEMORY:
            room = _NUMBERS_TO_SHUFFLE // (moments.rows * max(8, row_size))
            self._copies = max(1, min(room, self._most // _FEWEST_PASSES))
            self._kept = [self._dealt(Transitions.concatenate(list(problem.transitions())))]

    def converge(self, progress: Callable[[float], None]) -> Outcome:
        left_out = [name for name in ("step_size", "secondary_step_size") if getattr(self._learner, name, 0) is None]
        coordinates, last_change = self._best_constant(), None
        passes, share, rested, retreats = 0, _FIRST_SHARE, False, 0
        while passes + self._copies <= self._most:
            sizes: dict[str, Any] = dict.fromkeys(left_out, Relative(share)) | self._bounds(share)
            learner = dataclasses.replace(self._learner, initial_weights=coordinates, **sizes)
            weights = self._basis @ coordinates
            whole_round = 2 * passes <= self._most
            try:
                for _ in range(max(1, min(passes, self._most - passes) // self._copies)):
                    for data in self._batches():
                        learner.partial_fit(data)
                    passes += self._copies
                    progress(passes / self._most)
                change = self._basis @ learner.weights - weights
                if self._runs_away(change, last_change, weights):
                    raise DivergenceError(passes * self._moments.rows, "The values keep growing. Use LSTD.")
            except DivergenceError:
                if not left_out or retreats == _MOST_RETREATS:
                    raise
                share, rested, retreats = share / 4, False, retreats + 1
                continue
            small = self._is_small(change, weights + change)
            if small and rested and whole_round:
                return Outcome(weights + change, passes)
            if small or (last_change is not None and self._product(change, last_change) < 0):
                share /= 2
            coordinates, last_change, rested = learner.weights, change, small
        weights = self._basis @ coordinates
        self._require_near_fixed_point(weights, passes)
        return Outcome(weights, passes, converged=False)

    def _require_near_fixed_point(self, weights: Floats, passes: int) -> None:
        exact = self._system.fixed_point()
        distance, size = self._size(weights - exact), self._size(exact)
        if distance > _FURTHEST_UNCONVERGED * size:
            raise InputError(
                f"{self._learner.name} did not converge in {passes:,} passes: its values are {distance:.3g} from the "
                f"least-squares ones, whose size is {size:.3g}. Raise --passes, or use --method lstd."
            )

    def _bounds(self, share: float) -> dict[str, Any]:
        """Step sizes that are learnt don't fall by themselves, and would leave a bias. So their bound falls."""
        learner: Any = self._learner
        if not hasattr(learner, "max_step_size"):
            return {}
        most = max(share * learner.max_step_size, learner.min_step_size)
        return {"max_step_size": most, "step_size": min(learner.step_size, most)}

    def _batches(self) -> Iterable[Transitions]:
        return self._kept or map(self._dealt, self._problem.transitions())

    def _dealt(self, data: Transitions) -> Transitions:
        order = np.tile(np.arange(len(data)), self._copies)
        # In time order each update is correlated with the last, which is a bias in proportion to the step size.
        if not self._learner.needs_order:
            self._generator.shuffle(order)
        return data.projected(self._basis).picked(order)

    def _best_constant(self) -> Floats:
        """TD's fixed point among constant predictions, which are what these methods learn most slowly."""
        ones = self._basis @ self._constant
        curvature = ones @ (self._moments.a @ ones)
        return self._constant * (ones @ self._moments.b / curvature if curvature > 1e-9 * self._moments.rows else 0.0)

    def _product(self, first: Floats, second: Floats) -> float:
        """The mean over the log of one set of predictions times another."""
        return float(first @ (self._moments.c @ second)) / self._moments.rows

    def _size(self, weights: Floats) -> float:
        return float(abs(self._product(weights, weights)) ** 0.5)

    def _runs_away(self, change: Floats, last_change: Floats | None, weights: Floats) -> bool:
        """Drift can only double in a round twice as long."""
        if last_change is None:
            return False
        limit = max(2.5**2 * self._product(last_change, last_change), 0.02**2 * self._product(weights, weights))
        return self._product(change, change) > limit

    def _is_small(self, change: Floats, weights: Floats) -> bool:
        """Whether it is under a quarter of the values' sampling error, taken as 0.01% to 1% of their size."""
        shift, size = self._size(change), self._size(weights)
        if shift > 1e-2 * size:
            return False
        errors = (data.ratios * (data.rewards - differences(data) @ weights) for data in self._problem.transitions())
        sampling_error = (sum(batch @ batch for batch in errors) * len(self._constant)) ** 0.5 / self._moments.rows
        return bool(shift <= max(sampling_error / 4, 1e-4 * size))
