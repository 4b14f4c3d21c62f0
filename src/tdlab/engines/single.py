"""What the engines' single steps share. Their arguments come unchecked from the caller, to spare Python the work."""

import math
from typing import Any

import numba

from tdlab.arrays import Floats
from tdlab.compiling import inlined
from tdlab.engines import DECLINED, DIVERGED, TAKEN
from tdlab.engines.plan import EngineSettings

SCALAR_TYPES = (numba.float64,) * 5
"""Of discount, ratio, terminated, truncated and interest."""


@inlined
def are_valid(
    reward: float, discount: float, ratio: float, terminated: float, truncated: float, interest: float
) -> bool:
    in_range = 0 <= discount <= 1 and ratio >= 0 and interest >= 0 and math.isfinite(reward + ratio + interest)
    return in_range and terminated in (0.0, 1.0) and truncated in (0.0, 1.0)


@inlined
def one_row(
    fixed: Floats, reward: float, discount: float, ratio: float, terminated: float, truncated: float, interest: float
) -> tuple[EngineSettings, Any]:
    """The settings, and a column for each field of `Row`. `fixed` holds the settings and then the two step sizes."""
    ends = (terminated == 1,), (truncated == 1,)
    rows = ((reward,), (discount,), (ratio,), *ends, (math.nan,), (interest,), (fixed[4],), (fixed[5],))
    return EngineSettings(fixed[0], fixed[1], fixed[2], fixed[3]), rows


@inlined
def outcome(is_sound: bool, steps_taken: float) -> int:
    return TAKEN if is_sound else DIVERGED if steps_taken else DECLINED
