"""States as people have them, and the choices that `fit` makes for them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tdlab as td
from tdlab.solvers.design import Design
from tdlab.solvers.fixed_point import System
from tdlab.solvers.moments import Moments


def customers(followed, seed=0, count=20_000):
    """They pay 10 a period, and 10% leave at the end of each. `followed` gives how long each is on record."""
    rng = np.random.default_rng(seed)
    lives = rng.geometric(0.1, count)
    rows = np.minimum(lives, followed(rng, count))
    frame = pd.DataFrame({"episode": np.repeat(np.arange(count), rows), "state": "on", "reward": 10.0})
    frame["t"] = frame.groupby("episode").cumcount()
    return frame.assign(terminated=frame.t + 1 == np.repeat(lives, rows), action=0, propensity=1.0)


@pytest.mark.parametrize("followed", [lambda rng, n: np.full(n, 3), lambda rng, n: rng.integers(1, 6, n)])
def test_records_that_are_cut_off_do_not_shorten_lives(followed):
    log, truth = td.read_log(customers(followed)), 10 / (1 - 0.99 * 0.9)
    result = td.fit(log, discount=0.99)
    # The hazard's standard error, carried through 10 / (1 - 0.99(1 - hazard)).
    error = (0.1 * 0.9 / result.transitions) ** 0.5 * truth**2 / 10
    assert result.mean_start_value == pytest.approx(truth, abs=4 * error)
    assert result.transitions + sum(result.dropped.values()) == result.rows
    assert td.evaluate(log, pd.DataFrame({"action": [0]}), discount=0.99).value == pytest.approx(truth, abs=8 * error)


def plans(count=2000):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"plan": rng.choice(["basic", "pro"], count), "usage": rng.integers(0, 3, count)})
    return frame.assign(reward=10.0 * frame.usage + 50 * (frame.plan == "pro"), terminated=True)


@pytest.mark.parametrize("method", ["lstd", "td", "gtd2", "tdc"])
@pytest.mark.parametrize("columns", [{"state": "plan", "features": "usage"}, {"features": "plan,usage"}])
def test_every_named_column_is_used(columns, method, tmp_path):
    plans().to_csv(tmp_path / "log.csv", index=False)
    td.fit(td.read_log(tmp_path / "log.csv", **columns), discount=1, method=method).model.save(tmp_path / "model")
    rows = pd.DataFrame({"usage": [0, 1, 0, 0], "plan": ["basic", "basic", "pro", "gold"]})
    assert_allclose(
        td.load(tmp_path / "model").predict(rows), [0, 10, 50, np.nan], atol=1e-3 if method == "lstd" else 0.1
    )


@pytest.mark.parametrize("model", ["auto", "linear"])
@pytest.mark.parametrize("cells", [[1.5, None], ["a", None], [True, None], ["2024-01-05", ""], ["yes", "no"]])
def test_a_blank_says_what_it_says(cells, model):
    frame = plans().assign(extra=np.tile(np.array(cells, object), 1000))
    frame["reward"] += np.tile([0, 7], 1000)
    fitted = td.fit(td.read_log(frame, features="plan,usage,extra"), discount=1, model=model).model
    assert_allclose(fitted.predict(frame), frame.reward, atol=1e-3)


def test_a_date_is_a_number_and_many_texts_are_all_used():
    rng = np.random.default_rng(0)
    day, shop = rng.integers(0, 300, 3000), rng.integers(0, 100, 3000)
    frame = pd.DataFrame(
        {"day": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"), "shop": [f"s{k}" for k in shop]}
    )
    frame = frame.assign(reward=day + shop % 7, terminated=True)
    model = td.fit(td.read_log(frame, features="day,shop"), discount=1).model
    for spelling in ("%Y-%m-%d", "%d/%m/%Y", "%d.%m.%y", "%b %d, %Y"):
        assert_allclose(model.predict(frame.assign(day=frame.day.dt.strftime(spelling))), frame.reward, atol=1e-2)


@pytest.mark.parametrize("cells", [["1.5", "2.5", "lots"], ["$1", "$2", "$3"], ["1 kg", "2 kg", "3 kg"]])
def test_measures_that_are_misspelt_are_not_taken_for_text(cells):
    with pytest.raises(td.InputError, match=r"column 'x'.*not a plain number.*--state"):
        td.read_log(pd.DataFrame({"x": cells, "reward": 1, "terminated": True}), features="x")


def test_a_function_gets_text_as_text():
    frame = plans().assign(action=np.tile([0, 1], 1000), propensity=0.5)
    log = td.read_log(frame.assign(reward=1.0 * frame.action), features="usage,plan")
    result = td.fit(log, discount=1, policy=lambda rows: 1 * (rows[:, 1] == "pro"))
    assert_allclose(result.model.predict(frame), frame.plan == "pro", atol=1e-4)


def corners(seed=0, episodes=3000):
    """Two steps in one place, which pays only in a corner. Most columns don't matter."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(episodes, 8)).repeat(2, axis=0)).add_prefix("x")
    corner = (frame.x0 > 0.5) & (frame.x1 > 0)
    rows = np.arange(2 * episodes)
    return frame.assign(
        episode=rows // 2, t=rows % 2, reward=corner * rng.uniform(0, 2, len(rows)), terminated=rows % 2
    ), corner


def test_thresholds_and_the_step_are_learnt_and_values_stay_possible(tmp_path):
    (frame, _), (fresh, corner) = corners(), corners(seed=1)
    log, truth = td.read_log(frame, features="x*"), corner * (2 - fresh.t)
    learnt, linear = (td.fit(log, discount=1, model=model) for model in ("auto", "linear"))
    learnt.model.save(tmp_path / "model")
    values, lines = td.load(tmp_path / "model").predict(fresh), linear.model.predict(fresh)
    assert (learnt.learnt_features, learnt.step_column, linear.learnt_features) == (True, "t", False)
    assert np.mean((values - truth) ** 2) < np.mean((lines - truth) ** 2) / 10
    assert min(values.min(), lines.min()) == 0
    assert learnt.held_out_error < linear.held_out_error < linear.constant_error
    timeless = learnt.model.predict(fresh.drop(columns="t"))
    assert timeless[corner].mean() == pytest.approx(1.5, abs=0.15)


def test_noise_is_not_learnt():
    frame, _ = corners(episodes=1000)
    noise = frame.assign(reward=np.random.default_rng(1).normal(size=len(frame)))
    result = td.fit(td.read_log(noise, features="x*"), discount=1)
    assert (result.learnt_features, result.step_column) == (False, None)
    assert result.held_out_error == pytest.approx(result.constant_error, rel=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_off_policy_a_long_trace_is_not_chosen_on_its_own_word(seed):
    """Over 40 steps, products of ratios are hopeless. The value is that of the target's mean reward of 0.9."""
    rng, n = np.random.default_rng(seed), 8000
    frame = pd.DataFrame({"episode": np.arange(n) // 40, "x": rng.normal(size=n), "action": rng.integers(2, size=n)})
    frame = frame.assign(reward=frame.action + frame.x**2 - 1, propensity=0.5)
    log = td.read_log(frame, features="x", ends="truncated")
    result = td.fit(log, discount=0.95, policy=pd.DataFrame({"0": [0.1], "1": 0.9}))
    assert result.mean_start_value == pytest.approx(0.9 / 0.05, abs=4 * (2.09 * 1.64 / n) ** 0.5 / 0.05)


@pytest.mark.parametrize("labels", [5, 400, 3000])
def test_lstd_and_its_adjoint_on_dense_and_sparse_features_together(labels):
    from tdlab.fitting.blocks import one_hot

    rng, n = np.random.default_rng(0), 6000
    x = Design(rng.normal(size=(n + 1, 3)), one_hot(rng.integers(labels, size=n + 1), labels))
    now, differences, rewards = x.head(n), x.head(n) - x[np.arange(n) + 1].scaled(np.full(n, 0.9)), rng.normal(size=n)
    factors = System(Moments(now.cross(differences), now.total(rewards), now.cross(now), n)).factors(
        np.ones(labels + 3)
    )
    plain, query = x.joined(), rng.normal(size=labels + 3)
    a = plain[:n].T @ (plain[:n] - 0.9 * plain[1:])
    weights, adjoint = factors.solve(now.total(rewards)), factors.adjoint(query)
    assert_allclose(a @ weights + weights, plain[:n].T @ rewards, atol=1e-6)
    assert_allclose(a.T @ adjoint + adjoint, query, atol=1e-6)


def test_off_policy_the_simpler_fit_does_not_win_by_setting_the_target():
    """The log follows the policy a third of the time, so most of a held-out return has to be filled in."""
    rng, n = np.random.default_rng(0), 12_000
    x = rng.normal(size=n // 20).repeat(20)
    frame = pd.DataFrame(
        {"episode": np.arange(n) // 20, "x": x, "action": rng.integers(3, size=n), "propensity": 1 / 3}
    )
    log = td.read_log(frame.assign(reward=(np.abs(x) < 0.7) * frame.action), features="x", ends="truncated")
    model = td.fit(log, discount=0.8, policy=pd.DataFrame({"action": [1]})).model
    assert_allclose(model.predict(pd.DataFrame({"x": [-1.3, 0, 1.3]})), [0, 5, 0], atol=1)
