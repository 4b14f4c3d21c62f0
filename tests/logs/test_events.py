"""Tables of events, against a plain transcription that builds every period."""

import datetime

import numpy as np
import pandas as pd
import pytest

import tdlab as td
from tdlab.errors import InputError
from tdlab.logs import Steps
from tdlab.tables import limits

UNTIL = "2024-05-31"


def orders(seed=0, customers=25):
    rng = np.random.default_rng(seed)
    count = customers * 6
    return pd.DataFrame(
        {
            "episode": rng.integers(customers, size=count),
            "t": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(180 * 4, size=count) * 6, "h"),
            "reward": rng.normal(10, 8, count).round(2),
            "plan": rng.choice(["basic", "plus", None], count),
            "age": rng.choice([20.0, 30, 40, np.nan], count),
        }
    )


def steps_of(log):
    return Steps.concatenate(list(log.batches()))


def plain_history(counts, rewards, lives, prior):
    age, events = len(counts), sum(counts)
    quiet = age - 1 - max((at for at in range(age) if counts[at]), default=-1)
    shape = events - 0.5
    rate = shape / (age + prior)
    live = rate / (1 + 0.7 / (shape + 0.7) * (((age + prior) / (age + prior - quiet)) ** (shape + 0.7) - 1))
    found = {"begun": 1, "just seen": quiet == 0, "rate": rate, "live rate": live}
    found |= {"rate / events": rate / (events + 1), "live rate / events": live / (events + 1)}
    found |= {f"recency {life}": 0.5 ** (quiet / life) for life in lives}
    found |= {f"{name} * mean reward": each * sum(rewards) / max(events, 1) for name, each in found.items()}
    for life in lives:
        weights = 0.5 ** (np.arange(age)[::-1] / life)
        found[f"activity {life}"] = weights[1:] @ np.sign(counts[1:]) / (weights.sum() + 1)
        found[f"reward {life}"] = weights[1:] @ rewards[1:] / (weights.sum() + 1)
    return {f"history: {name}": each * (age > 0) for name, each in found.items()}


@pytest.mark.parametrize(
    ("period", "until", "offset"),
    [
        ("1w", UNTIL, {"weeks": 1}),
        ("10d", UNTIL, {"days": 10}),
        ("1mo", UNTIL, {"months": 1}),
        ("2mo", "2024-05-15", {"months": 2}),
        ("1mo", "2024-05-30", {"months": 1}),
    ],
)
def test_periods_and_histories_match_a_transcription(period, until, offset, monkeypatch):
    monkeypatch.setattr(limits, "NUMBERS_PER_BATCH", 3000)
    table = orders()
    log = td.read_log(table, period=period, until=until, state="plan", features="age")
    end = pd.Timestamp(until) + pd.Timedelta(days=1)
    edges = [end - pd.DateOffset(**{unit: size * k for unit, size in offset.items()}) for k in range(40, -1, -1)]
    rewards, states, successors = [], [], []
    for _, own in table[table.t < end].sort_values("t", kind="stable").groupby("episode"):
        own = own.assign(plan=own.plan.map({"basic": 0, "plus": 1}))
        starts = edges[sum(edge <= own.t.min() for edge in edges) - 1 :]
        place = pd.cut(own.t, starts, right=False)
        sums = own.reward.groupby(place, observed=False).agg(["count", "sum"]).to_numpy()
        rows = []
        for age, start in enumerate(starts):
            seen = own[own.t < start][["plan", "age"]].astype(float).ffill().tail(1).max().to_dict()
            row = seen | plain_history(*sums[:age].T, log.recipe.half_lives, log.recipe.prior)
            rows.append([row[name] for name in log.feature_columns])
        rewards, states, successors = [*rewards, *sums[:, 1]], states + rows[:-1], successors + rows[1:]
    steps = steps_of(log)
    np.testing.assert_allclose(steps.reward, rewards, atol=1e-12)
    np.testing.assert_allclose(steps.features, states, atol=1e-12)
    np.testing.assert_allclose(steps.next_features, successors, atol=1e-12)
    assert log.recipe.prior == 0.5 * (np.sum(~steps.first) + 1) / (np.count_nonzero(steps.reward[~steps.first]) + 1)
    assert log.transitions == len(steps)
    assert steps.first.sum() == steps.truncated.sum() == log.episodes
    assert not steps.terminated.any()
    assert all(batch.first[0] for batch in log.batches())
    assert len(list(log.batches())) > 1
    assert list(log.dropped[f"it comes after {until}"]) == list(np.flatnonzero(table.t >= end) + 1)
    assert f"period={period} until {until}, {(table.t < end).sum()} events in {len(steps)} periods" in log.reading


def test_later_events_change_nothing():
    table = orders()
    late = table.t >= "2024-06-01"
    spoilt = table.assign(plan=table.plan.mask(late, "new"), reward=table.reward.mask(late))
    whole, cut = (td.read_log(each, period="1w", until=UNTIL, state="plan") for each in (spoilt, table[~late]))
    assert whole.levels == cut.levels
    for name in ("reward", "features", "next_features", "interest"):
        np.testing.assert_allclose(getattr(steps_of(whole), name), getattr(steps_of(cut), name), rtol=1e-12)


@pytest.mark.parametrize(
    ("times", "period", "until", "rewards"),
    [
        ([1, 7, 8, 14], 7, None, [3, 12]),
        ([1, 7, 8, 14], "7", "13", [1, 6]),
        ([0.0, 0.1, 0.2, 0.3], 0.1, None, [1, 2, 4, 8]),
        ([20240101, 20240107, 20240108, 20240114], datetime.timedelta(7), 20240121, [3, 12, 0]),
        (["2024-01", "2024-02", "2024-03", "2024-05"], "1mo", None, [1, 2, 4, 0, 8]),
        (["2024-01-01 00:00", "2024-01-01 23:59", "2024-01-02 00:00", "2024-01-02 09:00"], "1d", None, [3, 12]),
        (["2024-01-01 08:30", "2024-01-01 09:00", "2024-01-01 09:01", "2024-01-01 11:00"], "1h", None, [3, 4, 8]),
        (
            ["2024-01-01 08:30", "2024-01-01 09:00", "2024-01-01 10:00", "2024-01-01 11:00"],
            "1h",
            "2024-01-01T11:00+01:00",
            [3, 4],
        ),
        (["2024-01-01 08:30", "2024-01-01 09:00", "2024-01-01 13:00", "2024-01-02 00:00"], "12h", "2024-01-01", [3, 4]),
        (
            ["2024-01-01 08:30", "2024-01-02 09:00", "2024-01-02 13:00", "2024-01-03 00:00"],
            "1d",
            pd.Timestamp("2024-01-02"),
            [1, 6],
        ),
    ],
)
def test_the_last_period_ends_with_until(times, period, until, rewards):
    table = pd.DataFrame({"episode": "a", "t": times, "reward": [1, 2, 4, 8]})
    log = td.read_log(table, period=period, until=until)
    again = td.read_log(table, period=log.recipe.period, until=log.recipe.until)
    assert list(steps_of(log).reward) == list(steps_of(again).reward) == rewards


def test_a_flag_ends_an_episode_and_clusters_hold():
    table = pd.DataFrame({"episode": [1, 1, 2, 3], "t": [0, 1, 1, 3], "terminated": [0, 1, 0, 1], "shop": list("xxyx")})
    log = td.read_log(table.assign(action="buy"), period=1, reward=1, cluster="shop")
    steps = steps_of(log)
    assert list(steps.reward) == [1, 1, 1, 0, 0, 1]
    assert list(steps.terminated) == [0, 1, 0, 0, 0, 1]
    assert list(steps.truncated) == [0, 0, 0, 0, 1, 0]
    assert (log.clusters, list(steps.cluster)) == (2, [0, 0, 1, 1, 1, 0])
    assert log.reading.endswith("unused=action")


@pytest.mark.parametrize(
    ("changes", "keywords", "message"),
    [
        ({}, {"period": None, "until": 3}, "Give --period too"),
        ({}, {"period": "1w"}, "bare numbers. Give --period as one"),
        ({"t": ["2024-01-01"] * 3}, {}, "Give --period a unit"),
        ({"t": ["2024-01-01"] * 3}, {"period": "1w", "until": "1/2/2024"}, "Give it as 2024-03-31"),
        ({"t": ["01/01/2024", "02/01/2024", "03/01/2024"]}, {"period": "1d"}, "day first or month first"),
        ({}, {"until": "nan"}, "--until is 'nan'"),
        ({}, {"until": -1}, "every event comes after -1"),
        ({}, {"period": 1e-9}, "100,000 periods in an episode. Give a longer --period"),
        ({}, {"period": 10}, "Give a shorter --period"),
        ({}, {"action": "x"}, "--action is for a log with one row a step"),
        ({}, {"ends": "terminated"}, "cut off at --until"),
        ({}, {"episode": ""}, "--episode"),
        ({}, {"time": ""}, "--time"),
        ({"episode": [1, None, 2]}, {}, "row 2, column 'episode': it is blank"),
        ({"reward": [1, 1, None]}, {}, "row 3, column 'reward'"),
        ({"x": [1, np.inf, 1]}, {"features": "x"}, "row 2, column 'x': the value is infinite"),
        ({}, {"cluster": "x"}, "row 2, column 'x'.*changes within an episode"),
        ({"terminated": [1, 0, 0]}, {}, "row 2, column 'terminated': an earlier event ended"),
        ({"t": [0, 0, 1]}, {"period": None, "ends": "truncated"}, "same episode and time.*--period"),
    ],
)
def test_bad_events_are_refused(changes, keywords, message):
    table = pd.DataFrame({"episode": [1, 1, 2], "t": [0, 1, 2], "reward": 1, "x": [1, 2, 3]} | changes)
    with pytest.raises(InputError, match=message):
        td.read_log(table, **{"period": 1} | keywords)


def test_too_many_periods_are_refused_before_any_is_made():
    table = pd.DataFrame({"episode": range(3000), "t": 0, "reward": 1})
    with pytest.raises(InputError, match="200,000,000 periods in all"):
        td.read_log(table, period=1, until=90_000)


def steady(count=20_000, days=731, seed=0):
    rng = np.random.default_rng(seed)
    day = np.append(days - 1, rng.integers(days, size=count - 1))
    dates = pd.Timestamp("2023-01-01") + pd.to_timedelta(day, "D")
    return pd.DataFrame({"episode": rng.integers(count // 20, size=count), "t": dates, "reward": 40})


def with_strays(table, *dates):
    return pd.concat([table, pd.DataFrame({"episode": range(len(dates)), "t": pd.to_datetime(dates), "reward": 40})])


@pytest.mark.parametrize(
    ("count", "period", "dates"),
    [
        (20_000, "1w", ["2025-02-15"]),
        (20_000, "1w", ["2025-01-06"]),
        (20_000, "1mo", ["2025-01-25"]),
        (20_000, "1h", ["2205-11-03"]),
        (20_000, "1w", pd.date_range("2025-01-02", "2025-06-01", freq="2D")),
        (400, "1w", ["2025-11-03"]),
    ],
)
def test_stray_late_rows_are_refused_with_the_date_to_give(count, period, dates):
    until = "2024-12-31T00:00:00" if period == "1h" else "2024-12-31"
    with pytest.raises(InputError, match=rf"only {len(dates)} from .*row {count + 1}\).* Give --until {until};"):
        td.read_log(with_strays(steady(count), *dates), period=period)


def test_a_given_until_is_obeyed_and_the_one_that_is_named_gives_the_true_value():
    table = with_strays(steady(), "2025-02-15")
    assert "until 2025-02-15" in td.read_log(table, period="1w", until="2025-02-15").reading
    model = td.fit(table, period="1w", until="2024-12-31", discount=0.95, model="linear").model
    assert model.predict(table)["value"].mean() == pytest.approx(40 * 20 / (731 / 7) / 0.05, rel=0.05)


def test_quiet_ends_that_the_table_explains_are_read():
    weekdays = steady(40_000, days=363).query("t.dt.day_of_week < 5")
    td.read_log(with_strays(weekdays, "2023-12-31"), period="1d")
    ended = steady().assign(terminated=lambda rows: rows.t == rows.groupby("episode").t.transform("max"))
    td.read_log(pd.concat([ended, ended[:1].assign(episode=-1, t=pd.Timestamp("2025-06-01"))]), period="1w")
    for seed, staying in enumerate([0.2, 0.5, 0.8, 0.95] * 3):
        lives = np.random.default_rng(seed).geometric(1 - staying, 3000)
        td.read_log(
            {"episode": np.repeat(range(3000), lives), "t": np.concatenate([*map(np.arange, lives)])},
            period=1,
            reward=1,
        )
        td.read_log(steady(40 + 20 * seed, seed=seed), period="1w")
