"""From a log and policies to answers."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias, overload

import numpy as np

from tdlab import checks
from tdlab.arrays import Integers
from tdlab.errors import InputError
from tdlab.evaluation.answer import answer
from tdlab.evaluation.evaluator import Evaluator, Findings
from tdlab.evaluation.result import Evaluation, Ranking
from tdlab.evaluation.segments import Segments
from tdlab.evaluation.statistic import simultaneous_level
from tdlab.evaluation.training import trained
from tdlab.features import FeatureMap
from tdlab.fitting.discounting import Discount, LongRun
from tdlab.fitting.folds import Folds
from tdlab.fitting.learnt_policy import as_policy
from tdlab.fitting.mapping import fitted_map
from tdlab.logs import Log, Policy, as_log

Several: TypeAlias = Mapping[Any, object] | list[Any] | tuple[object, ...]
_MOST_AVOIDED = 0.5


@overload
def evaluate(log: object, policy: Several, **options: Any) -> Ranking: ...
@overload
def evaluate(log: object, policy: object = None, **options: Any) -> Evaluation: ...
def evaluate(
    log: object,
    policy: object = None,
    *,
    discount: float | None = None,
    discount_per: str | float | None = None,
    average: bool = False,
    baseline: object = None,
    by: str | None = None,
    train: Callable[[Any], object] | None = None,
    feature_map: FeatureMap | str | None = None,
    progress: Callable[[float], None] = lambda done: None,
    **reading: Any,
) -> Evaluation | Ranking:
    """Say what a policy is worth from a log, and how sure that is.

    Args:
        log: A `Log`, or a file or data frame.
        policy: Anything that `read_policy` takes: a file, a data frame, a pattern of the log's columns, or a
            function of the states. Several, in a list or by name in a dict, are ranked. Their intervals hold at once.
        discount: In [0, 1].
        discount_per: The span of time that one discount is for, such as "30d". Left out, it is for one row.
        average: In place of a discount, the long-run reward a step, for a log that never ends.
        baseline: A policy to compare with, in place of the logging policy.
        by: A column that is constant in each episode. The result then has `segments`, one for each of its labels.
        train: In place of a policy, a function that makes one from a data frame. It gets the rows of half the episodes,
            and its policy is judged by the other half.
        feature_map: A map of the numeric columns, as for `fit`, whose features the model uses in their place.
        progress: Called with the fraction of the work done.
        reading: Keywords for `read_log`.

    Returns:
        An `Evaluation`; or for several policies a `Ranking` of them, best first.
    """
    if average == (discount is not None) or (average and discount_per is not None):
        raise InputError(
            "Give either --discount, from 0 to 1, for the return of an episode, or --average, with no discount, for "
            "the long-run reward a step."
        )
    rate = 1.0 if discount is None else checks.number("discount", discount, 0, 1)
    if average and not isinstance(log, Log):
        reading = {"ends": "truncated"} | reading
    log = as_log(log, reading, elapsed=discount_per is not None)
    if log.unchained:
        raise log.unchained
    if (policy is None) == (train is None):
        raise InputError("Give either a policy, or train= to make one from half of the log.")
    rival = None if baseline is None else as_policy(baseline, log)
    if train is not None:
        log, policy = trained(log, train)
    several = policy if isinstance(policy, Mapping | list | tuple) else None
    policies = _named([policy] if several is None else several, log)
    segments = None if by is None else Segments(log, by)
    log = replace(log, reading=segments.reading) if segments else log
    mapping, done = fitted_map(feature_map, log), 0.0
    work = log.transitions * (len(policies) + bool(rival)) * (2 if segments else 1)

    def study(some: Log, groups: Integers | None = None) -> tuple[Folds, list[Findings]]:
        evaluator = Evaluator(some, LongRun(some) if average else Discount(some, rate, discount_per), mapping, groups)

        def of(target: Policy, against: Findings | None = None) -> Findings:
            nonlocal done
            before, done = done, done + some.transitions / work
            with np.errstate(over="ignore", invalid="ignore"):  # Products of ratios overflow, and are then left out.
                return evaluator.study(
                    replace(target, log=some), lambda own: progress(before + own * (done - before)), against
                )

        against = of(rival) if rival else None
        if rival and against and some is log and against.exposure.avoided > _MOST_AVOIDED:
            raise InputError(
                f"{log.name} doesn't support the baseline {rival.name}: up to {against.exposure.avoided:.0%} of its "
                "episodes meet an action that the logging policy never takes there. Choose a baseline that keeps to "
                "the logged actions, or log those actions."
            )
        return evaluator.folds, [of(target, against) for target in policies]

    folds, found = study(log)
    levels = simultaneous_level([each.gain for each in found]), simultaneous_level([each.values[0] for each in found])
    results = [answer(folds, each, levels, target, rival) for target, each in zip(policies, found, strict=True)]
    if segments:
        results = segments.added_to(folds, results, study, policies, rival)
    progress(1.0)
    results.sort(key=lambda result: -(result.difference if rival else result.value))
    return Ranking(results) if several else results[0]


def _named(sources: Several, log: Log) -> list[Policy]:
    if not sources:
        raise InputError("There is no policy to evaluate. Give at least one.")
    if isinstance(sources, Mapping):
        return [replace(as_policy(source, log), name=str(name)) for name, source in sources.items()]
    return [as_policy(source, log) for source in sources]
