"""A log's rows as numbers, sorted by episode and time in the database."""

import itertools
import re
from typing import Any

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
_ROWS_TO_FIND_STEP = 100_000
_REMEDIES = {
    "states": "If they are measurements, read them as numbers with --features.",
    "actions": "Group them into fewer choices.",
    "clusters": "Leave out --cluster, or group the episodes more coarsely.",
}


class OrderedRows:
    """The rows of a log in order, with labels as codes and blanks as -1 or NaN.

    A role that is no label, flag or matrix is read as one number a row, so a new one needs no code here.

    Attributes:
        count: The number of rows.
        labels: The labels of "states", "actions" and "clusters", in the order of their codes.
        levels: Those of each feature that is text, by its place among the features.
        timing: None if no column gives the time.
    """

    def __init__(self, table: Table, roles: Roles) -> None:
        self.table, self.roles, self.clues = table, roles, find_clues(table, roles)
        self._kinds = table.cells.kinds(roles["features"])
        self._texts = [k for k, kind in enumerate(self._kinds) if kind == "text"]
        time = table.cells.time(roles["time"][0]) if "time" in roles else None
        staged, self.count = table.stage(self._expressions() | ({"time": time.sql} if time else {}) | roles.meanings)
        self.labels = {kind: self._code(staged, kind) for kind in _REMEDIES}
        self.levels = {k: self._enumerate(staged, k) for k in self._texts}
        self._sort(staged)
        self.timing = None
        if time and not roles.one_step:
            episode = "episode" if "episode" in roles else "0 AS episode"
            first = table.database.arrays(f"SELECT time, {episode} FROM ordered LIMIT {_ROWS_TO_FIND_STEP}")
            self.timing = Timing.of(
                table.columns[roles["time"][0]], time, first["time"], np.diff(first["episode"]) == 0
            )

    def fetch(self, start: int, stop: int) -> Columns:
        return self._where(f"rowid >= {start} AND rowid < {stop}", self.roles.resets == "drop")

    def close(self) -> None:
        self.table.database.run("; ".join(f"DROP TABLE IF EXISTS {name}" for name in ("ordered", *_REMEDIES)))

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
        columns = self.table.database.arrays(
            f"SELECT * {more} FROM ordered WHERE {condition} {'ORDER BY place' * resumes}"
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

    def rival_order(self) -> tuple[str, ...]:
        """Of the actions: a categorical's own, or as text sorts, or by the numbers or the sizes that they name."""
        actions, source = self.labels["actions"], self.table.source
        kind = "".join(source.types[at] for at in self.roles["action"])
        keys: list[Any] = [
            lambda label: re.sub(r"\d+(\.\d+)?", lambda number: f"{float(number[0]):030.9f}", label.casefold())
        ]
        if all(re.fullmatch(r"-?[\d.]+", label) for label in actions):
            keys = [str] * (kind == "VARCHAR" and not source.untyped)
        if all(label.casefold() in _SIZES for label in actions):
            keys.append(lambda label: _SIZES.index(label.casefold()))
        if kind.startswith("ENUM"):
            keys.append(lambda label: kind.find(f"'{label}'"))
        return next((order for key in keys if (order := tuple(sorted(actions, key=key))) != actions), ())

    def _expressions(self) -> dict[str, str]:
        cells = self.table.cells
        expressions = {f"clues{k}": clue.sql for k, clue in enumerate(self.clues)}
        for role, columns in self.roles.columns.items():
            if role in _LABELS:
                expressions[role] = cells.label(columns)
            elif role in _FLAGS:
                expressions[role] = cells.flag(columns[0])
            elif role in _FEATURES:
                expressions |= {f"{role}{k}": cells.feature(at, self._kinds[k]) for k, at in enumerate(columns)}
            elif role in _MATRICES:
                expressions |= {f"{role}{k}": cells.number(at) for k, at in enumerate(columns)}
            elif role != "time":
                expressions[role] = cells.key(columns) if role == "episode" else cells.number(columns[0])
        return expressions

    def _code(self, staged: str, kind: str) -> tuple[str, ...]:
        roles = [role for role in _LABELS if _LABELS[role] == kind and role in self.roles]
        if not roles:
            return ()
        run = self.table.database.run
        seen = " UNION ALL ".join(f"SELECT {role} AS label FROM {staged}" for role in roles)
        distinct = f"SELECT DISTINCT label FROM ({seen}) WHERE label IS NOT NULL LIMIT {limits.MOST[kind] + 1}"
        code = f"(row_number() OVER (ORDER BY {label_order('label')}) - 1)::INTEGER"
        [(count,)] = run(f"CREATE TABLE {kind} AS SELECT label, {code} AS code FROM ({distinct})")
        limits.require_within(self.table.name, kind, count, _REMEDIES[kind])
        return tuple(self.table.database.arrays(f"SELECT label FROM {kind} ORDER BY code")["label"])

    def _enumerate(self, staged: str, k: int) -> tuple[str, ...]:
        database, name = self.table.database, self.table.columns[self.roles["features"][k]]
        seen = " UNION ".join(f"SELECT DISTINCT {role}{k} AS label FROM {staged}" for role in self._feature_roles)
        levels = f"SELECT label FROM ({seen}) WHERE label IS NOT NULL ORDER BY label LIMIT {limits.MOST['levels'] + 1}"
        found = tuple(database.arrays(levels)["label"])
        limits.require_within(f"{self.table.name}, column {name!r},", "levels", len(found), "Leave it out.")
        database.run(f"CREATE TYPE levels{k} AS ENUM ({levels})")
        return found

    @property
    def _feature_roles(self) -> list[str]:
        return [role for role in _FEATURES if role in self.roles]

    def _sort(self, staged: str) -> None:
        roles = self.roles
        labelled = [role for role in _LABELS if role in roles]
        coded = ["rows.row AS row", *(f"{role}_codes.code AS {role}" for role in labelled)]
        joins = [f"LEFT JOIN {_LABELS[role]} {role}_codes ON {role} = {role}_codes.label" for role in labelled]
        for role, k in itertools.product(self._feature_roles, self._texts):
            coded.append(f"enum_code({role}{k}::levels{k})::DOUBLE AS {role}{k}")
        order = ["time", "row"] if "time" in roles else ["row"]
        if "episode" in roles:
            # Only neighbours are compared, so a hash serves for the episode's name.
            coded.append("if(episode IS NULL, NULL, (hash(episode) >> 1)::BIGINT) AS episode")
            order.insert(0, label_order("rows.episode"))
        self.table.database.run(
            f"""CREATE TABLE ordered AS SELECT rows.* REPLACE ({", ".join(coded)})
            FROM {staged} rows {" ".join(joins)} ORDER BY {", ".join(order)}; DROP TABLE {staged}"""
        )
