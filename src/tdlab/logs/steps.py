"""A batch of a log's transitions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from tdlab.arrays import Flags, Floats, Integers
from tdlab.tables.database import Columns

_Array = TypeVar("_Array")


@dataclass(frozen=True, kw_only=True, eq=False)
class Steps:
    """Transitions in order of episode and time. The arrays are read-only, and None if the log lacks them.

    Attributes:
        row: The row of the source, counting rows of data from 1.
        episode: The episode, counting from 0.
        first: Whether the step starts its episode.
        index: How many steps of its episode come before it.
        reward: The reward.
        terminated: Whether nothing follows the step. Its successor is then its own state, as a placeholder.
        truncated: Whether the record breaks off after the step.
        elapsed: The time until the successor: in seconds, if the times are dates.
        moment: The time of the step, likewise.
        state: An index into `Log.states`.
        next_state: Likewise for the successor.
        features: (n, k) values of `Log.feature_columns`: NaN if blank, and for text an index into `Log.levels`.
        next_features: Likewise for the successor.
        action: An index into `Log.actions`.
        propensity: The logging policy's probability of the action.
        available: Whether there was a choice of action. If not, the propensity is 1 and the action may be -1.
        cluster: The episode's cluster, counting from 0.
        policies: (n, m) values of the columns that `Log.policy_columns` lists.
        next_policies: Likewise for the successor.
        interest: The step's weight in least squares, which depends on nothing later than its state.
    """

    row: Integers
    episode: Integers
    first: Flags
    index: Integers
    reward: Floats
    terminated: Flags
    truncated: Flags
    elapsed: Floats | None = None
    moment: Floats | None = None
    state: Integers | None = None
    next_state: Integers | None = None
    features: Floats | None = None
    next_features: Floats | None = None
    action: Integers | None = None
    propensity: Floats | None = None
    available: Flags | None = None
    cluster: Integers | None = None
    policies: Floats | None = None
    next_policies: Floats | None = None
    interest: Floats | None = None

    def __post_init__(self) -> None:
        for array in self.arrays().values():
            array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, rows: Flags | Integers | slice) -> "Steps":
        return Steps(**{name: array[rows] for name, array in self.arrays().items()})

    @staticmethod
    def concatenate(batches: Sequence["Steps"]) -> "Steps":
        if len(batches) == 1:
            return batches[0]
        return Steps(**{name: np.concatenate([vars(each)[name] for each in batches]) for name in batches[0].arrays()})

    def arrays(self) -> Columns:
        return {name: array for name, array in vars(self).items() if array is not None}


def present(array: _Array | None) -> _Array:
    """One of the optional arrays, where the log is known to have it."""
    assert array is not None
    return array
