"""What a rule is given, and what it gives back.

A step goes from features x to features x'. A learner has weights w, perhaps secondary weights h, and a
trace z. A rule never touches these vectors. It reads scalars, and returns the multiples of z, x and x' to
add to w and h. Whatever it doesn't read or set is compiled away.
"""

import functools
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tdlab.compiling import inlined
from tdlab.errors import InputError
from tdlab.rules.vetting import holds_floats, is_a, returned_type, with_helpers


class Step(NamedTuple):
    """The scalars of one step.

    Attributes:
        td_error: δ = R + γ'w·x' - w·x.
        ratio: ρ, the target's probability of the action over the behaviour's.
        discount: γ', which is 0 on termination.
        incoming_discount: γ, the discount of the step before; 0 at the start of an episode.
        trace_decay: λ.
        next_trace_decay: λ', which is 0 on truncation, where the return bootstraps fully.
        target_probability: π, if the rule `reads` it.
        interest: How much the state matters.
        h_ratio: What multiplies (h·x)x in the secondary update: ρ, or 1 in the published form.
        memory: What the rule's trace kept from the step before; 0 at first.
        parameter: A setting of the method's own.
        step_size: α.
        secondary_step_size: β.
    """

    td_error: float
    ratio: float
    discount: float
    incoming_discount: float
    trace_decay: float
    next_trace_decay: float
    target_probability: float
    interest: float
    h_ratio: float
    memory: float
    parameter: float
    step_size: float
    secondary_step_size: float


class Dots(NamedTuple):
    """Dot products, named for their two vectors.

    `change` is γ'x' - x, and y ← γλy + x is a trace that ignores ratios. A rule's trace function sees z and y as they
    were before the step, and its update sees them with x already in. Those after `h_z` cost extra, so they are NaN
    unless the rule `reads` them.
    """

    w_x: float
    w_change: float
    h_x: float
    h_z: float
    h_y: float
    z_x: float
    z_z: float
    x_x: float
    change_change: float
    x_change: float


class Trace(NamedTuple):
    """z ← decay z + gain x, and a number to remember for the next step. At λ = 0 the decay must be 0."""

    decay: float
    gain: float
    memory: float = 0.0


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
    """How the weights and the secondary weights move. `h_shrink` takes that share of h away first."""

    w: Move
    h: Move
    h_shrink: float = 0.0


@inlined
def importance_trace(step: Step, dot: Dots) -> Trace:
    """z ← ρ(γλz + x)."""
    return Trace(decay=step.ratio * step.incoming_discount * step.trace_decay, gain=step.ratio)


_OPTIONAL = (*Dots._fields[4:], "target_probability")


@dataclass(frozen=True)
class Rule:
    """A method, as every engine runs it. Its functions must be ones that Numba can compile.

    Attributes:
        update: How the weights move: a `Move`, or an `Update` if there are secondary weights.
        trace: How the trace moves, just before they do.
        secondary: Whether the method has secondary weights h.
        reads: Which it uses of h_y, z_x, z_z, x_x, change_change, x_change and target_probability.
        proportional: Whether the move is δ times something that no weight affects. Many predictions then share it.
    """

    update: Callable[[Step, Dots], Move | Update]
    trace: Callable[[Step, Dots], Trace] = importance_trace
    secondary: bool = False
    reads: tuple[str, ...] = ()
    proportional: bool = False
    _token: uuid.UUID = field(default_factory=uuid.uuid4, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "reads", (self.reads,) if isinstance(self.reads, str) else tuple(self.reads))
        if unknown := set(self.reads) - set(_OPTIONAL):
            raise InputError(f"reads has {sorted(unknown)}, but it may only name {', '.join(_OPTIONAL)}.")
        for function in (self.update, self.trace):
            for part in with_helpers(function):
                if undeclared := set(part.__code__.co_names) & set(_OPTIONAL) - set(self.reads):
                    raise InputError(f"{part.__name__} uses {min(undeclared)}. Name it in the rule's `reads`.")
        if self.identity is None:
            self._check_results()

    def __reduce__(self) -> tuple[object, ...]:
        _BY_TOKEN.setdefault(self._token, self)
        return _same_rule, (self._token, self.update, self.trace, self.secondary, self.reads, self.proportional)

    def _check_results(self) -> None:
        trace, update = (returned_type(function, Step, Dots) for function in (self.trace, self.update))
        if not is_a(trace, Trace):
            raise InputError(f"{self.trace.__name__} must return Trace(decay, gain), not {trace}.")
        if self.secondary and not (is_a(update, Update) and all(holds_floats(part, Move) for part in update.types[:2])):
            raise InputError(f"{self.update.__name__} must return Update(w=move(...), h=move(...)), not {update}.")
        if not self.secondary and not holds_floats(update, Move):
            raise InputError(
                f"{self.update.__name__} must return move(...), or an Update if secondary=True, not {update}."
            )

    @functools.cached_property
    def trace_ignores_learning(self) -> bool:
        """Whether the trace is the same for any weights and step sizes. An outside rule's names might not show it."""
        learnt = {"td_error", "step_size", "secondary_step_size", *Dots._fields}
        names = (name for part in with_helpers(self.trace) for name in part.__code__.co_names)
        return self.identity is not None and learnt.isdisjoint(names)

    @property
    def identity(self) -> str | None:
        """Names the rule in the disk cache. A rule from outside has none, since its edits can't be seen."""
        functions = (self.update, self.trace)
        if all(str(function.__module__).startswith(f"{__package__}.") for function in functions):
            return f"{[function.__qualname__ for function in functions]} {self.secondary} {self.reads}"
        return None


_BY_TOKEN: dict[uuid.UUID, Rule] = {}


def _same_rule(token: uuid.UUID, *fields: Any) -> Rule:
    """A process builds each rule once, since that compiles it. Each `partial_fit` copies one, and so does each job."""
    if token not in _BY_TOKEN:
        _BY_TOKEN[token] = Rule(*fields)
    return _BY_TOKEN[token]
