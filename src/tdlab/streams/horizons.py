"""How far ahead a prediction looks, and the discounts that follow from it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from math import exp, isfinite
from typing import Any

import numpy as np

from tdlab import checks
from tdlab.arrays import Flags, Floats
from tdlab.compiling import kernel
from tdlab.durations import SECONDS, UNITS
from tdlab.errors import InputError
from tdlab.streams.averages import LONGEST

DISCOUNT, HOLD, FRESH, SLOWEST, SLOWEST_FRESH = range(5)
"""γ; its factors for the time that the old reading holds and for the rest; the first and last, of the longest mean."""


@dataclass(frozen=True)
class Horizon:
    """A `length` in seconds if `timed`, and otherwise in rows."""

    name: str
    length: float
    timed: bool


def parse_horizons(horizons: Any) -> tuple[Horizon, ...]:
    """Read one horizon, a list of them, or a comma-separated text."""
    if isinstance(horizons, str):
        horizons = horizons.split(",")
    parsed = tuple(map(_parse, horizons if isinstance(horizons, Iterable) else [horizons]))
    if not parsed or len({horizon.name for horizon in parsed}) < len(parsed):
        raise InputError("Give at least one horizon, and each only once.")
    return parsed


def as_seconds(times: Any, local: bool = False) -> Floats:
    """Numbers as they are, and dates as seconds since 1970: in UTC, or as their `local` clock reads."""
    array = np.asarray(times)
    if array.dtype.kind == "O":
        array = np.reshape([_moment(time, local) for time in array.flat], array.shape)
    if array.dtype.kind == "M":
        array = array.astype("M8[us]") - np.datetime64(0, "us")
    if array.dtype.kind == "m":
        array = array / np.timedelta64(1, "s")
    return checks.bounded_array("time", array)


def checked_times(times: Any, rows: int, horizons: Sequence[Horizon]) -> Floats | None:
    if times is None:
        if timed := [horizon.name for horizon in horizons if horizon.timed]:
            raise InputError(f"The horizon {timed[0]} needs each row's time. Give the times, or horizons in rows.")
        return None
    if (seconds := np.array(as_seconds(times))).shape != (rows,):
        raise InputError(f"There are {rows} rows, but time has shape {seconds.shape}. Give one time for each row.")
    return seconds


def lengths_of(horizons: Sequence[Horizon]) -> tuple[Floats, Flags]:
    """As `paces` takes them: each one's length, and whether that is in seconds."""
    return np.array([each.length for each in horizons]), np.array([each.timed for each in horizons])


@kernel
def paces(elapsed: Floats, fresh: Floats, lengths: Floats, timed: Flags) -> Floats:
    """[row, horizon, 5]: the decays on the way into each row, from the spans that `clocks.Spans` describes."""
    result = np.empty((len(elapsed), len(lengths), 5))
    for k, length in enumerate(lengths):
        gamma = 0.0 if timed[k] else 1 - 1 / length
        slowest = gamma ** (1 / LONGEST)
        decays = gamma, 1.0, gamma, slowest, slowest
        for t in range(len(elapsed)):
            if timed[k] and not (t and elapsed[t] == elapsed[t - 1] and fresh[t] == fresh[t - 1]):
                whole, new = -elapsed[t] / length, -fresh[t] / length
                decays = exp(whole), exp(whole - new), exp(new), exp(whole / LONGEST), exp(new / LONGEST)
            for i in range(5):
                result[t, k, i] = decays[i]
    return result


def _moment(time: Any, local: bool) -> Any:
    if isinstance(time, datetime):
        return (time if time.tzinfo and not local else time.replace(tzinfo=UTC)).timestamp()
    return time.total_seconds() if isinstance(time, timedelta) else time


def _parse(horizon: Any) -> Horizon:
    if isinstance(horizon, timedelta | np.timedelta64):
        seconds = float(as_seconds(horizon))
        unit = max((unit for unit in UNITS if seconds % unit == 0), default=1.0)
        horizon = f"{seconds / unit:.15g}{UNITS[unit].split()[0]}"
    spelled = re.fullmatch(r"(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+)\s*([a-z]*)", str(horizon).strip().lower())
    if spelled:
        number, suffix = float(spelled[1]), spelled[2]
        if isfinite(number) and (number > 0 and suffix in SECONDS if suffix else number >= 1):
            return Horizon(f"{number:.15g}{suffix}", number * SECONDS.get(suffix, 1.0), bool(suffix))
    raise InputError(
        f"{horizon!r} is not a horizon. Give a number of rows, 1 or more, or a span such as 250ms, 30s, 5min, 2h or 1d."
    )
