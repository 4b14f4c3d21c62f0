"""Join a log's ordered rows into transitions: where episodes end, what follows what, what is left over."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tdlab.arrays import Flags, Floats, Integers
from tdlab.errors import InputError
from tdlab.logs.ordering import OrderedRows
from tdlab.logs.roles import Roles
from tdlab.logs.steps import Steps
from tdlab.tables import limits
from tdlab.tables.database import Columns
from tdlab.tables.table import Table

ONLY_SUCCESSOR = "last row of an episode, which only serves as a successor"
BEFORE_GAP = "the step after it is missing"
ALONE = "only row of a cut-off episode, so it has no successor"

# What becomes of a row depends on this many rows either side of it, at most.
_MARGIN = 5
_Array = TypeVar("_Array", bound=NDArray[Any])


def _next(array: _Array) -> _Array:
    """Each row's follower. The last row gets the first, which its callers mask."""
    return np.roll(array, -1, axis=0)  # type: ignore[no-any-return]


def _previous(flags: Flags, fill: bool = False) -> Flags:
    return np.concatenate(([fill], flags[:-1]))


def _blank(array: NDArray[Any]) -> Flags:
    blank: Flags = np.isnan(array) if array.dtype.kind == "f" else array < 0
    return blank if blank.ndim == 1 else np.asarray(blank.all(axis=1))


class Window:
    """Consecutive rows, and the part that each plays. Each attribute but `columns` has a flag for each row.

    Attributes:
        last: No row of the episode follows.
        flagged: The log marks the row as terminated or truncated.
        closing: The row holds an episode's final observation and no step.
        gap: Time moves on by more than 1 to the next row.
        usable: The row is a transition.
        chosen: There was a choice of action.
    """

    def __init__(self, columns: Columns, roles: Roles, ends: str | None, cut_gaps: bool) -> None:
        self.columns = columns
        self.chosen = columns.get("available", np.ones(len(columns["row"]), dtype=bool))
        never = np.zeros(len(columns["row"]), dtype=bool)
        terminated, truncated = columns.get("terminated", never) | roles.one_step, columns.get("truncated", never)
        self.flagged = terminated | truncated
        stepless = np.all([_blank(columns[role]) for role in _step_roles(columns)], axis=0)
        if "episode" not in roles:
            # A flagged row after a flagged row may be a whole episode, whose blanks must be reported.
            stepless &= ~(self.flagged & _previous(self.flagged))
        strays = self._strays(roles) & ~_next(stepless)
        if "episode" in roles:
            self.last = columns["episode"] != _next(columns["episode"])
        else:
            self.last = (self.flagged & ~_next(stepless)) | (stepless & _previous(self.flagged)) | strays
        self.last |= roles.one_step
        self.last[-1] = True
        self.starts = _previous(self.last, fill=True)
        self.closing = self.last & stepless & ~self.starts

        self.terminated = terminated | (self.last & ~self.flagged & (ends == "terminated"))
        self.terminated |= _next(self.closing & self.terminated) & ~self.flagged
        self.gap = ~self.last & (_next(columns["time"]) - columns["time"] > 1) if "time" in roles else never
        broken = self.last | (self.gap & cut_gaps) | strays
        self.usable = ~self.closing & (self.terminated | ~(broken & roles.needs_next_row))
        self.truncated = ~self.terminated & (broken | ~_next(self.usable))

    def _strays(self, roles: Roles) -> Flags:
        """Rows that name a successor which is not the next row's state."""
        strays = np.zeros(len(self.flagged), dtype=bool)
        for role in roles.observed:
            if f"next_{role}" in roles:
                named, following = self.columns[f"next_{role}"], _next(self.columns[role])
                same = named == following if role == "state" else np.isclose(named, following, equal_nan=True)
                strays |= ~same.reshape(len(same), -1).all(axis=1)
        return strays

    def successors(self, role: str) -> NDArray[Any]:
        own = self.columns[role]
        following = self.columns[f"next_{role}"] if f"next_{role}" in self.columns else _next(own)
        return np.where(self.terminated if own.ndim == 1 else self.terminated[:, None], own, following)


def _step_roles(columns: Columns) -> list[str]:
    return [role for role in ("reward", "action", "next_state", "next_features") if role in columns]


class Linker:
    """Makes the batches of a log, once, and refuses rows that can't be right."""

    def __init__(self, table: Table, roles: Roles, rows: OrderedRows, ends: str | None, gaps: str | None) -> None:
        self._table, self._roles, self._rows, self._ends, self._gaps = table, roles, rows, ends, gaps
        self._dropped: dict[str, list[Integers]] = defaultdict(list)
        self._first_gap: InputError | None = None
        self._unit_steps_over_gaps = 0
        self._cluster_codes = np.full(len(rows.labels["clusters"]), -1, dtype=np.int32)
        self.episodes = self.clusters = self._steps_so_far = 0
        self._lost, self._continued, self._ended = np.zeros((3, limits.LONGEST_WHOLE_EPISODE))
        self._origins: set[float] = set()

    @property
    def dropped(self) -> dict[str, Integers]:
        return {reason: np.sort(np.concatenate(rows)) for reason, rows in self._dropped.items()}

    @property
    def censoring(self) -> Floats:
        # One loss says too little to act on, and a few must not cost many terminal rows, as at the end of a fixed term.
        lost = np.maximum(self._lost - 1, 0)
        return np.trim_zeros(lost / np.maximum(lost + self._continued, np.maximum(self._ended / 2, 1)), "b")

    @property
    def first_time(self) -> float | None:
        return next(iter(self._origins)) if len(self._origins) == 1 else None

    def batches(self) -> Iterator[Steps]:
        size = limits.batch_rows(2 * len(self._roles["features"] + self._roles["policies"]) + 10)
        start = 0
        while start < self._rows.count:
            above = min(start, _MARGIN)
            window = self._window(start - above, start + size + _MARGIN)
            endings = np.flatnonzero(window.last[above : above + size])
            length = int(endings[-1]) + 1 if endings.size else size
            inside = np.zeros_like(window.last)
            inside[above : above + length] = True
            self._check_order(window, inside)
            self._check_values(window, inside)
            self._note_dropped(window, inside)
            index = self._count_steps(window, inside)
            if (window.usable & inside).any():
                yield self._steps(window, inside, index)
            start += length
        if self._first_gap and self._unit_steps_over_gaps >= 0:
            raise self._first_gap

    def _window(self, start: int, stop: int) -> Window:
        columns = self._rows.fetch(start, stop)
        if self._roles.constant_reward is not None:
            columns["reward"] = np.full(len(columns["row"]), self._roles.constant_reward)
        if "available" in columns and "propensity" in columns:
            columns["propensity"] = np.where(columns["available"], columns["propensity"], 1.0)
        return Window(columns, self._roles, self._ends, self._gaps == "cut" and self._rows.numeric_time)

    def _count_steps(self, window: Window, inside: Flags) -> Integers:
        """The number of its episode's steps before each row. It notes at which the steps that go on are lost."""
        kept = window.usable & inside
        before = np.cumsum(kept) - kept + self._steps_so_far
        index: Integers = before - np.maximum.accumulate(np.where(window.starts & inside, before, 0))
        self._steps_so_far = int((index + kept)[inside][-1])
        going_on = inside & ~window.terminated & ~_blank(window.columns["reward"]) & ~window.closing
        kinds = going_on & ~kept, going_on & kept, window.terminated & kept
        for counts, rows in zip((self._lost, self._continued, self._ended), kinds, strict=True):
            counts += np.bincount(index[rows & (index < len(counts))], minlength=len(counts))
        if self._rows.numeric_time and len(origins := (window.columns["time"] - index)[kept]):
            self._origins |= {float(origins.min()), float(origins.max())}
        return index

    def _steps(self, window: Window, inside: Flags, index: Integers) -> Steps:
        kept = np.flatnonzero(window.usable & inside)
        first = index[kept] == 0
        episode = self.episodes - 1 + np.cumsum(first)
        self.episodes = int(episode[-1]) + 1
        arrays = {name: array for name, array in window.columns.items() if name not in ("time", "episode")}
        arrays |= {f"next_{role}": window.successors(role) for role in self._roles.observed}
        arrays |= {"terminated": window.terminated, "truncated": window.truncated}
        arrays = {name: array[kept] for name, array in arrays.items()}
        if "cluster" in arrays:
            arrays["cluster"] = self._renumbered(arrays["cluster"])
        return Steps(episode=episode, first=first, index=index[kept].astype(np.int32), **arrays)

    def _renumbered(self, clusters: Integers) -> Integers:
        """Only clusters with a usable step are counted."""
        new = np.unique(clusters[self._cluster_codes[clusters] < 0])
        self._cluster_codes[new] = self.clusters + np.arange(len(new))
        self.clusters += len(new)
        return self._cluster_codes[clusters]

    def _note_dropped(self, window: Window, inside: Flags) -> None:
        reasons = {
            ONLY_SUCCESSOR: window.last & ~window.starts,
            ALONE: window.last & window.starts,
            BEFORE_GAP: ~window.last,
        }
        for reason, applies in reasons.items():
            if (dropped := applies & inside & ~window.usable).any():
                self._dropped[reason].append(window.columns["row"][dropped])

    def _check_order(self, window: Window, inside: Flags) -> None:
        columns, followed = window.columns, inside & ~window.last
        if "episode" in columns:
            self._refuse(window, inside & _blank(columns["episode"]), "episode", "it is blank. Fill it in.")
        if "cluster" in columns:
            moves = followed & (columns["cluster"] != _next(columns["cluster"])) & ~_next(window.closing)
            self._require_values(window, "cluster", inside & ~window.closing)
            problem = "row {next} has the same episode but another cluster. Name a column that groups whole episodes."
            self._refuse(window, moves & ~_next(_blank(columns["cluster"])), "cluster", problem)
        if "time" in columns:
            tied = followed & (columns["time"] == _next(columns["time"]))
            if "episode" not in columns and not self._roles.one_step:
                tied[:-1] = inside[:-1] & (columns["time"][:-1] == columns["time"][1:])
            problem = (
                "row {next} has the same episode and time. Remove one of them, or name the columns that "
                "tell them apart with --episode and --time."
            )
            self._refuse(window, tied, "time", problem)
        for flag in (flag for flag in ("terminated", "truncated") if flag in columns):
            problem = (
                "the episode ends here, but row {next} carries it on. Give each episode its own id, correct "
                "the flag, or name the column that orders the rows with --time."
            )
            self._refuse(window, followed & columns[flag] & ~_next(window.closing), flag, problem)
        if self._gaps is None and self._rows.numeric_time and self._roles.needs_next_row:
            self._watch_gaps(window, followed & ~window.terminated)

    def _watch_gaps(self, window: Window, joined: Flags) -> None:
        """A jump in time is a missing row if time counts steps: it goes up by 1 at least half the time."""
        time, gaps = window.columns["time"], window.gap & joined
        self._unit_steps_over_gaps += 2 * int((joined & (_next(time) - time == 1)).sum()) - int(joined.sum())
        problem = (
            "time jumps from here to row {next}, as if a step were missing. Restore it, or give --gaps "
            "cut to leave out the jump, or --gaps join if the two rows are neighbours."
        )
        self._first_gap = self._first_gap or self._error(window, gaps, "time", problem)

    def _check_values(self, window: Window, inside: Flags) -> None:
        steps = window.usable & inside
        needed = {"reward": steps, "action": steps & window.chosen, "propensity": steps}
        for role in self._roles.observed:
            bootstraps = window.usable & ~window.terminated
            if f"next_{role}" in self._roles:
                needed |= {role: steps, f"next_{role}": bootstraps & inside}
            else:
                needed[role] = steps | (_previous(bootstraps) & inside)
        if "policies" in needed:
            needed["policies"] = needed["policies"] & window.chosen
        for role, rows in needed.items():
            if role in self._roles:
                self._require_values(window, role, rows)
        if "propensity" in self._roles:
            value = window.columns["propensity"]
            faults = {
                "is negative. If these are log-probabilities, take their exponentials.": value < 0,
                "can't be the probability of an action that was taken. Log it with more digits.": value == 0,
                "is above 1. Give a probability, not a percentage, weight or density.": value > 1 + 1e-6,
            }
            for problem, faulty in faults.items():
                self._refuse(window, faulty & steps, "propensity", "{value:g} " + problem)

    def _require_values(self, window: Window, role: str, rows: Flags) -> None:
        values = window.columns[role].reshape(len(rows), -1)
        absent = (~np.isfinite(values) if values.dtype.kind == "f" else values < 0) & rows[:, None]
        if role in ("features", "next_features"):
            # A blank is part of a state. But a successor that is all blank, as no state is, was not recorded.
            unrecorded = _blank(values) & ~(_blank(window.columns["features"]) & ~window.closing).any()
            absent &= np.isinf(values) | unrecorded[:, None]
        if absent.any():
            at, column = np.argwhere(absent)[0]
            value = "infinite" if np.isinf(values[at, column]) else "missing"
            problem = f"the value is {value}. Fill in the true value, or remove the episode."
            raise self._table.error(window.columns["row"][at], self._roles[role][column], problem)

    def _refuse(self, window: Window, faulty: Flags, role: str, problem: str) -> None:
        if error := self._error(window, faulty, role, problem):
            raise error

    def _error(self, window: Window, faulty: Flags, role: str, problem: str) -> InputError | None:
        if not faulty.any():
            return None
        at, rows = faulty.argmax(), window.columns["row"]
        problem = problem.format(next=_next(rows)[at], value=window.columns[role][at])
        return self._table.error(rows[at], self._roles[role][0], problem)
