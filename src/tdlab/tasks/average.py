"""A policy's long-run reward a step, and each state's value relative to it."""

from typing import NamedTuple

import numpy as np

from tdlab.arrays import Flags, Floats
from tdlab.errors import InputError
from tdlab.tasks import chains
from tdlab.tasks.outcomes import Outcomes


class PoissonSolution(NamedTuple):
    average_reward: float
    differential_values: Floats


def long_run(steps: Outcomes, start: Floats, states: Flags) -> PoissonSolution:
    """Solve v = r - r̄ + Pv over `states`, which `steps` never leave, with v of mean zero in the long run."""
    chain = chains.with_restarts(steps, start)[np.ix_(states, states)]
    rewards, classes = steps.mean(steps.reward, len(start))[states], chains.closed_classes(chain)
    if len(classes) > 1:
        raise InputError(
            f"The target policy can settle in any of {len(classes)} recurrent classes of states, so it has no single "
            "average reward. Give it a small chance of every action, or give a start that reaches only one."
        )
    distribution = chains.long_run_distribution(chain, start[states], classes)
    average, values = float(distribution @ rewards), np.zeros(len(start))
    values[states] = np.linalg.solve(np.eye(len(chain)) - chain + distribution, rewards - average)
    return PoissonSolution(average, values)
