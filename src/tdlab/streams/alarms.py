"""Alarms at a rate that the user sets, from conformal p-values of several measures of surprise.

Each measure is ranked against its own past, so that one with heavy tails doesn't drown the others. They divide the
rate among them, as in Bonferroni's rule, but those that have been rare together count as one.
"""

import math

from tdlab.compiling import inlined
from tdlab.streams.records import Record, record
from tdlab.streams.screening import clipped

_BINS, _BINS_PER_FOLD = 128, 24.0  # Steps of 4%, up to 200 usual sizes.
MEASURE = record(
    "mean",  # for the level alone
    "square",
    "count",  # of the rows in those two
    "record",  # the highest bin so far
    "total",
    counts=_BINS,
)
ALARM = record(
    "run",  # of rows with an alarm
    "raised",
    "rare",  # how many measures raised those
    level=MEASURE,
)
# These were chosen on the NAB files of benchmarks/streams.py.
_MEMORY, _REACH, _FEWEST, _BINS_TO_HALVE, _PRIOR_ALARMS = 20_000.0, 6.0, 16, 2.0, 10.0
_BRIEF, _LONGEST_FAULT = 12, 512


@inlined
def rate_of_each(alarm: Record, rate: float, measures: int) -> float:
    return float(rate / measures * max((alarm.rare + _PRIOR_ALARMS) / (alarm.raised + _PRIOR_ALARMS), 1.0))


@inlined
def is_rare(measure: Record, value: float, alarm: Record, rate: float, centred: bool) -> bool:
    """Whether under `rate` of the earlier rows were as far out. Only the start of a lasting fault counts as such."""
    gap, size = value - measure.mean, math.sqrt(measure.square)
    known = size > 0 and measure.count >= _FEWEST
    place = int(min(_BINS_PER_FOLD * math.log(abs(gap) / size), _BINS - 1)) if known and abs(gap) > size else 0
    # A record is as likely as any one row was, and less so the further it is beyond the last.
    as_much, allowed = 0.5 ** (max(place - measure.record, 0) / _BINS_TO_HALVE), rate * (measure.total + 1)
    for i in range(place, _BINS):
        as_much += measure.counts[i]
        if as_much > allowed:
            break
    rare: bool = place > 0 and measure.total > 8 * _FEWEST and as_much <= allowed
    if not _is_lasting(alarm):
        counted = clipped(gap, _REACH * size) if known else gap
        measure.count = min(measure.count + 1, _MEMORY / 4)
        measure.mean += centred * counted / measure.count
        measure.square += (counted * counted * (measure.count > 1) - measure.square) / measure.count
        measure.counts[place] += 1
        measure.total, measure.record = measure.total + 1, max(measure.record, place)
    if measure.total >= max(2 * _MEMORY, 20 / rate):
        measure.total /= 2
        for i in range(_BINS):
            measure.counts[i] /= 2
    return rare


@inlined
def is_alarming(alarm: Record, rare: int) -> bool:
    """Close a row in which so many measures were rare."""
    alarm.run = alarm.run + 1 if rare else 0
    alarm.raised += rare > 0
    # Long runs come by chance too. The ranks leave them out, so they are charged for here.
    alarm.rare += 0 if _is_lasting(alarm) else rare
    return rare > 0


@inlined
def _is_lasting(alarm: Record) -> bool:
    lasting: bool = _BRIEF < alarm.run <= _LONGEST_FAULT
    return lasting
