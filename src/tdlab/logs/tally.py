"""What is noted of a log's rows as they are linked. The tallies of consecutive shards add."""

from dataclasses import dataclass, field

import numpy as np

from tdlab.arrays import Floats, Integers, summed
from tdlab.errors import InputError
from tdlab.logs.roles import Roles
from tdlab.logs.timing import Timing
from tdlab.tables import limits


@dataclass
class Tally:
    """Counts, and lists in the log's order.

    Attributes:
        spans: The pairs of neighbouring rows, of which `single_steps` are one step apart.
        fates: By a step's index, how many were lost for want of a successor, went on, and ended.
        origins: Extremes of the time at which an episode would start, if time counted its steps.
        gaps: The error for a jump in time, should jumps prove to be missing rows.
        breaks: Likewise for a successor that isn't the next row. They come at the indices `broken_after`.
        longest: Greatest indices, where breaks are looked for.
    """

    rows: int
    episodes: int = 0
    spans: int = 0
    single_steps: int = 0
    dropped: dict[str, list[Integers]] = field(default_factory=dict)
    fates: Floats = field(default_factory=lambda: np.zeros((3, limits.LONGEST_WHOLE_EPISODE)))
    origins: list[float] = field(default_factory=list)
    gaps: list[InputError] = field(default_factory=list)
    breaks: list[InputError] = field(default_factory=list)
    broken_after: list[int] = field(default_factory=list)
    longest: list[int] = field(default_factory=list)

    def __add__(self, later: "Tally") -> "Tally":
        return Tally(**summed([vars(self), vars(later)]))

    def censoring(self) -> Floats:
        # One loss says too little to act on, and a few must not cost many terminal rows, as at the end of a fixed term.
        lost, continued, ended = np.maximum(self.fates[0] - 1, 0), self.fates[1], self.fates[2]
        shares: Floats = lost / np.maximum(lost + continued, np.maximum(ended / 2, 1))
        return np.trim_zeros(shares, "b")

    def counter(self, timing: Timing | None) -> tuple[str, float, float] | None:
        if not timing or np.ptp(self.origins) >= timing.step / 3:
            return None
        return timing.column, (min(self.origins) + max(self.origins)) / 2, timing.step

    def refuse_gaps(self, timing: Timing | None) -> None:
        """A jump is a missing row if time mostly counts steps."""
        regular = self.single_steps > 2 or (timing and timing.is_unit)
        if self.gaps and regular and 2 * self.single_steps >= self.spans:
            raise self.gaps[0]

    def unchained(self, roles: Roles) -> InputError | None:
        """Breaks are a time limit if all come at the last step."""
        at_limit = len(set(self.broken_after)) == 1 and self.broken_after[0] >= max(max(self.longest) - 1, 1)
        return None if at_limit and "episode" not in roles else next(iter(self.breaks), None)
