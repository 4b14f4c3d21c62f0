import sys

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tdlab as td


@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalkingSlippery-v1", "Taxi-v4"])
def test_values_satisfy_the_environments_own_bellman_equation(name):
    env = gymnasium.make(name)
    task = td.Task.from_gymnasium(env, discount=0.9)
    values = task.true_values()
    backed_up = [
        np.mean([sum(p * (r + 0.9 * (not end) * values[to]) for p, to, r, end in row) for row in rows.values()])
        for rows in env.unwrapped.P.values()
    ]
    assert_allclose(values, backed_up, atol=1e-10)
    visited = task.state_distribution() > 0
    assert_allclose(task.fixed_point()[visited], values[visited], rtol=1e-8)


def test_an_episode_ends_on_the_flagged_transition():
    # The table lets the walker leave the cliff's goal, so only the flag stops the costs.
    up, right, down = np.eye(4)[:3]
    target = [down if state % 12 == 11 else up if state == 36 else right for state in range(48)]
    task = td.Task.from_gymnasium("CliffWalking-v1", discount=1, target=target)
    assert task.true_values()[36] == pytest.approx(-13)
    assert np.flatnonzero(task.sample(30).terminated).tolist() == [12, 25]


def test_different_rewards_on_the_way_to_one_state_stay_apart():
    data = td.Task.from_gymnasium("CliffWalkingSlippery-v1", discount=1).sample(1000)
    assert set(data.rewards) == {-1, -100}


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ("Blackjack-v1", "no table"),
        ("Nowhere-v0", "can't make"),
        (gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle"),
        (gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), abs), "changes rewards"),
    ],
)
def test_environments_without_a_true_table_are_refused(env, cause):
    with pytest.raises(td.InputError, match=cause):
        td.Task.from_gymnasium(env, discount=0.9)


def test_without_gymnasium_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(ImportError, match=r"tdlab\[gymnasium\]"):
        td.Task.from_gymnasium("FrozenLake-v1", discount=0.9)


def with_step_cost(kind):
    class StepCost(kind):
        def step(self, action):
            state, reward, *rest = super().step(action)
            return state, reward - 1, *rest

    return StepCost


class OtherStart(gymnasium.Wrapper):
    def reset(self, **settings):
        super().reset(**settings)
        return self.step(1)[::4]


@pytest.mark.parametrize(
    "wrap",
    [
        with_step_cost(gymnasium.Wrapper),
        lambda env: with_step_cost(gymnasium.wrappers.TimeLimit)(env, 10),
        lambda env: with_step_cost(type(env.unwrapped))(),
        lambda env: gymnasium.wrappers.StickyAction(env, 0.25),
        lambda env: gymnasium.wrappers.TransformObservation(env, lambda state: 15 - state, None),
        lambda env: gymnasium.wrappers.RecordEpisodeStatistics(OtherStart(env)),
    ],
)
def test_whatever_may_depart_from_the_table_is_refused(wrap):
    with pytest.raises(td.InputError, match="table of transitions"):
        td.Task.from_gymnasium(wrap(gymnasium.make("FrozenLake-v1")), discount=0.9)


def test_wrappers_that_only_watch_are_let_through():
    env = gymnasium.Wrapper(gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("FrozenLake-v1")))
    assert_allclose(*(td.Task.from_gymnasium(each, discount=0.9).true_values() for each in (env, "FrozenLake-v1")))
