"""`td.check_rule`: a rule's exact mean update against what it should be, and the compiled engines against Python."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tdlab import checks
from tdlab.arrays import Floats, as_sparse
from tdlab.checking.gaps import require_close
from tdlab.checking.interpreter import Interpreter, Past
from tdlab.checking.means import mean_update
from tdlab.engines.quadratic import QuadraticError
from tdlab.errors import InputError
from tdlab.indexed import IndexedBatch
from tdlab.learners.incremental import RuleLearner
from tdlab.learners.lanes import Lanes, Lineup, Schedule
from tdlab.tasks import Task, methods
from tdlab.transitions import Transitions

Formula = Callable[[Floats, Floats], ArrayLike]

ENGINES = ("dense", "sparse", "lanes")
_SAMPLED_STEPS = 200


@dataclasses.dataclass(frozen=True)
class RuleReport:
    """What a rule passed.

    Attributes:
        name: The method's.
        gaps: For the mean update and each engine, the largest difference as a share of the largest entry.
    """

    name: str
    gaps: dict[str, float]

    def __str__(self) -> str:
        return f"{self.name} passes. " + "; ".join(f"{what}: {gap:.0e}" for what, gap in self.gaps.items())


def check_rule(
    method: RuleLearner | type[RuleLearner],
    task: Task,
    expected: str | Formula | None = None,
    *,
    engines: Sequence[str] = ENGINES,
    tolerance: float = 1e-9,
    seed: int = 0,
) -> RuleReport:
    """Check a rule's mean update, with no sampling noise, and that each engine runs it as plain Python does.

    The mean is over the behaviour's steps in the long run, at random weights, for small step sizes and divided by them.

    Args:
        method: A learner, whose settings count but whose step sizes don't. A class gets a `trace_decay` of 0.5.
        task: A small one. Off-policy tasks with episodes show the most mistakes.
        expected: The name of a method with the same mean update; by default, the learner's own. Or a function from
            w and h to the mean direction of w, or to those of w and h.
        engines: Which to compile and run.
        tolerance: The largest difference allowed, as a share of the largest entry.
        seed: Decides the weights and the rows.

    Raises:
        RuleMismatchError: With the two vectors that differ.
    """
    learner = method() if isinstance(method, type) else method
    if not isinstance(learner, RuleLearner) or learner.lookahead() is not None:
        raise InputError("check_rule takes a learner, or its class, that applies a `Rule` to each row as it comes.")
    if not isinstance(task, Task):
        raise InputError(f"check_rule needs a Task, such as td.tasks.collision(), not {type(task).__name__}.")
    if unknown := set(engines) - set(ENGINES):
        raise InputError(f"There is no engine called {min(unknown)!r}. Give a list from {', '.join(ENGINES)}.")
    if isinstance(method, type):
        learner = _with(learner, trace_decay=0.5)
    tolerance, rng = checks.positive("tolerance", tolerance), np.random.default_rng(checks.count("seed", seed, 0))
    weights = rng.normal(size=(2, task.features.shape[1])) / (np.abs(task.features).max() or 1)
    weights[1] *= learner.plan().rule.secondary

    wanted = _expected(learner, task, learner.name if expected is None else expected, weights)
    found = mean_update(learner, task, *weights)[: len(wanted)]
    gaps = {"mean update": require_close(f"The mean update of {learner.name}", found, wanted, tolerance)}
    for engine in engines:
        found, wanted = _compiled_and_plain(learner, task, engine, weights[0], seed)
        gaps[engine] = require_close(f"The result of {learner.name} on the {engine} engine", found, wanted, tolerance)
    return RuleReport(learner.name, gaps)


def _expected(learner: RuleLearner, task: Task, expected: str | Formula, weights: Floats) -> Floats:
    if callable(expected):
        directions = np.atleast_2d(checks.bounded_array("The formula's result", expected(*weights.copy())))
        if directions.shape not in (weights.shape, weights[:1].shape):
            raise InputError(f"The formula must give one or two vectors of {weights.shape[1]} entries.")
        return directions
    named = methods.find(expected, 0.0, {})
    settings = {name: getattr(learner, name) for name in named.settings if hasattr(learner, name)}
    trace_decay = getattr(learner, "trace_decay", 0.0)
    return np.array(task.expected_update(expected, weights[0], weights[1], trace_decay, **settings))


def _compiled_and_plain(learner: RuleLearner, task: Task, engine: str, w: Floats, seed: int) -> tuple[Floats, Floats]:
    """How far w, and h where the engine shows it, move over a short sample."""
    rows = task.sample(_SAMPLED_STEPS, seed, paired=learner.paired)
    alpha = 0.002 / (np.sum(task.features**2, axis=1).max() * rows.ratios.max() or 1)
    learner = _with(learner, step_size=alpha, secondary_step_size=3 * alpha, initial_weights=w, average=False)
    plain, start = Interpreter(learner, rows, (alpha, 3 * alpha)), np.array([w, 0 * w])
    parameters = np.cumsum(np.sum(plain.x**2, axis=1)) / np.arange(1, len(rows) + 1)
    weights, past = start, Past(0.0, 0.0, 0 * w, 0 * w)
    for t in range(len(rows)):
        if learner.parameter() is None:
            plain.parameter = parameters[t]
        _, past, changes = plain.step(t, weights, past)
        weights = weights + changes

    layout: Any = as_sparse if engine == "sparse" else np.asarray
    rows = Transitions(**rows.arrays() | {"features": layout(plain.x), "next_features": layout(plain.next_x)})
    if engine == "lanes":
        lanes = Lanes(Lineup([learner]), QuadraticError(np.eye(len(w)), w, 0.0), Schedule(_SAMPLED_STEPS))
        lanes.learn(IndexedBatch(rows))
        return lanes.results().weights - w, weights[:1] - w
    learner.fit(rows)
    return np.array([learner.weights, getattr(learner, "secondary_weights", start[1])]) - start, weights - start


def _with(learner: RuleLearner, **settings: Any) -> RuleLearner:
    """A fresh learner, with those of the settings that it has."""
    names = {field.name for field in dataclasses.fields(learner)}
    return dataclasses.replace(learner, **{name: value for name, value in settings.items() if name in names})
