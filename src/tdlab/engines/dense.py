"""The dense engine: one learner at a time, vectorised over features.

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
from tdlab.engines import DECLINED
from tdlab.engines.base import Engine
from tdlab.engines.plan import (
    COLUMNS_TYPE,
    SETTINGS_TYPE,
    STEPS,
    EngineSettings,
    Plan,
    RowArrays,
    column_of,
    read_row,
    read_scalar_state,
    write_fields,
)
from tdlab.engines.scalars import continuation, is_sound, plus, scalar_step
from tdlab.engines.simd import aligned_zeros, load_first, prefetch, total, zeros
from tdlab.engines.single import SCALAR_TYPES, are_valid, one_row, outcome
from tdlab.engines.target import TARGET
from tdlab.engines.vectors import accumulate, table_access, vector_step
from tdlab.rules import Dots
from tdlab.transitions import Transitions

# On a Zen 5, 2 KB ahead was a quarter slower than 8 KB, and 16 KB a little quicker. More gained nothing.
_PREFETCH_BYTES = 16384
_CACHED_BYTES = 1 << 18
# Python hears Ctrl-C only between calls of a kernel.
_NUMBERS_PER_CALL = 1 << 27


class DenseEngine(Engine):
    """Works in the dtype of the starting weights, which are (d,), or (d, k) for k predictions."""

    def __init__(self, plan: Plan, settings: EngineSettings, vectors: Mapping[str, Floats]) -> None:
        super().__init__(plan, settings, vectors)
        self.dtype = vectors["weights"].dtype
        self._lay_out({name: values.reshape(-1, len(self.scalar_state)).T for name, values in vectors.items()})

    def __setstate__(self, state: dict[str, object]) -> None:
        """A copy has lost its alignment, and a pickle may come from a processor with other packs."""
        vars(self).update(state)
        self._lay_out({name: self._get(name, slice(None)) for name in self.plan.vectors})

    def learn(self, data: Transitions, rows: RowArrays) -> bool:
        return self._learn_each(np.arange(len(self.scalar_state)), rows, *self._features(data))

    def vector(self, name: str, features: Integers | slice = slice(None)) -> Floats:
        return self._get(name, slice(None)).T.reshape(self.shape)[features]

    def single_step(self, step_size: float, secondary_step_size: float) -> Callable[..., int]:
        """A compiled function of (x, reward, x', discount, ratio, terminated, truncated, interest)."""
        settings = np.array([*self.settings, step_size, secondary_step_size])
        kernel = _step_kernel(self.plan, self.dtype, self._table.shape[-1])
        return functools.partial(kernel, self._table[0], self.scalar_state[0], settings)

    def _lay_out(self, vectors: Mapping[str, Floats]) -> None:
        lanes = TARGET.row_lanes(self.dtype, self.feature_count, len(self.plan.vectors))
        shape = (len(self.scalar_state), -(-self.feature_count // lanes), len(self.plan.vectors), lanes)
        self._table = aligned_zeros(shape, self.dtype)
        for name, values in vectors.items():
            self._put(name, slice(None), values)

    def _features(self, data: Transitions) -> list[Floats]:
        return [np.ascontiguousarray(as_dense(x), self.dtype) for x in (data.features, data.next_features)]

    def _learn_each(self, chosen: Integers, rows: RowArrays, features: Floats, next_features: Floats) -> bool:
        """Several predictions take turns at each run of rows, while it is in the cache."""
        learn, shape = _kernel(self.plan, self.dtype, self._table.shape[-1]), (len(features), len(self.scalar_state))
        columns = tuple(np.broadcast_to(array.reshape(len(array), -1), shape) for array in rows)
        run = len(features) if len(chosen) == 1 else max(16, _CACHED_BYTES // features[0].nbytes)
        size = run * max(1, _NUMBERS_PER_CALL // (run * len(chosen) * self.feature_count))
        for part in (slice(first, first + size) for first in range(0, len(features), size)):
            inputs = (tuple(column[part] for column in columns), features[part], next_features[part])
            if not learn(self._table, self.scalar_state, self.settings, chosen, run, *inputs):
                return False
        return True

    def _get(self, name: str, chosen: Integers | slice) -> Floats:
        """A copy, with a row for each chosen prediction."""
        packs = np.array(self._table[chosen, :, self.plan.vectors.index(name)])
        return packs.reshape(len(packs), -1)[:, : self.feature_count]

    def _put(self, name: str, chosen: Integers | slice, values: Floats) -> None:
        packs, lanes = self._table[:, :, self.plan.vectors.index(name)], self._table.shape[-1]
        whole, rest = divmod(self.feature_count, lanes)
        packs[chosen, :whole] = values[:, : whole * lanes].reshape(len(values), whole, lanes)
        packs[chosen, -1, :rest] = values[:, whole * lanes :]


@inlined
def _packs_of(arrays: tuple[Floats, ...], t: int, start: int, zero: Any, count: int) -> Any:
    """Of row t's x and x'."""
    return load_first(arrays[0], (t, start), zero, count), load_first(arrays[1], (t, start), zero, count)


def _row_loop(plan: Plan, dtype: np.dtype[np.floating], lanes: int) -> Callable[..., bool]:
    advance, stepped, (read, write) = scalar_step(plan), vector_step(plan, plus), table_access(plan)
    secondary, traced, vector_count = plan.rule.secondary, plan.traced, len(plan.vectors)
    ahead = _PREFETCH_BYTES // dtype.itemsize

    @inlined
    def sweep_pack(
        sums: Dots, table: Floats, pack: int, count: int, arrays: tuple[Floats, ...], done: Any, t: int, discount: float
    ) -> Dots:
        start, zero = pack * lanes, zeros(table, lanes)
        vectors = read(table, pack, zero)
        if done is not None:
            vectors = write(table, pack, stepped(vectors, done[1], *_packs_of(arrays, done[0], start, zero, count)))
        prefetch(arrays[0], (t, start + ahead))
        prefetch(arrays[1], (t, start + ahead))
        x, next_x = _packs_of(arrays, t, start, zero, count)
        return accumulate(sums, vectors, x, discount * next_x - x)

    @inlined
    def sweep(table: Floats, arrays: tuple[Floats, ...], rows: Any, done: Any, t: int) -> Dots:
        """Apply a row's change, if `done` has one, and take row t's dot products."""
        zero, discount = zeros(table, lanes), continuation(read_row(rows, t))
        sums = Dots(zero, zero, zero, zero, zero, zero, zero, zero, zero, zero)
        whole, rest = divmod(arrays[0].shape[1], lanes)
        for pack in range(whole):
            sums = sweep_pack(sums, table, pack, lanes, arrays, done, t, discount)
        if rest:
            sums = sweep_pack(sums, table, whole, rest, arrays, done, t, discount)
        with_h = (total(sums.h_x), total(sums.h_z), total(sums.h_y)) if secondary else (0.0, 0.0, 0.0)
        with_z = (total(sums.z_x), total(sums.z_z)) if traced else (0.0, 0.0)
        norms = (total(sums.x_x), total(sums.change_change), total(sums.x_change))
        return Dots(total(sums.w_x), total(sums.w_change), *with_h, *with_z, *norms)

    @inlined
    def learn_rows(
        table: Floats,
        saved: Floats,
        settings: EngineSettings,
        rows: Any,
        arrays: tuple[Floats, ...],
        first: int,
        last: int,
    ) -> bool:
        assert table.shape[1:] == (vector_count, lanes)  # This lets the compiler work out addresses.
        scalar_state = read_scalar_state(saved)
        dot = sweep(table, arrays, rows, None, first)
        for t in range(first, last + 1):
            if not is_sound(dot, scalar_state):
                break
            change, scalar_state = advance(read_row(rows, t), dot, scalar_state, settings)
            dot = sweep(table, arrays, rows, (t, change), min(t + 1, last))
        write_fields(saved, scalar_state)
        return is_sound(dot, scalar_state)

    return learn_rows


@functools.cache
def _kernel(plan: Plan, dtype: np.dtype[np.floating], lanes: int) -> Callable[..., bool]:
    learn_rows = _row_loop(plan, dtype, lanes)

    def learn(
        tables: Floats,
        scalar_states: Floats,
        settings: EngineSettings,
        chosen: Integers,
        run: int,
        columns: RowArrays,
        features: Floats,
        next_features: Floats,
    ) -> bool:
        for first in range(0, len(features), run):
            last = min(first + run, len(features)) - 1
            for k in chosen:
                rows, arrays = column_of(columns, k), (features, next_features)
                if not learn_rows(tables[k], scalar_states[k], settings, rows, arrays, first, last):
                    scalar_states[:, STEPS] = scalar_states[k, STEPS]
                    return False
        return True

    state, matrix = (numba.from_dtype(dtype)[:, :, :, ::1], numba.float64[:, ::1]), read_only(dtype, 2, "C")
    signature = (*state, SETTINGS_TYPE, read_only(np.intp), numba.intp, COLUMNS_TYPE, matrix, matrix)
    return variant(learn, signature, plan.identity and f"{plan.identity} {lanes}")


@functools.cache
def _step_kernel(plan: Plan, dtype: np.dtype[np.floating], lanes: int) -> Callable[..., int]:
    learn_rows = _row_loop(plan, dtype, lanes)

    def step(
        table: Floats,
        saved: Floats,
        fixed: Floats,
        x: Floats,
        reward: float,
        next_x: Floats,
        discount: float,
        ratio: float,
        terminated: float,
        truncated: float,
        interest: float,
    ) -> int:
        scalars = (reward, discount, ratio, terminated, truncated, interest)
        (settings, rows), steps = one_row(fixed, *scalars), saved[STEPS]
        if not (are_valid(*scalars) and len(x) == len(next_x) == settings.feature_count):
            return DECLINED
        is_sound = learn_rows(table, saved, settings, rows, (x[None], next_x[None]), 0, 0)
        return outcome(is_sound, saved[STEPS] - steps)

    real, vector = numba.float64, read_only(dtype, 1, "C")
    state = (numba.from_dtype(dtype)[:, :, ::1], real[::1], real[::1])
    signature = (*state, vector, real, vector, *SCALAR_TYPES)
    return variant(step, signature, plan.identity and f"{plan.identity} {lanes}", atomic=True)
