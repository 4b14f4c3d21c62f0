"""The part that each of a log's ordered rows plays: where episodes end, and what follows what."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tdlab.arrays import Flags
from tdlab.logs.roles import Roles
from tdlab.logs.timing import Timing
from tdlab.tables.database import Columns

MARGIN = 5
"""What becomes of a row depends on this many rows either side of it, at most."""
_Array = TypeVar("_Array", bound=NDArray[Any])


def following(array: _Array) -> _Array:
    """Each row's follower. The last row gets the first, which its callers mask."""
    return np.roll(array, -1, axis=0)  # type: ignore[no-any-return]


def previous(flags: Flags, fill: bool = False) -> Flags:
    return np.concatenate(([fill], flags[:-1]))


def blank(array: NDArray[Any]) -> Flags:
    blanks: Flags = np.isnan(array) if array.dtype.kind == "f" else array < 0
    return blanks if blanks.ndim == 1 else np.asarray(blanks.all(axis=1))


class Window:
    """Consecutive rows. Each attribute but `columns` has an entry for each.

    Attributes:
        flagged: The log marks the row as terminated or truncated.
        strays: The row names a successor that is not the next row's state.
        resumes: The row is where a reset would be: after an ending, and in a state to which one led.
        last: No row of the episode follows.
        closing: The row holds an episode's final observation and no step.
        over: The row comes between episodes.
        steps: How far time moves on to the next row.
        usable: The row is a transition.
    """

    def __init__(self, columns: Columns, roles: Roles, timing: Timing | None) -> None:
        self.columns, never = columns, np.zeros(len(columns["row"]), dtype=bool)
        terminated, truncated = columns.get("terminated", never) | roles.one_step, columns.get("truncated", never)
        self.flagged, self.over = terminated | truncated, columns.get("over", never)
        strays = self._strays(roles)
        changes = columns["episode"] != following(columns["episode"]) if "episode" in roles else never
        trailing = previous(self.flagged & ~changes) & ~self.flagged
        self.resumes = columns.get("resumes", never) & (trailing if trailing.any() else previous(changes, fill=True))
        resets = self.resumes & (columns["reward"] == 0) & (roles.resets == "drop")
        self.over, resets = self.over | (resets & ~trailing), resets & trailing
        held = [role for role in ("reward", "action", "next_state", "next_features") if role in columns]
        stepless = np.all([blank(columns[role]) for role in held], axis=0) | resets
        if "episode" not in roles:
            # A flagged row after a flagged row may be a whole episode, whose blanks must be reported.
            stepless &= ~(self.flagged & previous(self.flagged))
        self.strays = strays & ~following(stepless)
        if "episode" in roles:
            self.last = changes
        else:
            self.last = (self.flagged & ~following(stepless)) | (stepless & previous(self.flagged)) | self.strays
        self.last |= roles.one_step
        self.last[-1] = True
        self.starts = previous(self.last, fill=True)
        self.closing = self.last & stepless & ~self.starts

        self.terminated = terminated | (self.last & ~self.flagged & (roles.ends == "terminated"))
        self.terminated |= following(self.closing & self.terminated) & ~self.flagged
        self.steps = timing.steps(columns["time"], following(columns["time"])) if timing else 1.0 + never
        self.gap = ~self.last & (self.steps > 1.5)
        broken = self.last | (self.gap & (roles.gaps == "cut")) | self.strays
        self.usable = ~(self.closing | self.over) & (self.terminated | ~(broken & roles.needs_next_row))
        self.truncated = ~self.terminated & (broken | ~following(self.usable))
        if timing:  # Where no row shows when the successor came, it is taken to be a step later.
            spans = timing.moments(following(columns["time"]) - columns["time"])
            columns["elapsed"] = np.where(broken, timing.step, spans)
            columns["moment"] = timing.moments(columns["time"])

    def _strays(self, roles: Roles) -> Flags:
        strays = np.zeros(len(self.flagged), dtype=bool)
        for role in (role for role in roles.observed if f"next_{role}" in roles):
            named, found = self.columns[f"next_{role}"][:-1], self.columns[role][1:]
            same = (named == found)[:, None] if role == "state" else np.isclose(named, found, equal_nan=True)
            strays[:-1] |= ~same.all(axis=1)
        return strays

    def successors(self, role: str) -> NDArray[Any]:
        own = self.columns[role]
        then = self.columns[f"next_{role}"] if f"next_{role}" in self.columns else following(own)
        return np.where(self.terminated if own.ndim == 1 else self.terminated[:, None], own, then)
