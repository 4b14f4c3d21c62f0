"""A private DuckDB database that spills to a temporary folder and fetches nothing from a network."""

import glob
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import duckdb
import numpy as np
from numpy.typing import NDArray

from tdlab.errors import NO_ROOM, InputError
from tdlab.guards import cancelling
from tdlab.parallel import cores
from tdlab.scratch import scratch_folder, when_done_with

Columns: TypeAlias = dict[str, NDArray[Any]]
_Result = TypeVar("_Result")

# Fewer columns than this are planned in a tenth of a second, and run faster apart than in a list.
_MANY_COLUMNS = 32
_WIDE = 500  # Narrower tables are well served by the usual settings.

NOT_UTF8 = "is not UTF-8 text. Save it as UTF-8, or name its encoding, such as --encoding cp1252 or utf-16."


def refuse(row: str, column: str, problem: str) -> str:
    """SQL that stops the query with an `InputError`; each argument is an SQL expression."""
    return f"error(concat('<row ', {row}, {column}, ': ', {problem}))"


@dataclass(frozen=True)
class Source:
    """A query whose columns are `row`, which counts rows of data from 1, and `c0`, `c1` and so on.

    Attributes:
        untyped: Whether the format has no types, so that text may be numbers.
        wholes: If arrays or records were opened out, the name of the column that each is a part of.
        vectors: Those of `wholes` that hold an array.
        files: The user's own Parquet files, if it reads those.
    """

    query: str
    names: list[str]
    types: list[str]
    decimal: str = "."
    untyped: bool = False
    wholes: Sequence[str] = ()
    vectors: frozenset[str] = frozenset()
    files: Sequence[Path] = ()

    @property
    def cells(self) -> list[str]:
        return [f"c{at}" for at in range(len(self.names))]

    @property
    def titles(self) -> list[str]:
        """The names, with column1 and so on for those that are empty."""
        return [name or f"column{at + 1}" for at, name in enumerate(self.names)]

    def whole(self, at: int) -> str:
        return (self.wholes or self.names)[at]

    def selecting(self, cells: Sequence[str], names: list[str], database: "Database") -> "Source":
        """The same rows, with other columns."""
        columns = "".join(f", {cell} AS c{at}" for at, cell in enumerate(cells))
        query = f"SELECT COLUMNS('^(row|file_index)$'){columns} FROM ({self.query}) whole"
        return replace(self, query=query, names=names, types=database.types(query)[-len(names) :])

    def melted(self, columns: Sequence[int], limit: str = "") -> str:
        """A query with a row for each `cell` of `columns`, as text, and its column's `place`."""
        cells = f"SELECT [{', '.join(f'c{at}::VARCHAR' for at in columns)}] AS cells FROM ({self.query}) {limit}"
        return f"SELECT unnest({list(columns)}) AS place, unnest(cells) AS cell FROM ({cells})"

    def computing(self, expressions: Mapping[str, str]) -> str:
        """A query for `row` and `expressions`, by name.

        DuckDB takes quadratic time to plan long expressions, so where many differ only in their column, which they
        call `c7` and whose place they write as `[7 + 1]`, one is mapped over a list of those columns.
        """
        alike: dict[tuple[str, str], dict[str, int]] = {}
        for alias, sql in expressions.items():
            if "(" in sql and len(used := set(re.findall(r"\bc(\d+)\b", sql))) == 1:
                at = int(used.pop())
                shape = re.sub(rf"\bc{at}\b", "cell.value", sql).replace(f"[{at} + 1]", "[cell.place + 1]")
                alike.setdefault((shape, self.types[at]), {})[alias] = at
        lists, results = "", dict(expressions)
        for k, ((shape, _), members) in enumerate(alike.items()):
            if len(members) >= _MANY_COLUMNS:
                values, places = ", ".join(f"c{at}" for at in members.values()), list(members.values())
                cells = f"list_transform([{values}], lambda it, k: {{value: it, place: {places}[k]}})"
                lists += f", list_transform({cells}, lambda cell: {shape}) AS list{k}"
                results |= {alias: f"list{k}[{place}]" for place, alias in enumerate(members, 1)}
        columns = "".join(f", {sql} AS {alias}" for alias, sql in results.items())
        return f"SELECT row{columns} FROM (SELECT *{lists} FROM ({self.query}))"


class Database:
    """Runs the queries for one source, and names that source when one fails."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.folder = scratch_folder(self)
        self._originals: dict[str, str] = {}
        self._bound = 0
        self.connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
                "memory_limit": "1GB",
                "temp_directory": str(self.folder / "spill"),
                # Each thread needs its own share of the memory.
                "threads": min(4, cores()),
            }
        )
        when_done_with(self, self.connection.close)
        self.run("SET TimeZone = 'UTC'; SET enable_progress_bar = false")

    def expect_columns(self, count: int) -> None:
        """Each step of a query reserves 2,048 cells a column, and planning by statistics takes quadratic time."""
        if count > _WIDE:
            self.run(f"SET memory_limit = '{1000 + count // 2}MB'; SET disabled_optimizers = 'statistics_propagation'")

    def bind(self, value: object) -> str:
        """SQL that stands for `value`, so that users' text is never part of a query."""
        self._bound += 1
        self.run(f"SET VARIABLE v{self._bound} = ?", value)
        return f"getvariable('v{self._bound}')"

    def bind_files(self, files: Sequence[Path]) -> str:
        return self.bind([glob.escape(str(file.absolute())) for file in files])

    def new_file(self, original: str) -> Path:
        """A path in the temporary folder, which messages will call `original`."""
        file = self.folder / f"{len(self._originals)}.copy"
        self._originals[str(file)] = self._originals.get(str(self.folder / original), original)
        return file

    def scanned(
        self, scan: str, names: list[str] | None = None, carried: str = "NULL", row: str = "row_number() OVER ()"
    ) -> Source:
        """The first columns of `scan`, one for each of `names`, or else all under their own names."""
        relation = self.attempt(lambda: self.connection.sql(f"FROM {scan}"))
        names = relation.columns if names is None else names
        cells = ", ".join(f"c{at}" for at in range(len(names)))
        query = f"SELECT {row} AS row, {carried} AS file_index, {cells} FROM {scan} AS scanned({cells})"
        return Source(query, names, list(map(str, relation.types[: len(names)])))

    def types(self, query: str) -> list[str]:
        return list(map(str, self.attempt(lambda: self.connection.sql(query).types)))

    def run(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        return self.attempt(lambda: self.connection.execute(query, values).fetchall())

    def arrays(self, query: str) -> Columns:
        fetched = self.attempt(lambda: self.connection.execute(query).fetchnumpy())
        return {name: _unmasked(column) for name, column in fetched.items()}

    def attempt(self, action: Callable[[], _Result]) -> _Result:
        try:
            with cancelling(self.connection.interrupt):
                return action()
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # This is how DuckDB passes on Ctrl-C.
                raise KeyboardInterrupt from None
            raise
        except duckdb.Error as error:
            for code in NO_ROOM:
                if isinstance(error, duckdb.IOException) and f": {os.strerror(code)}" in str(error):
                    raise OSError(code, os.strerror(code)) from None
            raise InputError(self._explain(str(error))) from None

    def _explain(self, message: str) -> str:
        if refusal := re.search(r"Error: <(row \d+.*)", message, re.DOTALL):
            return f"{self.name}, {refusal[1]}"
        if "Invalid unicode" in message:
            return f"{self.name} {NOT_UTF8}"
        for copy, original in self._originals.items():
            message = message.replace(copy, original)
        cause = re.split(r"Possible |\n\n|Try ", message)[0].strip().replace("\n", "; ")
        return f"Can't read {self.name}: {cause[:400].rstrip('.')}. Correct the file, or export it again."


def _unmasked(column: Any) -> NDArray[Any]:
    """Missing values become None among text, NaN among floats and -1 among codes."""
    if not np.ma.is_masked(column):
        return np.asarray(column)
    column.data[column.mask] = {"O": None, "f": np.nan}.get(column.dtype.kind, -1)
    return np.asarray(column.data)
