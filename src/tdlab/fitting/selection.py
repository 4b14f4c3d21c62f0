"""Choose features, a ridge and λ on held-out episodes. The simpler choice stays unless another clearly beats it."""

import contextlib
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tdlab.arrays import Floats
from tdlab.errors import InputError
from tdlab.fitting.blocks import Block
from tdlab.fitting.critic import Critic, Ratios, Values, moments_of, trees_for_residuals
from tdlab.fitting.encoder import Encoder, clocks
from tdlab.fitting.folds import Folds, Part
from tdlab.fitting.held_out import Judge, advantage
from tdlab.fitting.trees import THOROUGH, Booster
from tdlab.solvers.fixed_point import NEGLIGIBLE_RIDGE
from tdlab.solvers.moments import Moments

TRACE_DECAYS = (0.0, 0.5, 0.8, 0.95, 1.0)
# These were chosen on the tuning worlds of benchmarks/values.py. A win is in standard errors.
_CLEAR_WIN, _WIN_FOR_TREES, _TREE_TRACE_DECAYS = 2.0, 1.0, (0.8, 0.5)
_POOLINGS = (1.0, 0.0, 30.0)
# In rows. A history's features are nearly collinear, and would part wildly at ages beyond the record.
_HISTORY_RIDGE = 3.0


@dataclass(frozen=True)
class Candidate:
    """A way to fit.

    Attributes:
        pooling: The ridge on labels' and sparse features, in rows.
        critic: None if no episodes can be held out, or the others determine no values.
    """

    encoder: Encoder
    trace_decay: float
    pooling: float
    critic: Critic | None = None

    def values(self, part: Part) -> Floats:
        assert self.critic is not None
        return self.critic.values(part)


class Selection:
    """Chooses among features, poolings and `trace_decays`, of which the first is the default.

    Args:
        ridge: On all features, in place of the pooling.
    """

    def __init__(self, folds: Folds, ratios: Ratios, trace_decays: Sequence[float], ridge: float | None) -> None:
        self._folds, self._ratios, self._trace_decays, self._ridge = folds, ratios, trace_decays, ridge

    def ridge(self, candidate: Candidate) -> Floats:
        if self._ridge is not None:
            return candidate.encoder.ridge(self._ridge, self._ridge)
        least = NEGLIGIBLE_RIDGE * self._folds.survey.transitions * candidate.encoder.ridge(1, 0).any()
        return candidate.encoder.ridge(
            max(candidate.pooling, least), _HISTORY_RIDGE if self._folds.log.recipe else least
        )

    def linear(self, encoder: Encoder) -> Candidate:
        """The best fit on these features."""
        free = self._ridge is None and self._folds.log.feature_columns and encoder.has_labels
        poolings = _POOLINGS if free else _POOLINGS[:1]
        default, *others = itertools.chain(*(self._fits(encoder, decay, poolings) for decay in self._trace_decays))
        return self._best(default, others, _CLEAR_WIN)

    def learnt(self, holder: Candidate, timed: bool) -> Candidate:
        """The holder; or if it is better, a fit that also has trees and, if `timed`, the step's index."""
        if holder.critic is None:
            return holder
        folds, base = self._folds, holder
        if timed:
            ramps: list[Block] = clocks(folds, np.ones(len(folds.survey.reaching)))
            base = self.linear(holder.encoder.plus(*ramps))
        best = self._best(base, [self._boosted(base, timed)], _WIN_FOR_TREES) if folds.log.feature_columns else base
        return self._best(holder, [best], _CLEAR_WIN) if timed else best

    def _boosted(self, base: Candidate, timed: bool) -> Candidate:
        """Fitted λ-return iteration. Each round's returns are completed by the last round's values, so λ can fall.

        One set of trees learns what the base misses. Another starts from a constant, since greedy splits find an
        interaction by its main effects, which the base has taken out.
        """
        if base.critic is None:
            return base
        folds, ratios, latest = self._folds, self._ratios, base
        booster = Booster(folds, THOROUGH, step=timed)
        mean = np.mean(np.concatenate([base.values(part) for part in folds.sample]))
        starts: list[Values] = [base.values] + [lambda part: np.full(len(part.states), mean)] * (not timed)
        for decay in _TREE_TRACE_DECAYS[-1:] if timed or folds.survey.longest == 1 else _TREE_TRACE_DECAYS:
            trees = [trees_for_residuals(folds, booster, start, ratios, decay, latest.values) for start in starts]
            if any(trees):
                [fitted] = self._fits(base.encoder.plus(*trees), self._trace_decays[0], [base.pooling])
                # Trees that only echo the other folds' noise take a negative weight, and would seem to predict.
                own = slice(base.encoder.dense_width, fitted.encoder.dense_width)
                if fitted.critic and sum(weights[own].sum() for weights in fitted.critic.weights.values()) > 0:
                    latest = fitted
        return base if latest is base else self.linear(latest.encoder)

    def errors(self, candidate: Candidate) -> tuple[float, float] | tuple[None, None]:
        """Its held-out error, and a constant's."""
        if candidate.critic is None:
            return None, None
        return Judge(self._folds, self._ratios, candidate.values).errors(candidate.values)

    def _fits(self, encoder: Encoder, trace_decay: float, poolings: Sequence[float]) -> list[Candidate]:
        candidates, sums = [Candidate(encoder, trace_decay, pooling) for pooling in poolings], dict[int, Moments]()
        for at, each in enumerate(candidates if self._folds.count > 1 else ()):
            with contextlib.suppress(InputError):  # Its sums overflow, or determine no values.
                sums = sums or self._folds.reduce_sample(
                    lambda part: moments_of(part, encoder, self._ratios, trace_decay)
                )
                candidates[at] = Candidate(
                    encoder, trace_decay, each.pooling, Critic.solving(encoder, sums, self.ridge(each))
                )
        return candidates

    def _best(self, holder: Candidate, challengers: Iterable[Candidate], standard_errors: float) -> Candidate:
        if holder.critic is None:
            return holder
        fitted = (each for each in challengers if each.critic)
        margins = [(advantage(self._folds, self._ratios, each.values, holder.values), each) for each in fitted]
        clear = [(margin, each) for (margin, error), each in margins if margin > standard_errors * error]
        return max(clear, key=lambda pair: pair[0], default=(0, holder))[1]
