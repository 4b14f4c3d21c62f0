"""Where a log's structure would come from its rows' positions, check that against what else the table holds."""

import contextlib
import re
from typing import NamedTuple

import numpy as np

from tdlab.arrays import Flags, Floats
from tdlab.errors import InputError
from tdlab.logs.roles import Roles
from tdlab.logs.window import Window, following
from tdlab.tables import Table

_NUMBER, _MARK = "id|no|nr|num|number|idx|index|key|uuid", "event|at|in|start|unix|epoch|utc|ms|created|updated"
_TIME = "ts?|time|timestamp|timestep|datetime|date|day|week|month|period|step|round|tick|cycle|seq|sequence|.*ed_at"
_SUBJECT = "customer|user|patient|subject|client|member|session|account"
_KINDS = {
    "time": rf"(({_NUMBER}|{_MARK})_)*({_TIME})(_({_TIME}|{_NUMBER}|{_MARK}|s))*",
    "subject": rf"(ep|eps|episode|trajectory|traj|rollout|env)(_?({_NUMBER}))?|({_SUBJECT})_?({_NUMBER})",
    "id": rf"{_SUBJECT}|(.*_)?(id|key|uuid)",
    "hint": rf"(.*_)?({_TIME}|hour|year|turn)s?(_.*)?",
}
_MOST_CLUES, _FEW_KINDS = 16, 20
_SURPRISE = np.log(1000)
"""Of a coincidence too great to pass over."""


class Clue(NamedTuple):
    """An unused column, as a number. Its kind is "date", or else any of `_KINDS` that its name suggests."""

    name: str
    sql: str
    kind: str


def find_clues(table: Table, roles: Roles) -> list[Clue]:
    """The first few of the unused columns, those with telling names before the others."""

    def named(at: int) -> str:
        words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", table.columns[at][:40].strip()).lower()
        return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, words)), "")

    clues, cells = [], table.cells
    columns = sorted(roles.unused(table) if roles.guessed else [], key=lambda at: not named(at))[:_MOST_CLUES]
    for at, kind in zip(columns, cells.kinds(columns), strict=True):
        digits = rf"regexp_replace(regexp_extract(c{at}::VARCHAR, '^\d.{{0,20}}$'), '\D', '', 'g')"
        sql = f"coalesce(try_cast(c{at}::VARCHAR AS DOUBLE), try_cast({digits} AS DOUBLE), hash(c{at}) >> 12)"
        if kind == "date" or table.source.types[at] == "INTERVAL":
            with contextlib.suppress(InputError):  # Dates that could be read in two orders show nothing.
                sql = cells.try_time(at, order_only=True).sql
        name = "date" if kind == "date" and named(at) != "time" else named(at)
        clues.append(Clue(table.columns[at], f"if(c{at} IS NULL, NULL, {sql})::DOUBLE", name))
    return clues


def contradiction(window: Window, inside: Flags, roles: Roles, clues: list[Clue]) -> str | None:
    """What speaks against the episodes or the order that these rows' positions give."""
    if not clues or not (rows := inside & ~window.closing & ~window.over).any():
        return None
    starts, flagged = window.starts[rows] | (np.arange(rows.sum()) == 0), window.flagged[rows]
    values = dict(zip(clues, window.columns["clues"][rows].T, strict=True))
    changes = {clue: np.where(starts, np.nan, np.diff(each, prepend=0)) for clue, each in values.items()}
    for clue in (clue for clue in clues if clue.kind not in ("time", "date") and "episode" in roles.guessed):
        if (varies := np.abs(changes[clue]) > 0).any() and _is_id(clue, values[clue], flagged, roles.ends):
            return (
                f"row {window.columns['row'][rows][varies.argmax()]}, column {clue.name!r}: it looks like an id, but "
                f"changes within what the rows' positions make one episode. Give --episode {clue.name}, or "
                "--episode '' if each episode's rows do stand together."
            )
    confirmed = any(clue.kind == "time" and (changes[clue][~starts] > 0).all() for clue in clues)
    for clue in (clue for clue in clues if "time" in roles.guessed and (clue.kind == "time" or not confirmed)):
        falls = changes[clue] < 0
        if falls.any() and _is_time(clue, values[clue], starts, flagged, falls, "episode" in roles):
            also = "" if "episode" in roles else " with --episode"
            return (
                f"row {window.columns['row'][rows][falls.argmax()]}, column {clue.name!r}: it looks like a time, but "
                f"goes back within an episode. Give --time {clue.name}{also}, or --time '' if the rows are in order."
            )
    return None


def _is_id(clue: Clue, values: Floats, flagged: Flags, ends: str | None) -> bool:
    """By its name; or since none of its values outlasts a flag; or since it cuts one finished episode into blocks."""
    _, last, sizes = np.unique(values[::-1], return_index=True, return_counts=True)
    ended = flagged[::-1][last]
    blocks = ends == "terminated" and np.count_nonzero(np.diff(values)) + 1 == len(sizes) > 2
    likely = np.log(sizes[ended]).sum() > _SURPRISE or ((clue.kind == "id" or blocks) and sizes.mean() > 1.3)
    people = re.fullmatch(_SUBJECT, clue.name.lower()) and len(sizes) > _FEW_KINDS
    return bool(clue.kind == "subject" or people or (likely and ended.sum() == flagged.sum()))


def _is_time(clue: Clue, values: Floats, starts: Flags, flagged: Flags, falls: Flags, ids: bool) -> bool:
    """By its name, its dates or its course; unless in its order, episodes would go on after their flags."""
    episode, inner, least = np.cumsum(starts) - 1, ~starts[1:], values == np.nanmin(values)
    restarts = ((np.diff(values) == 1) | least[1:])[inner].all() and np.ptp(values) > 1
    if restarts and not least[starts].all():  # It goes round, as the days of a week do.
        return False
    backward = falls.sum() > 0.9 * inner.sum()
    if clue.kind == "time" and not ids and (restarts or backward):  # The flags then cut episodes in the wrong places.
        return True
    tested = flagged & np.isin(episode, episode[falls])
    greatest = np.maximum.reduceat(values, np.flatnonzero(starts))[episode]
    permuted = (np.diff(values[np.lexsort((values, episode))])[inner] == 1).all()
    counts = (permuted or restarts or backward) and inner.sum() > _SURPRISE
    return bool((clue.kind in ("time", "date") or counts) and np.sum(tested & (values < greatest)) <= tested.sum() / 4)


def resets(window: Window) -> Flags:
    """The rows that may be resets, if nearly all earn 0 and are like no other row, not even the table's first."""
    columns, first = window.columns, window.columns["row"].argmin()
    after = window.resumes & (columns["reward"] == 0)
    if after.sum() < max(3 - ("next_state" in columns), 0.9 * np.sum(window.resumes & ~window.closing)):
        return np.zeros(len(after), bool)
    odd = columns["reward"][~after].all()
    if "state" in columns:  # After a time limit, a reset is in an ordinary state.
        state, cut = columns["state"], columns.get("truncated", after & False).sum()
        odd |= (
            np.isin(state[after], state[~after]).sum() <= min(cut + after.sum() / 10, after.sum() - 2)
            and state[first] in following(state)[after]
        )
    if "features" in columns:
        spread = np.nan_to_num(columns["features"]).std(axis=0)
        jumps = np.nansum(np.abs(window.successors("features") - columns["features"]) / (spread + 1e-300), axis=1)
        usual = np.quantile(jumps[~after & (window.starts | ~window.last)], 0.99)
        odd |= jumps[first] <= usual and np.mean(jumps[after] > usual) > 0.9
    return np.asarray(after & odd)
