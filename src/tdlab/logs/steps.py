"""A batch of a log's transitions, and a place to keep any number of batches."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tdlab.arrays import Flags, Floats, Integers
from tdlab.scratch import scratch_folder
from tdlab.tables.database import Columns

_BYTES_IN_MEMORY = 128 << 20


@dataclass(frozen=True, kw_only=True, eq=False)
class Steps:
    """Transitions in order of episode and time. The arrays are read-only, and None if the log lacks them.

    Attributes:
        row: The row of the source, counting rows of data from 1.
        episode: The episode, counting from 0.
        first: Whether the step starts its episode.
        index: How many steps of its episode come before it.
        reward: The reward.
        terminated: Whether nothing follows the step. Its successor is then its own state, as a placeholder.
        truncated: Whether the record breaks off after the step.
        elapsed: The time until the successor: in seconds, if the times are dates.
        state: An index into `Log.states`.
        next_state: Likewise for the successor.
        features: (n, k) values of `Log.feature_columns`: NaN if blank, and for text an index into `Log.levels`.
        next_features: Likewise for the successor.
        action: An index into `Log.actions`.
        propensity: The logging policy's probability of the action.
        available: Whether there was a choice of action. If not, the propensity is 1 and the action may be -1.
        cluster: The episode's cluster, counting from 0.
        policies: (n, m) values of the columns that `Log.policy_columns` lists.
        next_policies: Likewise for the successor.
        interest: The step's weight in least squares, which depends on nothing later than its state.
    """

    row: Integers
    episode: Integers
    first: Flags
    index: Integers
    reward: Floats
    terminated: Flags
    truncated: Flags
    elapsed: Floats | None = None
    state: Integers | None = None
    next_state: Integers | None = None
    features: Floats | None = None
    next_features: Floats | None = None
    action: Integers | None = None
    propensity: Floats | None = None
    available: Flags | None = None
    cluster: Integers | None = None
    policies: Floats | None = None
    next_policies: Floats | None = None
    interest: Floats | None = None

    def __post_init__(self) -> None:
        for array in self.arrays().values():
            array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, rows: Flags | Integers | slice) -> "Steps":
        return Steps(**{name: array[rows] for name, array in self.arrays().items()})

    @staticmethod
    def concatenate(batches: Sequence["Steps"]) -> "Steps":
        if len(batches) == 1:
            return batches[0]
        return Steps(**{name: np.concatenate([vars(each)[name] for each in batches]) for name in batches[0].arrays()})

    def arrays(self) -> Columns:
        return {name: array for name, array in vars(self).items() if array is not None}


class Spool:
    """Batches in order: the first in memory, and the rest in a temporary folder. It counts their steps."""

    def __init__(self, states: int) -> None:
        self.steps, (self.visits, self.choices) = 0, np.zeros((2, states), dtype=np.int64)
        self._batches: list[Steps | _Stored] = []
        self._bytes = 0
        self._folder: Path | None = None

    def append(self, steps: Steps) -> None:
        self.steps += len(steps)
        if steps.state is not None:
            self.visits += np.bincount(steps.state, minlength=len(self.visits))
            self.choices += np.bincount(steps.state, steps.available, len(self.visits)).astype(np.int64)
        self._bytes += sum(array.nbytes for array in steps.arrays().values())
        if self._bytes <= _BYTES_IN_MEMORY:
            self._batches.append(steps)
            return
        self._folder = self._folder or scratch_folder(self)
        self._batches.append(_Stored(self._folder / str(len(self._batches)), steps))

    def counts(self) -> "Spool":
        """One with the same counts, and no batches."""
        spool = Spool(0)
        spool.steps, spool.visits, spool.choices = self.steps, self.visits, self.choices
        return spool

    def __iter__(self) -> Iterator[Steps]:
        for batch in self._batches:
            yield batch if isinstance(batch, Steps) else batch.load()


class _Stored:
    """A batch's bytes in a file. It is mapped only while in use, so a pass copies nothing and keeps little resident."""

    def __init__(self, file: Path, steps: Steps) -> None:
        self._file, self._layout = file, {}
        with file.open("wb") as opened:
            for name, array in steps.arrays().items():
                self._layout[name] = array.shape, array.dtype, opened.seek(-opened.tell() % 64, os.SEEK_CUR)
                opened.write(np.ascontiguousarray(array).data)

    def load(self) -> Steps:
        mapped = np.memmap(self._file, mode="r")
        arrays: dict[str, Any] = {
            name: np.ndarray(shape, kind, mapped, start) for name, (shape, kind, start) in self._layout.items()
        }
        return Steps(**arrays)
