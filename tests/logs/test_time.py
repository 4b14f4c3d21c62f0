"""Time means the same however it is written."""

import numpy as np
import pandas as pd
import pytest

import tdlab as td
from tdlab.errors import InputError

START = pd.Timestamp("2024-01-01")
SPELLINGS = {
    "months": lambda n: (START + pd.DateOffset(months=n)).strftime("%Y-%m-%d"),
    "month ends": lambda n: START + pd.offsets.MonthEnd(n + 1),
    "days": lambda n: START + pd.Timedelta(days=n + 25),
    "compact": lambda n: int((START + pd.Timedelta(days=n + 25)).strftime("%Y%m%d")),
    "compact months": lambda n: int((START + pd.DateOffset(months=n + 7)).strftime("%Y%m")),
    "weekdays": lambda n: START + pd.offsets.BDay(n),
    "summer time": lambda n: (START + pd.Timedelta(days=n + 85)).tz_localize("Europe/London"),
    "epoch": lambda n: 1_700_000_000 + 3600 * n,
}


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(0)
    episode, t = np.divmod(np.arange(480), 12)
    return pd.DataFrame(
        {"episode": episode, "t": t, "state": rng.choice(list("AB"), 480), "reward": t + rng.random(480)}
    )


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_gaps(panel, columns, spell):
    holed = panel[np.random.default_rng(1).random(len(panel)) > 1 / 3]
    spelled = holed.assign(t=holed.t.map(spell))
    with pytest.raises(InputError, match="--gaps"):
        td.read_log(spelled, ends="terminated")
    for gaps in ("cut", "join"):
        found, expected = (td.read_log(each, ends="terminated", gaps=gaps) for each in (spelled, holed))
        assert columns(found, "row", "next_state", "truncated") == columns(expected, "row", "next_state", "truncated")


@pytest.mark.parametrize("name", sorted(SPELLINGS.keys() - {"weekdays"}))
def test_dates_count_steps_as_numbers_do(panel, name, tmp_path):
    spelled = panel.assign(t=panel.t.map(SPELLINGS[name]))
    found, expected = (td.fit(each, discount=0.9, ends="terminated") for each in (spelled, panel))
    assert (found.step_column, found.notes) == ("t", [])
    found.model.save(tmp_path / "model.npz")
    assert td.load(tmp_path / "model.npz").predict(spelled) == pytest.approx(expected.model.predict(panel))


def visits(count, days=(3, 50)):
    """A visit earns 1, and one that follows the `days` of the action earns 8."""
    quick = np.random.default_rng(0).random(count) < 0.5
    first = pd.DataFrame({"episode": range(count), "t": START, "state": "A", "reward": 1.0, "terminated": False})
    first = first.assign(action=np.where(quick, "call", "wait"), propensity=0.5)
    t = START + pd.to_timedelta(np.where(quick, *days), "D")
    second = first.assign(t=t, state="B", reward=8.0, terminated=True, action="wait", propensity=1.0)
    return pd.concat([first, second], ignore_index=True), quick


def test_the_discount_follows_elapsed_time():
    log, quick = visits(2000)
    returns = 1 + 8 * 0.5 ** (np.where(quick, 3, 50) / 30)
    assert td.fit(log, discount=0.5, discount_per="30d").mean_start_value == pytest.approx(returns.mean())
    numbered = log.assign(t=(log.t - START).dt.days)
    assert td.fit(numbered, discount=0.5, discount_per=30).mean_start_value == pytest.approx(returns.mean())
    policy = pd.DataFrame({"state": ["A", "B"], "action": ["call", "wait"]})
    result = td.evaluate(log, policy, discount=0.5, discount_per="720h")
    assert (result.value, result.verdict) == (pytest.approx(returns.max(), abs=0.02), "better")
    assert result.estimates["weighted importance sampling"].value == pytest.approx(returns.max())


def test_uneven_times_are_noted_unless_the_discount_follows_them():
    log = visits(50)[0]
    assert "counts rows" in td.fit(log, discount=0.5, gaps="join").notes[0]
    assert "counts rows" in str(td.evaluate(log, pd.DataFrame({"action": ["wait"]}), discount=0.5, gaps="join"))
    assert td.fit(log, discount=0.5, discount_per="1w").notes == []


@pytest.mark.parametrize(
    ("times", "per", "message"),
    [
        ([1, 2], "30d", "bare numbers"),
        (["2024-01-01", "2024-01-09"], 30, "a unit"),
        ([1, 2], "0", "above 0"),
        ([1, 2], "3 fortnights", "such as"),
        (["01/02/2024", "01/03/2024"], "1d", "day first"),
        (None, 1, "--time"),
    ],
)
def test_a_span_must_suit_the_times(times, per, message):
    log = pd.DataFrame({"state": ["A", "B"], "reward": 1, "terminated": [0, 1]} | ({"t": times} if times else {}))
    with pytest.raises(InputError, match=message):
        td.fit(log, discount=0.5, discount_per=per)


def test_two_events_at_one_time_keep_their_money():
    dates = ["2024-01-01", "2024-01-09", "2024-01-09", "2024-01-03", "2024-02-20"]
    orders = pd.DataFrame(
        {"episode": [1, 1, 1, 2, 2], "t": dates, "state": list("ABCAB"), "reward": [10, 20, 15, 5, 20]}
    )
    with pytest.raises(InputError, match="--ties keep"):
        td.read_log(orders, ends="terminated")
    assert td.fit(orders, discount=1, ends="terminated", ties="keep").mean_start_value == pytest.approx(35)


def test_a_record_that_stops_on_a_date_does_not_favour_short_gaps():
    rng, people, visits = np.random.default_rng(0), 6000, 60
    gaps = rng.choice([2, 120], (people, visits), p=[0.7, 0.3])
    days = rng.integers(0, 365, (people, 1)) + np.cumsum(gaps, axis=1) - gaps
    rows = pd.DataFrame({"episode": np.repeat(np.arange(people), visits), "t": days.ravel(), "state": "a", "reward": 1})
    seen, onward = rows[rows.t < 365], 0.7 * 0.8 ** (2 / 30) + 0.3 * 0.8 ** (120 / 30)
    result = td.fit(seen, discount=0.8, discount_per=30, ends="truncated", model="linear")
    # A discount's standard deviation is 0.26, and only the rows with room for a long gap show its mean.
    error = 0.26 / (seen.t < 365 - 120).sum() ** 0.5 / (1 - onward) ** 2
    assert result.mean_start_value == pytest.approx(1 / (1 - onward), abs=4 * error)
