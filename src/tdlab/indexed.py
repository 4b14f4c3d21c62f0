"""Rows of a stream, named by their places in a transition table, so that one that recurs is never copied."""

from typing import NamedTuple

import numpy as np

from tdlab.arrays import Integers
from tdlab.transitions import Transitions

_MOST_NUMBERS_IN_TABLE = 1 << 19
_OTHER_NUMBERS_IN_A_ROW = 8


def is_worth_tabulating(rows: int, feature_count: int, steps: int) -> bool:
    """Whether to prepare all these rows once for a run, and not each chunk as it comes."""
    return rows <= min(2 * steps, _MOST_NUMBERS_IN_TABLE // (feature_count + _OTHER_NUMBERS_IN_A_ROW))


class IndexedBatch(NamedTuple):
    """Some rows of a stream.

    Attributes:
        order: The place of each row in `table`. None stands for all of it, as it is.
        cut_off: Whether the last row is truncated, whatever the table says of it.
    """

    table: Transitions
    order: Integers | None = None
    cut_off: bool = False

    @property
    def length(self) -> int:
        return len(self.table if self.order is None else self.order)

    def distinct(self) -> Transitions:
        """The rows that were drawn, each at least once."""
        return self.table if self.order is None else self.table.picked(np.bincount(self.order).nonzero()[0])

    def transitions(self) -> Transitions:
        rows = self.table if self.order is None else self.table.picked(self.order)
        return rows.cut_off() if self.cut_off else rows
