"""A stream's rows, from a file or a data frame."""

from collections.abc import Hashable, Iterable, Sequence
from datetime import datetime
from typing import Protocol, TypeAlias, runtime_checkable

from tdlab.arrays import Floats
from tdlab.streams.clocks import Times, zone_offsets
from tdlab.streams.horizons import TimesLike
from tdlab.tables.table import read_table, stacked

Labels: TypeAlias = str | Iterable[Hashable]
"""Each row's device, or the name of that column."""


def read_signals(
    source: object, names: Sequence[str], time: TimesLike | None, by: Labels | None
) -> tuple[Floats, Times | TimesLike | None, Labels | None]:
    """The named columns, with NaN where one is missing; and `time` and `by`, read from it if they name columns."""
    table = read_table(source)
    expressions = {f"x{k}": table.cells.number(table.position(name)) for k, name in enumerate(names)}
    if isinstance(time, str) and isinstance(source, _Frame) and time in source.columns:
        own = source[time]
        if getattr(own.dtype, "tz", None) or getattr(own.dtype, "time_zone", None):  # The database would lose the zone.
            time = own.to_list()
    if isinstance(time, str):
        at = table.position(time)
        moment = table.cells.time(at)
        expressions["seconds"] = f"({moment.sql}) / {moment.per_second or 1}"
        expressions["stamp"] = f"c{at}::VARCHAR" if table.source.types[at] == "VARCHAR" else "''"
    if isinstance(by, str):
        expressions["device"] = table.cells.label(table.select(by))
    staged, rows = table.stage(expressions)
    columns = table.fetch(staged, 0, rows)
    values, by = stacked(columns, "x", len(names), rows), columns.get("device", by)
    if isinstance(time, str):
        return values, Times(columns["seconds"], columns["seconds"] + zone_offsets(columns["stamp"])), by
    return values, time, by


class _Series(Protocol):
    dtype: object

    def to_list(self) -> list[datetime]: ...


@runtime_checkable
class _Frame(Protocol):
    """Of pandas or Polars."""

    dtypes: object
    columns: Sequence[str]

    def __getitem__(self, name: str) -> _Series: ...
