"""The sparse engine's loop for one transition: from sparse vectors, or from inputs that it tile-codes itself."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from tdlab.arrays import Flags, Floats, Integers, sparse_entries
from tdlab.compiling import inlined, kernel, read_only, variant
from tdlab.engines import DECLINED, TAKEN
from tdlab.engines.plan import STEPS, Plan
from tdlab.engines.single import SCALAR_TYPES, are_valid, one_row, outcome
from tdlab.engines.sparse import Pending, SparseEngine, row_loop, split_scalars
from tdlab.features.tiles import RowCoder, locate_row

_INDEX_DTYPES, _DTYPES = (np.dtype(np.int32), np.dtype(np.int64)), (np.dtype(np.float32), np.dtype(np.float64))
_REALS = numba.float64[::1]
_STATE_TYPES = (numba.float64[:, ::1], numba.uint32[::1], numba.uint64[::1], _REALS, _REALS, _REALS)


def single_step(engine: SparseEngine, step_size: float, secondary_step_size: float) -> Callable[..., int]:
    """A function of (x, reward, x', discount, ratio, terminated, truncated, interest), for vectors in CSR form."""
    state = (*engine.arrays, np.array([*engine.settings, step_size, secondary_step_size]))
    width, kernel_for = engine.feature_count, _kernels(engine.plan)

    def step(x: object, reward: float, next_x: object, *scalars: float) -> int:
        if not ((now := sparse_entries(x, width)) and (then := sparse_entries(next_x, width))):
            return DECLINED
        return kernel_for(now[0].dtype, now[1].dtype)(*state, *now, *then, reward, *scalars)

    return step


def tiled_step(
    engine: SparseEngine, step_size: float, secondary_step_size: float, coder: RowCoder, dtype: np.dtype[np.floating]
) -> Callable[..., int]:
    """The same for a tile coder's inputs. To `TAKEN` it adds how many of the two were out of range.

    The caller must see that both are one-dimensional arrays of this dtype. Numba's dispatch is bypassed, since
    checking the bound arrays again each time would double the cost.
    """
    tilings = coder.grids.shape[1]
    fixed = np.array([*engine.settings, step_size, secondary_step_size, *np.ones(tilings)])
    active = np.empty((2, tilings), np.uint32)
    return functools.partial(_tiled_kernel(engine.plan, dtype), *engine.arrays, fixed, *coder, active)


def value(engine: SparseEngine, columns: Integers, values: Floats) -> float:
    """The prediction for one vector's entries; NaN if they are unusable."""
    if columns.dtype not in _INDEX_DTYPES or values.dtype not in _DTYPES or not columns.ndim == values.ndim == 1:
        return math.nan
    (table, _, _, carried, scalar_state), (_, _, u_at, lag_at, _) = engine.arrays, engine.columns
    return _value(table, carried, scalar_state, u_at, lag_at, columns, values)


@kernel
def _value(
    table: Floats, carried: Floats, scalar_state: Floats, u_at: int, lag_at: int, columns: Integers, values: Floats
) -> float:
    if not _are_usable(columns, values, len(table)):
        return math.nan
    c, total = Pending(carried[0], carried[1], carried[2]), 0.0
    share = 1 / scalar_state[STEPS] if lag_at and scalar_state[STEPS] else 0.0
    for k in range(len(columns)):
        row = table[columns[k]]
        total += values[k] * (row[0] + c.w * row[u_at] - share * (row[lag_at] + c.lag * row[u_at]))
    return total


@functools.cache
def _kernels(plan: Plan) -> Callable[..., Callable[..., int]]:
    """By dtypes alone, since a plan is slow to hash."""
    return functools.cache(functools.partial(_entries_kernel, plan))


def _entries_step(plan: Plan) -> Callable[..., int]:
    learn = inlined(row_loop(plan))

    @inlined
    def take(state: Any, fixed: Floats, x: Any, next_x: Any, scalars: Any) -> int:
        table, live, counter, carried, scalar_state = state
        (settings, rows), steps = one_row(fixed, *scalars), scalar_state[STEPS]
        pair = ((0, len(x[0])), x[0], x[1]), ((0, len(next_x[0])), next_x[0], next_x[1])
        is_sound = learn(table, live, counter, split_scalars(carried, scalar_state), settings, rows, *pair)
        return outcome(is_sound, scalar_state[STEPS] - steps)

    return take


@inlined
def _are_usable(columns: Integers, values: Floats, feature_count: int) -> bool:
    usable = len(columns) == len(values)
    for k in range(min(len(columns), len(values))):
        usable &= (columns[k] >= 0) & (columns[k] < feature_count) & math.isfinite(values[k])
    return usable


def _entries_kernel(plan: Plan, index_dtype: np.dtype[np.integer], dtype: np.dtype[np.floating]) -> Callable[..., int]:
    if index_dtype not in _INDEX_DTYPES or dtype not in _DTYPES:
        return lambda *_: DECLINED
    take = _entries_step(plan)

    def step(
        table: Floats,
        live: Integers,
        counter: Integers,
        carried: Floats,
        scalar_state: Floats,
        fixed: Floats,
        columns: Integers,
        values: Floats,
        next_columns: Integers,
        next_values: Floats,
        reward: float,
        discount: float,
        ratio: float,
        terminated: float,
        truncated: float,
        interest: float,
    ) -> int:
        scalars = (reward, discount, ratio, terminated, truncated, interest)
        x, next_x = (columns, values), (next_columns, next_values)
        if not (are_valid(*scalars) and _are_usable(*x, len(table)) and _are_usable(*next_x, len(table))):
            return DECLINED
        return take((table, live, counter, carried, scalar_state), fixed, x, next_x, scalars)

    vector = (read_only(index_dtype, 1, "C"), read_only(dtype, 1, "C"))
    return variant(step, (*_STATE_TYPES, *vector, *vector, numba.float64, *SCALAR_TYPES), plan.identity, atomic=True)


@functools.cache
def _tiled_kernel(plan: Plan, dtype: np.dtype[np.floating]) -> Callable[..., int]:
    take = _entries_step(plan)

    def tiled(
        table: Floats,
        live: Integers,
        counter: Integers,
        carried: Floats,
        scalar_state: Floats,
        fixed: Floats,
        box: Floats,
        grids: Integers,
        used: Flags,
        active: Integers,
        inputs: Floats,
        reward: float,
        next_inputs: Floats,
        discount: float,
        ratio: float,
        terminated: float,
        truncated: float,
        interest: float,
    ) -> int:
        scalars = (reward, discount, ratio, terminated, truncated, interest)
        if not are_valid(*scalars):
            return DECLINED
        outside = locate_row(box, grids, used, inputs, active[0])
        next_outside = locate_row(box, grids, used, next_inputs, active[1])
        if min(outside, next_outside) < 0:
            return DECLINED
        ones = fixed[6:]
        result = take(
            (table, live, counter, carried, scalar_state), fixed, (active[0], ones), (active[1], ones), scalars
        )
        return result + outside + next_outside if result == TAKEN else result

    coder = (numba.float64[:, ::1], numba.int32[:, ::1], numba.boolean[::1], numba.uint32[:, ::1])
    vector = read_only(dtype)
    signature = (*_STATE_TYPES, *coder, vector, numba.float64, vector, *SCALAR_TYPES)
    compiled: Any = variant(tiled, signature, plan.identity, atomic=True)
    entry: Callable[..., int] = compiled.get_overload(signature)
    return entry
