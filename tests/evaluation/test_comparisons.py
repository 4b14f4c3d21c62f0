"""Baselines, segments, the episodes needed, and long-run averages."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tdlab as td


def chance(of_one):
    return lambda states: np.tile([1 - of_one, of_one], (len(states), 1))


def trial(rows=4000, effects=(0.5,), seed=0):
    """One step and a fair coin. Action 1 adds the effect of the row's region to noise of variance 1."""
    rng = np.random.default_rng(seed)
    action, region = rng.integers(0, 2, rows), np.arange(rows) % len(effects)
    reward = np.take(effects, region) * action + rng.normal(size=rows)
    return pd.DataFrame({"action": action, "reward": reward, "propensity": 0.5, "region": region})


def half_width(result):
    return np.ptp(result.difference_interval) / 2


def test_a_baseline_gives_the_two_sample_answer():
    log = trial()
    result = td.evaluate(log, chance(1), baseline=chance(0), discount=1)
    arms = log.groupby("action").reward
    error = np.sqrt((arms.var() / arms.count()).sum())
    assert result.difference == pytest.approx(arms.mean().diff()[1], abs=error / 5)
    assert result.value - result.baseline_value == pytest.approx(result.difference)
    assert half_width(result) == pytest.approx(1.96 * error, rel=0.05)
    assert (result.verdict, result.logged_value) == ("better", pytest.approx(log.reward.mean(), abs=error / 5))


def test_the_noise_that_two_policies_share_is_taken_out():
    near, far = (td.evaluate(trial(), chance(1), baseline=chance(each), discount=1) for each in (0.99, 0))
    assert near.difference_interval == pytest.approx(np.divide(far.difference_interval, 100), rel=0.02)


def test_a_policy_against_itself_differs_by_nothing():
    result = td.evaluate(trial(), chance(0.9), baseline=chance(0.9), discount=1)
    assert result.difference_interval == pytest.approx((0, 0))
    assert (result.verdict, result.episodes_needed) == ("cannot tell", None)


def partly_forced(share):
    log = trial().assign(state=lambda rows: np.where(rows.index < share * len(rows), "forced", "free"))
    log.loc[log.state == "forced", ["action", "propensity"]] = 1
    return td.read_log(log, one_step=True)


def test_the_baselines_bounds_apply_the_other_way_round():
    log = partly_forced(0.3)
    forward, back = (td.evaluate(log, chance(p), baseline=chance(1 - p), discount=1) for p in (1, 0))
    assert forward.difference_interval == pytest.approx(-np.flip(back.difference_interval))
    assert (forward.verdict, forward.episodes_needed) == ("cannot tell", None)
    assert "of the baseline's episodes" in str(forward.notes)
    assert "would not settle it" in str(forward.notes)


def test_a_baseline_that_the_log_does_not_support_is_refused():
    with pytest.raises(td.InputError, match="doesn't support the baseline"):
        td.evaluate(partly_forced(0.9), chance(1), baseline=chance(0), discount=1)


def test_a_ranking_and_a_trained_policy_take_a_baseline_and_segments():
    log, asked = trial(effects=(0, 1)), {"baseline": chance(0), "by": "region", "discount": 1}
    ranking = td.evaluate(log, {"half": chance(0.5), "all": chance(1)}, **asked)
    assert [each.policy for each in ranking] == ["all", "half"]
    for result, gain in (ranking[0], 1), (ranking[1], 0.5), (td.evaluate(log, train=lambda _: chance(1), **asked), 1):
        assert result.segments["1"].difference == pytest.approx(gain, abs=4 * 2 / 1000**0.5)


def test_episodes_needed_is_the_textbook_sample_size():
    log = trial(effects=(0,))
    log["reward"] += 0.04 * log.action - log.groupby("action").reward.transform("mean")
    result = td.evaluate(log, chance(1), baseline=chance(0), discount=1)
    expected = 4 * log.reward.var() * ((stats.norm.ppf(0.975) + stats.norm.ppf(0.8)) / result.difference) ** 2
    assert result.episodes_needed == pytest.approx(expected, rel=0.1)
    assert f"{result.episodes_needed:,} episodes" in str(result)
    assert td.evaluate(trial(), chance(1), discount=1).episodes_needed is None


def test_segments_are_their_own_logs_with_sidaks_intervals_and_a_chi_squared_test():
    log = trial(9000, effects=(0.5, 0.5, 0.6))
    result = td.evaluate(log, chance(1), discount=1, by="region")
    alone = [td.evaluate(rows, chance(1), discount=1) for _, rows in log.groupby("region")]
    widening = stats.norm.isf((1 - 0.95 ** (1 / 3)) / 2) / 1.96
    for segment, own in zip(result.segments.values(), alone, strict=True):
        assert segment.difference == pytest.approx(own.difference)
        assert half_width(segment) == pytest.approx(widening * half_width(own), rel=0.02)
    gains, weights = np.transpose([(each.difference, (1.96 / half_width(each)) ** 2) for each in alone])
    cochran = weights @ (gains - np.average(gains, weights=weights)) ** 2
    assert stats.chi2.isf(result.segments_p_value, 2) == pytest.approx(cochran, rel=0.05)
    assert "by=region" in result.diagnostics.reading
    assert "unused" not in result.diagnostics.reading


@pytest.mark.parametrize("users", [1000, 9000])
def test_the_test_of_segments_allows_for_clusters_that_span_them(users):
    """Each user has the same action and noise in both regions, so a gap far under either's error is plain."""
    first = trial(users).assign(user=np.arange(users))
    second = first.assign(region=1, reward=first.reward + 2 / users**0.5 * first.action)[3:]
    log = pd.concat([first, second])
    paired, apart = (td.evaluate(log, chance(1), discount=1, by="region", **own) for own in ({"cluster": "user"}, {}))
    assert paired.segments_p_value < 0.05 < apart.segments_p_value


def test_blanks_are_a_segment_and_a_tiny_one_has_no_interval(tmp_path):
    log = trial(400).assign(region=["one", *["few"] * 3, *["north", None] * 198])
    (path := tmp_path / "log.csv").write_text(log.to_csv(index=False).replace("\n", "\n\n", 7))
    segments = td.evaluate(path, chance(1), discount=1, by="region").segments
    assert {label: each.interval is None for label, each in segments.items()} == {
        "few": True,
        "north": False,
        "one": True,
        "(blank)": False,
    }
    assert segments["north"].logged_value == pytest.approx(log.reward[log.region == "north"].mean(), abs=0.01)


def test_a_segment_column_must_be_steady_and_have_few_values():
    log = trial(400, effects=(0, 0)).assign(episode=np.arange(400) // 2)
    with pytest.raises(td.InputError, match="row 2, column 'region': it is '1', but '0' where the episode starts"):
        td.evaluate(log, chance(1), discount=1, by="region", ends="terminated")
    with pytest.raises(td.InputError, match="more than 30 values"):
        td.evaluate(log, chance(1), discount=1, by="episode", ends="terminated")
    with pytest.raises(td.InputError, match="must name one column"):
        td.evaluate(log, chance(1), discount=1, by=["region"], ends="terminated")


def endless(episodes, steps, pays=(1.0,)):
    """Two states. Action 1 leads to the one that pays with chance 0.8, and action 0 with 0.2; or half the time, stays.

    So a policy that takes action 1 with chance p is there for 0.2 + 0.6p of the time. Each episode has one of `pays`.
    """
    rng, kind, state, rows = np.random.default_rng(0), np.arange(episodes) % len(pays), np.zeros(episodes, int), []
    for t in range(steps):
        action = rng.integers(0, 2, episodes)
        rows.append([np.arange(episodes), 0 * kind + t, kind, state, action, np.take(pays, kind) * state])
        state = np.where(rng.random(episodes) < 0.5, state, rng.random(episodes) < 0.2 + 0.6 * action)
    names = "episode", "t", "kind", "state", "action", "reward"
    return pd.DataFrame(dict(zip(names, np.hstack(rows), strict=True))).assign(propensity=0.5)


@pytest.mark.parametrize(("episodes", "steps", "pays"), [(1, 20_000, (1,)), (4000, 6, (1,)), (600, 40, (0, 0, 3))])
def test_the_average_is_the_reward_under_the_stationary_distribution(episodes, steps, pays):
    result = td.evaluate(endless(episodes, steps, pays), chance(0.9), average=True, state="state,kind")
    error = np.sqrt(np.mean(np.square(pays)) / 20_000)  # A step's score has a variance under the pay's square.
    assert result.value == pytest.approx(0.74, abs=4 * error)
    assert result.logged_value == pytest.approx(0.5, abs=4 * error)
    assert result.estimates["action-value LSTD"].value == pytest.approx(0.74, abs=4 * error)
    assert (result.verdict, half_width(result) < 4 * error) == ("better", True)
    assert result.estimates["importance sampling"].note == "does not apply to a long-run average"


def test_an_average_allows_for_lasting_differences_that_are_not_logged():
    """The state is a stock that a person's level feeds. Action 1 adds 0.3 to it, which pays 0.3 / (1 - 0.7) in all."""
    rng, rows = np.random.default_rng(0), []
    stock = level = rng.normal(size=400)
    for t in range(50):
        action = rng.integers(0, 2, 400)
        rows.append(pd.DataFrame({"t": t, "stock": stock, "action": action, "reward": stock + level}))
        stock = 0.7 * stock + 0.3 * (action + level + rng.normal(size=400))
    log = pd.concat(rows).reset_index(names="episode").assign(propensity=0.5)
    result = td.evaluate(log, chance(1), baseline=chance(0), average=True, features="stock")
    assert result.difference_interval[0] < 1 < result.difference_interval[1]
    assert "lasting differences" in str(result.notes)


def test_an_average_does_not_invent_an_effect_from_a_trend():
    log = endless(1, 5000).assign(reward=np.linspace(0, 5, 5000) ** 2)
    assert td.evaluate(log, chance(0.9), average=True).verdict == "cannot tell"


@pytest.mark.parametrize("aim", [{}, {"average": True, "discount": 0.9}, {"average": True, "discount_per": 1}])
def test_one_of_a_discount_and_an_average_is_needed(aim):
    with pytest.raises(td.InputError, match="Give either --discount"):
        td.evaluate(trial(), chance(1), **aim)


def test_an_average_needs_a_log_that_never_ends():
    with pytest.raises(td.InputError, match=r"4,000 of the episodes .* terminate"):
        td.evaluate(trial(), chance(1), average=True)
