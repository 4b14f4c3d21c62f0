"""Which columns of a table play which part in a log."""

import numbers
from dataclasses import dataclass

from tdlab import checks
from tdlab.errors import InputError
from tdlab.logs.conventions import conventional_columns
from tdlab.tables import limits
from tdlab.tables.table import Names, Table, listing

_SEVERAL = ("episode", "cluster", "state", "next_state", "features")
_ONLY_IF_NAMED = ("features", "cluster", "available")


@dataclass(frozen=True)
class Roles:
    """The positions of the columns for each role that the log fills, named as in `Steps`."""

    columns: dict[str, list[int]]
    constant_reward: float | None
    policies: dict[str, dict[str, int]]
    one_step: bool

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


def find_roles(
    table: Table, named: dict[str, Names | None], reward: str | float | None, policies: Names, one_step: bool
) -> Roles:
    """Roles from the columns that were `named`, and for the rest from the default names."""
    constant = _constant(table, reward)
    if constant is None:
        named = named | {"reward": None if reward is None else str(reward)}
    columns = {role: table.select(names) for role, names in named.items() if names is not None}
    taken = {at for role, positions in columns.items() if role != "features" for at in positions}
    for role in (role for role, names in named.items() if names is None and role not in _ONLY_IF_NAMED):
        default = "t" if role == "time" else role
        if default in table and table.position(default) not in taken:
            columns[role] = [table.position(default)]
    for role, positions in conventional_columns(table, not columns.keys() & {"state", "features"}).items():
        if role in named and role not in columns and taken.isdisjoint(positions):
            columns[role] = positions
    if columns.get("state") == []:
        del columns["state"]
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
    _settle_next_state(table, columns, named["next_state"] is not None)
    nothing_links_rows = not columns.keys() & {"state", "features", "episode", "terminated", "truncated"}
    return Roles(columns, constant, actions, one_step or nothing_links_rows)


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
