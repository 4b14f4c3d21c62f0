"""What is fixed when a kernel is compiled, and the scalars that pass in and out of one."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import types
from numpy.typing import NDArray

from tdlab.arrays import Floats
from tdlab.compiling import inlined, read_only
from tdlab.rules import Move, Rule
from tdlab.transitions import Transitions

AUTOMATIC = -math.inf
"""Stands for a default step size or parameter. Any other negative step size is minus a share of the stable one."""

_VECTORS = ("weights", "secondary", "trace", "lag", "plain_trace")


class Plan(NamedTuple):
    rule: Rule
    traced: bool
    averaged: bool
    automatic: bool
    """Whether a step size or the parameter comes from the rows."""

    @property
    def identity(self) -> str | None:
        return self.rule.identity and f"{self.rule.identity} {self[1:]}"

    @property
    def hybrid(self) -> bool:
        return self.traced and "h_y" in self.rule.reads

    @property
    def needs_norms(self) -> bool:
        return self.automatic or not {"z_x", "z_z", "x_x", "change_change", "x_change"}.isdisjoint(self.rule.reads)

    @property
    def vectors(self) -> tuple[str, ...]:
        """The vectors that a learner keeps, of w, h, z, the lag and y.

        The lag is Σ (t - 1)Δw_t, so the mean of the iterates is w - lag / t. Unlike a running mean, it
        changes only where w does.
        """
        kept = (True, self.rule.secondary, self.traced, self.averaged, self.hybrid)
        return tuple(name for name, is_kept in zip(_VECTORS, kept, strict=True) if is_kept)

    @property
    def columns(self) -> tuple[int, ...]:
        """Where each of those five stands among `vectors`; 0 for one that is not kept."""
        return tuple(self.vectors.index(name) if name in self.vectors else 0 for name in _VECTORS)


class Row(NamedTuple):
    reward: float
    discount: float
    ratio: float
    terminated: bool
    truncated: bool
    target_probability: float
    interest: float
    step_size: float
    secondary_step_size: float


class EngineSettings(NamedTuple):
    trace_decay: float
    parameter: float
    published: float
    feature_count: float


class ScalarState(NamedTuple):
    """The scalars that a learner carries from step to step."""

    steps: float = 0.0
    scale: float = 0.0
    """The largest reward or initial value so far."""
    incoming_discount: float = 0.0
    memory: float = 0.0
    trace_mass: float = 0.0
    """The trace that a feature would have if it were always 1."""
    reach_sum: float = 0.0
    reach_square_sum: float = 0.0
    x_x_sum: float = 0.0


class Change(NamedTuple):
    """A step's coefficients, for an engine to apply: first to the traces, and then along them."""

    z_decay: float
    z_gain: float
    y_decay: float
    h_shrink: float
    age: float
    """The lag moves this many times as far as w."""
    w: Move
    h: Move


RowArrays: TypeAlias = tuple[NDArray[Any], ...]
"""An array for each field of `Row`."""

ROWS_TYPE = types.Tuple([read_only(kind) for kind in Row.__annotations__.values()])
COLUMNS_TYPE = types.Tuple([read_only(kind, 2) for kind in Row.__annotations__.values()])
STEPS, SCALE = ScalarState._fields.index("steps"), ScalarState._fields.index("scale")
SETTINGS_TYPE = types.NamedUniTuple(types.float64, len(EngineSettings._fields), EngineSettings)
_UNKNOWN = np.float64(math.nan)


def rows_of(data: Transitions, step_sizes: Floats, secondary_step_sizes: Floats) -> RowArrays:
    chances = np.broadcast_to(_UNKNOWN, len(data)) if data.target_probabilities is None else data.target_probabilities
    known = (data.rewards, data.discount, data.ratios, data.terminated, data.truncated, chances, data.interest)
    return (*known, step_sizes, secondary_step_sizes)


@inlined
def read_row(rows: Any, t: Any) -> Row:
    known = (rows[0][t], rows[1][t], rows[2][t], rows[3][t], rows[4][t], rows[5][t], rows[6][t])
    return Row(*known, rows[7][t], rows[8][t])


@inlined
def column_of(rows: RowArrays, k: int) -> RowArrays:
    """One prediction's rows, where each array has a column for each prediction."""
    known = (rows[0][:, k], rows[1][:, k], rows[2][:, k], rows[3][:, k], rows[4][:, k], rows[5][:, k], rows[6][:, k])
    return (*known, rows[7][:, k], rows[8][:, k])


@inlined
def read_scalar_state(saved: Floats) -> ScalarState:
    return ScalarState(saved[0], saved[1], saved[2], saved[3], saved[4], saved[5], saved[6], saved[7])


@inlined
def write_fields(saved: Floats, fields: tuple[float, ...]) -> None:
    for at in range(len(fields)):
        saved[at] = fields[at]
