"""The scalar half of a step, which all engines share: episode boundaries, step sizes, the rule, divergence."""

import math
from collections.abc import Callable
from typing import Any

from tdlab.compiling import inlined
from tdlab.engines.plan import AUTOMATIC, Change, EngineSettings, Plan, Row, ScalarState
from tdlab.engines.simd import is_absent
from tdlab.errors import GROWTH_LIMIT
from tdlab.rules import Dots, Move, Step, Trace


@inlined
def continuation(row: Row) -> float:
    return 0.0 if row.terminated else row.discount


@inlined
def is_sound(dot: Dots, scalar_state: ScalarState) -> bool:
    """Whether predictions are in bounds. NaN or infinity among the features fails this too."""
    return (abs(dot.w_x) + abs(dot.w_change)) * (1 / GROWTH_LIMIT) <= scalar_state.scale and abs(dot.h_x) < math.inf


@inlined
def plus(total: Any, coefficient: float, value: Any) -> Any:
    """total + coefficient × value, or no work at all where the rule doesn't set the coefficient."""
    return total if is_absent(coefficient) else total + coefficient * value


@inlined
def derive_step_sizes(
    row: Row, reach: float, scalar_state: ScalarState, settings: EngineSettings
) -> tuple[float, float]:
    """α and β, where they are to come from the rows so far.

    A row's reach is about how far a step size of 1 would move its own prediction, per unit of error.
    Σ reach / Σ reach² is then the largest step that is stable in the mean square. By default α starts at a
    quarter of that and falls as t^-3/4, and β at half and as t^-1/2, once each feature has had 100 rows.
    No step may overshoot its own target; that cap binds ever less often as steps fall, so the limit stands.
    """
    alpha, beta = row.step_size, row.secondary_step_size
    if scalar_state.reach_sum == 0:
        return max(alpha, 0.0), max(beta, 0.0)
    stable = scalar_state.reach_sum / scalar_state.reach_square_sum
    if alpha == AUTOMATIC or beta == AUTOMATIC:
        effective_rows = stable * scalar_state.reach_sum
        fade = math.sqrt(1 / (1 + effective_rows / (100 * settings.feature_count)))
        alpha = -0.25 * fade * math.sqrt(fade) if alpha == AUTOMATIC else alpha
        beta = -0.5 * fade if beta == AUTOMATIC else beta
    cap = 1 / abs(reach)  # An empty sparse row's reach can be -0.0.
    return alpha if alpha >= 0 else min(-alpha * stable, cap / 2), beta if beta >= 0 else min(-beta * stable, cap)


@inlined
def _padded(fields: Any) -> Any:
    """A `Trace` or an `Update` in full. Numba drops a last field that was left at its default of 0."""
    return (*fields[:], 0.0)[:3]


@inlined
def _without_trace(move: Move, gain: float) -> Move:
    """The same move where z is just gain × x."""
    if is_absent(move.z):
        return move
    return Move(0.0, plus(move.z * gain, move.x, 1.0), move.next_x)


def scalar_step(plan: Plan) -> Callable[[Row, Dots, ScalarState, EngineSettings], tuple[Change, ScalarState]]:
    """A function from a row and its dot products to the coefficients that an engine applies."""
    trace_of, update_of = plan.rule.trace, plan.rule.update
    secondary, traced, automatic = plan.rule.secondary, plan.traced, plan.automatic
    h_y, z_x, z_z, x_x, change_change, x_change = (name in plan.rule.reads for name in Dots._fields[4:])

    @inlined
    def declared(dot: Dots) -> Dots:
        """An engine need not have computed the others."""
        extra = (dot.h_y if h_y else math.nan, dot.z_x if z_x else math.nan, dot.z_z if z_z else math.nan)
        norms = (dot.x_x if x_x else math.nan, dot.change_change if change_change else math.nan)
        x_with_change = dot.x_change if x_change else math.nan
        return Dots(*dot[:4], *extra, *norms, x_with_change)

    @inlined
    def after(trace: Trace, y_decay: float, dot: Dots) -> Dots:
        """The dot products once x is in the traces."""
        decay, gain = trace.decay if traced else 0.0, trace.gain
        with_h = (plus(gain * dot.h_x, decay, dot.h_z), plus(dot.h_x, y_decay, dot.h_y))
        new_z_x = plus(gain * dot.x_x, decay, dot.z_x)
        new_z_z = plus(gain * new_z_x, decay, decay * dot.z_z + gain * dot.z_x)
        return Dots(*dot[:3], *with_h, new_z_x, new_z_z, *dot[7:])

    @inlined
    def advance(row: Row, dot: Dots, scalar_state: ScalarState, settings: EngineSettings) -> tuple[Change, ScalarState]:
        discount, trace_decay = continuation(row), settings.trace_decay if traced else 0.0
        returns = (row.reward + dot.w_change, row.ratio, discount, scalar_state.incoming_discount)
        decays = (trace_decay, 0.0 if row.truncated else trace_decay)
        weighting = (
            row.target_probability,
            row.interest,
            1.0 if settings.published else row.ratio,
            scalar_state.memory,
        )

        parameter, alpha, beta = settings.parameter, row.step_size, row.secondary_step_size
        steps, statistics = scalar_state.steps + 1, scalar_state[4:]
        if automatic:
            x_x_sum = scalar_state.x_x_sum + dot.x_x
            parameter = x_x_sum / steps if parameter == AUTOMATIC else parameter
            unit = trace_of(Step(*returns, *decays, *weighting, parameter, 1.0, 1.0), Dots(*dot[:5], 0.0, *dot[6:]))
            mass = plus(unit.gain, unit.decay if traced else 0.0, scalar_state.trace_mass)
            # A rule that leaves the ratio out of its trace has it in its update.
            reach = mass * (row.ratio / unit.gain if 0 < unit.gain < row.ratio else 1.0)
            reach *= max(dot.x_x, dot.change_change / 2)
            statistics = (mass, scalar_state.reach_sum + reach, scalar_state.reach_square_sum + reach * reach, x_x_sum)
            alpha, beta = derive_step_sizes(row, reach, ScalarState(*scalar_state[:4], *statistics), settings)

        step = Step(*returns, *decays, *weighting, parameter, alpha, beta)
        trace = Trace(*_padded(trace_of(step, declared(dot))))
        y_decay = scalar_state.incoming_discount * trace_decay if traced else 0.0
        moves: Any = update_of(step, declared(after(trace, y_decay, dot)))
        w, h, h_shrink = _padded(moves) if secondary else (moves, Move(0.0, 0.0, 0.0), 0.0)
        if not traced:
            w, h = _without_trace(w, trace.gain), _without_trace(h, trace.gain)
        carried = (max(scalar_state.scale, abs(row.reward)), 0.0 if row.truncated else discount, float(trace.memory))
        change = Change(float(trace.decay), float(trace.gain), y_decay, float(h_shrink), scalar_state.steps, w, h)
        return change, ScalarState(steps, *carried, *statistics)

    return advance
