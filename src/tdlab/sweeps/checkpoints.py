"""Keep a sweep's totals on disk, under a name that only the same sweep arrives at."""

import contextlib
import dataclasses
import inspect
import itertools
import time
from collections.abc import Iterator
from importlib import metadata
from operator import attrgetter
from pathlib import Path

import numpy as np

from tdlab.archive import open_archive, shaped, write_archive
from tdlab.arrays import Floats, Integers
from tdlab.errors import InputError
from tdlab.files import PathLike, require_writable
from tdlab.learners.lanes import Schedule
from tdlab.sweeps.blocks import CancellationToken
from tdlab.sweeps.digests import digest
from tdlab.sweeps.grid import settings_of
from tdlab.sweeps.plan import SweepPlan, run_seed
from tdlab.sweeps.totals import RunTotals

_PROBE_STEPS = 256
_LEAST_SECONDS_APART, _MOST_SHARE_OF_TIME = 1.0, 0.02


class Checkpoint:
    """A file in `folder`. Its name covers the plan, and its description the tasks of all the runs that it holds."""

    def __init__(self, folder: PathLike, plan: SweepPlan) -> None:
        self._plan, self._run_digests = plan, list[str]()
        if not Path(folder).is_dir():
            raise InputError(f"The checkpoint folder {folder} does not exist. Create it first.")
        self.path = require_writable(Path(folder) / f"tdlab-sweep-{digest(*self._identity())[:20]}.checkpoint")
        self._due = time.monotonic() + _LEAST_SECONDS_APART

    def restore(self, totals: list[RunTotals]) -> list[RunTotals]:
        """The saved totals, or the given ones if the file is missing, damaged or of other tasks."""
        with contextlib.suppress(InputError), open_archive(self.path) as (description, arrays):
            if description["tasks"] == self._tasks_digest(max(description["runs"])):
                return [
                    RunTotals(runs, *(shaped(arrays, f"{at}/{name}", *like.shape) for name, like in _arrays(zero)))
                    for at, (runs, zero) in enumerate(zip(description["runs"], totals, strict=True))
                ]
        return totals

    def save(self, totals: list[RunTotals]) -> None:
        if any(runs := [block.runs for block in totals]):
            description = {"kind": "sweep", "runs": runs, "tasks": self._tasks_digest(max(runs))}
            arrays = {f"{at}/{name}": array for at, block in enumerate(totals) for name, array in _arrays(block)}
            start = time.monotonic()
            write_archive(self.path, description, arrays)
            self._due = start + max(_LEAST_SECONDS_APART, (time.monotonic() - start) / _MOST_SHARE_OF_TIME)

    def save_if_due(self, totals: list[RunTotals]) -> None:
        if time.monotonic() >= self._due:
            self.save(totals)

    def _identity(self) -> Iterator[object]:
        plan = self._plan
        yield metadata.version("tdlab"), plan.schedule, plan.runs, plan.seed, self._tasks_digest(1)
        yield from self._behaviour()
        sampled_steps = (np.geomspace(1, plan.schedule.steps, 200).astype(int) - 1).tolist()
        for block in plan.blocks:
            yield block.growth_limit
            for row, learner in zip(block.rows, block.learners, strict=True):
                settings = settings_of(learner).values()
                yield row, type(learner), [[*map(each, sampled_steps)] if callable(each) else each for each in settings]
                yield learner.initial_weights

    def _behaviour(self) -> Iterator[object]:
        """The rules' sources, and what they do in a few steps, which also shows a change in whatever they refer to."""
        kinds = {type(learner): block for block in self._plan.blocks for learner in block.learners}
        for kind, part in itertools.product(kinds, ("update", "trace")):
            with contextlib.suppress(AttributeError, OSError, TypeError):
                yield inspect.getsource(attrgetter(f"rule.{part}")(kind))
        seed = run_seed(self._plan.seed, 0)
        first = self._plan.problem(seed)[0]
        probe = dataclasses.replace(first, initial_weights=np.cos(np.arange(first.feature_count)))
        for block in kinds.values():
            # Lanes that measure as often as the sweep's need no other kernel.
            schedule = Schedule(_PROBE_STEPS, self._plan.schedule.every if block.in_lanes else _PROBE_STEPS, 1)
            yield block.score([probe], seed, schedule, CancellationToken()).errors

    def _tasks_digest(self, runs: int) -> str:
        for run in range(len(self._run_digests), runs):
            seed, parts = run_seed(self._plan.seed, run), list[object]()
            for prediction in self._plan.problem(seed):
                rows = next(prediction.batches(_PROBE_STEPS, seed, rows=_PROBE_STEPS)).transitions()
                parts += [
                    *prediction.error_form,
                    prediction.initial_weights,
                    prediction.source,
                    *rows.arrays().values(),
                ]
            self._run_digests.append(digest(*parts))
        return digest(*self._run_digests[:runs])


def _arrays(totals: RunTotals) -> list[tuple[str, Floats | Integers]]:
    return list(totals._asdict().items())[1:]
