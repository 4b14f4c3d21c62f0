"""The one judge of value functions: their distance from held-out returns. Their own TD errors would not rank them."""

from collections.abc import Sequence

import numpy as np

from tdlab.arrays import Floats, sums_by
from tdlab.fitting.critic import Ratios, Values
from tdlab.fitting.folds import Folds, Part


class Judge:
    """Scores on these parts, or else on all the sample's.

    A return follows the logged rewards as far as the log follows the policy, with its ratios clipped at 1. The rest is
    filled in by the `reference`.
    """

    def __init__(self, folds: Folds, ratios: Ratios, reference: Values, parts: Sequence[Part] = ()) -> None:
        self._limits, self._clusters, self._parts = folds.survey.limits, folds.clusters, parts or folds.sample
        self._weights = np.concatenate([ratios(part) for part in self._parts])
        self._cluster = np.concatenate([part.cluster for part in self._parts])
        returns = (part.returns(np.clip(reference(part), *self._limits), ratios(part), 1.0) for part in self._parts)
        self.returns = np.concatenate(list(returns))

    def losses(self, values: Values) -> Floats:
        """Each cluster's part of the mean squared error."""
        predictions = np.clip(np.concatenate([values(part)[: len(part)] for part in self._parts]), *self._limits)
        return self._by_cluster(predictions)

    def errors(self, values: Values) -> tuple[float, float]:
        """Their root mean squared error, and the best constant's."""
        constant = self._weights @ self.returns / (self._weights.sum() or 1)
        return float(self.losses(values).sum() ** 0.5), float(self._by_cluster(constant).sum() ** 0.5)

    def _by_cluster(self, predictions: Floats | float) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            squares = self._weights * (predictions - self.returns) ** 2
        return sums_by(self._cluster, squares, self._clusters) / (self._weights.sum() or 1)


def advantage(
    folds: Folds, ratios: Ratios, challenger: Values, holder: Values, parts: Sequence[Part] = ()
) -> tuple[float, float]:
    """By how much the challenger's loss is the lower, and the standard error of that.

    Returns are completed by the mean of the two. Either alone would draw them toward itself, and so always win.
    """
    judge = Judge(folds, ratios, lambda part: (challenger(part) + holder(part)) / 2, parts)
    gains = judge.losses(holder) - judge.losses(challenger)
    rounding = 1e-18 * np.mean(judge.returns**2)  # Where both fit exactly, it is no advantage.
    return float(gains.sum() - rounding), float(gains.std() * len(gains) ** 0.5)
