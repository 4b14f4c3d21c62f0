"""A sweep's table."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from tdlab.arrays import Floats
from tdlab.errors import InputError, optional
from tdlab.files import PathLike
from tdlab.tables.database import Database
from tdlab.tables.writing import table_format, write

SweepRow: TypeAlias = dict[str, Any]
"""Its columns, and their types, depend on the methods."""

SCORES = ("mean_error", "standard_error", "final_error", "final_standard_error", "diverged")


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """One row for each setting. `sweep["mean_error"]` is a column, and `sweep[0]` is a row.

    A setting with a diverged run has infinite errors, and no standard errors.

    Attributes:
        rows: Each a dictionary: `method`, the parameters, and the scores. What doesn't apply is None.
        parameters: The names of the parameters.
        curves: [row, point] root errors, averaged over runs and over a bin of measurements.
        curve_standard_errors: Likewise.
        curve_steps: The middle of each bin.
        measure: What the errors are, in words.
        every: The steps between measurements.
        checkpoint: The file that holds these totals, if a folder was given for it.
    """

    rows: list[SweepRow]
    parameters: list[str]
    curves: Floats
    curve_standard_errors: Floats
    curve_steps: Floats
    measure: str
    steps: int
    runs: int
    every: int
    seed: int
    checkpoint: Path | None = None

    @property
    def columns(self) -> list[str]:
        return ["method", *self.parameters, *SCORES]

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[SweepRow]:
        return iter(self.rows)

    @overload
    def __getitem__(self, key: int) -> SweepRow: ...

    @overload
    def __getitem__(self, key: str) -> NDArray[Any]: ...

    def __getitem__(self, key: int | str) -> SweepRow | NDArray[Any]:
        return self._column(key) if isinstance(key, str) else self.rows[key]

    def __repr__(self) -> str:
        return f"Sweep({len(self):,} settings, {self.runs:,} runs of {self.steps:,} steps, {self.measure})"

    def where(self, **values: object) -> Self:
        """The rows with these values, such as `method="td", trace_decay=0`."""
        self._require_columns(*values)
        return self._take([at for at, row in enumerate(self) if all(row[name] == values[name] for name in values)])

    def best(self, *per: str, by: str = "mean_error") -> Self:
        """Each method's best setting, best first; or its best at each value of the parameters in `per`.

        A setting that diverged in any run is never among them.

        Args:
            by: mean_error or final_error.
        """
        self._require_columns(*per)
        if by not in ("mean_error", "final_error"):
            raise InputError(f"by is {by!r}, but it must be 'mean_error' or 'final_error'.")
        winners: dict[tuple[object, ...], int] = {}
        for at in sorted(range(len(self)), key=lambda at: self.rows[at][by]):
            if not self.rows[at]["diverged"]:
                winners.setdefault(tuple(self.rows[at][name] for name in ("method", *per)), at)
        return self._take(list(winners.values()))

    def records(self) -> list[SweepRow]:
        """The rows as JSON holds them, with None for infinite errors."""
        return [{name: None if cell == math.inf else cell for name, cell in row.items()} for row in self]

    def to_pandas(self) -> Any:
        pandas = optional("pandas", "This needs pandas", "pandas")
        return pandas.DataFrame({name: self[name] for name in self.columns})

    def to_polars(self) -> Any:
        polars = optional("polars", "This needs Polars", "polars")
        return polars.DataFrame({name: self[name].tolist() for name in self.columns}).fill_nan(None)

    def save(self, path: PathLike) -> None:
        """Write the table as .csv, .tsv or .parquet. An existing file is replaced only by a whole one."""
        # As text, a whole number keeps its spelling in a column that has blanks.
        column = self._column if table_format(path) == ".parquet" else self._texts
        database = Database("the sweep's table")
        database.connection.register("sweep", {f"c{at}": column(name) for at, name in enumerate(self.columns)})
        write(database, database.scanned("sweep", self.columns), path)

    def _texts(self, name: str) -> NDArray[np.object_]:
        return np.array([None if row[name] is None else str(row[name]) for row in self], dtype=object)

    def _column(self, name: str) -> NDArray[Any]:
        """Numbers, with NaN for what doesn't apply; or text, if any cell is text."""
        self._require_columns(name)
        cells = [row[name] for row in self]
        if any(isinstance(cell, str) for cell in cells):
            return self._texts(name)
        return np.array(cells, dtype=float if None in cells else None)

    def _take(self, rows: Sequence[int]) -> Self:
        curves, spreads = self.curves[list(rows)], self.curve_standard_errors[list(rows)]
        return dataclasses.replace(
            self, rows=[self.rows[at] for at in rows], curves=curves, curve_standard_errors=spreads
        )

    def _require_columns(self, *names: str) -> None:
        for name in names:
            if name not in self.columns:
                raise InputError(f"This sweep has no column {name!r}. Choose from {', '.join(self.columns)}.")
