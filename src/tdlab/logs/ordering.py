"""A log's rows as numbers, sorted by episode and time in the database."""

import itertools

from tdlab.logs.conventions import LOGARITHM
from tdlab.logs.roles import Roles
from tdlab.tables import limits
from tdlab.tables.cells import label_order
from tdlab.tables.database import Columns
from tdlab.tables.table import Table, stacked

_LABELS = {"state": "states", "next_state": "states", "action": "actions", "cluster": "clusters"}
_FLAGS = ("terminated", "truncated", "available")
_FEATURES = ("features", "next_features")
_MATRICES = (*_FEATURES, "policies", "next_policies")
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
        numeric_time: Whether time is a number, which may be counting steps.
    """

    def __init__(self, table: Table, roles: Roles) -> None:
        self._table, self._roles = table, roles
        self.numeric_time = False
        self._kinds = table.cells.kinds(roles["features"])
        self._texts = [k for k, kind in enumerate(self._kinds) if kind == "text"]
        staged, self.count = table.stage(self._expressions())
        self.labels = {kind: self._code(staged, kind) for kind in _REMEDIES}
        self.levels = {k: self._enumerate(staged, k) for k in self._texts}
        self._sort(staged)

    def fetch(self, start: int, stop: int) -> Columns:
        columns = self._table.fetch("ordered", start, stop)
        for role in _MATRICES:
            if role in self._roles:
                columns[role] = stacked(columns, role, len(self._roles[role]), len(columns["row"]))
        return columns

    def _expressions(self) -> dict[str, str]:
        cells = self._table.cells
        expressions = {}
        for role, columns in self._roles.columns.items():
            if role in _LABELS:
                expressions[role] = cells.label(columns)
            elif role in _FLAGS:
                expressions[role] = cells.flag(columns[0])
            elif role in _FEATURES:
                expressions |= {f"{role}{k}": cells.feature(at, self._kinds[k]) for k, at in enumerate(columns)}
            elif role in _MATRICES:
                expressions |= {f"{role}{k}": cells.number(at) for k, at in enumerate(columns)}
            elif role == "episode":
                expressions[role] = cells.key(columns)
            elif role == "time":
                time = cells.time(columns[0])
                expressions[role], self.numeric_time = time.sql, time.per_second is None
            elif role == "propensity" and self._table.columns[columns[0]] == LOGARITHM:
                expressions[role] = f"exp({cells.number(columns[0])})"
            else:
                expressions[role] = cells.number(columns[0])
        return expressions

    def _code(self, staged: str, kind: str) -> tuple[str, ...]:
        roles = [role for role in _LABELS if _LABELS[role] == kind and role in self._roles]
        if not roles:
            return ()
        run = self._table.database.run
        seen = " UNION ALL ".join(f"SELECT {role} AS label FROM {staged}" for role in roles)
        distinct = f"SELECT DISTINCT label FROM ({seen}) WHERE label IS NOT NULL LIMIT {limits.MOST[kind] + 1}"
        code = f"(row_number() OVER (ORDER BY {label_order('label')}) - 1)::INTEGER"
        [(count,)] = run(f"CREATE TABLE {kind} AS SELECT label, {code} AS code FROM ({distinct})")
        limits.require_within(self._table.name, kind, count, _REMEDIES[kind])
        return tuple(self._table.database.arrays(f"SELECT label FROM {kind} ORDER BY code")["label"])

    def _enumerate(self, staged: str, k: int) -> tuple[str, ...]:
        database, name = self._table.database, self._table.columns[self._roles["features"][k]]
        seen = " UNION ".join(f"SELECT DISTINCT {role}{k} AS label FROM {staged}" for role in self._feature_roles)
        levels = f"SELECT label FROM ({seen}) WHERE label IS NOT NULL ORDER BY label LIMIT {limits.MOST['levels'] + 1}"
        found = tuple(database.arrays(levels)["label"])
        limits.require_within(f"{self._table.name}, column {name!r},", "levels", len(found), "Leave it out.")
        database.run(f"CREATE TYPE levels{k} AS ENUM ({levels})")
        return found

    @property
    def _feature_roles(self) -> list[str]:
        return [role for role in _FEATURES if role in self._roles]

    def _sort(self, staged: str) -> None:
        roles = self._roles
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
        self._table.database.run(
            f"""CREATE TABLE ordered AS SELECT rows.* REPLACE ({", ".join(coded)})
            FROM {staged} rows {" ".join(joins)} ORDER BY {", ".join(order)}; DROP TABLE {staged}"""
        )
