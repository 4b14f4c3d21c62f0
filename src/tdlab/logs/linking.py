"""Join a log's ordered rows into transitions, and account for those that are left over."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tdlab.arrays import Flags, Floats, Integers
from tdlab.logs.faults import Faults
from tdlab.logs.ordering import OrderedRows
from tdlab.logs.steps import Steps
from tdlab.logs.window import MARGIN, Window, blank
from tdlab.tables import limits


class Linker:
    """Makes the batches of a log, once.

    Attributes:
        origins: The least and the greatest time at which an episode would start, if time counted its steps.
    """

    def __init__(self, rows: OrderedRows) -> None:
        self._rows, self._roles, self.faults = rows, rows.roles, Faults(rows)
        self._dropped: dict[str, list[Integers]] = defaultdict(list)
        self._cluster_codes = np.full(len(rows.labels["clusters"]), -1, dtype=np.int32)
        self.episodes = self.clusters = self._steps_so_far = 0
        self._lost, self._continued, self._ended = np.zeros((3, limits.LONGEST_WHOLE_EPISODE))
        self.origins = np.inf, -np.inf

    @property
    def dropped(self) -> dict[str, Integers]:
        return {reason: np.sort(np.concatenate(rows)) for reason, rows in self._dropped.items()}

    @property
    def censoring(self) -> Floats:
        # One loss says too little to act on, and a few must not cost many terminal rows, as at the end of a fixed term.
        lost = np.maximum(self._lost - 1, 0)
        return np.trim_zeros(lost / np.maximum(lost + self._continued, np.maximum(self._ended / 2, 1)), "b")

    def batches(self) -> Iterator[Steps]:
        size, start = limits.batch_rows(2 * len(self._roles["features"] + self._roles["policies"]) + 10), 0
        if self._roles.resets is None and not self._roles.one_step:
            self.faults.check_resets(Window(self._rows.head(size), self._roles, None))
        while start < self._rows.count:
            above = min(start, MARGIN)
            window = Window(self._rows.fetch(start - above, start + size + MARGIN), self._roles, self._rows.timing)
            endings = np.flatnonzero(window.last[above : above + size])
            length = int(endings[-1]) + 1 if endings.size else size
            inside = np.zeros_like(window.last)
            inside[above : above + length] = True
            index = self._count_steps(window, inside)
            self.faults.check(window, inside, index)
            self._note_dropped(window, inside)
            if (window.usable & inside).any():
                yield self._steps(window, inside, index)
            start += length
        self.faults.finish()

    def _count_steps(self, window: Window, inside: Flags) -> Integers:
        """The number of its episode's steps before each row. It notes at which the steps that go on are lost."""
        kept = window.usable & inside
        before = np.cumsum(kept) - kept + self._steps_so_far
        index: Integers = before - np.maximum.accumulate(np.where(window.starts & inside, before, 0))
        self._steps_so_far = int((index + kept)[inside][-1])
        going_on = inside & ~(window.terminated | blank(window.columns["reward"]) | window.closing | window.over)
        kinds = going_on & ~kept, going_on & kept, window.terminated & kept
        for counts, rows in zip((self._lost, self._continued, self._ended), kinds, strict=True):
            counts += np.bincount(index[rows & (index < len(counts))], minlength=len(counts))
        if timing := self._rows.timing:
            origins = (timing.moments(window.columns["time"]) - index * timing.step)[kept]
            self.origins = origins.min(initial=self.origins[0]), origins.max(initial=self.origins[1])
        return index

    def _steps(self, window: Window, inside: Flags, index: Integers) -> Steps:
        kept = np.flatnonzero(window.usable & inside)
        first = index[kept] == 0
        episode = self.episodes - 1 + np.cumsum(first)
        self.episodes = int(episode[-1]) + 1
        arrays = window.columns | {f"next_{role}": window.successors(role) for role in self._roles.observed}
        arrays |= {"terminated": window.terminated, "truncated": window.truncated}
        arrays = {name: arrays[name][kept] for name in arrays.keys() - {"time", "episode", "clues", "over", "resumes"}}
        if "cluster" in arrays:  # Only those with a usable step are counted.
            new = np.unique(arrays["cluster"][self._cluster_codes[arrays["cluster"]] < 0])
            self._cluster_codes[new] = self.clusters + np.arange(len(new))
            self.clusters, arrays["cluster"] = self.clusters + len(new), self._cluster_codes[arrays["cluster"]]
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
                self._dropped[reason].append(window.columns["row"][applies & left])
            left &= ~applies
