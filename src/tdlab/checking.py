"""`td.check_rule`: a rule's exact mean update against what it should be, and the compiled engines against Python."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from tdlab import checks
from tdlab.arrays import Floats, as_dense, as_sparse
from tdlab.errors import InputError
from tdlab.learners.incremental import RuleLearner
from tdlab.learners.lanes import Lanes
from tdlab.rules import Dots, Step, Trace
from tdlab.tasks import Task, methods
from tdlab.transitions import Transitions

Formula = Callable[[Floats, Floats], Any]

ENGINES = ("dense", "sparse", "lanes")
_MOST_PAIRS, _MOST_ROUNDS, _SAMPLED_STEPS = 50_000, 30, 200
# Terms of second order in these vanish in rounding. They differ, so that mixing them up shows.
_TINY_STEPS = (2.0**-100, 2.0**-98)


class RuleMismatchError(AssertionError):
    """A rule doesn't do what it was said to."""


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
    learner: Any = method() if isinstance(method, type) else method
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
    gaps = {"mean update": _gap(f"The mean update of {learner.name}", found, wanted, tolerance)}
    for engine in engines:
        found, wanted = _compiled_and_plain(learner, task, engine, weights[0], seed)
        gaps[engine] = _gap(f"The result of {learner.name} on the {engine} engine", found, wanted, tolerance)
    return RuleReport(learner.name, gaps)


class _Past(NamedTuple):
    """What a step inherits from the one before."""

    discount: float
    memory: float
    z: Floats
    y: Floats


class _Interpreter:
    """Runs a learner's rule on some rows, in plain Python."""

    def __init__(self, learner: RuleLearner, rows: Transitions, step_sizes: tuple[float, float]) -> None:
        self.x, self.next_x = (as_dense(x).astype(float) for x in (rows.features, rows.next_features))
        self.rule, self.rows, self.discounts, self.step_sizes = learner.plan().rule, rows, rows.continuation, step_sizes
        self.settings, self.parameter = learner.engine_settings(self.x.shape[1]), learner.parameter()

    def step(self, t: int, weights: Floats, past: _Past) -> tuple[Trace, _Past, Floats]:
        """How row t moves the trace, what it hands on, and the changes to w and h."""
        rows, (w, h), x, discount = self.rows, weights, self.x[t], self.discounts[t]
        change, decay, chances = discount * self.next_x[t] - x, self.settings.trace_decay, rows.target_probabilities
        step = Step(
            td_error=rows.rewards[t] + w @ change,
            ratio=rows.ratios[t],
            discount=discount,
            incoming_discount=past.discount,
            trace_decay=decay,
            next_trace_decay=0.0 if rows.truncated[t] else decay,
            target_probability=np.nan if chances is None else chances[t],
            interest=rows.interest[t],
            h_ratio=1.0 if self.settings.published else rows.ratios[t],
            memory=past.memory,
            parameter=self.parameter or 0.0,
            step_size=self.step_sizes[0],
            secondary_step_size=self.step_sizes[1],
        )

        def dots(z: Any, y: Any) -> Dots:
            return Dots(w @ x, w @ change, h @ x, h @ z, h @ y, z @ x, z @ z, x @ x, change @ change)

        trace = self.rule.trace(step, dots(past.z, past.y))
        z, y = trace.decay * past.z + trace.gain * x, past.discount * decay * past.y + x
        moves = self.rule.update(step, dots(z, y))
        to_w, to_h, shrink = moves if self.rule.secondary else (moves, (0.0, 0.0, 0.0), 0.0)
        changes = np.array([to_w, to_h]) @ np.array([z, x, self.next_x[t]]) - np.outer([0, shrink], h)
        return trace, _Past(0.0 if rows.truncated[t] else discount, trace.memory, z, y), changes


def mean_update(learner: RuleLearner, task: Task, w: Floats, h: Floats) -> Floats:
    """The mean directions of w and h per step of the behaviour, while both are held still.

    The traces and the memory enter a step affinely. So their means, given the step that last moved them, solve linear
    systems over pairs of successive steps, and the mean update is the update at those means.
    """
    rows, frequencies, pairs = _successive_steps(task, learner.paired)
    plain, weights, (later, earlier) = _Interpreter(learner, rows, _TINY_STEPS), np.array([w, h]), pairs.coords
    if plain.parameter is None:
        plain.parameter = np.average(np.sum(plain.x**2, axis=1), weights=frequencies)
    incoming, averaging = plain.discounts[earlier], sparse.csr_array((pairs.data, (later, np.arange(pairs.nnz))))

    def run(memory: Floats, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Each pair's trace coefficients, and its new z and changes."""
        pasts = map(_Past, incoming, memory[earlier], z[earlier], y[earlier])
        results = [plain.step(t, weights, past) for t, past in zip(later, pasts, strict=True)]
        vectors = [[past.z, *changes] for _, past, changes in results]
        return np.array([trace for trace, _, _ in results], float).T, np.array(vectors)

    def settled(factors: Floats, terms: Floats) -> Floats:
        """The means of v ← factor v + term."""
        carry = sparse.csc_array((pairs.data * factors, pairs.coords), shape=pairs.shape)
        try:
            factored = splu(sparse.eye_array(len(rows), format="csc") - carry)
            if 0.5 < (totals := factored.solve(np.ones(len(rows)))).min() <= totals.max() < 1e9 or (factors < 0).any():
                return factored.solve(averaging @ terms)
        except RuntimeError:  # It is singular.
            pass
        raise InputError("The mean of this rule's trace or memory grows without bound. Lower the discount or λ.")

    memory: Floats = np.zeros(len(rows))
    z: Floats = np.zeros_like(plain.x)
    y = settled(incoming * plain.settings.trace_decay, plain.x[later])
    for _ in range(_MOST_ROUNDS):
        (decay, gain, kept), vectors = run(memory, z, y)
        slope = run(memory + 1, z, y)[0][2] - kept
        old = memory, z
        memory, z = settled(slope, kept - slope * memory[earlier]), settled(decay, gain[:, None] * plain.x[later])
        if max(map(_relative_gap, old, (memory, z))) < 1e-13:
            break
    if decay.any() and not plain.settings.trace_decay:
        raise RuleMismatchError(
            "The trace's decay must be 0 when trace_decay is, since no trace is kept then. "
            "Multiply it by step.trace_decay, and subclass TraceLearner."
        )

    # A memory that the last step alone decides has no spread, so it may enter in any way.
    rng, is_random = np.random.default_rng(0), _relative_gap(kept, memory[later]) > 1e-12 or slope.any()
    spreads = [v * rng.random(v.shape) * varies for v, varies in ((memory, is_random), (z, True), (y, True))]
    above, below = (
        run(*(v + sign * spread for v, spread in zip((memory, z, y), spreads, strict=True))) for sign in (1, -1)
    )
    middle = (above[1] + below[1]) / 2
    curved = [_relative_gap(middle[:, which], vectors[:, which]) for which in range(3)]
    curved += [_relative_gap((above[0][2] + below[0][2]) / 2, kept), *map(_relative_gap, old, (memory, z))]
    if max(curved) > 1e-10:
        raise InputError(
            "This rule is not affine in its trace and memory, so its mean can't be found exactly. Try trace_decay=0."
        )
    return np.asarray(np.tensordot(frequencies @ averaging, vectors[:, 1:], 1) / np.array(_TINY_STEPS)[:, None])


def _successive_steps(task: Task, paired: bool) -> tuple[Transitions, Floats, Any]:
    """The possible steps, their frequencies, and for each the chance that each other came just before it."""
    rows, frequencies, states, next_states = task.outcomes()
    count, shares = len(rows), np.bincount(states, frequencies, len(task.start))
    ended = rows.terminated | (shares[next_states] == 0)
    arriving = frequencies * ~ended
    starts = shares - np.bincount(next_states, arriving, len(shares))
    starts *= starts > 1e-13 * shares
    ways_in = np.bincount(next_states, ~ended, len(shares)) + ended.sum() * (starts > 0)
    if (size := ways_in[states].sum()) > _MOST_PAIRS:
        raise InputError(
            f"This task has {size:,.0f} pairs of steps, over the limit of {_MOST_PAIRS:,}. Use a smaller one."
        )

    def by_state(values: Floats, where: Any) -> Any:
        return sparse.csr_array((values, (where, np.arange(count))), shape=(len(shares), count))

    last = frequencies * ended / (frequencies @ ended or 1)
    inflow = by_state(arriving, next_states) + sparse.csr_array(starts[:, None]) @ sparse.csr_array(last[None])
    given_state = by_state(1 / shares[states], states).T
    pairs = given_state @ inflow
    if paired:
        rows = Transitions.concatenate([Transitions(**rows.arrays() | {"interest": second}) for second in (0, 1)])
        pairs = sparse.block_array([[None, pairs], [given_state @ by_state(frequencies, states), None]])
    return rows, np.resize(frequencies, len(rows)), sparse.coo_array(pairs)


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
    plain, start = _Interpreter(learner, rows, (alpha, 3 * alpha)), np.array([w, 0 * w])
    parameters = np.cumsum(np.sum(plain.x**2, axis=1)) / np.arange(1, len(rows) + 1)
    weights, past = start, _Past(0.0, 0.0, 0 * w, 0 * w)
    for t in range(len(rows)):
        if learner.parameter() is None:
            plain.parameter = parameters[t]
        _, past, changes = plain.step(t, weights, past)
        weights = weights + changes

    layout: Any = as_sparse if engine == "sparse" else np.asarray
    rows = Transitions(**rows.arrays() | {"features": layout(plain.x), "next_features": layout(plain.next_x)})
    if engine == "lanes":
        lanes = Lanes([learner], (np.eye(len(w)), w, 0.0), _SAMPLED_STEPS)
        lanes.learn(rows)
        return lanes.results().weights - w, weights[:1] - w
    learner.fit(rows)
    return np.array([learner.weights, getattr(learner, "secondary_weights", start[1])]) - start, weights - start


def _with(learner: RuleLearner, **settings: Any) -> RuleLearner:
    """A fresh learner, with those of the settings that it has."""
    names = {field.name for field in dataclasses.fields(learner)}
    return dataclasses.replace(learner, **{name: value for name, value in settings.items() if name in names})


def _relative_gap(found: Floats, wanted: Floats) -> float:
    return float(np.abs(found - wanted).max() / (max(np.abs(found).max(), np.abs(wanted).max()) or 1))


def _gap(subject: str, found: Floats, wanted: Floats, tolerance: float) -> float:
    gap = _relative_gap(found, wanted)
    if not gap <= tolerance:
        worst = np.argmax(np.abs(found - wanted).max(axis=1))
        raise RuleMismatchError(
            f"{subject} is off by {gap:.2g} of its size. For {'wh'[worst]} it is\n"
            f"  {found[worst]}\nbut it should be\n  {wanted[worst]}"
        )
    return gap
