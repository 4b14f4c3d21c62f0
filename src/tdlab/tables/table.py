"""The one reader of tables."""

import fnmatch
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tdlab.arrays import Floats, Integers
from tdlab.errors import InputError, optional
from tdlab.files import PathLike
from tdlab.tables import limits
from tdlab.tables.cells import Cells, Kind, split_label
from tdlab.tables.database import Columns, Database, Source
from tdlab.tables.dialect import check_decimal
from tdlab.tables.nesting import opened_out
from tdlab.tables.sources import open_source, source_name
from tdlab.tables.writing import typed, unescaped, with_columns, write

Names: TypeAlias = str | Sequence[str]


def read_table(
    source: object,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    missing: str | float | Sequence[str | float] = (),
    header: bool | None = None,
    time_format: str | None = None,
) -> "Table":
    """Open a table. Its rows are read when they are asked for.

    Args:
        source: A CSV, TSV, JSON Lines, Excel or Arrow file; a Parquet file, folder or glob; "-" for standard input;
            a pandas or Polars frame; a dictionary of arrays; or a Minari, d3rlpy or D4RL data set, in memory or saved.
        separator: One character, "tab" or "space". Found from the first lines if left out.
        decimal: "." or ",". Found from the first lines if left out.
        encoding: The encoding of a text file, which is never guessed.
        missing: Cells that stand for no value, such as -200.
        header: Whether a row names the columns. Without one they are column1, column2 and so on.
        time_format: How dates are spelled, such as "%d/%m/%Y", where the dates themselves don't show it.
    """
    check_decimal(decimal)
    markers = [missing] if isinstance(missing, str | int | float) else missing
    database = Database(source_name(source))
    stored = open_source(database, source, separator, encoding, header)
    limits.require_within(database.name, "columns", len(stored.names), "Keep only the columns that you need.")
    opened = opened_out(database, stored)
    database.expect_columns(len(opened.names))
    cells = Cells(database, opened, decimal or opened.decimal, list(map(str, markers)), time_format)
    return Table(database, stored, opened, cells, source)


def listing(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def stacked(columns: Columns, prefix: str, count: int, rows: int) -> Floats:
    """The columns `prefix`0, `prefix`1 and so on as one matrix."""
    matrix = np.array([columns.pop(f"{prefix}{at}") for at in range(count)]).reshape(count, rows)
    return np.ascontiguousarray(matrix.T)


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", unescaped(name.strip()).casefold())


class Table:
    """Named columns, from a file or a data frame.

    Attributes:
        name: What messages call the table.
        columns: The names of its columns. One that has none goes by its position, as column1 does.
        files: Its Parquet files, if it is a set of those that another process could read.
    """

    def __init__(self, database: Database, stored: Source, source: Source, cells: Cells, given: object = None) -> None:
        self.name = database.name
        self.columns = tuple(source.titles)
        self.database = database
        self.source = source
        self.cells = cells
        self.files = stored.files
        self._stored, self._given = stored, given
        self._staged = 0
        self._positions: dict[str, list[int]] = {}
        for at, name in enumerate(self.columns):
            self._positions.setdefault(_folded(name), []).append(at)

    def __repr__(self) -> str:
        return f"Table({self.name!r}, columns {listing(self.columns)})"

    def __contains__(self, name: str) -> bool:
        """Whether a column has this name, in any letter case."""
        return _folded(name) in self._positions

    def position(self, name: str) -> int:
        alike = self._positions.get(_folded(name), [])
        found = [at for at in alike if self.columns[at] == name] or alike
        if not found:
            raise InputError(f"{self.name} has no column {name!r}. Its columns are {listing(self.columns)}.")
        if len(found) > 1:
            raise InputError(f"{self.name} has {len(found)} columns named {name!r}. Rename all but one.")
        return found[0]

    def parts(self, name: str) -> list[int]:
        """The position of the column `name`, or of those that it was opened out into, if any."""
        if name in self:
            return [self.position(name)]
        return [at for at, whole in enumerate(self.source.wholes) if _folded(whole) == _folded(name)]

    def first_cell(self, at: int) -> str | None:
        first = self.database.run(f"SELECT c{at}::VARCHAR FROM ({self.source.query}) LIMIT 1")
        return first[0][0] if first else None

    def select(self, names: Names) -> list[int]:
        """The positions of columns given as a list, or as comma-separated names and globs."""
        if isinstance(names, str):
            names = [names] if names in self else [name.strip() for name in names.split(",") if name.strip()]
        return list(dict.fromkeys(at for name in names for at in self._matching(str(name))))

    def batches(
        self,
        labels: Names = (),
        numbers: Names = (),
        levels: Mapping[str, Sequence[str]] | None = None,
        time: Names = (),
        dates: Sequence[str] | None = None,
    ) -> Iterator[tuple[NDArray[np.object_], Floats]]:
        """Yield, in the table's order, each row's label (None if blank) and its numbers (NaN if missing).

        The number of a column that has `levels` is the place of its text among them, or -1. Then comes the `time`,
        in seconds if it is a date. If `dates` is given, those of the `numbers` must be dates, and no others.
        """
        parts, numeric = self.select(labels), self.select(numbers)
        places = {
            self.position(name): {text: at for at, text in enumerate(own)} for name, own in (levels or {}).items()
        }
        kinds = self.kinds_as_learnt(numeric, places, dates)
        expressions = {f"x{k}": self.cells.feature(at, kinds[k]) for k, at in enumerate(numeric)}
        for at in self.select(time):
            moment = self.cells.try_time(at)
            expressions[f"x{len(expressions)}"] = f"({moment.sql})::DOUBLE / {moment.per_second or 1}"
        staged, rows = self.stage({"label": self.cells.label(parts) or "NULL::VARCHAR", **expressions})
        size = limits.batch_rows(len(numeric) + 8)
        for start in range(0, rows, size):
            columns = self.fetch(staged, start, start + size)
            for at, codes in places.items():
                texts = columns[name := f"x{numeric.index(at)}"]
                columns[name] = np.array([np.nan if text is None else codes.get(text, -1) for text in texts], float)
            yield columns["label"], stacked(columns, "x", len(expressions), len(columns["row"]))
        self.database.run(f"DROP TABLE {staged}")

    def kinds_as_learnt(
        self, columns: Sequence[int], texts: Collection[int], dates: Sequence[str] | None
    ) -> list[Kind]:
        """Numbers, but for the `texts` and `dates`. Where the dates aren't known, they are those that seem so."""
        found = dict(zip(columns, self.cells.kinds(columns), strict=True))
        seeming = {at for at in columns if found[at] == "date" and at not in texts}
        dated = seeming if dates is None else set(map(self.position, dates))
        if wrong := seeming - dated:
            raise InputError(
                f"{self.name}, column {self.columns[min(wrong)]!r} holds dates, but was learnt as plain numbers, "
                "which 20240131 is too. Give it as numbers here, or learn again from dates like 2024-01-31."
            )
        return ["text" if at in texts else "date" if at in dated else "number" for at in columns]

    def as_meant(self, label: str, parts: int = 1) -> tuple[str, ...]:
        """A label's cells, without the apostrophes that they got when written as text."""
        return tuple(unescaped(cell) if self.source.untyped else cell for cell in split_label(label, parts))

    def distinct(self, labels: Names) -> list[str]:
        """The labels that `batches` would give, once each and without the blank."""
        spelled = self.source.computing({"label": self.cells.label(self.select(labels))})
        return list(self.database.arrays(f"SELECT DISTINCT label FROM ({spelled}) WHERE label IS NOT NULL")["label"])

    def write_with(self, columns: Mapping[str, ArrayLike], path: PathLike | None = None) -> None:
        """Write the table with more columns, as CSV, TSV or Parquet, or as CSV on standard output."""
        if taken := [name for name in columns if name in self]:
            raise InputError(f"{self.name} already has a column {taken[0]!r}. Rename or remove that column.")
        write(self.database, with_columns(self.database, self._stored, self.cells.decimal, columns), path)

    def frame(self, rows: Integers, as_text: Collection[str] = ()) -> Any:
        """These rows, counting from 1, of the data frame that the table is; or else as one of pandas."""
        given: Any = self._given
        if hasattr(given, "iloc") or hasattr(given, "iter_rows"):
            return getattr(given, "iloc", given)[rows - 1]
        optional("pandas", "Giving rows to train= needs pandas", "pandas")
        self.database.connection.register("wanted", {"row": rows})
        whole = with_columns(self.database, self._stored, self.cells.decimal, {})
        some = replace(self._stored, query=f"FROM ({whole.query}) WHERE row IN (FROM wanted) ORDER BY row")
        return self.database.attempt(lambda: self.database.connection.sql(typed(self.database, some, as_text)).df())

    def stage(self, expressions: dict[str, str]) -> tuple[str, int]:
        """Work out `expressions` for every row, into a database table. Return its name and length."""
        self._staged += 1
        name = f"staged{self._staged}"
        return name, self.database.run(f"CREATE TABLE {name} AS {self.source.computing(expressions)}")[0][0]

    def fetch(self, staged: str, start: int, stop: int) -> Columns:
        return self.database.arrays(f"FROM {staged} WHERE rowid >= {start} AND rowid < {stop}")

    def error(self, row: int, column: int | None, problem: str) -> InputError:
        where = "" if column is None else f", column {self.columns[column]!r}"
        return InputError(f"{self.name}, row {row}{where}: {problem}")

    def _matching(self, pattern: str) -> list[int]:
        if parts := self.parts(pattern):
            return parts
        matches = [name for name in self.columns if fnmatch.fnmatchcase(name.casefold(), pattern.casefold())]
        return [self.position(name) for name in matches or [pattern]]
