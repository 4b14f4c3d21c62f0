"""Draw one run of a policy."""

import numpy as np

from tdlab.arrays import Flags, Floats, Integers
from tdlab.compiling import kernel
from tdlab.tasks.outcomes import Outcomes


def draw(outcomes: Outcomes, start: Floats, steps: int, seed: int) -> Outcomes:
    """The outcome of each step, with a fresh start after each termination."""
    edges = np.searchsorted(outcomes.state, np.arange(len(start) + 1))
    cumulative = np.concatenate([part.cumsum() for part in np.split(outcomes.probability, edges[1:-1])])
    uniforms = np.random.default_rng(seed).random((steps, 2))
    drawn = _walk(start.cumsum(), edges, cumulative, outcomes.next_state, outcomes.terminated, uniforms)
    return Outcomes._make(column[drawn] for column in outcomes)


@kernel
def _walk(
    start: Floats, edges: Integers, cumulative: Floats, next_state: Integers, ends: Flags, uniforms: Floats
) -> Integers:
    drawn = np.empty(len(uniforms), np.int64)
    state = -1
    for step in range(len(uniforms)):
        # Scaling by the total keeps a draw inside a sum that rounding has left just under 1.
        if state < 0:
            state = int(np.searchsorted(start, uniforms[step, 0] * start[-1], side="right"))
        choices = cumulative[edges[state] : edges[state + 1]]
        outcome = edges[state] + np.searchsorted(choices, uniforms[step, 1] * choices[-1], side="right")
        drawn[step] = outcome
        state = -1 if ends[outcome] else next_state[outcome]
    return drawn
