"""A log's rows as numbers, sorted by episode and time in the database."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self, TypeAlias

import numpy as np

from tdlab.logs.clues import find_clues
from tdlab.logs.roles import Roles
from tdlab.logs.timing import Timing
from tdlab.tables import limits
from tdlab.tables.cells import label_order
from tdlab.tables.database import Columns
from tdlab.tables.table import Table, stacked

_LABELS = {"state": "states", "next_state": "states", "action": "actions", "cluster": "clusters"}
_FLAGS = ("terminated", "truncated", "available")
_FEATURES = ("features", "next_features")
_MATRICES = (*_FEATURES, "policies", "next_policies")
_SIZES = ("none", "small", "low", "medium", "mid", "moderate", "high", "large")
ROWS_TO_FIND_STEP = 100_000
# Only neighbours are compared, so a hash serves for the episode's name.
_HASHED = "if(episode IS NULL, NULL, (hash(episode) >> 1)::BIGINT)"
_REMEDIES = {
    "states": "If they are measurements, read them as numbers with --features.",
    "actions": "Group them into fewer choices.",
    "clusters": "Leave out --cluster, or group the episodes more coarsely.",
}

Coding: TypeAlias = dict[str | int, tuple[str, ...]]
"""In the order of their codes: the "states", "actions" and "clusters", and the texts of each feature by its place."""


def joint_coding(table: Table, roles: Roles, codings: Sequence[Coding]) -> Coding:
    """What the rows that have these would have together."""
    joint: Coding = {}
    for kind in codings[0]:
        labels = sorted({label for coding in codings for label in coding[kind]})
        _require_few(table, roles, kind, len(labels))
        if labels and isinstance(kind, str):
            table.database.connection.register("found", {"label": np.array(labels, object)})
            found = f"SELECT label FROM (SELECT label::VARCHAR AS label FROM found) ORDER BY {label_order('label')}"
            labels = list(table.database.arrays(found)["label"])
        joint[kind] = tuple(labels)
    return joint


def _require_few(table: Table, roles: Roles, kind: str | int, count: int) -> None:
    if isinstance(kind, str):
        limits.require_within(table.name, kind, count, _REMEDIES[kind])
    else:
        name = table.columns[roles["features"][kind]]
        limits.require_within(f"{table.name}, column {name!r},", "levels", count, "Leave it out.")


def rival_order(table: Table, roles: Roles, actions: tuple[str, ...]) -> tuple[str, ...]:
    """Of the actions: a categorical's own, or as text sorts, or by the numbers or the sizes that they name."""
    source = table.source
    kind = "".join(source.types[at] for at in roles["action"])
    keys: list[Callable[[str], str | int]] = [
        lambda label: re.sub(r"\d+(\.\d+)?", lambda number: f"{float(number[0]):030.9f}", label.casefold())
    ]
    if all(re.fullmatch(r"-?[\d.]+", label) for label in actions):
        keys = [str] * (kind == "VARCHAR" and not source.untyped)
    if all(label.casefold() in _SIZES for label in actions):
        keys.append(lambda label: _SIZES.index(label.casefold()))
    if kind.startswith("ENUM"):
        keys.append(lambda label: kind.find(f"'{label}'"))
    return next((order for key in keys if (order := tuple(sorted(actions, key=key))) != actions), ())


class OrderedRows:
    """The rows of a log in order, with labels as codes and blanks as -1 or NaN.

    A role that is no label, flag or matrix is read as one number a row, so a new one needs no code here.

    Args:
        only: A clause that picks some of the table's rows.

    Attributes:
        count: The number of rows.
        timing: None if no column gives the time.
    """

    def __init__(self, table: Table, roles: Roles, only: str = "") -> None:
        self.table, self.roles, self.clues = table, roles, find_clues(table, roles)
        cells = table.cells
        self._kinds = cells.kinds(roles["features"])
        texts = [k for k, kind in enumerate(self._kinds) if kind == "text"]
        self._spelled = {_LABELS[role] for role in _LABELS if role in roles and not cells.is_plain(roles[role])}
        time = cells.time(roles["time"][0]) if "time" in roles else None
        source = replace(table.source, query=f"FROM ({table.source.query}) {only}")
        query = source.computing(self._expressions() | ({"time": time.sql} if time else {}) | roles.meanings)
        # Integers are quicker to read twice than to copy.
        form = "TABLE" if self._spelled or texts or table.source.untyped else "VIEW"
        table.database.run(f"CREATE {form} staged AS {query}")
        self._codes: dict[str, str] = {}
        self.coding: Coding = {kind: self._code(kind) for kind in _REMEDIES}
        self.coding |= {k: self._enumerate(k) for k in texts}
        self.count = self._sort()
        table.database.run(f"DROP {form} staged")
        self.timing = None
        if time and not roles.one_step:
            episode = f"{_HASHED} AS episode" if "episode" in roles else "0 AS episode"
            first = table.database.arrays(f"SELECT time, {episode} FROM ordered LIMIT {ROWS_TO_FIND_STEP}")
            self.timing = Timing.of(
                table.columns[roles["time"][0]], time, first["time"], np.diff(first["episode"]) == 0
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.table.database.run("DROP TABLE ordered; DROP TABLE IF EXISTS labels")

    def fetch(self, start: int, stop: int) -> Columns:
        return self._where(f"rowid >= {start} AND rowid < {stop}", self.roles.resets == "drop")

    def head(self, rows: int) -> Columns:
        """Those that come first in the table."""
        return self._where(f"row <= (SELECT min(row) FROM ordered) + {rows}", resumes=True)

    def _resumes(self) -> str:
        """SQL for whether a row comes later in the table than an ending, and is in a state to which one led."""
        flagged = (
            " OR ".join(flag for flag in _FLAGS[:2] if flag in self.roles.columns | self.roles.meanings) or "false"
        )
        own = ["state"] * ("next_state" in self.roles) + [
            f"features{k}" for k in range(len(self.roles["next_features"]))
        ][:16]
        now, then = (", ".join(["0", *(prefix + name for name in own)]) for prefix in ("", "next_"))
        endings = f"FROM ordered WHERE {flagged}"
        return (
            f"NOT ({flagged}) AND hash({now}) IN (SELECT hash({then}) {endings}) AND row > (SELECT min(row) {endings})"
        )

    def _where(self, condition: str, resumes: bool) -> Columns:
        more = f", coalesce({self._resumes()}, false) AS resumes, rowid AS place" if resumes else ""
        hashed = f"REPLACE ({_HASHED} AS episode)" * ("episode" in self.roles)
        columns = self.table.database.arrays(
            f"SELECT * {hashed} {more} FROM ordered WHERE {condition} {'ORDER BY place' * resumes}"
        )
        columns.pop("place", None)
        for role, width in ({role: len(self.roles[role]) for role in _MATRICES} | {"clues": len(self.clues)}).items():
            if width:
                columns[role] = stacked(columns, role, width, len(columns["row"]))
        if self.roles.constant_reward is not None:
            columns["reward"] = np.full(len(columns["row"]), self.roles.constant_reward)
        if "available" in columns and "propensity" in columns:
            columns["propensity"] = np.where(columns["available"], columns["propensity"], 1.0)
        return columns

    def _expressions(self) -> dict[str, str]:
        cells = self.table.cells
        expressions = {f"clues{k}": clue.sql for k, clue in enumerate(self.clues)}
        for role, columns in self.roles.columns.items():
            if role in _LABELS:
                expressions[role] = cells.label(columns) if _LABELS[role] in self._spelled else cells.key(columns)
            elif role in _FLAGS:
                expressions[role] = cells.flag(columns[0])
            elif role in _FEATURES:
                expressions |= {f"{role}{k}": cells.feature(at, self._kinds[k]) for k, at in enumerate(columns)}
            elif role in _MATRICES:
                expressions |= {f"{role}{k}": cells.number(at) for k, at in enumerate(columns)}
            elif role != "time":
                expressions[role] = cells.key(columns) if role == "episode" else cells.number(columns[0])
        return expressions

    def _code(self, kind: str) -> tuple[str, ...]:
        if not (roles := [role for role in _LABELS if _LABELS[role] == kind and role in self.roles]):
            return ()
        labels = self._distinct(roles, label_order("label"), kind)
        _require_few(self.table, self.roles, kind, len(labels))
        if labels and kind not in self._spelled:
            least = int(labels[0])
            if abs(least) < 2**52 and int(labels[-1]) - least + 1 == len(labels):
                self._codes |= {role: f"({role} - ({least})::BIGINT)::INTEGER" for role in roles}
                return labels
        self._look_up(roles, "INTEGER")
        return labels

    def _enumerate(self, k: int) -> tuple[str, ...]:
        columns = [f"{role}{k}" for role in _FEATURES if role in self.roles]
        levels = self._distinct(columns, "label", "levels")
        _require_few(self.table, self.roles, k, len(levels))
        self._look_up(columns, "DOUBLE")
        return levels

    def _distinct(self, columns: list[str], order: str, kind: str) -> tuple[str, ...]:
        seen = " UNION ALL ".join(f"SELECT {column} AS cell FROM staged" for column in columns)
        found = f"SELECT DISTINCT cell FROM ({seen}) WHERE cell IS NOT NULL LIMIT {limits.MOST[kind] + 1}"
        labels = f"SELECT cell::VARCHAR AS label FROM ({found}) ORDER BY {order}"
        self.table.database.run(f"CREATE OR REPLACE TABLE labels AS {labels}")
        return tuple(self.table.database.arrays("FROM labels")["label"])

    def _look_up(self, columns: list[str], kind: str) -> None:
        """Code these by the latest distinct labels. Unlike a join, a cast keeps the rows in order."""
        self.table.database.run(f"CREATE OR REPLACE TYPE {columns[0]}_labels AS ENUM (FROM labels)")
        self._codes |= {each: f"enum_code({each}::VARCHAR::{columns[0]}_labels)::{kind}" for each in columns}

    def _sort(self) -> int:
        run, coded, keys = self.table.database.run, {"row": "row"} | self._codes, ["time"] * ("time" in self.roles)
        if self.table.cells.is_plain(self.roles["episode"]):
            keys.insert(0, "rows.episode")
        elif "episode" in self.roles:
            keys.insert(0, label_order("rows.episode"))
            coded["episode"] = _HASHED
        order = ", ".join(keys)
        behind = f"SELECT key < lag(key) OVER () AS behind FROM (SELECT [({order}, 0)] AS key FROM staged rows)"
        sorting = f"ORDER BY {order}, row" if keys and run(f"SELECT 1 FROM ({behind}) WHERE behind LIMIT 1") else ""
        columns = ", ".join(f"{sql} AS {name}" for name, sql in coded.items())
        return int(run(f"CREATE TABLE ordered AS SELECT * REPLACE ({columns}) FROM staged rows {sorting}")[0][0])
