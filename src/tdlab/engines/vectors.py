"""The vector half of a step on packs, whether their lanes are features of one learner or one feature of many."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tdlab.arrays import Floats
from tdlab.compiling import inlined
from tdlab.engines.plan import Change, Plan
from tdlab.engines.simd import load, store
from tdlab.rules import Dots, Move


class Vectors(NamedTuple):
    """A pack from each of a learner's vectors."""

    w: Any
    h: Any
    z: Any
    lag: Any
    y: Any


@inlined
def accumulate(sums: Dots, vectors: Vectors, x: Any, change: Any) -> Dots:
    w, h, z, _, y = vectors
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
def _load_one(table: Floats, index: tuple[int, int, int], zero: Any) -> Any:
    return table[index]


@inlined
def _store_one(table: Floats, index: tuple[int, int, int], value: float) -> None:
    table[index] = value


def table_access(plan: Plan, shared: bool = False) -> tuple[Callable[..., Vectors], Callable[..., Vectors]]:
    """Functions that read the vectors at `table[at]` and write them back. One that isn't kept reads as w.

    Args:
        plan: Says which of the vectors are kept.
        shared: Whether a pack's traces are all the same, and kept in its first lane alone.
    """
    load_trace, store_trace = (_load_one, _store_one) if shared else (load, store)
    secondary, traced, averaged, hybrid = plan.rule.secondary, plan.traced, plan.averaged, plan.hybrid
    column = Vectors(*plan.columns)

    @inlined
    def read(table: Floats, at: int, zero: Any) -> Vectors:
        return Vectors(
            load(table, (at, column.w, 0), zero),
            load(table, (at, column.h, 0), zero),
            load_trace(table, (at, column.z, 0), zero),
            load(table, (at, column.lag, 0), zero),
            load_trace(table, (at, column.y, 0), zero),
        )

    @inlined
    def write(table: Floats, at: int, vectors: Vectors) -> Vectors:
        store(table, (at, column.w, 0), vectors.w)
        if secondary:
            store(table, (at, column.h, 0), vectors.h)
        if traced:
            store_trace(table, (at, column.z, 0), vectors.z)
        if averaged:
            store(table, (at, column.lag, 0), vectors.lag)
        if hybrid:
            store_trace(table, (at, column.y, 0), vectors.y)
        return vectors

    return read, write


def vector_step(plan: Plan, plus: Callable[..., Any]) -> Callable[..., Vectors]:
    """A function that applies a change to the vectors.

    Args:
        plan: Says which of the vectors are kept.
        plus: Gives total + coefficient × value.
    """
    secondary, traced, averaged, hybrid = plan.rule.secondary, plan.traced, plan.averaged, plan.hybrid

    @inlined
    def moved(vector: Any, move: Move, z: Any, x: Any, next_x: Any) -> Any:
        vector = plus(plus(vector, move.next_x, next_x), move.x, x)
        return plus(vector, move.z, z) if traced else vector

    @inlined
    def stepped(vectors: Vectors, change: Change, x: Any, next_x: Any) -> Vectors:
        w, h, z, lag, y = vectors
        if traced:
            z = change.z_gain * x + change.z_decay * z
        if hybrid:
            y = x + change.y_decay * y
        if averaged:
            by, along = change.age, change.w
            lag = moved(lag, Move(by * along.z, by * along.x, by * along.next_x), z, x, next_x)
        if secondary:
            h = moved(plus(h, change.h_shrink, -1.0 * h), change.h, z, x, next_x)
        return Vectors(moved(w, change.w, z, x, next_x), h, z, lag, y)

    return stepped
