"""Quantities that build up along an episode, worked out a batch at a time."""

import numpy as np

from tdlab.arrays import Floats
from tdlab.logs import Steps
from tdlab.solvers.traces import accumulate


class Running:
    """y ← factor × y + term after each step, from `start` at an episode's first step.

    After a break in an episode's record it is 0.
    """

    def __init__(self, start: float = 0.0) -> None:
        self._start, self._carried = start, 0.0

    def before(self, steps: Steps, factor: Floats | float, term: Floats | float = 0.0) -> Floats:
        """Its value as each step begins."""
        goes_on = ~(steps.terminated | steps.truncated)
        terms = np.append(self._carried, np.where(goes_on, term, 0.0))
        terms[:-1] += self._start * steps.first
        values = accumulate(np.append(0.0, np.where(goes_on, factor, 0.0)), terms)
        self._carried = values[-1]
        return values[:-1]
