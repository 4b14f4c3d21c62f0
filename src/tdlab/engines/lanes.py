"""The lanes engine: many learners on one stream, vectorised across learners, with their errors measured as they go.

A step has two stages. The rule runs in a plain loop over the lanes, which the compiler vectorises; then one pass
over the features applies every lane's change and takes its next dot products. The stages meet in a table of
cells, which with the vectors stays in the first-level cache. No lane reads another, so one that diverges harms none.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np

from tdlab.arrays import Floats, Integers, as_dense
from tdlab.compiling import inlined, read_only, variant
from tdlab.engines import simd
from tdlab.engines.plan import ROWS_TYPE, SCALE, Change, Plan, Row, Settings, Tally, read_row, rows_of
from tdlab.engines.scalars import continuation, is_sound, scalar_step
from tdlab.engines.simd import aligned_zeros, is_absent, load, square_root, store, zeros
from tdlab.engines.vectors import accumulate, pack_steps
from tdlab.rules import Dots, Move
from tdlab.transitions import Transitions

LANES = 32
_PACK = 16
# The first row of each group of cells: settings and the two step sizes, a tally, dot products, a change, and a flag.
_TALLY, _DOTS, _CHANGE, _DIVERGED, _CELLS = itertools.accumulate([6, len(Tally._fields), len(Dots._fields), 11, 1])
_SCALE = _TALLY + SCALE


class LanesEngine:
    """Up to `LANES` learners that share a plan.

    Args:
        settings: For each learner, its `Settings` followed by its two step sizes.
        weights: (learners, d), to start from.
        error_form: (d + 1, d + 1) and upper triangular; the root error of w is ‖error_form @ (w, -1)‖.
        measurements: How many times the error is to be measured.
        points: The number of bins in which measurements are summed.
    """

    def __init__(
        self,
        plan: Plan,
        settings: Sequence[Sequence[float]],
        weights: Floats,
        error_form: Floats,
        measurements: int,
        points: int,
    ) -> None:
        self._plan, self._count, self._measurements, self.measured = plan, len(weights), measurements, 0
        self._error_form = np.insert(error_form, [-1] * 3, 0.0, axis=0)  # The last four rows may overrun.
        self._cells = aligned_zeros((_CELLS, LANES), np.float64)
        self._cells[:_TALLY] = np.resize(settings, (LANES, _TALLY)).T
        self._table = aligned_zeros((LANES // _PACK, weights.shape[1], len(plan.vectors), _PACK), np.float64)
        self._table[:, :, 0] = np.resize(weights, (LANES // _PACK, _PACK, weights.shape[1])).transpose(0, 2, 1)
        self._sums = aligned_zeros((points, LANES), np.float64)

    def learn(self, data: Transitions, due: Integers) -> None:
        """`due` is how many measurements come before each row's update."""
        pair = (np.ascontiguousarray(as_dense(x), np.float64) for x in (data.features, data.next_features))
        rows = rows_of(data, data.rewards, data.rewards)  # Each lane has step sizes of its own, in place of these.
        counts = (self.measured, self._measurements)
        _kernel(self._plan)(self._table, self._cells, self._sums, self._error_form, counts, due, rows, *pair)
        self.measured = min(int(due[-1]), self._measurements)

    def raise_scale(self, scales: Floats) -> None:
        self._cells[_SCALE] = np.maximum(self._cells[_SCALE], np.resize(scales, LANES))

    @property
    def weights(self) -> Floats:
        return np.hstack(list(self._table[:, :, 0])).T[: self._count]

    @property
    def diverged(self) -> Any:
        return self._cells[_DIVERGED, : self._count] > 0

    @property
    def error_sums(self) -> Floats:
        return self._sums.T[: self._count]


@inlined
def _three(cells: Any, row: int, lane: int) -> Any:
    return cells[row, lane], cells[row + 1, lane], cells[row + 2, lane]


@inlined
def _pack_of(cells: Any, row: int, lane: int, zero: Any, like: float) -> Any:
    return zero if is_absent(like) else load(cells, (row, lane), zero)


@inlined
def _three_packs(cells: Any, row: int, lane: int, zero: Any, like: Any) -> Any:
    first, second = _pack_of(cells, row, lane, zero, like[0]), _pack_of(cells, row + 1, lane, zero, like[1])
    return first, second, _pack_of(cells, row + 2, lane, zero, like[2])


@inlined
def _put_three(cells: Any, row: int, lane: int, values: Any) -> None:
    cells[row, lane], cells[row + 1, lane], cells[row + 2, lane] = values


@inlined
def _store_three(cells: Any, row: int, lane: int, packs: Any) -> None:
    store(cells, (row, lane), packs[0])
    store(cells, (row + 1, lane), packs[1])
    store(cells, (row + 2, lane), packs[2])


@inlined
def _plus(total: Any, coefficient: Any, value: Any) -> Any:
    return total if is_absent(simd.lane(coefficient, 0)) else total + coefficient * value


@inlined
def _read(cells: Any, lane: int) -> tuple[Dots, Tally]:
    dot = Dots(*_three(cells, _DOTS, lane), *_three(cells, _DOTS + 3, lane), *_three(cells, _DOTS + 6, lane))
    return dot, Tally(
        *_three(cells, _TALLY, lane), *_three(cells, _TALLY + 3, lane), *_three(cells, _TALLY + 6, lane)[:2]
    )


@inlined
def _check(cells: Any, lane: int) -> None:
    dot, tally = _read(cells, lane)
    cells[_DIVERGED, lane] += 0.0 if is_sound(dot, tally) else 1.0


@inlined
def _add_error(table: Any, error_form: Any, sums: Any, point: int, lane: int) -> None:
    """Four rows at a time, so that each load of w serves four sums that don't wait on one another."""
    zero, size = zeros(table, _PACK), len(table)
    squares = zero + error_form[-1, size] ** 2
    for row in range(0, size, 4):
        by = error_form[row : row + 4, size]
        a, b, c, d = zero - by[0], zero - by[1], zero - by[2], zero - by[3]
        for column in range(row, size):
            w, by = load(table, (column, 0, 0), zero), error_form[row : row + 4, column]
            a, b, c, d = a + by[0] * w, b + by[1] * w, c + by[2] * w, d + by[3] * w
        squares = squares + (a * a + b * b) + (c * c + d * d)
    store(sums, (point, lane), load(sums, (point, lane), zero) + square_root(squares))


@functools.cache
def _kernel(plan: Plan) -> Callable[..., None]:
    advance, (read, apply) = scalar_step(plan), pack_steps(plan, _plus)
    secondary, traced, needs_norms, automatic = plan.rule.secondary, plan.traced, plan.needs_norms, plan.automatic
    hybrid = plan.hybrid

    @inlined
    def advance_lane(cells: Any, lane: int, row: Row) -> tuple[Change, Tally]:
        (dot, tally), (decay, parameter, published) = _read(cells, lane), _three(cells, 0, lane)
        feature_count, alpha, beta = _three(cells, 3, lane)
        return advance(Row(*row[:7], alpha, beta), dot, tally, Settings(decay, parameter, published, feature_count))

    @inlined
    def run_rule(cells: Any, row: Row) -> None:
        for lane in range(LANES):
            _check(cells, lane)
            change, tally = advance_lane(cells, lane, row)
            _put_three(cells, _TALLY, lane, tally[:3])
            cells[_TALLY + 3, lane] = tally.memory
            if automatic:
                _put_three(cells, _TALLY + 4, lane, tally[4:7])
                cells[_TALLY + 7, lane] = tally.x_x_sum
            _put_three(cells, _CHANGE, lane, change[:3])
            cells[_CHANGE + 3, lane] = change.h_shrink
            _put_three(cells, _CHANGE + 5, lane, change.w)
            _put_three(cells, _CHANGE + 8, lane, change.h)

    @inlined
    def sweep(table: Any, cells: Any, lane: int, arrays: Any, done: Any, t: int, row: Row) -> None:
        """Apply row `done`'s change, if there is one, and take row t's dot products."""
        zero, (features, next_features), discount = zeros(table, _PACK), arrays, continuation(row)
        # This is compiled away, once it has shown which coefficients the rule never sets.
        like = advance_lane(cells, lane, row)[0]
        w, h = (
            _three_packs(cells, _CHANGE + 5, lane, zero, like.w),
            _three_packs(cells, _CHANGE + 8, lane, zero, like.h),
        )
        shrink = _pack_of(cells, _CHANGE + 3, lane, zero, like.h_shrink)
        change = Change(*_three_packs(cells, _CHANGE, lane, zero, like[:3]), shrink, 0.0, Move(*w), Move(*h))
        sums = Dots(zero, zero, zero, zero, zero, zero, zero, 0.0, 0.0)
        for i in range(len(table)):
            if done is None:
                vectors = read(table, i, zero)
            else:
                vectors = apply(table, i, zero, change, features[done, i], next_features[done, i])
            sums = accumulate(sums, vectors, features[t, i], next_features[t, i], discount)
        _store_three(cells, _DOTS, lane, (sums.w_x, sums.w_change, sums.h_x if secondary else zero))
        if traced and (secondary or needs_norms):
            with_traces = (
                sums.h_z if secondary else zero,
                sums.h_y if hybrid else zero,
                sums.z_x if needs_norms else zero,
            )
            _store_three(cells, _DOTS + 3, lane, with_traces)
        if needs_norms:
            _store_three(cells, _DOTS + 6, lane, (sums.z_z, zero + sums.x_x, zero + sums.change_change))

    def learn(
        tables: Any,
        cells: Any,
        sums: Any,
        error_form: Any,
        counts: Any,
        due: Any,
        rows: Any,
        features: Any,
        next_features: Any,
    ) -> None:
        assert cells.shape[1] == LANES  # Shows the compiler that rows of cells don't overlap.
        arrays, last, (measured, measurements) = (features, next_features), len(features) - 1, counts
        for part in range(LANES // _PACK):
            sweep(tables[part], cells, part * _PACK, arrays, None, 0, read_row(rows, 0))
        for t in range(last + 1):
            while measured < min(due[t], measurements):
                for part in range(LANES // _PACK):
                    _add_error(tables[part], error_form, sums, measured * len(sums) // measurements, part * _PACK)
                measured += 1
            run_rule(cells, read_row(rows, t))
            ahead = min(t + 1, last)
            for part in range(LANES // _PACK):
                sweep(tables[part], cells, part * _PACK, arrays, t, ahead, read_row(rows, ahead))
        for lane in range(LANES):
            _check(cells, lane)

    real, matrix = numba.float64, read_only(np.float64, 2, "C")
    state = (
        real[:, :, :, ::1],
        real[:, ::1],
        real[:, ::1],
        matrix,
        numba.types.UniTuple(numba.int64, 2),
        read_only(np.int64),
    )
    return variant(learn, (*state, ROWS_TYPE, matrix, matrix), plan.identity)
