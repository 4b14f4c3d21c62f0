"""Means and spreads over runs, gathered a run at a time."""

from typing import NamedTuple

import numpy as np

from tdlab.arrays import Floats, Integers
from tdlab.sweeps.blocks import Scores


class RunTotals(NamedTuple):
    """Welford's sums of a block's `Scores`. Runs are added in order, so the rounding is the same every time."""

    runs: int
    mean: Floats
    squares: Floats
    diverged: Integers

    @classmethod
    def zero(cls, learners: int, points: int) -> "RunTotals":
        return cls(0, np.zeros((learners, 2 + points)), np.zeros((learners, 2 + points)), np.zeros(learners, int))

    def plus(self, scores: Scores) -> "RunTotals":
        gap = scores.errors - self.mean
        mean = self.mean + gap / (self.runs + 1)
        return RunTotals(
            self.runs + 1, mean, self.squares + gap * (scores.errors - mean), self.diverged + scores.diverged
        )

    def estimates(self) -> tuple[Floats, Floats]:
        """Means and standard errors. One diverged run makes the mean infinite, and leaves no standard error."""
        failed = self.diverged[:, None] > 0
        spread = np.sqrt(self.squares / (self.runs * (self.runs - 1))) if self.runs > 1 else np.nan
        return np.where(failed, np.inf, self.mean), np.where(failed, np.nan, np.broadcast_to(spread, self.mean.shape))
