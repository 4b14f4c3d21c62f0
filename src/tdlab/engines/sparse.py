"""The sparse engine: a step costs in proportion to its active features, with traces too, and is exact.

The trace is kept as z = s·u, and each vector that moves along it as v = ṽ + c·u, with scalars s and c. To
decay the trace multiplies s, and v += k·z adds k·s to c. Adding to one entry of u takes c times as much from
that entry of ṽ. Before s gets small enough to cost precision, s and c are folded into the live entries.

A feature's entries share a row of one float64 table, so that it costs one cache miss. Indices may be in any
order, and may repeat.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numba
import numpy as np

from tdlab.arrays import Floats, Integers, Sparse, as_sparse
from tdlab.compiling import inlined, read_only, variant
from tdlab.engines import scalars
from tdlab.engines.base import Engine
from tdlab.engines.scalars import Plan, Settings, is_sound, plus
from tdlab.engines.simd import aligned_zeros, is_absent, lane, load, prefetch, store, with_lane, zeros
from tdlab.rules import Dots
from tdlab.transitions import Transitions

_SMALLEST_SCALE, _LARGEST_SCALE = 1e-5, 1e50
_NEGLIGIBLE = 1e-13
_CACHED_ENTRIES = 1 << 16
# An entry of u is live if it isn't zero, so one that cancels exactly is left with this instead.
_ALMOST_ZERO = 1e-150


class Pending(NamedTuple):
    """What has not yet been folded into the table."""

    scale: float
    peak_scale: float
    w: float
    h: float
    lag: float
    live_count: float
    h_z: float
    z_z: float


class SparseEngine(Engine):
    """Works in float64, whatever the input."""

    def __init__(self, plan: Plan, settings: Settings, vectors: Mapping[str, Floats]) -> None:
        super().__init__(plan, settings, vectors)
        self._table = aligned_zeros((self.feature_count, _width(plan)), np.float64)
        for name, values in vectors.items():
            if values.any():
                self._table[:, plan.vectors.index(name)] = values
        trace = vectors.get("trace", np.zeros(0))
        live = np.flatnonzero(trace)
        self._live = np.empty(self.feature_count + 1 if plan.traced else 0, np.uint32)
        self._live[: len(live)] = live
        h_z = trace[live] @ self._table[live, plan.columns[1]]
        self._pending = np.array(Pending(1, 1, 0, 0, 0, len(live), float(h_z), float(trace[live] @ trace[live])))

    def learn(self, data: Transitions, rows: tuple[Any, ...]) -> bool:
        pair = [_csr_arrays(as_sparse(x)) for x in (data.features, data.next_features)]
        learn = _kernel(self.plan, *(tuple(array.dtype for array in arrays) for arrays in pair))
        return learn(self._table, self._live, self._pending, self.tally, self.settings, rows, *pair)

    def vector(self, name: str, features: Integers | slice = slice(None)) -> Floats:
        stored = self._table[features, self.plan.vectors.index(name)]
        if not self.plan.traced:
            return stored.copy()
        pending, u = Pending(*self._pending), self._table[features, self.plan.columns[2]]
        if name == "trace":
            return pending.scale * u
        return stored + {"weights": pending.w, "secondary": pending.h, "lag": pending.lag}[name] * u


def _width(plan: Plan) -> int:
    """A power of two, so that no row straddles cache lines. The last column is scratch space if needed."""
    return 1 << (len(plan.vectors) + plan.automatic - 1).bit_length()


def _csr_arrays(matrix: Sparse) -> tuple[Any, ...]:
    # Unsigned indices spare each access a test for a negative one.
    starts, columns = (array.view(f"u{array.itemsize}") for array in (matrix.indptr, matrix.indices))
    return tuple(map(np.ascontiguousarray, (starts, columns, matrix.data)))


@inlined
def _entries(matrix: Any, t: Any) -> Any:
    """Row t of a CSR matrix: where its entries start and stop, and the arrays that hold them."""
    starts, columns, values = matrix
    return np.uint64(starts[t]), np.uint64(starts[t + np.uint64(1)]), columns, values


@inlined
def _gather(table: Any, zero: Any, x: Any) -> Any:
    """The dot product of x with each column of the table."""
    start, stop, columns, values = x
    products = zero
    for k in range(start, stop):
        products = products + values[k] * load(table, (columns[k], 0), zero)
    return products


@inlined
def _scatter(table: Any, coefficients: Any, x: Any) -> None:
    """Add a multiple of x to each column of the table."""
    start, stop, columns, values = x
    for k in range(start, stop):
        at = (columns[k], 0)
        store(table, at, load(table, at, coefficients) + values[k] * coefficients)


@inlined
def _squared_norm(table: Any, zero: Any, scratch: int, x: Any) -> float:
    """x·x, with repeated indices summed first."""
    start, stop, columns, values = x
    if stop - start == 1:
        return float(np.float64(values[start]) ** 2)
    _scatter(table, with_lane(zero, 1.0, scratch), x)
    products = zero
    for k in range(start, stop):
        entries = load(table, (columns[k], 0), zero)
        products = products + entries * entries
        store(table, (columns[k], 0), with_lane(entries, 0.0, scratch))
    return float(lane(products, scratch))


@functools.cache
def _kernel(plan: Plan, *matrix_dtypes: tuple[Any, ...]) -> Callable[..., bool]:
    advance = scalars.scalar_step(plan)
    secondary, traced, averaged, automatic = plan.rule.secondary, plan.traced, plan.averaged, plan.automatic
    w_at, h_at, u_at, lag_at = plan.columns
    width = _width(plan)

    @inlined
    def by_column(table: Any, w: float, h: float, lag: float) -> Any:
        pack = with_lane(zeros(table, width), w, w_at)
        pack = with_lane(pack, h, h_at) if secondary else pack
        return with_lane(pack, lag, lag_at) if averaged else pack

    @inlined
    def measure(table: Any, pending: Pending, x: Any, next_x: Any, discount: float) -> Dots:
        zero = zeros(table, width)
        now, then = _gather(table, zero, x), _gather(table, zero, next_x)
        if traced:
            lazy = by_column(table, pending.w, pending.h, 0.0)
            now, then = now + lane(now, u_at) * lazy, then + lane(then, u_at) * lazy
        return Dots(
            w_x=lane(now, w_at),
            w_change=discount * lane(then, w_at) - lane(now, w_at),
            h_x=lane(now, h_at) if secondary else 0.0,
            h_z=pending.h_z,
            z_x=pending.scale * lane(now, u_at) if traced else 0.0,
            x_x=_squared_norm(table, zero, width - 1, x) if automatic else 0.0,
            next_next=_squared_norm(table, zero, width - 1, next_x) if automatic else 0.0,
        )

    @inlined
    def fold(table: Any, live: Any, pending: Pending, scale: float, negligible: float) -> Pending:
        lazy, kept = by_column(table, pending.w, pending.h, pending.lag), 0
        for index in live[: int(pending.live_count)]:
            entries = load(table, (index, 0), lazy)
            u = lane(entries, u_at)
            stays = not abs(scale * u) <= negligible
            store(table, (index, 0), with_lane(entries + u * lazy, scale * u * stays, u_at))
            live[kept] = index
            kept += stays
        return Pending(1.0, 1.0, 0.0, 0.0, 0.0, float(kept), pending.h_z, pending.z_z)

    @inlined
    def follow_trace(table: Any, live: Any, pending: Pending, dot: Dots, change: Any, x: Any, next_x: Any) -> Pending:
        """Move the trace, and each vector along it."""
        (trace, update, age), (start, stop, columns, values) = change, x
        scale = pending.scale * trace.decay
        if not _SMALLEST_SCALE * pending.peak_scale <= abs(scale) <= _LARGEST_SCALE:
            newest = abs(trace.gain * values[start]) if stop > start else 0.0
            pending, scale = fold(table, live, pending, scale, _NEGLIGIBLE * newest), 1.0

        zero, live_count = zeros(table, width), int(pending.live_count)
        added = trace.gain / scale * with_lane(by_column(table, -pending.w, -pending.h, -pending.lag), 1.0, u_at)
        for k in range(start, stop):
            entries = load(table, (columns[k], 0), zero)
            live[live_count] = columns[k]
            live_count += lane(entries, u_at) == 0
            entries = entries + values[k] * added
            store(table, (columns[k], 0), with_lane(entries, lane(entries, u_at) or _ALMOST_ZERO, u_at))

        h_z, z_z = 0.0, 0.0
        if secondary:
            z_x = scale * lane(_gather(table, zero, x), u_at)
            z_z = trace.decay * (trace.decay * pending.z_z + trace.gain * dot.z_x) + trace.gain * z_x
            h_z = trace.decay * dot.h_z + trace.gain * dot.h_x + update.h.z * z_z + update.h.x * z_x
            h_z = plus(h_z, update.h.next_x, scale * lane(_gather(table, zero, next_x), u_at))
        along_w, along_h = update.w.z * scale, update.h.z * scale
        lazy = (pending.w + along_w, pending.h + along_h, pending.lag + age * along_w)
        return Pending(scale, max(pending.peak_scale, abs(scale)), *lazy, float(live_count), h_z, z_z)

    @inlined
    def add(table: Any, to_w: float, to_h: float, age: float, x: Any) -> None:
        if not (is_absent(to_w) and is_absent(to_h)):
            _scatter(table, by_column(table, to_w, to_h, age * to_w), x)

    def learn(
        table: Any,
        live: Any,
        held: Any,
        saved: Any,
        settings: Settings,
        rows: Any,
        features: Any,
        next_features: Any,
    ) -> bool:
        assert table.shape[1] == width  # Lets the compiler index rows with a shift.
        last, far = len(rows[0]) - 1, table.size > _CACHED_ENTRIES
        tally = scalars.read_tally(saved)
        pending = Pending(held[0], held[1], held[2], held[3], held[4], held[5], held[6], held[7])
        # The last row is measured once more, to see what its own update did.
        for visit in range(last + 2):
            t = np.uint64(min(visit, last))
            row, x, next_x = scalars.read_row(rows, t), _entries(features, t), _entries(next_features, t)
            if far and visit < last:
                start, stop, columns, _ = _entries(next_features, t + np.uint64(1))
                for k in range(start, stop):
                    prefetch(table, (columns[k], 0))
            dot = measure(table, pending, x, next_x, scalars.continuation(row))
            if visit > last or not is_sound(dot, tally):
                break
            trace, update, tally = advance(row, dot, tally, settings)
            age = tally.steps - 1
            if traced:
                pending = follow_trace(table, live, pending, dot, (trace, update, age), x, next_x)
            add(table, update.w.x, update.h.x, age, x)
            add(table, update.w.next_x, update.h.next_x, age, next_x)
        scalars.write_fields(held, pending)
        scalars.write_fields(saved, tally)
        return is_sound(dot, tally)

    matrices = [numba.types.Tuple([read_only(dtype, 1, "C") for dtype in dtypes]) for dtypes in matrix_dtypes]
    state = (numba.float64[:, ::1], numba.uint32[::1], numba.float64[::1], numba.float64[::1])
    return variant(learn, (*state, scalars.SETTINGS_TYPE, scalars.ROWS_TYPE, *matrices), plan.identity)
