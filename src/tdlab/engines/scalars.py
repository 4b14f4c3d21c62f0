"""The scalar half of a step, which all engines share: episode boundaries, step sizes, the rule, divergence."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from numba import types

from tdlab.arrays import Floats
from tdlab.compiling import inlined, read_only
from tdlab.engines.simd import is_absent
from tdlab.rules import Dots, Move, Rule, Step, Trace, Update
from tdlab.transitions import Transitions

AUTOMATIC = -math.inf
"""Stands for the default step size. Any other negative one is minus a share of the largest stable step."""

_GROWTH_LIMIT = 1e12


class Plan(NamedTuple):
    """What is fixed when a kernel is compiled."""

    rule: Rule
    traced: bool
    averaged: bool
    automatic: bool

    @property
    def identity(self) -> str | None:
        return self.rule.identity and f"{self.rule.identity} {self[1:]}"

    @property
    def vectors(self) -> tuple[str, ...]:
        """The vectors that a learner keeps.

        The lag is Σ (t - 1)Δw_t, so the mean of the iterates is w - lag / t. Unlike a running mean, it
        changes only where w does.
        """
        kept = {"weights": True, "secondary": self.rule.secondary, "trace": self.traced, "lag": self.averaged}
        return tuple(name for name in kept if kept[name])

    @property
    def columns(self) -> tuple[int, ...]:
        """Where w, h, z and the lag stand among `vectors`; 0 for one that is not kept."""
        names = ("weights", "secondary", "trace", "lag")
        return tuple(self.vectors.index(name) if name in self.vectors else 0 for name in names)


class Row(NamedTuple):
    reward: float
    discount: float
    ratio: float
    terminated: bool
    truncated: bool
    step_size: float
    secondary_step_size: float


class Settings(NamedTuple):
    trace_decay: float
    feature_count: float


class Tally(NamedTuple):
    """The scalars that a learner carries from step to step."""

    steps: float = 0.0
    scale: float = 0.0
    """The largest reward or initial value so far."""
    incoming_discount: float = 0.0
    trace_mass: float = 0.0
    """The trace that a feature would have if it were always 1."""
    reach_sum: float = 0.0
    reach_square_sum: float = 0.0


ROWS_TYPE = types.Tuple([read_only(kind) for kind in Row.__annotations__.values()])
SETTINGS_TYPE = types.NamedUniTuple(types.float64, len(Settings._fields), Settings)


def rows_of(data: Transitions, step_sizes: Floats, secondary_step_sizes: Floats) -> tuple[Any, ...]:
    """An array for each field of `Row`."""
    flags = (data.terminated, data.truncated)
    return (data.rewards, data.discount, data.ratios, *flags, step_sizes, secondary_step_sizes)


@inlined
def read_row(rows: Any, t: Any) -> Row:
    return Row(rows[0][t], rows[1][t], rows[2][t], rows[3][t], rows[4][t], rows[5][t], rows[6][t])


@inlined
def read_tally(saved: Floats) -> Tally:
    return Tally(saved[0], saved[1], saved[2], saved[3], saved[4], saved[5])


@inlined
def write_fields(saved: Floats, fields: tuple[float, ...]) -> None:
    for at in range(len(fields)):
        saved[at] = fields[at]


@inlined
def continuation(row: Row) -> float:
    return 0.0 if row.terminated else row.discount


@inlined
def is_sound(dot: Dots, tally: Tally) -> bool:
    """Whether predictions are in bounds. NaN or infinity among the features fails this too."""
    return (abs(dot.w_x) + abs(dot.w_change) + abs(dot.h_x)) * (1 / _GROWTH_LIMIT) <= tally.scale


@inlined
def plus(total: Any, coefficient: float, value: Any) -> Any:
    """total + coefficient × value, or no work at all where the rule doesn't set the coefficient."""
    return total if is_absent(coefficient) else total + coefficient * value


@inlined
def derive_step_sizes(row: Row, reach: float, tally: Tally, settings: Settings) -> tuple[float, float]:
    """α and β, where they are to come from the rows so far.

    A row's reach is about how far a step size of 1 would move its own prediction, per unit of error.
    Σ reach / Σ reach² is then the largest step that is stable in the mean square. By default α starts at a
    quarter of that and falls as t^-3/4, and β at half and as t^-1/2, once each feature has had 100 rows.
    No step may overshoot its own target; that cap binds ever less often as steps fall, so the limit stands.
    """
    alpha, beta = row.step_size, row.secondary_step_size
    if reach == 0:
        return max(alpha, 0.0), max(beta, 0.0)
    stable = tally.reach_sum / tally.reach_square_sum
    if alpha == AUTOMATIC or beta == AUTOMATIC:
        effective_rows = stable * tally.reach_sum
        fade = math.sqrt(1 / (1 + effective_rows / (100 * settings.feature_count)))
        alpha = -0.25 * fade * math.sqrt(fade) if alpha == AUTOMATIC else alpha
        beta = -0.5 * fade if beta == AUTOMATIC else beta
    cap = 1 / reach
    return alpha if alpha >= 0 else min(-alpha * stable, cap / 2), beta if beta >= 0 else min(-beta * stable, cap)


@inlined
def _without_trace(move: Move, gain: float) -> Move:
    """The same move where z is just gain × x."""
    if is_absent(move.z):
        return move
    return Move(0.0, plus(move.z * gain, move.x, 1.0), move.next_x)


def scalar_step(plan: Plan) -> Callable[[Row, Dots, Tally, Settings], tuple[Trace, Update, Tally]]:
    """A function from a row and its dot products to the coefficients that an engine applies."""
    trace_of, update_of = plan.rule.trace, plan.rule.update
    secondary, traced, automatic = plan.rule.secondary, plan.traced, plan.automatic

    @inlined
    def advance(row: Row, dot: Dots, tally: Tally, settings: Settings) -> tuple[Trace, Update, Tally]:
        discount = continuation(row)
        td_error = row.reward + dot.w_change
        trace_decay = settings.trace_decay if traced else 0.0
        decay = tally.incoming_discount * trace_decay if traced else 0.0
        known = (td_error, row.ratio, discount, decay, 0.0 if row.truncated else trace_decay)

        alpha, beta = row.step_size, row.secondary_step_size
        mass, reach = 0.0, 0.0
        if automatic:
            unit = trace_of(Step(*known, 1.0, 1.0), dot)
            mass = plus(unit.gain, unit.decay, tally.trace_mass) if traced else unit.gain
            reach = mass * max(dot.x_x, discount * discount * dot.next_next)
        tally = Tally(
            steps=tally.steps + 1,
            scale=max(tally.scale, abs(row.reward)),
            incoming_discount=0.0 if row.truncated else discount,
            trace_mass=mass,
            reach_sum=plus(tally.reach_sum, reach, 1.0),
            reach_square_sum=plus(tally.reach_square_sum, reach, reach),
        )
        if automatic:
            alpha, beta = derive_step_sizes(row, reach, tally, settings)

        step = Step(*known, alpha, beta)
        trace = trace_of(step, dot)
        h_z = trace.gain * dot.h_x + trace.decay * dot.h_z if traced else trace.gain * dot.h_x
        moves: Any = update_of(step, Dots(*dot[:3], h_z, *dot[4:]))
        update = moves if secondary else Update(moves, Move(0.0, 0.0, 0.0))
        if not traced:
            update = Update(_without_trace(update.w, trace.gain), _without_trace(update.h, trace.gain))
        return trace, update, tally

    return advance
