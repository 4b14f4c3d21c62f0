"""Rows of a stream, named by their places in a stock of rows, so that one that recurs is never copied."""

from typing import NamedTuple

import numpy as np

from tdlab.arrays import Integers
from tdlab.transitions import Transitions

_MOST_NUMBERS_IN_STOCK = 1 << 19
_OTHER_NUMBERS_IN_A_ROW = 8


def is_worth_stocking(rows: int, feature_count: int, steps: int) -> bool:
    """Whether to prepare all these rows once for a run, and not each chunk as it comes."""
    return rows <= min(2 * steps, _MOST_NUMBERS_IN_STOCK // (feature_count + _OTHER_NUMBERS_IN_A_ROW))


class Draws(NamedTuple):
    """Some rows of a stream.

    Attributes:
        order: The place of each row in `stock`. None stands for all of it, as it is.
        cut_off: Whether the last row is truncated, whatever the stock says of it.
    """

    stock: Transitions
    order: Integers | None = None
    cut_off: bool = False

    @property
    def length(self) -> int:
        return len(self.stock if self.order is None else self.order)

    def distinct(self) -> Transitions:
        """The rows that were drawn, each at least once."""
        return self.stock if self.order is None else self.stock.picked(np.bincount(self.order).nonzero()[0])

    def transitions(self) -> Transitions:
        rows = self.stock if self.order is None else self.stock.picked(self.order)
        return rows.cut_off() if self.cut_off else rows
