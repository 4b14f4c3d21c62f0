"""The tasks on which off-policy methods are compared."""

import numpy as np

from tdlab import checks
from tdlab.arrays import Flags, Integers
from tdlab.errors import InputError
from tdlab.tasks import inputs
from tdlab.tasks.registry import built_in
from tdlab.tasks.task import Task

# Keeps a task's draws apart from those of a sample with the same seed.
_DRAWING_A_TASK = 1

# Digits are rooms, and letters are hallways.
_FLOOR_PLAN = """
11111#22222
11111#22222
11111c22222
11111#22222
11111#22222
#b####22222
00000###d##
00000#33333
00000#33333
00000a33333
00000#33333
"""
_HALLWAYS = {"0": ("a", "b"), "1": ("b", "c"), "2": ("c", "d"), "3": ("d", "a")}
_MOVES = {"up": (0, 1), "right": (1, 0), "down": (0, -1), "left": (-1, 0)}
_TILE_EDGES = (10, 7, 4)
_HABITS = {(1, 1): "left", (1, 8): "left", (8, 1): "right", (8, 8): "right"}


@built_in("collision")
def collision(seed: int = 0, discount: float = 0.9) -> Task:
    """Eight states on the way to a wall (Ghiassian and Sutton, 2021). Each has three of six features, by `seed`.

    The target drives forward (action 0) and is paid 1 on collision. In the last four states, the behaviour
    turns away half the time.
    """
    states = np.arange(9)
    forward, turn = np.eye(9, k=1), np.tile(states == 8, (9, 1))
    rewards = np.outer(states == 7, [1, 0])
    features = _random(seed).permuted(np.tile([1, 1, 1, 0, 0, 0], (9, 1)), axis=1)
    behavior = np.where(states[:, None] < 4, [1, 0], 0.5)
    transitions = np.stack([forward, turn], axis=1)
    return Task(transitions, rewards, features, [1, 0], behavior, discount, (states < 4) / 4, states == 8)


@built_in("rooms")
@built_in("high-variance-rooms", high_variance=True)
def rooms(high_variance: bool = False, discount: float = 0.9) -> list[Task]:
    """Eight predictions in four rooms: from each room, the way to each hallway (Ghiassian and Sutton, 2021).

    The behaviour moves at random for ever. With `high_variance`, it goes one way 97% of the time in four cells,
    where ratios reach 100. A prediction is active in its room and that room's other hallway.
    """
    plan = np.array([list(row) for row in reversed(_FLOOR_PLAN.split())]).T
    cells, labels = np.argwhere(plan != "#"), plan[plan != "#"]
    numbers = {tuple(cell): state for state, cell in enumerate(cells)}
    landings = np.array(
        [[numbers.get(tuple(cell + move), state) for move in _MOVES.values()] for state, cell in enumerate(cells)]
    )
    behavior = np.full(landings.shape, 0.25)
    if high_variance:
        for cell, habit in _HABITS.items():
            behavior[numbers[cell]] = [0.97 if move == habit else 0.01 for move in _MOVES]
    features = np.hstack([np.eye(4)[(cells >= edge) @ [1, 2]] for edge in _TILE_EDGES])
    transitions, start = np.eye(len(cells))[landings], np.eye(len(cells))[numbers[0, 0]]

    def prediction(goal: Flags, active: Flags) -> Task:
        distances: Integers = np.abs(cells - cells[goal]).sum(axis=1)
        nearer = distances[landings] < distances[:, None]
        target = behavior.copy()
        target[active] = nearer[active] / nearer[active].sum(axis=1, keepdims=True)
        return Task(transitions, goal[landings], features, target, behavior, discount, start, active=active)

    return [
        prediction(labels == goal, np.isin(labels, [room, other]))
        for room, hallways in _HALLWAYS.items()
        for goal, other in (hallways, hallways[::-1])
    ]


@built_in("random-mdp")
def random_mdp(
    seed: int = 0, states: int = 30, actions: int = 4, features: int = 8, branching: int = 4, discount: float = 0.9
) -> Task:
    """A continuing off-policy task, all drawn from `seed`.

    Each action leads to `branching` states with random probabilities; action 0 can always reach the next state
    round a ring, so every state is visited. Mean rewards are standard normal, and features are uniform in [0, 1].
    The target is uniform over all policies, and the behaviour is half another such policy and half even.
    """
    sizes = {"states": states, "actions": actions, "features": features, "branching": branching}
    for name, size in sizes.items():
        inputs.require_size(name, checks.count(name, size))
    if branching > states:
        raise InputError(f"branching is {branching}, but there are only {states} states. Lower it.")
    random = _random(seed)
    priorities = random.random((states, actions, states))
    priorities[np.arange(states), 0, np.roll(np.arange(states), -1)] = -1
    successors = np.argsort(priorities)[..., :branching]
    transitions = np.zeros_like(priorities)
    np.put_along_axis(transitions, successors, random.dirichlet(np.ones(branching), (states, actions)), axis=2)
    target, leaning = random.dirichlet(np.ones(actions), (2, states))
    rewards, table = random.normal(size=(states, actions)), random.random((states, features))
    return Task(transitions, rewards, table, target, (leaning + 1 / actions) / 2, discount)


def _random(seed: int) -> np.random.Generator:
    return np.random.default_rng([checks.count("seed", seed, 0), _DRAWING_A_TASK])
