"""Run many settings of one method side by side on one stream, measuring their errors."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeGuard

import numpy as np

from tdlab.arrays import Flags, Floats, Integers
from tdlab.engines.lanes import LanesEngine, Measurements
from tdlab.engines.packing import Packing
from tdlab.engines.quadratic import QuadraticError
from tdlab.errors import DivergenceError, InputError
from tdlab.indexed import IndexedBatch
from tdlab.learners.incremental import RuleLearner, largest_feature
from tdlab.learners.lookahead import Lookahead
from tdlab.transitions import Transitions


class Schedule(NamedTuple):
    """Errors are measured after steps 1, 1 + every, ..., and a curve has their means over equal bins."""

    steps: int
    every: int = 1
    points: int = 100

    @property
    def measurements(self) -> int:
        return -(-self.steps // self.every)

    @property
    def bins(self) -> int:
        return min(self.points, self.measurements)

    @property
    def bin_edges(self) -> Integers:
        return -(np.arange(self.bins + 1) * -self.measurements // self.bins)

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
    """

    mean_error: Floats
    final_error: Floats
    diverged: Flags
    curve: Floats
    weights: Floats


class _Group(NamedTuple):
    """Learners that share a kernel and their rows."""

    first: RuleLearner
    places: Integers
    packing: Packing


class Lineup:
    """What lanes need to know of some learners, worked out once for any number of runs.

    Args:
        learners: Unfitted, and such that `admits` holds.
    """

    def __init__(self, learners: Sequence[RuleLearner]) -> None:
        self._count = len(learners)
        starts = enumerate(learner.initial_weights for learner in learners)
        self._own_starts = {place: np.asarray(start) for place, start in starts if start is not None}
        self.groups = []
        for places in alike(learners):
            first = learners[places[0]]
            settings = [(*learners[at].engine_settings(0), *learners[at].engine_step_sizes()) for at in places]
            self.groups.append(_Group(first, np.array(places), Packing(first.plan(), np.array(settings, float))))

    @staticmethod
    def admits(learner: object) -> TypeGuard[RuleLearner]:
        return (
            isinstance(learner, RuleLearner)
            and not learner.average
            and not any(map(callable, learner.engine_step_sizes()))
        )

    def starts(self, default: Floats) -> Floats:
        """A row for each learner: its own initial weights, or else these."""
        starts = np.repeat(default[None], self._count, axis=0)
        for place, start in self._own_starts.items():
            if start.shape != default.shape:
                raise InputError(f"initial_weights must have one weight for each of the {len(default)} features.")
            starts[place] = start
        return starts


def alike(learners: Sequence[RuleLearner]) -> list[list[int]]:
    """The places of learners that can share a kernel and their rows, with those that can share a trace together."""
    places = defaultdict(list)
    for place, learner in enumerate(learners):
        places[type(learner), learner.plan(), str(learner.lookahead())].append(place)
    return [sorted(group, key=lambda place: learners[place].engine_settings(0)) for group in places.values()]


@dataclass
class _Run:
    """How far a group has come."""

    engine: LanesEngine
    lookahead: Lookahead | None
    learnt: int = 0
    overflowed: bool = False


class Lanes:
    """One run of learners that see the same rows.

    Args:
        start: The weights of learners that have no `initial_weights`; zero by default.
    """

    def __init__(
        self, lineup: Lineup, quadratic: QuadraticError, schedule: Schedule, start: Floats | None = None
    ) -> None:
        self._starts = lineup.starts(np.zeros(quadratic.size) if start is None else start)
        self._quadratic, self._schedule, self._rows = quadratic.suited_to(schedule.every, self._starts), schedule, 0
        self._unmeasured = bool(self._starts.any())
        self._runs = [(group, _Run(self._engine(group), group.first.lookahead())) for group in lineup.groups]

    def learn(self, batch: IndexedBatch) -> None:
        """Take the next rows of the stream, whose features must be finite."""
        vectors, copied = self._quadratic.vectors(batch), functools.cache(batch.transitions)
        largest = largest_feature(batch.distinct()) if self._unmeasured else 0.0
        self._unmeasured &= not largest
        for group, run in self._runs:
            group.first.check(batch.table)
            if largest:
                run.engine.raise_scale(largest * np.abs(self._starts[group.places]).max(axis=1))
            if run.lookahead is None:
                run.engine.learn(batch, vectors, np.arange(self._rows, self._rows + batch.length))
            else:
                self._look_ahead(run, run.lookahead, copied())
        self._rows += batch.length

    def results(self) -> LaneResults:
        count, edges = len(self._starts), self._schedule.bin_edges
        sums, weights = np.empty((count, len(edges) - 1)), np.empty_like(self._starts)
        final, diverged = np.empty(count), np.empty(count, bool)
        with np.errstate(over="ignore", invalid="ignore"):
            for (_, places, _), run in self._runs:
                weights[places] = ended = run.engine.weights
                final[places] = errors = self._quadratic.root_errors(ended)
                # An engine measures just before an update, so those after the last update are left.
                left = np.maximum(edges, run.engine.measured)
                sums[places] = run.engine.error_sums + errors[:, None] * (left[1:] - left[:-1])
                diverged[places] = run.engine.diverged | run.overflowed
            means = sums.sum(axis=1) / self._schedule.measurements
            diverged |= ~np.isfinite(final + means)
        sums[diverged] = means[diverged] = final[diverged] = np.inf
        return LaneResults(means, final, diverged, sums / (edges[1:] - edges[:-1]), weights)

    def _engine(self, group: _Group) -> LanesEngine:
        schedule, rows_per_step = self._schedule, 1 + group.first.paired
        timing = Measurements(rows_per_step, rows_per_step * schedule.every, schedule.measurements)
        return LanesEngine(group.packing, self._starts[group.places], self._quadratic, timing, schedule.bins)

    def _look_ahead(self, run: _Run, lookahead: Lookahead, data: Transitions) -> None:
        try:
            ready = lookahead.ready(data, self._rows)
        except DivergenceError:
            run.overflowed, ready = True, None
        if ready is not None:
            places = np.arange(run.learnt, run.learnt + len(ready))
            batch = IndexedBatch(ready)
            run.engine.learn(batch, self._quadratic.vectors(batch), lookahead.arrivals(places, data, self._rows))
            run.learnt += len(ready)
