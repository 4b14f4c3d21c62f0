"""Emphatic TD: TD's update, with each state weighted by how much earlier states of interest bootstrap from it."""

from tdlab.compiling import inlined
from tdlab.rules.one_vector import td
from tdlab.rules.vocabulary import Dots, Rule, Step, Trace


@inlined
def emphasised(step: Step, follow_on_decay: float) -> Trace:
    """F ← i + decay ρ⁻F;  M = λi + (1 - λ)F;  z ← ρ(γλz + Mx).  The memory is ρ⁻F."""
    follow_on = step.interest + follow_on_decay * step.memory
    emphasis = step.trace_decay * step.interest + (1 - step.trace_decay) * follow_on
    decay = step.ratio * step.incoming_discount * step.trace_decay
    return Trace(decay=decay, gain=step.ratio * emphasis, memory=step.ratio * follow_on)


def emphatic_trace(step: Step, dot: Dots) -> Trace:
    return emphasised(step, step.incoming_discount)


def emphatic_beta_trace(step: Step, dot: Dots) -> Trace:
    """The parameter takes the discount's place within an episode."""
    return emphasised(step, step.parameter if step.incoming_discount else 0.0)


ETD = Rule(td, emphatic_trace, proportional=True)
ETD_BETA = Rule(td, emphatic_beta_trace, proportional=True)
