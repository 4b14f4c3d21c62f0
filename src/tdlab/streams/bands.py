"""A band around a prediction, by adaptive conformal inference (Gibbs and Candès 2021) on the realised returns.

Its half-width is the recent size of the TD errors times a factor, which grows at each miss and shrinks at each hit.
Calm and busy stretches have a factor each.
"""

import math

from tdlab.compiling import inlined
from tdlab.streams.records import Record, record
from tdlab.streams.screening import flushed, recent_mean

_PROBES, _UNSEEN = 16, 0.05
BAND = record(
    "recent",  # the mean squared TD error of the last few rows
    "residual",  # the discounted sum of past TD errors, which is as large as an error in the return
    "noise",  # its mean square
    "usual",  # that of the TD errors
    "rows",
    "opened",  # probes, which are the predictions whose errors are followed until nearly all is seen
    "closed",
    "since",  # the discount since the last was opened
    factors=2,  # as logarithms
    errors=_PROBES,
    unseen=_PROBES,
    widths=_PROBES,
    busy=_PROBES,
)
_SPACING = _UNSEEN ** (1 / (_PROBES - 1))
# These were chosen on the data of benchmarks/streams.py.
_FEWEST_RECENT, _SHARE_OF_RECENT, _FIRST_STEP, _LAST_STEP, _YOUTH = 8.0, 0.7, 0.5, 0.12, 6.0


@inlined
def half_width(band: Record, error: float, discount: float, ahead: float, coverage: float, z: float) -> float:
    """After this TD error. `z` is the normal quantile for that coverage."""
    band.recent = flushed(band.recent + (error * error - band.recent) / max(_FEWEST_RECENT, ahead / 2), 1e-170)
    band.rows, band.residual = band.rows + 1, flushed(discount * band.residual + error, 1e-70)
    band.noise = flushed(recent_mean(band.noise, band.residual**2, band.rows, 8 * ahead), 1e-170)
    usual = band.usual = flushed(recent_mean(band.usual, error * error, band.rows, 8 * ahead), 1e-170)
    for i in range(_PROBES):
        band.errors[i] += band.unseen[i] * error
        band.unseen[i] *= discount
    while band.closed < band.opened and band.unseen[int(band.closed) % _PROBES] <= _UNSEEN:
        at = int(band.closed) % _PROBES
        band.closed, band.unseen[at] = band.closed + 1, 0.0
        if band.widths[at]:
            step = max(_LAST_STEP, _FIRST_STEP / math.sqrt(1 + band.closed / _PROBES))
            miss, busy = abs(band.errors[at]) > band.widths[at], int(band.busy[at] > 0)
            band.factors[busy] = min(max(band.factors[busy] + step * (miss - (1 - coverage)), -9.0), 9.0)
    busy = int(band.recent > usual)
    variance = (_SHARE_OF_RECENT * band.recent + (1 - _SHARE_OF_RECENT) * usual) * max(
        band.noise / (usual + 1e-200), ahead / 2
    )
    variance *= 1 + _YOUTH * ahead / band.rows  # Little is known until some returns have been seen.
    width = z * math.sqrt(variance) * math.exp(band.factors[busy])
    band.since *= discount
    if band.since <= _SPACING and band.opened - band.closed < _PROBES:
        at, band.opened, band.since = int(band.opened) % _PROBES, band.opened + 1, 1.0
        band.errors[at], band.unseen[at], band.widths[at], band.busy[at] = 0.0, 1.0, width, busy
    return float(width)
