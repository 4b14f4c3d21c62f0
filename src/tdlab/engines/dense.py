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
from tdlab.engines.base import Engine
from tdlab.engines.plan import ROWS_TYPE, SETTINGS_TYPE, Plan, Settings, read_row, read_tally, write_fields
from tdlab.engines.scalars import continuation, is_sound, plus, scalar_step
from tdlab.engines.simd import PACK_BYTES, aligned_zeros, load_first, prefetch, total, zeros
from tdlab.engines.vectors import accumulate, pack_steps
from tdlab.rules import Dots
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
def _pair(arrays: Any, at: tuple[int, int], zero: Any, count: int) -> Any:
    return load_first(arrays[0], at, zero, count), load_first(arrays[1], at, zero, count)


@functools.cache
def _kernel(plan: Plan, dtype: np.dtype[Any]) -> Callable[..., bool]:
    advance, (read, apply) = scalar_step(plan), pack_steps(plan, plus)
    secondary, traced = plan.rule.secondary, plan.traced
    lanes, ahead = PACK_BYTES // dtype.itemsize, _PREFETCH_BYTES // dtype.itemsize

    @inlined
    def sweep_pack(
        sums: Dots, table: Any, pack: int, count: int, arrays: Any, done: Any, t: int, discount: float
    ) -> Dots:
        start, zero = pack * lanes, zeros(table, lanes)
        if done is None:
            vectors = read(table, pack, zero)
        else:
            vectors = apply(table, pack, zero, done[1], *_pair(arrays, (done[0], start), zero, count))
        prefetch(arrays[0], (t, start + ahead))
        prefetch(arrays[1], (t, start + ahead))
        return accumulate(sums, vectors, *_pair(arrays, (t, start), zero, count), discount)

    @inlined
    def sweep(table: Any, arrays: Any, rows: Any, done: Any, t: int) -> Dots:
        """Apply a row's change, if `done` has one, and take row t's dot products."""
        zero, discount = zeros(table, lanes), continuation(read_row(rows, t))
        sums = Dots(zero, zero, zero, zero, zero, zero, zero, zero, zero)
        whole, rest = divmod(arrays[0].shape[1], lanes)
        for pack in range(whole):
            sums = sweep_pack(sums, table, pack, lanes, arrays, done, t, discount)
        if rest:
            sums = sweep_pack(sums, table, whole, rest, arrays, done, t, discount)
        with_h = (total(sums.h_x), total(sums.h_z), total(sums.h_y)) if secondary else (0.0, 0.0, 0.0)
        with_z = (total(sums.z_x), total(sums.z_z)) if traced else (0.0, 0.0)
        return Dots(total(sums.w_x), total(sums.w_change), *with_h, *with_z, total(sums.x_x), total(sums.change_change))

    def learn(table: Any, saved: Any, settings: Settings, rows: Any, features: Any, next_features: Any) -> bool:
        arrays, last = (features, next_features), len(features) - 1
        tally = read_tally(saved)
        dot = sweep(table, arrays, rows, None, 0)
        for t in range(last + 1):
            if not is_sound(dot, tally):
                break
            change, tally = advance(read_row(rows, t), dot, tally, settings)
            dot = sweep(table, arrays, rows, (t, change), min(t + 1, last))
        write_fields(saved, tally)
        return is_sound(dot, tally)

    table, matrix = numba.from_dtype(dtype)[:, :, ::1], read_only(dtype, 2, "C")
    return variant(learn, (table, numba.float64[::1], SETTINGS_TYPE, ROWS_TYPE, matrix, matrix), plan.identity)
