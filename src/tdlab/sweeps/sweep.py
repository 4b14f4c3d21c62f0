"""`td.sweep`."""

import math
import os
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from tdlab import checks, tasks
from tdlab.arrays import Floats
from tdlab.errors import InputError
from tdlab.files import PathLike
from tdlab.learners.lanes import Schedule
from tdlab.parallel import Workers
from tdlab.sweeps import blocks, grid, problems, running
from tdlab.sweeps.checkpoints import Checkpoint
from tdlab.sweeps.held_out import HeldOut
from tdlab.sweeps.limits import require_at_most
from tdlab.sweeps.plan import SweepPlan, run_seed
from tdlab.sweeps.results import Sweep, SweepRow
from tdlab.sweeps.totals import RunTotals
from tdlab.transitions import Transitions

Subject: TypeAlias = tasks.Task | Sequence[tasks.Task] | PathLike | problems.TasksOfRun | Transitions

_USUAL_STEPS = 10_000
_MOST_FEATURES_MEASURED_CHEAPLY, _COSTLY_MEASUREMENTS = 64, 500
_MEASURES = {"projected-bellman": "projected Bellman", "unweighted": "unweighted value"}


def sweep(
    task: Subject,
    methods: grid.Methods,
    *,
    steps: int | None = None,
    runs: int = 10,
    seed: int = 0,
    executor: "Workers | None" = None,
    measure: str = "value",
    every: int | None = None,
    points: int = 100,
    discount: float | None = None,
    growth_limit: float = blocks.USUAL_GROWTH_LIMIT,
    checkpoint: PathLike | None = None,
    progress: Callable[[float], None] | None = None,
    **grids: object,
) -> Sweep:
    """Run each method at each of its settings, several times, and measure its error as it learns.

    All settings see the same rows in a run. The result doesn't depend on the executor, or on interruptions.

    Args:
        task: A task, a list whose errors are averaged, a name or .npz file, a function from a run's seed to a task
            or list, or your own transitions, which are scored on held-out returns.
        methods: Names, learner classes or learners; or a dictionary of these by label. What a learner was given
            stays fixed, and grids fill in the rest.
        steps: In each run: 10,000 by default, or about one pass over your own transitions.
        runs: Each has its own stream of rows.
        seed: Decides all the runs.
        executor: A `concurrent.futures.Executor` or a Dask client. By default, a thread for each core.
        measure: A task's "value", "projected-bellman" or "unweighted" error.
        every: Errors are measured after steps 1, 1 + every, ... By default that is each step, or 500 times in a
            run if there are over 64 features or some setting can't run in lanes.
        points: In each learning curve.
        discount: Replaces that of a task given by name.
        growth_limit: A run has diverged if its mean or final error is over this many times the problem's scale.
        checkpoint: A folder. What is finished is kept there, and the same sweep carries on from it.
        progress: Called with the fraction done; first, with what the checkpoint held.
        grids: Values of the methods' settings, such as `step_size=[0.1, 0.2]` or `step_size="2^-12..2^-2"`. Each
            applies to the methods that take it. The secondary step size is `secondary_ratio` times the first.
    """
    runs, seed, points = checks.count("runs", runs), checks.count("seed", seed, 0), checks.count("points", points)
    require_at_most("runs", runs, "Take fewer.")
    growth_limit = checks.number("growth_limit", growth_limit, 1)
    settings = grid.expand(methods, grids)
    problem = _problem(task, measure, discount)
    usual_steps = problem.usual_steps if isinstance(problem, HeldOut) else _USUAL_STEPS
    steps = usual_steps if steps is None else checks.count("steps", steps)
    require_at_most("steps", steps, "Take fewer.")
    require_at_most("updates", len(settings) * runs * steps, "Take fewer settings, runs or steps.")
    require_at_most("curve points", len(settings) * min(points, steps), "Lower points, or use coarser grids.")

    first = problem(run_seed(seed, 0))[0]
    work = blocks.divide([setting.learner for setting in settings], first, steps, runs, growth_limit)
    if every is None:
        cheap = first.feature_count <= _MOST_FEATURES_MEASURED_CHEAPLY and all(block.in_lanes for block in work)
        every = 1 if cheap else math.ceil(steps / _COSTLY_MEASUREMENTS)
    schedule = Schedule(steps, min(checks.count("every", every), steps), points)
    plan = SweepPlan(problem, work, schedule, runs, seed)
    kept = None if checkpoint is None else Checkpoint(checkpoint, plan)
    totals = running.run(plan, executor, kept, progress or (lambda done: None))

    means, spreads, diverged = _in_table_order(plan, totals)
    parameters = grid.columns_of(settings)
    scored = "error on held-out returns" if isinstance(problem, HeldOut) else f"{_MEASURES.get(measure, measure)} error"
    return Sweep(
        rows=[_row(parameters, *row) for row in zip(settings, means, spreads, diverged, strict=True)],
        parameters=parameters,
        curves=means[:, 2:],
        curve_standard_errors=spreads[:, 2:],
        curve_steps=schedule.curve_steps,
        measure=f"root {scored}",
        steps=steps,
        runs=runs,
        every=schedule.every,
        seed=seed,
        checkpoint=kept.path if kept else None,
    )


def _problem(task: Subject, measure: str, discount: float | None) -> problems.Problem:
    if isinstance(task, str | os.PathLike):
        return problems.of_tasks(lambda seed: tasks.for_run(task, seed, discount), measure)
    if discount is not None:
        raise InputError("discount is for a task given by name. A Task or Transitions carries its own.")
    if isinstance(task, Transitions):
        if measure != "value":
            raise InputError("Transitions are scored on held-out returns. Any other measure needs a Task.")
        return HeldOut(task)
    return problems.of_tasks(task if callable(task) else lambda seed: task, measure)


def _in_table_order(plan: SweepPlan, totals: list[RunTotals]) -> list[Floats]:
    order = np.argsort(np.concatenate([block.rows for block in plan.blocks]))
    by_block = [(*block.estimates(), block.diverged) for block in totals]
    return [np.concatenate(parts)[order] for parts in zip(*by_block, strict=True)]


def _row(parameters: list[str], setting: grid.GridPoint, mean: Floats, spread: Floats, diverged: int) -> SweepRow:
    standard_errors = [None if math.isnan(each) else float(each) for each in spread[:2]]
    return {
        "method": setting.method,
        **{name: _cell(setting.parameters.get(name)) for name in parameters},
        "mean_error": float(mean[0]),
        "standard_error": standard_errors[0],
        "final_error": float(mean[1]),
        "final_standard_error": standard_errors[1],
        "diverged": int(diverged),
    }


def _cell(value: object) -> object:
    """A schedule goes by its name."""
    if isinstance(value, np.generic):
        return value.item()
    return value if value is None or isinstance(value, int | float | str) else getattr(value, "__name__", repr(value))
