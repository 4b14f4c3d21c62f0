"""Data frames as SQL."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tdlab.tables.database import Database, Source


def from_pandas(database: Database, frame: Any) -> Source:
    """An index comes first, unless it only counts the rows or repeats a column."""
    index = frame.index
    counts = type(index).__name__ == "RangeIndex" and (index.name, index.start, index.step) == (None, 0, 1)
    levels = [at for at, name in enumerate(index.names) if not counts and name not in frame.columns]
    columns = [(index.names[at], index.get_level_values(at).to_series()) for at in levels] + list(frame.items())
    # DuckDB would guess the type of a column of objects from a sample.
    database.run(f"SET pandas_analyze_sample = {len(frame) + 1}")
    cells = {f"c{at}": _readable(column.reset_index(drop=True)) for at, (_, column) in enumerate(columns)}
    database.attempt(lambda: database.connection.register("frame", type(frame)(cells, copy=False)))
    return database.scanned("frame", ["" if name is None else str(name) for name, _ in columns])


def _readable(column: Any) -> Any:
    """`column` in a type that DuckDB reads, which for anything unusual is text."""
    name, kind = str(column.dtype).lower(), column.dtype.kind
    if name.startswith("period"):
        return column.dt.to_timestamp()
    if name == "category":
        categories = column.cat.categories
        return column if categories.inferred_type == "string" else column.astype(object).astype("string")
    if name.startswith(("sparse", "float16")):
        return column.astype(float)
    nested = kind == "O" and any(isinstance(cell, list | dict | np.ndarray) for cell in column.dropna().head(1))
    return column if nested or kind in "biufmM" else column.astype("string")


def with_enums(database: Database, source: Source, schema: Mapping[str, Any]) -> Source:
    """Give back to Polars' Enum columns the order that Parquet loses."""
    cells = source.cells
    for at, name in enumerate(source.names):
        if type(kind := schema.get(name, name)).__name__ == "Enum" and (levels := list(kind.categories)):
            database.run(f"CREATE TYPE enum{at} AS ENUM (SELECT unnest({database.bind(levels)}))")
            cells[at] += f"::enum{at}"
    return source if cells == source.cells else source.selecting(cells, source.names, database)
