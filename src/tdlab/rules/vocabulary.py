"""What a rule is given, and what it gives back.

A step goes from features x to features x'. A learner has weights w, perhaps secondary weights h, and a
trace z. A rule never touches these vectors. It reads scalars, and returns the multiples of z, x and x' to
add to w and h. Whatever it doesn't read or set is compiled away. Everything it reads is from before the step.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tdlab.compiling import inlined


class Step(NamedTuple):
    """The scalars of one step."""

    td_error: float
    """δ = R + γ' w·x' - w·x."""
    ratio: float
    """ρ, the target's probability of the action over the behaviour's."""
    discount: float
    """γ', which is 0 on termination."""
    decay: float
    """γλ, with the discount of the step before; 0 at the start of an episode."""
    next_trace_decay: float
    """λ', which is 0 on truncation, where the return bootstraps fully."""
    step_size: float
    """α."""
    secondary_step_size: float
    """β."""


class Dots(NamedTuple):
    """Dot products, named for their two vectors; `next` is x'."""

    w_x: float
    w_change: float
    """w·(γ'x' - x)."""
    h_x: float
    h_z: float
    """An update sees the trace with this step's features already in it."""
    z_x: float
    """With the trace as it was before this step."""
    x_x: float
    next_next: float


class Trace(NamedTuple):
    """z ← decay z + gain x."""

    decay: float
    gain: float


class Move(NamedTuple):
    """The multiples of z, x and x' to add to a vector."""

    z: float
    x: float
    next_x: float


@inlined
def move(z: float = 0.0, x: float = 0.0, next_x: float = 0.0) -> Move:
    """A `Move`, with zero for the terms that are left out."""
    return Move(float(z), float(x), float(next_x))


class Update(NamedTuple):
    """How the weights and the secondary weights move."""

    w: Move
    h: Move


@inlined
def importance_trace(step: Step, dot: Dots) -> Trace:
    """z ← ρ(γλz + x)."""
    return Trace(decay=step.ratio * step.decay, gain=step.ratio)


@dataclass(frozen=True)
class Rule:
    """A method, as every engine runs it.

    Attributes:
        update: How the weights move: a `Move`, or an `Update` if there are secondary weights.
        trace: How the trace moves, just before they do.
        secondary: Whether the method has secondary weights h.
    """

    update: Callable[[Step, Dots], Move | Update]
    trace: Callable[[Step, Dots], Trace] = importance_trace
    secondary: bool = False

    @property
    def identity(self) -> str | None:
        """Names the rule in the disk cache. A rule from outside has none, since its edits can't be seen."""
        functions = (self.update, self.trace)
        if all(function.__module__.startswith(f"{__package__}.") for function in functions):
            return f"{[function.__qualname__ for function in functions]} {self.secondary}"
        return None
