"""`tdlab analyze`."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tdlab.cli.options import require_picture
from tdlab.cli.output import print_json, print_table, say
from tdlab.text import plain

if TYPE_CHECKING:
    from tdlab.arrays import Floats
    from tdlab.tasks.analysis import Analysis

_MOST_ROWS = 20
_LARGEST_MATRIX = 10
_ERRORS = {
    "value error": "root_value_error",
    "Bellman error": "root_bellman_error",
    "TD error": "root_td_error",
    "projected Bellman error": "root_projected_bellman_error",
}


def analyze(
    task: str,
    /,
    *,
    discount: float | None = None,
    trace_decay: float = 0.0,
    step_size_ratio: float = 1.0,
    regularization: float | None = None,
    seed: int = 0,
    prediction: int = 0,
    plot: Path | None = None,
    json: bool = False,
) -> None:
    """Solve a small task exactly: its values, where each method ends up, and which methods are stable.

    Args:
        task: A built-in task, such as baird, boyan or collision (an unknown name lists them all), an .npz
            file, or a Gymnasium id, such as FrozenLake-v1, which is analysed under the uniformly random policy.
        discount: In [0, 1]. A built-in task has a customary one; a Gymnasium environment needs it given.
        trace_decay: λ, for the methods that have a trace.
        step_size_ratio: The secondary step size over the first, which matters to the stability of TDC.
        regularization: TDRC's β; by default the mean of x·x.
        seed: Draws what is random in a built-in task, such as Collision's features.
        prediction: Which of Rooms' eight predictions to analyse, from 0.
        plot: Also draw the analysis in this .png, .svg or .pdf file.
        json: Print one JSON object, with every array in full.
    """
    from tdlab import tasks
    from tdlab.tasks import analysis

    require_picture(plot, task)
    chosen = tasks.named(task, discount, seed=seed, prediction=prediction)
    report = analysis.analyze(chosen, trace_decay, step_size_ratio, regularization)
    if plot is not None:
        from tdlab.plots.analysis import draw
        from tdlab.plots.saving import save

        save(draw(report, analysis.learning_curves(chosen, report), plain(task)), plot)
        say(f"Wrote {plot}")
    if json:
        print_json({"task": task, **dataclasses.asdict(report)})
    else:
        _print_summary(task, report)
        _print_arrays(report)
        print("", *map(plain, report.notes), sep="\n")


def _print_summary(task: str, report: "Analysis") -> None:
    from tdlab.tasks.analysis import SOLUTION_NAMES

    kind = f"{'episodic' if report.episodic else 'continuing'}, {'on' if report.on_policy else 'off'}-policy"
    facts = [
        ("states", f"{report.states:,} ({len(report.visited_states):,} visited)"),
        ("actions", f"{report.actions:,}"),
        ("features", f"{report.features:,} (rank {report.rank:,})"),
    ]
    print_table(facts, title=f"{task}: {kind}, γ = {report.discount:.10g}, λ = {report.trace_decay:g}")
    print()
    print_table(report.verdicts().items(), title=f"Mean dynamics, step size ratio {report.step_size_ratio:g}")
    solutions = {SOLUTION_NAMES[key]: found for key, found in report.solutions.items() if found is not None}
    rows = []
    for label, field in {**_ERRORS, "expected TD update": "root_expected_update_norm"}.items():
        errors = [getattr(solution, field) for solution in solutions.values()]
        if None not in errors:
            rows.append([label, *report.without_rounding(errors)])
    print()
    print_table(rows, ["", *solutions], "Root mean squared errors, and the length of b - Aw")
    if report.root_error_bound is not None:
        (bound,) = report.without_rounding([report.root_error_bound])
        print(f"On-policy, the fixed point's root value error is at most {bound:.5g}.")
    truth = {} if report.true_values is None else {"true": report.true_values}
    values = {**truth, **{name: solution.values for name, solution in solutions.items()}}
    _print_columns("Values", "state", {"share": report.state_distribution, **values}, report.visited_states.tolist())
    _print_columns("Weights", "feature", {name: solution.weights for name, solution in solutions.items()})


def _print_arrays(report: "Analysis") -> None:
    if initial := report.solutions["initial"]:
        updates = _merge_equal({name: update for name, update in report.expected_updates.items() if update is not None})
        _print_columns("Expected update of w, at the initial weights and h = 0", "feature", updates)
        columns = {"gradient": initial.projected_bellman_gradient, "exact h": initial.secondary_weights}
        _print_columns("Projected Bellman error, at the initial weights", "feature", columns)
    if report.features <= _LARGEST_MATRIX:
        _print_columns("A and b", "", {**_by_column(report.A), "b": report.b})
        _print_columns("C", "", _by_column(report.C))
    if len(report.projection) <= _LARGEST_MATRIX:
        _print_columns("Projection, over the visited states", "", _by_column(report.projection))
    if max(report.features, len(report.projection)) > _LARGEST_MATRIX:
        print(f"\nMatrices wider than {_LARGEST_MATRIX} are left out; --json has every array in full.")


def _merge_equal(columns: "Mapping[str, Floats]") -> "dict[str, Floats]":
    """One column for each distinct vector, headed by all its names."""
    rounding = 1e-12 * max(abs(column).max() for column in columns.values())
    names: dict[str, list[str]] = {}
    for name, column in columns.items():
        first = next((other for other in names if abs(columns[other] - column).max() <= rounding), name)
        names.setdefault(first, []).append(name)
    return {"\n".join(group): columns[first] for first, group in names.items()}


def _by_column(matrix: "Floats") -> "dict[str, Floats]":
    return {str(index): column for index, column in enumerate(matrix.T)}


def _print_columns(title: str, heading: str, columns: "Mapping[str, Floats]", labels: Sequence[int] = ()) -> None:
    """Print vectors side by side: evenly spaced rows of long ones, and rounding error as zero."""
    import numpy as np

    table = np.column_stack(list(columns.values()))
    table = np.where(np.abs(table) > 1e-12 * np.abs(table).max(), table, 0.0)
    shown = np.unique(np.linspace(0, len(table) - 1, _MOST_ROWS).round().astype(int))
    if len(shown) < len(table):
        title += f" ({len(shown)} of {len(table):,} rows)"
    print()
    print_table(([labels[row] if labels else row, *table[row]] for row in shown), [heading, *columns], title)
