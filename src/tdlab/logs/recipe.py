"""How a table of events is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tdlab.errors import InputError
from tdlab.logs.roles import Roles, find_roles
from tdlab.tables.table import Table

EVENT_ROLES = ("episode", "time", "reward", "state", "features", "terminated")
_ABSENT = ("action", "propensity", "truncated", "next_state", "available")


@dataclass(frozen=True)
class Recipe:
    """How a table of events was read, so that another can be read alike.

    Attributes:
        columns: `read_log`'s keywords that name them.
        half_lives: Of the history's decayed sums, in periods.
        prior: The periods that its priors count for.
    """

    columns: Mapping[str, Any]
    period: str
    until: str
    half_lives: Sequence[int]
    prior: float


def event_roles(table: Table, given: Mapping[str, Any]) -> Roles:
    """Columns called `action` and the like go unused, since a period may hold any number of events."""
    for name in (*_ABSENT, "policy_columns", "one_step", "gaps", "resets"):
        if given.get(name):
            raise InputError(
                f"--{name.replace('_', '-')} is for a log with one row a step, but with --period rows are events, and "
                "a step has any number of them. Leave out one of the two."
            )
    if given.get("ends") == "terminated":
        raise InputError("With --period, episodes are cut off at --until. Flag those that finished with --terminated.")
    roles = find_roles(table, {**given, "ends": "truncated"}, ignored=_ABSENT)
    for role in (role for role in ("episode", "time") if role not in roles):
        raise InputError(f"--period needs to know whose each event is, and when. Name {table.name}'s --{role}.")
    columns = {role: own for role, own in roles.columns.items() if role in (*EVENT_ROLES, "cluster")}
    return replace(roles, columns=columns, ends=None)
