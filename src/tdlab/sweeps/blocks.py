"""The unit of work: a block of settings, learning from one run."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from tdlab.arrays import Flags, Floats
from tdlab.engines.lanes import LANES
from tdlab.errors import DivergenceError, InputError
from tdlab.indexed import IndexedBatch
from tdlab.learners.base import Learner, LearnerState
from tdlab.learners.incremental import RuleLearner
from tdlab.learners.lanes import Lanes, Lineup, Schedule, alike
from tdlab.sweeps.problems import Prediction

_NUMBERS_PER_CHUNK = 1 << 18
_WIDEST_BLOCK = 1024
_UPDATES_PER_BLOCK = 1 << 25
_FEWEST_JOBS = 8
# Far above the noise of a useful step size, yet an error that grows exponentially soon passes it.
USUAL_GROWTH_LIMIT = 1000.0


class Scores(NamedTuple):
    """A row for each learner. `errors` holds its mean error, its final error, and then its curve."""

    errors: Floats
    diverged: Flags


@dataclass
class CancellationToken:
    """How far a job has come, and whether to stop. A job in another process has a copy, which does nothing."""

    steps: float = 0.0
    cancelled: bool = False


class _Scale:
    """How large a sound learner's error can be: that of predicting zero, that at its start, or the largest reward."""

    def __init__(self, prediction: Prediction) -> None:
        self._root_error, start = prediction.root_error, prediction.initial_weights
        self._shared = max(self._root_error(start), self._root_error(np.zeros_like(start)))

    def noting(self, chunk: IndexedBatch) -> IndexedBatch:
        self._shared = max(self._shared, float(np.abs(chunk.table.rewards).max()))
        return chunk

    def of(self, learners: Sequence[Learner[LearnerState]]) -> Floats:
        starts = (learner.initial_weights for learner in learners)
        return np.maximum(self._shared, [0.0 if own is None else self._root_error(np.asarray(own)) for own in starts])


@dataclass(eq=False)
class LearnerBlock:
    """Learners that share a stream, and their rows in the sweep's table."""

    rows: list[int]
    learners: list[Learner[LearnerState]]
    in_lanes: bool
    growth_limit: float = USUAL_GROWTH_LIMIT

    def __getstate__(self) -> dict[str, object]:
        """A worker packs the learners for its own processor."""
        return {name: value for name, value in vars(self).items() if name != "_lineup"}

    def score(
        self, predictions: Sequence[Prediction], seed: int, schedule: Schedule, token: CancellationToken
    ) -> Scores:
        """Errors averaged over the predictions. A learner that diverged on any of them has diverged."""
        errors, diverged = [], []
        for prediction in predictions:
            scale = _Scale(prediction)
            chunks = map(scale.noting, self._chunks(prediction, seed, schedule, token, 1 / len(predictions)))
            if self.in_lanes:
                scores = _in_lanes(self._lineup, prediction, chunks, schedule)
            else:
                scores = _alone(self.learners[0], prediction, chunks, schedule)
            blown_up = scores.errors[:, :2].max(axis=1) > self.growth_limit * scale.of(self.learners)
            diverged.append(scores.diverged | blown_up | ~np.isfinite(scores.errors).all(axis=1))
            errors.append(np.where(diverged[-1][:, None], 0.0, scores.errors))
        return Scores(sum(errors[1:], errors[0]) / len(errors), np.logical_or.reduce(diverged))

    def _chunks(
        self, of: Prediction, seed: int, schedule: Schedule, token: CancellationToken, share: float
    ) -> Iterator[IndexedBatch]:
        rows, paired = max(256, _NUMBERS_PER_CHUNK // of.feature_count), self.learners[0].paired
        if not self.in_lanes:  # A measurement can be slow, so look at the token after each.
            rows = min(rows, 2 * schedule.every)
        for chunk in of.batches(schedule.steps, seed, rows=rows, paired=paired):
            if token.cancelled:
                raise CancelledError
            yield chunk
            token.steps += share * chunk.length / (1 + paired)

    @functools.cached_property
    def _lineup(self) -> Lineup:
        return Lineup(cast("list[RuleLearner]", self.learners))


def divide(
    learners: Sequence[Learner[LearnerState]], first: Prediction, steps: int, runs: int, growth_limit: float
) -> list[LearnerBlock]:
    """Blocks wide enough to share the cost of a stream, yet quick, and numerous enough to keep the cores busy."""
    width = min(_WIDEST_BLOCK, _UPDATES_PER_BLOCK // steps, len(learners) * runs // _FEWEST_JOBS)
    admitted, alone, dense = {}, [], not sparse.issparse(first.error_form[0])
    for row, learner in enumerate(learners):
        if dense and Lineup.admits(learner):
            admitted[row] = learner
        else:
            alone.append(LearnerBlock([row], [learner], in_lanes=False, growth_limit=growth_limit))
    blocks, admitted_rows = list[LearnerBlock](), list(admitted)
    for places in alike(list(admitted.values())):
        rows = [admitted_rows[place] for place in places]
        for pack in (rows[at : at + LANES] for at in range(0, len(rows), LANES)):
            last = blocks[-1].learners if blocks else []
            if not last or len(last) + len(pack) > width or last[0].paired != learners[pack[0]].paired:
                blocks.append(LearnerBlock([], [], in_lanes=True, growth_limit=growth_limit))
            blocks[-1].rows += pack
            blocks[-1].learners += [learners[row] for row in pack]
    return blocks + alone


def _starting_from(learner: Learner[LearnerState], weights: Floats) -> Learner[LearnerState]:
    """A fresh copy."""
    if learner.initial_weights is None and weights.any():
        with contextlib.suppress(InputError):  # It solves for its weights, and starts nowhere.
            return dataclasses.replace(learner, initial_weights=weights)
    return dataclasses.replace(learner)


def _in_lanes(lineup: Lineup, of: Prediction, chunks: Iterator[IndexedBatch], schedule: Schedule) -> Scores:
    lanes = Lanes(lineup, of.quadratic, schedule, of.initial_weights)
    for chunk in chunks:
        lanes.learn(chunk)
    found = lanes.results()
    return Scores(np.column_stack([found.mean_error, found.final_error, found.curve]), found.diverged)


def _alone(
    unfitted: Learner[LearnerState], of: Prediction, chunks: Iterator[IndexedBatch], schedule: Schedule
) -> Scores:
    """Run a learner that lanes can't hold, stopping it at each measurement."""
    learner = _starting_from(unfitted, of.initial_weights)
    edges, rows_per_step = schedule.bin_edges, 1 + learner.paired
    sums, error, seen = np.zeros(len(edges) - 1), of.root_error(of.initial_weights), 0
    try:
        for chunk in map(IndexedBatch.transitions, chunks):
            steps = len(chunk) // rows_per_step
            cuts = range(-seen % schedule.every + 1, steps, schedule.every)
            for start, stop in itertools.pairwise([0, *cuts, steps]):
                learner.partial_fit(chunk[start * rows_per_step : stop * rows_per_step])
                measurement, late = divmod(seen + stop - 1, schedule.every)
                if not late:
                    error = _current_error(learner, of, otherwise=error)
                    sums[np.searchsorted(edges, measurement, side="right") - 1] += error
            seen += steps
        final = _current_error(learner, of, otherwise=np.inf)
    except DivergenceError:
        final = np.inf
    errors = np.array([[sums.sum() / schedule.measurements, final, *(sums / np.diff(edges))]])
    return Scores(errors, np.array([not np.isfinite(final)]))


def _current_error(learner: Learner[LearnerState], of: Prediction, otherwise: float) -> float:
    try:
        return of.root_error(learner.weights)
    except InputError:  # The rows so far determine no least-squares solution.
        return otherwise
