"""From a log and a policy to an answer."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tdlab import checks
from tdlab.errors import InputError
from tdlab.evaluation import estimators, headline
from tdlab.evaluation.counts import Pairs
from tdlab.evaluation.critics import Model
from tdlab.evaluation.headline import DOUBLY_ROBUST, MODEL, STATE_VALUES, Headline, hull, reaching, toward
from tdlab.evaluation.label_model import label_model
from tdlab.evaluation.result import Diagnostics, Estimate, Evaluation, Interval, Ranking, Verdict
from tdlab.evaluation.returns import logged_returns
from tdlab.evaluation.sampling import Sampled, Units
from tdlab.evaluation.support import Support, action_support, label_support
from tdlab.features import FeatureMap
from tdlab.fitting.mapping import fitted_map
from tdlab.logs import Log, Policy, read_log, read_policy

_PLAIN, _WEIGHTED = "importance sampling", "weighted importance sampling"
_MOST_UNSUPPORTED_FOR_LABELS = 0.5
_HANDFUL = 10
_LONGEST_TO_REWEIGHT = 1_000_000


def evaluate(
    log: Any,
    policy: Any,
    *,
    discount: float,
    feature_map: FeatureMap | str | None = None,
    progress: Callable[[float], None] = lambda done: None,
) -> Any:
    """Say what a policy is worth from a log, and how sure that is.

    Args:
        log: A `Log`, or a file or data frame with the default column names.
        policy: Anything that `read_policy` takes: a file, a data frame, a pattern of the log's columns, or a
            function of the states. Several, in a list or by name in a dict, are ranked.
        discount: In [0, 1].
        feature_map: A map of the numeric columns, as for `fit`, which the model uses in place of its radial functions.
        progress: Called with the fraction of the work done.

    Returns:
        An `Evaluation`; or for several policies a `Ranking` of them, best first.
    """
    discount = checks.number("discount", discount, 0, 1)
    log = log if isinstance(log, Log) else read_log(log)
    several = isinstance(policy, Mapping | list | tuple)
    named = (
        policy.items() if isinstance(policy, Mapping) else [(None, each) for each in (policy if several else [policy])]
    )
    if not (policies := [(name, read_policy(source, log)) for name, source in named]):
        raise InputError("There is no policy to evaluate. Give at least one.")
    evaluator, results = _Evaluator(log, discount, fitted_map(feature_map, log)), list[Evaluation]()
    for name, target in policies:
        result = evaluator.evaluate(target, lambda done: progress((len(results) + done) / len(policies)))
        results.append(result if name is None else dataclasses.replace(result, policy=str(name)))
    return Ranking(sorted(results, key=lambda result: -result.value)) if several else results[0]


class _Evaluator:
    """What a log says before any policy is chosen, and then about each."""

    def __init__(self, log: Log, discount: float, feature_map: FeatureMap | None) -> None:
        self.feature_map = feature_map
        self.log, self.discount, self.units = log, discount, Units(log, discount)
        self.returns = logged_returns(log, discount)
        self.pairs = Pairs(log, self.units) if log.states or not log.feature_columns else None

    def evaluate(self, policy: Policy, progress: Callable[[float], None]) -> Evaluation:
        table = self._table(policy)
        support = self._support(policy, table)
        model, direct, doubt = self._modelled(policy, table, support)
        progress(0.4)
        with np.errstate(over="ignore", invalid="ignore"):
            reweighted = self._reweighted(model, policy)
            progress(0.6)
            others, settings = self._other_estimates(policy, reweighted)
            answer = self._headline(model, direct, doubt, reweighted, support, others[STATE_VALUES].value)
            answer = self._allowing_for_rare_rewards(answer, policy)
            estimates = {MODEL: self._shown(direct.value), **others}
        value = float(np.clip(answer.value, *self.returns.limits))
        interval = self._clipped(hull(answer.spanned))
        gain = hull([estimate - self._logged for estimate in answer.spanned])
        unlikened = support.unsupported - support.unknowable
        ratio, largest = estimators.mean_ratio(self.units, policy) if self.log.has_propensities else (None, None)
        believed = [
            estimate.value for estimate in estimates.values() if estimate.value is not None and not estimate.note
        ]
        progress(1.0)
        return Evaluation(
            policy=policy.name,
            value=value,
            interval=interval,
            logged_value=self._logged.value,
            difference=value - self._logged.value,
            difference_interval=gain,
            verdict=_verdict(gain, tolerance=1e-9 * abs(value)),
            unsupported=support.unsupported,
            worst_case=self._clipped(hull([toward(each, self.returns.possible, unlikened) for each in answer.spanned])),
            possible_returns=self.returns.possible,
            basis=answer.basis,
            estimates=estimates,
            notes=answer.notes + _support_notes(support) + _ratio_notes(ratio),
            diagnostics=Diagnostics(
                rows=self.log.rows,
                transitions=self.log.transitions,
                episodes=self.log.episodes,
                dropped={reason: rows.tolist() for reason, rows in self.log.dropped.items()},
                sampled_by=self.units.kind,
                gaps=support.gaps,
                effective_episodes=reweighted.effective_episodes if reweighted else None,
                mean_ratio=ratio.value if ratio else None,
                mean_ratio_error=ratio.error if ratio else None,
                largest_ratio=largest,
                amplification=model.amplification,
                disagreement=float(np.ptp(believed)) if believed else 0.0,
                settings=model.settings | settings,
            ),
        )

    def _table(self, policy: Policy | None) -> Any:
        """The policy's probabilities by label, if the log has labels. It can take a pass over the log."""
        return None if self.pairs is None else self.pairs.policy_table(policy)

    def _modelled(
        self, policy: Policy | None, table: Any, support: Support
    ) -> tuple[Model, estimators.Direct, str | None]:
        """A model, its estimate, and any cause to doubt it. Labels need no approximation, so they come first."""
        can_reweight = self.log.has_propensities and self.units.kind != "block"
        if self.pairs is not None and self.feature_map is None:
            model = label_model(self.pairs, policy, table, self.discount)
            direct = estimators.direct_estimate(self.units, model, policy, self.discount)
            doubt = headline.drift_doubt(direct)
            if can_reweight and policy is not None and (policy.matrix is None or not self.pairs.explain_propensities):
                doubt = "the policy or the logged propensities depend on more than the state's label"
            if not self.log.feature_columns or (doubt is None and support.unsupported < _MOST_UNSUPPORTED_FOR_LABELS):
                return model, direct, doubt
        from tdlab.evaluation.numeric_model import numeric_model

        model = numeric_model(self.units, policy, self.discount, self.feature_map)
        direct = estimators.direct_estimate(self.units, model, policy, self.discount)
        if can_reweight:
            return model, direct, "a model of numeric columns can be biased"
        drift = abs(direct.drift.value) + 2 * direct.drift.error
        return dataclasses.replace(model, bias=drift), direct, headline.drift_doubt(direct)

    def _support(self, policy: Policy, table: Any) -> Support:
        if self.pairs is None:
            return action_support(self.log, policy, self.discount)
        return label_support(self.pairs, policy, table, self.discount)

    @functools.cached_property
    def _logged(self) -> Sampled:
        """The mean logged return, with a model's value for what came after an episode was cut off."""
        if not self.returns.cut_off:
            return estimators.reweighted_estimates(self.units, None, None, self.discount).plain
        model, direct, _ = self._modelled(None, self._table(None), Support())
        if self.units.kind == "block":
            return direct.value
        return estimators.completed_returns(self.units, model, direct.value, self.discount)

    def _reweighted(self, model: Model, policy: Policy) -> estimators.Reweighted | None:
        if not self.log.has_propensities or self.units.kind == "block":
            return None
        reweighted = estimators.reweighted_estimates(self.units, model, policy, self.discount)
        return (
            reweighted if np.isfinite([reweighted.doubly_robust.error, reweighted.effective_episodes]).all() else None
        )

    def _headline(
        self,
        model: Model,
        direct: estimators.Direct,
        doubt: str | None,
        reweighted: estimators.Reweighted | None,
        support: Support,
        state_values: float | None,
    ) -> Headline:
        allowed = toward(direct.value.widened(model.bias, model.bias), self.returns.possible, support.unknowable)
        robust, effective = None, 0.0
        if reweighted is not None:
            robust = toward(
                headline.guarded(reweighted, direct, self.returns.seen), self.returns.possible, support.unknowable
            )
            effective = reweighted.effective_episodes
        answer = headline.choose(allowed, doubt, robust, effective, state_values)
        if self.units.count < 2:
            note = f"There is no interval: one {self.units.kind} can't show how much they vary. Log more."
        elif self.returns.possible[0] == self.returns.possible[1]:
            note = "There is no interval: every reward is 0, so the log doesn't show what could be earned."
        elif self.returns.seen[0] == self.returns.seen[1] and self.units.kind != "block":
            # The rule of three: so many alike still leave room for this share of others.
            spanned = [toward(each, self.returns.possible, min(1, 3 / self.units.count)) for each in answer.spanned]
            return dataclasses.replace(answer, spanned=spanned)
        else:
            return answer
        return Headline(MODEL, direct.value.value, [], [note])

    def _allowing_for_rare_rewards(self, answer: Headline, policy: Policy) -> Headline:
        """If by chance none fell on the policy's own actions, they seem to have no noise. So: the rule of three."""
        if not self.returns.rare or self.units.kind == "block":
            return answer
        share = min(1, 3 * estimators.mean_squared_ratio(self.log, policy) / self.log.episodes)
        return dataclasses.replace(
            answer, spanned=[reaching(each, self.returns.seen, share) for each in answer.spanned]
        )

    def _other_estimates(
        self, policy: Policy, reweighted: estimators.Reweighted | None
    ) -> tuple[dict[str, Estimate], dict[str, float | str]]:
        names = (STATE_VALUES, _PLAIN, _WEIGHTED, DOUBLY_ROBUST)
        if not self.log.has_propensities:
            return dict.fromkeys(names, Estimate(None, note="needs propensities")), {}
        why = "needs many episodes" if self.units.kind == "block" else "the product of ratios overflows"
        estimates, settings = dict.fromkeys(names, Estimate(None, note=why)), dict[str, float | str]()
        try:
            if not self.log.states and not self.log.feature_columns:
                raise InputError("needs states")
            state_values, settings["trace_decay"] = estimators.state_value_lstd(self.units, policy, self.discount)
            estimates[STATE_VALUES] = self._shown(state_values)
        except InputError as error:
            estimates[STATE_VALUES] = Estimate(None, note=str(error))
        if reweighted is not None:
            partial = "leaves out what comes after an episode is cut off" if reweighted.cut_off > 0.01 else ""
            if reweighted.mass.value < 1 - 3 * reweighted.mass.error - 1e-9:
                partial = f"episodes' weights average {reweighted.mass.value:.2g}, not 1, so it misses rare ones"
            thin = "rests on a handful of episodes" if reweighted.effective_episodes < _HANDFUL else ""
            estimates[_PLAIN] = self._shown(reweighted.plain, partial or thin)
            estimates[DOUBLY_ROBUST] = self._shown(reweighted.doubly_robust, thin)
            if (longest := self.returns.longest) <= _LONGEST_TO_REWEIGHT:
                weighted = estimators.weighted_importance_sampling(self.units, policy, self.discount, longest)
                estimates[_WEIGHTED] = self._shown(weighted, partial or thin)
        return estimates, settings

    def _shown(self, estimate: Sampled, note: str = "") -> Estimate:
        if not np.isfinite(estimate.value):
            return Estimate(None, note="the product of ratios overflows")
        low, high = self.returns.possible
        if not low - 1e-9 * (high - low) <= estimate.value <= high + 1e-9 * (high - low):
            note = f"outside [{low:.6g}, {high:.6g}], the range of possible returns"
        return Estimate(estimate.value, estimate.interval(), note)

    def _clipped(self, interval: Interval | None) -> Interval | None:
        if interval is None:
            return None
        low, high = np.clip(interval, *self.returns.limits)
        return float(low), float(high)


def _verdict(gain: Interval | None, tolerance: float) -> Verdict:
    if gain is not None and gain[0] > tolerance:
        return "better"
    return "worse" if gain is not None and gain[1] < -tolerance else "cannot tell"


def _support_notes(support: Support) -> list[str]:
    notes = []
    if (likened := support.unsupported - support.unknowable) >= 5e-4:
        notes.append(
            f"{likened:.1%} of the policy's episodes meet an action that the log happens not to show in that state. "
            "The interval assumes that such actions differ from their state's mean about as much as logged ones do."
        )
    if support.unknowable >= 5e-4:
        notes.append(
            f"{support.unknowable:.1%} of the policy's episodes meet an action that the log says nothing about. "
            "The interval lets them earn any possible return; to narrow it, log those actions."
        )
    return notes


def _ratio_notes(ratio: Sampled | None) -> list[str]:
    if ratio is None or abs(ratio.value - 1) <= max(4 * ratio.error, 0.01):
        return []
    return [
        f"Ratios average {ratio.value:.3g}, not 1. Either the policy takes actions that the logging policy doesn't, "
        "or the propensities are wrong."
    ]
