"""From a log to a policy and its certificate."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tdlab import checks
from tdlab.arrays import Floats, Integers
from tdlab.errors import InputError
from tdlab.evaluation import Evaluation, evaluate
from tdlab.evaluation.training import held_out
from tdlab.fitting.blocks import one_hot
from tdlab.fitting.discounting import Discount
from tdlab.fitting.folds import FEATURES, LABEL, Folds
from tdlab.fitting.learnt_policy import LearntPolicy
from tdlab.improving.choice import Choice, Departure
from tdlab.improving.iteration import PolicyIteration
from tdlab.improving.rules import Rules
from tdlab.logs import Log, as_log
from tdlab.logs.policy_reading import require_actions
from tdlab.logs.subsets import halves

MOST_ACTIONS, _DEPARTURES_SHOWN = 200, 8


def improve(
    log: object,
    *,
    discount: float,
    discount_per: str | float | None = None,
    progress: Callable[[float], None] = lambda done: None,
    **reading: Any,
) -> Choice:
    """Learn a better policy from a log, and say how much better by episodes that it was not learnt on.

    Args:
        log: A `Log`, or a file or data frame.
        discount: In [0, 1].
        discount_per: The span of time that one discount is for, such as "30d". Left out, it is for one row.
        progress: Called with the fraction of the work done.
        reading: Keywords for `read_log`.
    """
    checks.number("discount", discount, 0, 1)
    log = as_log(log, reading, elapsed=discount_per is not None)
    require_actions(log)
    if len(log.actions) > MOST_ACTIONS:
        raise InputError(f"{log.name} has {len(log.actions):,} actions, and improve takes {MOST_ACTIONS}. Group them.")
    if log.unchained:
        raise log.unchained
    learning, judging = halves(log)

    def learn(source: Log, start: float, share: float) -> tuple[LearntPolicy, Floats]:
        """A policy, and a sample of the states in which there was a choice."""
        folds = Folds(source, Discount(source, discount, discount_per))
        if not folds.survey.pairs[:, :-1].nnz:
            raise InputError(f"Too few rows of {source.name} have a choice to learn from. Check --available.")
        policy = PolicyIteration(folds).run(lambda done: progress(start + share * done))
        states = [
            part.states[: len(part)][part.steps.available].reshape(-1, part.states.shape[1]) for part in folds.sample
        ]
        return policy, np.vstack(states)[:, : FEATURES + len(source.feature_columns)]

    def judge(name: str, chances: Callable[[Floats], Floats]) -> Evaluation:
        policy = held_out(trial.source.policy(judging, name, trial.actions, chances), learning)
        return evaluate(judging, policy, discount=discount, discount_per=discount_per)

    trial, states = learn(learning, 0.0, 0.25)
    rules = Rules(trial, states)
    evaluations = judge("the learnt policy", trial.chances), judge("the rules", rules.chances)
    policy, states = learn(log, 0.6, 0.4)
    if log.states and not log.feature_columns:
        departures = _departures(policy, states, states[:, LABEL].astype(int), log.states)
    else:
        departures = _departures(policy, states, rules.numbers(states), [rule.where for rule in rules.rules])
    return Choice(policy, evaluations[0], departures, rules.rules, evaluations[1])


def _departures(policy: LearntPolicy, states: Floats, groups: Integers, names: Sequence[str]) -> list[Departure]:
    present, groups = np.unique(groups, return_inverse=True)
    members, sizes = one_hot(groups, len(present)).T, np.bincount(groups)
    before, after = members @ policy.logging(states), members @ policy.chances(states)
    actions, rises = (after - before).argmax(axis=1), (after - before).max(axis=1)
    return [
        Departure(
            names[present[at]],
            float(sizes[at] / len(states)),
            policy.actions[actions[at]],
            *(float(each[at, actions[at]] / sizes[at]) for each in (before, after)),
        )
        for at in np.argsort(-rises, kind="stable")[:_DEPARTURES_SHOWN]
        if rises[at] > 0.01 * sizes[at]
    ]
