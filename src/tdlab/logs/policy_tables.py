"""Policies given as a table of states: wide, long or deterministic."""

import unicodedata

import numpy as np
from scipy import sparse

from tdlab.arrays import Flags, Floats, Integers, Matrix, Sparse
from tdlab.errors import InputError
from tdlab.logs.log import Log
from tdlab.logs.policy import Policy, by_label, line_up_actions, normalised
from tdlab.logs.steps import Steps, present
from tdlab.tables import Table
from tdlab.tables.cells import split_label
from tdlab.tables.spellings import respelled
from tdlab.tables.table import listing


def table_policy(table: Table, log: Log) -> Policy:
    keys = _key_columns(table, log)
    states, names, own = _read(table, log, list(keys.values()))
    if keys:
        columns = (respelled([cells[k] for cells in states], log.labels_of(name)) for k, name in enumerate(keys))
        states = dict(zip(zip(*columns, strict=True), states.values(), strict=True))
    actions, placing = line_up_actions(table.name, names, log)
    _refuse_lookalikes(table.name, log, actions, {actions[code] for code in placing.indices})
    # The extra row of zeros serves the states that the policy leaves out.
    matrix: Sparse = sparse.vstack([own @ placing, sparse.csr_array((1, len(actions)))], format="csr")

    policy = table.name  # The functions below may go to a worker, where the table can't.

    def rows_of(labels: list[tuple[str, ...]], needed: Flags | bool) -> Integers:
        rows = np.array([states.get(label, len(states)) for label in labels])
        if absent := [labels[at] for at in np.flatnonzero((rows == len(states)) & needed)]:
            raise InputError(
                f"{policy} lacks {len(absent):,} of the states in which {log.name} acts: "
                f"{listing(['|'.join(map(str, each)) for each in absent], 5)}. Add them, spelled as in the log."
            )
        return rows

    def key(state: int, texts: dict[str, str]) -> tuple[str, ...]:
        cells = (
            dict(zip(log.state_columns, split_label(log.states[state], len(log.state_columns)), strict=True))
            if log.states
            else {}
        )
        return tuple((cells | texts)[name] for name in keys)

    if not (texts := [name for name in keys if name not in log.state_columns]):
        rows = rows_of([key(code, {}) for code in range(len(log.states) or 1)], log.choices > 0 if log.states else True)
        return Policy(table.name, actions, by_label(matrix[rows]), log)

    def chances(state: Integers | None, features: Floats, needed: Floats) -> Matrix:
        codes = np.nan_to_num(features[:, [log.feature_columns.index(name) for name in texts]], nan=-1).astype(int)
        seen, inverse = np.unique(
            np.column_stack([codes, codes[:, 0] * 0 if state is None else state]), axis=0, return_inverse=True
        )
        levels = {name: (*log.levels[name], "") for name in texts}
        labels = [key(row[-1], {name: levels[name][row[at]] for at, name in enumerate(texts)}) for row in seen]
        return matrix[rows_of(labels, np.bincount(inverse, needed) > 0)[inverse]]

    def choices(steps: Steps) -> tuple[Matrix, Matrix]:
        needed = np.ones(len(steps)) if steps.available is None else 1.0 * steps.available
        return chances(steps.state, present(steps.features), needed), chances(
            steps.next_state, present(steps.next_features), 0 * needed
        )

    return Policy(table.name, actions, choices, log)


def _read(table: Table, log: Log, keys: list[int]) -> tuple[dict[tuple[str, ...], int], list[str], Sparse]:
    """The table's states, its actions, and the chance of each in each."""
    others = [at for at, name in enumerate(table.source.names) if name and at not in keys]
    every, others = others, _without_notes(table, others, {"probability", *log.actions})
    action = [table.position(name) for name in (log.action_column, "action") if name and name in table][:1]
    # A column of probabilities under another name must not pass for a deterministic policy's notes.
    numbers = (
        [table.position("probability")]
        if action and "probability" in table
        else [at for at in others if at not in action]
    )
    explained = action + (numbers if "probability" in table or not action else [])
    unexplained = [table.columns[at] for at in every if at not in explained]
    if (log.states or log.levels) and not keys and unexplained:
        raise InputError(
            f"{table.name} has {listing(unexplained)}, but none of the state's columns: "
            f"{listing([*log.state_columns, *log.levels])}. Name its columns as {log.name} does."
        )
    if action and len(numbers) > 1:
        raise InputError(
            f"{table.name} has no column 'probability'. Rename the one that is meant, or remove the others."
        )
    if not action and not numbers:
        raise InputError(f"{table.name} has no actions. Add a column 'action', or a column for each action.")
    if not (
        batches := list(
            table.batches([table.columns[at] for at in keys + action], [table.columns[at] for at in numbers])
        )
    ):
        raise InputError(f"{table.name} has no rows. Give a row for each state.")
    seen: dict[tuple[str, ...], int] = {}
    for row, label in enumerate(np.concatenate([labels for labels, _ in batches]), 1):
        if label is None and keys + action:
            raise table.error(row, None, "its state or action is blank. Fill it in, or remove the row.")
        cells = table.as_meant(label, len(keys + action))
        if seen.setdefault(cells, row) != row:
            raise table.error(
                row,
                None,
                f"row {seen[cells]} has the same state{' and action' * len(action)}. Keep one, or tell them apart.",
            )
    states, names = dict[tuple[str, ...], int](), dict[str, int]()
    state = np.array([states.setdefault(cells[: len(keys)], len(states)) for cells in seen])
    if action:
        chosen = [names.setdefault(cells[-1], len(names)) for cells in seen]
        chances = np.concatenate([values[:, 0] for _, values in batches]) if numbers else np.ones(len(state))
        matrix: Sparse = sparse.csr_array((chances, (state, chosen)))
    else:  # A pivot table leaves blank the actions that a state never takes.
        matrix = sparse.vstack([sparse.csr_array(np.where(np.isnan(each), 0, each)) for _, each in batches], "csr")
    matrix = normalised(matrix, lambda at: f"{table.name}, the state of row {np.argmax(state == at) + 1}")
    return states, list(names) or table.cells.labels([table.as_meant(table.columns[at])[0] for at in numbers]), matrix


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


def _without_notes(table: Table, columns: list[int], expected: set[str]) -> list[int]:
    """A column with an unexpected name, and with words but no digit, holds remarks."""
    doubtful = [at for at in columns if table.columns[at] not in expected and table.source.types[at] == "VARCHAR"]
    tests = "".join(f", bool_and(NOT regexp_matches(c{at}, '(?i)\\d|^\\s*(true|false)\\s*$'))" for at in doubtful)
    [(_, *wordy)] = table.database.run(f"SELECT count(*) {tests} FROM ({table.source.query})")
    notes = {at for at, is_note in zip(doubtful, wordy, strict=True) if is_note}
    return [at for at in columns if at not in notes]


def _key_columns(table: Table, log: Log) -> dict[str, int]:
    """Where the table has the log's columns of labels and of text. It may leave out any that it doesn't depend on."""
    keys = {
        name: table.position(name)
        for name in (*log.state_columns, *log.levels)
        if name in table and name not in log.actions
    }
    if numeric := [name for name in log.feature_columns if name in table and name not in {*keys, *log.actions}]:
        raise InputError(
            f"{table.name} is keyed by {listing(numeric)}, which {log.name} holds as numbers. Name it with --state."
        )
    if "state" in table and not keys:
        if len(log.state_columns) != 1:
            raise InputError(
                f"{table.name} is keyed by 'state', but {log.name} has no one such column. Name it with --state."
            )
        return {log.state_columns[0]: table.position("state")}
    indexed = table.source.names[0] == "" and any(table.source.names)  # By a data frame's index, saved without a name.
    return {log.state_columns[0]: 0} if indexed and not keys and len(log.state_columns) == 1 else keys
