"""What a reproduction finds."""

import math
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, Self

from matplotlib.figure import Figure
from scipy import special

if TYPE_CHECKING:
    from tdlab.sweeps.results import SweepRow

BOOK = "Sutton & Barto (2018)"
INDEPENDENT = "independent computation"

_CONFIDENCE = special.ndtr(3)


@dataclass(frozen=True)
class Comparison:
    """One of our numbers, beside its reference if it has one.

    Attributes:
        ours: None if a run diverged.
        reference: As text, since its last digit says how precisely it is known.
        standard_error: Of ours, if it is a mean over runs.
        runs: The numbers of runs behind our mean and the reference's, whose runs are taken to vary like ours.
    """

    quantity: str
    ours: float | None
    reference: str | None = None
    source: str = ""
    standard_error: float | None = None
    runs: tuple[int, int] | None = None

    @classmethod
    def of_row(cls, quantity: str, row: "SweepRow", reference: str, source: str, runs: tuple[int, int]) -> Self:
        """The mean error in a row of a sweep."""
        return cls(
            quantity, None if row["diverged"] else row["mean_error"], reference, source, row["standard_error"], runs
        )

    @property
    def agrees(self) -> bool | None:
        """Whether the gap is within the reference's rounding and three standard errors (more, for few runs)."""
        if self.reference is None:
            return None
        rounding = 0.5 * 10.0 ** int(Decimal(self.reference).as_tuple().exponent)
        noise = 0.0
        if self.standard_error and self.runs:
            ours, theirs = self.runs
            noise = special.stdtrit(ours - 1, _CONFIDENCE) * self.standard_error * math.sqrt(1 + ours / theirs)
        return self.ours is not None and bool(abs(self.ours - float(self.reference)) <= rounding + noise)


@dataclass(frozen=True)
class Reproduction:
    """A picture, how it was made, and its numbers. `updates` counts a sweep's learning steps over all settings."""

    title: str
    method: str
    comparisons: list[Comparison]
    figure: Figure = field(repr=False)
    updates: int | None = None
