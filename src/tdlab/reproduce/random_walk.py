"""Figures 9.1 and 9.2 of Sutton & Barto: state aggregation on the 1,000-state random walk."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from tdlab import tasks
from tdlab.arrays import Floats
from tdlab.engines.quadratic import QuadraticError
from tdlab.indexed import IndexedBatch
from tdlab.learners import TD, GradientMC, NStepTD, RuleLearner
from tdlab.learners.lanes import Lanes, Lineup, Schedule
from tdlab.plots.style import BLUE, RED, panels, shades
from tdlab.reproduce.registry import Progress, reproduction
from tdlab.reproduce.results import BOOK, INDEPENDENT, Comparison, Reproduction
from tdlab.sweeps.plan import run_seed
from tdlab.tasks import Task
from tdlab.transitions import Transitions

_STATES = np.arange(1, 1001)
_EPISODES, _EARLY_EPISODES = 100_000, 10
_RUNS = 100
_ENDLESS = 10**15
_LENGTHS = [2**power for power in range(10)]
_STEP_SIZES = sorted([0.005, 0.01, 0.02, 0.03, 0.04, 0.075, *(twentieths / 20 for twentieths in range(1, 21))])


@reproduction("figure-9.1")
def monte_carlo(runs: int, seed: int, progress: Progress) -> Reproduction:
    task, title = tasks.random_walk_1000(), "Gradient Monte Carlo on the 1,000-state random walk"
    learned, limit, shares = _learn(task, GradientMC(2e-5), seed), task.best_weights(), task.state_distribution()
    figure, (values, visits) = panels(title, (7, 5.4), rows=2)
    values.get_gridspec().set_height_ratios([3, 1])  # type: ignore[union-attr]
    _draw_values(values, task, learned, limit, "Monte Carlo")
    values.set_xlabel("")
    visits.sharex(values)
    visits.fill_between(_STATES, 100 * shares[:1000], step="mid", color="#BBBBBB", edgecolor="#555555", linewidth=0.8)
    visits.set(xlabel="state", ylabel="share of steps (%)", ylim=(0, 1.5))
    visits.annotate(f"start: {100 * shares[499]:.2f}%", (510, 100 * shares[499]), va="top")
    return Reproduction(
        title,
        f"Figure 9.1 of {BOOK}: ten groups of states, and one run of 100,000 episodes with α = 0.00002.",
        [
            Comparison("% of steps in the start state", 100 * shares[499], "1.37", BOOK),
            Comparison("% of steps in the next state", 100 * shares[500], "0.17", BOOK),
            Comparison("% of steps in an end state", 100 * shares[0], "0.0147", BOOK),
            *_compare_with_limit(task, learned, limit, ["-0.83005", "0.83005", "0.05438"]),
        ],
        figure,
    )


@reproduction("figure-9.2", runs=_RUNS)
def bootstrapping(runs: int, seed: int, progress: Progress) -> Reproduction:
    task, title = tasks.random_walk_1000(), "Bootstrapping on the 1,000-state random walk"
    learned, limit = _learn(task, TD(2e-4), seed), task.fixed_point()
    finer, by_run = tasks.random_walk_1000(groups=20), []
    lineup = Lineup([NStepTD(step_size, n=n) for n in _LENGTHS for step_size in _STEP_SIZES])
    quadratic = QuadraticError(*finer.error_form("unweighted"))
    for run in range(runs):
        by_run.append(_early_errors(finer, lineup, quadratic, run_seed(seed, run)))
        progress((run + 1) / runs)
    errors, spreads = np.mean(by_run, axis=0), np.std(by_run, axis=0, ddof=1) / np.sqrt(runs)
    initial = np.sqrt(np.mean(finer.true_values(visited_only=True) ** 2))

    def early(n: int, step_size: float, reference: str) -> Comparison:
        at, source = (_LENGTHS.index(n), _STEP_SIZES.index(step_size)), "S. Zhang's reproduction, by eye"
        quantity = f"early error, n = {n}, α = {step_size}"
        return Comparison(quantity, errors[at], reference, source, spreads[at], (runs, _RUNS))

    figure, (left, right) = panels(title, (11, 4.4), columns=2)
    _draw_values(left, task, learned, limit, "TD(0)")
    left.set_title("Ten groups: the values that TD(0) settles on")
    for n, row, colour, dashes in zip(_LENGTHS, errors, shades(len(_LENGTHS)), ["-", "--"] * 5, strict=True):
        curve = np.append(initial, row)
        right.plot(
            [0, *_STEP_SIZES], curve, f"o{dashes}", color=colour, markersize=3.5, markevery=[curve.argmin()], label=n
        )
    right.legend(title="n", loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, handlelength=3)
    right.set(xlim=(0, 1), ylim=(0.25, 0.55), xlabel="step size α", ylabel="unweighted root value error")
    right.set_title(f"Twenty groups: n-step TD's first ten episodes, {runs:,} runs")
    return Reproduction(
        title,
        f"Figure 9.2 of {BOOK}. Left: ten groups of states, and one run of 100,000 episodes with α = 0.0002. Right: "
        f"twenty groups; the unweighted root value error after each of the first ten episodes, over {runs:,} runs.",
        [
            *_compare_with_limit(task, learned, limit, ["-0.69322", "0.73053", "0.11674"]),
            Comparison("early error, before learning", initial, "0.5435", INDEPENDENT),
            early(1, 0.8, "0.35"),
            early(4, 0.4, "0.287"),
        ],
        figure,
    )


def _episodes(task: Task, count: int, seed: int, rows: int | None = None) -> Iterator[Transitions]:
    """The first `count` episodes of a run, in chunks."""
    for chunk in task.stream(_ENDLESS, seed, rows):
        ends = np.flatnonzero(chunk.terminated)
        if len(ends) >= count:
            yield chunk[: ends[count - 1] + 1]
            return
        count -= len(ends)
        yield chunk


def _learn(task: Task, learner: RuleLearner, seed: int) -> Floats:
    for chunk in _episodes(task, _EPISODES, seed):
        learner.partial_fit(chunk)
    return learner.weights


def _early_errors(task: Task, lineup: Lineup, quadratic: QuadraticError, seed: int) -> Floats:
    """For each n and step size, the mean of the errors at the ends of the first episodes."""
    data = Transitions.concatenate(list(_episodes(task, _EARLY_EPISODES, seed, rows=1024)))
    lanes = Lanes(lineup, quadratic, Schedule(len(data), points=len(data)))
    lanes.learn(IndexedBatch(data))
    return np.reshape(lanes.results().curve[:, data.terminated].mean(axis=1), (len(_LENGTHS), -1))


def _compare_with_limit(task: Task, learned: Floats, limit: Floats, references: list[str]) -> list[Comparison]:
    def numbers(weights: Floats) -> dict[str, float]:
        return {
            "first group": weights[0],
            "last group": weights[-1],
            "root value error": task.value_error(weights) ** 0.5,
        }

    exact = zip(numbers(limit).items(), references, strict=True)
    return [
        *(Comparison(f"limit: {name}", ours, reference, INDEPENDENT) for (name, ours), reference in exact),
        *(Comparison(f"this run: {name}", ours) for name, ours in numbers(learned).items()),
    ]


def _draw_values(axes: Axes, task: Task, learned: Floats, limit: Floats, method: str) -> None:
    features = task.features[:1000]
    axes.plot(_STATES, task.true_values()[:1000], color=RED, label="true values")
    axes.plot(_STATES, features @ learned, color=BLUE, label=f"{method}, after {_EPISODES:,} episodes")
    axes.plot(_STATES, features @ limit, ":", color="black", linewidth=1.2, label="its exact limit")
    axes.set(xlim=(0, 1000), ylim=(-1, 1), xlabel="state", ylabel="value", yticks=np.linspace(-1, 1, 5))
    axes.legend(frameon=False, loc="upper left")
