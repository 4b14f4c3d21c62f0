"""The blocked engine: many predictions from one stream, by matrix products over blocks of steps.

Where a rule moves w by δ times a direction D that doesn't depend on the weights, predictions with the same discounts
and ratios share their directions. Within a block, w is its starting value plus Σ δ_s D_s, so

    δ_t = R_t + Δ_t·w + Σ_(s<t) (Δ_t·D_s) δ_s        with Δ = γ'x' - x

which is one small triangular system for them all. The rest is two matrix products, done here in registers: BLAS
is half as fast on blocks this thin, and its threads stall on a busy machine. Predictions that share too
little, and other rules, run on the dense engine's own loop.
"""

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from tdlab.arrays import Floats, Integers
from tdlab.compiling import inlined, read_only, variant
from tdlab.engines.dense import DenseEngine
from tdlab.engines.plan import (
    ROWS_TYPE,
    SCALE,
    SETTINGS_TYPE,
    STEPS,
    EngineSettings,
    Plan,
    Row,
    RowArrays,
    ScalarState,
    read_row,
    read_scalar_state,
    write_fields,
)
from tdlab.engines.scalars import continuation, scalar_step
from tdlab.engines.simd import aligned_zeros, load, store, zeros
from tdlab.engines.target import BLOCK_STEPS, TARGET
from tdlab.errors import GROWTH_LIMIT
from tdlab.rules import Dots
from tdlab.transitions import Transitions

_FEWEST_ROWS, _FEWEST_PREDICTIONS = 24, 16
# Half of a small second-level cache. A slab of weights takes all the blocks that fit in it before the next slab starts.
_PREPARED_BYTES, _MOST_BLOCKS = 1 << 18, 8


class _Blocks(NamedTuple):
    """A few blocks of steps. Each array is indexed by block and then by step."""

    directions: Floats
    differences: Floats
    gram: Floats
    errors: Floats
    """It goes in as R and comes out as δ."""


class BlockedEngine(DenseEngine):
    def learn(self, data: Transitions, rows: RowArrays) -> bool:
        pair, left = self._features(data), np.ones(len(self.scalar_state), bool)
        if self.plan.rule.proportional and not self.plan.averaged and len(data) >= _FEWEST_ROWS:
            for group in self._groups(rows):
                if len(group) >= _FEWEST_PREDICTIONS:
                    left[group] = not self._learn_together(group, rows, *pair)
        return not left.any() or self._learn_each(np.flatnonzero(left), rows, *pair)

    def _groups(self, rows: RowArrays) -> list[Integers]:
        """Predictions whose rows, rewards aside, and whose traces are alike."""
        varying = [array[: 1 if array.strides[0] == 0 else None].T for array in rows[1:] if array.ndim == 2]
        traces = [self._get("trace", slice(None))] if self.plan.traced and self.scalar_state[:, STEPS].any() else []
        groups = defaultdict(list)
        for k, key in enumerate(np.hstack([np.delete(self.scalar_state, SCALE, axis=1), *varying, *traces])):
            groups[key.tobytes()].append(k)
        return [np.array(group, np.uintp) for group in groups.values()]

    def _learn_together(self, group: Integers, rows: RowArrays, features: Floats, next_features: Floats) -> bool:
        """If that goes out of bounds nothing is changed, and the dense loop will find the step at which it does."""
        size, lanes, count = self.feature_count, TARGET.slab_lanes(self.dtype), len(group)
        slabs = -(-count // lanes)
        weights = aligned_zeros((slabs, size, lanes), self.dtype)
        weights[:] = np.resize(self._get("weights", group), (slabs, lanes, size)).transpose(0, 2, 1)
        trace = self._get("trace", group[:1])[0] if self.plan.traced else np.zeros(size, self.dtype)
        scalar_state, scales = self.scalar_state[group[0]].copy(), self.scalar_state[group, SCALE]
        blocks = int(np.clip(_PREPARED_BYTES // (2 * BLOCK_STEPS * trace.nbytes), 2, _MOST_BLOCKS))
        widths = (size, size, BLOCK_STEPS, slabs * lanes)
        work = _Blocks(*(aligned_zeros((blocks, BLOCK_STEPS, width), self.dtype) for width in widths))
        shared = tuple(array if array.ndim == 1 else array[:, group[0]] for array in rows)
        inputs = (self.settings, group, rows[0], shared, features, next_features)
        _kernel(self.plan, self.dtype, lanes)(weights, trace, scalar_state, scales, work, *inputs)
        learnt = weights.transpose(0, 2, 1).reshape(-1, size)[:count]
        with np.errstate(over="ignore", invalid="ignore"):
            errors = work.errors[(len(features) - 1) // BLOCK_STEPS % blocks, :, :count]
            largest = np.maximum(np.abs(errors).max(axis=0), np.abs(np.einsum("kd,d", learnt, features[-1])))
        if not (largest <= GROWTH_LIMIT * scales).all():
            return False
        self._put("weights", group, learnt)
        if self.plan.traced:
            self._put("trace", group, trace[None])
        self.scalar_state[group], self.scalar_state[group, SCALE] = scalar_state, scales
        return True


@inlined
def _six(rows: Any, first: int, zero: Any) -> Any:
    top = load(rows, (0, first), zero), load(rows, (1, first), zero), load(rows, (2, first), zero)
    return (*top, load(rows, (3, first), zero), load(rows, (4, first), zero), load(rows, (5, first), zero))


@inlined
def _column(rows: Any, i: int) -> Any:
    return rows[0, i], rows[1, i], rows[2, i], rows[3, i], rows[4, i], rows[5, i]


@inlined
def _plus_three(sums: Any, factors: Any, pack: Any) -> Any:
    return sums[0] + factors[0] * pack, sums[1] + factors[1] * pack, sums[2] + factors[2] * pack


@inlined
def _take_block(weights: Floats, work: _Blocks, block: int, first: int, zero: Any) -> None:
    """Six steps for one slab of predictions."""
    directions, changes = work.directions[block], work.differences[block]
    gram, errors = work.gram[block], work.errors[block]
    sums = _six(errors, first, zero)
    for i in range(len(weights)):
        w, by = load(weights, (i, 0), zero), _column(changes, i)
        sums = _plus_three(sums[:3], by[:3], w) + _plus_three(sums[3:], by[3:], w)
    for t, error in enumerate(sums):
        for earlier in range(t):
            error = error + gram[t, earlier] * load(errors, (earlier, first), zero)
        store(errors, (t, first), error)
    delta = _six(errors, first, zero)
    for i in range(len(weights)):
        w, by = load(weights, (i, 0), zero), _column(directions, i)
        w = w + by[0] * delta[0] + by[1] * delta[1] + by[2] * delta[2]
        store(weights, (i, 0), w + by[3] * delta[3] + by[4] * delta[4] + by[5] * delta[5])


@functools.cache
def _kernel(plan: Plan, dtype: np.dtype[np.floating], lanes: int) -> Callable[..., None]:
    advance, real = scalar_step(plan), dtype.type

    @inlined
    def prepare(
        work: _Blocks,
        block: int,
        t: int,
        trace: Floats,
        scalar_state: ScalarState,
        settings: EngineSettings,
        row: Row,
        x: Floats,
        next_x: Floats,
    ) -> ScalarState:
        """Fill in step t's Δ, its D, which is the rule's move when δ is 1, and Δ's products with earlier Ds."""
        direction, difference, gram = work.directions[block, t], work.differences[block, t], work.gram[block]
        discount, x_x, change_change = real(continuation(row)), real(0), real(0)
        for i in range(len(x)):
            difference[i] = entry = discount * next_x[i] - x[i]
            x_x, change_change = x_x + x[i] * x[i], change_change + entry * entry
        dot = Dots(0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, np.float64(x_x), np.float64(change_change), 0.0)
        change, scalar_state = advance(Row(1.0, *row[1:]), dot, scalar_state, settings)
        decay, gain = real(change.z_decay), real(change.z_gain)
        along_z, along_x, along_next = real(change.w.z), real(change.w.x), real(change.w.next_x)
        for i in range(len(x)):
            trace[i] = z = decay * trace[i] + gain * x[i]
            direction[i] = along_z * z + along_x * x[i] + along_next * next_x[i]
        for earlier in range(t):
            product = real(0)
            for i in range(len(x)):
                product += difference[i] * work.directions[block, earlier, i]
            gram[t, earlier] = product
        return scalar_state

    def learn(
        weights: Floats,
        trace: Floats,
        saved: Floats,
        scales: Floats,
        work: _Blocks,
        settings: EngineSettings,
        group: Integers,
        rewards: Floats,
        rows: RowArrays,
        features: Floats,
        next_features: Floats,
    ) -> None:
        assert weights.shape[2] == lanes  # This lets the compiler work out addresses.
        scalar_state, most_rows = read_scalar_state(saved), len(work.gram) * BLOCK_STEPS
        for start in range(0, len(features), most_rows):
            blocks = -(-min(most_rows, len(features) - start) // BLOCK_STEPS)
            for step in range(blocks * BLOCK_STEPS):
                at, (block, t) = start + step, divmod(step, BLOCK_STEPS)
                errors = work.errors[block, t]
                errors[len(group) :] = 0
                if at >= len(features):
                    work.directions[block, t], work.differences[block, t], work.gram[block, t], errors[:] = 0, 0, 0, 0
                    continue
                row = read_row(rows, at)
                scalar_state = prepare(
                    work, block, t, trace, scalar_state, settings, row, features[at], next_features[at]
                )
                for k in range(len(group)):
                    errors[k] = rewards[at, group[k]]
                for k in range(len(group)):
                    scales[k] = max(scales[k], abs(errors[k]))
            for slab in range(len(weights)):
                for block in range(blocks):
                    _take_block(weights[slab], work, block, slab * lanes, zeros(weights, lanes))
        write_fields(saved, scalar_state)

    number, vector, matrix = numba.from_dtype(dtype), numba.float64[::1], read_only(dtype, 2, "C")
    state = (number[:, :, ::1], number[::1], vector, vector, numba.types.NamedUniTuple(number[:, :, ::1], 4, _Blocks))
    inputs = (SETTINGS_TYPE, read_only(np.uintp, 1, "C"), read_only(np.float64, 2), ROWS_TYPE, matrix, matrix)
    return variant(learn, (*state, *inputs), plan.identity and f"{plan.identity} {lanes}")
