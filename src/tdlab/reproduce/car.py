"""Mountain Car and n-step Sarsa in one compiled loop, since Gymnasium's step would take minutes for a figure."""

import functools
import math
import threading
from collections.abc import Callable

import numba
import numpy as np

from tdlab.arrays import Floats, Integers
from tdlab.compiling import inlined, variant
from tdlab.control.engine import ControlEngine, Workspace, add_action, choose, transition_learner
from tdlab.engines.plan import Plan
from tdlab.features import Tiles
from tdlab.learners import TD

LONGEST_EPISODE = 10_000  # A rare run has an episode that would never end.
_LEFT, _GOAL, _TOP_SPEED = -1.2, 0.5, 0.07
_ACTIONS, _TILES, _TILINGS = 3, 8, 8
_CELLS = _TILES * _TILINGS
_DRAWS = 1 << 14  # They are reused in turn. They only break ties, which end once each action has been tried.
_COMPILING = threading.Lock()

TILES = Tiles(_TILES, _TILINGS, low=[_LEFT, -_TOP_SPEED], high=[_GOAL, _TOP_SPEED])


@inlined
def drive(position: float, velocity: float, action: int) -> tuple[float, float, bool]:
    """The next position and velocity, and whether the car has arrived, as in Gymnasium's MountainCar-v0."""
    velocity += (action - 1) * 0.001 - 0.0025 * math.cos(3 * position)
    velocity = min(max(velocity, -_TOP_SPEED), _TOP_SPEED)
    position = min(max(position + velocity, _LEFT), 0.6)
    velocity = max(velocity, 0.0) if position == _LEFT else velocity
    return position, velocity, position >= _GOAL and velocity >= 0


def episode_lengths(n: int, step_size: float, episodes: int, seed: int) -> Floats:
    """One run of greedy n-step Sarsa, with α = step_size / tilings. It is NaN from the episode in which it diverges."""
    learner, size, random = TD(step_size / _TILINGS), TILES.width(2) * _ACTIONS, np.random.default_rng(seed)
    engine = ControlEngine(learner.plan(), learner.engine_settings(size), {"weights": np.zeros(size)}, _ACTIONS)
    engine.set_step_sizes(*learner.engine_step_sizes())
    lengths = np.full(episodes, np.nan)
    draws = (random.uniform(-0.6, -0.4, episodes), random.random(_DRAWS))
    arguments = (engine.workspace, _tiles_by_cell(), np.ones(_TILINGS), *draws, np.zeros((n, 2), np.int64), lengths)
    with _COMPILING:
        run = _kernel(engine.plan, tuple(map(numba.typeof, arguments)))
    run(*arguments)
    return lengths


@functools.cache
def _tiles_by_cell() -> Integers:
    """The grids' edges cut the box into cells, within each of which the same tiles are active."""
    centres = (np.indices((_CELLS, _CELLS)).reshape(2, -1).T + 0.5) / _CELLS
    return TILES.indices(np.array(TILES.low) + centres * np.subtract(np.array(TILES.high), np.array(TILES.low)))


@inlined
def _cell(position: float, velocity: float) -> int:
    along, speed = (position - _LEFT) / (_GOAL - _LEFT), (velocity + _TOP_SPEED) / (2 * _TOP_SPEED)
    return min(int(along * _CELLS), _CELLS - 1) * _CELLS + min(int(speed * _CELLS), _CELLS - 1)


@functools.cache
def _kernel(plan: Plan, signature: tuple[object, ...]) -> Callable[..., None]:
    learn = transition_learner(plan)

    def run(
        space: Workspace,
        tiles: Integers,
        ones: Floats,
        starts: Floats,
        draws: Floats,
        recent: Integers,
        lengths: Integers,
    ) -> None:
        n, drawn = len(recent), 0
        for episode in range(len(lengths)):
            position, velocity, t, arrived = starts[episode], 0.0, 0, False
            while not arrived and t < LONGEST_EPISODE:
                cell = _cell(position, velocity)
                action = choose(space, tiles[cell], ones, 0.0, draws[drawn % _DRAWS])
                if t >= n:
                    add_action(space, space.x, tiles[recent[t % n, 0]], ones, recent[t % n, 1], 1.0)
                    add_action(space, space.next_x, tiles[cell], ones, action, 1.0)
                    if not learn(space, -float(n), 1.0, False, False):
                        return
                recent[t % n, 0], recent[t % n, 1] = cell, action
                position, velocity, arrived = drive(position, velocity, action)
                t, drawn = t + 1, drawn + 1
            for earlier in range(max(0, t - n) if arrived else t, t):
                add_action(space, space.x, tiles[recent[earlier % n, 0]], ones, recent[earlier % n, 1], 1.0)
                if not learn(space, float(earlier - t), 1.0, True, False):
                    return
            lengths[episode] = t

    return variant(run, signature, plan.identity)
