"""Where a finite Markov chain goes in the long run, and what it earns."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph

from tdlab.arrays import Flags, Floats
from tdlab.tasks.outcomes import Outcomes


def with_restarts(steps: Outcomes, start: Floats) -> Floats:
    """A policy's undiscounted chain, in which termination leads straight to a new start."""
    return steps.matrix(~steps.terminated, len(start)) + np.outer(steps.mean(steps.terminated, len(start)), start)


def reachable(chain: Floats, sources: Flags) -> Flags:
    """The states to which some path leads from `sources`, those included."""
    graph = sparse.csr_array(chain)
    return np.isfinite(csgraph.dijkstra(graph, indices=np.flatnonzero(sources), min_only=True))


def closed_classes(chain: Floats) -> list[Flags]:
    """Each set of states that all lead to one another and to no other state."""
    graph = sparse.csr_array(chain)
    count, labels = csgraph.connected_components(graph, connection="strong")
    origins, destinations = (labels[states] for states in graph.nonzero())
    return [labels == label for label in np.setdiff1d(np.arange(count), origins[origins != destinations])]


def stationary_distribution(chain: Floats) -> Floats:
    """The stationary distribution of an irreducible chain, by Grassmann-Taksar-Heyman elimination.

    Nothing is subtracted, so even the rarest state's probability keeps its relative accuracy.
    """
    reduced = chain.copy()
    for k in range(len(chain) - 1, 0, -1):
        reduced[k, :k] += reduced[k, k + 1 :] @ reduced[k + 1 :, :k]
        reduced[:k, k] += reduced[:k, k + 1 :] @ reduced[k + 1 :, k]
        reduced[:k, k] /= reduced[k, :k].sum()
    distribution = np.ones(len(chain))
    for k in range(1, len(chain)):
        distribution[k] = distribution[:k] @ reduced[:k, k]
        distribution[: k + 1] /= distribution[: k + 1].sum()
    return distribution


def long_run_distribution(chain: Floats, start: Floats, classes: list[Flags]) -> Floats:
    """Mix the stationary distributions of the closed `classes` by the chance of ending up in each."""
    arrivals = start
    if len(classes) > 1:
        passing = reachable(chain, start > 0) & ~np.any(classes, axis=0)
        visits = linalg.solve(np.eye(passing.sum()) - chain[np.ix_(passing, passing)].T, start[passing])
        arrivals = start + visits @ chain[passing]
    distribution = np.zeros(len(chain))
    for members in classes:
        share = arrivals[members].sum() if len(classes) > 1 else 1.0
        distribution[members] = share * stationary_distribution(chain[np.ix_(members, members)])
    return distribution


def endless_states(outcomes: Outcomes, states: int) -> Flags:
    """The states that recur for ever with neither discounting nor termination."""
    fades = outcomes.mean(outcomes.continuation < 1, states) > 0
    endless = np.zeros(states, dtype=bool)
    for members in closed_classes(outcomes.matrix(outcomes.continuation, states)):
        if not fades[members].any():
            endless |= members
    return endless & np.isin(np.arange(states), outcomes.state)


def expected_returns(outcomes: Outcomes, states: int) -> Floats:
    """Solve v = r + Pv. A state from which undiscounted rewards can go on for ever gets NaN."""
    chain = outcomes.matrix(outcomes.continuation, states)
    rewards = outcomes.mean(outcomes.reward, states)
    endless = endless_states(outcomes, states)
    undefined = reachable(chain.T, endless & (rewards != 0))
    solved = ~endless & ~undefined
    values = np.where(undefined, np.nan, 0.0)
    values[solved] = np.linalg.solve(np.eye(solved.sum()) - chain[np.ix_(solved, solved)], rewards[solved])
    return values
