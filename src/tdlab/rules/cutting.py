"""Rules that cut the trace, so that no product of ratios builds up: z ← γc⁻z + x, and w += αρδz."""

from tdlab.rules.vocabulary import Dots, Move, Rule, Step, Trace, move


def weighted_td(step: Step, dot: Dots) -> Move:
    return move(z=step.step_size * step.ratio * step.td_error)


def limited_td(step: Step, dot: Dots) -> Move:
    """The same, with ρ limited to the parameter."""
    return move(z=step.step_size * min(step.ratio, step.parameter) * step.td_error)


def v_trace(step: Step, dot: Dots) -> Trace:
    """c = λ min(1, ρ)."""
    return Trace(step.incoming_discount * step.memory, 1.0, memory=step.trace_decay * min(1.0, step.ratio))


def tree_backup(step: Step, dot: Dots) -> Trace:
    """c = λπ."""
    return Trace(step.incoming_discount * step.memory, 1.0, memory=step.trace_decay * step.target_probability)


def action_dependent(step: Step, dot: Dots) -> Trace:
    """c = π min(ξ, 1 / max(π, b)) = min(πξ, 1, ρ), where the parameter is ξ."""
    cut = min(step.target_probability * step.parameter, min(1.0, step.ratio))
    return Trace(step.incoming_discount * step.memory, 1.0, memory=cut)


V_TRACE = Rule(limited_td, v_trace, proportional=True)
TREE_BACKUP = Rule(weighted_td, tree_backup, reads=("target_probability",), proportional=True)
ABTD = Rule(weighted_td, action_dependent, reads=("target_probability",), proportional=True)
