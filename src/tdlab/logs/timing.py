"""How a log's times are spaced, whether they are numbers or dates."""

from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from tdlab.arrays import Flags, Floats, Integers
from tdlab.durations import DAY, SECONDS
from tdlab.tables.cells import Time

Times: TypeAlias = Floats | Integers
TOLERANCE = 0.12
"""A gap within this share of a step is one step, as months of 28 and of 31 days are."""


@dataclass(frozen=True)
class Timing:
    """Spans are in seconds if the times are dates.

    Attributes:
        step: The commonest span between an episode's rows.
        weekdays: Whether the rows are daily, and none falls on a weekend.
    """

    column: str
    time: Time
    step: float = 1.0
    weekdays: bool = False

    @classmethod
    def of(cls, column: str, time: Time, times: Times, joined: Flags) -> Self:
        """From some ordered rows, of which those that are `joined` have a follower."""
        spans = np.sort(np.diff(times)[joined] / (time.per_second or 1))
        if not len(spans := spans[spans > 0]):
            return cls(column, time)
        low, high = (np.searchsorted(spans, spans * (1 + side)) for side in (-TOLERANCE, TOLERANCE))
        commonest = np.argmax(high - low)
        step = float(np.mean(spans[low[commonest] : high[commonest]]))
        daily = time.per_second and abs(step / DAY - 1) < TOLERANCE
        return cls(
            column,
            time,
            step,
            bool(daily and np.is_busday((times // (time.per_second or 1)).astype("M8[s]").astype("M8[D]")).all()),
        )

    @property
    def is_unit(self) -> bool:
        """Whether the step is 1, or one hour, day or month."""
        return any(
            abs(self.step / unit - 1) < 0.03
            for unit in ([SECONDS["h"], DAY, SECONDS["mo"]] if self.time.per_second else [1])
        )

    def moments(self, times: Times) -> Floats:
        return np.asarray(times / (self.time.per_second or 1))

    def steps(self, times: Times, later: Times) -> Floats:
        """How many lie between these. A weekend is none, in a log of weekdays."""
        weeks = [(self.moments(each) / DAY + 3) // 7 if self.weekdays else 0 for each in (times, later)]
        return np.asarray(self.moments(later - times) / self.step - 2 * (weeks[1] - weeks[0]))
