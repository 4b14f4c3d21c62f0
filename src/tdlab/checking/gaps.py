"""How far what a rule did is from what it should do."""

import numpy as np

from tdlab.arrays import Floats


class RuleMismatchError(AssertionError):
    """A rule doesn't do what it was said to."""


def relative_gap(found: Floats, wanted: Floats) -> float:
    return float(np.abs(found - wanted).max() / (max(np.abs(found).max(), np.abs(wanted).max()) or 1))


def require_close(subject: str, found: Floats, wanted: Floats, tolerance: float) -> float:
    """The relative gap between two stacks of w and h, which must be within `tolerance`."""
    gap = relative_gap(found, wanted)
    if not gap <= tolerance:
        worst = np.argmax(np.abs(found - wanted).max(axis=1))
        raise RuleMismatchError(
            f"{subject} is off by {gap:.2g} of its size. For {'wh'[worst]} it is\n"
            f"  {found[worst]}\nbut it should be\n  {wanted[worst]}"
        )
    return gap
