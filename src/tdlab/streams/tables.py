"""A stream's readings and times, from a file or a data frame."""

from collections.abc import Sequence
from typing import Any

from tdlab.arrays import Floats
from tdlab.tables.table import read_table, stacked


def read_signals(source: Any, signals: Sequence[str], time: str | None) -> tuple[Floats, Floats | None]:
    """The named columns, with NaN where one is missing, and the `time` column in seconds."""
    table = read_table(source)
    expressions = {f"x{k}": table.cells.number(table.position(name)) for k, name in enumerate(signals)}
    if time is not None:
        moment = table.cells.time(table.position(time))
        expressions["seconds"] = f"({moment.sql}) / {moment.per_second or 1}"
    staged, rows = table.stage(expressions)
    columns = table.fetch(staged, 0, rows)
    return stacked(columns, "x", len(signals), rows), columns.get("seconds")
