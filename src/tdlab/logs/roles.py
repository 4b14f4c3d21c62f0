"""Which columns of a table play which part in a log."""

import numbers
from dataclasses import dataclass

from tdlab import checks
from tdlab.errors import InputError
from tdlab.logs import limits
from tdlab.logs.table import Names, Table, listing


@dataclass(frozen=True)
class Roles:
    """The positions of the columns for each role that the log fills, named as in `Steps`."""

    columns: dict[str, list[int]]
    constant_reward: float | None

    def __contains__(self, role: str) -> bool:
        return role in self.columns

    def __getitem__(self, role: str) -> list[int]:
        return self.columns.get(role, [])

    @property
    def observed(self) -> list[str]:
        """The ways in which the log describes its states."""
        return [role for role in ("state", "features") if role in self]

    @property
    def one_step(self) -> bool:
        """Whether each row stands alone, as nothing ties it to another."""
        return not (self.observed or "episode" in self or "terminated" in self or "truncated" in self)

    @property
    def needs_next_row(self) -> bool:
        return any(f"next_{role}" not in self for role in self.observed)


def find_roles(table: Table, named: dict[str, Names | None], reward: str | float | None) -> Roles:
    """Roles from the columns that were `named`, and for the rest from the default names."""
    constant = _constant(table, reward)
    if constant is None:
        named = named | {"reward": None if reward is None else str(reward)}
    columns = {role: table.select(names) for role, names in named.items() if names is not None}
    taken = {at for role, positions in columns.items() if role != "features" for at in positions}
    for role in (role for role, names in named.items() if names is None and role != "features"):
        default = "t" if role == "time" else role
        if default in table and table.position(default) not in taken:
            columns[role] = [table.position(default)]
    for role, positions in columns.items():
        if not positions or (len(positions) > 1 and role not in ("episode", "state", "next_state", "features")):
            raise InputError(f"{table.name}: {len(positions)} columns were given for {role}. Name one.")
    if constant is None and "reward" not in columns:
        raise InputError(
            f"{table.name} has no column 'reward'. Name one of {listing(table.columns)} with --reward, or "
            "give a number that every row earns."
        )
    if "features" in columns:
        _add_next_features(table, columns)
    _settle_next_state(table, columns, named["next_state"] is not None)
    return Roles(columns, constant)


def _constant(table: Table, reward: str | float | None) -> float | None:
    if isinstance(reward, str) and reward not in table:
        try:
            reward = float(reward)
        except ValueError:
            return None
    return checks.number("reward", reward) if isinstance(reward, numbers.Real) else None


def _successors(table: Table, positions: list[int]) -> list[int]:
    names = (f"next_{table.columns[at]}" for at in positions)
    return [table.position(name) for name in names if name in table]


def _add_next_features(table: Table, columns: dict[str, list[int]]) -> None:
    # A glob such as *_speed also matches next_wind_speed.
    successors = set(_successors(table, columns["features"]))
    features = columns["features"] = [at for at in columns["features"] if at not in successors]
    limits.require_within(table.name, "features", len(features), "Choose fewer with --features.")
    if len(following := _successors(table, features)) == len(features):
        columns["next_features"] = following


def _settle_next_state(table: Table, columns: dict[str, list[int]], was_named: bool) -> None:
    state = columns.get("state", [])
    if was_named:
        if len(columns["next_state"]) != len(state):
            raise InputError(f"{table.name}: --state and --next-state must name as many columns as each other.")
    elif state and len(following := _successors(table, state)) == len(state):
        columns["next_state"] = following
    elif len(state) != 1:
        columns.pop("next_state", None)
