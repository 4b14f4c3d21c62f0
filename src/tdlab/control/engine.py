"""The sparse engine, fed with state-action features by an ε-greedy policy in one compiled call a step.

Each action has its own copy of the state's features: feature i of action a is number i × actions + a, so that all of
a state's action values come from the same cache lines. The update itself is the engine's.
"""

import functools
import math
from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

import numba
import numpy as np

from tdlab.arrays import Flags, Floats, Integers
from tdlab.compiling import Function, inlined, read_only, variant
from tdlab.engines.csr import CsrArrays
from tdlab.engines.plan import EngineSettings, Plan, Row, ScalarState, read_scalar_state, write_fields
from tdlab.engines.sparse import SparseEngine, row_loop, split_scalars

DIVERGED = -1
_REWARD, _DISCOUNT, _RATIO, _STEP_SIZE = map(Row._fields.index, ("reward", "discount", "ratio", "step_size"))
_INCOMING_DISCOUNT = ScalarState._fields.index("incoming_discount")


class Backup(IntEnum):
    """Which actions of the next state a step bootstraps from, and what becomes of the trace."""

    SAMPLED = 0
    EXPECTED = 1
    GREEDY_CUT = 2
    """The greedy ones. Any other action cuts the trace."""
    GREEDY_WEIGHTED = 3
    """The greedy ones. The trace is weighted by each action's importance ratio."""


class Workspace(NamedTuple):
    """The engine's own arrays, and one transition. `x` and `next_x` are CSR matrices of one row."""

    table: Floats
    live: Integers
    live_count: Integers
    carried: Floats
    scalar_state: Floats
    trace_column: int
    reward_feature: float
    settings: Floats
    row: Floats
    ends: Flags
    x: CsrArrays
    next_x: CsrArrays
    action_values: Floats
    greedy: Floats
    chances: Floats


class ControlEngine(SparseEngine):
    """Learns `actions` values for each state. It trusts its caller for indices, dtypes and the order of calls.

    A `reward_feature` above 0 is one more feature, the last, which x has and x' lacks. Its part of w·x is then R̄.
    """

    def __init__(
        self,
        plan: Plan,
        settings: EngineSettings,
        vectors: Mapping[str, Floats],
        actions: int,
        reward_feature: float = 0.0,
    ) -> None:
        super().__init__(plan, settings, vectors)
        size = self.feature_count
        x, next_x = ((np.zeros(2, np.uint32), np.empty(size, np.uint32), np.empty(size)) for _ in range(2))
        row = np.array(Row(0.0, 0.0, 1.0, False, False, math.nan, 1.0, 0.0, 0.0))
        own = (*self.arrays[:4], self.scalar_state)  # Not a view of it, which a copy would detach.
        transition = (np.array(settings), row, np.zeros(2, bool), x, next_x)
        self.workspace = Workspace(*own, plan.columns[2], reward_feature, *transition, *np.zeros((3, actions)))
        self._bind()

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("step", "end_episode")}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._bind()

    def set_step_sizes(self, step_size: float, secondary_step_size: float) -> None:
        self.workspace.row[_STEP_SIZE:] = step_size, secondary_step_size

    def _bind(self) -> None:
        step, end_episode = _kernels(self.plan, numba.typeof(self.workspace))
        self.step = functools.partial(step, self.workspace)
        self.end_episode = functools.partial(end_episode, self.workspace)


@inlined
def choose(space: Workspace, columns: Integers, values: Floats, exploration: float, uniform: float) -> int:
    """Draw an ε-greedy action in the state with these features. Equal best actions share the greedy choice."""
    table, pending, actions = space.table, space.carried[0], len(space.chances)
    best, ties = -math.inf, 0
    for action in range(actions):
        value = 0.0
        for k in range(len(columns)):
            at = np.uint64(columns[k] * actions + action)
            value += values[k] * (table[at, 0] + pending * table[at, space.trace_column])
        space.action_values[action] = value
        best, ties = max(best, value), 1 if value > best else ties + (value == best)
    chosen, below = 0, 0.0
    for action in range(actions):
        space.greedy[action] = 1 / ties if space.action_values[action] == best else 0.0
        space.chances[action] = chance = exploration / actions + (1 - exploration) * space.greedy[action]
        if chance > 0 and below <= uniform:
            chosen = action
        below += chance
    return chosen


@inlined
def add_action(space: Workspace, row: CsrArrays, columns: Integers, values: Floats, action: int, weight: float) -> None:
    """Add `weight` times the features of a state and an action to a row."""
    starts, all_columns, all_values = row
    first = starts[1]
    for k in range(len(columns)):
        all_columns[first + k] = columns[k] * len(space.chances) + action
        all_values[first + k] = weight * values[k]
    starts[1] = first + len(columns)


@inlined
def clear(row: CsrArrays) -> None:
    row[0][1] = 0


def transition_learner(plan: Plan) -> Callable[[Workspace, float, float, bool, bool], bool]:
    """A function that gives the engine the step from `x` to `next_x`, and empties both. It is False on divergence."""
    learn_rows = inlined(row_loop(plan))

    @inlined
    def learn(space: Workspace, reward: float, discount: float, terminated: bool, truncated: bool) -> bool:
        row, ends, fixed = space.row, space.ends, space.settings
        row[_REWARD], row[_DISCOUNT], ends[0], ends[1] = reward, discount, terminated, truncated
        rows = (row[0:1], row[1:2], row[2:3], ends[0:1], ends[1:2], row[5:6], row[6:7], row[7:8], row[8:9])
        saved, settings = (
            split_scalars(space.carried, space.scalar_state[0]),
            EngineSettings(fixed[0], fixed[1], fixed[2], fixed[3]),
        )
        is_sound = learn_rows(space.table, space.live, space.live_count, saved, settings, rows, space.x, space.next_x)
        clear(space.x)
        clear(space.next_x)
        return is_sound

    return learn


@functools.cache
def _kernels(plan: Plan, workspace_type: object) -> tuple[Callable[..., int], Callable[..., None]]:
    learn = transition_learner(plan)

    def step(
        space: Workspace,
        columns: Integers,
        values: Floats,
        backup: int,
        discount: float,
        exploration: float,
        uniform: float,
        reward: float,
        first: bool,
        terminated: bool,
        truncated: bool,
    ) -> int:
        action = choose(space, columns, values, exploration, uniform)
        if not first:
            if backup == Backup.SAMPLED:
                add_action(space, space.next_x, columns, values, action, 1.0)
            else:
                target = space.chances if backup == Backup.EXPECTED else space.greedy
                for each in range(len(target)):
                    if target[each]:
                        add_action(space, space.next_x, columns, values, each, target[each])
            # Truncation is just what Watkins's cut needs: it bootstraps, and then drops the trace.
            is_cut = truncated or (backup == Backup.GREEDY_CUT and not space.greedy[action])
            if not learn(space, reward, discount, terminated, is_cut):
                return DIVERGED
        clear(space.x)  # Ctrl-C may have come between an episode's first step and the caller's note of it.
        add_action(space, space.x, columns, values, action, 1.0)
        if space.reward_feature:
            starts, all_columns, all_values = space.x
            all_columns[starts[1]], all_values[starts[1]] = len(space.table) - 1, space.reward_feature
            starts[1] += 1
        space.row[_RATIO] = space.greedy[action] / space.chances[action] if backup == Backup.GREEDY_WEIGHTED else 1.0
        return action

    def end_episode(space: Workspace) -> None:
        """An empty step folds the trace into the weights. A saved copy then differs not even by rounding."""
        space.scalar_state[0, _INCOMING_DISCOUNT] = 0.0
        scalar_state = read_scalar_state(space.scalar_state[0])
        clear(space.x)
        learn(space, 0.0, 0.0, True, False)
        write_fields(space.scalar_state[0], scalar_state)

    features = (read_only(np.int32, 1, "C"), read_only(np.float64, 1, "C"))
    signature = (workspace_type, *features, numba.intp, *[numba.float64] * 4, *[numba.boolean] * 3)
    return _entry_point(step, signature, plan), _entry_point(end_episode, (workspace_type,), plan)


def _entry_point(function: Function, signature: tuple[object, ...], plan: Plan) -> Function:
    """Numba's dispatcher would take longer to check the workspace's types than the step takes."""
    compiled: Any = variant(function, signature, plan.identity, atomic=True)
    entry: Function = compiled.get_overload(signature)
    return entry
