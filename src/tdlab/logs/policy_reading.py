"""The one way in for every kind of policy."""

from typing import Any

from tdlab.arrays import Floats
from tdlab.errors import InputError
from tdlab.logs.log import Log
from tdlab.logs.policy import Policy, line_up_actions, normalised
from tdlab.logs.policy_functions import function_policy
from tdlab.logs.policy_tables import table_policy
from tdlab.logs.steps import Steps, present
from tdlab.tables.table import read_table


def read_policy(source: object, log: Log, **table_options: Any) -> Policy:
    """Read a policy for the states and actions of `log`.

    Args:
        source: One of three things. A file or a data frame, as for `read_table`, which also takes
            `table_options`: wide (`state`, then a column for each action), long (`state,action,probability`)
            or deterministic (`state,action`). One of the patterns in `log.policy_columns`. Or a classifier or
            a function, which gets a batch of states (features if the log has them, else labels) and returns
            (n, A) probabilities or (n,) actions.
        log: The log that the policy is to be applied to.
    """
    require_actions(log)
    if isinstance(source, Policy):
        if not source.log.has_steps_of(log):
            raise InputError(f"{source.name} was lined up with another log. Read it again for {log.name}.")
        return source
    if isinstance(source, str) and source in log.policy_columns:
        return _column_policy(source, log)
    if callable(function := getattr(source, "predict_proba", source)):
        return function_policy(function, log)
    table_options.setdefault("encoding", log.encoding)
    return table_policy(read_table(source, **table_options), log)


def require_actions(log: Log) -> None:
    if log.action_column and not log.actions:
        raise InputError(
            f"{log.name}, column {log.action_column!r}: the actions are continuous, and a policy's must be discrete. "
            "Group them into a few levels, and give each level's probability as the propensity."
        )
    if not log.actions:
        raise InputError(f"{log.name} has no column 'action', which a policy needs. Name it with --action.")


def _column_policy(pattern: str, log: Log) -> Policy:
    columns = log.policy_columns[pattern]
    own, (actions, placing) = list(columns.values()), line_up_actions(pattern, list(columns), log)

    def chances(steps: Steps) -> tuple[Floats, Floats]:
        now, then = present(steps.policies)[:, own], present(steps.next_policies)[:, own]
        if steps.available is not None:  # Where there is no choice, the columns may be blank or zero.
            now[~steps.available] = then[~(then.sum(axis=1) > 0)] = 1 / len(own)
        return (
            normalised(now, lambda at: f"{log.name}, row {steps.row[at]}, columns {pattern}") @ placing,
            normalised(then, lambda at: f"{log.name}, after row {steps.row[at]}, {pattern}") @ placing,
        )

    log.reduce(lambda steps: len(chances(steps)))  # Any faulty row is refused now.
    return Policy(pattern, actions, chances, log)
