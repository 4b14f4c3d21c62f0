"""The lanes engine: many learners on one stream, vectorised across learners, with their errors measured as they go.

A step has two stages. The rule runs in a plain loop over a pack of lanes, which the compiler vectorises; then one
pass over the features applies every lane's change and takes its next dot products. The stages meet in a table of
cells, which with the vectors stays in the first-level cache. A few packs take turns, so that the processor has work
while one waits for its rule. No lane reads another, so one that diverges harms none.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from tdlab.arrays import Flags, Floats, Integers
from tdlab.compiling import inlined, read_only, variant
from tdlab.draws import Draws
from tdlab.engines import simd
from tdlab.engines.gauge import Gauge, plus_axis, unturned_squares
from tdlab.engines.packing import PACK, Packing
from tdlab.engines.plan import ROWS_TYPE, SCALE, Change, Plan, Row, Settings, Tally, read_row, rows_of
from tdlab.engines.scalars import is_sound, scalar_step
from tdlab.engines.simd import aligned_zeros, is_absent, load, square_root, store, zeros
from tdlab.engines.vectors import accumulate, pack_steps
from tdlab.rules import Dots, Move

LANES = 2 * PACK
"""The fewest learners that keep the processor busy."""
_PACKS_AT_ONCE = 4
_STEPS_BETWEEN_LOOKS = 1024
# Cells have a row for each field of these, and then for the squared error and for a count of failed checks.
_FIELDS = ((*Settings._fields, "α", "β"), Tally._fields, Dots._fields, Change._fields[:4], Move._fields, Move._fields)
_TALLY, _DOTS, _CHANGE, _W_MOVE, _H_MOVE, _SQUARES = itertools.accumulate(map(len, _FIELDS))
_DIVERGED, _CELLS = _SQUARES + 1, _SQUARES + 2
_W_X, _W_CHANGE, _H_X, _H_Z, _H_Y, _Z_X, _Z_Z, _X_X, _CHANGE_CHANGE, _X_CHANGE = range(_DOTS, _CHANGE)
_H_SHRINK = _CHANGE + Change._fields.index("h_shrink")


class Timing(NamedTuple):
    """The error is measured `measurements` times: after `first` rows, and then after each `period` more."""

    first: int
    period: int
    measurements: int


class LanesEngine:
    """One run of learners that share a plan.

    Args:
        weights: (learners, d), to start from.
        points: The number of bins in which measurements are summed.
    """

    def __init__(self, packing: Packing, weights: Floats, gauge: Gauge, timing: Timing, points: int) -> None:
        self._packing, self._gauge, self._timing, self.measured = packing, gauge, timing, 0
        packs = len(packing.learner_in)
        self._cells = aligned_zeros((packs, _CELLS, PACK), np.float64)
        self._cells[:, :_TALLY] = packing.settings
        self._cells[:, Settings._fields.index("feature_count")] = gauge.size
        self._tables = aligned_zeros((packs, gauge.size, len(packing.plan.vectors), PACK), np.float64)
        if weights.any():
            self._tables[:, :, 0] = gauge.turn(weights)[packing.learner_in].mT
        self._sums = aligned_zeros((packs, points, PACK), np.float64)

    def learn(self, draws: Draws, vectors: Floats, times: Integers) -> None:
        """`vectors` are the gauge's. `times` is how many rows of the stream precede the one at which each is learnt."""
        stock, order = draws.stock, np.arange(draws.length) if draws.order is None else draws.order
        rows = rows_of(stock, stock.rewards, stock.rewards)  # Each lane has step sizes of its own, in place of these.
        stream = (times, order.view(np.uint64), draws.cut_off, rows, vectors)
        errors = (self._sums, self._gauge.form, self._gauge.floor, (*self._timing, self.measured))
        _kernel(self._packing.plan, self._packing.shared, self._gauge.turned)(
            self._tables, self._cells, *errors, stream
        )
        first, period, measurements = self._timing
        self.measured = min((int(times[-1]) - first) // period + 1, measurements)

    def raise_scale(self, scales: Floats) -> None:
        self._cells[:, _TALLY + SCALE] = self._cells[:, _TALLY + SCALE].clip(scales[self._packing.learner_in])

    @property
    def weights(self) -> Floats:
        return self._gauge.turn_back(self._by_learner(self._tables[:, :, 0]))

    @property
    def diverged(self) -> Flags:
        return self._cells[:, _DIVERGED].ravel()[self._packing.lane_of] > 0

    @property
    def error_sums(self) -> Floats:
        return self._by_learner(self._sums)

    def _by_learner(self, packs: Floats) -> Floats:
        return packs.mT.reshape(-1, packs.shape[1])[self._packing.lane_of]


@inlined
def _three(cells: Any, row: int, lane: int) -> Any:
    return cells[row, lane], cells[row + 1, lane], cells[row + 2, lane]


@inlined
def _six(cells: Any, row: int, lane: int) -> Any:
    return _three(cells, row, lane) + _three(cells, row + 3, lane)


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
    dot = Dots(*_six(cells, _DOTS, lane), *_six(cells, _DOTS + 6, lane)[:4])
    return dot, Tally(*_six(cells, _TALLY, lane), *_six(cells, _TALLY + 6, lane)[:2])


@inlined
def _check(cells: Any, lane: int) -> None:
    dot, tally = _read(cells, lane)
    cells[_DIVERGED, lane] += 0.0 if is_sound(dot, tally) else 1.0


@inlined
def _check_all(cells: Any, packs: range) -> bool:
    """Whether every lane of these packs has diverged."""
    lost = True
    for pack in packs:
        for lane in range(PACK):
            _check(cells[pack], lane)
            lost &= cells[pack, _DIVERGED, lane] > 0
    return lost


@functools.cache
def _kernel(plan: Plan, shared: bool, turned: bool) -> Callable[..., None]:
    advance, (read, apply) = scalar_step(plan), pack_steps(plan, _plus, shared)
    secondary, traced, needs_norms, automatic = plan.rule.secondary, plan.traced, plan.needs_norms, plan.automatic
    hybrid, vector_count = plan.hybrid, len(plan.vectors)

    @inlined
    def advance_lane(cells: Any, lane: int, row: Row) -> tuple[Change, Tally]:
        settings = _six(cells, 0, lane)
        return advance(Row(*row[:7], *settings[4:]), *_read(cells, lane), Settings(*settings[:4]))

    @inlined
    def run_rule(cells: Any, row: Row) -> Change:
        """The change, with a pack for each coefficient."""
        # This shows the compiler which coefficients the rule never sets, and how a shared trace moves.
        like, zero = advance_lane(cells, 0, row)[0], zeros(cells, PACK)
        for lane in range(PACK):
            _check(cells, lane)
            change, tally = advance_lane(cells, lane, row)
            _put_three(cells, _TALLY + 1, lane, tally[1:4])
            if automatic:
                cells[_TALLY, lane], cells[_TALLY + 7, lane] = tally.steps, tally.x_x_sum
                _put_three(cells, _TALLY + 4, lane, tally[4:7])
            if traced and not shared:
                _put_three(cells, _CHANGE, lane, (change.z_decay, change.z_gain, change.y_decay if hybrid else 0.0))
            _put(cells, _H_SHRINK, lane, change.h_shrink)
            _put_three(cells, _W_MOVE, lane, change.w)
            _put_three(cells, _H_MOVE, lane, change.h)
        w, h = _three_packs(cells, _W_MOVE, zero, like.w), _three_packs(cells, _H_MOVE, zero, like.h)
        shrink = _pack_of(cells, _H_SHRINK, zero, like.h_shrink)
        traces = like[:3] if shared else _three_packs(cells, _CHANGE, zero, like[:3])
        return Change(*traces, shrink, 0.0, Move(*w), Move(*h))

    @inlined
    def sweep(table: Any, cells: Any, form: Any, done: Any, ahead: Any) -> None:
        """Apply a row's change, if `done` has one, and take the dot products of the row `ahead`."""
        zero = zeros(table, PACK)
        sums, squares = Dots(zero, zero, zero, zero, zero, zero, zero, 0.0, 0.0, 0.0), zero
        for i in range(len(table)):
            if done is None:
                vectors = read(table, i, zero)
            else:
                change, behind = done
                vectors = apply(table, i, zero, change, behind[0, i], behind[1, i])
            sums = accumulate(sums, vectors, ahead[0, i], ahead[2, i])
            if turned:
                squares = plus_axis(squares, form, i, vectors[0])
        store(cells, (_SQUARES, 0), squares)
        store(cells, (_W_X, 0), sums.w_x)
        store(cells, (_W_CHANGE, 0), sums.w_change)
        if secondary:
            store(cells, (_H_X, 0), sums.h_x)
        if secondary and traced:
            store(cells, (_H_Z, 0), sums.h_z)
        if hybrid:
            store(cells, (_H_Y, 0), sums.h_y)
        if needs_norms and traced:
            store(cells, (_Z_X, 0), sums.z_x)
            store(cells, (_Z_Z, 0), sums.z_z)
        if needs_norms:
            store(cells, (_X_X, 0), zero + sums.x_x)
            store(cells, (_CHANGE_CHANGE, 0), zero + sums.change_change)
            store(cells, (_X_CHANGE, 0), zero + sums.x_change)

    @inlined
    def add_error(table: Any, cells: Any, form: Any, floor: float, sums: Any) -> None:
        zero = zeros(table, PACK)
        squares = load(cells, (_SQUARES, 0), zero) if turned else unturned_squares(table, form, zero)
        store(sums, (0,), load(sums, (0,), zero) + square_root(squares + floor))

    def learn(tables: Any, cells: Any, sums: Any, form: Any, floor: float, timing: Any, stream: Any) -> None:
        # These let the compiler work out addresses, and show it that rows of cells don't overlap.
        assert tables.shape[2:] == (vector_count, PACK)
        assert cells.shape[1:] == (_CELLS, PACK)
        times, order, cut_off, rows, vectors = stream
        last = len(order) - 1
        for at in range(0, len(tables), _PACKS_AT_ONCE):
            packs = range(np.uint64(at), np.uint64(min(at + _PACKS_AT_ONCE, len(tables))))
            first, period, measurements, measured = timing
            ahead = vectors[order[0]]
            for pack in packs:
                sweep(tables[pack], cells[pack], form, None, ahead)
            for t in range(last + 1):
                if t % _STEPS_BETWEEN_LOOKS == 0 and _check_all(cells, packs):
                    break
                while first + measured * period <= times[t] and measured < measurements:
                    point = np.uint64(measured * sums.shape[1]) // np.uint64(measurements)
                    for pack in packs:
                        add_error(tables[pack], cells[pack], form, floor, sums[pack, point])
                    measured += 1
                row, behind, ahead = read_row(rows, order[t]), ahead, vectors[order[min(t + 1, last)]]
                row = Row(*row[:4], row.truncated | (cut_off & (t == last)), *row[5:])
                for pack in packs:
                    change = run_rule(cells[pack], row)
                    sweep(tables[pack], cells[pack], form, (change, behind), ahead)
            _check_all(cells, packs)

    real, flag, matrix, joined = numba.float64, numba.boolean, read_only(np.float64, 2, "C"), numba.types.Tuple
    stream = (read_only(np.int64, 1, "C"), read_only(np.uint64, 1, "C"), flag, ROWS_TYPE, read_only(np.float64, 3, "C"))
    state, errors = (real[:, :, :, ::1], real[:, :, ::1]), (real[:, :, ::1], matrix, real, joined([numba.int64] * 4))
    return variant(learn, (*state, *errors, joined(stream)), plan.identity and f"{plan.identity} {shared} {turned}")
