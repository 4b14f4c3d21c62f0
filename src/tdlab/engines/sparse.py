"""The sparse engine: a step costs in proportion to its active features, with traces too, and is exact.

The trace is kept as z = s·u, and each vector that moves along it as v = ṽ + c·u, with scalars s and c. To
decay the trace multiplies s, and v += k·z adds k·s to c. Adding to one entry of u takes c times as much from
that entry of ṽ. Before s gets small enough to cost precision, s and c are folded into the live entries.

A feature's entries share a row of one float64 table, so that it costs one cache miss. The secondary weights have a
scale of their own, so that they can shrink all at once, and so has the plain trace y.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numba
import numpy as np

from tdlab.arrays import Floats, Integers, as_sparse
from tdlab.compiling import inlined, read_only, variant
from tdlab.engines.base import Engine
from tdlab.engines.csr import csr_arrays, entries, gather, own_products, prefetch_row, scatter
from tdlab.engines.plan import ROWS_TYPE, SETTINGS_TYPE, Change, Plan, Settings, read_row, read_tally, write_fields
from tdlab.engines.scalars import continuation, is_sound, plus, scalar_step
from tdlab.engines.simd import aligned_zeros, is_absent, lane, load, store, with_lane, zeros
from tdlab.rules import Dots
from tdlab.transitions import Transitions

_SMALLEST_SCALE, _LARGEST_SCALE, _SMALLEST_H_SCALE = 1e-5, 1e50, 1e-100
_NEGLIGIBLE = 1e-13
_CACHED_ENTRIES, _ROWS_AHEAD = 1 << 16, 2
# A feature is live if its entry of u isn't zero, so one that would be is left with this instead.
_ALMOST_ZERO = 1e-150


class Pending(NamedTuple):
    """What has not yet been folded into the table, and the dot products of whole vectors, kept by recurrence."""

    scale: float
    peak_scale: float
    y_scale: float
    w: float
    h: float
    lag: float
    live_count: float
    h_z: float
    z_z: float
    h_y: float
    y_z: float


class SparseEngine(Engine):
    """Makes one prediction, in float64 whatever the input."""

    def __init__(self, plan: Plan, settings: Settings, vectors: Mapping[str, Floats]) -> None:
        super().__init__(plan, settings, vectors)
        self._table = aligned_zeros((self.feature_count, _width(plan)), np.float64)
        for name, values in vectors.items():
            if values.any():
                self._table[:, plan.vectors.index(name)] = values
        live = np.union1d(*(np.flatnonzero(vectors.get(name, 0)) for name in ("trace", "plain_trace")))
        self._live = np.empty(self.feature_count + 1 if plan.traced else 0, np.uint32)
        self._live[: len(live)] = live
        _, h, z, _, y = self._table[live][:, plan.columns].T
        self._table[live, plan.columns[2]] = np.where(z, z, _ALMOST_ZERO)
        # The scale of h comes last.
        self._held = np.array([1, 1, 1, 0, 0, 0, len(live), h @ z, z @ z, h @ y, y @ z, 1], np.float64)

    def learn(self, data: Transitions, rows: tuple[Any, ...]) -> bool:
        pair = [csr_arrays(as_sparse(x)) for x in (data.features, data.next_features)]
        learn = _kernel(self.plan, *(tuple(array.dtype for array in arrays) for arrays in pair))
        return learn(self._table, self._live, self._held, self.tally[0], self.settings, rows, *pair)

    def vector(self, name: str, features: Integers | slice = slice(None)) -> Floats:
        pending, stored = Pending(*self._held[:-1]), self._table[features, self.plan.vectors.index(name)]
        if lazy := {"weights": pending.w, "secondary": pending.h, "lag": pending.lag}.get(name):
            stored = stored + lazy * self._table[features, self.plan.columns[2]]
        scales = {"trace": pending.scale, "plain_trace": pending.y_scale, "secondary": float(self._held[-1])}
        return np.asarray(stored * scales.get(name, 1.0))


def _width(plan: Plan) -> int:
    """A power of two, so that no row straddles cache lines. The last column is scratch space if needed."""
    return 1 << (len(plan.vectors) + plan.needs_norms - 1).bit_length()


@functools.cache
def _kernel(plan: Plan, *matrix_dtypes: tuple[Any, ...]) -> Callable[..., bool]:
    advance = scalar_step(plan)
    secondary, traced, averaged, hybrid = plan.rule.secondary, plan.traced, plan.averaged, plan.hybrid
    w_at, h_at, u_at, lag_at, y_at = plan.columns
    width, needs_norms = _width(plan), plan.needs_norms
    keeps_z_z = secondary or "z_z" in plan.rule.reads

    @inlined
    def by_column(table: Any, w: float, h: float, lag: float) -> Any:
        pack = with_lane(zeros(table, width), w, w_at)
        pack = with_lane(pack, h, h_at) if secondary else pack
        return with_lane(pack, lag, lag_at) if averaged else pack

    @inlined
    def measure(
        table: Any, pending: Pending, h_scale: float, x: Any, next_x: Any, discount: float
    ) -> tuple[Dots, float]:
        """The dot products, and y·x."""
        zero = zeros(table, width)
        now, then = gather(table, zero, x), gather(table, zero, next_x)
        if traced:
            lazy = by_column(table, pending.w, pending.h, 0.0)
            now, then = now + lane(now, u_at) * lazy, then + lane(then, u_at) * lazy
        with_w = (lane(now, w_at), discount * lane(then, w_at) - lane(now, w_at))
        with_h = (h_scale * lane(now, h_at) if secondary else 0.0, pending.h_z, pending.h_y)
        with_z = (pending.scale * lane(now, u_at) if traced else 0.0, pending.z_z)
        norms = own_products(table, zero, width - 1, x, next_x, discount) if needs_norms else (0.0, 0.0, 0.0)
        return Dots(*with_w, *with_h, *with_z, *norms), pending.y_scale * lane(now, y_at)

    @inlined
    def fold(
        table: Any, live: Any, pending: Pending, scale: float, y_scale: float, newest: float, gain: float
    ) -> Pending:
        """Entries that are negligible beside the newest stop being live."""
        lazy, kept = by_column(table, pending.w, pending.h, pending.lag), 0
        for index in live[: int(pending.live_count)]:
            row = load(table, (index, 0), lazy)
            z, y = scale * lane(row, u_at), y_scale * lane(row, y_at) if hybrid else 0.0
            stays = not (abs(z) <= _NEGLIGIBLE * newest * gain and abs(y) <= _NEGLIGIBLE * newest)
            row = with_lane(row + lane(row, u_at) * lazy, ((z or _ALMOST_ZERO) if hybrid else z) * stays, u_at)
            store(table, (index, 0), with_lane(row, y * stays, y_at) if hybrid else row)
            live[kept] = index
            kept += stays
        return Pending(1.0, 1.0, 1.0, 0.0, 0.0, 0.0, float(kept), *pending[7:])

    @inlined
    def move_traces(table: Any, live: Any, pending: Pending, change: Change, x: Any) -> Pending:
        start, stop, columns, values = x
        scale, y_scale = pending.scale * change.z_decay, pending.y_scale * change.y_decay if hybrid else 1.0
        if not _SMALLEST_SCALE * pending.peak_scale <= abs(scale) <= _LARGEST_SCALE or y_scale < _SMALLEST_SCALE:
            newest = abs(values[start]) if stop > start else 0.0
            pending, scale, y_scale = fold(table, live, pending, scale, y_scale, newest, abs(change.z_gain)), 1.0, 1.0
        added = change.z_gain / scale * with_lane(by_column(table, -pending.w, -pending.h, -pending.lag), 1.0, u_at)
        added, live_count = with_lane(added, 1 / y_scale, y_at) if hybrid else added, int(pending.live_count)
        for k in range(start, stop):
            row = load(table, (columns[k], 0), added)
            live[live_count] = columns[k]
            live_count += lane(row, u_at) == 0
            row = row + values[k] * added
            store(table, (columns[k], 0), with_lane(row, lane(row, u_at) or _ALMOST_ZERO, u_at))
        return Pending(
            scale, max(pending.peak_scale, abs(scale)), y_scale, *pending[3:6], float(live_count), *pending[7:]
        )

    @inlined
    def move_along_trace(
        table: Any, pending: Pending, h_scale: float, dot: Dots, y_x: float, change: Change, x: Any, next_x: Any
    ) -> Pending:
        along = change.w.z * pending.scale
        lazy = (pending.w + along, pending.h + change.h.z * pending.scale / h_scale, pending.lag + change.age * along)
        if not keeps_z_z:
            return Pending(*pending[:3], *lazy, *pending[6:])
        zero, (decay, gain, y_decay), h = zeros(table, width), change[:3], change.h
        now, then = gather(table, zero, x), gather(table, zero, next_x)
        z_x, kept = pending.scale * lane(now, u_at), 1 - change.h_shrink
        z_z = decay * (decay * dot.z_z + gain * dot.z_x) + gain * z_x
        h_z = kept * (decay * dot.h_z + gain * dot.h_x) + h.z * z_z + h.x * z_x
        h_z = plus(h_z, h.next_x, pending.scale * lane(then, u_at))
        y_z = y_decay * (decay * pending.y_z + gain * y_x) + z_x
        h_y = (
            kept * (y_decay * dot.h_y + dot.h_x) + h.z * y_z + pending.y_scale * lane(h.x * now + h.next_x * then, y_at)
        )
        with_y = (h_y, y_z) if hybrid else (0.0, 0.0)
        return Pending(*pending[:3], *lazy, pending.live_count, h_z, z_z, *with_y)

    @inlined
    def shrink(table: Any, pending: Pending, h_scale: float) -> tuple[Pending, float]:
        """Only when the scale is about to leave the range of floats does this touch every feature."""
        if _SMALLEST_H_SCALE < abs(h_scale) < 1 / _SMALLEST_H_SCALE:
            return pending, h_scale
        for index in range(len(table)):
            table[index, h_at] *= h_scale
        return Pending(*pending[:4], pending.h * h_scale, *pending[5:]), 1.0

    @inlined
    def add(table: Any, to_w: float, to_h: float, per_h: float, age: float, x: Any) -> None:
        if not (is_absent(to_w) and is_absent(to_h)):
            scatter(table, by_column(table, to_w, 0.0 if is_absent(to_h) else to_h * per_h, age * to_w), x)

    def learn(
        table: Any, live: Any, held: Any, saved: Any, settings: Settings, rows: Any, features: Any, next_features: Any
    ) -> bool:
        assert table.shape[1] == width  # Lets the compiler index rows with a shift.
        last, far = len(rows[0]) - 1, table.size > _CACHED_ENTRIES
        tally, h_scale = read_tally(saved), held[11]
        pending = Pending(
            held[0], held[1], held[2], held[3], held[4], held[5], held[6], held[7], held[8], held[9], held[10]
        )
        # The last row is measured once more, to see what its own update did.
        for visit in range(last + 2):
            t = np.uint64(min(visit, last))
            row, x, next_x = read_row(rows, t), entries(features, t), entries(next_features, t)
            if far and visit + _ROWS_AHEAD <= last:
                prefetch_row(table, features, next_features, t + np.uint64(_ROWS_AHEAD))
            dot, y_x = measure(table, pending, h_scale, x, next_x, continuation(row))
            if visit > last or not is_sound(dot, tally):
                break
            change, tally = advance(row, dot, tally, settings)
            if not is_absent(change.h_shrink):
                pending, h_scale = shrink(table, pending, h_scale * (1 - change.h_shrink))
            if traced:
                pending = move_traces(table, live, pending, change, x)
                pending = move_along_trace(table, pending, h_scale, dot, y_x, change, x, next_x)
            add(table, change.w.x, change.h.x, 1 / h_scale, change.age, x)
            add(table, change.w.next_x, change.h.next_x, 1 / h_scale, change.age, next_x)
        write_fields(held, (*pending[:], h_scale))
        write_fields(saved, tally)
        return is_sound(dot, tally)

    matrices = [numba.types.Tuple([read_only(dtype, 1, "C") for dtype in dtypes]) for dtypes in matrix_dtypes]
    state = (numba.float64[:, ::1], numba.uint32[::1], numba.float64[::1], numba.float64[::1])
    return variant(learn, (*state, SETTINGS_TYPE, ROWS_TYPE, *matrices), plan.identity)
