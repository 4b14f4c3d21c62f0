"""Gradient TD: rules that descend the projected Bellman error, with secondary weights h that predict δ."""

from tdlab.compiling import inlined
from tdlab.rules.vocabulary import Dots, Move, Rule, Step, Update, move


@inlined
def regress_td_error(step: Step, dot: Dots) -> Move:
    """h += β(δz - ρ(h·x)x)."""
    beta = step.secondary_step_size
    return move(z=beta * step.td_error, x=-beta * step.ratio * dot.h_x)


@inlined
def gtd2(step: Step, dot: Dots) -> Update:
    """w += α(h·z)(x - γ'x')."""
    size = step.step_size * dot.h_z
    return Update(w=move(x=size, next_x=-step.discount * size), h=regress_td_error(step, dot))


@inlined
def tdc(step: Step, dot: Dots) -> Update:
    """w += α(δz - γ'(1 - λ')(h·z)x')."""
    alpha = step.step_size
    correction = step.discount * (1 - step.next_trace_decay) * dot.h_z
    return Update(w=move(z=alpha * step.td_error, next_x=-alpha * correction), h=regress_td_error(step, dot))


GTD2 = Rule(gtd2, secondary=True)
TDC = Rule(tdc, secondary=True)
