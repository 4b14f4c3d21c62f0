import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tdlab as td

COLUMNS = ["episode", "t", "state", "action", "reward", "propensity", "terminated"]
rng = np.random.default_rng(0)
# [state, action, successor], where successor 4 ends the episode.
MOVES, REWARDS = rng.dirichlet([1, 1, 1, 1, 2], (4, 2)), rng.random((4, 2))
TARGET = np.array([[0.8, 0.2], [0.3, 0.7], [0.5, 0.5], [0.1, 0.9]])


def policy_frame(table):
    return pd.DataFrame(table).rename(columns=str).rename_axis("state").reset_index()


def truth(policy, discount, moves=MOVES):
    flow = np.einsum("sa,san->sn", policy, moves[..., :4])
    return np.linalg.solve(np.eye(4) - discount * flow, (policy * REWARDS).sum(axis=1))[0]


def simulate(episodes, seed, longest=None, moves=MOVES):
    """Under the uniform policy, from state 0."""
    rng, times = np.random.default_rng(seed), []
    episode, state = np.arange(episodes), np.zeros(episodes, int)
    while len(state) and len(times) != longest:
        action = rng.integers(2, size=len(state))
        successor = (moves[state, action].cumsum(axis=1) < rng.random((len(state), 1))).sum(axis=1)
        reward = REWARDS[state, action] + rng.normal(0, 0.3, len(state))
        half, t = np.full(len(state), 0.5), np.full(len(state), len(times))
        times.append(np.column_stack([episode, t, state, action, reward, half, successor == 4, successor % 4]))
        episode, state = episode[successor < 4], successor[successor < 4]
    return pd.DataFrame(np.concatenate(times), columns=[*COLUMNS, "next_state"])


def holds(interval, value):
    return interval[0] <= value <= interval[1]


def test_episodes_of_different_lengths():
    rows = [(1, 0, "A", "a", 1, 0.25, 1), (2, 0, "B", "a", 0, 1.0, 0), (2, 1, "C", "a", 4, 0.5, 1)]
    policy = pd.DataFrame({"state": list("ABC"), "a": 0.5, "b": 0.5})
    estimates = td.evaluate(pd.DataFrame(rows, columns=COLUMNS), policy=policy, discount=1).estimates
    assert estimates["importance sampling"].value == pytest.approx(2.0)
    assert estimates["weighted importance sampling"].value == pytest.approx(1.6)


def test_no_propensities():
    log = pd.DataFrame(
        {"episode": [1, 2, 3], "state": "s", "action": list("abb"), "reward": [1, 0, 0], "terminated": 1}
    )
    result = td.evaluate(log, policy=pd.DataFrame({"state": ["s"], "a": 0.8, "b": 0.2}), discount=1)
    assert result.estimates["action-value LSTD"].value == pytest.approx(0.8)
    assert result.value == pytest.approx(0.8)
    assert "every cause of the logged actions is in the state's columns" in " ".join(result.notes)
    assert (result.estimates["importance sampling"].value, result.verdict) == (None, "cannot tell")


def test_an_impossible_estimate_is_marked_and_one_episode_gives_no_interval():
    log = pd.DataFrame([(0, t, "s", "a", 1, 0.5, t == 19) for t in range(20)], columns=COLUMNS)
    result = td.evaluate(log, policy=pd.DataFrame({"state": ["s"], "action": "a"}), discount=1)
    plain = result.estimates["importance sampling"]
    assert (plain.value, "outside [0, 20]" in plain.note) == (2_097_150, True)
    assert (result.value, result.interval, result.verdict) == (pytest.approx(20), None, "cannot tell")


@pytest.mark.parametrize("propensity", [{}, {"propensity": 1.0}])
@pytest.mark.parametrize("rows", [3, 2000])
def test_an_action_that_was_never_logged(propensity, rows):
    log = pd.DataFrame({"episode": range(rows), "state": "s", "action": "a", "reward": 1, "terminated": 1} | propensity)
    result = td.evaluate(log, policy=pd.DataFrame({"state": ["s"], "a": 0.5, "b": 0.5}), discount=1)
    assert (result.unsupported, result.verdict) == (pytest.approx(0.5), "cannot tell")
    assert result.interval[0] <= 0.5 < 1 <= result.interval[1] + 1e-9
    assert [(gap.state, gap.action) for gap in result.diagnostics.gaps] == [("s", "b")]


def test_an_action_that_the_logging_policy_avoids_is_not_likened_to_the_others():
    reward = np.random.default_rng(0).random(4000) < 0.9
    log = pd.DataFrame({"action": ["a", "b"] * 2000, "reward": reward * 1.0, "propensity": 0.5})
    result = td.evaluate(log, policy=pd.DataFrame({"a": [0.25], "b": 0.25, "c": 0.5}), discount=1)
    assert holds(result.interval, 0.45)
    assert holds(result.interval, 0.95)


def test_rewards_that_are_all_zero_give_no_interval():
    result = td.evaluate(simulate(50, 0).assign(reward=0), policy=policy_frame(TARGET), discount=1)
    assert (result.interval, result.verdict) == (None, "cannot tell")


def test_the_two_lstd_diagnostics_are_the_logged_models_values():
    frame = simulate(300, seed=1).astype({"state": int, "action": int, "next_state": int})
    estimates = td.evaluate(frame, policy=policy_frame(TARGET), discount=0.9).estimates
    visits = frame.groupby(["state", "action"]).reward.transform("size").to_numpy()
    taken, state = TARGET[frame.state, frame.action], np.eye(4)[frame.state]
    differences = state - 0.9 * np.eye(4)[frame.next_state] * (1 - frame.terminated.to_numpy()[:, None])
    for name, weights in (("action-value LSTD", taken / visits), ("state-value LSTD", taken / 0.5)):
        traces = state.T * weights
        assert_allclose(
            estimates[name].value, np.linalg.solve(traces @ differences, traces @ frame.reward)[0], rtol=1e-5
        )


@pytest.mark.parametrize(("discount", "longest"), [(1, None), (0.9, 3)])
def test_intervals_hold_and_errors_are_the_size_that_they_claim(discount, longest):
    logs, target, logged = 60, truth(TARGET, discount), truth(np.full((4, 2), 0.5), discount)
    results = [
        td.evaluate(simulate(300, seed, longest), policy=policy_frame(TARGET), discount=discount)
        for seed in range(logs)
    ]
    # At 95%, more than 8 misses in 60 has a chance of 0.3%.
    assert sum(not holds(result.interval, target) for result in results) <= 8
    assert sum(not holds(result.difference_interval, target - logged) for result in results) <= 8
    for name in results[0].estimates:
        if longest and "LSTD" not in name:
            continue
        values = np.array([result.estimates[name].value for result in results])
        claimed = np.mean([np.ptp(result.estimates[name].interval) / 3.92 for result in results])
        assert values.mean() == pytest.approx(target, abs=4 * values.std() / logs**0.5), name
        # A standard deviation from 60 logs is good to 3 / √120, and skew stretches an interval a little.
        assert 0.7 < claimed / values.std() < 1.5, name


@pytest.mark.parametrize("states", [{"state": "label"}, {"features": "label"}])
def test_states_that_look_alike_do_not_fool_the_interval(states):
    """The second step pays if the first took action 1, which the state doesn't show."""
    rng, n = np.random.default_rng(0), 4000
    first = rng.integers(2, size=n)
    steps = [
        {"t": 0, "label": 0, "action": first, "reward": 0.0, "terminated": 0},
        {"t": 1, "label": 1, "action": 0 * first, "reward": first + rng.normal(0, 0.1, n), "terminated": 1},
    ]
    frame = pd.concat(pd.DataFrame(step | {"episode": range(n), "propensity": 0.5 + step["t"] / 2}) for step in steps)

    def policy(labels):
        return np.where(np.ravel(labels)[:, None] == 0, [0.1, 0.9], [1, 0])

    result = td.evaluate(td.read_log(frame, **states), policy=policy, discount=1)
    assert result.estimates["action-value LSTD"].value == pytest.approx(0.5, abs=0.05)
    assert (holds(result.interval, 0.9), result.verdict) == (True, "better")
    blind = td.evaluate(td.read_log(frame.drop(columns="propensity"), **states), policy=policy, discount=1)
    assert (holds(blind.interval, 0.9), blind.verdict) == (True, "better")


def test_a_logging_policy_that_saw_more_than_the_label():
    rng, n = np.random.default_rng(0), 5000
    healthy = rng.random(n) < 0.5
    treated = rng.random(n) < np.where(healthy, 0.2, 0.8)
    log = pd.DataFrame(
        {"action": treated * 1, "reward": healthy * 1.0, "propensity": np.where(healthy == treated, 0.2, 0.8)}
    )
    result = td.evaluate(log, policy=pd.DataFrame({"0": [0], "1": [1]}), discount=1)
    assert (holds(result.interval, 0.5), result.verdict) == (True, "cannot tell")


def test_copies_within_a_cluster_do_not_narrow_the_interval():
    frame = simulate(200, 0).assign(user=lambda rows: rows.episode)
    copied = pd.concat(frame.assign(episode=frame.episode + 1000 * copy) for copy in range(9))
    once, clustered, naive = (
        np.ptp(td.evaluate(log, policy=policy_frame(TARGET), discount=1).estimates["importance sampling"].interval)
        for log in (frame, td.read_log(copied, cluster="user"), copied)
    )
    assert clustered == pytest.approx(once)
    assert naive < once / 2.5


def test_one_long_episode_is_sampled_by_blocks():
    endless = MOVES * [1, 1, 1, 1, 0] / MOVES[..., :4].sum(axis=2, keepdims=True)
    result = td.evaluate(simulate(1, 0, 5000, endless), policy=policy_frame(TARGET), discount=0.8)
    assert (result.diagnostics.sampled_by, holds(result.interval, truth(TARGET, 0.8, endless))) == ("block", True)
    assert np.ptp(result.interval) < 0.1 * result.value


def test_batches_that_split_an_episode_change_nothing(monkeypatch):
    frame = simulate(60, 0)
    whole = td.evaluate(frame, policy=policy_frame(TARGET), discount=0.9)
    monkeypatch.setattr("tdlab.tables.limits.batch_rows", lambda width: 3)
    log = td.read_log(frame)
    assert not all(steps.terminated[-1] for steps in log.batches())
    split = td.evaluate(log, policy=policy_frame(TARGET), discount=0.9)
    for name, estimate in whole.estimates.items():
        assert split.estimates[name].interval == pytest.approx(estimate.interval)


def test_several_policies_are_ranked():
    best, worst = np.eye(2)[REWARDS.argmax(axis=1)], np.eye(2)[REWARDS.argmin(axis=1)]
    ranking = td.evaluate(
        simulate(2000, 0), policy={"worst": policy_frame(worst), "best": policy_frame(best)}, discount=0.1
    )
    assert [(result.policy, result.verdict) for result in ranking] == [("best", "better"), ("worst", "worse")]


def test_fit_pools_a_state_that_the_policy_is_seen_only_to_stay_in():
    rows = [(e, 0, "A", "go", 1, 0.5, 1) for e in range(100)]
    rows += [(100, 0, "B", "go", 0, 0.5, 0), (100, 1, "B", "quit", 0, 0.5, 1)]
    result = td.fit(
        pd.DataFrame(rows, columns=COLUMNS), policy=pd.DataFrame({"state": ["A", "B"], "action": "go"}), discount=1
    )
    assert (result.pooled_states, result.mean_start_value) == (1, pytest.approx(1))


def test_rare_rewards_that_all_fell_on_other_actions():
    log = pd.DataFrame({"action": np.tile(list("abcd"), 500), "propensity": 0.25, "reward": 0})
    log.loc[[1, 2, 3, 5], "reward"] = 1
    result = td.evaluate(log, pd.DataFrame({"a": [1]}), discount=1)
    # The exact one-sided 95% bound after no success in 500 trials.
    assert result.interval[1] >= 1 - 0.05 ** (1 / 500)
    assert result.verdict == "cannot tell"


def test_a_rule_that_left_no_propensities_says_nothing_of_its_other_side():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 10))
    log = pd.DataFrame(x).add_prefix("x").assign(action=1 * (x[:, 0] > 0))
    # Treating helps above the threshold, and would do harm below it.
    log["reward"] = log.action + rng.normal(size=3000)
    log = td.read_log(log, features="x*", one_step=True)
    everyone = td.evaluate(log, lambda states: np.ones(len(states), int), discount=1)
    assert (everyone.verdict, everyone.unsupported) == ("cannot tell", pytest.approx(0.5, abs=0.1))
    assert holds(everyone.interval, 0.5 * 1 + 0.5 * -1.5)
    assert td.evaluate(log, lambda states: 1 * (states[:, 0] > 0), discount=1).unsupported < 0.005
