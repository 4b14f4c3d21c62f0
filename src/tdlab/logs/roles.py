"""Which columns of a table play which part in a log."""

import numbers
from dataclasses import dataclass
from typing import Any

from tdlab import checks
from tdlab.errors import InputError
from tdlab.logs.conventions import conventional_columns, fractions, meanings
from tdlab.tables import limits
from tdlab.tables.table import Table, listing

ROLES = ("episode", "time", "state", "features", "action", "propensity", "terminated", "truncated", "next_state")
ONLY_IF_NAMED = ("features", "cluster", "available")
CHOICES = {"ends": ("terminated", "truncated"), "gaps": ("cut", "join"), "ties": ("keep",), "resets": ("drop", "keep")}
_OPTIONAL = ("state", "episode", "time", "terminated")
_SEVERAL = ("episode", "cluster", "state", "next_state", "features")


@dataclass(frozen=True)
class Roles:
    """The positions of the columns for each role that the log fills, named as in `Steps`, and `read_log`'s choices.

    Attributes:
        guessed: Those of "episode" and "time" that come from the rows' positions, though the user didn't say so.
        meanings: SQL for what isn't simply a column.
        continuous: The columns of actions that were left out, as they are no labels.
    """

    columns: dict[str, list[int]]
    constant_reward: float | None
    policies: dict[str, dict[str, int]]
    one_step: bool
    guessed: set[str]
    meanings: dict[str, str]
    continuous: list[int]
    ends: str | None
    gaps: str | None
    ties: str | None
    resets: str | None

    def __contains__(self, role: str) -> bool:
        return role in self.columns

    def __getitem__(self, role: str) -> list[int]:
        return self.columns.get(role, [])

    @property
    def observed(self) -> list[str]:
        """What the log says of each state, and so must say of each successor."""
        return [role for role in ("state", "features", "policies") if role in self]

    @property
    def needs_next_row(self) -> bool:
        return any(f"next_{role}" not in self for role in self.observed)

    def unused(self, table: Table) -> list[int]:
        return sorted(set(range(len(table.columns))).difference(*self.columns.values()))

    def described(self, table: Table, periods: str = "") -> str:
        """One line on what was read as what. With `periods`, the rows are events."""

        def names(*roles: str) -> str:
            return _few([table.columns[at] for role in roles for at in self[role]])

        flags = names("terminated", "truncated")
        parts = {
            "episode": "each row"
            if self.one_step
            else names("episode") or ("up to a flag" if flags else "by position"),
            "order": "" if self.one_step else names("time") or "row order",
            "period": periods,
            "state": " and ".join(filter(None, (periods and "history", names("state", "features")))) or "none",
            **{role: names(role) for role in ("action", "propensity", "available")},
            "reward": names("reward") or f"{self.constant_reward:g} a row",
            "endings": "" if self.one_step else ", else ".join(filter(None, (flags, self.ends))),
            "cluster": names("cluster"),
            "unused": _few([table.columns[at] for at in self.unused(table)]),
        }
        return "; ".join(f"{role}={text}" for role, text in parts.items() if text)


def _few(names: list[str]) -> str:
    return ",".join(name[:40] for name in names[:6]) + f" and {len(names) - 6:,} more" * (len(names) > 6)


def find_roles(table: Table, given: dict[str, Any], ignored: tuple[str, ...] = ()) -> Roles:
    """Roles from the columns that `read_log`'s keywords name, and for the rest from the default names."""
    reward, policies, constant = given["reward"], given.get("policy_columns", ()), _constant(table, given["reward"])
    named = {role: given.get(role) for role in ROLES + ONLY_IF_NAMED if role not in ignored}
    if constant is None:
        named["reward"] = None if reward is None else str(reward)
    columns = {role: table.select(names) for role, names in named.items() if names is not None}
    taken = {at for role, positions in columns.items() if role != "features" for at in positions}
    for role in (role for role, names in named.items() if names is None and role not in ONLY_IF_NAMED):
        default = "t" if role == "time" else role
        if default in table and table.position(default) not in taken:
            columns[role] = [table.position(default)]
    found = conventional_columns(table, not columns.keys() & {"state", "features"})
    found = {role: own for role, own in found.items() if role in named.keys() - columns and taken.isdisjoint(own)}
    guessed = {"episode", "time"} - columns.keys() - found.keys()
    columns = {role: own for role, own in (columns | found).items() if own or role not in _OPTIONAL}
    action, continuous = columns.get("action", []), []
    if ("action" in found and len(action) > 1) or fractions(table, action, 0 if "action" in found else 0.25):
        continuous = columns.pop("action")
        columns.pop("propensity", None)  # It is a density.
    for role, positions in columns.items():
        if not positions or (len(positions) > 1 and role not in _SEVERAL):
            raise InputError(f"{table.name}: {len(positions)} columns were given for {role}. Name one.")
    if constant is None and "reward" not in columns:
        raise InputError(
            f"{table.name} has no column 'reward'. Name one of {listing(table.columns)} with --reward, or "
            "give a number that every row earns."
        )
    if "features" in columns:
        columns["features"] = _without_successors(table, columns["features"])
        limits.require_within(table.name, "features", len(columns["features"]), "Choose fewer with --features.")
    patterns = [pattern.strip() for pattern in policies.split(",")] if isinstance(policies, str) else policies
    actions = {pattern: _add_policy(table, columns, pattern) for pattern in patterns}
    for role in ("features", "policies"):
        if role in columns and len(following := _successors(table, columns[role])) == len(columns[role]):
            columns[f"next_{role}"] = following
    _settle_next_state(table, columns, named.get("next_state") is not None)
    one_step = given.get("one_step") or not columns.keys() & {"state", "features", "episode", "terminated", "truncated"}
    choices = {name: given.get(name) for name in CHOICES}
    choices["ends"] = "terminated" if one_step else _settle_ends(table.name, columns, given["ends"])
    conventional = {role: own for role, own in columns.items() if role != "terminated" or role in found}
    sql = meanings(table, conventional, choices["ends"])
    return Roles(columns, constant, actions, one_step, set() if one_step else guessed, sql, continuous, **choices)


def _settle_ends(name: str, columns: dict[str, list[int]], ends: str | None) -> str | None:
    if columns.keys() & {"terminated", "truncated"}:
        return ends
    alone = "" if "episode" in columns else " If each row is a decision of its own, give --one-step."
    if ends is None:
        raise InputError(
            f"{name} has no column 'terminated' or 'truncated' to say how episodes end. Name one with "
            f"--terminated, or give --ends terminated (they finished) or --ends truncated (were cut off).{alone}"
        )
    if ends == "terminated" and not columns.keys() & {"episode", "time", "next_state", "next_features"}:
        raise InputError(
            f"{name} doesn't say which rows make an episode. Name --episode, or --time for just one.{alone}"
        )
    return ends


def _constant(table: Table, reward: str | float | None) -> float | None:
    if isinstance(reward, str) and reward not in table:
        try:
            reward = float(reward)
        except ValueError:
            return None
    return checks.number("reward", reward) if isinstance(reward, numbers.Real) else None


def _successors(table: Table, positions: list[int]) -> list[int]:
    names = [table.columns[at] for at in positions]
    # RLlib calls the successor of obs new_obs.
    names = [f"new_{name}" if name.startswith("obs") and f"new_{name}" in table else f"next_{name}" for name in names]
    return [table.position(name) for name in names if name in table]


def _without_successors(table: Table, positions: list[int]) -> list[int]:
    """A glob such as *_speed also matches next_wind_speed."""
    successors = set(_successors(table, positions))
    return [at for at in positions if at not in successors]


def _add_policy(table: Table, columns: dict[str, list[int]], pattern: str) -> dict[str, int]:
    """Add the columns that `pattern` matches to the role "policies". Return each action's place among those."""
    if pattern.count("*") != 1:
        raise InputError(f"The policy columns {pattern!r} must have one * where the action stands, as 'p_*' has.")
    taken = {at for role, positions in columns.items() if role not in ("features", "policies") for at in positions}
    matched = [at for at in _without_successors(table, table.select([pattern])) if at not in taken]
    before, after = map(len, pattern.split("*"))
    actions = table.cells.labels([table.columns[at][before : -after or None] for at in matched])
    if not matched or len(set(actions)) < len(actions):
        raise InputError(f"{table.name}: {pattern!r} must match one column for each action. Narrow it, or rename them.")
    columns.setdefault("policies", []).extend(matched)
    return {action: at for at, action in enumerate(actions, len(columns["policies"]) - len(matched))}


def _settle_next_state(table: Table, columns: dict[str, list[int]], was_named: bool) -> None:
    state = columns.get("state", [])
    if was_named:
        if len(columns["next_state"]) != len(state):
            raise InputError(f"{table.name}: --state and --next-state must name as many columns as each other.")
    elif state and len(following := _successors(table, state)) == len(state):
        columns["next_state"] = following
    elif len(state) != 1:
        columns.pop("next_state", None)
