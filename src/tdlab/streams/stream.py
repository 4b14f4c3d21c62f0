"""`Stream`: the state of every prediction, and the ways to feed, score and save it."""

import itertools
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from statistics import NormalDist
from typing import Any, Literal, Self, TypeAlias, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from tdlab import checks
from tdlab.archive import shaped, write_archive
from tdlab.arrays import Floats, Integers
from tdlab.errors import InputError
from tdlab.files import PathLike
from tdlab.streams import migration
from tdlab.streams.clocks import DEVICE, Times, advance_clocks, most_late
from tdlab.streams.cycles import retune
from tdlab.streams.features import FIRST_CYCLE, persistence
from tdlab.streams.horizons import HorizonsLike, TimeLike, TimesLike, checked_times, lengths_of, parse_horizons
from tdlab.streams.predicting import HIGH, LOW, PREDICTION, SURPRISE, StreamSettings, predict_rows
from tdlab.streams.scoring import Score, score_of
from tdlab.streams.state import StreamState
from tdlab.streams.tables import Labels, read_signals

RowLike: TypeAlias = ArrayLike | Sequence[float | None] | Mapping[str, float | None]

MOST_SIGNALS, _MOST_INPUTS, _MOST_BYTES = 100_000, 16, 8 << 30
# Copying the state costs as much as a few rows do.
_FEWEST_ROWS_UNDONE = 256
_ONE_ROW, _NO_TIMES = np.zeros(1, int), Times(np.zeros(0), np.zeros(0))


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
        horizons: HorizonsLike,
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
        self._settings = StreamSettings(
            persistence(len(self.inputs)),
            lengths_of(self._horizons),
            np.array([self.readings.index(name) for name in self.inputs], int),
            any(horizon.timed for horizon in self._horizons),
            self.bands or 0.0,
            NormalDist().inv_cdf((1 + (self.bands or 0)) / 2),
            self.alarm or 0.0,
        )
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

    @overload
    def step(
        self, row: RowLike, time: TimeLike | None = None, *, surprise: Literal[False] = False, device: object = None
    ) -> Floats: ...
    @overload
    def step(
        self, row: RowLike, time: TimeLike | None = None, *, surprise: Literal[True], device: object = None
    ) -> tuple[Floats, Floats]: ...
    def step(
        self, row: RowLike, time: TimeLike | None = None, *, surprise: bool = False, device: object = None
    ) -> Floats | tuple[Floats, Floats]:
        """Take one row, and return predictions of shape (signals, horizons). Those of a late row are NaN.

        Args:
            row: Each of `readings`, in order or by name. NaN, None or a name left out is a missing reading.
            time: Seconds, a datetime or a datetime64.
            surprise: Return a pair: the predictions, and each one's TD error over its recent size.
            device: A label. Each device has its own clock and model.
        """
        values = self._checked(checks.float_array("row", self._in_order(row)), 1)
        times = checked_times(None if time is None else [time], 1, self._horizons)
        label = "" if device is None else str(device)
        known = self._codes if label in self._codes else self._with_devices([label])
        forecasts, alarms = self._advance(values, times, known, np.array([known[label]]), _ONE_ROW)
        if self.bands:
            self.low, self.high = forecasts[LOW, 0], forecasts[HIGH, 0]
        if self.alarm:
            self.alarms = alarms[0]
        return (forecasts[PREDICTION, 0], forecasts[SURPRISE, 0]) if surprise else forecasts[PREDICTION, 0]

    @overload
    def run(
        self,
        table: object,
        time: TimesLike | None = None,
        *,
        surprise: Literal[False] = False,
        by: Labels | None = None,
    ) -> Floats: ...
    @overload
    def run(
        self, table: object, time: TimesLike | None = None, *, surprise: Literal[True], by: Labels | None = None
    ) -> tuple[Floats, Floats]: ...
    def run(
        self, table: object, time: TimesLike | None = None, *, surprise: bool = False, by: Labels | None = None
    ) -> Floats | tuple[Floats, Floats]:
        """Take many rows, as `step` would, and return predictions of shape (rows, signals, horizons).

        If a call of 256 rows or more is interrupted, the stream is left as it was.

        Args:
            table: An array with a column for each of `readings`, or a data frame or file that has those columns.
            time: An array of times, or the name of the table's time column. Over a quarter of late rows are refused.
            surprise: As for `step`.
            by: Each row's device, or the name of that column.
        """
        times: Times | TimesLike | None = time
        if isinstance(table, np.ndarray | list | tuple):
            values = checks.float_array("table", table)
            if values.ndim == 1 and (len(self.readings) == 1 or not len(values)):
                values = values.reshape(-1, len(self.readings))
        else:
            values, times, by = read_signals(table, self.readings, time, by)
        with self._undone_on_failure() if values.size >= _FEWEST_ROWS_UNDONE * len(self.readings) else nullcontext():
            forecasts, alarms = self.take(values, times, by, most_late(len(np.atleast_1d(values))))
        if self.bands:
            self.low, self.high = forecasts[LOW], forecasts[HIGH]
        if self.alarm:
            self.alarms = alarms
        return (forecasts[PREDICTION], forecasts[SURPRISE]) if surprise else forecasts[PREDICTION]

    def scores(self, device: object = None) -> list[Score]:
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

    def save(self, path: PathLike, extra: Mapping[str, object] | None = None) -> None:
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

    def take(
        self, values: Floats, time: Times | TimesLike | None, by: Labels | None, most_late: float = math.inf
    ) -> tuple[Floats, Floats]:
        """What `run` does once it has arrays. More than `most_late` late rows are refused.

        Returns the forecasts, by kind, row, signal and horizon; and any alarms, by row and signal.
        """
        values = self._checked(values, 2)
        times = time if isinstance(time, Times) else checked_times(time, len(values), self._horizons)
        known, codes = self._coded(by, len(values))
        if times and most_late < len(values):
            clocks = np.zeros(len(known), DEVICE)
            clocks[: len(self._codes)] = self._state.devices[: len(self._codes)]
            late = advance_clocks(clocks, codes, times.seconds)[0] < 0
            if np.count_nonzero(late) > most_late:
                raise InputError(
                    f"Time runs backwards at row {self.rows + late.argmax() + 1:,}, and over a quarter of the rows "
                    "are earlier than one before. Sort them; or if they are several series, name the column with --by."
                )
        return self._advance(values, times, known, codes, codes.argsort(kind="stable"))

    def _in_order(self, row: RowLike) -> object:
        if not (hasattr(row, "keys") and hasattr(row, "get")):  # A pandas row has them, but is no Mapping.
            return row
        named = cast(Mapping[str, float | None], row)
        if any(name in named for name in self.readings):
            return [named.get(name) for name in self.readings]
        if isinstance(row, Mapping) and row:
            raise InputError(f"The row names none of the signals, such as {self.signals[0]!r}. Check its keys.")
        return [None] * len(self.readings) if isinstance(row, Mapping) else row

    def _checked(self, values: Floats, dimensions: int) -> Floats:
        """A copy that the kernel can take, of one row if there is one dimension, and otherwise of a table."""
        shape = (values.shape or (1,))[dimensions - 1 :]
        if shape != (len(self.readings),):
            raise InputError(
                f"A row must hold {len(self.readings)} readings, one for each signal and input, but has shape "
                f"{shape}. Put NaN for a missing one."
            )
        return np.array(values, np.float64, order="C", ndmin=2)

    def _new_state(self, devices: int) -> StreamState:
        sizes = len(self.signals), len(self.horizons), len(self.inputs)
        return StreamState.new(devices, *sizes, bool(self.bands), bool(self.alarm))

    def _coded(self, by: Labels | None, count: int) -> tuple[dict[str, int], Integers]:
        """All the devices, with any new ones, and each row's."""
        if by is None:
            known = self._with_devices([""] if count else [])
            return known, np.full(count, known.get("", 0))
        labels = by.tolist() if isinstance(by, np.ndarray) else list(by)
        if len(labels) != count or None in labels:
            raise InputError(f"There are {count} rows, and each needs a device. Fill in any that is blank.")
        distinct = dict.fromkeys(labels)
        known = self._with_devices(map(str, distinct))
        return known, np.fromiter(map({each: known[str(each)] for each in distinct}.get, labels), int, count)

    def _with_devices(self, labels: Iterable[str]) -> dict[str, int]:
        if not (new := [label for label in dict.fromkeys(labels) if label not in self._codes]):
            return self._codes
        most = max(1, _MOST_BYTES // sum(each[:1].nbytes for each in self._state))
        if len(self._codes) + len(new) > most:
            raise InputError(f"This stream takes at most {most:,} devices. Divide them among several streams.")
        return self._codes | {label: code for code, label in enumerate(new, len(self._codes))}

    @contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        before = StreamState._make(array[: max(len(self._codes), 1)].copy() for array in self._state)
        try:
            yield
        except BaseException:
            self._state = before
            raise

    def _advance(
        self, values: Floats, times: Times | None, known: dict[str, int], codes: Integers, order: Integers
    ) -> tuple[Floats, Floats]:
        if known is not self._codes:
            self._state = self._state.with_room(len(known))
        count, signals, start, late = len(values), len(self.signals), 0, 0
        forecasts = np.empty((4 if self.bands else 2, count, signals, len(self.horizons)))
        alarms, (seconds, local) = np.empty((count if self.alarm else 0, signals)), times or _NO_TIMES
        while start < count:
            start, due, more = predict_rows(
                self._state, self._settings, values, seconds, local, codes, order, start, forecasts, alarms
            )
            late += more
            if due >= 0:
                self._search_for_cycles(due)
        self._codes, self.rows, self.late = known, self.rows + count, self.late + late
        return forecasts, alarms

    def _search_for_cycles(self, device: int) -> None:
        state, rows = self._state, int(self._state.devices["rows"][device])
        by_feature = state.gram, state.features, state.traces, state.moments, state.own_weights, state.weights
        for s, frequencies in enumerate(state.signals["frequencies"][device]):
            for place in retune(frequencies, state.differences[device, s], state.ticks[device], rows):
                pair = slice(FIRST_CYCLE + 2 * place, FIRST_CYCLE + 2 * place + 2)
                state.gram[device, s, pair] = 0.0
                for array in by_feature:
                    array[device, s, ..., pair] = 0.0


def _share(name: str, value: float | None, least: float, most: float) -> float | None:
    return None if value is None else checks.number(name, value, least, most)


def _signal_names(signals: int | Iterable[str]) -> tuple[str, ...]:
    if isinstance(signals, numbers.Number | int):
        signals = (f"column{at + 1}" for at in range(checks.count("signals", signals)))
    names = (signals,) if isinstance(signals, str) else tuple(map(str, itertools.islice(signals, MOST_SIGNALS + 1)))
    if len(names) > MOST_SIGNALS:
        raise InputError(f"A stream takes at most {MOST_SIGNALS:,} signals. Divide them among several streams.")
    if not names or len(set(names)) < len(names):
        raise InputError("Give at least one signal, and each a name of its own.")
    return names
