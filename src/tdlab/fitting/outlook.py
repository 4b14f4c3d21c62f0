"""What each episode of a table of events is still worth."""

import logging
from collections.abc import Callable

import numpy as np

from tdlab.arrays import Floats
from tdlab.errors import InputError
from tdlab.files import PathLike
from tdlab.fitting.columns import StateColumns
from tdlab.fitting.folds import FEATURES
from tdlab.logs.events import Events
from tdlab.logs.recipe import Recipe, event_roles
from tdlab.tables import Table
from tdlab.tables.database import Columns
from tdlab.tables.writing import typed, with_columns, write


class Outlook:
    """The value of what follows `until`, or else the recipe's date, for each episode that has begun by then."""

    def __init__(
        self,
        table: Table,
        until: object,
        recipe: Recipe,
        learnt: StateColumns,
        values: Callable[[Floats], Floats],
    ) -> None:
        roles, self._database = event_roles(table, recipe.columns), table.database
        end = recipe.until if until is None else until
        events = Events(table, roles, recipe.period, end, recipe, learnt.levels, learnt.dates)
        ids = events.ids()
        if "value" in map(str.casefold, ids.names):
            raise InputError(f"{table.name} names its episodes in a column 'value'. Rename that column.")
        self.values = np.concatenate(
            [
                np.where(ended, 0.0, values(np.pad(states, ((0, 0), (FEATURES, 0)))))
                for states, ended in events.final_states()
            ]
        )
        self._source = with_columns(table.database, ids, ".", {"value": self.values})
        said = f"These are the values of what follows {events.periods.until}"
        if until is None:
            said += ", the model's date, which --until moves"
        said += events.note
        said += f". Left out {len(events.late):,} later events." if len(events.late) else "."
        level = logging.WARNING if until is None and len(events.late) else logging.INFO
        logging.getLogger("tdlab").log(level, said)

    def columns(self) -> Columns:
        return self._database.arrays(typed(self._database, self._source))

    def write(self, path: PathLike | None) -> None:
        write(self._database, self._source, path)
