"""Where a log's batches are kept, here or on a cluster's workers, and how a pass reaches them."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tdlab.arrays import Integers, summed
from tdlab.errors import InputError
from tdlab.logs.steps import Steps
from tdlab.parallel import Parcel, Pending, Workers, in_order, mapped
from tdlab.scratch import scratch_folder
from tdlab.tables import limits
from tdlab.tables.database import Columns

if TYPE_CHECKING:
    from distributed import Client
_Sums = TypeVar("_Sums")
_BYTES_IN_MEMORY = 128 << 20


def partitions(batches: Iterable[Steps]) -> Iterator[Steps]:
    """The batches, joined so that only a very long episode is divided."""
    held: list[Steps] = []
    for steps in batches:
        if held and (steps.first[0] or sum(map(len, held)) >= limits.LONGEST_WHOLE_EPISODE):
            yield Steps.concatenate(held)
            held = []
        held.append(steps)
    if held:
        yield Steps.concatenate(held)


class Spool:
    """Batches in order: the first in memory, and the rest in a temporary folder. It counts their steps."""

    def __init__(self, states: int) -> None:
        self.steps = 0
        self.visits: Integers = np.zeros(states, np.int64)
        self.choices: Integers = np.zeros(states, np.int64)
        self._batches: list[Steps | _Stored] = []
        self._bytes = 0
        self._folder: Path | None = None

    def __iter__(self) -> Iterator[Steps]:
        for batch in self._batches:
            yield batch if isinstance(batch, Steps) else batch.load()

    def append(self, steps: Steps) -> None:
        self._count(_counts(len(self.visits), steps))
        self._bytes += sum(array.nbytes for array in steps.arrays().values())
        if self._bytes <= _BYTES_IN_MEMORY:
            self._batches.append(steps)
            return
        self._folder = self._folder or scratch_folder(self)
        self._batches.append(_Stored(self._folder / str(len(self._batches)), steps))

    def sums(self, function: Callable[[Steps], _Sums], executor: "Workers | None") -> Iterator[_Sums]:
        """In order, what adds up to the sum of `function` over the partitions."""
        return mapped(function, partitions(self), executor)

    def changed(self, change: Callable[[Steps], Steps]) -> "Spool":
        """A copy with each batch changed, or left out if nothing remains of it."""
        spool = Spool(len(self.visits))
        for steps in filter(len, map(change, self)):
            spool.append(steps)
        return spool

    def counts(self) -> "Spool":
        """One with the same counts, and no batches."""
        spool = Spool(0)
        spool.steps, spool.visits, spool.choices = self.steps, self.visits, self.choices
        return spool

    def _count(self, more: tuple[int, Integers, Integers]) -> None:
        self.steps, self.visits, self.choices = summed([(self.steps, self.visits, self.choices), more])


class Remote(Spool):
    """Each shard is a Dask future, so those of a lost worker are made again."""

    def __init__(self, client: "Client", shards: list[Pending[list[Columns]]], states: int) -> None:
        super().__init__(states)
        self._client, self._shards = client, shards
        for counts in self.sums(functools.partial(_counts, states), client):
            self._count(counts)

    def __iter__(self) -> Iterator[Steps]:
        self._require_client()
        return (Steps(**arrays) for shard in self._shards for arrays in shard.result())

    def sums(self, function: Callable[[Steps], _Sums], executor: "Workers | None") -> Iterator[_Sums]:
        for sums in in_order(self._submit(_summed, function), len(self._shards)):
            yield from sums

    def changed(self, change: Callable[[Steps], Steps]) -> Spool:
        return Remote(self._client, list(self._submit(_changed, change)), len(self.visits))

    def _submit(self, task: Callable[..., _Sums], function: Callable[[Steps], object]) -> Iterator[Pending[_Sums]]:
        self._require_client()
        parcel = Parcel(functools.partial(task, function))
        return (self._client.submit(parcel, shard, pure=False) for shard in self._shards)

    def _require_client(self) -> None:
        if self._client.status in ("closing", "closed"):
            raise InputError("The log was kept by a Dask client that has been closed. Read it again.")


def _summed(function: Callable[[Steps], _Sums], shard: list[Columns]) -> list[_Sums]:
    sums = map(function, partitions(Steps(**arrays) for arrays in shard))
    return [summed(sums)] if shard else []


def _changed(change: Callable[[Steps], Steps], shard: list[Columns]) -> list[Columns]:
    return [steps.arrays() for arrays in shard if len(steps := change(Steps(**arrays)))]


def _counts(states: int, steps: Steps) -> tuple[int, Integers, Integers]:
    if steps.state is None:
        return len(steps), np.zeros(states, int), np.zeros(states, int)
    visits = np.bincount(steps.state, minlength=states)
    chosen = visits if steps.available is None else np.bincount(steps.state[steps.available], minlength=states)
    return len(steps), visits, chosen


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
