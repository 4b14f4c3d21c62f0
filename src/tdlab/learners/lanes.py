"""Run many settings of one method side by side on one stream, measuring their errors."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tdlab import checks
from tdlab.arrays import Flags, Floats, Integers
from tdlab.engines.lanes import LANES, LanesEngine
from tdlab.errors import DivergenceError, InputError
from tdlab.learners.incremental import RuleLearner, largest_feature
from tdlab.learners.lookahead import Lookahead
from tdlab.transitions import Transitions


class Schedule(NamedTuple):
    """Errors are measured after steps 1, 1 + every, ..., and a curve has their means over equal bins."""

    steps: int
    every: int
    points: int

    @property
    def measurements(self) -> int:
        return -(-self.steps // self.every)

    @property
    def bin_edges(self) -> Integers:
        bins = min(self.points, self.measurements)
        return -(-np.arange(bins + 1) * self.measurements // bins)

    @property
    def curve_steps(self) -> Floats:
        edges = self.bin_edges
        middles: Floats = 1 + self.every * (edges[:-1] + edges[1:] - 1) / 2
        return middles


@dataclass(frozen=True)
class LaneResults:
    """Root errors, with a row for each learner. They are infinite for one that diverged.

    Attributes:
        mean_error: Over all measurements.
        final_error: Of `weights`.
        curve: Means over equal bins of the measurements.
        curve_steps: The mean step of each bin.
    """

    mean_error: Floats
    final_error: Floats
    diverged: Flags
    curve: Floats
    curve_steps: Floats
    weights: Floats


@dataclass
class _Group:
    """Learners that share a kernel and their rows."""

    places: list[int]
    engines: list[LanesEngine]
    lookahead: Lookahead | None
    learnt: int = 0
    overflowed: bool = False


class Lanes:
    """Learners that see the same rows.

    Args:
        learners: Unfitted, and such that `can_run` holds.
        error_form: (matrix, target, floor); the mean squared error of w is ‖matrix @ w - target‖² + floor.
        steps: How many steps the stream will have.
        every: The error is measured after steps 1, 1 + every, and so on.
        points: The most points on a learning curve.
    """

    def __init__(
        self,
        learners: Sequence[Any],
        error_form: tuple[Floats, Floats, float],
        steps: int,
        every: int = 1,
        points: int = 100,
    ) -> None:
        self._learners, self._error_form, self._rows = learners, _triangular(*error_form), 0
        self._schedule = Schedule(
            checks.count("steps", steps), checks.count("every", every), checks.count("points", points)
        )
        self._points = len(self._schedule.curve_steps)
        self._size = size = len(self._error_form) - 1
        starts = [np.zeros(size) if each.initial_weights is None else each.initial_weights for each in learners]
        if any(start.shape != (size,) for start in starts):
            raise InputError(f"initial_weights must have one weight for each of the {size} features.")
        self._starts, self._unmeasured = np.array(starts), bool(np.any(starts))
        alike = defaultdict(list)
        for place, learner in enumerate(learners):
            alike[learner.plan(), str(learner.lookahead())].append(place)
        self._groups = [
            _Group(places, list(map(self._engine, _blocks(places))), learners[places[0]].lookahead())
            for places in alike.values()
        ]

    @staticmethod
    def can_run(learner: Any) -> bool:
        return (
            isinstance(learner, RuleLearner)
            and not learner.average
            and not any(map(callable, learner.engine_step_sizes()))
        )

    def learn(self, data: Transitions) -> None:
        """Take the next rows of the stream."""
        if data.features.shape[1] != self._size or data.rewards.ndim != 1:
            raise InputError(f"These rows must have {self._size} features and one reward each.")
        data.require_finite()
        for group in self._groups:
            self._learners[group.places[0]].check(data)
        for block in data.blocks(self._size):
            largest = largest_feature(block) if self._unmeasured else 0.0
            self._unmeasured &= not largest
            for group in self._groups:
                for engine, places in zip(group.engines, _blocks(group.places), strict=True) if largest else ():
                    engine.raise_scale(largest * np.abs(self._starts[places]).max(axis=1))
                self._learn(group, block)
            self._rows += len(block)

    def results(self) -> LaneResults:
        count = len(self._learners)
        sums, weights, diverged = np.zeros((count, self._points)), np.zeros((count, self._size)), np.zeros(count, bool)
        measured = np.zeros((count, 1), int)
        for group in self._groups:
            for engine, places in zip(group.engines, _blocks(group.places), strict=True):
                measured[places] = engine.measured
                sums[places], weights[places] = engine.error_sums, engine.weights
                diverged[places] = engine.diverged | group.overflowed
        edges = self._schedule.bin_edges
        with np.errstate(over="ignore", invalid="ignore"):
            residuals = np.einsum("ld,rd->lr", weights, self._error_form[:, :-1]) - self._error_form[:, -1]
            final = np.linalg.norm(residuals, axis=1)
            # An engine measures just before an update, so those after the last update are left.
            sums += final[:, None] * np.diff(np.maximum(edges, measured))
        diverged |= ~np.isfinite(final) | ~np.isfinite(sums).all(axis=1)
        sums[diverged], final[diverged] = np.inf, np.inf
        return LaneResults(
            sums.sum(axis=1) / self._schedule.measurements,
            final,
            diverged,
            sums / np.diff(edges),
            self._schedule.curve_steps,
            weights,
        )

    def _engine(self, places: list[int]) -> LanesEngine:
        learners = [self._learners[place] for place in places]
        settings = [(*each.engine_settings(self._size), *each.engine_step_sizes()) for each in learners]
        return LanesEngine(
            learners[0].plan(),
            settings,
            self._starts[places],
            self._error_form,
            self._schedule.measurements,
            self._points,
        )

    def _learn(self, group: _Group, data: Transitions) -> None:
        try:
            ready = data if group.lookahead is None else group.lookahead.ready(data, self._rows)
        except DivergenceError:
            group.overflowed, ready = True, None
        if ready is None:
            return
        times: Any = np.arange(group.learnt, group.learnt + len(ready))
        group.learnt += len(ready)
        if group.lookahead is not None:
            times = group.lookahead.arrivals(times, data, self._rows)
        due = -(times // (1 + self._learners[group.places[0]].paired) // -self._schedule.every)
        for engine in group.engines:
            if not engine.diverged.all():
                engine.learn(ready, due)


def _blocks(places: list[int]) -> list[list[int]]:
    return [places[at : at + LANES] for at in range(0, len(places), LANES)]


def _triangular(matrix: Floats, target: Floats, floor: float) -> Floats:
    """The same error with half the multiplications."""
    size = matrix.shape[1] + 1
    rows = np.vstack(
        [np.column_stack([matrix, target]), np.eye(size)[-1] * max(floor, 0) ** 0.5, np.zeros((size, size))]
    )
    return np.ascontiguousarray(np.linalg.qr(rows, mode="r"))
