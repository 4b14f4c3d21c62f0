"""Least-squares policy iteration: value the policy by LSTD, regress its TD errors on the actions, and be greedy."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tdlab.arrays import Floats
from tdlab.evaluation.propensities import Propensities
from tdlab.fitting.columns import StateColumns
from tdlab.fitting.critic import Critic, Ratios, Values, moments_of, trees_for_residuals
from tdlab.fitting.encoder import clocks, column_encoder
from tdlab.fitting.folds import Folds, Part
from tdlab.fitting.learnt_policy import ActionScores, LearntPolicy, greedy, with_total
from tdlab.fitting.survey import pair_codes
from tdlab.fitting.trees import QUICK, THOROUGH, Booster
from tdlab.fitting.waves import waves
from tdlab.improving.contrasts import Decisions, learn_contrasts
from tdlab.improving.offsets import Offsets
from tdlab.logs.steps import Steps, present
from tdlab.solvers.fixed_point import System

# These were chosen on the control and decisions worlds of benchmarks/policies.py.
_ITERATIONS, _REACH, _MOST_LINEAR, _LARGEST_RATIO = 3, 4.0, 64, 10.0
_LONG_TRACE_DECAY, _DISAGREE, _POOLING = 0.8, 3.0, 1.0


class PolicyIteration:
    """Starts from the logging policy, as estimated."""

    def __init__(self, folds: Folds) -> None:
        self._folds, log = folds, folds.log
        self._actions = len(log.actions)
        self._quick, self._thorough = (Booster(folds, effort, step=False) for effort in (QUICK, THOROUGH))
        self._columns = column_encoder(folds, None, _REACH, _MOST_LINEAR)
        counts = with_total(folds.survey.pairs[:, : self._actions])
        logits = ActionScores(*Propensities(folds, self._columns, self._thorough).linear_form())
        nothing = replace(logits, weights=0 * logits.weights)
        self._start = LearntPolicy(
            StateColumns.of(log, False), log.actions, counts, logits, nothing, 0 * counts, self._available()
        )
        self._offsets = Offsets(folds, self._decisions)

    def run(self, progress: Callable[[float], None]) -> LearntPolicy:
        policy = self._start
        ratios: Ratios = lambda part: self._decisions(part).weights  # noqa: E731
        iterations = _ITERATIONS if self._folds.survey.longest > 1 else 1
        for done in range(iterations):
            values = self._values(ratios)
            policy, improved = self._improved(values, ratios, trace_decay=0.0)
            if not done and iterations > 1 and self._is_misled(values, ratios, improved):
                # The state doesn't sum up the past. No error in the values can bias whole returns.
                return self._improved(values, ratios, trace_decay=1.0)[0]
            ratios = improved
            progress((done + 1) / iterations)
        return policy

    def _decisions(self, part: Part) -> Decisions:
        return part.memo(self._decided)

    def _decided(self, part: Part) -> Decisions:
        """Rows are weighted as if the logging policy were the estimated one, so that no unlogged cause confounds."""
        logging, action = self._start.logging(part), pair_codes(part.steps, self._actions)[1]
        taken = action[:, None] == np.arange(self._actions)
        chosen, chance = taken.any(axis=1), np.sum(logging * taken, axis=1)
        known = part.steps.propensity
        weights = np.where(
            chosen, np.minimum(chance / (chance if known is None else known).clip(1e-300), _LARGEST_RATIO), 1
        )
        return Decisions(taken, (taken - logging) * chosen[:, None], weights)

    def _values(self, ratios: Ratios) -> Values:
        folds, encoder = self._folds, self._columns
        if folds.log.feature_columns:
            encoder = encoder.plus(clocks(folds, np.ones(len(folds.survey.reaching)))[0])
            critic = Critic.on_sample(folds, encoder, ratios, encoder.ridge(3, 3))
            trees = trees_for_residuals(folds, self._quick, critic.values, ratios, _LONG_TRACE_DECAY)
            encoder = encoder.plus(trees, waves(encoder, [trees]))
        weights = System(folds.total(lambda part: moments_of(part, encoder, ratios))).fixed_point(
            encoder.ridge(_POOLING, 1)
        )
        return lambda part: encoder.encode(part) @ weights

    def _improved(self, values: Values, ratios: Ratios, trace_decay: float) -> tuple[LearntPolicy, Ratios]:
        """The greedy policy, and the ratios by which to value it: drawn toward 1 as far as its evidence is weak."""

        def errors(part: Part) -> Floats:
            own = values(part)
            return part.returns(own, ratios(part), trace_decay) - own[: len(part)]

        folds, decisions = self._folds, self._decisions
        contrasts, explained = learn_contrasts(
            folds, self._columns, self._thorough, decisions, self._by_source(values, errors)
        )

        def residuals(part: Part) -> Floats:
            own = decisions(part)
            return np.asarray(errors(part) - np.sum(own.taken * own.centred * contrasts(part), axis=1))

        offsets, credibility = self._offsets.learn(residuals)
        policy = replace(self._start, contrasts=contrasts, offsets=offsets)

        def improved(part: Part) -> Floats:
            own, (advantages, logging) = decisions(part), policy.advantages(part)
            trust = credibility[pair_codes(part.steps, self._actions)[0], advantages.argmax(axis=1)]
            ratio = np.sum(own.taken * greedy(advantages, logging) / logging.clip(1e-300), axis=1)
            excess = (np.minimum(ratio, _LARGEST_RATIO) - 1) * own.taken.any(axis=1)
            return np.asarray(own.weights * (1 + np.maximum(trust, explained) * excess))

        return policy, lambda part: part.memo(improved)

    def _by_source(self, values: Values, errors: Callable[[Part], Floats]) -> Callable[[Part], Floats]:
        """The errors in uncorrelated parts: what an ending by chance explains, and the rest.

        The first is often most of the noise, and what actions do to it can be learnt, or left out, by itself.
        """
        folds = self._folds
        if not folds.log.feature_columns or folds.survey.longest == 1:
            return lambda part: errors(part)[:, None]
        usual = np.mean(np.concatenate([part.continuation for part in folds.sample]))

        def sources(part: Part) -> Floats:
            return np.column_stack([(part.continuation - usual) * values(part)[: len(part)], errors(part)])

        ending, error = np.vstack([sources(part) for part in folds.sample]).T
        slope = ending @ error / (ending @ ending or 1)
        return lambda part: sources(part) @ np.array([[slope, -slope], [0, 1]])

    def _is_misled(self, values: Values, ratios: Ratios, improved: Ratios) -> bool:
        """Whether the rewards that followed the new policy's actions belie the values of the states they led to."""

        def surprises(part: Part) -> Floats:
            own = values(part)
            later = part.returns(own, ratios(part), _LONG_TRACE_DECAY) - part.returns(own, ratios(part), 0.0)
            return self._folds.by_cluster(part, (improved(part) - ratios(part)) * later)

        sums = self._folds.total(surprises)
        return bool(abs(sums.sum()) > _DISAGREE * np.linalg.norm(sums))

    def _available(self) -> tuple[str, tuple[float, ...]] | None:
        log = self._folds.log
        if log.available_column is None:
            return None

        def forced_actions(steps: Steps) -> Floats:
            action = present(steps.action)
            return np.bincount(action[~present(steps.available) & (action >= 0)], minlength=self._actions) * 1.0

        forced = log.reduce(forced_actions)
        return log.available_column, tuple((forced / (forced.sum() or 1)).tolist())
