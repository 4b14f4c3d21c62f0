"""Rules with one weight vector."""

from tdlab.compiling import inlined
from tdlab.rules.vocabulary import Dots, Move, Rule, Step, move


@inlined
def td(step: Step, dot: Dots) -> Move:
    """w += αδz."""
    return move(z=step.step_size * step.td_error)


@inlined
def residual_gradient(step: Step, dot: Dots) -> Move:
    """w += αρδ(x - γ'x')."""
    size = step.step_size * step.ratio * step.td_error
    return move(x=size, next_x=-step.discount * size)


TD = Rule(td)
RESIDUAL_GRADIENT = Rule(residual_gradient)
