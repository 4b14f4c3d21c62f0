"""A table of events as episodes of equal periods. Only periods with events are kept; the rest are made on demand."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tdlab.arrays import Floats
from tdlab.errors import InputError
from tdlab.logs import history
from tdlab.logs.periods import Periods
from tdlab.logs.recipe import EVENT_ROLES, Recipe
from tdlab.logs.roles import Roles
from tdlab.logs.spools import Spool
from tdlab.logs.steps import Steps
from tdlab.logs.strays import end_before_strays
from tdlab.logs.timing import Timing
from tdlab.tables import limits
from tdlab.tables.cells import Kind, label_order
from tdlab.tables.database import Columns, Source
from tdlab.tables.table import Table

_LONGER = "Give a longer --period (1m is a minute, and 1mo a month), or check --until and the earliest time."


class Events(Spool):
    """The steps of a table of events. A step's state is its episode's history, and its columns as last seen.

    Args:
        recipe: With `levels` and `dates`, what an earlier table settled.

    Attributes:
        rows: The number read.
        late: The rows that come after the last period.
        note: If the table seems to stop before `until`, a clause that says so.
        names: Of the state's features.
        levels: The texts of those that hold any.
        dates: Those that hold dates.
    """

    def __init__(
        self,
        table: Table,
        roles: Roles,
        period: object,
        until: object,
        recipe: Recipe | None = None,
        levels: Mapping[str, tuple[str, ...]] | None = None,
        dates: Sequence[str] | None = None,
    ) -> None:
        super().__init__(0)
        self._table, self._roles, database = table, roles, table.database
        self._held = list(dict.fromkeys(roles["state"] + roles["features"]))
        held, [at] = [table.columns[each] for each in self._held], roles["time"]
        time, where = table.cells.time(at), f"{table.name}, column {table.columns[at]!r}"
        if time.ambiguous:
            raise InputError(f"{where}: the dates could be day first or month first. Say which with --time-format.")
        found = zip(self._held, table.cells.kinds(self._held), strict=True)
        worded = roles["state"] + [at for at, kind in found if kind == "text"]
        kinds = table.kinds_as_learnt(self._held, worded if levels is None else [*map(table.position, levels)], dates)
        self.dates = tuple(name for name, kind in zip(held, kinds, strict=True) if kind == "date")
        moment = f"({time.sql}) // {time.per_second // 10**6}" if time.per_second else f"({time.sql})::DOUBLE"
        staged, self.rows = table.stage(self._expressions(kinds) | {"time": moment})
        if not self.rows:
            raise InputError(f"{table.name} has no rows. Give a table with one row an event.")
        [(latest,)] = database.run(f"SELECT max(time) FROM {staged}")
        self.periods = Periods.of(period, until, latest, bool(time.per_second), where)
        self.timing = Timing(table.columns[at], time, self.periods.length)
        late = f"time > {database.bind(self.periods.last)}"
        self.late = database.arrays(f"SELECT row FROM {staged} WHERE {late} ORDER BY row")["row"]
        if len(self.late) == self.rows:
            raise InputError(f"{where}: every event comes after {self.periods.until}. Give a later --until.")
        database.run(f"DELETE FROM {staged} WHERE {late}")
        self._check(staged, kinds)
        length = self.periods.length * (10**6 if self.periods.dated else 1)
        if until is None and (end := end_before_strays(database, staged, length)) is not None:
            sooner = Periods.of(period, None, end, self.periods.dated, where)
            [(count, row)] = database.run(f"SELECT count(*), min(row) FROM {staged} WHERE time > ?", sooner.last)
            if count:
                raise InputError(
                    f"{where}: the events all but stop after {sooner.until}, with only {count:,} from then to "
                    f"{self.periods.until} (see row {row}), so every episode would seem to have gone quiet. Give "
                    f"--until {sooner.until}; or if no events are missing, --until {self.periods.until}."
                )
        texts = {k: name for k, name in enumerate(held) if kinds[k] == "text"}
        self.levels = dict(levels or {name: self._texts(staged, k, name) for k, name in texts.items()})
        self._gather(staged, {k: self.levels[name] for k, name in texts.items()})
        self.recipe = recipe or self._recipe(period)
        own = history.history(np.zeros(1, int), np.ones(1), np.ones(1), self.recipe.half_lives, self.recipe.prior)
        self.names = (*held, *(f"history: {name}" for name in own))

    def __iter__(self) -> Iterator[Steps]:
        for periods, states in self._batches_of_periods():
            now = np.flatnonzero(periods.pop("real"))
            arrays = {name: each[now] for name, each in periods.items()}
            arrays["elapsed"] = np.full(len(now), self.periods.length)
            yield Steps(features=states[now], next_features=states[now + ~arrays["terminated"]], **arrays)

    def final_states(self) -> Iterator[tuple[Floats, NDArray[np.object_]]]:
        """Batches of the episodes' features after their last period, and whether they have terminated."""
        for periods, states in self._batches_of_periods():
            after = np.flatnonzero(~periods["real"])
            yield states[after], periods["terminated"][after - 1]

    def ids(self) -> Source:
        """The cells that name each episode, in order."""
        source, own = self._table.source, self._roles["episode"]
        cells = ", ".join(f"c{at} AS c{k}" for k, at in enumerate(own))
        firsts = f"SELECT episode, min(row) AS row FROM {self._cells} GROUP BY episode"
        query = f"SELECT episode + 1 AS row, {cells} FROM ({source.query}) JOIN ({firsts}) USING (row) ORDER BY episode"
        names, types = ([each[at] for at in own] for each in (source.titles, source.types))
        return Source(query, names, types, untyped=source.untyped)

    def _recipe(self, period: object) -> Recipe:
        roles, spelled = self._roles, f"{self.periods.length!r}".removesuffix(".0") + "s" * self.periods.dated
        # An empty list keeps another table's column of the default name from filling the role.
        columns: dict[str, Any] = {role: [self._table.columns[at] for at in roles[role]] for role in EVENT_ROLES}
        columns["reward"] = next(iter(columns["reward"]), roles.constant_reward)
        return Recipe(
            columns | {"features": columns["features"] or None},
            period if isinstance(period, str) else spelled,
            self.periods.until,
            history.half_lives(int(self._lengths.max())),
            history.prior_periods(self._active - self.episodes, self.steps - self.episodes),
        )

    def _expressions(self, kinds: Sequence[Kind]) -> dict[str, str]:
        cells, roles = self._table.cells, self._roles
        constant = f"{roles.constant_reward!r}::DOUBLE"
        return {
            "episode": cells.key(roles["episode"]),
            "cluster": cells.key(roles["cluster"]) if "cluster" in roles else "0",
            "reward": cells.number(roles["reward"][0]) if "reward" in roles else constant,
            "terminated": cells.flag(roles["terminated"][0]) if "terminated" in roles else "false",
            **{f"held{k}": cells.feature(at, kinds[k]) for k, at in enumerate(self._held)},
        }

    def _check(self, staged: str, kinds: Sequence[Kind]) -> None:
        roles, whole = self._roles, "OVER (PARTITION BY episode)"
        faults = [
            (roles["episode"], "episode IS NULL", "it is blank. Fill it in, or remove the row."),
            (
                roles["reward"],
                "NOT coalesce(abs(reward) < 1e150, false)",
                "the value is missing, or too large to square. Fill in the true value, or 0.",
            ),
            (
                roles["cluster"],
                f"cluster IS NULL OR cluster != min(cluster) {whole}",
                "it is blank, or changes within an episode. Name a column that groups whole episodes.",
            ),
            (
                roles["terminated"],
                f"time > min(time) FILTER (terminated) {whole}",
                "an earlier event ended this episode. Give each episode its own id, or correct the flag.",
            ),
            *(
                ([at], f"isinf(held{k})", "the value is infinite. Fill in the true value, or leave it blank.")
                for k, at in enumerate(self._held)
                if kinds[k] != "text"
            ),
        ]
        for columns, faulty, problem in (fault for fault in faults if fault[0]):
            query = f"SELECT min(row) FROM (SELECT row, {faulty} AS faulty FROM {staged}) WHERE faulty"
            if row := self._table.database.run(query)[0][0]:
                raise self._table.error(row, columns[0], problem)

    def _texts(self, staged: str, k: int, name: str) -> tuple[str, ...]:
        query = f"SELECT DISTINCT held{k} AS text FROM {staged} WHERE text IS NOT NULL ORDER BY text"
        found = tuple(self._table.database.arrays(f"{query} LIMIT {limits.MOST['levels'] + 1}")["text"])
        limits.require_within(f"{self._table.name}, column {name!r},", "levels", len(found), "Leave it out.")
        return found

    def _gather(self, staged: str, levels: Mapping[int, Sequence[str]]) -> None:
        """Make a row for each period that has events, in order."""
        database, name, self._cells = self._table.database, self._table.name, f"{staged}_periods"
        ago, joins, held = self.periods.ago("time"), "", ""
        [(longest, quiet)] = database.run(f"SELECT max({ago}) + 1, min({ago}) FROM {staged}")
        limits.require_within(name, "periods in an episode", longest, _LONGER)
        self.note = f", with no event at all in the last {quiet:,.0f} period{'s' * (quiet > 1)}" if quiet else ""
        for k in range(len(self._held)):
            value = f"nullif(held{k}, 'nan'::DOUBLE)"
            if k in levels:
                texts = f"{database.bind(list(levels[k]))}::VARCHAR[]"
                codes = f"SELECT unnest({texts}) AS text{k}, unnest(range({len(levels[k])})) AS code{k}"
                joins += f" LEFT JOIN ({codes}) ON held{k} = text{k}"
                value = f"if(held{k} IS NULL, NULL, coalesce(code{k}, -1))::DOUBLE"
            held += f", arg_max({value}, (time, row)) AS held{k}"
        database.run(
            f"""CREATE TABLE {self._cells} AS SELECT * REPLACE (
                dense_rank() OVER (ORDER BY {label_order("episode")}) - 1 AS episode,
                {"dense_rank() OVER (ORDER BY cluster) - 1" if "cluster" in self._roles else "0"} AS cluster)
            FROM (SELECT episode, {ago}::INTEGER AS ago, min(row) AS row, min(cluster) AS cluster, count(*) AS events,
                fsum(reward) AS reward, bool_or(terminated) AS terminated {held} FROM {staged} {joins} GROUP BY 1, 2)
            ORDER BY 1, 2 DESC; DROP TABLE {staged}"""
        )
        episodes = database.arrays(
            f"""SELECT max(ago) + 1 - coalesce(min(ago) FILTER (terminated), 0) AS length, min(rowid) AS start,
                max(cluster) AS cluster FROM {self._cells} GROUP BY episode ORDER BY episode"""
        )
        self._lengths, self._starts = episodes["length"].astype(np.int64), np.append(episodes["start"], self.rows)
        self.steps, self.episodes = int(self._lengths.sum()), len(self._lengths)
        self.clusters = int(episodes["cluster"].max()) + 1 if "cluster" in self._roles else 0
        [(self._active, self._earned)] = database.run(f"SELECT count(*), fsum(abs(reward)) FROM {self._cells}")
        limits.require_within(name, "periods in all", self.steps, "Give a longer --period, or fewer episodes.")

    def _batches_of_periods(self) -> Iterator[tuple[Columns, Floats]]:
        """Of whole episodes, each with one more period that isn't real, for its last successor."""
        batch = np.cumsum(self._lengths + 1) // limits.batch_rows(2 * len(self.names) + 10)
        for low, high in itertools.pairwise([*np.unique(batch, return_index=True)[1], self.episodes]):
            cells = self._table.fetch(self._cells, self._starts[low], self._starts[high])
            sizes = self._lengths[low:high] + 1
            firsts, own = np.cumsum(sizes) - sizes, cells["episode"] - low
            at = firsts[own] + cells["ago"][self._starts[low:high] - self._starts[low]][own] - cells["ago"]
            episode = np.repeat(np.arange(low, high), sizes)
            age = np.arange(len(episode)) - firsts[episode - low]
            left = sizes[episode - low] - 1 - age
            counts, rewards, ended = dense = np.zeros((3, len(age)))
            dense[:, at] = cells["events"], cells["reward"], cells["terminated"]
            latest = np.cumsum(counts > 0) - 1
            held = []
            for values in (cells[f"held{k}"] for k in range(len(self._held))):
                seen = ~np.isnan(values) | (age[at] == 0)
                filled = values[np.maximum.accumulate(seen * np.arange(len(seen)))]
                held.append(np.where(age > 0, np.roll(filled[latest], 1), np.nan))
            periods = {
                "row": cells["row"][latest],
                "episode": episode,
                "first": age == 0,
                "index": age.astype(np.int32),
            }
            periods |= {"reward": rewards, "terminated": ended > 0, "truncated": (left == 1) & (ended == 0)}
            periods |= {"real": left > 0} | ({"cluster": cells["cluster"][latest]} if self.clusters else {})
            periods["interest"] = history.interest(age, rewards, self._earned / self.steps, self.recipe.prior)
            past = history.history(age, counts, rewards, self.recipe.half_lives, self.recipe.prior)
            yield periods, np.ascontiguousarray(np.array([*held, *past.values()]).T)
