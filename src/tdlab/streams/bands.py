"""A band around a prediction, by adaptive conformal inference (Gibbs and Candès 2021) on the realised returns.

Its half-width is the recent size of the TD errors times a factor, which grows at each miss and shrinks at each hit.
The factor lies between a calm one and a busy one, and each takes its part of a step. Steps are small from the first:
returns overlap and are seen late, so large ones would answer one lucky stretch many times over.
"""

import math

from tdlab.compiling import inlined
from tdlab.streams.records import Record, record
from tdlab.streams.screening import clipped, flushed, recent_mean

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
    "calm_factor",  # as a logarithm
    "busy_factor",
    errors=_PROBES,
    unseen=_PROBES,
    widths=_PROBES,
    busy=_PROBES,
)
_SPACING = _UNSEEN ** (1 / (_PROBES - 1))
# These were chosen on the data of benchmarks/streams.py.
_FEWEST_RECENT, _SHARE_OF_RECENT, _STEP, _LEAST_OVERLAP = 8.0, 0.8, 0.12, 0.75
_MOST_FACTOR = 9.0  # So that a long constant stretch is soon made up for.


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
            change = _STEP * ((abs(band.errors[at]) > band.widths[at]) - (1 - coverage))
            band.calm_factor = clipped(band.calm_factor + (1 - band.busy[at]) * change, _MOST_FACTOR)
            band.busy_factor = clipped(band.busy_factor + band.busy[at] * change, _MOST_FACTOR)
    busy = band.recent / (band.recent + usual + 1e-200)
    overlap = max(band.noise / (usual + 1e-200), _LEAST_OVERLAP * ahead)
    variance = (_SHARE_OF_RECENT * band.recent + (1 - _SHARE_OF_RECENT) * usual) * overlap
    # Errors stay alike for two horizons, so this is the 1 + 1/n of a prediction interval from n independent ones.
    variance *= 1 + 2 * ahead / band.rows
    width = z * math.sqrt(variance) * math.exp((1 - busy) * band.calm_factor + busy * band.busy_factor)
    band.since *= discount
    if band.since <= _SPACING and band.opened - band.closed < _PROBES:
        at, band.opened, band.since = int(band.opened) % _PROBES, band.opened + 1, 1.0
        band.errors[at], band.unseen[at], band.widths[at], band.busy[at] = 0.0, 1.0, width, busy
    return float(width)
