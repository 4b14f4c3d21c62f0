"""Rules with one weight vector."""

from tdlab.compiling import inlined
from tdlab.rules.vocabulary import Dots, Move, Rule, Step, Trace, move


def td(step: Step, dot: Dots) -> Move:
    """w += αδz."""
    return move(z=step.step_size * step.td_error)


def dutch_trace(step: Step, dot: Dots) -> Trace:
    """z ← γλz + α(1 - γλ z·x)x, remembering w·x'."""
    decay = step.incoming_discount * step.trace_decay
    next_value = (dot.w_x + dot.w_change) / step.discount if step.discount else 0.0
    return Trace(decay=decay, gain=step.step_size * (1 - decay * dot.z_x), memory=next_value)


def true_online_td(step: Step, dot: Dots) -> Move:
    """w += (δ + V - V_old)z - α(V - V_old)x, where V_old is this state's value before the last update."""
    revision = dot.w_x - step.memory if step.incoming_discount else 0.0
    return move(z=step.td_error + revision, x=-step.step_size * revision)


@inlined
def along_difference(step: Step, size: float) -> Move:
    """size × (x - γ'x')."""
    return move(x=size, next_x=-step.discount * size)


def residual_gradient(step: Step, dot: Dots) -> Move:
    """w += αρδ(x - γ'x')."""
    return along_difference(step, step.step_size * step.ratio * step.td_error)


def remember_error(step: Step, dot: Dots) -> Trace:
    return Trace(decay=0.0, gain=step.ratio, memory=step.ratio * step.td_error)


def double_sampled(step: Step, dot: Dots) -> Move:
    """w += αρ₁δ₁(x - ρ₂γ'₂x'₂), on the second of a pair of rows, which alone has interest."""
    size = step.step_size * step.interest * step.memory
    return move(x=size, next_x=-step.ratio * step.discount * size)


TD = Rule(td, proportional=True)
TRUE_ONLINE_TD = Rule(true_online_td, dutch_trace, reads=("z_x",))
RESIDUAL_GRADIENT = Rule(residual_gradient, proportional=True)
DOUBLE_SAMPLED = Rule(double_sampled, remember_error)
