"""Every exact answer about a task, gathered for a report or a picture."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from tdlab import checks
from tdlab.arrays import Floats, Integers
from tdlab.errors import InputError
from tdlab.tasks.algebra import ROUNDING
from tdlab.tasks.methods import METHODS
from tdlab.tasks.task import Task

Answer = TypeVar("Answer")

SOLUTION_NAMES = {
    "initial": "initial",
    "best": "best possible",
    "fixed_point": "TD fixed point",
    "emphatic_fixed_point": "ETD fixed point",
    "least_td_error": "least TD error",
}


@dataclass(frozen=True)
class Solution:
    """One choice of weights: its values in the visited states, and how wrong they are."""

    weights: Floats
    values: Floats
    root_value_error: float | None
    root_bellman_error: float
    root_td_error: float
    root_projected_bellman_error: float
    root_expected_update_norm: float
    projected_bellman_gradient: Floats
    secondary_weights: Floats


@dataclass(frozen=True)
class Analysis:
    """Arrays over states follow `visited_states`. What doesn't exist is None, and `notes` says why."""

    states: int
    actions: int
    features: int
    rank: int
    on_policy: bool
    episodic: bool
    discount: float
    trace_decay: float
    step_size_ratio: float
    regularization: float
    visited_states: Integers
    state_distribution: Floats
    true_values: Floats | None
    A: Floats
    b: Floats
    C: Floats
    projection: Floats
    solutions: dict[str, Solution | None]
    root_error_bound: float | None
    stable: dict[str, bool | None]
    expected_updates: dict[str, Floats | None]
    notes: list[str]

    def verdicts(self) -> dict[str, str]:
        """Each method's stability, in a word."""
        words = {True: "stable", False: "unstable", None: "undefined"}
        return {method: words[stable] for method, stable in self.stable.items()}

    def without_rounding(self, errors: list[float]) -> list[float]:
        """`errors` for display, with zero for those that are only rounding error in the values."""
        scale = max(np.abs(solution.values).max() for solution in self.solutions.values() if solution)
        return [0.0 if error < ROUNDING * scale else error for error in errors]


def analyze(
    task: Task, trace_decay: float = 0.0, step_size_ratio: float = 1.0, regularization: float | None = None
) -> Analysis:
    """Work out all that exists for `task`. Expected updates are those of w, at the initial weights.

    `regularization` is TDRC's, E[x·x] by default. Other methods have their default settings.
    """
    checks.positive("step_size_ratio", step_size_ratio)
    A, b, C = task.matrices(trace_decay)
    beta = float(np.trace(C)) if regularization is None else checks.number("regularization", regularization, 0)
    distribution = task.state_distribution()
    visited = np.flatnonzero(distribution)
    notes = _remarks(task)

    def attempt(question: Callable[[], Answer]) -> Answer | None:
        try:
            return question()
        except InputError as reason:
            if str(reason) not in notes:
                notes.append(str(reason))
            return None

    def solution(weights: Floats | None) -> Solution | None:
        if weights is None:
            return None
        return Solution(
            weights,
            values=task.features[visited] @ weights,
            root_value_error=attempt(lambda: math.sqrt(task.value_error(weights))),
            root_bellman_error=math.sqrt(task.bellman_error(weights)),
            root_td_error=math.sqrt(task.td_error(weights)),
            root_projected_bellman_error=math.sqrt(task.projected_bellman_error(weights, trace_decay)),
            root_expected_update_norm=math.sqrt(task.expected_update_norm(weights, trace_decay)),
            projected_bellman_gradient=task.projected_bellman_gradient(weights, trace_decay),
            secondary_weights=task.secondary_weights(weights, trace_decay),
        )

    def first_update(method: str) -> Floats:
        return task.expected_update(method, task.initial_weights, trace_decay=decays[method])[0]

    decays = {name: trace_decay if method.has_trace else 0.0 for name, method in METHODS.items()}
    settings: dict[str, dict[str, float]] = {name: {} for name in METHODS} | {"tdrc": {"regularization": beta}}
    stable = {
        name: attempt(partial(task.is_stable, name, decays[name], step_size_ratio, **settings[name]))
        for name in METHODS
    }
    if stable["tdrc"] is False:
        notes.append(_why_tdrc_fails(A, beta))
    return Analysis(
        states=int(np.sum(~task.terminal)),
        actions=task.target.shape[1],
        features=len(b),
        rank=task.rank,
        on_policy=task.on_policy,
        episodic=task.episodic,
        discount=task.largest_discount,
        trace_decay=trace_decay,
        step_size_ratio=step_size_ratio,
        regularization=beta,
        visited_states=visited,
        state_distribution=distribution[visited],
        true_values=attempt(lambda: task.true_values(visited_only=True)),
        A=A,
        b=b,
        C=C,
        projection=task.projection()[np.ix_(visited, visited)],
        solutions={
            "initial": solution(task.initial_weights),
            "best": solution(attempt(task.best_weights)),
            "fixed_point": solution(attempt(lambda: task.fixed_point(trace_decay))),
            "emphatic_fixed_point": solution(attempt(lambda: task.fixed_point(trace_decay, method="etd"))),
            "least_td_error": solution(attempt(lambda: task.fixed_point(method="residual-gradient"))),
        },
        root_error_bound=attempt(lambda: math.sqrt(task.error_bound(trace_decay))),
        stable=stable,
        expected_updates={name: attempt(partial(first_update, name)) for name in METHODS},
        notes=notes,
    )


def learning_curves(task: Task, analysis: Analysis) -> dict[str, tuple[Floats, Floats]]:
    """Times and root value errors along the mean paths of the main methods, where the task has values."""
    curves = {}
    for method in ("td", "tdc", "gtd2", "etd"):
        if analysis.true_values is not None and analysis.stable[method] is not None:
            times, history = task.expected_flow(method, analysis.trace_decay, analysis.step_size_ratio)
            curves[method] = times, np.sqrt([task.value_error(weights) for weights in history])
    return curves


def _remarks(task: Task) -> list[str]:
    remarks = []
    if task.rank < task.features.shape[1]:
        remarks.append("Many weights give the same values in the visited states; the shortest are shown.")
    if task.recurrent_classes > 1:
        remarks.append(
            f"A run settles in one of {task.recurrent_classes} recurrent classes of states; the state "
            "distribution is the average over runs."
        )
    return remarks


def _why_tdrc_fails(A: Floats, regularization: float) -> str:
    """The determinant of TDRC's mean matrix has the sign of det(A) det(A + βI), and a stable one's is positive."""
    eigenvalues = np.linalg.eigvals(A)
    real = eigenvalues[eigenvalues.imag == 0].real
    culprits = real[(-regularization < real) & (real < -ROUNDING * np.abs(eigenvalues).max())]
    verdict = f"TDRC is unstable with regularization β = {regularization:.5g}, however small its steps"
    if len(culprits) % 2:
        return (
            f"{verdict} and whatever their ratio: A has an odd number of real eigenvalues between -β and 0 "
            f"(the lowest is {culprits.min():.5g}). Use gtd2, or lower the regularization."
        )
    return f"{verdict}, at this step size ratio. Use gtd2, or try less regularization and a higher ratio."
