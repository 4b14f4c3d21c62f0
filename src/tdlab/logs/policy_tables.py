"""Policies given as a table of states: wide, long or deterministic."""

import unicodedata
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from tdlab.arrays import Flags, Floats, Integers
from tdlab.errors import InputError
from tdlab.logs.log import Log
from tdlab.logs.policy import Policy, line_up_actions, rounding_allowance
from tdlab.tables import limits
from tdlab.tables.table import Table, listing, stacked


def table_policy(table: Table, log: Log) -> Policy:
    entries = _Entries(table, log)
    actions, action_codes = line_up_actions(table.name, entries.actions, log)
    _refuse_lookalikes(table.name, log, actions, {actions[code] for code in action_codes})
    own = sparse.csr_array(
        (entries.probability, (entries.state, action_codes[entries.action])),
        shape=(len(entries.states) + 1, len(actions)),
    )
    # The extra row of zeros serves the states that the policy leaves out.
    places = {state: at for at, state in enumerate(entries.states)}
    rows = np.array([places.get(state, len(places)) if entries.by_state else 0 for state in log.states or [""]])
    if log.states and (absent := np.flatnonzero((rows == len(places)) & (log.choices > 0))).size:
        raise InputError(
            f"{table.name} lacks {len(absent):,} of the states in which {log.name} acts: "
            f"{listing([log.states[at] for at in absent], 5)}. Add them, spelled as in the log."
        )
    return Policy(table.name, actions, own[rows], log=log)


def _refuse_lookalikes(policy: str, log: Log, actions: tuple[str, ...], named: set[str]) -> None:
    """A stray 'Call' among 'call's would pass for an action that the policy never takes, or the log never shows."""
    shared, spellings = named.intersection(log.actions), dict[str, str]()
    for action in actions:
        first = spellings.setdefault(unicodedata.normalize("NFKC", action).casefold().rstrip("."), action)
        if first != action and not shared >= {first, action}:
            raise InputError(
                f"{log.name} and {policy} have the actions {first!r} and {action!r} between them. Spell them alike; "
                "or if they are two actions, log both and give each a probability."
            )


class _Entries:
    """A policy table of any shape as checked (row, state, action, probability) entries."""

    def __init__(self, table: Table, log: Log) -> None:
        self._table = table
        self._state_columns = _state_columns(table, log)
        self.by_state = bool(self._state_columns)
        others = [at for at, name in enumerate(table.source.names) if name and at not in self._state_columns]
        named = next((name for name in (log.action_column, "action") if name and name in table), None)
        others = _without_notes(table, others, {"probability", *log.actions})
        state = table.cells.label(self._state_columns) or "''"
        if named:
            self._read_long(state, table.position(named), others)
        else:
            self._read_wide(state, others)
        self._normalise()

    def _read(self, expressions: dict[str, str]) -> tuple[str, int]:
        staged, count = self._table.stage(expressions)
        if not count:
            raise InputError(f"{self._table.name} has no rows. Give a row for each state.")
        labels = self._table.database.arrays(f"SELECT row, state FROM {staged}")
        self.row = labels["row"]
        self.states, self.state = self._coded(labels["state"], next(iter(self._state_columns), None))
        return staged, count

    def _read_long(self, state: str, action: int, others: list[int]) -> None:
        table = self._table
        rest = [at for at in others if at != action]
        # A column of probabilities under another name must not pass for a deterministic policy's notes.
        weight = [table.position("probability")] if "probability" in table else rest
        if len(weight) > 1:
            raise InputError(
                f"{table.name} has no column 'probability'. Rename the one that is meant, or keep only the "
                "state and the action."
            )
        probability = table.cells.number(weight[0]) if weight else "1::DOUBLE"
        staged, count = self._read({"state": state, "action": table.cells.label([action]), "p": probability})
        columns = table.fetch(staged, 0, count)
        self.actions, self.action = self._coded(columns["action"], action)
        self.probability = columns["p"]
        if weight:
            self._refuse_repeats(self.state * len(self.actions) + self.action, "state and action")
            self._require_probabilities(self.probability[:, None], self.row, weight)
        else:
            self._refuse_repeats(self.state, "state")

    def _read_wide(self, state: str, columns: list[int]) -> None:
        table = self._table
        if not columns:
            raise InputError(f"{table.name} has no actions. Add a column 'action', or a column for each action.")
        self.actions = table.cells.labels([table.columns[table.position(table.columns[at])] for at in columns])
        staged, count = self._read({"state": state} | {f"p{k}": table.cells.number(at) for k, at in enumerate(columns)})
        self._refuse_repeats(self.state, "state")
        blocks, size = [], limits.batch_rows(len(columns))
        for start in range(0, count, size):
            rows = self.row[start : start + size]
            block = stacked(table.fetch(staged, start, start + size), "p", len(columns), len(rows))
            # A pivot table leaves blank the actions that a state never takes.
            block[np.isnan(block)] = 0
            self._require_probabilities(block, rows, columns)
            blocks.append(sparse.coo_array(block))
            self._refuse(block.sum(axis=1) == 0, None, "the probabilities sum to 0, not 1. Fill them in.", rows)
        entries = sparse.coo_array(sparse.vstack(blocks))
        self.row, self.state = self.row[entries.row], self.state[entries.row]
        self.action, self.probability = entries.col, entries.data

    def _coded(self, labels: NDArray[Any], column: int | None) -> tuple[list[str], Integers]:
        self._refuse(np.equal(labels, np.array(None)), column, "it is blank. Fill it in, or remove the row.")
        codes: dict[str, int] = {}
        coded = np.array([codes.setdefault(label, len(codes)) for label in labels])
        return list(codes), coded

    def _refuse_repeats(self, keys: Integers, what: str) -> None:
        repeated = np.ones(len(keys), dtype=bool)
        repeated[np.unique(keys, return_index=True)[1]] = False
        earlier = self.row[np.argmax(keys == keys[repeated.argmax()])]
        self._refuse(repeated, None, f"row {earlier} has the same {what}. Keep one of them.")

    def _require_probabilities(self, values: Floats, rows: Integers, columns: list[int]) -> None:
        if (faulty := ~((values >= 0) & (values <= 1 + 1e-6))).any():
            at, column = np.argwhere(faulty)[0]
            value = "a blank" if np.isnan(values[at, column]) else f"{values[at, column]:g}"
            problem = f"{value} is not a probability. Give a number from 0 to 1."
            raise self._table.error(rows[at], columns[column], problem)

    def _normalise(self) -> None:
        values = self.probability
        totals = np.bincount(self.state, values)[self.state]
        faulty = np.abs(totals - 1) > rounding_allowance(values, len(self.actions))
        problem = f"the state's probabilities sum to {totals[faulty.argmax()]:.7g}, not 1. Correct them."
        self._refuse(faulty, None, problem)
        self.probability = values / totals

    def _refuse(self, faulty: Flags, column: int | None, problem: str, rows: Integers | None = None) -> None:
        if faulty.any():
            raise self._table.error((self.row if rows is None else rows)[faulty.argmax()], column, problem)


def _without_notes(table: Table, columns: list[int], expected: set[str]) -> list[int]:
    """A column with an unexpected name, and with words but no digit, holds remarks."""
    doubtful = [at for at in columns if table.columns[at] not in expected and table.source.types[at] == "VARCHAR"]
    if not doubtful:
        return columns
    tests = ", ".join(f"bool_and(NOT regexp_matches(c{at}, '(?i)\\d|^\\s*(true|false)\\s*$'))" for at in doubtful)
    [wordy] = table.database.run(f"SELECT {tests} FROM ({table.source.query})")
    notes = {at for at, is_note in zip(doubtful, wordy, strict=True) if is_note}
    return [at for at in columns if at not in notes]


def _state_columns(table: Table, log: Log) -> list[int]:
    if not log.state_columns:
        if "state" in table:
            raise InputError(f"{table.name} is keyed by state, but {log.name} has none. Name it with --state.")
        return []
    if all(name in table for name in log.state_columns):
        return [table.position(name) for name in log.state_columns]
    if len(log.state_columns) == 1:
        if "state" in table:
            return [table.position("state")]
        if table.source.names[0] == "" and any(table.source.names):
            return [0]  # A data frame's index, saved without a name.
    names = {name.casefold() for name in table.columns}
    if names <= {"action", "probability"} or names <= {action.casefold() for action in log.actions}:
        return []  # The same in every state.
    raise InputError(
        f"{table.name} must give the state in {listing(log.state_columns)}, as {log.name} does. "
        f"Its columns are {listing(table.columns)}."
    )
