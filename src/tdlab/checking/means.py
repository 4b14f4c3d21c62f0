"""A rule's exact mean update on a task, with no sampling."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from tdlab.arrays import Floats, Integers, Sparse
from tdlab.checking.gaps import RuleMismatchError, relative_gap
from tdlab.checking.interpreter import Interpreter, Past
from tdlab.errors import InputError
from tdlab.learners.incremental import RuleLearner
from tdlab.tasks import Task
from tdlab.transitions import Transitions

_MOST_PAIRS, _MOST_ROUNDS = 50_000, 30
# Terms of second order in these vanish in rounding. They differ, so that mixing them up shows.
_TINY_STEPS = (2.0**-100, 2.0**-98)


def mean_update(learner: RuleLearner, task: Task, w: Floats, h: Floats) -> Floats:
    """The mean directions of w and h per step of the behaviour, while both are held still.

    The traces and the memory enter a step affinely. So their means, given the step that last moved them, solve linear
    systems over pairs of successive steps, and the mean update is the update at those means.
    """
    rows, frequencies, pairs = _successive_steps(task, learner.paired)
    plain, weights, (later, earlier) = Interpreter(learner, rows, _TINY_STEPS), np.array([w, h]), pairs.coords
    if plain.parameter is None:
        plain.parameter = np.average(np.sum(plain.x**2, axis=1), weights=frequencies)
    incoming, averaging = plain.discounts[earlier], sparse.csr_array((pairs.data, (later, np.arange(pairs.nnz))))

    def run(memory: Floats, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Each pair's trace coefficients, and its new z and changes."""
        pasts = map(Past, incoming, memory[earlier], z[earlier], y[earlier])
        results = [plain.step(t, weights, past) for t, past in zip(later, pasts, strict=True)]
        vectors = [[past.z, *changes] for _, past, changes in results]
        return np.array([trace for trace, _, _ in results], float).T, np.array(vectors)

    def stationary_mean(factors: Floats, terms: Floats) -> Floats:
        """The means of v ← factor v + term."""
        carry = sparse.csc_array((pairs.data * factors, pairs.coords), shape=pairs.shape)
        try:
            factored = splu(sparse.eye_array(len(rows), format="csc") - carry)
            if 0.5 < (totals := factored.solve(np.ones(len(rows)))).min() <= totals.max() < 1e9 or (factors < 0).any():
                return factored.solve(averaging @ terms)
        except RuntimeError:  # It is singular.
            pass
        raise InputError("The mean of this rule's trace or memory grows without bound. Lower the discount or λ.")

    memory: Floats = np.zeros(len(rows))
    z: Floats = np.zeros_like(plain.x)
    y = stationary_mean(incoming * plain.settings.trace_decay, plain.x[later])
    for _ in range(_MOST_ROUNDS):
        (decay, gain, kept), vectors = run(memory, z, y)
        slope = run(memory + 1, z, y)[0][2] - kept
        old = memory, z
        memory, z = (
            stationary_mean(slope, kept - slope * memory[earlier]),
            stationary_mean(decay, gain[:, None] * plain.x[later]),
        )
        if max(map(relative_gap, old, (memory, z))) < 1e-13:
            break
    if decay.any() and not plain.settings.trace_decay:
        raise RuleMismatchError(
            "The trace's decay must be 0 when trace_decay is, since no trace is kept then. "
            "Multiply it by step.trace_decay, and subclass TraceLearner."
        )

    # A memory that the last step alone decides has no spread, so it may enter in any way.
    rng, is_random = np.random.default_rng(0), relative_gap(kept, memory[later]) > 1e-12 or slope.any()
    spreads = [v * rng.random(v.shape) * varies for v, varies in ((memory, is_random), (z, True), (y, True))]
    above, below = (
        run(*(v + sign * spread for v, spread in zip((memory, z, y), spreads, strict=True))) for sign in (1, -1)
    )
    middle = (above[1] + below[1]) / 2
    curved = [relative_gap(middle[:, which], vectors[:, which]) for which in range(3)]
    curved += [relative_gap((above[0][2] + below[0][2]) / 2, kept), *map(relative_gap, old, (memory, z))]
    if max(curved) > 1e-10:
        raise InputError(
            "This rule is not affine in its trace and memory, so its mean can't be found exactly. Try trace_decay=0."
        )
    return np.asarray(np.tensordot(frequencies @ averaging, vectors[:, 1:], 1) / np.array(_TINY_STEPS)[:, None])


def _successive_steps(task: Task, paired: bool) -> tuple[Transitions, Floats, Any]:
    """The possible steps, their frequencies, and for each the chance that each other came just before it."""
    rows, frequencies, states, next_states = task.outcomes()
    count, shares = len(rows), np.bincount(states, frequencies, len(task.start))
    ended = rows.terminated | (shares[next_states] == 0)
    arriving = frequencies * ~ended
    starts = shares - np.bincount(next_states, arriving, len(shares))
    starts *= starts > 1e-13 * shares
    ways_in = np.bincount(next_states, ~ended, len(shares)) + ended.sum() * (starts > 0)
    if (size := ways_in[states].sum()) > _MOST_PAIRS:
        raise InputError(
            f"This task has {size:,.0f} pairs of steps, over the limit of {_MOST_PAIRS:,}. Use a smaller one."
        )

    def by_state(values: Floats, where: Integers) -> Sparse:
        return sparse.csr_array((values, (where, np.arange(count))), shape=(len(shares), count))

    last = frequencies * ended / (frequencies @ ended or 1)
    inflow = by_state(arriving, next_states) + sparse.csr_array(starts[:, None]) @ sparse.csr_array(last[None])
    given_state = by_state(1 / shares[states], states).T
    pairs = given_state @ inflow
    if paired:
        rows = Transitions.concatenate([Transitions(**rows.arrays() | {"interest": second}) for second in (0, 1)])
        pairs = sparse.block_array([[None, pairs], [given_state @ by_state(frequencies, states), None]])
    return rows, np.resize(frequencies, len(rows)), sparse.coo_array(pairs)
