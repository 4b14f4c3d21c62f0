"""What every agent does alike: choose actions, learn from what follows, and save."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike

from tdlab import checks
from tdlab.archive import Storable, shaped_floats, within, write_archive
from tdlab.arrays import Floats, Integers
from tdlab.control.engine import DIVERGED, Backup, ControlEngine
from tdlab.control.environments import Environment, first_action
from tdlab.control.experience import Experience
from tdlab.control.observations import NO_FEATURES, ActiveFeatures
from tdlab.engines.plan import SCALE, STEPS, ScalarState
from tdlab.errors import DivergenceError, InputError
from tdlab.features import FeatureMap
from tdlab.files import PathLike
from tdlab.learners import RuleLearner, schedules
from tdlab.learners.base import MOST_FEATURES

_SEEDS = 1 << 31  # Some environments take no larger seed.


class _Memory:
    """What an agent has learnt, which takes its shape from the first observation."""

    def __init__(self, agent: "Agent", inputs: int, stored: Mapping[str, Floats] | None = None) -> None:
        self.features = ActiveFeatures(agent.feature_map, inputs)
        shape, learner = (self.features.width, agent.actions), agent._learner()
        if (size := math.prod(shape)) > MOST_FEATURES:
            raise InputError(f"{size:,} weights are more than the limit of {MOST_FEATURES:,}. Hash the features.")
        reward_feature = agent._reward_feature()
        size += bool(reward_feature)
        if stored is None:
            if np.shape(agent.initial_weights) not in ((), shape):
                raise InputError(f"initial_weights must be one number, or have the shape (features, actions): {shape}.")
            vectors = {"weights": np.append(np.broadcast_to(agent.initial_weights, shape), 0.0)[:size]}
        else:
            vectors = {name: shaped_floats(stored, name, size) for name in learner.plan().vectors}
        settings = learner.engine_settings(size)
        self.engine = ControlEngine(learner.plan(), settings, vectors, agent.actions, reward_feature)
        if stored is None:
            self.engine.scalar_state[0, SCALE] = np.abs(agent.initial_weights).max()
        else:
            self.engine.scalar_state.T[:] = [shaped_floats(stored, name, 1) for name in ScalarState._fields]
        self._step_sizes = learner.engine_step_sizes()
        self.is_scheduled = any(map(callable, self._step_sizes))
        self.update_step_sizes()

    @property
    def steps(self) -> int:
        return int(self.engine.scalar_state[0, STEPS])

    def update_step_sizes(self) -> None:
        self.engine.set_step_sizes(*(schedules.step_sizes(size, self.steps, 1)[0] for size in self._step_sizes))


@dataclass
class _AgentProgress:
    random: np.random.Generator
    memory: _Memory | None = None
    action: int | None = None
    """The one whose outcome is awaited."""
    failure: DivergenceError | None = None


@dataclass(frozen=True, eq=False)
class Agent(ABC):
    """Linear action values, and an ε-greedy policy that breaks ties at random. Use it from one thread at a time.

    Each next action is drawn before the update. After a `DivergenceError` it won't act, learn or save.

    Args:
        feature_map: Turns an observation into features, of which each action has its own copy.
        actions: How many there are. They are numbered from 0.
        discount: γ, in [0, 1].
        trace_decay: λ, in [0, 1]. Traces accumulate.
        exploration: ε, the chance of drawing from all actions evenly.
        step_size: α: a number, used as it is, or a schedule. Left out, it is derived from the features so far.
        initial_weights: One number for all, or a row for each feature with a column for each action.
        seed: Decides the actions, and the seed that `train` gives each episode.
    """

    kind: ClassVar[str] = "agent"
    name: ClassVar[str]
    """The method's name on the command line and in saved files."""
    remedy: ClassVar[str] = "Lower the step size, or leave it out."
    _backup: ClassVar[Backup]

    feature_map: FeatureMap
    actions: int
    discount: float = field(default=0.99, kw_only=True)
    trace_decay: float = field(default=0.5, kw_only=True)
    exploration: float = field(default=0.1, kw_only=True)
    step_size: schedules.StepSize = field(default=None, kw_only=True)
    initial_weights: float | Floats = field(default=0.0, kw_only=True, repr=False)
    seed: int = field(default=0, kw_only=True)
    _progress: _AgentProgress = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.feature_map, FeatureMap):
            raise InputError(f"feature_map is {self.feature_map!r}. Give a map, such as td.control.features_for(env).")
        if self.feature_map.remembers:
            raise InputError("This map remembers rows, so acting would change it. Apply it in an environment wrapper.")
        vars(self).update(
            {name: checks.number(name, getattr(self, name), 0, 1) for name in ("discount", "exploration")},
            actions=checks.count("actions", self.actions),
            initial_weights=checks.bounded_array("initial_weights", self.initial_weights).copy(),
            _progress=_AgentProgress(np.random.default_rng(checks.count("seed", self.seed, 0))),
        )
        self._learner()

    @abstractmethod
    def _learner(self) -> RuleLearner:
        """The prediction method whose rule is run on state-action features."""

    def _reward_feature(self) -> float:
        return 0.0

    def train(
        self,
        env: Environment,
        episodes: int | None = None,
        *,
        steps: int | None = None,
        log: PathLike | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Floats:
        """Carry on learning in a Gymnasium environment, and return each episode's undiscounted sum of rewards.

        Args:
            env: Its action space must be `Discrete`.
            episodes: Stop after so many.
            steps: Stop after so many, if that is sooner. The last episode is then truncated.
            log: Write the experience, with propensities, to this .csv, .tsv or .parquet file.
            progress: Called after each episode with the fraction done.
        """
        if episodes is None and steps is None:
            raise InputError("Say how long to train: give episodes, steps or both.")
        most_episodes = math.inf if episodes is None else checks.count("episodes", episodes)
        most_steps = math.inf if steps is None else checks.count("steps", steps)
        offset, experience = first_action(env, self.actions), None if log is None else Experience(log)
        returns, taken = list[float](), 0
        while len(returns) < most_episodes and taken < most_steps:
            observation, _ = env.reset(seed=int(self._progress.random.integers(_SEEDS)))
            action: int | None = self.start(observation)
            total = 0.0
            while action is not None:
                if experience is not None:
                    experience.add_choice(observation, action, self.propensity)
                observation, reward, terminated, truncated, _ = env.step(action + offset)
                taken += 1
                truncated = truncated or taken == most_steps
                action = self.step(reward, observation, terminated, truncated)
                total += float(reward)
                if experience is not None:
                    experience.add_outcome(float(reward), observation, terminated, truncated)
            returns.append(total)
            if progress is not None:
                progress(max(len(returns) / most_episodes, taken / most_steps))
        if experience is not None:
            experience.write()
        return np.array(returns)

    def start(self, observation: ArrayLike) -> int:
        """Begin an episode in a loop of your own, and choose its first action. Any unfinished one is cut off."""
        progress = self._progress
        memory = self._memory(observation)
        columns, values = memory.features(observation)
        if progress.action is not None:
            memory.engine.end_episode()
        policy = (self._backup, self.discount, self.exploration, progress.random.random())
        progress.action = action = memory.engine.step(columns, values, *policy, 0.0, True, False, False)
        return action

    def step(
        self, reward: SupportsFloat, observation: ArrayLike, terminated: bool = False, truncated: bool = False
    ) -> int | None:
        """Learn from what followed the last action, and choose the next; None once the episode has ended.

        Nothing follows termination. After truncation the value of the last observation still counts.
        """
        progress = self._progress
        if (memory := progress.memory) is None or progress.action is None:
            self._require_sound()
            raise InputError("No episode is under way. Call start(observation) first.")
        reward = checks.number("reward", float(reward) if isinstance(reward, int | np.number) else reward)
        if terminated is not False or truncated is not False:
            terminated, truncated = _flag("terminated", terminated), _flag("truncated", truncated)
        columns, values = NO_FEATURES if terminated else memory.features(observation)
        if memory.is_scheduled:
            memory.update_step_sizes()
        policy = (self._backup, self.discount, self.exploration, progress.random.random())
        action = memory.engine.step(columns, values, *policy, reward, False, terminated, truncated)
        if action == DIVERGED:
            progress.action, progress.failure = None, DivergenceError(memory.steps, self.remedy)
            raise progress.failure
        if terminated or truncated:
            memory.engine.end_episode()
            progress.action = None
        else:
            progress.action = action
        return progress.action

    @property
    def propensity(self) -> float:
        """The probability with which `start` or `step` chose the action that it last returned."""
        if self._progress.memory is None or self._progress.action is None:
            raise InputError("No action is awaiting its outcome. Call start(observation) first.")
        return float(self._progress.memory.engine.workspace.chances[self._progress.action])

    def action_values(self, observations: ArrayLike) -> Floats:
        """A value for each action, in one observation or in each row of a matrix."""
        with np.errstate(over="ignore", invalid="ignore"):
            values = self._values(checks.float_array("observations", observations))
        if not np.isfinite(values).all():
            raise InputError("The values overflowed. Give observations on the scale of those that were learnt from.")
        return values

    def _values(self, rows: Floats) -> Floats:
        if rows.ndim == 2:
            self._memory(rows[:1]).features.require(rows.shape[1])
            return np.asarray(self.feature_map(rows) @ self.weights)
        memory = self._memory(rows)
        columns, values = memory.features(rows)
        at = columns[:, None] * self.actions + np.arange(self.actions)
        return values @ memory.engine.vector("weights", at)

    def act(self, observations: ArrayLike) -> int | Integers:
        """The best action, the first of any equals, in one observation or in each row. Nothing is learnt or drawn."""
        values = self.action_values(observations)
        return int(values.argmax()) if values.ndim == 1 else np.asarray(values.argmax(axis=1))

    @property
    def weights(self) -> Floats:
        """A copy of w, with a row for each feature and a column for each action."""
        memory = self._learnt()
        return memory.engine.vector("weights", slice(memory.features.width * self.actions)).reshape(-1, self.actions)

    @property
    def steps(self) -> int:
        """The number of steps learnt from."""
        return 0 if self._progress.memory is None else self._progress.memory.steps

    def save(self, path: PathLike) -> None:
        """Write a file from which `tdlab.load` carries on with the next episode, exactly if the last has ended."""
        memory, (feature_map, map_arrays) = self._learnt(), self.feature_map.to_archive()
        names = [entry.name for entry in fields(self) if entry.repr and entry.name != "feature_map"]
        description = {
            "kind": self.kind,
            "method": self.name,
            "settings": {name: schedules.describe(getattr(self, name)) for name in names},
            "feature_map": feature_map,
            "inputs": memory.features.inputs,
            "random": self._progress.random.bit_generator.state,
        }
        arrays: dict[str, Storable] = {name: memory.engine.vector(name) for name in memory.engine.plan.vectors}
        arrays |= dict(zip(ScalarState._fields, memory.engine.scalar_state.T, strict=True))
        arrays |= {f"feature_map/{name}": array for name, array in map_arrays.items()}
        write_archive(path, description, arrays | {"initial": self.initial_weights})

    @classmethod
    def from_archive(cls, description: Mapping[str, Any], arrays: Mapping[str, Floats]) -> "Agent":
        feature_map = FeatureMap.from_archive(description["feature_map"], within(arrays, "feature_map"))
        settings = {name: schedules.revive(value) for name, value in description["settings"].items()}
        agent = agent_named(description["method"])(feature_map, initial_weights=arrays["initial"], **settings)
        agent._progress.random.bit_generator.state = description["random"]
        agent._progress.memory = _Memory(agent, checks.count("inputs", description["inputs"]), arrays)
        agent._progress.memory.engine.end_episode()
        return agent

    def _require_sound(self) -> None:
        if failure := self._progress.failure:
            raise DivergenceError(failure.step, failure.remedy)

    def _memory(self, observation: ArrayLike) -> _Memory:
        if self._progress.memory is None:
            memory = _Memory(self, checks.float_array("observation", observation).size)
            memory.features(observation)
            self._progress.memory = memory
        return self._learnt()

    def _learnt(self) -> _Memory:
        self._require_sound()
        if self._progress.memory is None:
            raise InputError("This agent has seen no observation yet. Call train or start first.")
        return self._progress.memory


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise InputError(f"{name} is {value!r}, but it must be True or False.")
    return bool(value)


def agent_named(name: str) -> type[Agent]:
    """The agent class of that name, in any letter case."""
    methods = {kind.name: kind for kind in Agent.__subclasses__()}
    if (wanted := name.lower().replace("_", "-")) not in methods:
        raise InputError(f"There is no control method called {name!r}. Choose from {', '.join(sorted(methods))}.")
    return methods[wanted]
