"""The dense engine: one learner, vectorised over features.

One pass over the features makes a step's update and takes the next step's dot products. The vectors are
interleaved a pack at a time, so that they are one stream through the cache.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numba
import numpy as np

from tdlab.arrays import Floats, Integers, as_dense
from tdlab.compiling import inlined, read_only, variant
from tdlab.engines import scalars
from tdlab.engines.base import Engine
from tdlab.engines.scalars import Plan, Settings, is_sound, plus
from tdlab.engines.simd import PACK_BYTES, aligned_zeros, load, load_first, prefetch, store, total, zeros
from tdlab.rules import Dots, Move
from tdlab.transitions import Transitions

_PREFETCH_BYTES = 2048


class DenseEngine(Engine):
    """Works in the dtype of the starting weights."""

    def __init__(self, plan: Plan, settings: Settings, vectors: Mapping[str, Floats]) -> None:
        super().__init__(plan, settings, vectors)
        dtype = vectors["weights"].dtype
        lanes = PACK_BYTES // dtype.itemsize
        self._table = aligned_zeros((-(-self.feature_count // lanes), len(plan.vectors), lanes), dtype)
        for name, values in vectors.items():
            self._table[:, plan.vectors.index(name)].flat[: self.feature_count] = values

    def learn(self, data: Transitions, rows: tuple[Any, ...]) -> bool:
        dtype = self._table.dtype
        pair = (np.ascontiguousarray(as_dense(x), dtype) for x in (data.features, data.next_features))
        return _kernel(self.plan, dtype)(self._table, self.tally, self.settings, rows, *pair)

    def vector(self, name: str, features: Integers | slice = slice(None)) -> Floats:
        return self._table[:, self.plan.vectors.index(name)].flatten()[: self.feature_count][features]


@inlined
def _moved(vector: Any, move: Move, z: Any, x: Any, next_x: Any) -> Any:
    return plus(plus(plus(vector, move.next_x, next_x), move.x, x), move.z, z)


@inlined
def _accumulate(sums: Dots, w: Any, h: Any, z: Any, x: Any, next_x: Any, discount: float) -> Dots:
    return Dots(
        w_x=sums.w_x + w * x,
        w_change=sums.w_change + w * (discount * next_x - x),
        h_x=sums.h_x + h * x,
        h_z=sums.h_z + h * z,
        z_x=sums.z_x + z * x,
        x_x=sums.x_x + x * x,
        next_next=sums.next_next + next_x * next_x,
    )


@functools.cache
def _kernel(plan: Plan, dtype: np.dtype[Any]) -> Callable[..., bool]:
    advance = scalars.scalar_step(plan)
    secondary, traced, averaged = plan.rule.secondary, plan.traced, plan.averaged
    w_at, h_at, z_at, lag_at = plan.columns
    lanes = PACK_BYTES // dtype.itemsize
    ahead = _PREFETCH_BYTES // dtype.itemsize

    @inlined
    def sweep_pack(sums: Dots, pack: int, count: int, arrays: Any, change: Any, t: int, discount: float) -> Dots:
        table, features, next_features = arrays
        start, zero = pack * lanes, zeros(table, lanes)
        w = load(table, (pack, w_at, 0), zero)
        h = load(table, (pack, h_at, 0), zero)
        z = load(table, (pack, z_at, 0), zero)
        if change is not None:
            row, trace, update, age = change
            x, next_x = (
                load_first(features, (row, start), zero, count),
                load_first(next_features, (row, start), zero, count),
            )
            if traced:
                z = trace.gain * x + trace.decay * z
                store(table, (pack, z_at, 0), z)
            if averaged:
                lag = load(table, (pack, lag_at, 0), zero)
                store(table, (pack, lag_at, 0), lag + age * _moved(zero, update.w, z, x, next_x))
            if secondary:
                h = _moved(h, update.h, z, x, next_x)
                store(table, (pack, h_at, 0), h)
            w = _moved(w, update.w, z, x, next_x)
            store(table, (pack, w_at, 0), w)
        prefetch(features, (t, start + ahead))
        prefetch(next_features, (t, start + ahead))
        x, next_x = (
            load_first(features, (t, start), zero, count),
            load_first(next_features, (t, start), zero, count),
        )
        return _accumulate(sums, w, h, z, x, next_x, discount)

    @inlined
    def sweep(arrays: Any, rows: Any, change: Any, t: int) -> Dots:
        """Apply a change, if there is one, and take row t's dot products."""
        zero, discount = zeros(arrays[0], lanes), scalars.continuation(scalars.read_row(rows, t))
        sums = Dots(zero, zero, zero, zero, zero, zero, zero)
        feature_count = arrays[1].shape[1]
        whole = feature_count // lanes
        for pack in range(whole):
            sums = sweep_pack(sums, pack, lanes, arrays, change, t, discount)
        if feature_count > whole * lanes:
            sums = sweep_pack(sums, whole, feature_count - whole * lanes, arrays, change, t, discount)
        h_x, h_z = (total(sums.h_x), total(sums.h_z)) if secondary else (0.0, 0.0)
        z_x, x_x, next_next = total(sums.z_x) if traced else 0.0, total(sums.x_x), total(sums.next_next)
        return Dots(total(sums.w_x), total(sums.w_change), h_x, h_z, z_x, x_x, next_next)

    def learn(table: Any, saved: Any, settings: Settings, rows: Any, features: Any, next_features: Any) -> bool:
        arrays, last = (table, features, next_features), len(features) - 1
        tally = scalars.read_tally(saved)
        dot = sweep(arrays, rows, None, 0)
        for t in range(last + 1):
            if not is_sound(dot, tally):
                break
            trace, update, tally = advance(scalars.read_row(rows, t), dot, tally, settings)
            dot = sweep(arrays, rows, (t, trace, update, tally.steps - 1), min(t + 1, last))
        scalars.write_fields(saved, tally)
        return is_sound(dot, tally)

    table, matrix = numba.from_dtype(dtype)[:, :, ::1], read_only(dtype, 2, "C")
    signature = (table, numba.float64[::1], scalars.SETTINGS_TYPE, scalars.ROWS_TYPE, matrix, matrix)
    return variant(learn, signature, plan.identity)
