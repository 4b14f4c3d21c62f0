"""The vector half of a step on packs, whether their lanes are features of one learner or one feature of many."""

from collections.abc import Callable
from typing import Any

from tdlab.compiling import inlined
from tdlab.engines.plan import Change, Plan
from tdlab.engines.simd import load, store
from tdlab.rules import Dots, Move


@inlined
def accumulate(sums: Dots, vectors: Any, x: Any, change: Any) -> Dots:
    w, h, z, y = vectors
    return Dots(
        w_x=sums.w_x + x * w,
        w_change=sums.w_change + change * w,
        h_x=sums.h_x + x * h,
        h_z=sums.h_z + z * h,
        h_y=sums.h_y + y * h,
        z_x=sums.z_x + x * z,
        z_z=sums.z_z + z * z,
        x_x=sums.x_x + x * x,
        change_change=sums.change_change + change * change,
        x_change=sums.x_change + x * change,
    )


@inlined
def _load_one(table: Any, index: tuple[int, int, int], zero: Any) -> Any:
    return table[index]


@inlined
def _store_one(table: Any, index: tuple[int, int, int], value: float) -> None:
    table[index] = value


def pack_steps(plan: Plan, plus: Callable[..., Any], shared: bool = False) -> tuple[Callable[..., Any], ...]:
    """Functions that read w, h, z and y from `table[at]`, and that apply a change to them there.

    Args:
        plan: Says which of the vectors are kept.
        plus: Gives total + coefficient × value.
        shared: Whether a pack's traces are all the same, and kept in its first lane alone.
    """
    load_trace, store_trace = (_load_one, _store_one) if shared else (load, store)
    secondary, traced, averaged, hybrid = plan.rule.secondary, plan.traced, plan.averaged, plan.hybrid
    w_at, h_at, z_at, lag_at, y_at = plan.columns

    @inlined
    def moved(vector: Any, move: Move, z: Any, x: Any, next_x: Any) -> Any:
        vector = plus(plus(vector, move.next_x, next_x), move.x, x)
        return plus(vector, move.z, z) if traced else vector

    @inlined
    def read(table: Any, at: int, zero: Any) -> Any:
        return (
            load(table, (at, w_at, 0), zero),
            load(table, (at, h_at, 0), zero),
            load_trace(table, (at, z_at, 0), zero),
            load_trace(table, (at, y_at, 0), zero),
        )

    @inlined
    def apply(table: Any, at: int, zero: Any, change: Change, x: Any, next_x: Any) -> Any:
        w, h, z, y = read(table, at, zero)
        if traced:
            z = change.z_gain * x + change.z_decay * z
            store_trace(table, (at, z_at, 0), z)
        if hybrid:
            y = x + change.y_decay * y
            store_trace(table, (at, y_at, 0), y)
        if averaged:
            lag = load(table, (at, lag_at, 0), zero)
            store(table, (at, lag_at, 0), lag + change.age * moved(zero, change.w, z, x, next_x))
        if secondary:
            h = moved(plus(h, change.h_shrink, -1.0 * h), change.h, z, x, next_x)
            store(table, (at, h_at, 0), h)
        w = moved(w, change.w, z, x, next_x)
        store(table, (at, w_at, 0), w)
        return w, h, z, y

    return read, apply
