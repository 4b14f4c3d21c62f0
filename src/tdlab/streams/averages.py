"""The tuned moving average: of several lengths, the one with the least error against the returns so far."""

import math

from tdlab.arrays import Floats
from tdlab.compiling import inlined
from tdlab.engines.simd import load, store, with_lane, zeros
from tdlab.streams.records import Record, record

LENGTHS = 12
"""The last reading, and then 1/32, 1/16, 1/8, 1/4, 1/2, 1, 2, 4, 16, 64 and 256 times the horizon."""
LONGEST, OWN_LENGTH, FOUR_HORIZONS = 256, 6, 8
_LASTING_CALM = 8  # Chosen on the data of benchmarks/streams.py.
AVERAGES = record(
    "reach",  # Σg² of the open errors, each of which is e + g × the discounted change to come
    "count",  # of the rows in `squares`
    "calm",  # how many stretches running have had a smaller range than the least error
    gaps=LENGTHS,  # the reading less each average
    unseen=LENGTHS,  # the part of each one's weight that would fall before the first reading
    squares=LENGTHS,
    products=LENGTHS,
)


@inlined
def fill_decays(decays: Floats, slowest: float) -> None:
    """Of each length over some span, from that of the longest."""
    for i in range(LENGTHS - 1, 0, -1):
        decays[i] = slowest if slowest > 1e-100 else 0.0
        slowest = decays[i] ** 4 if i > FOUR_HORIZONS else decays[i] ** 2
    decays[0] = 0.0


@inlined
def advance_averages(
    averages: Record, jump: float, reward: float, discount: float, decays: Floats, fresh: Floats
) -> None:
    """`decays` are over the whole span from the last row, and `fresh` over the part that the new reading stands for."""
    like = unseen = scales = zeros(decays, LENGTHS)
    for i in range(LENGTHS):
        left = decays[i] * averages.unseen[i]
        unseen = with_lane(unseen, left if left > 1e-100 else 0.0, i)
        scales = with_lane(scales, 1 / max(1 - left, 1e-12), i)
    kept = (load(decays, (0,), like) - unseen) * load(averages.gaps, (0,), like)
    gaps, products = (kept + (load(fresh, (0,), like) - unseen) * jump) * scales, load(averages.products, (0,), like)
    added = reward * (2.0 * products + reward * averages.reach) + gaps * gaps
    store(averages.squares, (0,), load(averages.squares, (0,), like) + added)
    store(averages.products, (0,), discount * (products + reward * averages.reach) + gaps)
    store(averages.gaps, (0,), gaps)
    store(averages.unseen, (0,), unseen)
    averages.reach, averages.count = averages.reach * discount**2 + 1, averages.count + 1


@inlined
def tuned_lead(averages: Record) -> float:
    """The best average less the reading. Each is scored as if the open returns were to end as suits it best."""
    best, least, per_reach = 0, math.inf, 1 / max(averages.reach, 1.0)
    for i in range(LENGTHS):
        error = averages.squares[i] - averages.products[i] ** 2 * per_reach
        if error < least:
            best, least = i, error
    return float(-averages.gaps[best])


@inlined
def are_outdated(averages: Record, span: float) -> bool:
    """Whether the scores are of a past that is over: stretch after stretch, they exceed the signal's whole `span`."""
    least = math.inf
    for i in range(LENGTHS):
        least = min(least, averages.squares[i])
    averages.calm = averages.calm + 1 if least > averages.count * span**2 else 0
    outdated: bool = averages.calm >= _LASTING_CALM
    return outdated


@inlined
def restart(averages: Record, low: float, high: float, regardless: bool) -> bool:
    """Start afresh any average that is far outside this range about the reading, and then the scores. Say if so."""
    stale = regardless
    for i in range(LENGTHS):
        if regardless or not 2 * low - high <= -averages.gaps[i] <= 2 * high - low:
            averages.gaps[i], averages.unseen[i], stale = 0.0, 1.0, True
    if stale:
        averages.reach = averages.count = averages.calm = 0.0
        for i in range(LENGTHS):
            averages.squares[i] = averages.products[i] = 0.0
    return stale
