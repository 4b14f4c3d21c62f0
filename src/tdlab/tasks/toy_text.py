"""Read the transition table of a Gymnasium toy-text environment."""

from typing import Any, NamedTuple

import numpy as np

from tdlab import checks
from tdlab.arrays import Floats
from tdlab.errors import InputError, optional
from tdlab.tasks import inputs
from tdlab.tasks.outcomes import Outcomes


class Environment(NamedTuple):
    outcomes: Outcomes
    start: Floats
    actions: int


def read(env: Any, discount: float) -> Environment:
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
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.RewardWrapper | gymnasium.ActionWrapper):
            raise InputError(
                f"{type(env).__name__} changes rewards or actions in ways that the table of transitions "
                "doesn't show. Pass the environment without it."
            )
        env = env.env
    return env
