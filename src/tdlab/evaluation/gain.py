"""The headline estimator: a policy's gain over the logging policy, as the value of that policy's advantages.

docs/evaluate.md derives the score. With everything fitted on other folds, an episode scores

    U(S₀) + Σₜ w [(ρ - 1)Â + ρ(γU' - U - g) + Σₐ πg] + (1 - λ)(w - w_b)Â

It is the performance difference lemma, made doubly robust as in double reinforcement learning.
"""

import contextlib
import functools
from typing import NamedTuple, TypeAlias

import numpy as np

from tdlab.arrays import Floats
from tdlab.errors import InputError
from tdlab.evaluation.statistic import by_cluster
from tdlab.evaluation.views import View
from tdlab.fitting.critic import one_step_moments, split
from tdlab.fitting.encoder import Encoder
from tdlab.fitting.folds import Folds, Part
from tdlab.solvers.bordered import corner
from tdlab.solvers.fixed_point import System
from tdlab.solvers.moments import Moments

TRACE_DECAYS = (0.0, 0.4, 0.65, 0.8, 0.9, 1.0)
LOGGED, PRODUCTS, UNSHRUNK = "logged", "products", "unshrunk"
# These were chosen on the tuning worlds of benchmarks/calibration.py. Ridges are in rows: on labels, and on the rest.
_RIDGES, _OFF_POLICY_RIDGES, _DAMPING = (0.2, 0.1), (4.0, 1.0), 0.5
_LEAST_VARIANCE = 0.01
_SLIGHT_RIDGES = (1e-4, 1e-4)

Scores: TypeAlias = dict[str | float, Floats]
Sums: TypeAlias = tuple[Moments, Moments, Floats, float]


class Nuisances(NamedTuple):
    """From the other folds.

    Attributes:
        logged_values, gains: V and U, of a part's states.
        logged_weights, weights: w_b and w, of its steps: how much each counts toward either policy's start value.
    """

    logged_values: Floats
    gains: Floats
    logged_weights: Floats
    weights: Floats


class Gain:
    """The estimator in one view of time. It takes two passes: `sums` and, once they are solved, `scores`."""

    def __init__(self, folds: Folds, view: View, encoder: Encoder) -> None:
        self._folds, self.view, self.encoder = folds, view, view.encoder(encoder)
        self._weights: dict[int, Floats] = {}
        self._unshrunk: dict[int, Floats] = {}

    def sums(self, part: Part, ratios: Floats) -> Sums:
        """LSTD's under the logging policy and under the target; the first states' features; and the squared ratios."""
        now, differences = split(part, self.encoder.encode(part), self.view.continuation(part))
        weights = self.view.row_weights(part)
        logged, target = (one_step_moments(now, differences, part.steps.reward, weights * each) for each in (1, ratios))
        return logged, target, now.total(self._folds.starts(part)), float(ratios @ ratios)

    def narrowed(self, sums: Sums, encoder: Encoder) -> Sums:
        """As that encoder would give them, which lacks at most one of this one's dense blocks."""
        logged, target, starts, squares = sums
        if not (spare := [block for block in self.encoder.blocks if block not in encoder.blocks]):
            return sums
        columns = self.encoder.columns(*spare)
        return logged.omitting(columns), target.omitting(columns), np.delete(starts, columns), squares

    def solve(self, fold: int, logged: Moments, target: Moments, starts: Floats, squares: float) -> None:
        """From the other folds' sums: each policy's LSTD, and its adjoint."""
        if self._folds.starts_are_given:
            starts = self._starts * logged.rows / self._folds.survey.transitions
        factors = System(logged).factors(self.encoder.ridge(*_RIDGES))
        values, weights = factors.solve(logged.b), factors.adjoint(starts)
        gains, shifts = self._departure(logged, target, values, weights, squares / logged.rows)
        self._weights[fold] = np.column_stack([values, gains, weights, weights + shifts])

    def solve_unshrunk(self, fold: int, target: Moments) -> None:
        """Undo the ridge, which ends any loop that the policy would stay in and the log soon leaves."""
        values = self._weights[fold][:, :2].sum(axis=1)
        with contextlib.suppress(InputError):  # If there is no solution, there is nothing to check by.
            values += System(target).factors(self.encoder.ridge(*_SLIGHT_RIDGES)).solve(target.b - target.a @ values)
        self._unshrunk[fold] = values

    def unshrunk(self, part: Part) -> Floats:
        """U without the ridge, as far as returns allow."""
        limits = np.divide(self._folds.survey.limits, self._folds.discounts.scale)
        values = np.clip(self.encoder.encode(part) @ self._unshrunk[part.fold], *limits)
        return np.asarray(values - self.nuisances(part).logged_values)

    @functools.cached_property
    def _starts(self) -> Floats:
        """The features of a few long episodes' first states, which are taken as given."""
        return self._folds.total(lambda part: self.encoder.encode(part).head(len(part)).total(1.0 * part.steps.first))

    def _departure(
        self, logged: Moments, target: Moments, values: Floats, weights: Floats, noise: float
    ) -> tuple[Floats, Floats]:
        """U, and w - w_b. Both are drawn toward the logging policy as firmly as the ratios vary. `noise` is E[ρ²]."""
        ridge = self.encoder.ridge(*_OFF_POLICY_RIDGES) * max(noise - 1, _LEAST_VARIANCE)
        factors = System(target).factors(ridge)
        # Off-policy, A can come near to singular in its dense features. As in Fuller's estimator, what its noise hides
        # is damped: their equations may be missed, at a price in line with that noise.
        dense = self.encoder.dense_width
        slack = np.zeros((len(ridge), dense))
        slack[:dense] = np.linalg.cholesky(corner(target.c, dense) + np.diag(ridge[:dense] + 1e-9))
        moves = factors.solve(slack)
        pulls = (logged.a @ moves + logged.a.T @ moves) * (_DAMPING * noise / corner(logged.c, 1))
        price = np.eye(dense) + moves.T @ pulls
        gains = factors.solve(target.b - logged.b + (logged.a @ values - target.a @ values))
        query = logged.a.T @ weights - target.a.T @ weights
        gains -= moves @ np.linalg.solve(price, pulls.T @ gains)
        shifts = factors.adjoint(query - pulls @ np.linalg.solve(price, moves.T @ query))
        # The adjoint also makes up for the chance ratios of these folds, which others don't share. So that is undone.
        flow = target.c @ (weights + shifts) - logged.c @ weights + ridge * shifts
        return gains, System(Moments(logged.c, flow, logged.c, logged.rows)).fixed_point(
            self.encoder.ridge(_RIDGES[0], _OFF_POLICY_RIDGES[1])
        )

    def nuisances(self, part: Part) -> Nuisances:
        return part.memo(self._nuisances)

    def _nuisances(self, part: Part) -> Nuisances:
        values, gains, *weights = (self.encoder.encode(part) @ self._weights[part.fold]).T
        row_weights = self.view.row_weights(part)
        return Nuisances(values, gains, *(row_weights * each[: len(part)] for each in weights))

    def td_errors(self, part: Part) -> Floats:
        """Under the target policy, in a column for each fold's values."""
        weights = [
            self._weights.get(fold, self._weights[part.fold])[:, :2].sum(axis=1) for fold in range(self._folds.count)
        ]
        values = self.encoder.encode(part) @ np.column_stack(weights)
        return np.column_stack([part.td_errors(each, self.view.continuation(part)) for each in values.T])

    def scores(self, part: Part, ratios: Floats, control: Floats, unshrunk: Floats) -> Scores:
        """By cluster: the logging policy's value, and the gain at each λ. `control` is Σπg - ρg."""
        found, continuation, folds = self.nuisances(part), self.view.continuation(part), self._folds
        errors, gains = part.td_errors(found.logged_values, continuation), found.gains[: len(part)]
        onward = ratios * (continuation * found.gains[part.successor] - gains) + control
        logged = by_cluster(folds, part, found.logged_weights * errors, found.logged_values[: len(part)])
        scores: Scores = {LOGGED: logged}
        shared = by_cluster(folds, part, found.weights * onward, gains)
        excess, shift = found.weights * (ratios - 1), found.weights - found.logged_weights
        for decay in TRACE_DECAYS if folds.survey.longest > 1 else TRACE_DECAYS[:1]:
            advantages = part.ahead(errors, decay * continuation)
            scores[decay] = shared + folds.by_cluster(part, (excess + (1 - decay) * shift) * advantages)
        # If w is the policy's occupancy, any other U gives the same.
        change = unshrunk - found.gains
        flows = ratios * (continuation * change[part.successor] - change[: len(part)])
        scores[UNSHRUNK] = scores[0.0] + by_cluster(folds, part, found.weights * flows, change[: len(part)])
        # The same with w replaced by the product of the episode's ratios so far, which assumes nothing of the state.
        weights, discounts = (part.behind(1.0 * part.steps.first, continuation * each) for each in (ratios, 1))
        scores[PRODUCTS] = by_cluster(folds, part, weights * onward + (weights * ratios - discounts) * errors, gains)
        return scores
