"""Readings and their times, in batches, from a file or a pipe."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TypedDict, Unpack

import numpy as np

from tdlab.arrays import Flags, Floats
from tdlab.errors import InputError
from tdlab.streams.clocks import zone_offsets
from tdlab.streams.interleaving import interleaved_by
from tdlab.tables.cells import NOT_A_TIME, not_a_number
from tdlab.tables.rows import LiveRows, Rows, StoredRows, Texts
from tdlab.tables.table import Table, listing, read_table
from tdlab.tables.texts import NumberReader, TimeReader

_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_UNIT_WORDS = {"sec": "s", "seconds": "s", "millis": "ms", "minutes": "min", "hours": "h", "days": "d"}
# The years 2001 to 2096, in seconds since 1970. No number falls in this range in two units.
_RECENT = (1e9, 4e9)
_NEVER_APPENDED_TO = {".gz", ".bz2", ".xz", ".xlsx", ".xls", ".ods", ".json", ".jsonl", ".ndjson"}


@dataclass(frozen=True)
class FeedBatch:
    """Consecutive rows.

    Attributes:
        readings: (rows, signals and then other inputs), with NaN for a missing one.
        times: Seconds if the feed is `timed`, and otherwise numbers that order the rows.
        clocks: The same as the local clock reads, or NaN if the feed is not `timed`.
        stamps: (rows, time columns and then the device's), as they were written.
        devices: Each row's, if the feed has them.
    """

    readings: Floats
    times: Floats
    clocks: Floats
    stamps: Texts
    devices: Texts | None

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | Flags) -> "FeedBatch":
        devices = None if self.devices is None else self.devices[rows]
        return FeedBatch(self.readings[rows], self.times[rows], self.clocks[rows], self.stamps[rows], devices)


class Layout(TypedDict, total=False):
    """As `read_table` takes it."""

    separator: str | None
    decimal: str | None
    encoding: str
    header: bool | None


@contextmanager
def open_rows(source: str, may_grow: bool, **layout: Unpack[Layout]) -> Iterator[Rows]:
    """The rows of a file, of a named pipe, or for "-" of standard input. If a file `may_grow`, half a line waits."""
    if source == "-":
        yield LiveRows(sys.stdin.fileno(), "standard input", **layout)
    elif Path(source).is_fifo() or Path(source).is_char_device():
        with Path(source).open("rb", buffering=0) as pipe:
            yield LiveRows(pipe.fileno(), source, **layout)
    else:
        before = _whole_size(Path(source).expanduser())
        table = read_table(source, **layout)
        unfinished = before is None or before != _whole_size(Path(source).expanduser())
        yield StoredRows(table, held_back=may_grow and unfinished and _is_plain_text(table, source))


def _whole_size(file: Path) -> int | None:
    """The size of a file that ends in a line break."""
    if not file.is_file():
        return None
    with file.open("rb") as stored:
        stored.seek(max(file.stat().st_size - 2, 0))
        return stored.tell() if stored.read(2).rstrip(b"\0").endswith((b"\n", b"\r")) else None


def _is_plain_text(table: Table, source: str) -> bool:
    return table.source.untyped and Path(source).suffix.lower() not in _NEVER_APPENDED_TO


class Feed:
    """Iterating gives batches, which are empty while a pipe is idle. Rows before a bad one are all given.

    Attributes:
        signals: The names of the columns of readings.
        inputs: Those of the columns to predict from.
        time_columns, device_columns: Those that together give the time, and the device.
        timed: Whether times are known in seconds.
        dated: Whether they count from 1970.
        notes: What was assumed, for the user to see.
    """

    def __init__(
        self,
        rows: Rows,
        *,
        signals: str | None = None,
        inputs: str | None = None,
        by: str | None = None,
        time: str | None = None,
        time_unit: str | None = None,
        time_format: str | None = None,
        missing: Sequence[str] = (),
    ) -> None:
        self._rows, self._table, self._missing = rows, rows.table, missing
        self.name, self.count = rows.table.name, rows.count
        self.notes: list[str] = []
        if rows.held_back:
            self.notes.append("The last line has no line break yet, so it waits for the next run.")
        if not len(rows.survey):
            raise InputError(f"{self.name} has no rows. Give a table with a header and rows.")
        self._numbers = NumberReader(self._table.database, rows.decimal, missing)
        self._timing = self._table.select(time or ())
        self.time_columns = [self._table.columns[at] for at in self._timing]
        self._by, self._inputs, self._asked = (
            self._table.select(by or ()),
            self._table.select(inputs or ()),
            by is not None,
        )
        self.device_columns, self.inputs = (
            [self._table.columns[at] for at in each] for each in (self._by, self._inputs)
        )
        self._chosen = self._numeric_columns() if signals is None else self._table.select(signals)
        self._chosen = [at for at in self._chosen if at not in self._timing + self._by]
        if not self._chosen:
            raise InputError(
                f"{self.name} has no signal among {listing(self._table.columns)}. "
                "Name columns of numbers with --signals, or check --separator and --decimal."
            )
        self.signals = [self._table.columns[self._table.position(self._table.columns[at])] for at in self._chosen]
        self._chosen = list(dict.fromkeys(self._chosen + self._inputs))
        self.timed = self.dated = False
        self._unit = 1.0
        self._clock: TimeReader
        if self._timing:
            self._set_clock(time_unit, time_format)
        elif time_unit:
            raise InputError("--time-unit is the unit of a column. Name that column with --time.")

    def __iter__(self) -> Iterator[FeedBatch]:
        done = 0
        for cells in self._rows:
            if self._numbers.decimal != self._rows.decimal:
                self._numbers = NumberReader(self._table.database, self._rows.decimal, self._missing)
                if self._timing and self._clock.numeric:
                    self._clock = self._time_reader(None)
            readings, unreadable = self._numbers.read(cells[:, self._chosen])
            times: Floats = np.zeros(len(cells))
            if self._timing and len(cells):
                times = self._clock.read(self._stamps(cells)) * self._unit
            clocks = times + (zone_offsets(self._stamps(cells)) if self.timed else np.nan)
            devices = self._devices(cells)
            batch = FeedBatch(readings, times, clocks, cells[:, self._timing + self._by], devices)
            bad = np.flatnonzero(unreadable.any(axis=1) | ~np.isfinite(times) | (devices == "" if self._by else False))
            good = int(bad[0]) if len(bad) else len(batch)
            if not (done or self._asked):
                self._require_one_series(cells[:good], readings[:good])
            yield batch[:good]
            if len(bad):
                raise self._refusal(done + good + 1, cells[good], unreadable[good], times[good])
            done += good

    def _devices(self, cells: Texts) -> Texts | None:
        if not self._by:
            return None
        labels = (
            ["|".join(map(str.strip, parts)) for parts in cells[:, self._by].tolist()]
            if self._by[1:]
            else list(map(str.strip, cells[:, self._by[0]]))
        )
        return np.array(labels, object)

    def _require_one_series(self, cells: Texts, readings: Floats) -> None:
        others = [at for at in range(cells.shape[1]) if at not in self._timing]
        if (
            at := interleaved_by(cells, others, readings, self._chosen, self._stamps(cells) if self._timing else None)
        ) is not None:
            raise InputError(
                f"{self.name} seems to hold a series for each {self._table.columns[at]!r}, which would be blended into "
                f"one. Give --by {self._table.columns[at]}, or --by '' if it is one series."
            )

    def _numeric_columns(self) -> list[int]:
        """Those that hold more numbers than text. A stray word among numbers is then refused, not passed over."""
        numbers, unreadable = self._numbers.read(self._rows.survey)
        numeric = np.isfinite(numbers).sum(axis=0) >= unreadable.sum(axis=0)
        columns = [at for at in range(len(numeric)) if at not in self._timing + self._by + self._inputs]
        if text := [self._table.columns[at] for at in columns if not numeric[at]]:
            self.notes.append(f"Left out as text: {listing(text)}.")
        return [at for at in columns if numeric[at]]

    def _stamps(self, cells: Texts) -> Texts:
        stamps: Texts = cells[:, self._timing[0]]
        for at in self._timing[1:]:
            stamps = stamps + " " + cells[:, at]
        return stamps

    def _time_reader(self, time_format: str | None) -> TimeReader:
        survey, name = self._stamps(self._rows.survey), ",".join(self.time_columns)
        return TimeReader(self._table.database, name, survey, self._rows.decimal, time_format)

    def _set_clock(self, unit: str | None, time_format: str | None) -> None:
        self._clock = self._time_reader(time_format)
        [first] = self._clock.read(self._stamps(self._rows.survey[:1]))
        if not np.isfinite(first):
            raise self._refusal(1, self._rows.survey[0], np.zeros(0, bool), first)
        name = ",".join(self.time_columns)
        if not self._clock.numeric:
            if unit:
                raise InputError(f"{self.name}, column {name!r} holds dates, which need no unit. Drop --time-unit.")
        elif unit is None:
            last_word = re.split(r"[\W_]+", name.lower().strip(" )]"))[-1]
            recent = (unit for unit in ("s", "ms", "us", "ns") if _RECENT[0] <= first * _SECONDS[unit] < _RECENT[1])
            unit = last_word if last_word in _SECONDS else _UNIT_WORDS.get(last_word) or next(recent, None)
            if unit is None:
                return
            self.notes.append(
                f"Reading {name!r} in {unit}{_as_date(first * _SECONDS[unit])}. --time-unit changes that."
            )
        self._unit = _SECONDS[unit or "s"]
        self.timed = True
        self.dated = (
            _RECENT[0] <= first * self._unit < _RECENT[1] if self._clock.numeric else abs(first) > _SECONDS["d"]
        )

    def _refusal(self, row: int, cells: Texts, unreadable: Flags, time: float) -> InputError:
        if unreadable.any():
            at = self._chosen[unreadable.argmax()]
            return self._table.error(row, at, f"{cells[at][:60]!r} {not_a_number(self._numbers.decimal)}")
        if np.isfinite(time):
            return self._table.error(row, self._by[0], "it is blank. Fill in the device, or remove the row.")
        return self._table.error(row, self._timing[0], f"{' '.join(cells[self._timing])[:60]!r} {NOT_A_TIME}")


def _as_date(seconds: float) -> str:
    recent = _RECENT[0] <= seconds < _RECENT[1]
    return f" since 1970, from {datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC" if recent else ""
