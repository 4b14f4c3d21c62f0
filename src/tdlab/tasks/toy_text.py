"""Read the transition table of a Gymnasium toy-text environment."""

from typing import Any, NamedTuple

import numpy as np

from tdlab import checks
from tdlab.arrays import Floats
from tdlab.errors import InputError, optional
from tdlab.tasks import inputs
from tdlab.tasks.outcomes import Outcomes

# These only watch, or set the time limit, which a task leaves out.
_HARMLESS_WRAPPERS = (
    "TimeLimit",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "HumanRendering",
)


class Environment(NamedTuple):
    outcomes: Outcomes
    start: Floats
    actions: int


def read(env: object, discount: float) -> Environment:
    discount = checks.number("discount", discount, 0, 1)
    core = _unwrap(env)
    if not (hasattr(core, "P") and hasattr(core, "initial_state_distrib")):
        raise InputError(
            f"{type(core).__name__} has no table of transitions (P) and of start states "
            "(initial_state_distrib). Use a toy-text environment, such as FrozenLake-v1."
        )
    if getattr(core, "fickle_passenger", False):
        raise InputError("Taxi's table of transitions leaves out the fickle passenger. Turn that option off.")
    states, actions = int(core.observation_space.n), int(core.action_space.n)
    inputs.require_size("states", states)
    rows = [
        (state, action, next_state, probability, reward, discount, terminated)
        for state, action in np.ndindex(states, actions)
        for probability, next_state, reward, terminated in core.P[state][action]
    ]
    columns = checks.bounded_array("The environment's P", rows).T
    types = (int, int, int, float, float, float, bool)
    outcomes = Outcomes._make(column.astype(kind) for column, kind in zip(columns, types, strict=True))
    inputs.normalized("The environment's P", outcomes.totals(states, actions))
    return Environment(outcomes, core.initial_state_distrib, actions)


def _unwrap(env: Any) -> Any:
    gymnasium = optional("gymnasium", "This needs Gymnasium", "tdlab[gymnasium]")
    if isinstance(env, str):
        try:
            env = gymnasium.make(env)
        except (gymnasium.error.Error, ImportError, ValueError) as error:
            raise InputError(f"Gymnasium can't make {env!r}: {error}") from None
    harmless = [gymnasium.Wrapper, *(getattr(gymnasium.wrappers, name) for name in _HARMLESS_WRAPPERS)]
    while isinstance(env, gymnasium.Wrapper):
        for name in ("step", "reset"):
            if getattr(getattr(env, name), "__func__", None) not in [getattr(kind, name) for kind in harmless]:
                raise InputError(
                    f"{type(env).__name__} has its own {name}. If that changes rewards, actions or states, the table "
                    "of transitions doesn't show it. Pass the environment without it, or give td.Task your own arrays."
                )
        env = env.env
    definitions = [kind for kind in type(env).__mro__ if "step" in vars(kind) and kind is not gymnasium.Env]
    if hasattr(env, "P") and len(definitions) > 1:
        raise InputError(
            f"{type(env).__name__} replaces the step that its table of transitions describes. Make the change "
            "in the table (P) instead, or give td.Task your own arrays."
        )
    return env
