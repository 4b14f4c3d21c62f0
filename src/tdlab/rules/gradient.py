"""Gradient TD: rules that descend the projected Bellman error, with secondary weights h that predict δ."""

from tdlab.compiling import inlined
from tdlab.rules.one_vector import along_difference
from tdlab.rules.vocabulary import Dots, Move, Rule, Step, Trace, Update, move


@inlined
def regress(step: Step, td_error: float, h_x: float, ratio: float) -> Move:
    """h += β(δz - ρ(h·x)x)."""
    beta = step.secondary_step_size
    return move(z=beta * td_error, x=-beta * ratio * h_x)


@inlined
def corrected_td(step: Step, dot: Dots) -> Move:
    """w += α(δz - γ'(1 - λ')(h·z)x')."""
    correction = step.discount * (1 - step.next_trace_decay) * dot.h_z
    return move(z=step.step_size * step.td_error, next_x=-step.step_size * correction)


@inlined
def shrinkage(step: Step) -> float:
    """β, except in a state of no interest, where a prediction is not being learnt at all."""
    return step.secondary_step_size if step.interest else 0.0


def gtd2(step: Step, dot: Dots) -> Update:
    """w += α(h·z)(x - γ'x')."""
    w = along_difference(step, step.step_size * dot.h_z)
    return Update(w=w, h=regress(step, step.td_error, dot.h_x, step.h_ratio))


def expanded_gtd2(step: Step, dot: Dots) -> Update:
    """w += α((h·x)x - γ'(1 - λ')(h·z)x'), which has the same mean."""
    w = move(x=step.step_size * dot.h_x, next_x=corrected_td(step, dot).next_x)
    return Update(w=w, h=regress(step, step.td_error, dot.h_x, step.h_ratio))


def tdc(step: Step, dot: Dots) -> Update:
    return Update(w=corrected_td(step, dot), h=regress(step, step.td_error, dot.h_x, step.h_ratio))


def tdrc(step: Step, dot: Dots) -> Update:
    """TDC, with h shrunk by β times the parameter."""
    h = regress(step, step.td_error, dot.h_x, step.h_ratio)
    return Update(w=corrected_td(step, dot), h=h, h_shrink=shrinkage(step) * step.parameter)


def gtd_2008(step: Step, dot: Dots) -> Update:
    """w as in GTD2, and h += β(δz - h): h averages TD's update, so w descends that update's norm."""
    beta = step.secondary_step_size
    return Update(
        w=along_difference(step, step.step_size * dot.h_z), h=move(z=beta * step.td_error), h_shrink=shrinkage(step)
    )


def htd(step: Step, dot: Dots) -> Update:
    """w += α(δz + ((z - y)·h)(x - γ'x')), and h += β(δz - (y·h)(x - γ'x')). On-policy, z = y and this is TD."""
    alpha, beta = step.step_size, step.secondary_step_size
    w, h = along_difference(step, alpha * (dot.h_z - dot.h_y)), along_difference(step, -beta * dot.h_y)
    return Update(w=Move(alpha * step.td_error, w.x, w.next_x), h=Move(beta * step.td_error, h.x, h.next_x))


@inlined
def one_step_ahead(step: Step, dot: Dots, error_gain: float) -> tuple[Step, Dots]:
    """The same row, after a GTD2 step whose move of w adds `error_gain` to δ."""
    h = regress(step, step.td_error, dot.h_x, step.h_ratio)
    h_x = dot.h_x + h.z * dot.z_x + h.x * dot.x_x
    h_z = dot.h_z + h.z * dot.z_z + h.x * dot.z_x
    return Step(step.td_error + error_gain, *step[1:]), Dots(*dot[:2], h_x, h_z, *dot[4:])


def proximal_gtd2(step: Step, dot: Dots) -> Update:
    """Look one GTD2 step ahead, and apply from here the GTD2 step that would be taken there."""
    return gtd2(*one_step_ahead(step, dot, -step.step_size * dot.h_z * dot.change_change))


def expanded_proximal_gtd2(step: Step, dot: Dots) -> Update:
    correction = (1 - step.next_trace_decay) * dot.h_z * (dot.x_change + dot.change_change)
    return expanded_gtd2(*one_step_ahead(step, dot, step.step_size * (dot.h_x * dot.x_change - correction)))


def action_value_trace(step: Step, dot: Dots) -> Trace:
    """z ← γλρz + x. The action is given, so its ratio weighs only what led to it."""
    return Trace(decay=step.incoming_discount * step.trace_decay * step.ratio, gain=1.0)


def gq(step: Step, dot: Dots) -> Update:
    return Update(w=corrected_td(step, dot), h=regress(step, step.td_error, dot.h_x, 1.0))


GTD2 = Rule(gtd2, secondary=True)
EXPANDED_GTD2 = Rule(expanded_gtd2, secondary=True)
TDC = Rule(tdc, secondary=True)
TDRC = Rule(tdrc, secondary=True)
GTD_2008 = Rule(gtd_2008, secondary=True)
HTD = Rule(htd, secondary=True, reads=("h_y",))
PROXIMAL_GTD2 = Rule(proximal_gtd2, secondary=True, reads=("z_x", "z_z", "x_x", "change_change"))
EXPANDED_PROXIMAL_GTD2 = Rule(expanded_proximal_gtd2, secondary=True, reads=(*PROXIMAL_GTD2.reads, "x_change"))
GQ = Rule(gq, action_value_trace, secondary=True)
