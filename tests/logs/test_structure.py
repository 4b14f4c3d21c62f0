"""Episodes and their order are read rightly, or refused with the flag that settles them."""

import numpy as np
import pandas as pd
import pytest

import tdlab as td
from tdlab.errors import InputError


@pytest.fixture
def customers():
    """Each of 60 stays for 1 to 6 days, in the order of customer and day."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 7, 60)
    day = np.concatenate([np.arange(length) for length in lengths])
    return pd.DataFrame(
        {
            "who": np.repeat(np.arange(60), lengths),
            "when": day,
            "state": rng.choice(list("ABC"), len(day)),
            "reward": rng.integers(1, 9, len(day)),
            "terminated": day == np.repeat(lengths, lengths) - 1,
        }
    )


def start_value(source, **keywords):
    return td.fit(source, discount=0.9, model="linear", **keywords).mean_start_value


@pytest.mark.parametrize("name", ["customer_id", "CustomerID", "user", "shop_id", "Kunde"])
@pytest.mark.parametrize("spell", [int, "c{}".format])
def test_interleaved_episodes_name_their_id(customers, name, spell):
    by_day = customers.sort_values("when", kind="stable", ignore_index=True).rename(columns={"who": name})
    by_day[name] = by_day[name].map(spell)
    with pytest.raises(InputError, match=f"--episode {name}"):
        td.read_log(by_day)
    assert start_value(by_day, episode=name) == pytest.approx(start_value(customers))
    assert td.read_log(by_day, episode="", time="").episodes == 60


@pytest.mark.parametrize("name", ["step", "Day", "event_time", "Schritt"])
@pytest.mark.parametrize("flags", [True, False])
@pytest.mark.parametrize("order", ["newest first", "shuffled"])
def test_rows_out_of_order_name_their_time(customers, name, flags, order):
    rows = customers[::-1] if order == "newest first" else customers.sample(frac=1, random_state=0)
    rows = rows.reset_index(drop=True).rename(columns={"who": "episode", "when": name})
    rows = rows if flags else rows.drop(columns="terminated")
    with pytest.raises(InputError, match=f"--time {name}"):
        td.read_log(rows, ends="terminated")
    assert start_value(rows, time=name, ends="terminated") == pytest.approx(start_value(customers))


def test_a_step_that_starts_again_shows_an_unflagged_ending(customers):
    rows = customers.drop(columns="who").rename(columns={"when": "step"})
    rows["terminated"] &= customers.who % 2 == 1
    with pytest.raises(InputError, match=r"'step'.*--episode"):
        td.read_log(rows)


def test_dates_under_any_name_are_a_time(customers):
    rows = customers.assign(when=pd.Timestamp("2024-01-01") + pd.to_timedelta(customers.when, "D"))[::-1]
    with pytest.raises(InputError, match="--time when"):
        td.read_log(rows.drop(columns="terminated").reset_index(drop=True), episode="who", ends="terminated")


@pytest.mark.parametrize("episode", [None, "who"])
def test_unused_columns_that_agree_with_the_positions_are_no_fault(customers, episode):
    rng, count = np.random.default_rng(1), len(customers)
    others = {
        "user_id": customers.who // 3,
        "item_id": rng.integers(0, 20, count),
        "row_id": rng.permutation(count),
        "response_time": rng.random(count),
        "day_of_week": (customers.when + customers.who) % 7,
        "next_visit": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 99, count), "D"),
        "steps_left": customers.groupby("who").cumcount(ascending=False),
        "status": np.where(customers.terminated, "left", "active"),
        "note": None,
        "day": (customers.when + customers.who) % 7,
        "steps": rng.integers(0, 9000, count),
        "time": rng.random(count),
        "client": rng.choice(["web", "ios"], count),
    }
    expected = start_value(customers[["state", "reward", "terminated"]])
    for name, column in others.items():
        assert start_value(customers.assign(**{name: column}), episode=episode) == pytest.approx(expected), name


@pytest.mark.parametrize(
    "spell",
    [lambda n: 17e8 + 999 * n, lambda n: pd.Timedelta(hours=n), "1{}:00:00".format, "2024-W0{}".format],
)
def test_a_column_that_falls_in_every_episode_is_a_time(customers, spell):
    rows = customers.assign(when=customers.when.map(spell)).drop(columns="terminated")[::-1].reset_index(drop=True)
    with pytest.raises(InputError, match="--time when"):
        td.read_log(rows, episode="who", ends="terminated")


def test_one_finished_episode_that_a_column_cuts_into_blocks(customers):
    with pytest.raises(InputError, match="--episode who"):
        td.read_log(customers.assign(t=customers.index).drop(columns=["when", "terminated"]), ends="terminated")


def corridor(episodes=5, resets=False, **more):
    """0 → 1 → 2 → 3 pays 10 at its end."""
    steps = [(0, 0.0, 1, False), (1, 0.0, 2, False), (2, 10.0, 3, True), *[(3, 0.0, 0, False)] * resets]
    frame = pd.DataFrame(steps * episodes, columns=["state", "reward", "next_state", "terminated"])
    return frame.assign(action="go", propensity=1.0, **more)


def value(frame, **keywords):
    return td.evaluate(frame, pd.DataFrame({"action": ["go"]}), discount=0.9, **keywords).value


@pytest.mark.parametrize("episode", [False, True])
def test_transitions_in_no_order_give_values_but_no_start(episode):
    rows = corridor(40, **({"episode": np.arange(120) // 3} if episode else {}))
    rows = rows.assign(key=np.random.default_rng(0).random(120) + (rows.terminated if episode else 0))
    rows = rows.sort_values("key", ignore_index=True).drop(columns="key")
    fitted = td.fit(rows, discount=0.9)
    assert fitted.model.weights == pytest.approx([8.1, 9, 10])
    assert fitted.mean_start_value is None
    with pytest.raises(InputError, match="where episodes start"):
        value(rows)


def test_breaks_that_all_come_at_one_step_are_a_time_limit():
    rows = corridor(10)
    log = td.read_log(rows[~(rows.terminated & (rows.index % 2 == 0))].reset_index(drop=True))
    assert (log.unchained, log.episodes) == (None, 10)


@pytest.mark.parametrize("ids", [None, 0, 1])
@pytest.mark.parametrize("dropped", [[], ["next_state"]])
def test_reset_rows(ids, dropped):
    more = {} if ids is None else {"episode": (np.arange(800) + ids) // 4}
    rows = corridor(200, resets=True, **more).drop(columns=dropped)
    with pytest.raises(InputError, match=r"row 4.*--resets drop"):
        td.read_log(rows)
    assert value(rows, resets="drop") == pytest.approx(8.1, abs=0.02)
    log = td.read_log(rows, resets="drop")
    assert (log.transitions, log.episodes, sum(map(len, log.dropped.values()))) == (600, 200, 200)


@pytest.mark.parametrize("dropped", [[], ["next_state"]])
def test_reset_rows_of_several_environments_with_ids_in_no_order(dropped):
    alone = corridor(30, resets=True)
    ids = np.random.default_rng(0).permutation(93).reshape(3, 31)
    rows = pd.concat([alone.assign(episode=own[(alone.index + 1) // 4]) for own in ids]).sort_index(kind="stable")
    rows = rows.reset_index(drop=True).drop(columns=dropped)
    with pytest.raises(InputError, match="--resets drop"):
        td.read_log(rows)
    fitted = td.fit(rows, discount=0.9, resets="drop")
    assert (fitted.mean_start_value, fitted.transitions) == (pytest.approx(8.1), 270)


@pytest.mark.parametrize("reward", [0.0, 1.0])
def test_reset_rows_among_features(reward):
    position = np.tile(np.arange(9.0), 6)
    rows = pd.DataFrame({"x": position, "reward": reward * (position < 8), "truncated": position == 7})
    with pytest.raises(InputError, match="--resets"):
        td.read_log(rows, features="x")
    assert td.read_log(rows, features="x", resets="drop").transitions == 48


def test_a_terminal_row_may_name_the_next_start():
    rows = corridor(200)
    rows["next_state"] %= 3
    assert value(rows) == pytest.approx(8.1, abs=0.02)


def test_dones_must_say_how_episodes_ended(columns):
    rows = {"obs": [0, 1, 0, 1], "new_obs": [1, 2, 1, 2], "rewards": [1.0] * 4, "dones": [0, 1, 0, 1]}
    with pytest.raises(InputError, match="--ends"):
        td.read_log(rows)
    for ends in ("terminated", "truncated"):
        assert columns(td.read_log(rows, ends=ends), ends) == [[False, True, False, True]]
    assert columns(td.read_log(rows | {"truncateds": [0, 0, 0, 1]}), "terminated") == [[False, True, False, False]]


def test_a_flag_that_stays_set_at_the_goal():
    step = np.tile(np.arange(20), 10)
    arrays = {"observations": step, "rewards": 1.0 * (step >= 12), "terminals": step >= 12, "timeouts": step == 19}
    with pytest.raises(InputError, match="stays set"):
        td.read_log(arrays)
    for ends, transitions in (("terminated", 130), ("truncated", 190)):
        log = td.read_log(arrays, ends=ends)
        assert (log.episodes, log.transitions) == (10, transitions)
        assert log.transitions + sum(map(len, log.dropped.values())) == 200
    assert td.read_log(arrays, terminated="terminals").episodes == 80


def test_continuous_actions_allow_values_but_no_policy():
    rows = corridor(40).assign(action=np.random.default_rng(0).normal(size=120), propensity=2.5)
    assert start_value(rows) == pytest.approx(8.1)
    with pytest.raises(InputError, match="continuous"):
        value(rows)
    assert td.read_log(rows.assign(action=np.tile([0.5, 1.5], 60), propensity=0.5)).actions == ("0.5", "1.5")


def test_keywords_go_with_a_table_and_not_with_a_log():
    with pytest.raises(InputError, match="epsode"):
        value(corridor(), epsode="a")
    with pytest.raises(InputError, match="read_log"):
        value(td.read_log(corridor()), episode="a")
