"""From findings to intervals and a verdict."""

import math
from collections.abc import Sequence

import numpy as np

from tdlab.errors import InputError
from tdlab.evaluation import notes
from tdlab.evaluation.bounds import CUT_OFF, either_way, growth_needed, interval, toward
from tdlab.evaluation.evaluator import Findings
from tdlab.evaluation.result import Diagnostics, Estimate, Evaluation, Verdict
from tdlab.fitting.folds import Folds
from tdlab.fitting.survey import Interval
from tdlab.logs import Policy

HEADLINE = "cross-fitted TD"


def answer(
    folds: Folds, found: Findings, levels: Sequence[float], policy: Policy, baseline: Policy | None, why_none: str = ""
) -> Evaluation:
    """`levels` are the chances of a miss, for the gain and the value. Given `why_none`, there is no interval."""
    survey, exposure, estimate, name = folds.survey, found.exposure, found.values[0], policy.name
    if not np.isfinite([estimate.value, estimate.error, found.gain.value, found.gain.error]).all():
        raise InputError(f"The sums overflowed for {name}. Scale the rewards down, or check the smallest propensities.")
    compared = estimate, found.logged, estimate - found.gain if baseline else found.logged
    value, logged, rival = (float(np.clip(each.value, *survey.limits)) for each in compared)

    def possible(ends: Interval | None) -> Interval | None:
        return ends and (
            float(np.clip(ends[0], survey.limits[0], value)),
            float(np.clip(ends[1], value, survey.limits[1])),
        )

    bounds, (gain_tail, value_tail) = exposure.bounds(folds, value), map(either_way, found.tails)
    gains, unseen = list(found.gains.values()), exposure.unseen_rewards(folds)
    ends = interval(found.values, levels[1], unseen[1], [*bounds.values(), value_tail])
    for kind, (low, high) in (found.baseline.bounds(folds, rival) if found.baseline else {}).items():
        bounds[kind] = bounds[kind][0] - high, bounds[kind][1] - low
    bounds = {kind: own for kind, own in (bounds | {CUT_OFF: gain_tail}).items() if any(own)}
    gain = interval(gains, levels[0], unseen[0], list(bounds.values()))
    if ends and abs(estimate.value - value) > ends[1] - ends[0] + 1e-6 * abs(value):
        why_none = why_none or notes.IMPOSSIBLE
    if why_none or not any(survey.rewards):
        gain = ends = None
    down, up = toward(value, survey.possible, exposure.unsupported - exposure.avoided)
    difference, tolerance = value - rival, 1e-6 * abs(value)
    verdict, growth = _verdict(gain, difference, tolerance), None
    if verdict == "cannot tell" and gain and abs(difference) > tolerance:
        growth = growth_needed(gains, levels[0], unseen[0], bounds)
    sentences = (
        *(why_none, policy.note, baseline.note if baseline else "", folds.discounts.note),
        *notes.notes(folds, found, bounds),
        notes.NO_NUMBER * (growth == math.inf and bool(bounds)),
        notes.NOT_FITTED * (not policy.held_out),
    )
    estimates = {HEADLINE: Estimate(value, possible(estimate.interval())), **found.estimates}
    believed = [each.value for each in estimates.values() if each.value is not None and not each.note]
    return Evaluation(
        policy=name,
        value=value,
        interval=possible(ends),
        logged_value=logged,
        difference=difference,
        difference_interval=gain and (min(gain[0], difference), max(gain[1], difference)),
        verdict=verdict,
        unsupported=exposure.unsupported,
        worst_case=possible(ends and (ends[0] + down, ends[1] + up)),
        possible_returns=survey.possible,
        basis=HEADLINE,
        estimates=estimates,
        notes=list(dict.fromkeys(filter(None, sentences))),
        bounds=bounds,
        baseline=baseline.name if baseline else None,
        baseline_value=rival if baseline else None,
        average=folds.discounts.average,
        episodes_needed=_rounded_up(growth * survey.episodes) if growth and growth < math.inf else None,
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


def _rounded_up(count: float) -> int:
    """To two digits, which is more than such a forecast deserves."""
    unit = 10 ** max(int(math.log10(count)) - 1, 0)
    return int(math.ceil(count / unit) * unit)
