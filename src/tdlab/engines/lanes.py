"""The lanes engine: many learners on one stream, vectorised across learners, with their errors measured as they go.

A step has two stages. The rule runs in a plain loop over a pack of lanes, which the compiler vectorises; then one
pass over the features applies every lane's change and takes its next dot products. The stages meet in a table of
cells, which with the vectors stays in the first-level cache. Two packs take turns, so that the processor has work
while one waits for its rule. No lane reads another, so one that diverges harms none.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from tdlab.arrays import Flags, Floats, Integers
from tdlab.compiling import inlined, read_only, variant
from tdlab.draws import Draws
from tdlab.engines import simd
from tdlab.engines.gauge import Gauge, root_error
from tdlab.engines.plan import ROWS_TYPE, SCALE, Change, Plan, Row, Settings, Tally, read_row, rows_of
from tdlab.engines.scalars import continuation, is_sound, scalar_step
from tdlab.engines.simd import aligned_zeros, is_absent, load, store, zeros
from tdlab.engines.vectors import accumulate, pack_steps
from tdlab.rules import Dots, Move

_PACK, _PACKS_AT_ONCE = 16, 2
LANES = _PACK * _PACKS_AT_ONCE
_STEPS_BETWEEN_LOOKS = 1024
# The first row of each group of cells: settings and the two step sizes, a tally, dot products, a change, and a flag.
_TALLY, _DOTS, _CHANGE, _DIVERGED, _CELLS = itertools.accumulate([6, len(Tally._fields), len(Dots._fields), 10, 1])


class LanesEngine:
    """Learners that share a plan.

    Args:
        settings: A row for each learner: its `Settings` (for any feature count), and then its two step sizes.
        weights: (learners, d), to start from.
        timing: (first, period, count): the error is measured `count` times, after rows first, first + period, ...
        points: The number of bins in which measurements are summed.
    """

    def __init__(
        self, plan: Plan, settings: Floats, weights: Floats, gauge: Gauge, timing: tuple[int, int, int], points: int
    ) -> None:
        self._plan, self._count, self._gauge, self._timing, self.measured = plan, len(weights), gauge, timing, 0
        packs = -(-self._count // _PACK)
        self._learner_in = np.arange(packs * _PACK).reshape(packs, _PACK).clip(max=self._count - 1)
        self._cells = aligned_zeros((packs, _CELLS, _PACK), np.float64)
        self._cells[:, :_TALLY] = settings[self._learner_in].mT
        self._cells[:, Settings._fields.index("feature_count")] = gauge.size
        self._tables = aligned_zeros((packs, gauge.size, len(plan.vectors), _PACK), np.float64)
        if weights.any():
            self._tables[:, :, 0] = gauge.turn(weights)[self._learner_in, : gauge.size].mT
        self._sums = aligned_zeros((packs, points, _PACK), np.float64)

    def learn(self, draws: Draws, times: Integers) -> None:
        """`times` is how many rows of the stream came before the one at which each of these is learnt."""
        stock, order = draws.stock, np.arange(draws.length) if draws.order is None else draws.order
        rows = rows_of(stock, stock.rewards, stock.rewards)  # Each lane has step sizes of its own, in place of these.
        errors = (self._sums, self._gauge.form, self._gauge.turned, (*self._timing, self.measured))
        stream = (times, order.view(np.uint64), draws.cut_off, rows, *self._gauge.features(stock))
        _kernel(self._plan)(self._tables, self._cells, *errors, *stream)
        first, period, measurements = self._timing
        self.measured = min((int(times[-1]) - first) // period + 1, measurements)

    def raise_scale(self, scales: Floats) -> None:
        self._cells[:, _TALLY + SCALE] = np.maximum(self._cells[:, _TALLY + SCALE], scales[self._learner_in])

    @property
    def weights(self) -> Floats:
        return self._gauge.turn_back(self._by_learner(self._tables[:, :, 0]))

    @property
    def diverged(self) -> Flags:
        return self._cells[:, _DIVERGED].ravel()[: self._count] > 0

    @property
    def error_sums(self) -> Floats:
        return self._by_learner(self._sums)

    def _by_learner(self, packs: Floats) -> Floats:
        return np.ascontiguousarray(packs.mT).reshape(-1, packs.shape[1])[: self._count]


@inlined
def _three(cells: Any, row: int, lane: int) -> Any:
    return cells[row, lane], cells[row + 1, lane], cells[row + 2, lane]


@inlined
def _pack_of(cells: Any, row: int, zero: Any, like: float) -> Any:
    return zero if is_absent(like) else load(cells, (row, 0), zero)


@inlined
def _three_packs(cells: Any, row: int, zero: Any, like: Any) -> Any:
    first, second = _pack_of(cells, row, zero, like[0]), _pack_of(cells, row + 1, zero, like[1])
    return first, second, _pack_of(cells, row + 2, zero, like[2])


@inlined
def _put(cells: Any, row: int, lane: int, value: float) -> None:
    if not is_absent(value):
        cells[row, lane] = value


@inlined
def _put_three(cells: Any, row: int, lane: int, values: Any) -> None:
    _put(cells, row, lane, values[0])
    _put(cells, row + 1, lane, values[1])
    _put(cells, row + 2, lane, values[2])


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
def _all_diverged(cells: Any) -> bool:
    count = 0
    for pack in range(len(cells)):
        for lane in range(_PACK):
            count += cells[pack, _DIVERGED, lane] > 0
    return count == len(cells) * _PACK


@functools.cache
def _kernel(plan: Plan) -> Callable[..., None]:
    advance, (read, apply) = scalar_step(plan), pack_steps(plan, _plus)
    secondary, traced, needs_norms, automatic = plan.rule.secondary, plan.traced, plan.needs_norms, plan.automatic
    hybrid, vector_count = plan.hybrid, len(plan.vectors)

    @inlined
    def advance_lane(cells: Any, lane: int, row: Row) -> tuple[Change, Tally]:
        (dot, tally), (decay, parameter, published) = _read(cells, lane), _three(cells, 0, lane)
        feature_count, alpha, beta = _three(cells, 3, lane)
        return advance(Row(*row[:7], alpha, beta), dot, tally, Settings(decay, parameter, published, feature_count))

    @inlined
    def run_rule(cells: Any, row: Row) -> None:
        for lane in range(_PACK):
            _check(cells, lane)
            change, tally = advance_lane(cells, lane, row)
            _put_three(cells, _TALLY + 1, lane, tally[1:4])
            if automatic:
                cells[_TALLY, lane], cells[_TALLY + 7, lane] = tally.steps, tally.x_x_sum
                _put_three(cells, _TALLY + 4, lane, tally[4:7])
            if traced:
                _put_three(cells, _CHANGE, lane, (change.z_decay, change.z_gain, change.y_decay if hybrid else 0.0))
            _put(cells, _CHANGE + 3, lane, change.h_shrink)
            _put_three(cells, _CHANGE + 4, lane, change.w)
            _put_three(cells, _CHANGE + 7, lane, change.h)

    @inlined
    def sweep(table: Any, cells: Any, done: Any, pair: Any, row: Row) -> None:
        """Apply the change for the pair of features that is `done`, if any, and take the next pair's dot products."""
        zero, discount = zeros(table, _PACK), continuation(row)
        # This is compiled away, once it has shown which coefficients the rule never sets.
        like = advance_lane(cells, 0, row)[0]
        w, h = _three_packs(cells, _CHANGE + 4, zero, like.w), _three_packs(cells, _CHANGE + 7, zero, like.h)
        shrink = _pack_of(cells, _CHANGE + 3, zero, like.h_shrink)
        change = Change(*_three_packs(cells, _CHANGE, zero, like[:3]), shrink, 0.0, Move(*w), Move(*h))
        sums = Dots(zero, zero, zero, zero, zero, zero, zero, 0.0, 0.0)
        for i in range(len(table)):
            vectors = read(table, i, zero) if done is None else apply(table, i, zero, change, done[0][i], done[1][i])
            sums = accumulate(sums, vectors, pair[0][i], pair[1][i], discount)
        store(cells, (_DOTS, 0), sums.w_x)
        store(cells, (_DOTS + 1, 0), sums.w_change)
        if secondary:
            store(cells, (_DOTS + 2, 0), sums.h_x)
        if secondary and traced:
            store(cells, (_DOTS + 3, 0), sums.h_z)
        if hybrid:
            store(cells, (_DOTS + 4, 0), sums.h_y)
        if needs_norms and traced:
            store(cells, (_DOTS + 5, 0), sums.z_x)
            store(cells, (_DOTS + 6, 0), sums.z_z)
        if needs_norms:
            store(cells, (_DOTS + 7, 0), zero + sums.x_x)
            store(cells, (_DOTS + 8, 0), zero + sums.change_change)

    def learn(
        all_tables: Any,
        all_cells: Any,
        all_sums: Any,
        form: Any,
        turned: bool,
        timing: Any,
        times: Any,
        order: Any,
        cut_off: bool,
        rows: Any,
        features: Any,
        next_features: Any,
    ) -> None:
        # These let the compiler work out addresses, and show it that rows of cells don't overlap.
        assert all_tables.shape[2:] == (vector_count, _PACK)
        assert all_cells.shape[1:] == (_CELLS, _PACK)
        last, zero = len(order) - 1, zeros(all_tables, _PACK)
        for at in range(0, len(all_tables), _PACKS_AT_ONCE):
            packs = range(at, min(at + _PACKS_AT_ONCE, len(all_tables)))
            first, period, measurements, measured = timing
            row, pair = read_row(rows, order[0]), (features[order[0]], next_features[order[0]])
            for pack in packs:
                sweep(all_tables[pack], all_cells[pack], None, pair, row)
            for t in range(last + 1):
                if t % _STEPS_BETWEEN_LOOKS == 0 and _all_diverged(all_cells[at : at + _PACKS_AT_ONCE]):
                    break
                while first + measured * period <= times[t] and measured < measurements:
                    point = measured * all_sums.shape[1] // measurements
                    for pack in packs:
                        error = root_error(all_tables[pack], form, turned, zero)
                        store(all_sums, (pack, point, 0), load(all_sums, (pack, point, 0), zero) + error)
                    measured += 1
                now, done = Row(*row[:4], row.truncated | (cut_off & (t == last)), *row[5:]), pair
                ahead = order[min(t + 1, last)]
                row, pair = read_row(rows, ahead), (features[ahead], next_features[ahead])
                for pack in packs:
                    run_rule(all_cells[pack], now)
                    sweep(all_tables[pack], all_cells[pack], done, pair, row)
            for pack in packs:
                for lane in range(_PACK):
                    _check(all_cells[pack], lane)

    real, flag, matrix = numba.float64, numba.boolean, read_only(np.float64, 2, "C")
    errors = (real[:, :, ::1], matrix, flag, numba.types.UniTuple(numba.int64, 4))
    stream = (read_only(np.int64, 1, "C"), read_only(np.uint64, 1, "C"), flag, ROWS_TYPE, matrix, matrix)
    return variant(learn, (real[:, :, :, ::1], real[:, :, ::1], *errors, *stream), plan.identity)
