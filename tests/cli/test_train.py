import itertools
from pathlib import Path

import pytest
from gymnasium.envs.classic_control import MountainCarEnv
from numpy.testing import assert_allclose

import tdlab as td


def test_it_trains_draws_logs_and_resumes(tdlab):
    whole, _ = tdlab("train CartPole-v1 --low -2.4,-3,-0.21,-3.5 --high 2.4,3,0.21,3.5 --episodes 60 --json")
    report, _ = tdlab(
        "train CartPole-v1 --low -2.4,-3,-0.21,-3.5 --high 2.4,3,0.21,3.5 --episodes 40 --out a.npz --plot a.svg"
    )
    assert "sarsa on CartPole-v1: 40 episodes" in report
    assert "mean of the last 2" in Path("a.svg").read_text()
    rest, _ = tdlab("train CartPole-v1 --resume a.npz --out a.npz --episodes 20 --log a.parquet --json")
    assert rest["returns"] == whole["returns"][40:]
    assert td.load("a.npz").steps == whole["steps"]
    assert td.read_log("a.parquet", features="x*").transitions == rest["steps"]


def test_discrete_states_are_logged_as_labels(tdlab):
    report, said = tdlab("train CliffWalking-v1 --method Q_learning --episodes 3 --log cliff.csv --json")
    log = td.read_log("cliff.csv")
    assert (log.transitions, report["method"]) == (report["steps"], "q-learning")
    assert "36" in log.states
    assert "no time limit" in said


def test_a_feature_map_takes_its_ranges_from_the_space(tdlab):
    report, _ = tdlab("train MountainCar-v0 --feature-map fourier --time-limit 10 --steps 25 --out a.npz --json")
    assert report["returns"] == [-10, -10, -5]
    assert td.load("a.npz").feature_map.high == pytest.approx([0.6, 0.07])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("CartPole-v1", "2 of the 4 numbers in an observation are unbounded"),
        ("CartPole-v1 --low -1,-1 --high 1,1", "observation has 4"),
        ("CartPole-v1 --low small", "commas"),
        ("FrozenLake-v1 --low 0", "discrete"),
        ("Pendulum-v1", "Discrete"),
        ("Mountain-v0", "can't make"),
        ("MountainCar-v0 --method dqn", "greedy-gq"),
        ("MountainCar-v0 --method q-learning --true-online", "takes no --true-online"),
        ("MountainCar-v0 --episodes 0", "1 or more"),
        ("MountainCar-v0 --plot curve.txt", ".png"),
        ("MountainCar-v0 --out a.csv --log a.csv", "same file"),
        ("MountainCar-v0 --resume a.npz --seed 1", "keeps its method"),
    ],
)
def test_bad_input(tdlab, line, cause):
    assert cause in tdlab(f"train {line}", status=2)[1]
    assert not list(Path().iterdir())


def press_ctrl_c_after(steps, monkeypatch):
    step, count = MountainCarEnv.step, itertools.count()

    def interrupted(env, action):
        if next(count) == steps:
            raise KeyboardInterrupt
        return step(env, action)

    monkeypatch.setattr(MountainCarEnv, "step", interrupted)


def test_ctrl_c_saves_what_was_learnt(tdlab, monkeypatch):
    tdlab("train MountainCar-v0 --steps 250 --out whole.npz")
    press_ctrl_c_after(250, monkeypatch)
    assert "after 250 steps" in tdlab("train MountainCar-v0 --out a.npz --log a.csv", status=130)[1]
    assert_allclose(td.load("a.npz").weights, td.load("whole.npz").weights, rtol=0, atol=1e-12)
    tdlab("train MountainCar-v0 --resume a.npz --steps 10 --out a.npz")
    assert td.load("a.npz").steps == 260
    assert sorted(path.name for path in Path().iterdir()) == ["a.npz", "whole.npz"]


def test_ctrl_c_before_the_first_step_keeps_the_old_file(tdlab, monkeypatch):
    Path("a.npz").write_text("old")
    press_ctrl_c_after(0, monkeypatch)
    tdlab("train MountainCar-v0 --out a.npz", status=130)
    assert Path("a.npz").read_text() == "old"


def test_a_diverged_agent_is_not_saved(tdlab):
    assert "diverged" in tdlab("train MountainCar-v0 --step-size 10 --out a.npz --log a.csv", status=1)[1]
    assert not list(Path().iterdir())
