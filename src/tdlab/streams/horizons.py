"""How far ahead a prediction looks, and the discounts that follow from it."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from tdlab import checks
from tdlab.arrays import Floats
from tdlab.durations import SECONDS, UNITS
from tdlab.errors import InputError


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


def as_seconds(times: Any) -> Floats:
    """Numbers as they are, and dates as seconds since 1970. A date with no zone counts as UTC."""
    array = np.asarray(times)
    if array.dtype.kind == "O":
        array = np.reshape([_moment(time) for time in array.flat], array.shape)
    if array.dtype.kind == "M":
        array = array.astype("M8[us]") - np.datetime64(0, "us")
    if array.dtype.kind == "m":
        array = array / np.timedelta64(1, "s")
    return checks.bounded_array("time", array)


def intervals(times: Any, rows: int, horizons: Sequence[Horizon], previous: float | None = None) -> Floats:
    """The seconds from each row's predecessor to it, given `times` in seconds or None."""
    if times is None:
        if timed := [horizon.name for horizon in horizons if horizon.timed]:
            raise InputError(f"The horizon {timed[0]} needs each row's time. Give the times, or horizons in rows.")
        return np.zeros(rows)
    if times.shape != (rows,):
        raise InputError(f"There are {rows} rows, but time has shape {times.shape}. Give one time for each row.")
    elapsed: Floats = times - np.concatenate((times[:1] if previous is None else [previous], times))[:-1]
    if any(horizon.timed for horizon in horizons) and (elapsed < 0).any():
        at = int((elapsed < 0).argmax())
        raise InputError(
            f"time[{at}] is {-elapsed[at]:g} s earlier than the row before. Sort the rows by time, "
            "or give horizons in rows."
        )
    return elapsed


def discounts(elapsed: Floats, horizons: Sequence[Horizon]) -> Floats:
    """γ on the way into each row, for each horizon."""
    result = np.empty((len(elapsed), len(horizons)))
    for k, horizon in enumerate(horizons):
        result[:, k] = np.exp(-elapsed / horizon.length) if horizon.timed else 1 - 1 / horizon.length
    return result


def _moment(time: Any) -> Any:
    if isinstance(time, datetime):
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    return time.total_seconds() if isinstance(time, timedelta) else time


def _parse(horizon: Any) -> Horizon:
    if isinstance(horizon, timedelta | np.timedelta64):
        seconds = float(as_seconds(horizon))
        unit = max((unit for unit in UNITS if seconds % unit == 0), default=1.0)
        horizon = f"{seconds / unit:.15g}{UNITS[unit].split()[0]}"
    spelled = re.fullmatch(r"(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+)\s*([a-z]*)", str(horizon).strip().lower())
    if spelled:
        number, suffix = float(spelled[1]), spelled[2]
        if math.isfinite(number) and (number > 0 and suffix in SECONDS if suffix else number >= 1):
            return Horizon(f"{number:.15g}{suffix}", number * SECONDS.get(suffix, 1.0), bool(suffix))
    raise InputError(
        f"{horizon!r} is not a horizon. Give a number of rows, 1 or more, or a span such as 250ms, 30s, 5min, 2h or 1d."
    )
