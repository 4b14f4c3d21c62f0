"""`tdlab sweep`."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from tdlab.cli.options import cluster, require_picture
from tdlab.cli.output import print_json, print_table, progress_bar, say
from tdlab.errors import InputError
from tdlab.files import require_writable
from tdlab.text import plain

if TYPE_CHECKING:
    from tdlab.sweeps import Sweep

_SECONDS_BETWEEN_LINES = 10


def sweep(
    task: str,
    /,
    *,
    method: list[str],
    step_size: list[str] | None = None,
    trace_decay: list[str] | None = None,
    secondary_ratio: list[str] | None = None,
    secondary_step_size: list[str] | None = None,
    grid: Annotated[list[str] | None, Parameter(name="--set")] = None,
    steps: int = 10_000,
    runs: int = 10,
    seed: int = 0,
    discount: float | None = None,
    measure: Literal["value", "projected-bellman", "unweighted"] = "value",
    every: int | None = None,
    out: Path | None = None,
    plot: Path | None = None,
    scheduler: str | None = None,
    json: bool = False,
) -> None:
    """Compare methods over grids of settings. If it is interrupted, the same command carries on.

    A grid is a list such as 0,0.9 or a range such as 2^-12..2^-2. It applies to the methods that take it.

    Args:
        task: A built-in task, such as collision (an unknown name lists them all), an .npz file or a Gymnasium id.
        method: Methods, such as td,tdc,etd.
        step_size: A grid of α. Left out, it is derived from the rows.
        trace_decay: A grid of λ.
        secondary_ratio: A grid of the secondary step size over the first, which is 1 if left out.
        secondary_step_size: A grid of the secondary step size itself.
        grid: A grid of any other setting, such as regularization=0,1. May be repeated.
        steps: The steps in each run.
        runs: The number of runs. All settings see the same rows in a run.
        seed: Decides all the runs.
        discount: Replaces the task's own. A Gymnasium environment needs it given.
        measure: Which root mean squared error to measure.
        every: The steps between measurements: 1, or a 500th of the run where measuring is slow.
        out: Write a row for each setting to this .csv, .tsv or .parquet file.
        plot: Draw learning curves and step-size sensitivity in this .png, .svg or .pdf file.
        scheduler: Run on the Dask scheduler at this address.
        json: Print one JSON object, with every setting, in place of the report.
    """
    from tdlab import sweeps
    from tdlab.tables.writing import table_format

    if out is not None:
        table_format(out)
        require_writable(out, [task])
    require_picture(plot, task)
    flags = {
        "step_size": step_size,
        "trace_decay": trace_decay,
        "secondary_ratio": secondary_ratio,
        "secondary_step_size": secondary_step_size,
    }
    grids = _grids(flags, grid or [])
    folder = (out or plot or Path()).parent
    with cluster(scheduler) as executor, _progress() as progress:
        result = sweeps.sweep(
            task,
            ",".join(method),
            steps=steps,
            runs=runs,
            seed=seed,
            executor=executor,
            measure=measure,
            every=every,
            discount=discount,
            checkpoint=folder if out or plot or os.access(folder, os.W_OK) else None,
            progress=progress,
            **grids,
        )
    if out is not None:
        result.save(out)
        say(f"Wrote {out}")
    if plot is not None:
        from tdlab.plots.saving import save
        from tdlab.plots.sweeps import draw

        save(draw(result, plain(task)), plot)
        say(f"Wrote {plot}")
    if json:
        facts = {name: getattr(result, name) for name in ("measure", "steps", "runs", "every", "seed")}
        print_json({"task": task, **facts, "best": result.best().records(), "settings": result.records()})
    else:
        _print_report(task, result)
    if result.checkpoint:
        result.checkpoint.unlink(missing_ok=True)


def _grids(flags: dict[str, list[str] | None], assignments: list[str]) -> dict[str, Any]:
    from tdlab import sweeps

    grids = {name: list(values) for name, values in flags.items() if values}
    for assignment in assignments:
        name, equals, values = assignment.partition("=")
        name = name.strip().lower().replace("-", "_")
        if not equals or name in ("task", "methods", *(sweeps.sweep.__kwdefaults__ or ())):
            raise InputError(f"--set takes a method's setting and values, as in regularization=0,1, not {assignment}.")
        grids.setdefault(name, []).append(values)
    return {name: ",".join(values) for name, values in grids.items()}


@contextmanager
def _progress() -> Iterator[Callable[[float], None]]:
    """A bar on a terminal. Elsewhere, as in a batch job's log, an occasional line."""
    restored: float | None = None
    started = spoken = 0.0

    def report(done: float) -> None:
        nonlocal restored, started, spoken
        now = time.monotonic()
        if restored is None:
            restored, started, spoken = done, now, now
            if done:
                say(f"Carrying on from a checkpoint, with {done:.0%} done.")
        elif now - spoken > _SECONDS_BETWEEN_LINES and done > restored and not sys.stderr.isatty():
            spoken = now
            say(f"{done:.0%} done, {timedelta(seconds=round((now - started) * (1 - done) / (done - restored)))} left")
        bar(done)

    try:
        with progress_bar("Sweeping") as bar:
            yield report
    except KeyboardInterrupt:
        say("Stopped. The same command carries on from what was finished.")
        raise SystemExit(130) from None


def _print_report(task: str, result: "Sweep") -> None:
    best = result.best()
    parameters = [name for name in result.parameters if any(row[name] is not None for row in best)]
    usual = all(row.get("secondary_step_size") in (None, row.get("step_size")) for row in best)
    if usual or "secondary_ratio" in parameters:
        parameters = [name for name in parameters if name != "secondary_step_size"]
    interval = "each step" if result.every == 1 else f"every {result.every:,} steps"
    print(f"{len(result):,} settings, {result.runs:,} runs of {result.steps:,} steps; {result.measure}, {interval}.\n")
    if len(best):
        rows = [
            [
                row["method"],
                *(_as_typed(name, row[name]) for name in parameters),
                _with_error(row["mean_error"], row["standard_error"]),
                _with_error(row["final_error"], row["final_standard_error"]),
            ]
            for row in best
        ]
        header = ["method", *(name.replace("_", " ") for name in parameters), "mean error", "final error"]
        print_table(rows, header, f"{task}: each method's best setting, ± one standard error")
    for method in dict.fromkeys(result["method"]):
        own = result.where(method=method)
        if failed := sum(row["diverged"] > 0 for row in own):
            print(f"{method}: {failed:,} of {len(own):,} settings diverged in at least one run.")
        sizes = {row["step_size"] for row in own if isinstance(row.get("step_size"), int | float)}
        if len(sizes) > 2 and any(row["step_size"] in (min(sizes), max(sizes)) for row in own.best()):
            print(f"{method}: the best step size is at the edge of the grid, so a wider one may do better.")


def _as_typed(name: str, value: object) -> object:
    if name.endswith("step_size") and isinstance(value, float) and value < 1 and math.frexp(value)[0] == 0.5:
        return f"2^{math.log2(value):.0f}"
    return "" if value is None else value


def _with_error(mean: float, standard_error: float | None) -> str:
    return f"{mean:#.4g}" if standard_error is None else f"{mean:#.4g} ± {standard_error:#.2g}"
