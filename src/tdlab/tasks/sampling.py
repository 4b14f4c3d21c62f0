"""Draw one run of a policy."""

from collections.abc import Iterator

import numpy as np

from tdlab.arrays import Floats, Integers
from tdlab.compiling import inlined, kernel
from tdlab.tasks.outcomes import Outcomes

_BETWEEN_EPISODES = -1


def draw(outcomes: Outcomes, start: Floats, steps: int, seed: int, chunk: int, paired: bool) -> Iterator[Integers]:
    """The index of each step's outcome, `chunk` steps at a time, with a fresh start after each termination.

    If `paired`, each is followed by another outcome of the same state, which the run doesn't follow.
    """
    edges = np.searchsorted(outcomes.state, np.arange(len(start) + 1))
    cumulative = np.concatenate([part.cumsum() for part in np.split(outcomes.probability, edges[1:-1])])
    following = np.where(outcomes.terminated, _BETWEEN_EPISODES, outcomes.next_state)
    random = np.random.default_rng(seed)
    (second_random,) = random.spawn(1)
    state = _BETWEEN_EPISODES
    for done in range(0, steps, chunk):
        uniforms = random.random((min(chunk, steps - done), 2))
        drawn = _walk(state, start.cumsum(), edges, cumulative, following, uniforms)
        state = following[drawn[-1]]
        if paired:
            seconds = _redraw(outcomes.state[drawn], edges, cumulative, second_random.random(len(drawn)))
            drawn = np.column_stack([drawn, seconds]).ravel()
        yield drawn


@kernel
def _walk(
    state: int, start: Floats, edges: Integers, cumulative: Floats, following: Integers, uniforms: Floats
) -> Integers:
    drawn = np.empty(len(uniforms), np.int64)
    for step in range(len(uniforms)):
        if state == _BETWEEN_EPISODES:
            state = _choose(start, 0, len(start), uniforms[step, 0])
        drawn[step] = _choose(cumulative, edges[state], edges[state + 1], uniforms[step, 1])
        state = following[drawn[step]]
    return drawn


@kernel
def _redraw(states: Integers, edges: Integers, cumulative: Floats, uniforms: Floats) -> Integers:
    drawn = np.empty(len(states), np.int64)
    for step, state in enumerate(states):
        drawn[step] = _choose(cumulative, edges[state], edges[state + 1], uniforms[step])
    return drawn


@inlined
def _choose(cumulative: Floats, first: int, stop: int, uniform: float) -> int:
    """An index in [first, stop), by a binary search with no branch for the processor to mispredict."""
    # Scaling by the total keeps a draw inside a sum that rounding has left just under 1.
    level, count = uniform * cumulative[stop - 1], stop - first
    while count > 1:
        half = count // 2
        first += half * (cumulative[first + half - 1] <= level)
        count -= half
    return first
