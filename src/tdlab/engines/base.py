"""What an engine offers a learner."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from tdlab.arrays import Floats, Integers
from tdlab.engines.plan import EngineSettings, Plan, RowArrays, ScalarState
from tdlab.transitions import Transitions


class Engine(ABC):
    """The vectors and scalars of one or several predictions, laid out for one kernel.

    `scalar_state` has a row for each prediction.

    Args:
        plan: The rule, and the vectors that it needs.
        settings: The scalars that are the same for every step.
        vectors: Starting values, by their names in `plan.vectors`; zero where left out.
    """

    def __init__(self, plan: Plan, settings: EngineSettings, vectors: Mapping[str, Floats]) -> None:
        self.plan = plan
        self.settings = settings
        self.feature_count = int(settings.feature_count)
        self.shape = vectors["weights"].shape
        self.scalar_state = np.tile(ScalarState(), (math.prod(self.shape[1:]), 1))

    @abstractmethod
    def learn(self, data: Transitions, rows: RowArrays) -> bool:
        """Take a step for each row. Stop and return False if a prediction is not finite or is out of bounds."""

    @abstractmethod
    def vector(self, name: str, features: Integers | slice = slice(None)) -> Floats:
        """A copy of one of `plan.vectors`, or of its entries for some features."""
