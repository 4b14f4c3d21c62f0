"""Refuse the rows of a log that can't be right."""

import numpy as np

from tdlab.arrays import Flags, Integers
from tdlab.errors import InputError
from tdlab.logs import clues
from tdlab.logs.ordering import OrderedRows
from tdlab.logs.tally import Tally
from tdlab.logs.timing import TOLERANCE
from tdlab.logs.window import Window, blank, following, previous

_MOVES = "row {next} has the same episode but another cluster. Name a column that groups whole episodes."
_TIED = (
    "row {next} has the same episode and time. If both happened, give --ties keep to take them in the table's order. "
    "If not, name the columns that tell them apart with --episode and --time. If the rows are events, such as "
    "orders, add them up by --period, such as 1w."
)
_GOES_ON = (
    "the episode ends here, but row {next} carries it on. Give each episode its own id, correct the flag, or name "
    "the column that orders the rows with --time."
)
_GAP = (
    "time jumps from here to row {next}, as if a step were missing. Restore it, or give --gaps cut to leave out the "
    "jump, or --gaps join if the two rows are neighbours."
)
_RESET = (
    "this row, like the one after every ending, looks like the reset that Gymnasium's vector environments spend a "
    "step on. Give --resets drop to leave those out, or --resets keep if they are real steps."
)
_UNCHAINED = (
    "the successor named here is not the state of row {next}, so it isn't known where episodes start. Name the "
    "columns that order the rows with --episode and --time, or give --gaps cut if the record does break off there."
)


class Faults:
    """Give it every window in turn. What only the whole log can settle goes into `tally`."""

    def __init__(self, rows: OrderedRows, tally: Tally) -> None:
        self._table, self._roles, self._rows, self._tally = rows.table, rows.roles, rows, tally

    def check_resets(self, head: Window) -> None:
        self._window = head
        self._refuse(clues.resets(head), "row", _RESET)

    def check(self, window: Window, inside: Flags, index: Integers) -> None:
        self._window, roles, tally = window, self._roles, self._tally
        if problem := clues.contradiction(window, inside, roles, self._rows.clues):
            raise InputError(f"{self._table.name}, {problem}")
        self._check_order(window, inside)
        self._check_values(window, inside)
        joined = inside & ~window.last & ~window.terminated
        tally.single_steps += int(np.sum(joined & (np.abs(window.steps - 1) < TOLERANCE)))
        tally.spans += int(joined.sum())
        if roles.gaps is None and roles.needs_next_row:
            tally.gaps += filter(None, [self._error(window.gap & joined, "time", _GAP)])
        if roles.gaps is None and not ("episode" in roles and "time" in roles):
            breaks = inside & window.strays & ~window.flagged & ~(window.last & ("episode" in roles))
            tally.breaks += filter(None, [self._error(breaks, "row", _UNCHAINED)])
            tally.broken_after += np.unique(index[breaks]).tolist()
            tally.longest.append(int(index[inside].max()))

    def _check_order(self, window: Window, inside: Flags) -> None:
        columns, followed = window.columns, inside & ~window.last
        if "episode" in columns:
            self._refuse(inside & blank(columns["episode"]), "episode", "it is blank. Fill it in.")
        if "cluster" in columns:
            self._require_values("cluster", inside & ~window.closing)
            moves = followed & (columns["cluster"] != following(columns["cluster"])) & ~following(window.closing)
            self._refuse(moves & ~following(blank(columns["cluster"])), "cluster", _MOVES)
        if "time" in columns and self._roles.ties is None and not self._roles.one_step:
            tied = np.append(np.diff(columns["time"]) == 0, False)
            self._refuse(tied & (followed if "episode" in columns else inside), "time", _TIED)
        for flag in (flag for flag in ("terminated", "truncated") if flag in columns):
            self._refuse(followed & columns[flag] & ~following(window.closing | window.over), flag, _GOES_ON)

    def _check_values(self, window: Window, inside: Flags) -> None:
        steps, chosen = window.usable & inside, window.columns.get("available", True)
        needed = {"reward": steps, "action": steps & chosen, "propensity": steps}
        bootstraps = window.usable & ~window.terminated
        for role in self._roles.observed:
            if f"next_{role}" in self._roles:
                needed |= {role: steps, f"next_{role}": bootstraps & inside}
            else:
                needed[role] = steps | (previous(bootstraps) & inside)
        for role in (role for role in needed if role in self._roles):
            self._require_values(role, needed[role] & (chosen if role == "policies" else True))
        if "propensity" in self._roles:
            value = window.columns["propensity"]
            for problem, faulty in {
                "is negative. If these are log-probabilities, take their exponentials.": value < 0,
                "can't be the probability of an action that was taken. Log it with more digits.": value == 0,
                "is above 1. Give a probability, not a percentage, weight or density.": value > 1 + 1e-6,
            }.items():
                self._refuse(faulty & steps, "propensity", "{value:g} " + problem)

    def _require_values(self, role: str, rows: Flags) -> None:
        columns = self._window.columns
        values = columns[role].reshape(len(rows), -1)
        absent = (~np.isfinite(values) if values.dtype.kind == "f" else values < 0) & rows[:, None]
        if role in ("features", "next_features"):
            # A blank is part of a state. But a successor that is all blank, as no state is, was not recorded.
            unrecorded = blank(values) & ~(blank(columns["features"]) & ~self._window.closing).any()
            absent &= np.isinf(values) | unrecorded[:, None]
        if absent.any():
            at, column = np.argwhere(absent)[0]
            value = "infinite" if np.isinf(values[at, column]) else "missing"
            problem = f"the value is {value}. Fill in the true value, or remove the episode."
            raise self._table.error(columns["row"][at], self._roles[role][column], problem)

    def _refuse(self, faulty: Flags, role: str, problem: str) -> None:
        if error := self._error(faulty, role, problem):
            raise error

    def _error(self, faulty: Flags, role: str, problem: str) -> InputError | None:
        if not faulty.any():
            return None
        at, columns = faulty.argmax(), self._window.columns
        problem = problem.format(next=following(columns["row"])[at], value=columns[role][at])
        return self._table.error(columns["row"][at], next(iter(self._roles[role]), None), problem)
