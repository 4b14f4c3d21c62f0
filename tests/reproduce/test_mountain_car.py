import gymnasium
import numba
import numpy as np
import pytest

from tdlab import reproduce
from tdlab.reproduce import car


def test_the_compiled_car_follows_gymnasiums_step_for_step():
    env, random, seen = gymnasium.make("MountainCar-v0").unwrapped, np.random.default_rng(0), set()
    drive = numba.njit(lambda *arguments: car.drive(*arguments))
    for seed in range(20):
        env.reset(seed=seed)
        if seed % 2:
            env.state = random.uniform([-1.2, -0.07], [0.5, 0.07])
        (position, velocity), arrived = env.state, False
        while not arrived:
            action = int(random.integers(3)) if random.random() < 0.2 else 2 * int(velocity >= 0)
            position, velocity, arrived = drive(position, velocity, action)
            assert env.step(action)[1:3] == (-1, arrived)
            assert (position, velocity) == pytest.approx(tuple(env.state), abs=1e-10)
            seen |= {position, abs(velocity)}
    assert {-1.2, 0.07} <= seen


def test_a_cell_has_the_tiles_of_any_point_in_it():
    points = np.random.default_rng(0).uniform([-1.2, -0.07], [0.5, 0.07], (500, 2))
    points[:2] = [-1.2, -0.07], [0.4, 0.07]
    assert (car._tiles_by_cell()[[car._cell(*point) for point in points]] == car.TILES.indices(points)).all()


def test_larger_steps_learn_sooner_as_in_figure_10_2():
    comparisons = reproduce.run("10.2", runs=5).comparisons
    assert comparisons[0].ours > comparisons[1].ours > comparisons[2].ours
    assert all(each.agrees for each in comparisons)


def test_figure_10_4_agrees_with_its_references():
    assert [each.agrees for each in reproduce.run("10.4", runs=5).comparisons] == [True] * 5


def test_a_diverged_run_has_no_lengths():
    assert np.isnan(car.episode_lengths(16, 4.0, 5, seed=0)[-1])
