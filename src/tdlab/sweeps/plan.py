"""Everything that decides a sweep's result."""

from dataclasses import dataclass

import numpy as np

from tdlab.learners.lanes import Schedule
from tdlab.sweeps.blocks import LearnerBlock
from tdlab.sweeps.problems import Problem


def run_seed(seed: int, run: int) -> int:
    """Sweeps with different seeds share no runs, and more runs leave the earlier ones as they were."""
    return int(np.random.SeedSequence(seed, spawn_key=(run,)).generate_state(1)[0])


@dataclass(frozen=True)
class SweepPlan:
    problem: Problem
    blocks: list[LearnerBlock]
    schedule: Schedule
    runs: int
    seed: int
