"""How far ahead a prediction looks, and the discounts that follow from it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from math import exp, isfinite
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tdlab import checks
from tdlab.arrays import Floats
from tdlab.compiling import inlined
from tdlab.durations import SECONDS, UNITS
from tdlab.errors import InputError
from tdlab.streams.averages import LONGEST
from tdlab.streams.clocks import Times

HorizonLike: TypeAlias = float | str | timedelta | np.timedelta64
HorizonsLike: TypeAlias = HorizonLike | Iterable[HorizonLike]
TimeLike: TypeAlias = float | datetime | timedelta | np.datetime64 | np.timedelta64
TimesLike: TypeAlias = ArrayLike | Sequence[TimeLike]

DECAYS = 5
DISCOUNT, HOLD, FRESH, SLOWEST, SLOWEST_FRESH = range(DECAYS)
"""γ; its factors for the time that the old reading holds and for the rest; the first and last, of the longest mean."""


@dataclass(frozen=True)
class Horizon:
    """A `length` in seconds if `timed`, and otherwise in rows."""

    name: str
    length: float
    timed: bool


def parse_horizons(horizons: HorizonsLike) -> tuple[Horizon, ...]:
    """Read one horizon, a list of them, or a comma-separated text."""
    if isinstance(horizons, str):
        horizons = horizons.split(",")
    parsed = tuple(map(_parse, horizons if isinstance(horizons, Iterable) else [horizons]))
    if not parsed or len({horizon.name for horizon in parsed}) < len(parsed):
        raise InputError("Give at least one horizon, and each only once.")
    return parsed


def as_seconds(times: TimesLike | TimeLike, local: bool = False) -> Floats:
    """Numbers as they are, and dates as seconds since 1970: in UTC, or as their `local` clock reads."""
    array = np.asarray(times)
    if array.dtype.kind == "O":
        array = np.reshape([_moment(time, local) for time in array.flat], array.shape)
    if array.dtype.kind == "M":
        array = array.astype("M8[us]") - np.datetime64(0, "us")
    if array.dtype.kind == "m":
        array = array / np.timedelta64(1, "s")
    return checks.bounded_array("time", array)


def checked_times(times: TimesLike | None, rows: int, horizons: Sequence[Horizon]) -> Times | None:
    if times is None:
        for horizon in horizons:
            if horizon.timed:
                raise InputError(
                    f"The horizon {horizon.name} needs each row's time. Give the times, or horizons in rows."
                )
        return None
    array = np.asarray(times)
    if (seconds := np.array(as_seconds(array))).shape != (rows,):
        raise InputError(f"There are {rows} rows, but time has shape {seconds.shape}. Give one time for each row.")
    return Times(seconds, np.array(as_seconds(array, local=True)) if array.dtype.kind == "O" else seconds)


def lengths_of(horizons: Sequence[Horizon]) -> Floats:
    """As `fill_pace` takes them: a row for each, with its seconds if it is timed, or else with 0 and its γ."""
    return np.array([(each.length, 0.0) if each.timed else (0.0, 1 - 1 / each.length) for each in horizons])


@inlined
def fill_pace(pace: Floats, elapsed: float, fresh: float, lengths: Floats) -> None:
    """[horizon, DECAYS]: the decays on the way into a row, from the spans that `clocks.advance_clock` gives."""
    for k in range(len(lengths)):
        seconds, gamma = lengths[k, 0], lengths[k, 1]
        if seconds:
            whole, new = -elapsed / seconds, -fresh / seconds
            decays = exp(whole), exp(whole - new), exp(new), exp(whole / LONGEST), exp(new / LONGEST)
        else:
            slowest = gamma ** (1 / LONGEST)
            decays = gamma, 1.0, gamma, slowest, slowest
        for i in range(DECAYS):
            pace[k, i] = decays[i]


def _moment(time: object, local: bool) -> object:
    if isinstance(time, datetime):
        return (time if time.tzinfo and not local else time.replace(tzinfo=UTC)).timestamp()
    return time.total_seconds() if isinstance(time, timedelta) else time


def _parse(horizon: HorizonLike) -> Horizon:
    if isinstance(horizon, timedelta | np.timedelta64):
        seconds = float(as_seconds(horizon))
        unit = max((unit for unit in UNITS if seconds % unit == 0), default=1.0)
        horizon = f"{seconds / unit:.15g}{UNITS[unit].split()[0]}"
    found = re.fullmatch(r"(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+)\s*([a-z]*)", str(horizon).strip().lower())
    if found:
        number, suffix = float(found[1]), found[2]
        if isfinite(number) and (number > 0 and suffix in SECONDS if suffix else number >= 1):
            return Horizon(f"{number:.15g}{suffix}", number * SECONDS.get(suffix, 1.0), bool(suffix))
    raise InputError(
        f"{horizon!r} is not a horizon. Give a number of rows, 1 or more, or a span such as 250ms, 30s, 5min, 2h or 1d."
    )
