"""Spans of time as people write them, such as 30d or 1.5h."""

import math
import re
from datetime import timedelta

import numpy as np

from tdlab.errors import InputError

DAY = 86400.0
UNITS = {
    1e-6: "us microsecond microseconds",
    1e-3: "ms millisecond milliseconds",
    1.0: "s sec secs second seconds",
    60.0: "min m mins minute minutes",
    3600.0: "h hr hrs hour hours",
    DAY: "d day days",
    7 * DAY: "w week weeks",
    365.2425 * DAY / 12: "mo month months",
    365.2425 * DAY: "y yr year years",
}
SECONDS = {name: seconds for seconds, names in UNITS.items() for name in names.split()}


def parse_duration(name: str, span: object) -> tuple[float, bool]:
    """Its length, and whether it has a unit. If so, the length is in seconds."""
    if isinstance(span, timedelta | np.timedelta64):
        span = f"{np.timedelta64(span) / np.timedelta64(1, 's')}s"
    found = re.fullmatch(r"(\d*\.?\d+(?:e[-+]?\d+)?)? *([a-z]*)", str(span).strip().lower())
    if not found or (found[2] and found[2] not in SECONDS) or not found[0] or not 0 < float(found[1] or 1) < math.inf:
        raise InputError(f"{name} is {span!r}. Give a number above 0, or a span such as 90s, 5min, 2h, 30d, 1w or 1mo.")
    return float(found[1] or 1) * SECONDS.get(found[2], 1.0), bool(found[2])
