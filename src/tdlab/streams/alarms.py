"""Alarms at a rate that the user sets, by the conformal p-value of how far a signal is from what was expected."""

import math

from tdlab.compiling import inlined
from tdlab.streams.records import Record, record

_BINS, _BINS_PER_FOLD, _MEMORY = 128, 24.0, 20_000.0
DEVIATION = record("mean", "square", "count")
"""The mean square of one measure of surprise; and for the level, its mean."""
ALARM = record("total", "run", "record", level=DEVIATION, counts=_BINS)
_REACH, _FEWEST, _LONGEST_FAULT, _BRIEF, _BINS_TO_HALVE = 6.0, 16, 512, 12, 2.0


@inlined
def deviation(usual: Record, value: float, alarm: Record, centred: bool) -> float:
    """The value's size over its usual one, which a fault that has lasted doesn't change."""
    gap, size = value - usual.mean, math.sqrt(usual.square)
    if not _is_lasting(alarm):
        usual.count = min(usual.count + 1, _MEMORY / 4)
        counted = min(max(gap, -_REACH * size), _REACH * size) if size and usual.count > _FEWEST else gap
        usual.mean += centred * counted / usual.count
        usual.square += (counted * counted * (usual.count > 1) - usual.square) / usual.count
    return min(abs(gap) / size, 1e9) if size and usual.count > _FEWEST else 0.0


@inlined
def is_alarming(alarm: Record, score: float, rate: float) -> bool:
    """Whether under `rate` of the earlier rows scored as much. Only the start of a lasting fault counts as such."""
    place = min(int(_BINS_PER_FOLD * math.log(max(score, 1.0))), _BINS - 1)
    # A record is as likely as any one row was, and less so the further it is beyond the last.
    as_much, allowed = 0.5 ** (max(place - alarm.record, 0) / _BINS_TO_HALVE), rate * (alarm.total + 1)
    for i in range(place, _BINS):
        as_much += alarm.counts[i]
        if as_much > allowed:
            break
    alarming: bool = place > 0 and alarm.total > 8 * _FEWEST and as_much <= allowed
    alarm.run = alarm.run + 1 if alarming else 0
    if not _is_lasting(alarm):
        alarm.counts[place] += 1
        alarm.total, alarm.record = alarm.total + 1, max(alarm.record, place)
    if alarm.total >= max(2 * _MEMORY, 20 / rate):
        alarm.total /= 2
        for i in range(_BINS):
            alarm.counts[i] /= 2
    return alarming


@inlined
def _is_lasting(alarm: Record) -> bool:
    lasting: bool = _BRIEF < alarm.run <= _LONGEST_FAULT
    return lasting
