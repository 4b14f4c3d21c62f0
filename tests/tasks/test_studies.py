import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tdlab as td


def root_errors(task):
    """Of zero weights, the best ones, and the limits of TD(0), TD(0.9) and ETD(0)."""
    limits = task.fixed_point(), task.fixed_point(0.9), task.fixed_point(method="etd")
    return [task.value_error(weights) ** 0.5 for weights in (task.initial_weights, task.best_weights(), *limits)]


def test_collision():
    task = td.tasks.collision(seed=3)
    assert_allclose(task.true_values()[:8], 0.9 ** np.arange(7, -1, -1))
    assert_allclose(task.state_distribution()[:8] * 35, [2, 4, 6, 8, 8, 4, 2, 1])
    assert round(task.value_error(np.zeros(6)) ** 0.5, 5) == 0.68908
    assert_array_equal(np.sort(task.features[:8]), np.tile([0, 0, 0, 1, 1, 1], (8, 1)))


def test_collisions_limits_over_many_sets_of_features():
    errors = np.array([root_errors(td.tasks.collision(seed))[1:] for seed in range(100)])
    # The reference is a mean over 50 other draws.
    standard_errors = errors.std(axis=0, ddof=1) * np.sqrt(1 / 50 + 1 / 100)
    assert np.all(np.abs(errors.mean(axis=0) - [0.0713, 0.3061, 0.0744, 0.1111]) < 3 * standard_errors)


@pytest.mark.parametrize(
    ("name", "expected", "largest_ratio"),
    [
        ("rooms", [0.72294, 0.07518, 0.22679, 0.07700, 0.08105], 4),
        ("high-variance-rooms", [0.70927, 0.07223, 0.26897, 0.07513, 0.07742], 100),
    ],
)
def test_rooms(name, expected, largest_ratio):
    tasks = td.tasks.for_run(name)
    assert [task.active.sum() for task in tasks] == [26, 26, 26, 26, 31, 31, 21, 21]
    assert tasks[0].features.shape == (104, 12)
    assert max(task.outcomes().transitions.ratios.max() for task in tasks) == pytest.approx(largest_ratio)
    assert_allclose(np.mean([root_errors(task) for task in tasks], axis=0), expected, atol=5e-6, rtol=0)


def test_rooms_share_one_walk_and_are_blank_where_inactive():
    samples = [task.sample(3000, seed=5) for task in td.tasks.rooms()]
    # Every cell is active for two predictions: its room's, or for a hallway one on each side.
    assert_array_equal(sum(data.interest for data in samples), 2)
    for data in samples:
        idle = data.interest == 0
        assert not any(array[idle].any() for array in (data.features, data.rewards, data.discount))
        assert_array_equal(data.discount[:-1] > 0, ~idle[:-1] & ~idle[1:])


def test_a_task_must_be_active_somewhere(problem):
    with pytest.raises(td.InputError, match="no active state"):
        td.Task(**problem, active=np.zeros(6)).fixed_point()


@pytest.mark.parametrize("name", ["collision", "random-mdp"])
def test_the_seed_decides_what_is_random(name):
    (first,), (other,) = td.tasks.for_run(name, 1), td.tasks.for_run(name, 2)
    assert_array_equal(first.features, td.tasks.BUILT_IN[name](seed=1).features)
    assert not np.array_equal(first.features, other.features)


@pytest.mark.parametrize("seed", range(5))
def test_a_random_mdp_visits_every_state(seed):
    task = td.tasks.random_mdp(seed, states=12, actions=2, features=3, branching=1)
    assert task.state_distribution().all()
    assert (task.rank, len(task.outcomes().states), task.on_policy) == (3, 24, False)


def test_expected_emphatic_td_solves_bairds_problem():
    task = td.tasks.baird()
    weights = task.expected_learning("etd", 1000, 0.03).weights
    assert_allclose(weights, 22 / 13 * np.array([1, 1, 1, 1, 1, 1, 4, -2]))
    assert task.value_error(weights) ** 0.5 < 1e-12
