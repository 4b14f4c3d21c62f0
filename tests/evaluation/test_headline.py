"""The headline estimator: its formula, its safety, and logs unlike a Markov task."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import tdlab as td
from tdlab.evaluation.gain import LOGGED, PRODUCTS, TRACE_DECAYS, UNSHRUNK, Gain
from tdlab.evaluation.statistic import Statistic, simultaneous_level
from tdlab.evaluation.views import TIMED, views_of
from tdlab.fitting.discounting import Discount
from tdlab.fitting.encoder import column_encoder, history
from tdlab.fitting.folds import Folds, without
from tdlab.logs.spools import Spool

ALWAYS = pd.DataFrame({"action": [1]})


def folds_of(log, discount):
    return Folds(log, Discount(log, discount))


def holds(interval, value):
    return interval[0] <= value <= interval[1]


def trial(seed, effect=0.0, people=150, days=12):
    """Use fades with the day, people differ in ways that aren't logged, and no column is a Markov state."""
    rng = np.random.default_rng(seed)
    episode, t = np.indices((people, days))
    keen = rng.normal(size=(people, 1))
    chance = np.where(keen > 0, 0.7, 0.3) + 0 * t  # The logging policy knows more than the log shows.
    action = rng.random(t.shape) < chance
    reward = 3 * 0.8**t + keen + effect * action + rng.normal(size=t.shape)
    columns = {"episode": episode, "t": t, "action": 1 * action, "propensity": np.where(action, chance, 1 - chance)}
    columns |= {"reward": reward, "x": np.roll(reward, 1, axis=1) * (t > 0), "terminated": t == days - 1}
    frame = pd.DataFrame({name: column.ravel() for name, column in columns.items()})
    return frame.assign(level=(frame.x > 1) * 1, who=frame.episode % 40)


def test_the_scores_are_the_formula_of_the_manual():
    folds = folds_of(td.read_log(trial(0, 1.0, people=30, days=4), state="level"), 0.9)
    gain = Gain(folds, views_of(folds)[TIMED], column_encoder(folds))

    def ratios(part):
        return part.steps.action / part.steps.propensity

    gain.solve(
        folds.sample[0].fold, *without(folds.reduce(lambda part: gain.sums(part, ratios(part))), folds.sample[0].fold)
    )
    part = folds.sample[0]
    control = np.random.default_rng(0).normal(size=len(part))
    other = np.random.default_rng(1).normal(size=len(part.states))
    scores, found = gain.scores(part, ratios(part), control, other), gain.nuisances(part)
    for rows in np.arange(len(part)).reshape(-1, 4):
        v, u = (np.append(each[rows], 0) for each in (found.logged_values, found.gains))
        w, rho, rewards, g = found.weights[rows], ratios(part)[rows], part.steps.reward[rows], control[rows]
        errors, discounts, cluster = rewards + 0.9 * v[1:] - v[:-1], 0.9 ** np.arange(4), part.cluster[rows[0]]
        assert_allclose(found.logged_weights[rows], discounts, atol=1e-6)
        assert_allclose(scores[LOGGED][cluster], discounts @ rewards, atol=1e-5)
        for decay in TRACE_DECAYS:
            advantages = np.array([sum((0.9 * decay) ** k * errors[t + k] for k in range(4 - t)) for t in range(4)])
            inner = (rho - 1) * advantages + rho * (0.9 * u[1:] - u[:-1]) + g
            assert_allclose(
                scores[decay][cluster], u[0] + w @ inner + (1 - decay) * (w - discounts) @ advantages, atol=1e-5
            )
        f = np.append(other[rows], 0)
        inner = (rho - 1) * errors + rho * (0.9 * f[1:] - f[:-1]) + g
        assert_allclose(scores[UNSHRUNK][cluster], f[0] + w @ inner + (w - discounts) @ errors, atol=1e-5)
        robust = 0.0
        for t in reversed(range(4)):  # The doubly robust recursion.
            robust = v[t] + u[t] + g[t] + rho[t] * (rewards[t] + 0.9 * robust - v[t] - u[t])
        assert_allclose(scores[PRODUCTS][cluster], robust - discounts @ rewards, atol=1e-8)


@pytest.mark.parametrize("columns", [{}, {"state": "level"}, {"state": "who,level"}, {"features": "x,level"}])
def test_where_actions_change_nothing_the_gain_is_centred_on_zero(columns):
    logs = 30
    results = [td.evaluate(td.read_log(trial(seed), **columns), ALWAYS, discount=0.9) for seed in range(logs)]
    gains = np.array([result.difference for result in results])
    assert abs(gains.mean()) < stats.t.ppf(0.9995, logs - 1) * gains.std(ddof=1) / logs**0.5
    assert sum(result.verdict != "cannot tell" for result in results) <= stats.binom.ppf(0.999, logs, 0.05)


@pytest.mark.parametrize("columns", [{}, {"state": "level"}, {"features": "x"}])
def test_a_real_effect_is_found_without_a_markov_state(columns):
    result = td.evaluate(td.read_log(trial(0, effect=1.0, people=1000), **columns), ALWAYS, discount=0.9)
    assert (result.verdict, holds(result.difference_interval, 0.5 * (1 - 0.9**12) / 0.1)) == ("better", True)


def test_a_policy_gets_one_answer_however_it_is_given():
    log = td.read_log(trial(0, 0.5).assign(p_0=0.0, p_1=1.0), state="level", policy_columns="p_*")
    first, *others = (td.evaluate(log, each, discount=0.9) for each in (ALWAYS, "p_*", lambda rows: [1] * len(rows)))
    for other in others:
        assert other.difference_interval == pytest.approx(first.difference_interval)


@pytest.mark.parametrize("columns", [{}, {"state": "level"}, {"features": "x"}])
def test_episodes_that_all_earn_the_same(columns):
    log = td.read_log(trial(0, days=30).assign(reward=1.0), **columns)
    result = td.evaluate(log, ALWAYS, discount=1)
    assert (result.value, result.verdict) == (pytest.approx(30, abs=0.01), "cannot tell")


@pytest.mark.parametrize("period", [2, 5, 10])
def test_folds_do_not_follow_the_order_of_the_rows(period):
    keeps = np.arange(2000) % period < period / 2
    log = pd.DataFrame({"action": np.where(keeps, "keep", "call"), "reward": 1.0 * keeps})
    log["propensity"] = np.where(keeps, keeps.mean(), 1 - keeps.mean())
    result = td.evaluate(log, pd.DataFrame({"keep": [0.1], "call": 0.9}), discount=1)
    assert result.value == pytest.approx(0.1, abs=0.001)


def test_a_cluster_stays_in_one_fold():
    frame = trial(0)
    folds = folds_of(td.read_log(frame, cluster="who"), 0.9)
    people = [set(frame.who[part.steps.row - 1]) for part in folds.sample]
    assert sorted(map(len, people)) == [8] * 5
    assert len(set.union(*people)) == 40


def test_estimated_propensities_follow_a_risk_that_is_not_linear():
    rng, n = np.random.default_rng(0), 6000
    x = rng.normal(size=(n, 4))
    risky = (np.abs(x[:, 0]) > 1) | (x[:, 1] * x[:, 2] > 1)
    frame = pd.DataFrame(x).add_prefix("x").assign(action=1 * (rng.random(n) < np.where(risky, 0.8, 0.2)))
    frame["reward"] = 0.5 * frame.action - 1.0 * risky + rng.normal(size=n)
    result = td.evaluate(td.read_log(frame, features="x*", one_step=True), ALWAYS, discount=1)
    assert (result.verdict, holds(result.difference_interval, 0.5 * (1 - frame.action.mean()))) == ("better", True)


@pytest.mark.parametrize("propensity", [{}, {"propensity": lambda rows: np.where(rows.can, 0.5, np.nan)}])
def test_rows_with_no_choice_are_left_as_they_are(propensity):
    rng, n = np.random.default_rng(0), 4000
    can = rng.random(n) < 0.25
    action = np.where(can, rng.integers(2, size=n), np.nan)
    frame = pd.DataFrame({"can": can, "action": action, "reward": (action == 1) + rng.normal(0, 0.1, n)})
    log = td.read_log(
        frame.assign(p_0=0 * action, p_1=1 + 0 * action, **propensity), available="can", policy_columns="p_*"
    )
    for policy in (ALWAYS, "p_*"):
        result = td.evaluate(log, policy, discount=1)
        assert result.value == pytest.approx(can.mean(), abs=4 * 0.1 * (2 / n) ** 0.5)
        assert (result.unsupported, result.verdict) == (0, "better")


def test_the_time_after_the_records_stop_is_a_named_bound():
    frame = trial(0, people=2000, days=5).assign(reward=lambda rows: 1.0 * rows.action, terminated=False)
    result = td.evaluate(frame, ALWAYS, discount=0.9)
    assert result.difference == pytest.approx(0.5 / 0.1, abs=0.5)
    assert result.bounds["cut-off"] == pytest.approx((-5 * 0.9**5, 5 * 0.9**5), abs=0.5)
    assert holds(result.difference_interval, 5 * (1 - 0.9**5))
    assert "records stop" in " ".join(result.notes)


def test_a_ranking_has_intervals_that_hold_at_once():
    influences = np.random.default_rng(0).normal(size=(20, 5000))
    # Šidák's level is exact for independent estimates, and copies of one estimate need no allowance.
    assert simultaneous_level([Statistic(0, each) for each in influences]) == pytest.approx(
        1 - 0.95 ** (1 / 20), rel=0.15
    )
    assert simultaneous_level([Statistic(0, influences[0])] * 20) == pytest.approx(0.05, rel=0.1)
    log = td.read_log(trial(0), state="who", one_step=True)
    policies = {bit: lambda who, bit=bit: who >> bit & 1 for bit in range(4)}
    [together] = (each for each in td.evaluate(log, policies, discount=1) if each.policy == "0")
    alone = td.evaluate(log, policies[0], discount=1)
    assert together.difference == pytest.approx(alone.difference)
    assert np.ptp(together.difference_interval) > 1.15 * np.ptp(alone.difference_interval)


def test_a_long_log_is_summed_whole_in_a_few_passes(monkeypatch):
    log = td.read_log(trial(0, 1.0, people=1000), state="level")
    whole, passes, batches = td.evaluate(log, ALWAYS, discount=0.9), [], Spool.__iter__
    monkeypatch.setattr("tdlab.fitting.folds._SAMPLE_ROWS", 4000)
    monkeypatch.setattr(Spool, "__iter__", lambda spool: passes.append(1) or batches(spool))
    sampled = td.evaluate(log, ALWAYS, discount=0.9)
    assert len(passes) == 4
    assert sampled.logged_value == pytest.approx(whole.logged_value)
    assert sampled.difference == pytest.approx(whole.difference, abs=np.ptp(whole.difference_interval) / 4)


def test_a_level_that_all_rewards_share_does_not_move_the_gain():
    frame = trial(0, 1.0, people=400)
    near, far = (td.evaluate(frame.assign(reward=frame.reward + level), ALWAYS, discount=0.9) for level in (0, 1e4))
    assert far.difference == pytest.approx(near.difference, abs=np.ptp(near.difference_interval) / 2)
    assert np.ptp(far.difference_interval) < 2 * np.ptp(near.difference_interval)


def test_a_few_missing_flags_do_not_cost_the_final_rewards():
    frame = trial(0, people=1000, days=3).assign(reward=lambda rows: 1.0 * rows.action * (rows.t == 2))
    frame.loc[[2, 5], "terminated"] = False
    assert td.evaluate(td.read_log(frame, state="t", time="t"), ALWAYS, discount=1).value == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("columns", [{}, {"features": "state", "state": ""}])
def test_a_label_that_only_ends_records_stays_as_the_one_before(columns):
    frame = trial(0, people=1000, days=5).assign(reward=lambda rows: 1.0 * rows.action, terminated=False)
    frame = frame.assign(state="day " + frame.t.astype(str), next_state="day " + (frame.t + 1).astype(str))
    assert td.evaluate(td.read_log(frame, **columns), ALWAYS, discount=0.9).value == pytest.approx(10, abs=0.5)


def test_a_state_that_is_never_left_and_earns_nothing_ends_its_episode():
    frame = trial(0, people=1000, days=30).assign(propensity=0.5, terminated=False)
    rng = np.random.default_rng(0)
    frame["action"] = rng.integers(2, size=len(frame))
    dies = pd.Series(rng.random(len(frame)) < np.where(frame.action, 0.25, 0.5))
    alive = dies.groupby(frame.episode).cumsum() - dies == 0
    result = td.evaluate(frame.assign(state=alive, reward=1.0 * alive), ALWAYS, discount=1)
    assert (holds(result.interval, 4), result.verdict) == (True, "better")


def test_a_few_long_episodes_can_show_that_early_steps_differ():
    frame = trial(0, people=8, days=400).assign(reward=lambda rows: rows.action * np.where(rows.t < 30, 1.0, -1.0))
    assert td.evaluate(frame, ALWAYS, discount=0.9).verdict != "worse"


def test_rewards_too_large_to_square_are_refused():
    with pytest.raises(td.InputError, match="Scale them down"):
        td.evaluate(trial(0).assign(reward=1e160), ALWAYS, discount=0.9)


def test_a_fold_may_be_missing_from_a_long_logs_sample(monkeypatch):
    monkeypatch.setattr("tdlab.fitting.folds._SAMPLE_ROWS", 1200)
    frame = trial(0, 1.0, people=1000).assign(site=lambda rows: rows.episode.clip(upper=4))
    log = td.read_log(frame, cluster="site", features="x")
    assert len(folds_of(log, 0.9).sample) < 5
    assert holds(td.evaluate(log, ALWAYS, discount=0.9).difference_interval, 0.5 * (1 - 0.9**12) / 0.1)


def test_a_roll_out_during_a_trend_is_not_taken_for_an_effect_without_propensities():
    gains = []
    for seed in range(12):
        frame = trial(seed, people=300).drop(columns="propensity")
        frame["action"] = 1 * (np.random.default_rng(seed).random(len(frame)) < 0.1 + 0.07 * frame.t)
        gains.append(td.evaluate(frame.assign(reward=frame.reward - frame.t), ALWAYS, discount=1).difference)
    assert abs(np.mean(gains)) < stats.t.ppf(0.9995, 11) * stats.sem(gains)


def test_sums_with_earlier_rewards_give_those_without():
    folds = Folds(log := td.read_log(trial(0), state="level"), Discount(log, 0.9), for_intervals=True)
    plain, view, part = column_encoder(folds), views_of(folds)[TIMED], folds.sample[0]
    narrow, wide = Gain(folds, view, plain), Gain(folds, view, plain.plus(history(folds)))
    ratios = part.steps.action / part.steps.propensity
    found, right = wide.narrowed(wide.sums(part, ratios), narrow.encoder), narrow.sums(part, ratios)
    assert wide.encoder.width == narrow.encoder.width + 2
    assert_allclose(found[2], right[2])
    for name in "abc":
        assert_allclose([getattr(each, name) for each in found[:2]], [getattr(each, name) for each in right[:2]])
