import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tdlab as td
from tdlab.cli import main

pytest.importorskip("torch")


def lives(episodes=60):
    """Each unit wears out over 40 steps with a reward of 1 a step, and its one sensor is curved in the life left."""
    episode, t = np.indices((episodes, 40)).reshape(2, -1)
    sensor = 5000 + 300 * np.exp(t / 12)
    return pd.DataFrame({"episode": episode, "t": t, "x": sensor, "reward": 1.0, "terminated": t == 39})


def test_off_policy_the_network_halves_the_error_of_least_squares(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import networks

    task = networks.Dosing()
    error = networks.scorer(task, "far", states=100, rollouts=1000)
    network, linear = (networks.fitted(task, "far", 2000, 0, model=model)[0] for model in ("mlp", "linear"))
    assert network.settled
    assert error(network.model) <= error(linear.model) / 2


def test_fit_then_predict_without_pytorch(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    lives().to_csv("log.csv", index=False)
    fit = ["fit", "log.csv", "--features", "x", "--discount", "1", "--model", "mlp"]
    assert main([*fit, "--out", "model.npz", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["held_out"] == 12 * 40
    script = "import sys; from tdlab.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, "predict", "model.npz", "log.csv", "--out", "out.csv"], check=True)
    table = pd.read_csv("out.csv")
    assert table.value[0] == pytest.approx(report["mean_start_value"], abs=1e-3)
    assert np.abs(table.value - (40 - table.t)).max() < 1


def test_one_long_episode_is_enough_and_units_and_reruns_change_nothing():
    x = np.random.default_rng(0).normal(size=600)
    frame = pd.DataFrame({"episode": 0, "x": x, "reward": x**2})
    tables = frame, frame, frame.assign(x=1e6 * x + 1e7, reward=1e-6 * x**2)
    first, again, scaled = (
        td.fit(
            td.read_log(table, features="x", ends="truncated"), discount=0.5, model="mlp", trace_decay=0, passes=50
        ).model.predict(table)
        for table in tables
    )
    assert np.array_equal(first, again)
    np.testing.assert_allclose(1e6 * scaled, first, atol=1e-2)
    assert np.mean((first - (x**2 + 1)) ** 2) < np.var(x**2) / 10


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--model", "mlp", "--state", "t"], "--features"),
        (["--model", "tree", "--features", "x"], "linear or mlp"),
        (["--model", "mlp", "--features", "x", "--method", "lstd"], "tdrc"),
        (["--model", "mlp", "--features", "x", "--ridge", "1"], "no ridge"),
        (["--model", "mlp", "--features", "x", "--feature-map", "tiles"], "own features"),
    ],
)
def test_bad_input(arguments, cause, tmp_path, capsys):
    lives(2).to_csv(tmp_path / "log.csv", index=False)
    assert main(["fit", str(tmp_path / "log.csv"), "--discount", "1", *arguments]) == 2
    assert cause in capsys.readouterr().err


def test_early_stopping_keeps_a_network_from_learning_noise():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(600, 5))).add_prefix("x")
    frame = frame.assign(episode=range(600), reward=rng.normal(size=600), terminated=True)
    model = td.fit(td.read_log(frame, features="x*"), discount=1, model="mlp").model
    # The values are 0. Six weights on 480 rows have a mean squared error of χ²(6) / 480; to learn by rote gives 0.8.
    assert np.mean(model.predict(frame) ** 2) < stats.chi2.ppf(0.999, 6) / 480
