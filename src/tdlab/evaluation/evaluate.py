"""From a log and policies to answers."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tdlab import checks
from tdlab.errors import InputError
from tdlab.evaluation import notes
from tdlab.evaluation.bounds import CUT_OFF, either_way, interval, toward
from tdlab.evaluation.evaluator import Evaluator, Findings
from tdlab.evaluation.result import Diagnostics, Estimate, Evaluation, Ranking, Verdict
from tdlab.evaluation.statistic import simultaneous_level
from tdlab.evaluation.training import trained
from tdlab.features import FeatureMap
from tdlab.fitting.discounting import Discount
from tdlab.fitting.folds import Folds
from tdlab.fitting.learnt_policy import as_policy
from tdlab.fitting.mapping import fitted_map
from tdlab.fitting.survey import Interval
from tdlab.logs import Policy, as_log

HEADLINE = "cross-fitted TD"


def evaluate(
    log: Any,
    policy: Any = None,
    *,
    discount: float,
    discount_per: str | float | None = None,
    train: Callable[[Any], Any] | None = None,
    feature_map: FeatureMap | str | None = None,
    progress: Callable[[float], None] = lambda done: None,
    **reading: Any,
) -> Any:
    """Say what a policy is worth from a log, and how sure that is.

    Args:
        log: A `Log`, or a file or data frame.
        policy: Anything that `read_policy` takes: a file, a data frame, a pattern of the log's columns, or a
            function of the states. Several, in a list or by name in a dict, are ranked. Their intervals hold at once.
        discount: In [0, 1].
        discount_per: The span of time that one discount is for, such as "30d". Left out, it is for one row.
        train: In place of a policy, a function that makes one from a data frame. It gets the rows of half the episodes,
            and its policy is judged by the other half.
        feature_map: A map of the numeric columns, as for `fit`, whose features the model uses in their place.
        progress: Called with the fraction of the work done.
        reading: Keywords for `read_log`.

    Returns:
        An `Evaluation`; or for several policies a `Ranking` of them, best first.
    """
    checks.number("discount", discount, 0, 1)
    log = as_log(log, reading, elapsed=discount_per is not None)
    if log.unchained:
        raise log.unchained
    if (policy is None) == (train is None):
        raise InputError("Give either a policy, or train= to make one from half of the log.")
    if train is not None:
        log, policy = trained(log, train)
    several = isinstance(policy, Mapping | list | tuple)
    named = (
        policy.items() if isinstance(policy, Mapping) else [(None, each) for each in (policy if several else [policy])]
    )
    if not (policies := [(name, as_policy(source, log)) for name, source in named]):
        raise InputError("There is no policy to evaluate. Give at least one.")
    evaluator, found = (
        Evaluator(log, Discount(log, discount, discount_per), fitted_map(feature_map, log)),
        list[Findings](),
    )
    for _, target in policies:
        with np.errstate(over="ignore", invalid="ignore"):  # Products of ratios overflow, and are then left out.
            found.append(evaluator.study(target, lambda done: progress((len(found) + done) / len(policies))))
    progress(1.0)
    levels = (
        simultaneous_level([each.gain for each in found]),
        simultaneous_level([each.logged + each.gain for each in found]),
    )
    results = [
        _answer(evaluator.folds, target.name if name is None else str(name), each, levels, target)
        for (name, target), each in zip(policies, found, strict=True)
    ]
    return Ranking(sorted(results, key=lambda result: -result.value)) if several else results[0]


def _answer(folds: Folds, name: str, found: Findings, levels: tuple[float, float], policy: Policy) -> Evaluation:
    survey, exposure, estimate = folds.survey, found.exposure, found.logged + found.gain
    if not np.isfinite([estimate.value, estimate.error]).all():
        raise InputError(f"The sums overflowed for {name}. Scale the rewards down, or check the smallest propensities.")
    value, logged = (float(np.clip(each.value, *survey.limits)) for each in (estimate, found.logged))

    def possible(ends: Interval | None) -> Interval | None:
        return ends and (
            float(np.clip(ends[0], survey.limits[0], value)),
            float(np.clip(ends[1], value, survey.limits[1])),
        )

    bounds, (gain_tail, value_tail) = exposure.bounds(folds, value), map(either_way, found.tails)
    gains, unseen = list(found.gains.values()), exposure.unseen_rewards(folds)
    gain = interval(gains, levels[0], unseen[0], [*bounds.values(), gain_tail])
    ends = interval([found.logged + each for each in gains], levels[1], unseen[1], [*bounds.values(), value_tail])
    if not any(survey.rewards):
        gain = ends = None
    down, up = toward(value, survey.possible, exposure.unsupported - exposure.avoided)
    bounds = {kind: own for kind, own in (bounds | {CUT_OFF: gain_tail}).items() if any(own)}
    estimates = {HEADLINE: Estimate(value, possible(estimate.interval())), **found.estimates}
    believed = [each.value for each in estimates.values() if each.value is not None and not each.note]
    return Evaluation(
        policy=name,
        value=value,
        interval=possible(ends),
        logged_value=logged,
        difference=value - logged,
        difference_interval=gain and (min(gain[0], value - logged), max(gain[1], value - logged)),
        verdict=_verdict(gain, value - logged, tolerance=1e-6 * abs(value)),
        unsupported=exposure.unsupported,
        worst_case=possible(ends and (ends[0] + down, ends[1] + up)),
        possible_returns=survey.possible,
        basis=HEADLINE,
        estimates=estimates,
        notes=list(
            filter(
                None,
                (
                    policy.note,
                    folds.discounts.note,
                    *notes.notes(folds, found, bounds),
                    notes.NOT_FITTED * (not policy.held_out),
                ),
            )
        ),
        bounds=bounds,
        diagnostics=Diagnostics(
            reading=folds.log.reading,
            rows=folds.log.rows,
            transitions=survey.transitions,
            episodes=survey.episodes,
            dropped={reason: rows.tolist() for reason, rows in survey.dropped.items()},
            sampled_by=folds.kind,
            gaps=exposure.gaps,
            amplification=exposure.amplification,
            disagreement=float(np.ptp(believed)),
            settings=found.settings,
            **found.ratio_diagnostics,
        ),
    )


def _verdict(ends: Interval | None, gain: float, tolerance: float) -> Verdict:
    if ends is not None and min(ends[0], gain) > tolerance:
        return "better"
    return "worse" if ends is not None and max(ends[1], gain) < -tolerance else "cannot tell"
