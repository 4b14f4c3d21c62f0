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
from numpy.typing import DTypeLike

from tdlab.arrays import Floats, Integers, as_sparse
from tdlab.compiling import inlined, read_only, variant
from tdlab.engines.base import Engine
from tdlab.engines.csr import (
    CsrArrays,
    CsrRow,
    csr_arrays,
    entries,
    gather,
    is_one_hot,
    own_products,
    prefetch_row,
    scatter,
)
from tdlab.engines.plan import (
    ROWS_TYPE,
    SETTINGS_TYPE,
    Change,
    EngineSettings,
    Plan,
    Row,
    RowArrays,
    read_row,
    read_scalar_state,
    write_fields,
)
from tdlab.engines.scalars import continuation, is_sound, plus, scalar_step
from tdlab.engines.simd import aligned_zeros, is_absent, lane, load, prefetch, store, with_lane, zeros
from tdlab.rules import Dots
from tdlab.transitions import Transitions

# A scale of 1e-5 costs five of a float's sixteen digits. The other two keep products within range.
_SMALLEST_SCALE, _LARGEST_SCALE, _SMALLEST_H_SCALE = 1e-5, 1e50, 1e-100
_NEGLIGIBLE = 1e-13  # Below the rounding that the smallest scale brings.
_CACHED_ENTRIES = 1 << 16  # Half of a 1 MB second-level cache. A larger table is prefetched.
# Timed on a Zen 5 with 32 active of 2^20 features: with a trace 2 rows were slower, and 96 entries no quicker.
_ROWS_AHEAD, _TRACED_ROWS_AHEAD, _FOLDS_AHEAD = 2, 5, np.uint64(32)
# A feature is live if its entry of u isn't zero, so one that would be is left with this instead.
_ALMOST_ZERO = 1e-150
_AS_FLOAT = np.array([0.0, 1.0])  # Without AVX-512, a product with a flag compiles to a branch.


class Pending(NamedTuple):
    """c: the multiples of u that have yet to be added to these columns."""

    w: float
    h: float
    lag: float


class Scales(NamedTuple):
    """What the table's columns for z, y and h are to be multiplied by."""

    z: float = 1.0
    y: float = 1.0
    h: float = 1.0
    peak: float = 1.0
    """The largest scale of z since the last fold."""


class Products(NamedTuple):
    """Dot products of whole vectors, kept by recurrence."""

    h_z: float
    z_z: float
    h_y: float
    y_z: float


class PerColumn(NamedTuple):
    """A number for each of the table's columns, whether or not the plan keeps it."""

    w: float
    h: float
    u: float
    lag: float
    y: float


class SparseEngine(Engine):
    """Makes one prediction, in float64 whatever the input."""

    def __init__(self, plan: Plan, settings: EngineSettings, vectors: Mapping[str, Floats]) -> None:
        super().__init__(plan, settings, vectors)
        self.columns = plan.columns
        self._table = aligned_zeros((self.feature_count, _width(plan)), np.float64)
        for name, values in vectors.items():
            if values.any():
                self._table[:, plan.vectors.index(name)] = values
        live = np.union1d(*(np.flatnonzero(vectors.get(name, 0)) for name in ("trace", "plain_trace")))
        self._live = np.empty(self.feature_count + 1 if plan.traced else 0, np.uint32)
        self._live[: len(live)] = live
        _, h, z, _, y = self._table[live][:, plan.columns].T
        self._table[live, plan.columns[2]] = np.where(z, z, _ALMOST_ZERO)
        self._live_count = np.array([len(live)], np.uint64)
        self._carried = np.array([*Pending(0.0, 0.0, 0.0), *Scales(), *Products(h @ z, z @ z, h @ y, y @ z)])

    @property
    def arrays(self) -> tuple[Floats, Integers, Integers, Floats, Floats]:
        """All that a step changes. Each argument adds to the cost of a call, so the scalars share two arrays."""
        return self._table, self._live, self._live_count, self._carried, self.scalar_state[0]

    @property
    def _pending(self) -> Floats:
        return split_scalars(self._carried, self.scalar_state)[0]

    @property
    def _scales(self) -> Floats:
        return split_scalars(self._carried, self.scalar_state)[1]

    @property
    def _products(self) -> Floats:
        return split_scalars(self._carried, self.scalar_state)[2]

    def learn(self, data: Transitions, rows: RowArrays) -> bool:
        pair = [csr_arrays(as_sparse(x)) for x in (data.features, data.next_features)]
        learn = _kernel(self.plan, *(tuple(array.dtype for array in arrays) for arrays in pair))
        carried = (self._pending, self._scales, self._products, self.scalar_state[0])
        return learn(self._table, self._live, self._live_count, carried, self.settings, rows, *pair)

    def vector(self, name: str, features: Integers | slice = slice(None)) -> Floats:
        column, scales = self.plan.vectors.index(name), Scales(*self._scales)
        if pending := dict(zip(("weights", "secondary", "lag"), self._pending, strict=True)).get(name):
            values = pending * self._table[features, self.plan.columns[2]]
            values += self._table[features, column]
        else:
            values = np.array(self._table[features, column])
        if (scale := {"trace": scales.z, "plain_trace": scales.y, "secondary": scales.h}.get(name, 1)) != 1:
            values *= scale
        return np.asarray(values)


def _width(plan: Plan) -> int:
    """A power of two, so that no row straddles cache lines. The last column is scratch space if needed."""
    return 1 << (len(plan.vectors) + plan.needs_norms - 1).bit_length()


@inlined
def split_scalars(carried: Floats, scalar_state: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The fields of `Pending`, `Scales`, `Products` and `ScalarState`."""
    return carried[:3], carried[3:7], carried[7:], scalar_state


@inlined
def _four(saved: Floats) -> tuple[float, float, float, float]:
    return saved[0], saved[1], saved[2], saved[3]


def row_loop(plan: Plan) -> Callable[..., bool]:
    advance = scalar_step(plan)
    secondary, traced, averaged, hybrid = plan.rule.secondary, plan.traced, plan.averaged, plan.hybrid
    w_at, h_at, u_at, lag_at, y_at = plan.columns
    width, needs_norms = _width(plan), plan.needs_norms
    rows_ahead = np.uint64(_TRACED_ROWS_AHEAD if traced else _ROWS_AHEAD)
    keeps_z_z = secondary or "z_z" in plan.rule.reads

    @inlined
    def as_pack(table: Floats, numbers: PerColumn) -> Any:
        pack = with_lane(zeros(table, width), numbers.w, w_at)
        pack = with_lane(pack, numbers.h, h_at) if secondary else pack
        pack = with_lane(pack, numbers.u, u_at) if traced else pack
        pack = with_lane(pack, numbers.lag, lag_at) if averaged else pack
        return with_lane(pack, numbers.y, y_at) if hybrid else pack

    @inlined
    def dots_with(table: Floats, x: CsrRow) -> PerColumn:
        """A one-hot row is read number by number. In a pack, h would wait for the last step's change to w."""
        if is_one_hot(x):
            at, by = x[2][x[0]], x[3][x[0]]
            return PerColumn(
                by * table[at, w_at], by * table[at, h_at], by * table[at, u_at], 0.0, by * table[at, y_at]
            )
        sums = gather(table, zeros(table, width), x)
        return PerColumn(lane(sums, w_at), lane(sums, h_at), lane(sums, u_at), 0.0, lane(sums, y_at))

    @inlined
    def add_one(table: Floats, at: Any, value: float, amounts: PerColumn) -> None:
        if not is_absent(amounts.w):
            table[at, w_at] += value * amounts.w
        if secondary and not is_absent(amounts.h):
            table[at, h_at] += value * amounts.h
        if averaged:
            table[at, lag_at] += value * amounts.lag

    @inlined
    def add(table: Floats, amounts: PerColumn, x: CsrRow) -> None:
        if is_absent(amounts.w) and is_absent(amounts.h):
            return
        if is_one_hot(x):
            add_one(table, x[2][x[0]], x[3][x[0]], amounts)
        else:
            scatter(table, as_pack(table, amounts), x)

    @inlined
    def add_to_trace(table: Floats, live: Integers, live_count: Any, amounts: PerColumn, x: CsrRow) -> Any:
        """As `add`, for the traces too. Whether a feature is live is too hard to predict for a branch."""
        (start, stop, columns, values), added = x, as_pack(table, amounts)
        for k in range(start, stop):
            at = columns[k]
            old = table[at, u_at]
            live[live_count] = at
            live_count += np.uint64(old == 0)
            if is_one_hot(x) and not hybrid:
                add_one(table, at, values[k], amounts)
                table[at, u_at] = old + values[k] * amounts.u
            else:
                store(table, (at, 0), load(table, (at, 0), added) + values[k] * added)
            if table[at, u_at] == 0:
                table[at, u_at] = _ALMOST_ZERO
        return live_count

    @inlined
    def fold(
        table: Floats, live: Integers, live_count: Any, c: Pending, scales: Scales, newest: float, gain: float
    ) -> Any:
        """Apply c and the traces' scales. Entries that are negligible beside the newest stop being live."""
        pending, kept = as_pack(table, PerColumn(c.w, c.h, 0.0, c.lag, 0.0)), np.uint64(0)
        far = table.size > _CACHED_ENTRIES
        for k in range(live_count):
            if far and k + _FOLDS_AHEAD < live_count:
                prefetch(table, (live[k + _FOLDS_AHEAD], 0))
            at = live[k]
            u = table[at, u_at]
            z, y = scales.z * u, scales.y * table[at, y_at] if hybrid else 0.0
            stays = not (abs(z) <= _NEGLIGIBLE * newest * gain and (not hybrid or abs(y) <= _NEGLIGIBLE * newest))
            row = load(table, (at, 0), pending) + u * pending
            row = with_lane(row, ((z or _ALMOST_ZERO) if hybrid else z) * _AS_FLOAT[np.uint64(stays)], u_at)
            store(table, (at, 0), with_lane(row, y * _AS_FLOAT[np.uint64(stays)], y_at) if hybrid else row)
            live[kept] = at
            kept += np.uint64(stays)
        return kept

    @inlined
    def measure(
        table: Floats, c: Pending, scales: Scales, products: Products, x: CsrRow, next_x: CsrRow, row: Row
    ) -> Any:
        """The rule's dot products, and y·x."""
        now, then, discount = dots_with(table, x), dots_with(table, next_x), continuation(row)
        w_x, w_next, h_x = now.w, then.w, now.h
        if traced:
            w_x, w_next, h_x = w_x + c.w * now.u, w_next + c.w * then.u, h_x + c.h * now.u
        with_h = (scales.h * h_x if secondary else 0.0, products.h_z, products.h_y)
        with_z = (scales.z * now.u if traced else 0.0, products.z_z)
        zero = zeros(table, width)
        norms = own_products(table, zero, width - 1, x, next_x, discount) if needs_norms else (0.0, 0.0, 0.0)
        return Dots(w_x, discount * w_next - w_x, *with_h, *with_z, *norms), scales.y * now.y

    @inlined
    def products_after(
        table: Floats, scales: Scales, old: Products, dot: Dots, y_x: float, change: Change, x: CsrRow, next_x: CsrRow
    ) -> Products:
        """x must be in the traces already."""
        (decay, gain, y_decay), h, kept = change[:3], change.h, 1 - change.h_shrink
        now = dots_with(table, x)
        then = now if is_absent(h.next_x) else dots_with(table, next_x)
        z_x = scales.z * now.u
        z_z = decay * (decay * dot.z_z + gain * dot.z_x) + gain * z_x
        h_z = kept * (decay * dot.h_z + gain * dot.h_x) + h.z * z_z + h.x * z_x
        h_z = plus(h_z, h.next_x, scales.z * then.u)
        if not hybrid:
            return Products(h_z, z_z, 0.0, 0.0)
        y_z = y_decay * (decay * old.y_z + gain * y_x) + z_x
        h_y = kept * (y_decay * dot.h_y + dot.h_x) + h.z * y_z + scales.y * (h.x * now.y + h.next_x * then.y)
        return Products(h_z, z_z, h_y, y_z)

    @inlined
    def shrink(table: Floats, c: Pending, scales: Scales, share: float) -> tuple[Pending, Scales]:
        """Only when the scale of h is about to leave the range of floats does this touch every feature."""
        scale = scales.h * (1 - share)
        if not _SMALLEST_H_SCALE < abs(scale) < 1 / _SMALLEST_H_SCALE:
            for index in range(len(table)):
                table[index, h_at] *= scale
            c, scale = Pending(c.w, c.h * scale, c.lag), 1.0
        return c, Scales(scales.z, scales.y, scale, scales.peak)

    @inlined
    def stored(to_w: float, to_h: float, scales: Scales, change: Change) -> PerColumn:
        """A move of w and h, as the table holds it."""
        is_unscaled = is_absent(to_h) or is_absent(change.h_shrink)
        return PerColumn(to_w, to_h if is_unscaled else to_h / scales.h, 0.0, change.age * to_w, 0.0)

    def learn(
        table: Floats,
        live: Integers,
        counter: Integers,
        saved: Any,
        settings: EngineSettings,
        rows: Any,
        features: CsrArrays,
        successors: CsrArrays,
    ) -> bool:
        assert table.shape[1] == width  # Lets the compiler index rows with a shift.
        count, far = np.uint64(len(rows[0])), table.size > _CACHED_ENTRIES
        t: Any = np.uint64(0)
        c, live_count, scalar_state = (
            Pending(saved[0][0], saved[0][1], saved[0][2]),
            counter[0],
            read_scalar_state(saved[3]),
        )
        scales, products = Scales(*_four(saved[1])), Products(*_four(saved[2]))
        for t in range(count):
            row, x, next_x = read_row(rows, t), entries(features, t), entries(successors, t)
            if far and t + rows_ahead < count:
                prefetch_row(table, features, successors, t + rows_ahead)
            dot, y_x = measure(table, c, scales, products, x, next_x, row)
            if not is_sound(dot, scalar_state):
                break
            change, scalar_state = advance(row, dot, scalar_state, settings)
            if not is_absent(change.h_shrink):
                c, scales = shrink(table, c, scales, change.h_shrink)
            to_x = stored(change.w.x, change.h.x, scales, change)
            if traced:
                z, y = scales.z * change.z_decay, scales.y * change.y_decay if hybrid else 1.0
                scales = Scales(z, y, scales.h, max(scales.peak, abs(z)))
                if not _SMALLEST_SCALE * scales.peak <= abs(z) <= _LARGEST_SCALE or y < _SMALLEST_SCALE:
                    newest = abs(x[3][x[0]]) if x[1] > x[0] else 0.0
                    live_count = fold(table, live, live_count, c, scales, newest, abs(change.z_gain))
                    c, scales = Pending(0.0, 0.0, 0.0), Scales(1.0, 1.0, scales.h, 1.0)
                to_u = change.z_gain / scales.z
                to_x = PerColumn(to_x.w - c.w * to_u, to_x.h - c.h * to_u, to_u, to_x.lag - c.lag * to_u, 1 / scales.y)
                live_count = add_to_trace(table, live, live_count, to_x, x)
                to_z = stored(change.w.z * scales.z, change.h.z * scales.z, scales, change)
                c = Pending(c.w + to_z.w, c.h + to_z.h if secondary else 0.0, c.lag + to_z.lag if averaged else 0.0)
                if keeps_z_z:
                    products = products_after(table, scales, products, dot, y_x, change, x, next_x)
            else:
                add(table, to_x, x)
            add(table, stored(change.w.next_x, change.h.next_x, scales, change), next_x)
        write_fields(saved[0], c)
        write_fields(saved[1], scales)
        write_fields(saved[2], products)
        write_fields(saved[3], scalar_state)
        counter[0] = live_count
        # The last row is measured once more, to see what its own update did.
        x, next_x = entries(features, t), entries(successors, t)
        return is_sound(measure(table, c, scales, products, x, next_x, read_row(rows, t))[0], scalar_state)

    return learn


@functools.cache
def _kernel(plan: Plan, *matrix_dtypes: tuple[DTypeLike, ...]) -> Callable[..., bool]:
    matrices = [numba.types.Tuple([read_only(dtype, 1, "C") for dtype in dtypes]) for dtypes in matrix_dtypes]
    state = (numba.float64[:, ::1], numba.uint32[::1], numba.uint64[::1], numba.types.UniTuple(numba.float64[::1], 4))
    return variant(row_loop(plan), (*state, SETTINGS_TYPE, ROWS_TYPE, *matrices), plan.identity)
