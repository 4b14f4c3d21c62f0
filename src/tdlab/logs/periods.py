"""Periods of one length, counted back from the moment at which the last one ends."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from tdlab.durations import DAY, SECONDS, parse_duration
from tdlab.errors import InputError

_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)


@dataclass(frozen=True)
class Periods:
    """Dates are microseconds since 1970.

    Attributes:
        length: In seconds, if the times are dates.
        until: The last day or moment that counts, as text that reads back the same.
        last: That moment, or that day's last.
    """

    length: float
    dated: bool
    until: str
    last: float

    @classmethod
    def of(cls, period: object, until: object, latest: float, dated: bool, where: str) -> Self:
        """Up to `until`, or else to the `latest` time in the column that `where` names."""
        length, has_unit = parse_duration("--period", period)
        if has_unit != dated:
            held = "dates. Give --period a unit, as 1w" if dated else "bare numbers. Give --period as one too"
            raise InputError(f"{where} holds {held}.")
        try:
            if not dated:
                if not math.isfinite(last := float(latest if until is None else str(until))):
                    raise ValueError
                return cls(length, dated, repr(last).removesuffix(".0"), last)
            moment = _EPOCH + latest * _MICROSECOND if until is None else datetime.fromisoformat(str(until).strip())
            moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
        except (TypeError, ValueError, OverflowError):
            like = "dates. Give it as 2024-03-31 or 2024-03-31T18:00" if dated else "bare numbers. Give it as one too"
            raise InputError(f"--until is {until!r}, but {where} holds {like}.") from None
        day = moment.replace(hour=0, minute=0, second=0, microsecond=0)
        # A data frame's dates are midnights, which stand for their days unless periods divide those.
        daily = (length % DAY == 0 or _months(length)) and (until is None or moment == day)
        if daily or (until is not None and ":" not in str(until) and moment == day):
            return cls(length, dated, day.date().isoformat(), (day - _EPOCH + timedelta(1)) // _MICROSECOND - 1)
        return cls(length, dated, moment.isoformat(), (moment - _EPOCH) // _MICROSECOND)

    def ago(self, time: str) -> str:
        """SQL for how many periods follow the one that holds a time, which is not after the last."""
        if not self.dated:
            return f"floor(({self.last!r}::DOUBLE - {time}) / {self.length!r} + 1e-9)"
        if not (months := _months(self.length)):
            return f"(({self.last} - {time}) // {max(1, round(min(self.length * 1e6, 1e18)))})"
        moment, end = f"make_timestamp({time})", f"make_timestamp({self.last + 1})"
        apart = f"date_diff('month', {moment}, {end})"
        return f"(({apart} - ({moment} >= {end} - to_months({apart}::INTEGER))::INTEGER) // {months})"


def _months(length: float) -> int:
    count = round(length / SECONDS["mo"])
    return count if math.isclose(count * SECONDS["mo"], length) and count < 10**6 else 0
