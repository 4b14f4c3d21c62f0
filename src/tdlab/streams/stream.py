"""`Stream`: the state of every prediction, and the ways to feed, score and save it."""

import itertools
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from tdlab import checks
from tdlab.archive import shaped, write_archive
from tdlab.arrays import Flags, Floats, Integers
from tdlab.errors import InputError
from tdlab.files import PathLike
from tdlab.streams import migration
from tdlab.streams.clocks import Spans, Times, advance_clocks, most_late
from tdlab.streams.cycles import HISTORY, plan_runs, retune
from tdlab.streams.features import FIRST_CYCLE, persistence
from tdlab.streams.horizons import as_seconds, checked_times, lengths_of, paces, parse_horizons
from tdlab.streams.predicting import Outputs, Rows, Settings, predict_rows
from tdlab.streams.scoring import Score, score_of
from tdlab.streams.state import State
from tdlab.streams.tables import read_signals

MOST_SIGNALS, _MOST_INPUTS, _MOST_BYTES = 100_000, 16, 8 << 30
# Copying the state costs as much as a few rows do.
_FEWEST_ROWS_UNDONE = 256


class Stream:
    """Predicts each signal's discounted average to come, at each horizon, and learns as rows arrive.

    Row t predicts G[t] = (1 - γ) y[t+1] + γ G[t+1], in the signal's own units, from rows up to t.
    A reading holds until the next, and a missing one counts as the one before it.

    Args:
        signals: Their names, or how many there are; at most 100,000.
        horizons: Numbers of rows, for γ = 1 - 1/h, or spans such as "5min" or a timedelta, for γ = exp(-Δt/h).
        inputs: The names of up to 16 other columns, or of signals, from which every signal may be predicted too.
        bands: The share of the returns that a band around each prediction should hold, such as 0.9.
        alarm: The share of ordinary rows that may raise an alarm, such as 0.001.

    Attributes:
        signals, inputs, horizons: Their names.
        devices: The labels of those that it has seen; "" is that of rows given without one.
        rows: How many rows it has taken.
        late: How many of those were earlier than one before, and so were left out.
        low, high: With `bands`, their ends for the latest call's rows, in the shape of its predictions.
        alarms: With `alarm`, likewise but for each signal: 1, 0, or NaN where there was no reading.
        extra: What was saved along with it.
    """

    kind = "stream"

    def __init__(
        self,
        signals: int | Iterable[str],
        horizons: Any,
        *,
        inputs: str | Iterable[str] = (),
        bands: float | None = None,
        alarm: float | None = None,
    ) -> None:
        self.signals, self._horizons = _signal_names(signals), parse_horizons(horizons)
        self.horizons = tuple(horizon.name for horizon in self._horizons)
        self.inputs = tuple(dict.fromkeys([inputs] if isinstance(inputs, str) else map(str, inputs)))
        if len(self.inputs) > _MOST_INPUTS:
            raise InputError(f"A stream takes at most {_MOST_INPUTS} inputs. Name those that drive the signals.")
        self.bands, self.alarm = _share("bands", bands, 0.5, 0.999), _share("alarm", alarm, 1e-7, 0.2)
        self.readings = tuple(dict.fromkeys(self.signals + self.inputs))
        """What a row holds, in order: the signals, and then the other inputs."""
        self._inputs = np.array([self.readings.index(name) for name in self.inputs], int)
        quantile = NormalDist().inv_cdf((1 + (self.bands or 0)) / 2)
        self._lengths = lengths_of(self._horizons)
        self._settings = Settings(persistence(len(self.inputs)), self.bands or 0.0, quantile, self.alarm or 0.0)
        self._state = self._new_state(1)
        self._codes: dict[str, int] = {}
        self.rows = self.late = 0
        nothing: Floats = np.zeros(0)
        self.low = self.high = self.alarms = nothing
        self.extra: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"Stream({len(self.signals)} signals, horizons {', '.join(self.horizons)}, {self.rows:,} rows)"

    @property
    def columns(self) -> list[str]:
        """Each prediction's name, `SIGNAL@HORIZON`, signal by signal."""
        return [f"{signal}@{horizon}" for signal in self.signals for horizon in self.horizons]

    @property
    def devices(self) -> tuple[str, ...]:
        return tuple(self._codes)

    @property
    def features(self) -> Floats:
        """What the first device's latest predictions were made from: a row for each signal."""
        return np.array(self._state.features[0])

    def step(self, row: Any, time: Any = None, *, surprise: bool = False, device: Any = None) -> Any:
        """Take one row, and return predictions of shape (signals, horizons). Those of a late row are NaN.

        Args:
            row: Each of `readings`, in order or by name. NaN, None or a name left out is a missing reading.
            time: Seconds, a datetime or a datetime64.
            surprise: Return a pair: the predictions, and each one's TD error over its recent size.
            device: A label. Each device has its own clock and model.
        """
        if hasattr(row, "keys") and any(name in row for name in self.readings):
            row = [row.get(name) for name in self.readings]
        elif isinstance(row, Mapping):
            if row:
                raise InputError(f"The row names none of the signals, such as {self.signals[0]!r}. Check its keys.")
            row = [None] * len(self.readings)
        values = np.atleast_1d(checks.float_array("row", row))[None]
        out = self.take(values, None if time is None else [time], None if device is None else [device])
        self.low, self.high, self.alarms = (each[0] if len(each) else each for each in out[2:])
        return (out.predictions[0], out.surprises[0]) if surprise else out.predictions[0]

    def run(self, table: Any, time: Any = None, *, surprise: bool = False, by: Any = None) -> Any:
        """Take many rows, as `step` would, and return predictions of shape (rows, signals, horizons).

        If a call of 256 rows or more is interrupted, the stream is left as it was.

        Args:
            table: An array with a column for each of `readings`, or a data frame or file that has those columns.
            time: An array of times, or the name of the table's time column. Over a quarter of late rows are refused.
            surprise: As for `step`.
            by: Each row's device, or the name of that column.
        """
        if isinstance(table, np.ndarray | list | tuple):
            values = checks.float_array("table", table)
            if values.ndim == 1 and (len(self.readings) == 1 or not len(values)):
                values = values.reshape(-1, len(self.readings))
        else:
            values, time, by = read_signals(table, self.readings, time, by)
        with self._undone_on_failure() if values.size >= _FEWEST_ROWS_UNDONE * len(self.readings) else nullcontext():
            out = self.take(values, time, by, most_late(len(np.atleast_1d(values))))
        self.low, self.high, self.alarms = out[2:]
        return (out.predictions, out.surprises) if surprise else out.predictions

    def scores(self, device: Any = None) -> list[Score]:
        """For each of `columns`, its error and the baselines', over readings but the first whose return is complete.

        They are of one device, or else of all together.
        """
        if device is not None and str(device) not in self._codes:
            raise InputError(f"The stream has seen no device {device!r}. Its labels are in stream.devices.")
        tallies = self._state.columns["tally"][slice(None) if device is None else [self._codes[str(device)]]]
        return [
            score_of(tallies[:, s, k], signal, horizon)
            for s, signal in enumerate(self.signals)
            for k, horizon in enumerate(self.horizons)
        ]

    def save(self, path: PathLike, extra: Mapping[str, Any] | None = None) -> None:
        """Write all that `tdlab.load` needs to carry on exactly. `extra` is anything that JSON can hold."""
        names = "kind", "signals", "horizons", "inputs", "bands", "alarm", "devices", "rows", "late"
        description = {name: getattr(self, name) for name in names}
        try:
            description["extra"] = dict(self.extra if extra is None else extra)
            write_archive(path, description, self._state.named(len(self._codes)))
        except TypeError as error:
            raise InputError(f"extra must hold only numbers, text, lists and dictionaries: {error}") from None

    @classmethod
    def from_archive(cls, description: Mapping[str, Any], arrays: Mapping[str, Any]) -> Self:
        signals, horizons, raw = description["signals"], description["horizons"], "devices" not in description
        devices = [""] if raw else description["devices"]
        stored = (
            arrays["columns"].nbytes / migration.COLUMN.itemsize if raw else np.size(arrays.get("columns/lead", ()))
        )
        if len(devices) * len(signals) * len(horizons) != stored:
            raise ValueError("its arrays don't match its signals and horizons")
        stream = cls(signals, horizons, **{name: description[name] for name in ("inputs", "bands", "alarm") if not raw})
        stream.rows, stream.late = (checks.count(name, description.get(name, 0), 0) for name in ("rows", "late"))
        stream.extra = dict(description["extra"])
        stream._codes = {str(label): code for code, label in enumerate(devices)}
        stream._state = stream._new_state(max(len(devices), 1))
        if raw:
            migration.migrate(description, arrays, stream._state)
        for name, array in stream._state.named(0 if raw else len(devices)).items():
            array[...] = shaped(arrays, name, *array.shape)
        bands = stream._state.bands
        for counts in (stream._state.devices["rows"], bands["opened"], bands["closed"]):  # Kernels index by them.
            checks.bounded_array("counts", counts, 0, 2**53)
        return stream

    def take(self, values: Floats, time: Any, by: Any, most_late: float = math.inf) -> Outputs:
        """What `step` and `run` do once they have arrays. More than `most_late` late rows are refused."""
        if values.shape[1:] != (len(self.readings),):
            raise InputError(
                f"A row must hold {len(self.readings)} readings, one for each signal and input, but has shape "
                f"{values.shape[1:]}. Put NaN for a missing one."
            )
        count, values = len(values), np.array(values, np.float64, order="C")
        if not isinstance(time, Times):
            seconds = checked_times(time, count, self._horizons)
            time = seconds if seconds is None else Times(seconds, np.array(as_seconds(time, local=True)))
        known, codes = self._coded(by, count)
        self._state = self._state.with_room(len(known))
        clocks, none = self._state.devices, np.zeros(count)
        spans = (
            advance_clocks(clocks := clocks.copy(), codes, time.seconds) if time else Spans(none > 0, none, none, none)
        )
        if (late := int(np.count_nonzero(spans.late))) > most_late:
            raise InputError(
                f"Time runs backwards at row {self.rows + spans.late.argmax() + 1:,}, and over a quarter of the rows "
                "are earlier than one before. Sort them; or if they are several series, name the column with --by."
            )
        ticks = spans.elapsed if any(self._lengths[1].tolist()) else none + 1
        pace, local = paces(spans.elapsed, spans.fresh, *self._lengths), time.local if time else none + np.nan
        rows = Rows(values, values.take(self._inputs, axis=1), pace, ticks, spans.ages, local)
        forecasts = np.full((4 if self.bands else 2, count, len(self.signals), len(self.horizons)), np.nan)
        low, high = forecasts[2:] if self.bands else forecasts[:, :0].copy()
        out = Outputs(
            forecasts[0], forecasts[1], low, high, np.full((count * bool(self.alarm), len(self.signals)), np.nan)
        )
        self._state.devices[:] = clocks
        self._advance(rows, out, codes, spans.late)
        self._codes, self.rows, self.late = known, self.rows + count, self.late + late
        return out

    def _new_state(self, devices: int) -> State:
        sizes = len(self.signals), len(self.horizons), len(self.inputs)
        return State.new(devices, *sizes, bool(self.bands), bool(self.alarm))

    def _coded(self, by: Any, count: int) -> tuple[dict[str, int], Integers]:
        """All the devices, with any new ones, and each row's."""
        labels = [""] if by is None else by.tolist() if isinstance(by, np.ndarray) else list(by)
        if by is not None and (len(labels) != count or None in labels):
            raise InputError(f"There are {count} rows, and each needs a device. Fill in any that is blank.")
        known, distinct = self._codes, dict.fromkeys(labels)
        if new := [name for name in dict.fromkeys(map(str, distinct)) if name not in known and count]:
            known = known | {name: code for code, name in enumerate(new, len(known))}
            most = max(1, _MOST_BYTES // sum(each[:1].nbytes for each in self._state))
            if len(known) > most:
                raise InputError(f"This stream takes at most {most:,} devices. Divide them among several streams.")
        if by is None:
            return known, np.zeros(count, int) + known.get("", 0)
        return known, np.fromiter(map({each: known[str(each)] for each in distinct}.get, labels), int, count)

    @contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        before = State(*(array[: max(len(self._codes), 1)].copy() for array in self._state))
        try:
            yield
        except BaseException:
            self._state = before
            raise

    def _advance(self, rows: Rows, out: Outputs, codes: Integers, late: Flags) -> None:
        order, runs, searches = plan_runs(self._state.devices["rows"].copy(), codes, late)
        start = 0
        for last in searches.tolist():
            predict_rows(self._state, rows, out, self._settings, order, runs[start : last + 1])
            self._search_for_cycles(runs[last, 0])
            start = last + 1
        if start < len(runs):
            predict_rows(self._state, rows, out, self._settings, order, runs[start:])

    def _search_for_cycles(self, device: int) -> None:
        state, rows = self._state, int(self._state.devices["rows"][device])
        recent = np.arange(max(0, rows - HISTORY), rows) % HISTORY
        ticks = state.ticks[device, recent]
        by_feature = state.gram, state.features, state.traces, state.moments, state.own_weights, state.weights
        for s, frequencies in enumerate(state.signals["frequencies"][device]):
            for place in retune(frequencies, state.differences[device, s, recent], ticks):
                pair = slice(FIRST_CYCLE + 2 * place, FIRST_CYCLE + 2 * place + 2)
                state.gram[device, s, pair] = 0.0
                for array in by_feature:
                    array[device, s, ..., pair] = 0.0


def _share(name: str, value: float | None, least: float, most: float) -> float | None:
    return None if value is None else checks.number(name, value, least, most)


def _signal_names(signals: Any) -> tuple[str, ...]:
    if isinstance(signals, numbers.Number):
        signals = (f"column{at + 1}" for at in range(checks.count("signals", signals)))
    names = (signals,) if isinstance(signals, str) else tuple(map(str, itertools.islice(signals, MOST_SIGNALS + 1)))
    if len(names) > MOST_SIGNALS:
        raise InputError(f"A stream takes at most {MOST_SIGNALS:,} signals. Divide them among several streams.")
    if not names or len(set(names)) < len(names):
        raise InputError("Give at least one signal, and each a name of its own.")
    return names
