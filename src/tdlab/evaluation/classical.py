"""The classical estimators, which stand beside the headline as diagnostics. They share its two passes."""

import contextlib
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tdlab.arrays import Floats
from tdlab.errors import InputError
from tdlab.evaluation.advantages import ActionEncoder
from tdlab.evaluation.result import Estimate
from tdlab.evaluation.statistic import Statistic, by_cluster, ratio
from tdlab.fitting.critic import one_step_moments, split
from tdlab.fitting.encoder import Encoder
from tdlab.fitting.folds import Folds, Part
from tdlab.fitting.target import Target
from tdlab.solvers.design import Design
from tdlab.solvers.fixed_point import NEGLIGIBLE_RIDGE, System

ACTION_VALUES, STATE_VALUES = "action-value LSTD", "state-value LSTD"
PLAIN, WEIGHTED, DOUBLY_ROBUST = "importance sampling", "weighted importance sampling", "doubly robust"
_HANDFUL = 10
_Problem: TypeAlias = tuple[Design, Design, Design, Floats]


class EpisodeWeights(NamedTuple):
    """Of the episodes' weights under products of ratios.

    Attributes:
        mean: 1, if the log shows all that the policy does.
        effective: How many of the policy's own episodes they are worth: (Σ weight)² / Σ weight².
    """

    mean: Statistic
    effective: float

    @property
    def can_be_trusted(self) -> bool:
        """Whether the log has the rare episodes that carry the weight, so that their noise shows."""
        return self.effective >= _HANDFUL and 0.5 < self.mean.value < 2

    @staticmethod
    def sums(folds: Folds, part: Part, ratios: Floats) -> tuple[Floats, float]:
        before = part.behind(1.0 * part.steps.first, part.continuation * ratios)
        final = part.behind(before * (ratios - 1) + part.steps.first, np.ones(len(part))) * ~part.follows
        return by_cluster(folds, part, final), float(final @ final)

    @classmethod
    def of(cls, totals: tuple[Floats, float], episodes: Floats) -> "EpisodeWeights":
        sums, squares = totals
        return cls(ratio(sums, episodes), float(sums.sum() ** 2 / (squares or 1)))


class Classical:
    """Give it the log's parts twice: to `sums`, and after `solve`, to `scores`."""

    def __init__(self, folds: Folds, target: Target, states: Encoder, actions: ActionEncoder) -> None:
        self._folds, self._target, self._states, self._actions = folds, target, states, actions
        self._given, self._ages = folds.log.has_propensities, len(folds.survey.reaching)
        whole = folds.kind != "block" and folds.survey.longest == self._ages
        self._reweights = self._given and whole and not folds.discounts.average
        self._solutions: dict[str, Floats] = {}

    def _problems(self, part: Part) -> dict[str, _Problem]:
        """For each LSTD: a step's features, its x - γ'x', the features of its state's value, and its weight."""
        choices, logged = self._target.choices(part), self._actions.logged(part)
        state, differences = split(part, self._states.encode(part))
        onward = self._actions.of_states(part, choices.next_chances, part.successor, part.continuation)
        start = self._actions.of_states(part, choices.chances, np.arange(len(part)), np.sign(self._folds.starts(part)))
        pairs = (state, logged), (differences, logged - onward), (state, start)
        now, change, first = (Design.of(shared.dense, own) for shared, own in pairs)
        problems: dict[str, _Problem] = {ACTION_VALUES: (now, change, first, np.ones(len(part)))}
        if self._given:
            problems[STATE_VALUES] = state, differences, state, self._target.ratios(part)
        return problems

    def sums(self, part: Part) -> dict[str, Any]:
        starts = self._folds.starts(part)
        sums: dict[str, Any] = {
            name: (one_step_moments(now, differences, part.steps.reward, weights), start.total(starts))
            for name, (now, differences, start, weights) in self._problems(part).items()
        }
        if self._reweights:
            weight, index = self._products(part), part.steps.index
            terms = weight * self._discounted(part), weight, weight * ~part.follows
            sums[WEIGHTED] = np.array([np.bincount(index, each, self._ages) for each in terms])
        return sums

    def solve(self, sums: dict[str, Any]) -> None:
        shared = self._states.ridge(1, 1)
        penalties = {
            STATE_VALUES: shared,
            ACTION_VALUES: np.append(shared[: self._states.dense_width], self._actions.penalty),
        }
        for name in penalties.keys() & sums.keys():
            with contextlib.suppress(InputError):
                moments, starts = sums[name]
                factors = System(moments).factors(NEGLIGIBLE_RIDGE * moments.rows * penalties[name])
                self._solutions[name] = np.column_stack([factors.solve(moments.b), factors.adjoint(starts)])
        if self._reweights:
            # Each time's weighted mean reward. An episode that has ended keeps its last weight, and earns 0.
            self._earned, running, ended = sums[WEIGHTED]
            total = running + np.append(0, np.cumsum(ended[:-1]))
            self._means = self._earned / np.where(total > 0, total, 1)
            self._scale = 1 / np.where(total > 0, total, np.inf)
            self._afterwards = np.append(np.cumsum((self._scale * self._means)[:0:-1])[::-1], 0)

    def scores(self, part: Part) -> dict[str, Any]:
        steps, ratios, terms, starts = part.steps, self._target.ratios(part), dict[str, Floats](), {}
        for name, (now, differences, start, weights) in self._problems(part).items():
            if (both := self._solutions.get(name)) is not None:
                errors = steps.reward - differences @ both[:, 0]
                terms[name], starts[name] = weights * (now @ both[:, 1]) * errors, start @ both[:, 0]
        if self._reweights:
            product, at = self._products(part), steps.index
            before = part.behind(1.0 * steps.first, part.continuation * ratios)
            weight, last = before * ratios, ~part.follows
            terms[PLAIN] = weight * steps.reward
            terms[WEIGHTED] = product * (
                self._scale[at] * (self._discounted(part) - self._means[at]) - last * self._afterwards[at]
            )
            terms["cut off"] = part.continuation * weight * last
        if self._given:
            terms |= {"ratios": ratios, "rows": np.ones(len(part))}
        sums = {name: by_cluster(self._folds, part, each, starts.get(name, 0.0)) for name, each in terms.items()}
        return sums | {"largest": [ratios.max()]}

    def estimates(
        self, totals: dict[str, Any], episodes: Floats, robust: Statistic, episode_weights: EpisodeWeights
    ) -> tuple[dict[str, Estimate], dict[str, float | None]]:
        """Each estimator's answer, and the diagnostics of the ratios. The doubly robust one is given."""

        def mean(name: str) -> Statistic:
            return ratio(totals[name], episodes)

        names = ACTION_VALUES, STATE_VALUES, PLAIN, WEIGHTED, DOUBLY_ROBUST
        why = "needs many episodes, none very long" if self._given else "needs propensities"
        estimates = dict.fromkeys(names, Estimate(None, note=why))
        if self._folds.discounts.average:
            estimates |= dict.fromkeys(names[2:], Estimate(None, note="does not apply to a long-run average"))
        for name in names[: 1 + self._given]:
            estimates[name] = (
                self._shown(mean(name)) if name in totals else Estimate(None, note="has no finite solution")
            )
        found = dict.fromkeys(("effective_episodes", "mean_ratio", "mean_ratio_error", "largest_ratio"))
        if self._given:
            ratios = ratio(totals["ratios"], totals["rows"])
            found |= {"mean_ratio": ratios.value, "mean_ratio_error": ratios.error}
            found["largest_ratio"] = float(max(totals["largest"]))
        if self._reweights:
            mean_weight, effective = episode_weights
            found["effective_episodes"] = effective if np.isfinite(effective) else None
            thin = "rests on a handful of episodes" if effective < _HANDFUL else ""
            partial = "leaves out what comes after an episode is cut off" if mean("cut off").value > 0.01 else thin
            if mean_weight.value < 1 - 3 * mean_weight.error - 1e-9:
                partial = f"episodes' weights average {mean_weight.value:.2g}, not 1, so it misses rare ones"
            estimates[PLAIN] = self._shown(mean(PLAIN), partial)
            estimates[WEIGHTED] = self._shown(Statistic(float(self._scale @ self._earned), totals[WEIGHTED]), partial)
            estimates[DOUBLY_ROBUST] = self._shown(robust, thin)
        return estimates, found

    def _discounted(self, part: Part) -> Floats:
        return part.behind(1.0 * part.steps.first, part.continuation) * part.steps.reward

    def _products(self, part: Part) -> Floats:
        """Of each episode's ratios so far."""
        ratios = self._target.ratios(part)
        return part.behind(1.0 * part.steps.first, ratios) * ratios

    def _shown(self, estimate: Statistic, note: str = "") -> Estimate:
        if not np.isfinite(estimate.value):
            return Estimate(None, note="the product of ratios overflows")
        low, high = self._folds.survey.possible
        if not low - 1e-6 * (high - low) <= estimate.value <= high + 1e-6 * (high - low):
            note = f"outside [{low:.6g}, {high:.6g}], the range of possible returns"
        return Estimate(estimate.value, estimate.interval(), note)
