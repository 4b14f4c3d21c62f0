"""A stream's readings and times, from a file or a data frame."""

from collections.abc import Sequence
from typing import Any

from tdlab.arrays import Floats
from tdlab.logs.table import read_table, stacked


def read_signals(source: Any, signals: Sequence[str], time: str | None) -> tuple[Floats, Floats | None]:
    """The named columns, with NaN where one is missing, and the `time` column in seconds."""
    table = read_table(source)
    expressions = {f"x{k}": table.cells.number(table.position(name)) for k, name in enumerate(signals)}
    if time is not None:
        at = table.position(time)
        moment, numeric = table.cells.time(at)
        per_second = 1 if numeric else 10**9 if table.source.types[at] == "TIMESTAMP_NS" else 10**6
        expressions["seconds"] = f"({moment}) / {per_second}"
    staged, rows = table.stage(expressions)
    columns = table.fetch(staged, 0, rows)
    return stacked(columns, "x", len(signals), rows), columns.get("seconds")
