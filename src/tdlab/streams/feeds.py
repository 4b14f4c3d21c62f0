"""Readings and their times, in batches, from a file or a pipe."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from tdlab.arrays import Floats
from tdlab.errors import InputError
from tdlab.tables.cells import NOT_A_TIME, not_a_number
from tdlab.tables.rows import LiveRows, Rows, StoredRows, Texts
from tdlab.tables.table import listing, read_table
from tdlab.tables.texts import NumberReader, TimeReader

_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_UNIT_WORDS = {"sec": "s", "seconds": "s", "millis": "ms", "minutes": "min", "hours": "h", "days": "d"}
# The years 2001 to 2096, in seconds since 1970. No number falls in this range in two units.
_RECENT = (1e9, 4e9)


@dataclass(frozen=True)
class Batch:
    """Consecutive rows.

    Attributes:
        readings: (rows, signals), with NaN for a missing one.
        times: Seconds if the feed is `timed`, and otherwise numbers that never fall.
        stamps: (rows, time columns), as they were spelled.
    """

    readings: Floats
    times: Floats
    stamps: Texts

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice) -> "Batch":
        return Batch(self.readings[rows], self.times[rows], self.stamps[rows])


@contextmanager
def open_rows(source: str, **spelling: Any) -> Iterator[Rows]:
    """The rows of a file, of a named pipe, or for "-" of standard input."""
    if source == "-":
        yield LiveRows(sys.stdin.fileno(), "standard input", **spelling)
    elif Path(source).is_fifo() or Path(source).is_char_device():
        with Path(source).open("rb", buffering=0) as pipe:
            yield LiveRows(pipe.fileno(), source, **spelling)
    else:
        yield StoredRows(read_table(source, **spelling))


class Feed:
    """Iterating gives batches, which are empty while a pipe is idle. Rows before a bad one are all given.

    Attributes:
        signals: The names of the columns of readings.
        time_columns: The names of the columns that together give the time.
        timed: Whether times are known in seconds.
        dated: Whether they count from 1970.
        latest: The time of the last row given.
        notes: What was assumed, for the user to see.
    """

    def __init__(
        self,
        rows: Rows,
        *,
        signals: str | None = None,
        time: str | None = None,
        time_unit: str | None = None,
        time_format: str | None = None,
        missing: Sequence[str] = (),
    ) -> None:
        self._rows, self._table, self._missing = rows, rows.table, missing
        self.name, self.count = rows.table.name, rows.count
        self.notes: list[str] = []
        self.latest = -np.inf
        if not len(rows.survey):
            raise InputError(f"{self.name} has no rows. Give a table with a header and rows.")
        self._numbers = NumberReader(self._table.database, rows.decimal, missing)
        self._timing = self._table.select(time or ())
        self.time_columns = [self._table.columns[at] for at in self._timing]
        self._chosen = self._numeric_columns() if signals is None else self._table.select(signals)
        self._chosen = [at for at in self._chosen if at not in self._timing]
        if not self._chosen:
            raise InputError(
                f"{self.name} has no signal among {listing(self._table.columns)}. "
                "Name columns of numbers with --signals, or check --separator and --decimal."
            )
        self.signals = [self._table.columns[self._table.position(self._table.columns[at])] for at in self._chosen]
        self.timed = self.dated = False
        self._unit = 1.0
        self._clock: TimeReader
        if self._timing:
            self._set_clock(time_unit, time_format)
        elif time_unit:
            raise InputError("--time-unit is the unit of a column. Name that column with --time.")

    def __iter__(self) -> Iterator[Batch]:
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
            batch = Batch(readings, times, cells[:, self._timing])
            disordered = ~np.isfinite(times) | (times < np.append(self.latest, times)[:-1])
            bad = np.flatnonzero(unreadable.any(axis=1) | disordered)
            good = int(bad[0]) if len(bad) else len(batch)
            if good:
                self.latest = float(times[good - 1])
            yield batch[:good]
            if len(bad):
                raise self._refusal(done + good + 1, cells[good], unreadable[good], times[good])
            done += good

    def _numeric_columns(self) -> list[int]:
        """Those that hold more numbers than text. A stray word among numbers is then refused, not passed over."""
        numbers, unreadable = self._numbers.read(self._rows.survey)
        numeric = np.isfinite(numbers).sum(axis=0) >= unreadable.sum(axis=0)
        columns = [at for at in range(len(numeric)) if at not in self._timing]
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
            raise self._refusal(1, self._rows.survey[0], np.False_, first)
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

    def _refusal(self, row: int, cells: Texts, unreadable: Any, time: float) -> InputError:
        if unreadable.any():
            at = self._chosen[unreadable.argmax()]
            return self._table.error(row, at, f"{cells[at][:60]!r} {not_a_number(self._numbers.decimal)}")
        stamp = repr(" ".join(cells[self._timing])[:60])
        backwards = (
            "is earlier than the row before, so time runs backwards. "
            "Sort the rows, give times in UTC if the clocks changed, or leave out --time."
        )
        return self._table.error(row, self._timing[0], f"{stamp} {backwards if np.isfinite(time) else NOT_A_TIME}")


def _as_date(seconds: float) -> str:
    recent = _RECENT[0] <= seconds < _RECENT[1]
    return f" since 1970, from {datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC" if recent else ""
