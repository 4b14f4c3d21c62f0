"""A prediction problem small enough to solve exactly."""

import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from tdlab import checks
from tdlab.arrays import Flags, Floats, Integers, as_sparse
from tdlab.checks import MatrixLike
from tdlab.errors import InputError
from tdlab.files import PathLike
from tdlab.indexed import IndexedBatch, is_worth_tabulating
from tdlab.tasks import average, chains, dynamics, inputs, measures, methods, storage, toy_text
from tdlab.tasks.behavior import BehaviorChain
from tdlab.tasks.dynamics import Flow, LearningPath
from tdlab.tasks.measures import ErrorForm
from tdlab.tasks.model import Matrices, Model, defined
from tdlab.tasks.outcomes import Outcomes, PossibleSteps
from tdlab.tasks.rows import RowMaker
from tdlab.transitions import Transitions

if TYPE_CHECKING:
    import gymnasium

    from tdlab.tasks.sampling import Sampler

_NUMBERS_PER_CHUNK = 1 << 19
_Scalar = TypeVar("_Scalar", bound=np.generic)


class Task:
    """A finite Markov decision process, linear features, a policy to evaluate and a policy that acts.

    Errors are mean squares under the behaviour's state distribution. Where dependent features or unvisited
    states let many weights give the same values in the visited states, the shortest are returned.

    Args:
        transitions: Probabilities, indexed [state, action, next state].
        rewards: [state, action] or [state, action, next state].
        features: [state, feature]. If these are a SciPy sparse matrix, so are the features of samples.
        target: The policy to evaluate: [state, action] probabilities, or one row for all states.
        behavior: The policy that acts, likewise. It must try whatever the target does.
        discount: A number, or [state, action, next state].
        start: The probability of starting in each state; by default equal for all that aren't terminal.
        terminal: A mask of the states that end an episode. Their values and features are zero.
        initial_weights: Where learning customarily starts; zeros by default.
        active: A mask of the states where the prediction applies; all by default. Elsewhere the behaviour
            carries on, but features, rewards, discounts and interest are zero. Means are over active steps.
    """

    def __init__(
        self,
        transitions: ArrayLike,
        rewards: ArrayLike,
        features: MatrixLike,
        target: ArrayLike,
        behavior: ArrayLike,
        discount: ArrayLike,
        start: ArrayLike | None = None,
        terminal: ArrayLike | None = None,
        *,
        initial_weights: ArrayLike | None = None,
        active: ArrayLike | None = None,
    ) -> None:
        table = inputs.transition_array(transitions)
        states, actions, _ = table.shape
        self._define(states, actions, features, target, behavior, start, terminal, initial_weights, active)
        self._adopt(inputs.outcomes(table, rewards, discount, self.terminal, self._taken))

    @classmethod
    def from_gymnasium(
        cls,
        env: "gymnasium.Env[Any, Any] | str",
        *,
        discount: float,
        target: ArrayLike | None = None,
        behavior: ArrayLike | None = None,
        features: MatrixLike | None = None,
    ) -> Self:
        """The task of a toy-text environment, with its numbering of states and without its time limit.

        Args:
            env: An environment, or its id.
            discount: In [0, 1].
            target: By default, all actions are equally likely.
            behavior: By default, the target.
            features: By default one-hot, and sparse.
        """
        outcomes, start, actions = toy_text.read(env, discount)
        target = np.full(actions, 1 / actions) if target is None else target
        behavior = target if behavior is None else behavior
        features = sparse.eye_array(len(start)) if features is None else features
        task = cls.__new__(cls)
        task._define(len(start), actions, features, target, behavior, start)
        task._adopt(outcomes)
        return task

    @classmethod
    def load(cls, path: PathLike, *, discount: float | None = None) -> Self:
        """Read what `save` wrote, or an .npz whose arrays are named like this class's arguments.

        A `discount` replaces the stored one.
        """
        try:
            arrays = storage.read(path, discount)
            if "transitions" in arrays:
                return cls(**arrays)
            table = {name: arrays.pop(name) for name in storage.OUTCOME_COLUMNS}
            if arrays.pop("sparse").any():
                arrays["features"] = as_sparse(checks.feature_matrix("features", arrays["features"]))
            task = cls.__new__(cls)
            states, actions = np.atleast_2d(arrays["target"]).shape[:2]
            task._define(states, actions, **arrays)
            task._adopt(storage.outcomes(table, task._taken))
        except InputError as error:
            raise InputError(f"Can't use {path}: {error}") from None
        return task

    def save(self, path: PathLike) -> None:
        """Write an .npz, which `Task.load` reads and every command takes in place of a task's name."""
        names = ["features", "target", "behavior", "terminal", "active", "initial_weights"]
        arrays = {name: getattr(self, name) for name in names + ["start"] * self._start_given}
        table = dict(zip(storage.OUTCOME_COLUMNS, self._outcomes, strict=True))
        storage.write(path, {**arrays, **table, "sparse": self._sparse})

    def __repr__(self) -> str:
        states, actions = self.target.shape
        return f"Task({states:,} states, {actions:,} actions, {self.features.shape[1]:,} features)"

    @property
    def rank(self) -> int:
        """The number of independent features over the visited states."""
        return int(self._model.basis.shape[1])

    @property
    def largest_discount(self) -> float:
        """The discount, or its largest value where it differs between transitions."""
        return float(self._outcomes.discount.max())

    @property
    def on_policy(self) -> bool:
        """Whether the two policies agree wherever the behaviour goes."""
        reachable = self._chain.reachable
        return np.allclose(self.target[reachable], self.behavior[reachable], rtol=1e-12, atol=0)

    @property
    def episodic(self) -> bool:
        """Whether the behaviour can end an episode."""
        steps = self._chain.steps
        return bool(steps.terminated[self._chain.reachable[steps.state]].any())

    @property
    def recurrent_classes(self) -> int:
        """The number of separate sets of states in which a run of the behaviour can settle."""
        return len(self._chain.classes)

    def state_distribution(self) -> Floats:
        """The behaviour's expected share of steps in each state, in the long run, over many episodes."""
        return self._model.distribution.copy()

    def true_values(self, *, visited_only: bool = False) -> Floats:
        """The target policy's expected return from each state, or from each that the behaviour visits."""
        if visited_only:
            return self._model.values[self._model.distribution > 0]
        return defined(chains.expected_returns(self._outcomes.under(self.target), len(self.start)))

    def average_reward(self) -> float:
        """The target policy's long-run reward a step. The discount plays no part, and episodes follow one another."""
        return self._long_run.average_reward

    def differential_values(self) -> Floats:
        """How much more than the average the target policy earns from each state on: v = r - r̄ + Pv, undiscounted.

        Their mean over the target's long run is zero. States that the behaviour can't reach are given zero.
        """
        return self._long_run.differential_values.copy()

    def matrices(self, trace_decay: float = 0.0) -> Matrices:
        """A, b and C. TD's expected update is b - Aw, and C is the features' second moment."""
        return self._model.matrices(trace_decay)

    def projection(self) -> Floats:
        """Π = XC⁺XᵀD, which takes values to the nearest that the features can represent."""
        return self._model.whitened.features @ self._model.whitened.weighted_features

    def best_weights(self) -> Floats:
        """The weights with the least value error."""
        return self.fixed_point(method="gradient-mc")

    def fixed_point(self, trace_decay: float = 0.0, *, method: str = "td", **settings: float | None) -> Floats:
        """The solution of Aw = b; or, for another method, the weights at which its expected update is zero.

        Raises:
            InputError: If there is no solution, or the solutions disagree about a visited state.
        """
        return dynamics.resting_weights(self._model, methods.find(method, trace_decay, settings), trace_decay, method)

    def value_error(self, weights: ArrayLike) -> float:
        """The mean squared gap between predicted and true values."""
        gaps = self.features @ self._weights(weights) - self._model.values
        return float(self._model.distribution @ gaps**2)

    def bellman_error(self, weights: ArrayLike) -> float:
        """The mean square of each state's expected TD error."""
        return float(self._model.distribution @ self._model.bellman_residuals(self._weights(weights)) ** 2)

    def bellman_residuals(self, weights: ArrayLike) -> Floats:
        """Each state's Bellman error, r + PXw - Xw: its expected TD error under the target policy."""
        everywhere = Model(self._outcomes, self.target, self.behavior, np.ones(len(self.start)), self.features)
        return everywhere.bellman_residuals(self._weights(weights))

    def td_error(self, weights: ArrayLike) -> float:
        """E[ρδ²], which the naive residual gradient minimises."""
        return float(self._model.frequencies @ self._model.td_errors(self._weights(weights)) ** 2)

    def projected_bellman_error(self, weights: ArrayLike, trace_decay: float = 0.0) -> float:
        """(b - Aw)ᵀC⁺(b - Aw). It is zero at the fixed point, however wrong the values are there."""
        return float(np.sum(self._whitened_update(weights, trace_decay) ** 2))

    def error_form(self, measure: str = "value") -> ErrorForm:
        """A mean squared error as ‖matrix @ w - target‖² + floor, which is quick to evaluate for many w.

        Args:
            measure: "value", "projected-bellman" (with λ = 0), or "unweighted": the value error with all
                visited states counted alike.
        """
        return measures.error_form(self._model, measure)

    def projected_bellman_gradient(self, weights: ArrayLike, trace_decay: float = 0.0) -> Floats:
        """The gradient of the projected Bellman error, -2AᵀC⁺(b - Aw)."""
        return -2 * self.matrices(trace_decay).A.T @ self.secondary_weights(weights, trace_decay)

    def secondary_weights(self, weights: ArrayLike, trace_decay: float = 0.0) -> Floats:
        """C⁺(b - Aw): where the h of GTD2 and TDC settles while w is held still."""
        return self._model.basis @ self._whitened_update(weights, trace_decay)

    def expected_update_norm(self, weights: ArrayLike, trace_decay: float = 0.0) -> float:
        """The squared norm of b - Aw. Unlike the errors, it depends on the features' units."""
        return float(np.sum(self.expected_update("td", weights, trace_decay=trace_decay)[0] ** 2))

    def error_bound(self, trace_decay: float = 0.0) -> float:
        """The most value error that on-policy TD's fixed point can have: the least error over 1 - κ².

        Here κ = γ(1 - λ)/(1 - γλ), with γ the largest discount.

        Raises:
            InputError: Off-policy, or if γ is 1 and λ is not: no such bound holds then.
        """
        trace_decay = checks.number("trace_decay", trace_decay, 0, 1)
        discount = self.largest_discount
        if not self.on_policy:
            raise InputError("The error bound holds only on-policy, where behavior equals target.")
        if discount == 1 and trace_decay < 1:
            raise InputError("The error bound needs a discount below 1.")
        contraction = discount * (1 - trace_decay) / (1 - discount * trace_decay) if trace_decay < 1 else 0
        return float(self.value_error(self.best_weights()) / (1 - contraction**2))

    def expected_update(
        self,
        method: str,
        weights: ArrayLike,
        secondary_weights: ArrayLike | None = None,
        trace_decay: float = 0.0,
        **settings: float | None,
    ) -> tuple[Floats, Floats]:
        """The mean directions of w and h per step of the behaviour, without step sizes.

        Secondary weights are zero if left out, and their direction is zero for a method that has none.
        `settings` are the method's own, such as TDRC's `regularization`.
        """
        chosen, primary = methods.find(method, trace_decay, settings), self._weights(weights)
        secondary = zeros = np.zeros_like(primary)
        if secondary_weights is not None:
            secondary = self._weights(secondary_weights, "secondary_weights")
        parameters = np.concatenate([primary, secondary][: chosen.vectors])
        direction = chosen.dynamics(self._model, trace_decay).direction(parameters)
        return direction[: len(primary)], direction[len(primary) :] if chosen.vectors == 2 else zeros

    def expected_learning(
        self,
        method: str,
        steps: int,
        step_size: float,
        secondary_step_size: float | None = None,
        trace_decay: float = 0.0,
        initial_weights: ArrayLike | None = None,
        **settings: float | None,
    ) -> LearningPath:
        """Apply the expected update `steps` times, to w and h at once, with h starting at zero.

        By default the secondary step size equals the first, and w starts at the task's initial weights.

        Raises:
            DivergenceError: If predictions outgrow the rewards and the initial values a trillionfold.
        """
        chosen = methods.find(method, trace_decay, settings)
        weights = self.initial_weights if initial_weights is None else initial_weights
        weights = self._weights(weights, "initial_weights")
        secondary = step_size if secondary_step_size is None else secondary_step_size
        sizes = [checks.positive("step_size", step_size), checks.positive("secondary_step_size", secondary)]
        steps = inputs.step_count(steps, len(weights), least=0)
        return dynamics.learn(self._model, chosen, trace_decay, steps, sizes, weights)

    def expected_flow(
        self, method: str, trace_decay: float = 0.0, step_size_ratio: float = 1.0, **settings: float | None
    ) -> Flow:
        """The limit of `expected_learning` as the steps shrink, over six decades of time or until it diverges."""
        ratio, chosen = checks.positive("step_size_ratio", step_size_ratio), methods.find(method, trace_decay, settings)
        return dynamics.flow(self._model, chosen, trace_decay, ratio, self.initial_weights)

    def is_stable(
        self, method: str, trace_decay: float = 0.0, step_size_ratio: float = 1.0, **settings: float | None
    ) -> bool:
        """Whether small enough expected updates keep the weights bounded, wherever they start.

        `step_size_ratio` is the secondary step size over the first.
        """
        ratio = checks.positive("step_size_ratio", step_size_ratio)
        return dynamics.is_stable(self._model, methods.find(method, trace_decay, settings), trace_decay, ratio)

    def sample(self, steps: int, seed: int = 0, *, paired: bool = False) -> Transitions:
        """One run of the behaviour, episode after episode. The last row is truncated unless it terminates.

        If `paired`, each step is followed by a second, independent action and successor from the same state,
        for the double-sampled residual gradient. `interest` is 0 on the first of a pair and 1 on the second.
        """
        steps = inputs.step_count(steps, (1 + paired) * self._row_maker.numbers_per_row, least=1)
        return next(self.stream(steps, seed, rows=2 * steps, paired=paired))

    def stream(
        self, steps: int, seed: int = 0, rows: int | None = None, *, paired: bool = False
    ) -> Iterator[Transitions]:
        """The rows of `sample`, so many at a time (a few megabytes, by default). A pair is never split."""
        return (self._row_maker.rows(drawn, paired, last) for drawn, last in self._run(steps, seed, rows, paired))

    def draws(
        self, steps: int, seed: int = 0, rows: int | None = None, *, paired: bool = False
    ) -> Iterator[IndexedBatch]:
        """The chunks of `stream` as sweeps take them: with a row that recurs named, and not copied."""
        outcomes = len(self._row_maker.steps.state)
        if paired or not is_worth_tabulating(outcomes, self.features.shape[1], checks.count("steps", steps)):
            return map(IndexedBatch, self.stream(steps, seed, rows, paired=paired))
        return itertools.starmap(self._row_maker.indexed_batch, self._run(steps, seed, rows, paired))

    def outcomes(self) -> PossibleSteps:
        """Every step that the behaviour takes in the long run, once each, and how often it does."""
        steps = self._row_maker.steps
        frequencies = self._model.distribution[steps.state] * steps.probability
        kept = np.flatnonzero(frequencies)
        return PossibleSteps(self._row_maker.rows(kept), frequencies[kept], steps.state[kept], steps.next_state[kept])

    def _define(
        self,
        states: int,
        actions: int,
        features: MatrixLike,
        target: ArrayLike,
        behavior: ArrayLike,
        start: ArrayLike | None = None,
        terminal: ArrayLike | None = None,
        initial_weights: ArrayLike | None = None,
        active: ArrayLike | None = None,
    ) -> None:
        inputs.require_size("states", states)
        self.terminal: Flags = _frozen(inputs.terminal_mask(terminal, states))
        self.active: Flags = _frozen(np.ones(states, bool) if active is None else inputs.mask("active", active, states))
        self.features: Floats = _frozen(inputs.features(features, self.terminal | ~self.active))
        self.target: Floats = _frozen(inputs.policy("target", target, self.terminal, actions))
        self.behavior: Floats = _frozen(inputs.policy("behavior", behavior, self.terminal, actions))
        self.start: Floats = _frozen(inputs.start_distribution(start, self.terminal))
        weights = np.zeros(self.features.shape[1]) if initial_weights is None else initial_weights
        self.initial_weights: Floats = _frozen(self._weights(weights, "initial_weights"))
        self._taken: Flags = (self.target + self.behavior > 0) & ~self.terminal[:, None]
        self._sparse = sparse.issparse(features)
        self._start_given = start is not None

    def _adopt(self, outcomes: Outcomes) -> None:
        self._outcomes = outcomes.within(self.active)
        self._chain = BehaviorChain(self._outcomes.under(self.behavior), self.start)
        inputs.require_coverage(self.target, self.behavior, self._chain.reachable & self.active)

    def _weights(self, weights: ArrayLike, name: str = "weights") -> Floats:
        return inputs.vector(name, weights, self.features.shape[1])

    def _whitened_update(self, weights: ArrayLike, trace_decay: float) -> Floats:
        return self._model.whitened.traces(trace_decay) @ self._model.bellman_residuals(self._weights(weights))

    def _run(self, steps: int, seed: int, rows: int | None, paired: bool) -> Iterator[tuple[Integers, bool]]:
        steps, seed = checks.count("steps", steps), checks.count("seed", seed, 0)
        rows = int(_NUMBERS_PER_CHUNK / self._row_maker.numbers_per_row) if rows is None else checks.count("rows", rows)
        return self._sampler.run(steps, seed, max(1, rows // (1 + paired)), paired)

    @cached_property
    def _long_run(self) -> average.PoissonSolution:
        if not self.active.all():
            raise InputError("A prediction that stops on leaving its active states has no long run. Leave active out.")
        return average.long_run(self._outcomes.under(self.target), self.start, self._chain.reachable)

    @cached_property
    def _sampler(self) -> "Sampler":
        from tdlab.tasks.sampling import Sampler  # Loads Numba, which nothing else here needs.

        return Sampler(self._row_maker.steps, self.start)

    @cached_property
    def _row_maker(self) -> RowMaker:
        features = as_sparse(self.features) if self._sparse else self.features
        steps = self._chain.steps.leaving(self._chain.reachable)
        return RowMaker(steps, features, self.target, self.behavior, self.active)

    @cached_property
    def _model(self) -> Model:
        if self.recurrent_classes > 1 and not self._start_given:
            raise InputError(
                f"The behaviour can settle in any of {self.recurrent_classes} recurrent classes of states, so "
                "its state distribution depends on where it begins. Give start."
            )
        distribution = self._chain.distribution()
        if not self.active.all():
            distribution = inputs.active_shares(distribution, self.active)
        return Model(self._outcomes, self.target, self.behavior, distribution, self.features)


def _frozen(array: NDArray[_Scalar]) -> NDArray[_Scalar]:
    """A read-only copy, so that answers already worked out stay true."""
    copy = np.array(array)
    copy.flags.writeable = False
    return copy
