import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fixtures.make import FOLDER
from numpy.testing import assert_allclose

import tdlab as td

METHODS = ["lstd", "td", "gtd2", "tdc"]
LOOP = "episode,t,state,next_state,reward,truncated\n0,0,A,A,1,0\n0,1,A,A,1,0\n0,2,A,A,1,1\n"


def walk(episodes=1500):
    """A five-state walk, logged by tossing a coin, with its rows shuffled. The right-hand exit pays 1."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(episodes):
        state, t = 3, 0
        while 0 < state < 6:
            step = rng.choice([-1, 1])
            rows.append(
                (
                    episode,
                    t,
                    state,
                    "LR"[int(step > 0)],
                    float(state + step == 6),
                    0.5,
                    state + step in (0, 6),
                )
            )
            state, t = state + step, t + 1
    log = pd.DataFrame(rows, columns=["episode", "t", "state", "action", "reward", "propensity", "terminated"])
    return log.sample(frac=1, random_state=0)


WALK = walk()


def tabular_values(log, right):
    """The values of the model that the log's own frequencies make, weighted by ρ."""
    ratio = np.where(log.action == "R", right, 1 - right)
    flow = np.zeros((7, 7))
    np.add.at(flow, (log.state, log.state + np.where(log.action == "R", 1, -1)), ratio)
    flow = flow[1:6] / flow[1:6].sum(axis=1, keepdims=True)
    return np.linalg.solve(np.eye(5) - flow[:, 1:6], flow[:, 6])


@pytest.mark.parametrize("method", METHODS)
def test_off_policy_values_of_a_shuffled_log(tdlab, method):
    WALK.to_csv("log.csv", index=False)
    pd.DataFrame({"state": range(1, 6), "L": 0.4, "R": 0.6}).to_csv("policy.csv", index=False)
    report, _ = tdlab(f"fit log.csv --policy policy.csv --discount 1 --method {method} --out m.npz --json")
    expected = tabular_values(WALK, 0.6)
    assert (report["rows"], report["episodes"], report["rank"], report["settled"]) == (
        len(WALK),
        1500,
        5,
        True,
    )
    # Settling is to within the values' sampling error.
    assert report["mean_start_value"] == pytest.approx(expected[2], abs=0.5 / 1500**0.5)
    assert_allclose(td.load("m.npz").weights, expected, atol=0.5 / 1500**0.5)


@pytest.mark.parametrize("method", METHODS)
def test_numeric_columns_of_any_scale(tdlab, method):
    log = WALK.assign(x0=1e6 + WALK.state, x1=1e-6 * WALK.state**2, x2=WALK.state * 2).drop(columns="state")
    log.to_parquet("log.parquet")
    report, _ = tdlab(f"fit log.parquet --features x* --discount 1 --method {method} --out m.npz --json")
    assert (report["rank"], report["features"]) == (3, 4)
    tdlab("predict m.npz log.parquet --out values.parquet")
    assert_allclose(pd.read_parquet("values.parquet").value, WALK.state / 6, atol=3 * 0.5 / 1500**0.5)


@pytest.mark.parametrize("method", [*METHODS, "gradient-mc", "recursive-lstd", "projected-bellman-descent"])
def test_a_time_limit_bootstraps(tdlab, method):
    Path("log.csv").write_text(LOOP)
    assert tdlab(f"fit log.csv --discount 0.9 --method {method} --json")[0]["mean_start_value"] == pytest.approx(
        10, abs=1e-3
    )


def test_one_step_episodes_all_count(tdlab):
    Path("log.csv").write_text("episode,t,state,reward,terminated\n0,0,A,1,true\n1,0,A,0,true\n")
    report, _ = tdlab("fit log.csv --discount 1 --json")
    assert (report["transitions"], report["mean_start_value"]) == (2, pytest.approx(0.5))


def test_identical_columns_report_their_rank(tdlab):
    Path("log.csv").write_text("episode,t,x0,x1,reward,terminated\n0,0,1,1,1,true\n")
    out, _ = tdlab("fit log.csv --features x* --discount 1")
    assert "1 of 2" in out
    assert out.split()[-1] == "1"


@pytest.mark.parametrize("method", ["lstd", "true-online-td"])
def test_a_successor_with_no_data_is_not_worth_zero(tdlab, method):
    Path("log.csv").write_text("episode,t,state,next_state,reward,truncated\n0,0,C,A,1,0\n0,1,A,A,1,0\n0,2,A,B,1,1\n")
    report, _ = tdlab(f"fit log.csv --discount 0.9 --method {method} --json")
    assert (report["pooled_states"], report["mean_start_value"]) == (1, pytest.approx(10))


def test_an_unseen_state_gets_no_value_and_is_counted(tdlab):
    Path("log.csv").write_text(LOOP)
    Path("new.csv").write_text("id,State\n1,A\n2,Z\n")
    tdlab("fit log.csv --discount 0.5 --out m.npz")
    out, err = tdlab("predict m.npz new.csv")
    header, known, unknown = out.splitlines()
    assert (header, float(known.removeprefix("1,A,")), unknown) == (
        "id,State,value",
        pytest.approx(2),
        "2,Z,",
    )
    assert "1 of 2 rows" in err


def test_an_unconverged_model_is_written_only_if_it_is_near_the_answer(tdlab):
    WALK.to_csv("log.csv", index=False)
    line = "fit log.csv --discount 1 --method gtd2 --step-size 1e-4 --passes 2 --out m.npz"
    assert "did not converge in 2 passes" in tdlab(line, 2)[1]
    assert not Path("m.npz").exists()
    Path("log.csv").write_text(LOOP)
    report, err = tdlab("fit log.csv --discount 0.9 --method gtd2 --passes 1 --json")
    assert (report["settled"], report["mean_start_value"]) == (False, pytest.approx(10))
    assert "did not converge" in err


@pytest.mark.parametrize(
    ("flags", "propensity", "message"),
    [
        ("", 1, "50% of the choices"),
        ("--features x --state=", 1, "50% of the choices"),
        ("--features x --state=", 0.9999, "average 0.5, not 1"),
    ],
)
def test_a_deterministic_logger_does_not_pass_for_the_policy(tdlab, flags, propensity, message):
    log = pd.DataFrame({"state": [0, 1] * 50, "x": [0, 1] * 50, "action": ["a", "b"] * 50, "reward": 1})
    log.assign(propensity=propensity).to_csv("log.csv", index=False)
    Path("policy.csv").write_text("a,b\n0.5,0.5\n")
    assert message in tdlab(f"fit log.csv --one-step --policy policy.csv --discount 1 {flags}", 2)[1]


def test_a_few_unlogged_actions_are_reported(tdlab):
    Path("log.csv").write_text("state,action,propensity,reward\nA,a,0.98,1\nB,b,0.98,1\n")
    Path("policy.csv").write_text("state,a,b\nA,0.96,0.04\nB,0,1\n")
    out, _ = tdlab("fit log.csv --one-step --policy policy.csv --discount 1")
    assert "2.0% of the policy's choices" in out
    assert " \n" not in out


def test_the_logging_policy_itself_needs_no_coverage(tdlab):
    Path("log.csv").write_text("state,action,propensity,reward\nA,a,0.5,1\nB,b,0.5,3\n")
    Path("policy.csv").write_text("a,b\n0.5,0.5\n")
    report, _ = tdlab("fit log.csv --one-step --policy policy.csv --discount 1 --json")
    assert report["mean_start_value"] == pytest.approx(2)


def test_the_policy_file_shares_the_encoding(tdlab):
    Path("log.csv").write_text("state,action,propensity,reward\nKöln,a,0.5,1\nKöln,b,0.5,3\n", "cp1252")
    Path("policy.csv").write_text("state;a;b\nKöln;0,25;0,75\n", "cp1252")
    flags = "log.csv --one-step --policy policy.csv --discount 1 --encoding cp1252 --json"
    assert tdlab(f"fit {flags}")[0]["mean_start_value"] == pytest.approx(2.5)
    assert tdlab(f"evaluate {flags}")[0]["estimates"]["importance sampling"]["value"] == pytest.approx(2.5)


@pytest.mark.parametrize("stray", ["Call", "call.", "ｃａｌｌ"])
def test_an_action_spelled_two_ways_is_refused(tdlab, stray):
    Path("log.csv").write_text(f"state,action,propensity,reward\nA,call,0.5,1\nA,{stray},0.5,3\n", "utf-8")
    Path("policy.csv").write_text("state,action\nA,call\n")
    assert "Spell them alike" in tdlab("fit log.csv --one-step --policy policy.csv --discount 1", 2)[1]


@pytest.mark.parametrize("command", ["evaluate none.csv --policy p.csv --discount 1", "analyze none"])
def test_a_bad_picture_name_is_refused_before_anything_is_read(tdlab, command):
    assert "plot.txt" in tdlab(f"{command} --plot plot.txt", 2)[1]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--discount 1.5", 2, "from 0 to 1"),
        ("--discount 1 --trace-decay -1", 2, "from 0 to 1"),
        ("--discount 1 --method sarsa", 2, "Choose from"),
        ("--discount 1 --method gq", 2, "Use tdc"),
        ("--discount 1 --step-size 0.1", 2, "lstd takes no step size"),
        ("--discount 1 --policy none.csv", 2, "none.csv"),
        ("--discount 1 --method td --step-size 50", 1, "diverged at step"),
    ],
)
def test_a_failure_names_its_cause_and_keeps_the_old_model(tdlab, flags, status, message):
    WALK.to_csv("log.csv", index=False)
    Path("m.npz").write_text("precious")
    assert message in tdlab(f"fit log.csv --out m.npz {flags}", status)[1]
    assert Path("m.npz").read_text() == "precious"


def test_td_that_is_unstable_at_every_step_size_is_an_error(tdlab):
    rows = [(episode, 0, x, x, 3 * x, 1) for episode, x in enumerate([-1, 1, 2, -2, 1])]
    pd.DataFrame(rows, columns=["episode", "t", "x", "reward", "next_x", "truncated"]).to_csv("log.csv", index=False)
    assert "diverged" in tdlab("fit log.csv --features x --discount 0.9 --method td", 1)[1]


def test_the_log_is_never_overwritten_and_a_damaged_model_is_named(tdlab):
    Path("log.csv").write_text(LOOP)
    assert "destroy an input" in tdlab("fit log.csv --discount 0.5 --out log.csv", 2)[1]
    assert "log.csv is no model, nor a policy" in tdlab("predict log.csv log.csv", 2)[1]
    Path("log.npz").write_bytes(Path("log.csv").read_bytes())
    assert "log.npz is damaged" in tdlab("predict log.npz log.csv", 2)[1]
    assert Path("log.csv").read_text() == LOOP


def test_help_loads_nothing_heavy():
    program = """
import sys, tdlab.cli
tdlab.cli.main(["fit", "--help"])
assert not {"numba", "numpy", "duckdb"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


def test_remaining_life_from_noisy_sensors_needs_no_tuning(tdlab):
    rng = np.random.default_rng(0)
    lives = rng.integers(50, 150, 60)
    left = np.concatenate([np.arange(life, 0, -1) for life in lives])
    log = pd.DataFrame({"episode": np.repeat(range(60), lives), "t": -left, "wear": rng.normal(left, 10)})
    log.to_csv("log.csv", index=False)
    tdlab("fit log.csv --features wear --reward 1 --ends terminated --discount 1 --out m.npz")
    assert np.sqrt(np.mean((td.load("m.npz").predict(log) - left) ** 2)) < 10


def test_predict_adds_a_policys_choices(tdlab):
    Path("chosen.csv").write_text("state,action,probability\nA,call,0.25\nA,mail,0.75\nB,call,1\n")
    Path("new.csv").write_text("state\nB\nA\n")
    out, _ = tdlab("predict chosen.csv new.csv")
    assert [line.split(",")[1] for line in out.splitlines()] == ["choice", "call", "mail"]
    assert "learnt from events" in tdlab("predict chosen.csv new.csv --until 3", 2)[1]


@pytest.mark.parametrize("name", ["agent", "stream-checkpoint-2", "dense"])
def test_predict_says_what_another_saved_file_holds(tdlab, name):
    _, message = tdlab(f"predict {FOLDER / name}.npz rows.csv", 2)
    assert f"holds a saved {type(td.load(FOLDER / f'{name}.npz')).__name__}, which predict can't apply" in message
