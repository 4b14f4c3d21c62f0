"""Read a log in shards, each a range of its episodes: one on this machine, or several on a cluster's workers."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tdlab.arrays import Integers
from tdlab.errors import InputError
from tdlab.logs.linking import Linker, check_resets, window_rows
from tdlab.logs.ordering import ROWS_TO_FIND_STEP, Coding, OrderedRows, joint_coding
from tdlab.logs.roles import Roles, find_roles
from tdlab.logs.spools import Remote, Spool
from tdlab.logs.steps import Steps
from tdlab.logs.tally import Tally
from tdlab.logs.timing import Timing
from tdlab.parallel import in_order, is_dask, threads_of
from tdlab.tables.database import Columns
from tdlab.tables.table import Table, read_table

_WINDOWS_IN_SHARD = 40
_KEYS_SAMPLED = 20_000


class Whole(NamedTuple):
    """All shards together."""

    spool: Spool
    tally: Tally
    coding: Coding
    timing: Timing | None


def read_shards(table: Table, roles: Roles, given: dict[str, Any]) -> Whole:
    """`given` holds `read_log`'s arguments."""
    # To drop a reset takes every ending in the log.
    if is_dask(given["executor"]) and table.files and "episode" in roles and roles.resets != "drop":
        return _on_workers(table, roles, given)
    with OrderedRows(table, roles) as rows:
        check_resets(rows)
        linker, spool = Linker(rows), Spool(len(rows.coding["states"]))
        for steps in linker.batches():
            spool.append(steps)
    coding = rows.coding | {"clusters": linker.clusters()}
    if coding != rows.coding:
        spool = spool.changed(_Recoding(rows.coding, coding, 0))
    return Whole(spool, linker.tally, coding, rows.timing)


def _on_workers(table: Table, roles: Roles, given: dict[str, Any]) -> Whole:
    client, keywords = given["executor"], given | {"executor": None, "source": None}
    cuts, early = _cuts(table, roles, threads_of(client))
    with OrderedRows(table, roles, _between(table, roles, None, early)) as rows:
        timing = rows.timing
    job = _Job(Path(given["source"]).expanduser().absolute(), table.name, _sizes(table), keywords, timing)
    shards = [client.submit(partial(_read, job, *ends), pure=False) for ends in itertools.pairwise([None, *cuts, None])]
    with OrderedRows(table, roles, f"LIMIT {window_rows(roles) + 1}") as rows:
        check_resets(rows)
    summaries = list(in_order((client.submit(itemgetter(0), shard) for shard in shards), len(shards)))
    tallies, codings, clusters = zip(*summaries, strict=True)
    used = [own | {"clusters": some} for own, some in zip(codings, clusters, strict=True)]
    coding = joint_coding(table, roles, used)
    firsts = itertools.accumulate((tally.episodes for tally in tallies), initial=0)
    recoded = [
        client.submit(partial(_recoded, _Recoding(own, coding, first)), shard, pure=False)
        for shard, own, first in zip(shards, codings, firsts, strict=False)
    ]
    return Whole(Remote(client, recoded, len(coding["states"])), sum(tallies[1:], tallies[0]), coding, timing)


def _cuts(table: Table, roles: Roles, threads: int) -> tuple[list[object], object]:
    """Keys that divide the rows evenly; and any key that is sure to come after those rows which show the time step."""
    run, query = table.database.run, table.source.query
    [(rows,)] = run(f"SELECT count(*) FROM ({query})")
    stride, threads = rows // _KEYS_SAMPLED + 1, max(threads, 1)
    sample = f"FROM ({query}) WHERE hash(row) % {stride} = 0"
    keys = run(f"SELECT {_key(table, roles)} AS key FROM ({sample}) WHERE key IS NOT NULL ORDER BY key")
    count = threads * (rows // (threads * _WINDOWS_IN_SHARD * window_rows(roles)) + 1)
    cuts = dict.fromkeys(keys[len(keys) * k // count][0] for k in range(1, count) if keys)
    late = keys[2 * ROWS_TO_FIND_STEP // stride + 50 :]
    return list(cuts), next((key for (key,) in late if key != late[0][0]), None)


def _key(table: Table, roles: Roles) -> str:
    """One value that sorts as episodes do."""
    key = table.cells.key(roles["episode"])
    if table.cells.is_plain(roles["episode"]):
        return key
    return f"create_sort_key(try_cast({key} AS DOUBLE), 'ASC NULLS LAST', {key}, 'ASC NULLS LAST')"


def _between(table: Table, roles: Roles, low: object, high: object) -> str:
    """Blank keys go to the last shard, which refuses them."""
    key, bind = _key(table, roles), table.database.bind
    above = "true" if low is None else f"{key} >= {bind(low)}"
    return f"WHERE {above} OR {key} IS NULL" if high is None else f"WHERE {above} AND {key} < {bind(high)}"


def _sizes(table: Table) -> list[int]:
    return [file.stat().st_size for file in table.files]


@dataclass(frozen=True)
class _Job:
    path: Path
    name: str
    sizes: list[int]
    keywords: dict[str, Any]
    timing: Timing | None

    def open(self) -> Table:
        remedy = "Keep it unchanged where every worker sees it at that path, or read it first with read_log."
        try:
            table = read_table(self.path, **self.keywords["table_options"])
        except InputError:
            raise InputError(f"A worker can't read {self.path}. {remedy}") from None
        if _sizes(table) != self.sizes:
            raise InputError(f"A worker finds other data at {self.path}. {remedy}")
        table.name = table.database.name = self.name
        table.database.run("SET threads = 1")  # The worker's other threads have shards of their own.
        return table


def _read(job: _Job, low: object, high: object) -> tuple[tuple[Tally, Coding, tuple[str, ...]], list[Columns]]:
    """A shard's summary and its batches. They are plain arrays, which Dask can weigh, move and spill."""
    roles = find_roles(table := job.open(), job.keywords)
    with OrderedRows(table, roles, _between(table, roles, low, high)) as rows:
        rows.timing = job.timing
        linker = Linker(rows)
        batches = [steps.arrays() for steps in linker.batches()]
    return (linker.tally, rows.coding, linker.clusters()), batches


def _recoded(recoding: Callable[[Steps], Steps], shard: tuple[object, list[Columns]]) -> list[Columns]:
    return [recoding(Steps(**arrays)).arrays() for arrays in shard[1]]


class _Recoding:
    """From a shard's own codes and episode numbers to the whole log's."""

    def __init__(self, own: Coding, whole: Coding, first_episode: int) -> None:
        self._codes = {kind: _places(own[kind], whole[kind]) for kind in own if own[kind] != whole[kind]}
        self._first_episode = first_episode

    def __call__(self, steps: Steps) -> Steps:
        arrays: dict[str, Any] = steps.arrays() | {"episode": steps.episode + self._first_episode}
        for name in ("state", "next_state", "action", "cluster"):
            if name in arrays and (kind := f"{name.removeprefix('next_')}s") in self._codes:
                arrays[name] = self._codes[kind][arrays[name]]
        texts = [k for k in self._codes if isinstance(k, int)]
        for name in ("features", "next_features") if texts else ():
            arrays[name] = values = arrays[name].copy()
            for k in texts:
                filled = ~np.isnan(values[:, k])
                values[filled, k] = self._codes[k][values[filled, k].astype(int)]
        return Steps(**arrays)


def _places(labels: Sequence[str], among: Sequence[str]) -> Integers:
    """With -1 at the end, so that a blank stays one."""
    places = {label: at for at, label in enumerate(among)}
    return np.array([*(places.get(label, -1) for label in labels), -1], np.int32)
