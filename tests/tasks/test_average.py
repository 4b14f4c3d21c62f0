import numpy as np
import pytest
from numpy.testing import assert_allclose

import tdlab as td


def test_the_books_periodic_ring():
    # Exercise 10.7: three states in a ring, and a reward of 1 on arriving in the first.
    ring = td.Task(np.eye(3)[[1, 2, 0]][:, None], [[0], [0], [1]], np.eye(3), [1], [1], 0.5)
    assert ring.average_reward() == pytest.approx(1 / 3)
    assert_allclose(ring.differential_values(), [-1 / 3, 0, 1 / 3], atol=1e-14)


def test_they_are_the_limit_of_discounted_values():
    task, values = td.tasks.random_mdp(), td.tasks.random_mdp(discount=1 - 1e-5).true_values()
    assert_allclose(values - task.average_reward() / 1e-5, task.differential_values(), atol=1e-3)


def test_episodes_follow_one_another():
    # From the middle of five states, a walk takes 9 steps on average and earns 1/2.
    assert td.tasks.random_walk_5().average_reward() == pytest.approx(1 / 18)


def test_tasks_with_no_single_average_are_refused():
    stay_or_switch = np.stack([np.eye(2), 1 - np.eye(2)], axis=1)
    with pytest.raises(td.InputError, match="2 recurrent classes"):
        td.Task(stay_or_switch, np.eye(2), np.eye(2), [1, 0], [0.5, 0.5], 0.9).average_reward()
    with pytest.raises(td.InputError, match="active"):
        td.tasks.rooms()[0].differential_values()
