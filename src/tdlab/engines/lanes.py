"""The lanes engine: many learners on one stream, vectorised across learners, with their errors measured as they go.

A step has two stages. The rule runs in a plain loop over a pack of lanes, which the compiler vectorises; then one
pass over the features applies every lane's change and takes its next dot products. The stages meet in a record for
each pack, which with the vectors stays in the first-level cache. A few packs take turns, so that the processor has work
while one waits for its rule. No lane reads another, so one that diverges harms none.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numba
import numpy as np

from tdlab.arrays import Flags, Floats, Integers
from tdlab.compiling import inlined, read_only, variant
from tdlab.engines import simd
from tdlab.engines.packing import PACK, Packing
from tdlab.engines.plan import ROWS_TYPE, SCALE, Change, EngineSettings, Plan, Row, ScalarState, read_row, rows_of
from tdlab.engines.quadratic import QuadraticError, plus_axis, unrotated_squares
from tdlab.engines.scalars import is_sound, scalar_step
from tdlab.engines.simd import aligned_zeros, column, is_absent, load, put_column, square_root, store, zeros
from tdlab.engines.vectors import accumulate, table_access, vector_step
from tdlab.indexed import IndexedBatch
from tdlab.rules import Dots, Move

LANES = 32
"""The fewest learners that keep any processor busy. Checkpoints depend on it, so it is the same on every target."""
# Enough to hide the latency of a rule, and few enough for the first-level cache.
_PACKS_AT_ONCE = 4
_STEPS_BETWEEN_LOOKS = 1024
_ROWS_BY_FIELD = {
    "settings": len(EngineSettings._fields),
    "step_sizes": 2,
    "state": len(ScalarState._fields),
    "dots": len(Dots._fields),
    "traces": 3,
    "h_shrink": 1,
    "w_move": len(Move._fields),
    "h_move": len(Move._fields),
    "squared_error": 1,
    "failed_checks": 1,
}
_CELLS = np.dtype([(name, np.float64, (rows, PACK)) for name, rows in _ROWS_BY_FIELD.items()])
"""The scalars of a pack. Each field has a column for each lane. `traces` holds z's decay and gain, and y's decay."""
_DOT = Dots(*range(len(Dots._fields)))
"""Each product's row in `dots`."""


class Measurements(NamedTuple):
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

    def __init__(
        self, packing: Packing, weights: Floats, quadratic: QuadraticError, timing: Measurements, points: int
    ) -> None:
        self._packing, self._quadratic, self._timing, self.measured = packing, quadratic, timing, 0
        packs = len(packing.learner_in)
        self._cells = cast(Any, aligned_zeros((packs,), _CELLS))
        self._cells["settings"], self._cells["step_sizes"] = np.split(
            packing.settings, [len(EngineSettings._fields)], axis=1
        )
        self._cells["settings"][:, EngineSettings._fields.index("feature_count")] = quadratic.size
        self._tables = aligned_zeros((packs, quadratic.size, len(packing.plan.vectors), PACK), np.float64)
        if weights.any():
            self._tables[:, :, 0] = quadratic.rotate(weights)[packing.learner_in].mT
        self._sums = aligned_zeros((packs, points, PACK), np.float64)

    def learn(self, batch: IndexedBatch, vectors: Floats, times: Integers) -> None:
        """`vectors` come from `quadratic`. `times` is how many rows of the stream precede each one's update."""
        table, order = batch.table, np.arange(batch.length) if batch.order is None else batch.order
        rows = rows_of(table, table.rewards, table.rewards)  # Each lane has step sizes of its own, in place of these.
        stream = (times, order.view(np.uint64), batch.cut_off, rows, vectors)
        errors = (self._sums, self._quadratic.form, self._quadratic.floor, (*self._timing, self.measured))
        _kernel(self._packing.plan, self._packing.shared, self._quadratic.rotated)(
            self._tables, self._cells, *errors, stream
        )
        first, period, measurements = self._timing
        self.measured = min((int(times[-1]) - first) // period + 1, measurements)

    def raise_scale(self, scales: Floats) -> None:
        own = self._cells["state"][:, SCALE]
        np.maximum(own, scales[self._packing.learner_in], out=own)

    @property
    def weights(self) -> Floats:
        return self._quadratic.rotate_back(self._by_learner(self._tables[:, :, 0]))

    @property
    def diverged(self) -> Flags:
        return self._by_learner(self._cells["failed_checks"])[:, 0] > 0

    @property
    def error_sums(self) -> Floats:
        return self._by_learner(self._sums)

    def _by_learner(self, packs: Floats) -> Floats:
        return packs.mT.reshape(-1, packs.shape[1])[self._packing.lane_of]


@inlined
def _pack_of(field: Any, row: int, zero: Any, like: float) -> Any:
    return zero if is_absent(like) else load(field, (row, 0), zero)


@inlined
def _three_packs(field: Any, zero: Any, like: Any) -> Any:
    return _pack_of(field, 0, zero, like[0]), _pack_of(field, 1, zero, like[1]), _pack_of(field, 2, zero, like[2])


@inlined
def _plus(total: Any, coefficient: Any, value: Any) -> Any:
    return total if is_absent(simd.lane(coefficient, 0)) else total + coefficient * value


@inlined
def _read(cells: Any, lane: int) -> tuple[Dots, ScalarState]:
    return Dots(*column(cells.dots, lane)), ScalarState(*column(cells.state, lane))


@inlined
def _check(cells: Any, lane: int) -> None:
    dot, scalar_state = _read(cells, lane)
    cells.failed_checks[0, lane] += 0.0 if is_sound(dot, scalar_state) else 1.0


@inlined
def _check_all(cells: Any, packs: range) -> bool:
    """Whether every lane of these packs has diverged."""
    lost = True
    for pack in packs:
        for lane in range(PACK):
            _check(cells[pack], lane)
            lost &= cells[pack].failed_checks[0, lane] > 0
    return lost


@functools.cache
def _kernel(plan: Plan, shared: bool, rotated: bool) -> Callable[..., None]:
    advance, (read, write) = scalar_step(plan), table_access(plan, shared)
    stepped = vector_step(plan, _plus)
    secondary, traced, needs_norms = plan.rule.secondary, plan.traced, plan.needs_norms
    hybrid, vector_count = plan.hybrid, len(plan.vectors)

    @inlined
    def advance_lane(cells: Any, lane: int, row: Row) -> tuple[Change, ScalarState]:
        own_row = Row(*row[:-2], *column(cells.step_sizes, lane))
        return advance(own_row, *_read(cells, lane), EngineSettings(*column(cells.settings, lane)))

    @inlined
    def run_rule(cells: Any, row: Row) -> Change:
        """The change, with a pack for each coefficient."""
        # This shows the compiler which coefficients the rule never sets, and how a shared trace moves.
        like, zero = advance_lane(cells, 0, row)[0], zeros(cells.dots, PACK)
        for lane in range(PACK):
            _check(cells, lane)
            change, scalar_state = advance_lane(cells, lane, row)
            put_column(cells.state, lane, scalar_state)
            if traced and not shared:
                put_column(cells.traces, lane, (change.z_decay, change.z_gain, change.y_decay if hybrid else 0.0))
            put_column(cells.h_shrink, lane, (change.h_shrink,))
            put_column(cells.w_move, lane, change.w)
            put_column(cells.h_move, lane, change.h)
        w, h = _three_packs(cells.w_move, zero, like.w), _three_packs(cells.h_move, zero, like.h)
        shrink = _pack_of(cells.h_shrink, 0, zero, like.h_shrink)
        traces = like[:3] if shared else _three_packs(cells.traces, zero, like[:3])
        return Change(*traces, shrink, 0.0, Move(*w), Move(*h))

    @inlined
    def sweep(table: Floats, cells: Any, form: Floats, done: Any, ahead: Any) -> None:
        """Apply a row's change, if `done` has one, and take the dot products of the row `ahead`."""
        zero = zeros(table, PACK)
        sums, squares = Dots(zero, zero, zero, zero, zero, zero, zero, 0.0, 0.0, 0.0), zero
        for i in range(len(table)):
            vectors = read(table, i, zero)
            if done is not None:
                change, behind = done
                vectors = write(table, i, stepped(vectors, change, behind[0, i], behind[1, i]))
            sums = accumulate(sums, vectors, ahead[0, i], ahead[2, i])
            if rotated:
                squares = plus_axis(squares, form, i, vectors.w)
        store(cells.squared_error, (0, 0), squares)
        store(cells.dots, (_DOT.w_x, 0), sums.w_x)
        store(cells.dots, (_DOT.w_change, 0), sums.w_change)
        if secondary:
            store(cells.dots, (_DOT.h_x, 0), sums.h_x)
        if secondary and traced:
            store(cells.dots, (_DOT.h_z, 0), sums.h_z)
        if hybrid:
            store(cells.dots, (_DOT.h_y, 0), sums.h_y)
        if needs_norms and traced:
            store(cells.dots, (_DOT.z_x, 0), sums.z_x)
            store(cells.dots, (_DOT.z_z, 0), sums.z_z)
        if needs_norms:
            store(cells.dots, (_DOT.x_x, 0), zero + sums.x_x)
            store(cells.dots, (_DOT.change_change, 0), zero + sums.change_change)
            store(cells.dots, (_DOT.x_change, 0), zero + sums.x_change)

    @inlined
    def add_error(table: Floats, cells: Any, form: Floats, floor: float, sums: Floats) -> None:
        zero = zeros(table, PACK)
        squares = load(cells.squared_error, (0, 0), zero) if rotated else unrotated_squares(table, form, zero)
        store(sums, (0,), load(sums, (0,), zero) + square_root(squares + floor))

    def learn(tables: Floats, cells: Any, sums: Floats, form: Floats, floor: float, timing: Any, stream: Any) -> None:
        assert tables.shape[2:] == (vector_count, PACK)  # This lets the compiler work out addresses.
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
    state = (real[:, :, :, ::1], numba.from_dtype(_CELLS)[::1])
    errors = (real[:, :, ::1], matrix, real, joined([numba.int64] * 4))
    return variant(learn, (*state, *errors, joined(stream)), plan.identity and f"{plan.identity} {shared} {rotated}")
