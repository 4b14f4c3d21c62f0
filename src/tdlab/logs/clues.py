"""Where a log's structure would come from its rows' positions, check that against what else the table holds."""

import contextlib
import re
from typing import NamedTuple

import numpy as np

from tdlab.arrays import Flags, Floats
from tdlab.errors import InputError
from tdlab.logs.roles import Roles
from tdlab.logs.window import Window, following, previous
from tdlab.tables import Table

_FILLER = r"(?:(?:id|no|nr|num|number|idx|index|key|uuid|name|event|at|s|ms|n)_?)*"
_TIME = r"(?:(?:ts?|time|stamp|date|day|week|month|period|step|turn|round|tick|cycle|seq|sequence|created)_?)+"
_SUBJECT = r"(?:ep|eps|episode|trajectory|traj|rollout|session|customer|user|patient|subject|client|member|env)_?"
_MOST_CLUES = 8
_SURPRISE = np.log(1000)
"""Of a coincidence too great to pass over."""


class Clue(NamedTuple):
    """An unused column, as a number. Its name may make it a "time", a "subject" or an "id"; its cells a "date"."""

    name: str
    sql: str
    kind: str


def find_clues(table: Table, roles: Roles) -> list[Clue]:
    """The first few of the unused columns, those with telling names before the others."""
    patterns = {"time": _FILLER + _TIME + _FILLER, "subject": _SUBJECT + _FILLER, "id": r"(.*_)?(id|key|uuid)"}

    def named(at: int) -> str:
        words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", table.columns[at][:40].strip()).lower()
        return next((kind for kind, pattern in patterns.items() if re.fullmatch(pattern, words)), "")

    clues, cells = [], table.cells
    columns = sorted(roles.unused(table) if roles.guessed else [], key=lambda at: not named(at))[:_MOST_CLUES]
    for at, kind in zip(columns, cells.kinds(columns), strict=True):
        sql = f"hash(c{at}) >> 12"
        if kind == "date" or named(at) == "time":
            with contextlib.suppress(InputError):  # Dates that could be read in two orders show nothing.
                sql = cells.try_time(at, order_only=True).sql
        elif kind == "number":
            sql = f"coalesce(try_cast(c{at}::VARCHAR AS DOUBLE), {sql})"
        clues.append(Clue(table.columns[at], f"({sql})::DOUBLE", named(at) or ("date" if kind == "date" else "")))
    return clues


def contradiction(window: Window, inside: Flags, roles: Roles, clues: list[Clue]) -> str | None:
    """What speaks against the episodes or the order that these rows' positions give."""
    if not clues or not (rows := inside & ~window.closing & ~window.over).any():
        return None
    starts, flagged = window.starts[rows] | (np.arange(rows.sum()) == 0), window.flagged[rows]
    values = dict(zip(clues, window.columns["clues"][rows].T, strict=True))
    changes = {clue: np.where(starts, np.nan, np.diff(each, prepend=0)) for clue, each in values.items()}
    for clue in (clue for clue in clues if clue.kind not in ("time", "date") and "episode" in roles.guessed):
        if (varies := np.abs(changes[clue]) > 0).any() and _is_id(clue, values[clue], flagged):
            return (
                f"row {window.columns['row'][rows][varies.argmax()]}, column {clue.name!r}: it looks like an id, but "
                f"changes within what the rows' positions make one episode. Give --episode {clue.name}, or "
                "--episode '' if each episode's rows do stand together."
            )
    confirmed = any(clue.kind == "time" and (changes[clue][~starts] > 0).all() for clue in clues)
    for clue in (clue for clue in clues if "time" in roles.guessed and (clue.kind == "time" or not confirmed)):
        falls = changes[clue] < 0
        sure = clue.kind == "time" and "episode" not in roles
        if falls.any() and (sure or _is_time(clue, values[clue], starts, flagged, falls)):
            also = "" if "episode" in roles else " with --episode"
            return (
                f"row {window.columns['row'][rows][falls.argmax()]}, column {clue.name!r}: it looks like a time, but "
                f"goes back within an episode. Give --time {clue.name}{also}, or --time '' if the rows are in order."
            )
    return None


def _is_id(clue: Clue, values: Floats, flagged: Flags) -> bool:
    """An episode's id is never seen again after its flag."""
    _, last, sizes = np.unique(values[::-1], return_index=True, return_counts=True)
    ends = flagged[::-1][last]
    likely = np.log(sizes[ends]).sum() > _SURPRISE or (clue.kind == "id" and sizes.mean() > 1.3)
    return clue.kind == "subject" or bool(likely and ends.sum() == flagged.sum())


def _is_time(clue: Clue, values: Floats, starts: Flags, flagged: Flags, falls: Flags) -> bool:
    """By its name, its dates or its counting; unless in its order, most episodes would go on after their flags."""
    episode, first = np.cumsum(starts) - 1, np.flatnonzero(starts)
    tested = flagged & np.isin(episode, episode[falls])
    refuted = np.sum(tested & (values < np.maximum.reduceat(values, first)[episode])) > tested.sum() / 4
    permuted = (np.diff(values[np.lexsort((values, episode))])[~starts[1:]] == 1).all()
    restarts = ((np.diff(values) == 1) | (values[1:] == values.min()))[~starts[1:]].all() and np.ptp(values) > 1
    counts = (permuted or restarts) and np.sum(~starts) > _SURPRISE
    return bool((clue.kind in ("time", "date") or counts) and not refuted)


def resets(window: Window) -> Flags:
    """The rows after endings, if they all earn 0 and are like no other row, not even the log's first."""
    after, columns = window.resumes & ~window.closing, window.columns
    if after.sum() < 3 - ("next_state" in columns) or columns["reward"][after].any():
        return np.zeros(len(after), bool)
    odd = columns["reward"][~after].all()
    if "state" in columns and (ended := after & previous(window.terminated)).any():
        state = columns["state"]
        odd |= not np.isin(state[ended], state[~after]).any() and state[0] in following(state)[after]
    if "features" in columns:
        spread = np.nan_to_num(columns["features"]).std(axis=0)
        jumps = np.nansum(np.abs(window.successors("features") - columns["features"]) / (spread + 1e-300), axis=1)
        usual = np.quantile(jumps[~after & (window.starts | ~window.last)], 0.99)
        odd |= jumps[0] <= usual and np.mean(jumps[after] > usual) > 0.9
    return np.asarray(after & odd)
