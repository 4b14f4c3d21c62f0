"""The textbook tasks. An episodic one has its terminal states last, so that state 0 is a real one."""

import numpy as np
from numpy.typing import ArrayLike

from tdlab import checks
from tdlab.arrays import Floats
from tdlab.errors import InputError
from tdlab.tasks.registry import built_in
from tdlab.tasks.task import Task


@built_in("baird")
def baird(discount: float = 0.99) -> Task:
    """Baird's star, on which off-policy TD diverges although the features can represent every value.

    Action 0 goes to one of six outer states and action 1, the target's choice, to the centre.
    """
    moves = np.array([[1 / 6] * 6 + [0], [0] * 6 + [1]])
    features = np.column_stack([np.diag([2] * 6 + [1]), [1] * 6 + [2]])
    return Task(
        np.tile(moves, (7, 1, 1)),
        np.zeros((7, 2)),
        features,
        target=[0, 1],
        behavior=[6 / 7, 1 / 7],
        discount=discount,
        initial_weights=[1, 1, 1, 1, 1, 1, 10, 1],
    )


@built_in("boyan")
def boyan(discount: float = 1.0, skip_to_end: bool = True) -> Task:
    """Boyan's chain: 12 places from the end, move one or two nearer. Four hat features are exact.

    Without `skip_to_end`, as in the TDRC paper's code, the last two moves are always single ones.
    """
    chain = (np.eye(13, k=1) + np.eye(13, k=2)) / 2
    chain[11, 12] = 1
    if not skip_to_end:
        chain[10, 11:] = 1, 0
    features = np.maximum(0, 1 - np.abs(np.arange(13)[:, None] / 4 - np.arange(4)))
    return _episodes(chain[:12], np.array([-3] * 11 + [-2])[:, None], features[:12], np.eye(12)[0], discount)


@built_in("random-walk-5")
@built_in("random-walk-5-inverted", features="inverted")
@built_in("random-walk-5-dependent", features="dependent")
@built_in("random-walk-5-off-policy", features="dependent", off_policy=True)
@built_in("off-policy-walk-tabular", off_policy=True)
@built_in("off-policy-walk-inverted", features="inverted", off_policy=True)
@built_in("off-policy-walk-dependent", features="dependent", off_policy=True)
def random_walk_5(features: str = "tabular", off_policy: bool = False, discount: float = 1.0) -> Task:
    """Five states in a row, with "tabular", "inverted" or "dependent" features of unit length.

    Leaving on the right pays 1. Off-policy, leaving on the left pays -1 and the target goes right 60% of
    the time.
    """
    patterns = {"tabular": np.eye(5), "inverted": 1 - np.eye(5), "dependent": np.tri(5, 3) - np.tri(5, 3, -3)}
    if features not in patterns:
        raise InputError(f"features is {features!r}. Choose from {', '.join(patterns)}.")
    rows = patterns[features] / np.linalg.norm(patterns[features], axis=1, keepdims=True)
    return _walk(rows, discount, left_reward=-1 if off_policy else 0, right=0.6 if off_policy else 0.5)


@built_in("random-walk-19")
def random_walk_19(discount: float = 1.0) -> Task:
    """Nineteen one-hot states in a row. Leaving pays -1 on the left and 1 on the right."""
    return _walk(np.eye(19), discount)


@built_in("random-walk-1000")
def random_walk_1000(groups: int = 10, discount: float = 1.0) -> Task:
    """A thousand states in a row, with jumps of up to 100 and one feature for each group of neighbours."""
    groups = checks.count("groups", groups)
    return _walk(np.arange(1000)[:, None] * groups // 1000 == np.arange(groups), discount, reach=100)


@built_in("w-to-2w")
def w_to_2w(discount: float = 0.9) -> Task:
    """Two states valued w and 2w. The target stays in the second; TD diverges for discounts above 5/6."""
    return Task(_CHOOSE_NEXT, np.zeros((2, 2)), [[1], [2]], [0, 1], [0.5, 0.5], discount, initial_weights=[1])


@built_in("a-split")
def a_split(discount: float = 1.0) -> Task:
    """A leads to B or C, which end with 1 and 0. Minimising the TD error gets even a table wrong."""
    chain = np.array([[0, 0.5, 0.5, 0], [0, 0, 0, 1], [0, 0, 0, 1]])
    return _episodes(chain, [[0], [1], [0]], np.eye(3), [1, 0, 0], discount)


@built_in("a-presplit")
def a_presplit(discount: float = 1.0) -> Task:
    """A-split with A as two look-alike states. Minimising the Bellman error gets it wrong too."""
    chain, features = np.eye(5)[[2, 3, 4, 4]], np.eye(3)[[0, 0, 1, 2]]
    return _episodes(chain, [[0], [0], [1], [0]], features, [0.5, 0.5, 0, 0], discount)


@built_in("kolter")
def kolter(share: float = 0.7, epsilon: float = 0.001, discount: float = 0.99) -> Task:
    """Kolter's two states, whose values (1, 1.05) the one feature misses by only `epsilon`.

    The behaviour spends `share` of its steps in the first. Near 0.7114 the fixed point's error is unbounded.
    """
    share = checks.number("share", share, 0, 1)
    values = np.array([1, 1.05])
    rewards = values - checks.number("discount", discount, 0, 1) * values.mean()
    features = [[1.0], [1.05 + epsilon]]
    return Task(_CHOOSE_NEXT, np.tile(rewards, (2, 1)).T, features, [0.5, 0.5], [share, 1 - share], discount)


_CHOOSE_NEXT = np.tile(np.eye(2), (2, 1, 1))


def _episodes(chain: ArrayLike, rewards: ArrayLike, features: Floats, start: ArrayLike, discount: float) -> Task:
    """A task with one action, from the rows of its non-terminal states; `chain` has a column for the end."""
    chain, rewards, padded = (np.pad(rows, ((0, 1), (0, 0))) for rows in (chain, rewards, features))
    terminal = np.arange(len(padded)) == len(features)
    return Task(chain[:, None], rewards, padded, [1], [1], discount, np.pad(start, (0, 1)), terminal)


def _walk(features: Floats, discount: float, reach: int = 1, left_reward: float = -1, right: float = 0.5) -> Task:
    """Start in the middle of a row; the actions jump left and right by 1 to `reach` states."""
    size = len(features)
    left_exit, right_exit = size, size + 1
    origins, actions, lengths = np.indices((size, 2, reach))
    landings = origins + (2 * actions - 1) * (lengths + 1)
    landings = np.select([landings < 0, landings >= size], [left_exit, right_exit], landings)
    transitions, rewards = np.zeros((2, size + 2, 2, size + 2))
    np.add.at(transitions, (origins, actions, landings), 1 / reach)
    rewards[..., left_exit], rewards[..., right_exit] = left_reward, 1
    states = np.arange(size + 2)
    return Task(
        transitions,
        rewards,
        np.pad(features, ((0, 2), (0, 0))),
        target=[1 - right, right],
        behavior=[0.5, 0.5],
        discount=discount,
        start=states == (size - 1) // 2,
        terminal=states >= size,
    )
