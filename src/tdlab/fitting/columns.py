"""The columns of a state, by name, so that what was learnt from one log applies to other tables and logs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy import sparse

from tdlab.arrays import Floats, Integers, Matrix
from tdlab.errors import InputError
from tdlab.logs import Log, Policy, Steps
from tdlab.logs.policy import by_label, line_up_actions
from tdlab.logs.policy_reading import require_actions
from tdlab.logs.steps import present
from tdlab.tables import Table
from tdlab.tables.spellings import respelled
from tdlab.tables.table import listing


@dataclass(frozen=True)
class StateColumns:
    """Where a table has a state's inputs, as the attributes of `Log` with these names say."""

    state_columns: tuple[str, ...] = ()
    states: tuple[str, ...] = ()
    feature_columns: tuple[str, ...] = ()
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    counter: tuple[Any, ...] | None = None
    dates: tuple[str, ...] | None = None  # Older files don't say.

    @classmethod
    def of(cls, log: Log, timed: bool) -> Self:
        counter = log.counter if timed else None
        return cls(log.state_columns, log.states, log.feature_columns, log.levels, counter, log.dates)

    def inputs(self, table: Table) -> Iterator[Floats]:
        """Batches of rows, laid out as a part's states. An unknown label or text is -1."""
        codes = self._codes(table) if self.states else {}
        counter: Any = (*self.counter, 1.0)[:3] if self.counter else (0.0, 1.0)
        *time, origin, length = counter
        for label, values in table.batches(self.state_columns, self.feature_columns, self.levels, time, self.dates):
            step = np.round((values[:, -1] - origin) / length) if time else np.zeros(len(values))
            known = [codes.get(each, -1) for each in label] if self.states else np.zeros(len(values))
            yield np.column_stack([known, step, values[:, : len(self.feature_columns)]])

    def _codes(self, table: Table) -> dict[str, float]:
        labels = table.distinct(self.state_columns)
        return dict(zip(labels, _recoded(labels, self.states, len(self.state_columns)).tolist(), strict=True))

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{name: _tuples(each) for name, each in stored.items()})

    def policy(self, log: Log, name: str, names: Sequence[str], chances: Callable[[Floats], Floats]) -> Policy:
        """The policy that has these `chances` of the actions `names` in rows of inputs, lined up with a log."""
        require_actions(log)
        features = {column.casefold(): at for at, column in enumerate(log.feature_columns)}
        places = [features.get(column.casefold(), -1) for column in self.feature_columns]
        alike = [each.casefold() for each in log.state_columns] == [each.casefold() for each in self.state_columns]
        if -1 in places or not (alike or not self.state_columns):
            raise InputError(
                f"{name} was learnt with --state {listing(self.state_columns) or repr('')} and --features "
                f"{listing(self.feature_columns) or 'left out'}. Read {log.name} with the same."
            )
        actions, placing = line_up_actions(name, names, log)
        labels = (
            _recoded(log.states, self.states, len(self.state_columns))
            if self.states
            else np.zeros(len(log.states) or 1)
        )
        if not self.feature_columns:
            matrix = sparse.csr_array(chances(np.column_stack([labels, 0 * labels]))) @ placing
            return Policy(name, actions, by_label(matrix), log)
        texts = {}
        for at, (column, place) in enumerate(zip(self.feature_columns, places, strict=True)):
            if (column in self.levels) != (log.feature_columns[place] in log.levels):
                raise InputError(f"{column!r} holds text in one of {name} and {log.name}, and numbers in the other.")
            if self.dates is not None and (column in self.dates) != (log.feature_columns[place] in log.dates):
                raise InputError(
                    f"{column!r} holds dates in one of {name} and {log.name}, and plain numbers in the other, which "
                    "20240131 is too. Write the dates like 2024-01-31 in both."
                )
            if column in self.levels:
                texts[at] = np.append(_recoded(log.levels[log.feature_columns[place]], self.levels[column]), np.nan)

        def of_states(state: Integers | None, values: Floats) -> Floats:
            values, zeros = values[:, places], np.zeros(len(values))
            for at, codes in texts.items():
                values[:, at] = codes[np.nan_to_num(values[:, at], nan=-1).astype(int)]
            return chances(np.column_stack([zeros if state is None else labels[state], zeros, values])) @ placing

        def choices(steps: Steps) -> tuple[Matrix, Matrix]:
            return of_states(steps.state, present(steps.features)), of_states(
                steps.next_state, present(steps.next_features)
            )

        return Policy(name, actions, choices, log)


def _recoded(labels: Sequence[str], known: Sequence[str], parts: int = 1) -> Floats:
    codes = {label: code for code, label in enumerate(known)}
    return np.array([codes.get(label, -1) for label in respelled(labels, known, parts)], float)


def _tuples(stored: Any) -> Any:
    if isinstance(stored, dict):
        return {name: tuple(each) for name, each in stored.items()}
    return stored and tuple(stored) if stored != [] else ()
