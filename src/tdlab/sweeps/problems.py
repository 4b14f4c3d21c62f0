"""What a run learns from, and what it is scored against."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tdlab.arrays import Floats, Matrix, as_dense
from tdlab.engines.quadratic import QuadraticError
from tdlab.errors import InputError
from tdlab.indexed import IndexedBatch
from tdlab.tasks import Task

ErrorForm: TypeAlias = "tuple[Matrix, Floats, float]"
"""(matrix, target, floor), for a mean squared error of ‖matrix @ w - target‖² + floor."""
TasksOfRun: TypeAlias = Callable[[int], Task | Sequence[Task]]


@dataclass(frozen=True, eq=False)
class Prediction:
    """One thing to learn in a run. `batches(steps, seed, rows=..., paired=...)` gives its rows in chunks."""

    batches: Callable[..., Iterator[IndexedBatch]]
    error_form: ErrorForm
    initial_weights: Floats
    source: str = ""
    """A digest of logged rows, since a few of them and their error form don't tell one log from another."""

    @property
    def feature_count(self) -> int:
        return len(self.initial_weights)

    @functools.cached_property
    def quadratic(self) -> QuadraticError:
        matrix, target, floor = self.error_form
        return QuadraticError(as_dense(matrix), target, floor)

    def root_error(self, weights: Floats) -> float:
        matrix, target, floor = self.error_form
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.vecdot(matrix, weights) if isinstance(matrix, np.ndarray) else matrix @ weights
            return float(np.sqrt(np.square(values - target).sum() + floor))


Problem: TypeAlias = Callable[[int], list[Prediction]]
"""From a run's seed to the predictions whose errors are averaged."""


def of_tasks(tasks_of_run: TasksOfRun, measure: str) -> Problem:
    @functools.lru_cache(maxsize=16)
    def prediction(task: Task) -> Prediction:
        return Prediction(task.draws, task.error_form(measure), task.initial_weights)

    def predictions(seed: int) -> list[Prediction]:
        made = tasks_of_run(seed)
        tasks = list(made) if isinstance(made, Sequence) else [made]
        if not tasks or not all(isinstance(task, Task) for task in tasks):
            raise InputError(f"{made!r:.80} is not a task. Give a Task or a list of them, or a name.")
        return list(map(prediction, tasks))

    return predictions
