import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tdlab as td
from tdlab.cli import main
from tdlab.errors import InputError


def detour(episodes=2000, seed=0):
    """From A, `near` pays 1 and ends. `far` pays 0 and leads to B, where `right` pays 3 and `wrong` costs 3.

    Against the logging policy's values `near` looks best, so only policy iteration finds the detour.
    """
    rng = np.random.default_rng(seed)
    far, right = rng.random((2, episodes)) < 0.5
    first = {"t": 0, "state": "A", "action": np.where(far, "far", "near"), "reward": 1.0 * ~far, "terminated": ~far}
    second = {"t": 1, "state": "B", "action": np.where(right, "right", "wrong"), "reward": 6.0 * right - 3}
    rows = pd.concat([pd.DataFrame(first), pd.DataFrame(second | {"terminated": True})[far]]).rename_axis("episode")
    return rows.assign(propensity=0.5, reward=rows.reward + rng.normal(0, 0.5, len(rows)))


def offers(count=4000, effect=1.0, seed=0):
    """An offer helps `pro` customers who are over 40, and harms the rest."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"age": rng.uniform(20, 60, count), "plan": rng.choice(["free", "pro"], count)})
    action, helps = rng.integers(0, 2, count), (rows.age > 40) & (rows.plan == "pro")
    reward = effect * action * np.where(helps, 1, -1) + rows.age / 20 + rng.normal(0, 0.5, count)
    return rows.assign(noise=rng.random(count), action=action, propensity=0.5, reward=reward)


OFFERS = {"features": "age,plan,noise", "one_step": True, "discount": 1}


@pytest.fixture(scope="module")
def offered():
    return td.improve(offers(), **OFFERS)


@pytest.mark.parametrize("propensities", [True, False])
def test_it_iterates_to_the_best_policy_and_takes_no_action_that_a_state_lacks(propensities):
    choice = td.improve(detour().drop(columns=[] if propensities else "propensity"), discount=1)
    assert list(choice.policy.classes_) == ["far", "near", "right", "wrong"]
    assert choice.policy.predict_proba({"state": ["A", "B"]}).tolist() == [[1, 0, 0, 0], [0, 0, 1, 0]]
    result = choice.evaluation
    assert (result.verdict, result.diagnostics.episodes) == ("better", 1000)
    assert result.interval[0] < 3 < result.interval[1]
    assert [(each.where, each.action, each.chance) for each in choice.departures] == [
        ("A", "far", 1),
        ("B", "right", 1),
    ]


def test_it_finds_an_interaction_and_says_it_as_rules(offered):
    fresh = offers(seed=1)
    helps = (fresh.age > 40) & (fresh.plan == "pro")
    assert np.mean(offered.policy.predict_proba(fresh)[:, 1] == helps) > 0.97
    [rule] = [rule for rule in offered.rules if rule.action == "1"]
    assert rule.share == pytest.approx(0.25, abs=0.04)
    assert {condition.split()[0] for condition in rule.conditions} == {"age", "plan"}
    for result in (offered.evaluation, offered.rules_evaluation):
        assert result.difference_interval[0] < 0.5 < result.difference_interval[1]


def test_the_judging_half_has_no_say_in_the_rules():
    seen = []
    rows = offers()
    td.evaluate(rows, train=lambda half: seen.append(half) or (lambda states: [0] * len(states)), **OFFERS)
    spoilt = rows.assign(reward=rows.reward.where(rows.index.isin(seen[0].index), -rows.reward))
    honest, found = td.improve(rows, **OFFERS), td.improve(spoilt, **OFFERS)
    assert found.rules == honest.rules
    assert found.evaluation.verdict == "worse"
    assert "Nothing was found" in str(found)


def test_where_actions_do_nothing_it_seldom_says_better():
    """With a chance of 2.5% in each, more than 3 of 20 happens once in 700."""
    logs = (offers(300, effect=0, seed=seed).assign(state=np.arange(300) % 30) for seed in range(20))
    assert sum(td.improve(log, one_step=True, discount=1).evaluation.verdict == "better" for log in logs) <= 3


def test_a_proxy_that_an_action_moves_does_not_mislead():
    """A nudge costs 0.5 and makes anyone look keen. Only those who are keen pay."""
    rng, count = np.random.default_rng(0), 4000
    keen, nudged = rng.random((2, count)) < 0.5
    first = {"t": 0, "state": "new", "action": 1 * nudged, "reward": -0.5 * nudged, "terminated": False}
    second = {"t": 1, "state": np.where(keen | nudged, "active", "idle"), "action": 0, "reward": 4.0 * keen}
    rows = pd.concat([pd.DataFrame(first), pd.DataFrame(second | {"terminated": True})]).rename_axis("episode")
    assert td.improve(rows, discount=1).policy.predict_proba({"state": ["new"]}).tolist() == [[1, 0]]


def test_rows_with_no_choice_and_states_with_no_evidence_are_left_as_logged():
    rows = offers().assign(state=lambda rows: rows.plan, free=lambda rows: rows.age > 25)
    rows.loc[~rows.free, "action"] = 0
    rows.loc[:1, ["state", "action", "free"]] = [["rare", 0, True], ["rare", 1, True]]
    policy = td.improve(rows.assign(reward=rows.action * 1.0), available="free", one_step=True, discount=1).policy
    chances = policy.predict_proba({"state": ["pro", "pro", "rare"], "free": [True, False, True]})
    assert chances.tolist() == [[0, 1], [1, 0], [0.5, 0.5]]


def test_an_action_that_a_region_never_shows_is_not_taken_there():
    rows = offers()
    rows.loc[rows.age < 35, ["action", "propensity"]] = 0, 1.0
    policy = td.improve(rows.assign(reward=rows.action * 1.0), **OFFERS).policy
    assert policy.predict_proba(rows[rows.age < 33])[:, 1].max() < 0.03
    assert policy.predict_proba(rows[rows.age > 37])[:, 1].min() == 1


def test_a_saved_policy_applies_to_other_logs(offered, tmp_path):
    offered.policy.save(path := tmp_path / "policy.npz")
    fresh = offers(seed=2)
    fresh.loc[0, "plan"] = "basic"
    chances = offered.policy.predict_proba(fresh)
    assert td.load(path).predict_proba(fresh) == pytest.approx(chances)
    keywords = OFFERS | {"features": "noise,plan,age"}
    expected = td.evaluate(fresh.assign(q0=chances[:, 0], q1=chances[:, 1]), "q*", policy_columns="q*", **keywords)
    for source in (path, offered.policy):
        assert td.evaluate(fresh, source, **keywords).value == pytest.approx(expected.value)
    with pytest.raises(InputError, match="was learnt with"):
        td.evaluate(fresh, path, **OFFERS | {"features": "age"})
    with pytest.raises(InputError, match=r"\.npz"):
        offered.policy.save(tmp_path / "policy.csv")


@pytest.mark.parametrize("form", ["pandas", "polars", "file"])
def test_train_sees_only_whole_clusters_that_do_not_judge(form, tmp_path):
    rows, seen = detour(200).reset_index().assign(who=lambda rows: rows.episode // 4), []
    rows.to_csv(tmp_path / "log.csv", index=False, sep=";", decimal=",")
    source = {"pandas": rows, "polars": pl.from_pandas(rows), "file": tmp_path / "log.csv"}[form]

    def train(half):
        seen.append(half.to_pandas() if form == "polars" else half)
        return pd.DataFrame({"state": ["A", "B"], "action": ["far", "right"]})

    result = td.evaluate(source, train=train, cluster="who", discount=1)
    assert seen[0].reward.tolist() == pytest.approx(rows[rows.who.isin(seen[0].who)].reward.tolist())
    assert (seen[0].who.nunique(), result.diagnostics.transitions) == (25, len(rows) - len(seen[0]))
    assert not any("must not have been fitted" in note for note in result.notes)


def test_a_policy_that_remembers_its_rows_gains_nothing_by_train():
    rows = offers(effect=0).assign(reward=1.0 * (np.random.default_rng(1).random(4000) < 0.3))

    def train(seen):
        known = dict(zip(seen.noise, np.where(seen.reward > 0, seen.action, 1 - seen.action), strict=True))
        return lambda states: [known.get(noise, 0) for noise in states[:, 2]]

    cheated = td.evaluate(rows, train(rows), **OFFERS)
    assert cheated.verdict == "better"
    assert "must not have been fitted" in cheated.notes[-1]
    honest = td.evaluate(rows, train=train, **OFFERS)
    assert honest.verdict == "cannot tell"
    assert honest.interval[0] < 0.3 < honest.interval[1]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (detour(5), "too few"),
        (detour(50).drop(columns="action"), "no column 'action'"),
        (offers(400).assign(action=range(400)), "improve takes 200"),
    ],
)
def test_refusals(rows, message):
    with pytest.raises(InputError, match=message):
        td.improve(rows, discount=1)


@pytest.mark.parametrize("name", ["best.csv", "best.parquet", "best.npz"])
def test_from_the_command_line(name, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    detour().replace({"B": "<script>B"}).to_csv("log.csv")
    assert main(["improve", "log.csv", "--discount=1", "--out", name, "--report=report.html", "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["evaluation"]["verdict"] == "better"
    page = Path("report.html").read_text()
    assert ("<script" in page, "&lt;script&gt;B" in page, "http" in page.replace("http-equiv", "")) == (
        False,
        True,
        False,
    )
    assert main(["evaluate", "log.csv", "--discount=1", "--policy", name, "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["value"] == pytest.approx(3, abs=0.1)
    assert main(["predict", name, "log.csv", "--out=chosen.csv"]) == 0
    assert dict(pd.read_csv("chosen.csv")[["state", "choice"]].to_numpy()) == {"A": "far", "<script>B": "right"}


def matching(states, actions, count=600):
    """The action in the same place as the state pays 1, and the others 0."""
    state, action = np.random.default_rng(0).integers(len(states), size=(2, count))
    labels = {"state": np.array(states, object)[state], "action": np.array(actions, object)[action]}
    return pd.DataFrame(labels | {"propensity": 1 / len(actions), "reward": 1.0 * (state == action)})


@pytest.mark.parametrize("form", ["table", "wide", "function"])
@pytest.mark.parametrize("actions", [["9.99", "12.50"], ["1.1", "1.10"], ["007", "7"], ["1e3", "0.50"]])
def test_a_trained_policy_lines_up_with_labels_that_are_numbers(form, actions, tmp_path):
    matching(["0.10", "2.50"], actions).to_csv(tmp_path / "log.csv", index=False)

    def train(rows):
        means = rows.groupby(["state", "action"]).reward.mean().unstack()
        best = means.idxmax(axis=1).rename("action")
        forms = {"table": best.reset_index(), "wide": means.rename(columns=str).reset_index()}
        return forms.get(form, lambda states: best[states].to_numpy())

    assert td.evaluate(tmp_path / "log.csv", train=train, one_step=True, discount=1).value == pytest.approx(1, abs=0.02)


def test_a_learnt_policy_lines_up_with_equal_numbers_where_that_is_clear():
    keywords = {"state": "shop,state", "one_step": True, "discount": 1}
    policy = td.improve(matching(["0.10", "7"], ["1.50", "2.50"]).assign(shop="a"), **keywords).policy
    later = matching([0.1, 7], [1.5, 2.5]).astype(float).assign(shop="a")
    assert td.evaluate(later, policy, **keywords).value == pytest.approx(1, abs=0.02)
    for states, known in ((["0.1", "007"], [True, False]), (["0.1", "0.10"], [False, True])):
        assert list(policy.predict_proba({"shop": ["a", "a"], "state": states}).max(axis=1) == 1) == known
    with pytest.raises(InputError, match="spells it in two ways"):
        td.evaluate(matching(["0.10", "7"], ["1.5", "1.500"]).assign(shop="a"), policy, **keywords)


@pytest.mark.parametrize("name", ["best.csv", "best.tsv", "best.parquet"])
def test_labels_like_formulas_read_back(name, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    states, actions = ["-30 days", "=a|b\\", "'=a|b\\", "'-5", "-5"], ["-10%", "+10%", "@home", "'@home", "'tis"]
    rows = matching(states, actions).assign(**{"@shop": "+north"})
    rows.to_csv("log.csv", index=False)
    keywords = {"state": "@shop,state", "one_step": True, "discount": 1}
    td.improve(rows, **keywords).policy.save(name)
    assert name == "best.parquet" or "'-10%" in Path(name).read_text()
    assert td.evaluate("log.csv", name, **keywords).value == pytest.approx(1, abs=0.02)
    pd.DataFrame({"@shop": "+north", "state": [*states, "new", None]}).to_csv("later.csv", index=False)
    assert main(["predict", name, "later.csv", "--out=chosen.parquet"]) == 0
    assert list(pd.read_parquet("chosen.parquet").choice[:5]) == actions
    assert "2 of 7 rows have a label that the policy never saw" in capfd.readouterr().err


def test_an_apostrophe_that_only_one_side_kept_is_no_other_label(tmp_path):
    (wide := tmp_path / "wide.csv").write_text("state,'-10%,'+10%\n'-a,1,0\n'+b,0,1\n")
    for mark in ("", "'"):
        rows = matching([f"{mark}-a", f"{mark}+b"], [f"{mark}-10%", f"{mark}+10%"])
        for policy in (wide, pd.read_csv(wide)):
            assert td.evaluate(rows, policy, one_step=True, discount=1).value == pytest.approx(1, abs=0.02)


def signups(count=2000):
    """An offer helps those who signed up by 2022-07-01, and harms the rest."""
    rng = np.random.default_rng(0)
    dates, action = (
        pd.Timestamp("2022-06-01") + pd.to_timedelta(rng.integers(60, size=count), "D"),
        rng.integers(2, size=count),
    )
    reward = action * np.where(dates > "2022-07-01", -1, 1)
    return pd.DataFrame({"signup": dates, "action": action, "propensity": 0.5, "reward": reward})


def test_a_date_feature_stays_one_and_rules_print_it(tmp_path):
    keywords, dated = {"features": "signup", "one_step": True, "discount": 1}, signups()
    numbered = dated.assign(signup=dated.signup.dt.strftime("%Y%m%d").astype(int))
    by_date, by_number = (td.improve(rows, **keywords) for rows in (dated, numbered))
    assert [rule.where for rule in by_date.rules] == ["signup ≤ 2022-07-01", "signup > 2022-07-01"]
    assert [rule.where for rule in by_number.rules] == ["signup ≤ 20220701", "signup > 20220701"]
    by_date.policy.save(path := tmp_path / "policy.npz")
    for cells in (["2022-06-05", "2022-07-25"], ["20220605", "20220725"], [20220605, 20220725]):
        assert td.load(path).predict_proba({"signup": cells}).tolist() == [[0, 1], [1, 0]]
    with pytest.raises(InputError, match=r"row 1.*this feature is a date"):
        td.load(path).predict_proba({"signup": [19000]})
    with pytest.raises(InputError, match="holds dates, but was learnt as plain numbers"):
        by_number.policy.predict_proba(dated)
    for rows, choice in ((dated, by_number), (numbered, by_date)):
        with pytest.raises(InputError, match="holds dates in one of"):
            td.evaluate(rows, choice.policy, **keywords)
