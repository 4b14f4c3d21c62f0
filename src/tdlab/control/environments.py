"""What an agent needs to know of a Gymnasium environment's spaces."""

from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tdlab import checks
from tdlab.arrays import Floats
from tdlab.errors import InputError, optional
from tdlab.features import FeatureMap, OneHot, Tiles
from tdlab.features.ranges import Ranged
from tdlab.tables.table import listing

if TYPE_CHECKING:
    import gymnasium

Environment: TypeAlias = "gymnasium.Env[Any, Any]"

_UNBOUNDED = 1e30  # Some environments write infinity as the largest float32.
_MOST_TILES, _MOST_INPUTS = 1 << 20, 32


def make(name: str, time_limit: int | None = None) -> Environment:
    gymnasium = optional("gymnasium", "Training needs Gymnasium", "tdlab[gymnasium]")
    limit = None if time_limit is None else checks.count("time_limit", time_limit)
    try:
        env: Environment = gymnasium.make(name, max_episode_steps=limit)
    except (gymnasium.error.Error, ImportError, ValueError) as error:
        raise InputError(f"Gymnasium can't make {name!r}: {error}") from None
    return env


def action_count(env: Environment) -> int:
    space = getattr(env, "action_space", None)
    if space is None:
        raise InputError(f"{env!r} is not an environment. Give one such as gymnasium.make('MountainCar-v0').")
    if not isinstance(space, _spaces().Discrete):
        raise InputError(f"The action space is {space}, but an agent needs a Discrete one, in a single environment.")
    return int(space.n)


def first_action(env: Environment, actions: int) -> int:
    """What the environment calls the agent's action 0."""
    if (count := action_count(env)) != actions:
        raise InputError(f"The environment has {count} actions, but this agent has {actions}. Give actions={count}.")
    return int(getattr(env.action_space, "start", 0))


def features_for(env: Environment, low: ArrayLike | None = None, high: ArrayLike | None = None) -> FeatureMap:
    """A feature for each discrete observation, or tiles over a box: coarser, and in more grids, as inputs multiply.

    Args:
        env: A Gymnasium environment.
        low: The least value of each number in an observation, in place of the space's. An unbounded one needs it.
        high: Likewise the greatest. Values beyond the range count as its edge.
    """
    space, spaces = env.observation_space, _spaces()
    parts = space.spaces if isinstance(space, spaces.Tuple) else [space]
    discrete = [(part.start, part.n) for part in parts if isinstance(part, spaces.Discrete)]
    if len(discrete) == len(parts):
        if low is not None or high is not None:
            raise InputError(f"The observations are discrete, {space}, so they have no ranges. Leave out low and high.")
        first, counts = np.array(discrete).T
        if len(parts) == 1 and not first[0]:
            return OneHot(int(counts[0]))
        return Tiles(counts.tolist(), 1, low=first - 0.5, high=first + counts - 0.5)
    least, most = _box(env, low, high)
    if (inputs := least.size) > _MOST_INPUTS:
        raise InputError(f"An observation has {inputs:,} numbers, too many to tile together. Give a feature map.")
    tilings = max(8, 1 << (4 * inputs - 1).bit_length())  # Sutton & Barto §9.5.4: a power of 2, at least 4 an input.
    tiles = 8 if inputs <= 2 else 4 if inputs <= 4 else 3
    size = _MOST_TILES if tilings * (tiles + 1) ** inputs > _MOST_TILES else None
    return Tiles(tiles, tilings, low=least, high=most, size=size)


def with_ranges(feature_map: FeatureMap, env: Environment, low: ArrayLike | None, high: ArrayLike | None) -> FeatureMap:
    """The map, with any ranges that it lacks taken from the corners of the space."""
    if any(isinstance(part, Ranged) and (part.low is None or part.high is None) for part in feature_map.walk()):
        return feature_map.fit(_box(env, low, high))
    if low is not None or high is not None:
        raise InputError("This feature map lacks no ranges. Leave out low and high.")
    return feature_map


def _box(env: Environment, low: ArrayLike | None, high: ArrayLike | None) -> tuple[Floats, Floats]:
    if not isinstance(space := env.observation_space, _spaces().Box):
        raise InputError(f"The observations, {space}, are not a Box. Wrap the environment in FlattenObservation.")
    least, most = _bounds("low", low, space.low), _bounds("high", high, space.high)
    if unbounded := np.flatnonzero(np.maximum(-least, most) >= _UNBOUNDED).tolist():
        ranges = listing([f"{a:.3g} to {b:.3g}" for a, b in zip(least, most, strict=True)])
        raise InputError(
            f"The features need ranges, but {len(unbounded)} of the {least.size} numbers in an observation are "
            f"unbounded: {ranges}. Give low and high (--low and --high), each with {least.size} values."
        )
    return least, most


def _bounds(name: str, given: ArrayLike | None, own: Floats) -> Floats:
    bounds = np.ravel(own if given is None else checks.bounded_array(name, given)).astype(np.float64)
    if bounds.size != own.size:
        raise InputError(f"{name} has {bounds.size} values, but an observation has {own.size}. Give one for each.")
    return bounds


def _spaces() -> ModuleType:
    spaces: ModuleType = optional("gymnasium.spaces", "Training needs Gymnasium", "tdlab[gymnasium]")
    return spaces
