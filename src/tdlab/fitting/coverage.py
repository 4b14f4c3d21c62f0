"""Whether a log shows enough of what a policy does for its values to be learnt.

Ratios only reweight the actions that were logged. Where others are missing, the values are those of a policy that
never takes them, which in the extreme is the logging policy.
"""

import numpy as np
from scipy import sparse

from tdlab.errors import InputError
from tdlab.fitting.encoding import ratios_of
from tdlab.logs import Log, Policy

_MOST_UNLOGGED = 0.05
_MOST_AVOIDED = 0.01
_FEWEST_STEPS, _STANDARD_ERRORS = 30, 4
_REMEDY = "Log more of those actions, or use tdlab evaluate, whose interval allows for them."


def require_coverage(log: Log, policy: Policy) -> float:
    """The share of the policy's choices, over the logged steps, that the log never shows. A large one is refused."""
    if policy.matrix is None or log.feature_columns:
        unlogged = sum(policy.probabilities(steps)[:, len(log.actions) :].sum() for steps in log.batches())
        share = float(unlogged) / log.transitions
    else:
        share = _unlogged_by_label(log, policy)
    batches = (ratios_of(steps, policy) - 1 for steps in log.batches())
    sums = [(excess.sum(), np.abs(excess).sum(), excess @ excess) for excess in batches]
    excess, departure, square = np.sum(sums, axis=0) / log.transitions
    # The pull is toward the logging policy, so it does no harm to a policy that hardly departs from it.
    if min(share, departure) > _MOST_UNLOGGED:
        raise InputError(
            f"{share:.0%} of the choices of {policy.name} are actions that {log.name} never shows in that state, "
            f"so its values can't be learnt. {_REMEDY}"
        )
    # Ratios average 1, less the policy's chance of an action that the logging policy avoids.
    error = np.sqrt(max(square - excess**2, 0) / log.transitions)
    if log.transitions >= _FEWEST_STEPS and -excess > max(_STANDARD_ERRORS * error, _MOST_AVOIDED):
        raise InputError(
            f"The ratios of {policy.name} to the propensities of {log.name} average {1 + excess:.3g}, not 1. Either "
            f"the propensities are wrong, or the policy takes actions that the logging policy doesn't. {_REMEDY}"
        )
    return share


def _unlogged_by_label(log: Log, policy: Policy) -> float:
    assert policy.matrix is not None
    shown = sparse.csr_array(policy.matrix.shape)
    for steps in log.batches():
        assert steps.state is not None
        assert steps.action is not None
        shown = shown + sparse.csr_array((np.ones(len(steps)), (steps.state, steps.action)), shown.shape)
    unlogged = policy.matrix - policy.matrix.multiply(shown > 0)
    return float(log.visits @ unlogged.sum(axis=1)) / log.transitions
