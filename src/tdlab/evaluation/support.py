"""How much of what a policy does the log never shows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from tdlab.arrays import Sparse
from tdlab.evaluation.counts import Pairs
from tdlab.evaluation.result import Gap
from tdlab.fitting.episodes import Running
from tdlab.logs import Log, Policy
from tdlab.solvers.fixed_point import solve

_GAPS_SHOWN = 10
_VISITS_PER_ACTION_TO_RULE_OUT_CHANCE = 30


@dataclass(frozen=True)
class Support:
    """Chances that an episode meets an unlogged action, discounted by when it does.

    Attributes:
        unsupported: Any such action.
        unknowable: One that can't be likened to logged ones: the logging policy avoids it, or the log never
            shows two actions in one state.
    """

    unsupported: float = 0.0
    unknowable: float = 0.0
    gaps: list[Gap] = field(default_factory=list)


def label_support(pairs: Pairs, policy: Policy, table: Sparse, discount: float) -> Support:
    """Follow the policy through the logged transitions until it leaves them."""
    log, counts = pairs.log, pairs.whole
    logged = table[pairs.state, pairs.action]
    # A shade under 1, so that the policy can't circle for ever in a loop that the log shows no way out of.
    flow = min(discount, 1 - 1e-7) * (pairs.into_states(logged) @ pairs.successors(counts))
    arrivals = solve(sparse.csr_array(sparse.eye_array(pairs.state_count) - flow.T), counts.starts / log.episodes)
    unlogged: Any = table - sparse.csr_array((logged, (pairs.state, pairs.action)), table.shape)
    chances = arrivals * np.where(table.sum(axis=1) > 0, unlogged.sum(axis=1), 1)

    if len(pairs.state) == len(np.unique(pairs.state)):
        avoided = pairs.by_state(counts.visits) > 0
    elif log.has_propensities and pairs.explain_propensities:
        avoided = pairs.by_state(pairs.most_propensity) > 1 - 1e-4
    else:
        avoided = pairs.by_state(counts.visits) >= _VISITS_PER_ACTION_TO_RULE_OUT_CHANCE * len(policy.actions)

    each = sparse.coo_array(sparse.diags_array(arrivals) @ unlogged)
    gaps = [
        Gap(log.states[each.row[at]] if log.states else None, policy.actions[each.col[at]], float(each.data[at]))
        for at in np.argsort(-each.data, kind="stable")[:_GAPS_SHOWN]
        if each.data[at] > 1e-12
    ]
    return Support(float(np.clip(chances.sum(), 0, 1)), float(np.clip(chances[avoided].sum(), 0, 1)), gaps)


def action_support(log: Log, policy: Policy, discount: float) -> Support:
    """Numeric states never repeat, so this counts along logged episodes.

    It counts the actions that were never logged at all and, if no propensities can show them, those avoided in places.
    """
    from tdlab.evaluation.overlap import avoided_actions

    names, avoided = policy.actions, None if log.has_propensities else avoided_actions(log)
    if avoided is None and len(names) == len(log.actions):
        return Support()
    surviving, chances = Running(1.0), np.zeros(len(names))
    for steps in log.batches():
        missing = np.ones((len(steps), len(names)), bool)
        missing[:, : len(log.actions)] = avoided(steps) if avoided else False
        unlogged = policy.probabilities(steps) * missing
        chances += surviving.before(steps, discount * (1 - unlogged.sum(axis=1))) @ unlogged / log.episodes
    gaps = [Gap(None, names[at], float(chances[at])) for at in np.argsort(-chances)[:_GAPS_SHOWN] if chances[at]]
    return Support(float(chances.sum()), float(chances.sum()), gaps)
