"""Join a log's ordered rows into transitions, and account for those that are left over."""

import itertools
from collections.abc import Iterator

import numpy as np

from tdlab.arrays import Flags, Integers
from tdlab.logs.faults import Faults
from tdlab.logs.ordering import OrderedRows
from tdlab.logs.roles import Roles
from tdlab.logs.steps import Steps
from tdlab.logs.tally import Tally
from tdlab.logs.window import MARGIN, Window, blank
from tdlab.tables import limits


def window_rows(roles: Roles) -> int:
    return limits.batch_rows(2 * len(roles["features"] + roles["policies"]) + 10)


def check_resets(rows: OrderedRows) -> None:
    """`rows` must include the table's first."""
    if rows.count and rows.roles.resets is None and not rows.roles.one_step:
        Faults(rows, Tally(0)).check_resets(Window(rows.head(window_rows(rows.roles)), rows.roles, None))


class Linker:
    """Makes the batches of a shard, once, and their `tally`."""

    def __init__(self, rows: OrderedRows) -> None:
        self._rows, self._roles, self.tally = rows, rows.roles, Tally(rows.count)
        self._used = np.zeros(len(rows.coding["clusters"]), bool)
        self._steps_so_far = 0

    def clusters(self) -> tuple[str, ...]:
        """Those with a usable step."""
        return tuple(itertools.compress(self._rows.coding["clusters"], self._used))

    def batches(self) -> Iterator[Steps]:
        size, start, faults = window_rows(self._roles), 0, Faults(self._rows, self.tally)
        while start < self._rows.count:
            above = min(start, MARGIN)
            window = Window(self._rows.fetch(start - above, start + size + MARGIN), self._roles, self._rows.timing)
            endings = np.flatnonzero(window.last[above : above + size])
            length = int(endings[-1]) + 1 if endings.size else size
            inside = np.zeros_like(window.last)
            inside[above : above + length] = True
            index = self._count_steps(window, inside)
            faults.check(window, inside, index)
            self._note_dropped(window, inside)
            if (window.usable & inside).any():
                yield self._steps(window, inside, index)
            start += length

    def _count_steps(self, window: Window, inside: Flags) -> Integers:
        """The number of its episode's steps before each row. It notes at which the steps that go on are lost."""
        kept = window.usable & inside
        before = np.cumsum(kept) - kept + self._steps_so_far
        index: Integers = before - np.maximum.accumulate(np.where(window.starts & inside, before, 0))
        self._steps_so_far = int((index + kept)[inside][-1])
        going_on = inside & ~(window.terminated | blank(window.columns["reward"]) | window.closing | window.over)
        kinds = going_on & ~kept, going_on & kept, window.terminated & kept
        for counts, rows in zip(self.tally.fates, kinds, strict=True):
            found = np.bincount(index[rows])[: len(counts)]
            counts[: len(found)] += found
        if (timing := self._rows.timing) and kept.any():
            origins = (timing.moments(window.columns["time"]) - index * timing.step)[kept]
            self.tally.origins += [origins.min(), origins.max()]
        return index

    def _steps(self, window: Window, inside: Flags, index: Integers) -> Steps:
        kept = np.flatnonzero(window.usable & inside)
        first = index[kept] == 0
        episode = self.tally.episodes - 1 + np.cumsum(first)
        self.tally.episodes = int(episode[-1]) + 1
        arrays = window.columns | {f"next_{role}": window.successors(role) for role in self._roles.observed}
        arrays |= {"terminated": window.terminated, "truncated": window.truncated}
        arrays = {name: arrays[name][kept] for name in arrays.keys() - {"time", "episode", "clues", "over", "resumes"}}
        if "cluster" in arrays:
            self._used[arrays["cluster"]] = True
        return Steps(episode=episode, first=first, index=index[kept].astype(np.int32), **arrays)

    def _note_dropped(self, window: Window, inside: Flags) -> None:
        left = inside & ~window.usable
        for reason, applies in {
            "it comes after one episode's end and before the next one's start": window.over,
            "only row of a cut-off episode, so it has no successor": window.last & window.starts,
            "last row of an episode, which only serves as a successor": window.last,
            "the step after it is missing": inside,
        }.items():
            if (applies & left).any():
                self.tally.dropped.setdefault(reason, []).append(window.columns["row"][applies & left])
            left &= ~applies
