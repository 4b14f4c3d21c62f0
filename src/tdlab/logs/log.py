"""A log of experience, one row a step."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from tdlab.arrays import Floats, Integers, summed
from tdlab.errors import InputError
from tdlab.logs.events import Events
from tdlab.logs.ordering import rival_order
from tdlab.logs.recipe import Recipe, event_roles
from tdlab.logs.roles import CHOICES, find_roles
from tdlab.logs.shards import read_shards
from tdlab.logs.spools import Spool, partitions
from tdlab.logs.steps import Steps
from tdlab.logs.timing import Timing
from tdlab.parallel import Workers, require_executor
from tdlab.tables.cells import split_label
from tdlab.tables.table import Names, Table, read_table

_Sums = TypeVar("_Sums")


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """A log that has been read and checked.

    Attributes:
        name: What messages call the log.
        reading: One line on which columns were read as what, and which went unused.
        rows: The number of rows read.
        episodes: The number of episodes with a usable step.
        dropped: The other rows' numbers, by reason.
        state_columns: The columns that make up a state's label, if any.
        feature_columns: The other columns that describe a state, if any.
        levels: For each of those that holds text, its texts.
        dates: Those that hold dates, which are read as days since 1970.
        timing: The column of times and their usual step, if it has one.
        uneven: Whether an episode's rows are unevenly spaced in time.
        counter: The column of times, its first value and its step, if in every episode it counts the steps from that.
        unchained: If the rows are transitions in no order, the error for whoever needs to know where episodes start.
        censoring: By a step's index, the share of the terminal steps to leave out, as others are for want of a
            successor. It stops at the last that isn't 0.
        action_column: The column of actions, if any. If it holds continuous ones, `actions` is empty.
        states: Every state's label: numbers by value, and then text.
        actions: Every action's label, likewise.
        rival_order: Another order of those that is as natural, if any.
        has_propensities: Whether the logging policy's probabilities were logged.
        clusters: The number of clusters with a usable step, or 0 if none were named.
        policy_columns: For each pattern, its actions and their places in `Steps.policies`.
        encoding: That of the log's text, which its policy files share.
        available_column: The column that flags the rows with a choice, if any.
        table: What it was read from, for the columns that it doesn't hold.
        recipe: If its rows were events, how they became periods.
        executor: What runs the passes, if not this machine's threads.
    """

    name: str
    reading: str
    rows: int
    episodes: int
    dropped: dict[str, Integers]
    state_columns: tuple[str, ...]
    feature_columns: tuple[str, ...]
    levels: dict[str, tuple[str, ...]]
    dates: tuple[str, ...]
    timing: Timing | None
    uneven: bool
    counter: tuple[str, float, float] | None
    unchained: InputError | None
    censoring: Floats
    action_column: str | None
    states: tuple[str, ...]
    actions: tuple[str, ...]
    rival_order: tuple[str, ...]
    has_propensities: bool
    clusters: int
    policy_columns: dict[str, dict[str, int]]
    encoding: str
    available_column: str | None
    table: Table
    recipe: Recipe | None = None
    executor: "Workers | None" = None
    _spool: Spool = field(kw_only=True)

    def __repr__(self) -> str:
        return f"Log({self.name!r}, {self.transitions:,} transitions in {self.episodes:,} episodes)"

    def __getstate__(self) -> dict[str, object]:
        """A worker gets what describes the log, and none of its rows."""
        return vars(self) | {"table": None, "executor": None, "dropped": {}, "_spool": self._spool.counts()}

    @property
    def transitions(self) -> int:
        """The number of rows that are usable steps; or of periods, if the rows are events."""
        return self._spool.steps

    @property
    def visits(self) -> Integers:
        """The number of steps taken from each state."""
        return self._spool.visits

    @property
    def choices(self) -> Integers:
        """The number of those in which there was a choice."""
        return self._spool.choices

    def labels_of(self, column: str) -> set[str]:
        """Those that a column of the state or of actions holds; none if it holds numbers."""
        if column not in self.state_columns:
            return set(self.actions if column == self.action_column else self.levels.get(column, ()))
        at = self.state_columns.index(column)
        return {split_label(label, len(self.state_columns))[at] for label in self.states}

    def batches(self) -> Iterator[Steps]:
        """The steps in order. A batch ends with an episode, unless that episode alone is too long for one."""
        return iter(self._spool)

    def reduce(self, function: Callable[[Steps], _Sums]) -> _Sums:
        """One pass: the sum of `function` over the partitions. Tuples and dicts are added entry by entry."""
        return summed(self._spool.sums(function, self.executor))

    def partitions(self) -> Iterator[Steps]:
        """The batches, joined so that only a very long episode is divided."""
        return partitions(self._spool)

    def has_steps_of(self, other: "Log") -> bool:
        """Whether the two differ in nothing but their executor."""
        return self._spool is other._spool


def read_log(
    source: object,
    *,
    episode: Names | None = None,
    time: str | None = None,
    state: Names | None = None,
    features: Names | None = None,
    action: str | None = None,
    reward: str | float | None = None,
    propensity: str | None = None,
    terminated: str | None = None,
    truncated: str | None = None,
    next_state: Names | None = None,
    cluster: Names | None = None,
    available: str | None = None,
    policy_columns: Names = (),
    one_step: bool = False,
    ends: str | None = None,
    gaps: str | None = None,
    ties: str | None = None,
    resets: str | None = None,
    period: object = None,
    until: object = None,
    executor: "Workers | None" = None,
    **table_options: Any,
) -> Log:
    """Read a log whose rows may come in any order.

    Each keyword from `episode` to `next_state` names a column. Left out, it is the column of the keyword's
    own name (`t` for time), if there is one.

    Args:
        source: A file or a data frame, as for `read_table`, which also takes `table_options`.
        episode: Tells episodes apart. Without it, or if it is "", a flag ends one and the next row starts another.
        time: Numbers or dates that order an episode's rows. Without it, or if it is "", the table orders them.
        state: One or several columns that label the state, or "" for none.
        features: Columns that describe the state, with numbers, dates, text, flags and blanks in any mix: a list, or
            comma-separated names and globs.
        action: The action's label.
        reward: A column, or a number that every row earns.
        propensity: The logging policy's probability of the action.
        terminated: Flags a step after which nothing follows.
        truncated: Flags a step after which the record stops.
        next_state: The state reached. Without it, the episode's next row gives it.
        cluster: Groups episodes that are not independent, such as one customer's visits.
        available: Flags the rows in which there was a choice. In the others, any policy does as the log did.
        policy_columns: Patterns such as "p_*", each matching one policy's probabilities, with * for the action.
        one_step: Whether each row is a whole episode. It is, anyway, in a log with no state, episode or flag.
        ends: How episodes that stop without a flag ended: "terminated" or "truncated". It must be given if
            there is no column of flags; otherwise such episodes were cut off.
        gaps: Where evenly spaced times skip a step, "cut" the episode there or "join" the two rows.
        ties: "keep" takes an episode's rows with one time in the table's order.
        resets: "drop" or "keep" the rows that a vector environment spends on its resets.
        period: A span such as "1w", or a number. Rows are then events, and a step is a period with its rewards added
            up. Its state is the episode's history, with the `state` and `features` as they were last seen.
        until: The date or number with which the last period ends; by default the table's last. Later events are
            left out.
        executor: A Dask client or a `concurrent.futures.Executor`, to make the passes over the log. Dask's workers
            also read and keep it, if it is Parquet and has a column of episodes.
    """
    given = dict(locals())
    for name, allowed in CHOICES.items():
        if given[name] not in (None, *allowed):
            raise InputError(f"{name} is {given[name]!r}, but it must be {' or '.join(map(repr, allowed))}.")
    if until is not None and period is None:
        raise InputError("--until is for a table of events. Give --period too, such as 1w.")
    require_executor(executor)
    table = read_table(source, **table_options)
    if period is not None:
        return _of_events(table, given)
    roles = find_roles(table, given)
    spool, tally, coding, timing = read_shards(table, roles, given)
    if not tally.rows:
        raise InputError(f"{table.name} has no rows, so the log is empty. Give a log with one row a step.")
    tally.refuse_gaps(timing)
    if not spool.steps:
        raise InputError(
            f"{table.name} has no usable step: no row is terminal or has a successor. Check --episode, add a "
            "next_state column, or give --ends terminated if the episodes finished."
        )
    kinds = zip(roles["features"], table.cells.kinds(roles["features"]), strict=True)
    return Log(
        name=table.name,
        reading=roles.described(table),
        rows=tally.rows,
        episodes=tally.episodes,
        dropped={reason: np.sort(np.concatenate(rows)) for reason, rows in tally.dropped.items()},
        state_columns=tuple(table.columns[at] for at in roles["state"]),
        feature_columns=tuple(table.columns[at] for at in roles["features"]),
        levels={table.columns[roles["features"][k]]: levels for k, levels in coding.items() if isinstance(k, int)},
        dates=tuple(table.columns[at] for at, kind in kinds if kind == "date"),
        timing=timing,
        uneven=tally.single_steps < tally.spans,
        counter=tally.counter(timing),
        unchained=tally.unchained(roles),
        censoring=tally.censoring(),
        action_column=next((table.columns[at] for at in roles["action"] + roles.continuous), None),
        states=coding["states"],
        actions=coding["actions"],
        rival_order=rival_order(table, roles, coding["actions"]),
        has_propensities="propensity" in roles,
        clusters=len(coding["clusters"]),
        policy_columns=roles.policies,
        encoding=table_options.get("encoding", "utf-8"),
        available_column=next((table.columns[at] for at in roles["available"]), None),
        table=table,
        executor=executor,
        _spool=spool,
    )


def _of_events(table: Table, given: dict[str, Any]) -> Log:
    roles = event_roles(table, given)
    events = Events(table, roles, given["period"], given["until"])
    if events.steps == events.episodes:
        raise InputError(
            f"No episode of {table.name} has a second period, so nothing shows what follows an event. Give a shorter "
            "--period or a later --until."
        )
    recipe, kept = events.recipe, events.rows - len(events.late)
    periods = f"{recipe.period} until {recipe.until}, {kept:,} events in {events.steps:,} periods{events.note}"
    return Log(
        name=table.name,
        reading=roles.described(table, periods),
        rows=events.rows,
        episodes=events.episodes,
        dropped={f"it comes after {recipe.until}": events.late} if len(events.late) else {},
        state_columns=(),
        feature_columns=events.names,
        levels=events.levels,
        dates=events.dates,
        timing=events.timing,
        uneven=False,
        counter=None,
        unchained=None,
        censoring=np.zeros(0),
        action_column=None,
        states=(),
        actions=(),
        rival_order=(),
        has_propensities=False,
        clusters=events.clusters,
        policy_columns={},
        encoding=given["table_options"].get("encoding", "utf-8"),
        available_column=None,
        table=table,
        recipe=recipe,
        executor=given["executor"],
        _spool=events,
    )


def as_log(source: object, keywords: dict[str, Any], elapsed: bool = False) -> Log:
    """`source`, read if it is no `Log` yet. Where the `elapsed` time counts, a jump in it is no fault."""
    if unknown := sorted(keywords.keys() - ({"executor"} if isinstance(source, Log) else KEYWORDS)):
        raise InputError(f"{unknown[0]}= means nothing here. Check its spelling, or give it to read_log.")
    if isinstance(source, Log):
        require_executor(executor := keywords.get("executor"))
        return source if executor is None else replace(source, executor=executor)
    keywords = {"gaps": "join" if elapsed and keywords.get("period") is None else None} | keywords
    return read_log(source, **keywords)


KEYWORDS = {*(read_log.__kwdefaults__ or ()), *(read_table.__kwdefaults__ or ())}
