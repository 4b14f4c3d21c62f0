"""An agent's steps, as a log that `td.evaluate` and `td.fit` read."""

from array import array

import numpy as np
from numpy.typing import ArrayLike

from tdlab.files import PathLike, require_writable
from tdlab.tables import read_table
from tdlab.tables.writing import table_format


class Experience:
    """Whole-number observations are written as the label `state`, and others as the features `x0`, `x1`..."""

    def __init__(self, path: PathLike) -> None:
        table_format(path)
        require_writable(path)
        self._path, self._numbers, self._rows, self._is_label = path, array("d"), 0, False

    def add_choice(self, observation: ArrayLike, action: int, propensity: float) -> None:
        self._is_label = isinstance(observation, int | np.integer)
        self._numbers.extend([action, propensity, *np.ravel(observation).tolist()])

    def add_outcome(self, reward: float, observation: ArrayLike, terminated: bool, truncated: bool) -> None:
        self._numbers.extend([*np.ravel(observation).tolist(), reward, float(terminated), float(truncated)])
        self._rows += 1

    def write(self) -> None:
        action, propensity, *inputs, reward, terminated, truncated = np.reshape(self._numbers, (self._rows, -1)).T
        ended = (terminated + truncated) > 0
        episode = ended.cumsum() - ended
        names = ["state"] if self._is_label else [f"x{at}" for at in range(len(inputs) // 2)]
        states = zip([*names, *(f"next_{name}" for name in names)], inputs, strict=True)
        columns = {
            "t": np.arange(self._rows) - episode.searchsorted(episode),
            **{name: values.astype(np.int64) if self._is_label else values for name, values in states},
            "action": action.astype(np.int64),
            "propensity": propensity,
            "reward": reward,
            "terminated": terminated > 0,
            "truncated": truncated > terminated,
        }
        read_table({"episode": episode}).write_with(columns, self._path)
