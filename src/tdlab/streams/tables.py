"""A stream's rows, from a file or a data frame."""

from collections.abc import Sequence
from typing import Any

from tdlab.arrays import Floats
from tdlab.streams.clocks import Times, zone_offsets
from tdlab.tables.table import read_table, stacked


def read_signals(source: Any, names: Sequence[str], time: Any, by: Any) -> tuple[Floats, Any, Any]:
    """The named columns, with NaN where one is missing; and `time` and `by`, read from it if they name columns."""
    table = read_table(source)
    expressions = {f"x{k}": table.cells.number(table.position(name)) for k, name in enumerate(names)}
    if isinstance(time, str) and hasattr(source, "dtypes") and time in source.columns:
        own = source[time]
        if getattr(own.dtype, "tz", None) or getattr(own.dtype, "time_zone", None):  # The database would lose the zone.
            time = own.to_list()
    if isinstance(time, str):
        moment = table.cells.time(table.position(time))
        expressions["seconds"] = f"({moment.sql}) / {moment.per_second or 1}"
        expressions["stamp"] = (
            f"c{table.position(time)}::VARCHAR" if table.source.types[table.position(time)] == "VARCHAR" else "''"
        )
    if isinstance(by, str):
        expressions["device"] = table.cells.label(table.select(by))
    staged, rows = table.stage(expressions)
    columns = table.fetch(staged, 0, rows)
    if isinstance(time, str):
        time = Times(columns["seconds"], columns["seconds"] + zone_offsets(columns["stamp"]))
    return stacked(columns, "x", len(names), rows), time, columns.get("device", by)
