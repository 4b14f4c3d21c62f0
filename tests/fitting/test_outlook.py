"""Values from tables of events."""

import io

import numpy as np
import pandas as pd
import pytest

import tdlab as td
from tdlab.cli import main
from tdlab.errors import InputError


@pytest.fixture(scope="module")
def payments():
    """Each subscriber pays 10 or 30 a period, and stays for the next with probability 0.8."""
    rng = np.random.default_rng(0)
    starts, lives = rng.integers(20, size=1500), rng.geometric(0.2, 1500)
    rows = [(k, t, 10 + k % 2 * 20) for k in range(1500) for t in range(starts[k], starts[k] + lives[k])]
    table = pd.DataFrame(rows, columns=["who", "t", "reward"])
    return table.assign(plan=table.reward.map({10: "basic", 30: "plus"}))


@pytest.fixture(scope="module")
def model(payments):
    return td.fit(payments, episode="who", state="plan", period=1, until=15, discount=0.5, model="linear").model


@pytest.mark.parametrize("until", [None, 18])
def test_values_are_of_what_follows_until(payments, model, until):
    found, date = pd.DataFrame(model.predict(payments, until=until)), until or 15
    assert list(found.who) == sorted(set(payments.who[payments.t <= date]))
    paying = payments[payments.t == date].set_index("who").reward.reindex(found.who, fill_value=0).to_numpy()
    truth = paying * 0.8 / (1 - 0.5 * 0.8)
    assert np.sqrt(np.mean((found.value - truth) ** 2)) < 1
    assert found.value.min() >= 0


def test_a_value_depends_only_on_its_own_episodes_past(payments, model, caplog):
    whole = pd.DataFrame(model.predict(payments)).set_index("who").value
    assert (
        f"what follows 15, the model's date, which --until moves. Left out {(payments.t > 15).sum():,}" in caplog.text
    )
    few = model.predict(payments.query("t <= 15 and who < 40 and plan == 'plus'").iloc[::-1].assign(terminated=True))
    np.testing.assert_allclose(few["value"], whole[few["who"]])
    assert np.isnan(model.predict(payments.assign(plan="gold"))["value"]).all()


def test_an_iterative_method_is_measured_against_its_own_fixed_point(payments):
    noisy = payments.assign(reward=payments.reward * np.random.default_rng(0).exponential(size=len(payments)))
    result = td.fit(noisy.head(1500), episode="who", period=1, discount=0.5, model="linear", method="td")
    assert result.projected_bellman_error < 0.01


def test_a_table_that_stops_early_is_pointed_out(payments, model, caplog):
    caplog.set_level("INFO", "tdlab")
    model.predict(payments[payments.t <= 12])
    assert "no event at all in the last 3 periods" in caplog.text


def test_terminated_episodes_are_worth_nothing(payments):
    flagged = payments.assign(terminated=payments.who != payments.who.shift(-1))
    model = td.fit(flagged, episode="who", reward=1, period=1, until=15, discount=1, model="linear").model
    found = pd.DataFrame(model.predict(flagged))
    staying = found.who.isin(payments.who[payments.t > 15])
    assert (found.value[~staying] == 0).all()
    assert found.value[staying].mean() == pytest.approx(5, rel=0.1)


def test_the_commands_keep_ids_and_say_the_date(payments, tmp_path, capfd, caplog):
    file, saved = str(tmp_path / "orders.csv"), str(tmp_path / "model.npz")
    dated = payments.assign(who=payments.who.map("{:05}".format), t=pd.to_datetime(payments.t, unit="D"))
    dated.to_csv(file, index=False)
    flags = ["--episode", "who,plan", "--period", "1d", "--until", "1970-01-16", "--discount", "0.5"]
    assert main(["fit", file, *flags, "--model", "linear", "--out", saved]) == 0
    assert "left out: it comes after 1970-01-16" in capfd.readouterr().out
    assert main(["predict", saved, file, "--until", "1970-01-18"]) == 0
    printed = pd.read_csv(io.StringIO(capfd.readouterr().out), dtype={"who": str})
    assert "what follows 1970-01-18." in caplog.text
    pd.testing.assert_frame_equal(printed, pd.DataFrame(td.load(saved).predict(dated, until="1970-01-18")))


def test_what_events_cannot_give_is_refused(payments):
    with pytest.raises(InputError, match="no policy applies"):
        td.fit(payments, episode="who", period=1, discount=0.5, policy=lambda states: states)
    steps = td.fit(payments, episode="who", state="plan", ends="terminated", discount=0.5, model="linear").model
    with pytest.raises(InputError, match="learnt from events"):
        steps.predict(payments, until=3)


def test_a_date_feature_is_read_as_it_was_learnt(payments, tmp_path):
    dated = payments.assign(joined=payments.plan.map({"basic": "2020-03-15", "plus": "2023-03-15"}))
    numbered = dated.assign(joined=dated.joined.str.replace("-", "").astype(int))
    for keywords in ({"period": 1}, {"ends": "terminated"}):
        keywords |= {"episode": "who", "features": "joined", "discount": 0.5, "model": "linear"}
        td.fit(dated, **keywords).model.save(path := tmp_path / "model.npz")
        np.testing.assert_equal(td.load(path).predict(numbered), td.load(path).predict(dated))
        with pytest.raises(InputError, match="was learnt as plain numbers"):
            td.fit(numbered, **keywords).model.predict(dated)
