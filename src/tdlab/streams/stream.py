"""`Stream`: the state of every prediction, and the ways to feed, score and save it."""

import itertools
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, Self

import numpy as np

from tdlab import checks
from tdlab.archive import shaped, write_archive
from tdlab.arrays import Floats
from tdlab.errors import InputError
from tdlab.files import PathLike
from tdlab.streams.cycles import HISTORY, next_search, retune
from tdlab.streams.horizons import as_seconds, discounts, intervals, parse_horizons
from tdlab.streams.predicting import COLUMN, SIGNAL, forget_cycle, predict_rows
from tdlab.streams.scoring import Score, score_of
from tdlab.streams.tables import read_signals

_MOST_SIGNALS = 100_000
# Copying the state costs as much as a few rows do.
_FEWEST_ROWS_UNDONE = 256


class Stream:
    """Predicts each signal's discounted average to come, at each horizon, and learns as rows arrive.

    Row t predicts G[t] = (1 - γ) y[t+1] + γ G[t+1], in the signal's own units, from rows up to t.
    A missing reading counts as the one before it.

    Args:
        signals: Their names, or how many there are; at most 100,000.
        horizons: Numbers of rows, for γ = 1 - 1/h, or spans such as "5min" or a timedelta, for γ = exp(-Δt/h).

    Attributes:
        signals: The signals' names.
        horizons: The horizons' names.
        rows: How many rows it has taken.
        extra: What was saved along with it.
    """

    kind = "stream"

    def __init__(self, signals: int | Iterable[str], horizons: Any) -> None:
        self.signals = _signal_names(signals)
        self._horizons = parse_horizons(horizons)
        self.horizons = tuple(horizon.name for horizon in self._horizons)
        self.rows = 0
        self.extra: dict[str, Any] = {}
        self._first_time: float | None = None
        self._last_time: float | None = None
        self._signals = np.zeros(len(self.signals), SIGNAL)
        self._columns = np.zeros((len(self.signals), len(self.horizons)), COLUMN)
        self._moves = np.zeros((len(self.signals), HISTORY))
        self._ticks = np.zeros(HISTORY)

    def __repr__(self) -> str:
        return f"Stream({len(self.signals)} signals, horizons {', '.join(self.horizons)}, {self.rows:,} rows)"

    @property
    def columns(self) -> list[str]:
        """Each prediction's name, `SIGNAL@HORIZON`, signal by signal."""
        return [f"{signal}@{horizon}" for signal in self.signals for horizon in self.horizons]

    @property
    def features(self) -> Floats:
        """What the latest predictions were made from: a row for each signal, in its own units."""
        return np.array(self._signals["inputs"]["features"])

    def step(self, row: Any, time: Any = None, *, surprise: bool = False) -> Any:
        """Take one row, and return predictions of shape (signals, horizons).

        Args:
            row: A reading for each signal, in order or by name. NaN, None or a name left out is a missing reading.
            time: Seconds, a datetime or a datetime64.
            surprise: Return a pair: the predictions, and each one's TD error over its recent size.
        """
        if hasattr(row, "keys") and any(name in row for name in self.signals):
            row = [row.get(name) for name in self.signals]
        elif isinstance(row, Mapping):
            if row:
                raise InputError(f"The row names none of the signals, such as {self.signals[0]!r}. Check its keys.")
            row = [None] * len(self.signals)
        values = np.atleast_1d(checks.float_array("row", row))[None]
        predictions, surprises = self._take(values, None if time is None else [time])
        return (predictions[0], surprises[0]) if surprise else predictions[0]

    def run(self, table: Any, time: Any = None, *, surprise: bool = False) -> Any:
        """Take many rows, as `step` would, and return predictions of shape (rows, signals, horizons).

        If a call of 256 rows or more is interrupted, the stream is left as it was.

        Args:
            table: An array of shape (rows, signals), or a data frame or file with a column for each signal.
            time: An array of times, or the name of the table's time column.
            surprise: As for `step`.
        """
        if isinstance(table, np.ndarray | list | tuple):
            values = checks.float_array("table", table)
            if values.ndim == 1 and (len(self.signals) == 1 or not len(values)):
                values = values.reshape(-1, len(self.signals))
        elif isinstance(time, str):
            values, time = read_signals(table, self.signals, time)
        else:
            values, _ = read_signals(table, self.signals, None)
        with self._undone_on_failure() if values.size >= _FEWEST_ROWS_UNDONE * len(self.signals) else nullcontext():
            predictions, surprises = self._take(values, time)
        return (predictions, surprises) if surprise else predictions

    def scores(self) -> list[Score]:
        """For each of `columns`, its error and the baselines', over readings but the first whose return is complete."""
        tallies = self._columns["tally"]
        return [
            score_of(tallies[s, k], signal, horizon)
            for s, signal in enumerate(self.signals)
            for k, horizon in enumerate(self.horizons)
        ]

    def save(self, path: PathLike, extra: Mapping[str, Any] | None = None) -> None:
        """Write all that `tdlab.load` needs to carry on exactly. `extra` is anything that JSON can hold."""
        description = {
            "kind": self.kind,
            "signals": self.signals,
            "horizons": self.horizons,
            "rows": self.rows,
            "times": [self._first_time, self._last_time],
            "extra": dict(self.extra if extra is None else extra),
        }
        try:
            write_archive(path, description, self._arrays())
        except TypeError as error:
            raise InputError(f"extra must hold only numbers, text, lists and dictionaries: {error}") from None

    @classmethod
    def from_archive(cls, description: Mapping[str, Any], arrays: Mapping[str, Any]) -> Self:
        signals, horizons = description["signals"], description["horizons"]
        if len(signals) * len(horizons) * COLUMN.itemsize != arrays["columns"].nbytes:
            raise ValueError("its arrays don't match its signals and horizons")
        stream = cls(signals, horizons)
        stream.rows, stream.extra = checks.count("rows", description["rows"], 0), dict(description["extra"])
        stream._first_time, stream._last_time = (None if time is None else float(time) for time in description["times"])
        for name, array in stream._arrays().items():
            array[...] = shaped(arrays, name, *array.shape)
        return stream

    def _arrays(self) -> dict[str, Floats]:
        records = {"signals": self._signals.view(np.float64), "columns": self._columns.view(np.float64)}
        return {**records, "moves": self._moves, "ticks": self._ticks}

    @contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        before = self.rows, self._first_time, self._last_time
        copies = [(array, array.copy()) for array in self._arrays().values()]
        try:
            yield
        except BaseException:
            self.rows, self._first_time, self._last_time = before
            for array, copy in copies:
                array[...] = copy
            raise

    def _take(self, values: Floats, time: Any) -> tuple[Floats, Floats]:
        if values.shape[1:] != (len(self.signals),):
            raise InputError(
                f"A row must hold {len(self.signals)} readings, one for each signal, but has shape {values.shape[1:]}. "
                "Put NaN for a missing one."
            )
        count, values = len(values), np.array(values, np.float64, order="C")
        times = None if time is None else np.array(as_seconds(time))
        elapsed = intervals(times, count, self._horizons, self._last_time)
        gammas = discounts(elapsed, self._horizons)
        ticks = elapsed if any(horizon.timed for horizon in self._horizons) else np.ones(count)
        if times is None:
            times = np.full(count, math.nan)
        elif count:
            self._first_time = float(times[0]) if self._first_time is None else self._first_time
            self._last_time = float(times[-1])
        predictions, surprises = np.empty((2, count, *self._columns.shape))
        start = 0
        while start < count:
            search = next_search(self.rows)
            part = slice(start, min(count, start + search - self.rows))
            self._advance(values[part], gammas[part], ticks[part], times[part], predictions[part], surprises[part])
            if self.rows == search:
                self._search_for_cycles()
            start = part.stop
        return predictions, surprises

    def _advance(self, values: Floats, gammas: Floats, ticks: Floats, times: Floats, *results: Floats) -> None:
        moves = np.empty(values.shape[::-1])
        first_time = self._first_time or 0.0
        predict_rows(self._signals, self._columns, values, gammas, ticks, times, first_time, moves, *results)
        # The history's length is a multiple of the interval between searches, so these rows never wrap round it.
        places = slice(self.rows % HISTORY, self.rows % HISTORY + len(values))
        self._moves[:, places], self._ticks[places] = moves, ticks
        self.rows += len(values)

    def _search_for_cycles(self) -> None:
        recent = np.arange(max(0, self.rows - HISTORY), self.rows) % HISTORY
        ticks = self._ticks[recent]
        for signal, columns, moves in zip(self._signals, self._columns, self._moves, strict=True):
            for place in retune(signal["inputs"]["frequencies"], moves[recent], ticks):
                forget_cycle(signal, columns, place)


def _signal_names(signals: Any) -> tuple[str, ...]:
    if isinstance(signals, numbers.Number):
        signals = (f"column{at + 1}" for at in range(checks.count("signals", signals)))
    names = (signals,) if isinstance(signals, str) else tuple(map(str, itertools.islice(signals, _MOST_SIGNALS + 1)))
    if len(names) > _MOST_SIGNALS:
        raise InputError(f"A stream takes at most {_MOST_SIGNALS:,} signals. Divide them among several streams.")
    if not names or len(set(names)) < len(names):
        raise InputError("Give at least one signal, and each a name of its own.")
    return names
