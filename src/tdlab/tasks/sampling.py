"""Draw one run of a policy."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tdlab.arrays import Floats, Integers
from tdlab.compiling import inlined, kernel
from tdlab.tasks.outcomes import Outcomes

_CELLS_PER_OUTCOME, _MOST_CELLS = 16, 1 << 20


class Sampler:
    """Inverts each state's distribution function, with a guide table to say where to look (Chen and Asau 1974).

    The time between episodes counts as one more state, whose outcomes are the starting states.
    """

    def __init__(self, outcomes: Outcomes, start: Floats) -> None:
        self._states, self._between = outcomes.state, len(start)
        self._following = np.where(outcomes.terminated, self._between, outcomes.next_state).astype(np.uint32)
        self._cumulative = np.concatenate([outcomes.probability, start])
        edges = np.append(np.searchsorted(outcomes.state, np.arange(len(start) + 1)), len(self._cumulative))
        wanted = min(_CELLS_PER_OUTCOME * len(self._cumulative), _MOST_CELLS) // len(edges)
        # With a power of two, no rounding can put a draw in the wrong cell.
        self._guide = np.zeros((len(start) + 1, (1 << wanted.bit_length()) + 1), np.uint32)
        _tabulate(edges, self._cumulative, self._guide)

    def run(self, steps: int, seed: int, chunk: int, paired: bool) -> Iterator[tuple[Integers, bool]]:
        """Chunks of the index of each step's outcome, each with whether it is the last.

        If `paired`, each is followed by another outcome of the same state, which the run doesn't follow.
        """
        random, state = np.random.default_rng(seed), self._between
        second_random = random.spawn(1)[0] if paired else None
        for done in range(0, steps, chunk):
            drawn = np.empty(min(chunk, steps - done), np.int64)
            _walk(state, self._cumulative, self._guide, self._following, random.random((len(drawn), 2)), drawn)
            state = int(self._following[drawn[-1]])
            if second_random is not None:
                seconds = _redraw(self._states[drawn], self._cumulative, self._guide, second_random.random(len(drawn)))
                drawn = np.column_stack([drawn, seconds]).ravel()
            yield drawn, done + chunk >= steps


@kernel
def _tabulate(edges: Integers, cumulative: Floats, guide: Integers) -> None:
    """Sum each state's probabilities in place, and note the outcome at the lower end of each cell."""
    cells = guide.shape[1] - 1
    for state in range(len(guide)):
        outcome, last = edges[state], edges[state + 1] - 1
        for later in range(outcome + 1, last + 1):
            cumulative[later] += cumulative[later - 1]
        for cell in range(cells + 1):
            while outcome < last and cumulative[outcome] <= cell / cells * cumulative[last]:
                outcome += 1
            guide[state, cell] = outcome


@kernel
def _walk(
    state: Any, cumulative: Floats, guide: Integers, following: Integers, uniforms: Floats, drawn: Integers
) -> None:
    state = np.uint32(state)
    for step in range(len(drawn)):
        if state == len(guide) - 1:
            state = np.uint32(_choose(cumulative, guide[state], uniforms[step, 0]) - len(following))
        drawn[step] = outcome = _choose(cumulative, guide[state], uniforms[step, 1])
        state = following[outcome]


@kernel
def _redraw(states: Integers, cumulative: Floats, guide: Integers, uniforms: Floats) -> Integers:
    drawn = np.empty(len(states), np.int64)
    for step in range(len(states)):
        drawn[step] = _choose(cumulative, guide[states[step]], uniforms[step])
    return drawn


@inlined
def _choose(cumulative: Floats, guide: Integers, uniform: float) -> Any:
    """Most cells hold one outcome, and then there is nothing to search."""
    cell = np.uint32(uniform * (len(guide) - 1))
    first, last = guide[cell], guide[cell + np.uint32(1)]
    while first < last:
        middle = np.uint32((first + last) >> 1)
        # Scaling by the total keeps a draw inside a sum that rounding has left just under 1.
        if cumulative[middle] <= uniform * cumulative[guide[-1]]:
            first = np.uint32(middle + 1)
        else:
            last = middle
    return first
