import numpy as np
import pandas as pd
import polars as pl
import pytest

from tdlab.errors import InputError
from tdlab.logs import read_log, read_policy, spools
from tdlab.tables import limits, read_table

HEAD = "episode,t,state,action,reward,propensity,terminated\n"
LOG = HEAD + "1,1,B,y,4,0.5,true\n2,0,B,x,0.5,0.5,false\n1,0,A,x,1,0.5,false\n2,1,A,y,2,0.5,false\n"


def column(log, name):
    return np.concatenate([getattr(batch, name) for batch in log.batches()]).tolist()


@pytest.mark.parametrize(
    "text",
    [
        LOG,
        LOG.replace(",", ";").replace(".", ","),
        LOG.replace(",", "  "),
        "Title,,\n\n" + LOG.upper() + ",,\n",
    ],
)
def test_spellings_give_the_same_steps(saved, text):
    log = read_log(saved(text))
    assert column(log, "reward") == [1, 4, 0.5]
    assert column(log, "next_state") == [1, 1, 0]
    assert column(log, "truncated") == [False, False, True]
    assert [rows.tolist() for rows in log.dropped.values()] == [[4]]


@pytest.mark.parametrize("library", [pd, pl])
def test_frames(saved, library):
    assert column(read_log(library.read_csv(saved(LOG))), "reward") == [1, 4, 0.5]


@pytest.mark.parametrize("flags", ["10", "01", "11"])
def test_a_final_observation_is_no_step(saved, flags):
    log = read_log(saved(HEAD + f"1,0,0,x,1,1,0\n1,1,1,x,4,1,{flags[0]}\n1,2,2,,,,{flags[1]}\n2,0,0,x,0,1,1\n"))
    assert column(log, "reward") == [1, 4, 0]
    assert column(log, "terminated") == [False, True, True]


def test_a_time_limit_is_no_termination(saved):
    log = read_log(saved("state,reward,next_state,truncated\nA,1,A,0\nA,1,A,0\nA,1,A,1\n"))
    assert (column(log, "terminated"), column(log, "truncated")) == ([False] * 3, [False, False, True])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,1,B,x,1,0,1", "row 2, column 'propensity'"),
        ("1,1,B,x,1,,1", "row 2, column 'propensity'"),
        ("1,1,B,x,1,-0.693,1", "row 2.*log-probabilities"),
        ("1,1,B,x,inf,1,1", "row 2, column 'reward'"),
        ("1,1,B,x,lots,1,1", "row 2, column 'reward'"),
        ("1,0,B,x,1,1,1", "same episode and time"),
        ("1,1,B,x,1,1,1\n1,2,B,x,1,1,1", "carries it on"),
        ("1,1,B,x,1,1,0\n1,3,B,x,1,1,1", "--gaps"),
    ],
)
def test_bad_rows(saved, row, message):
    with pytest.raises(InputError, match=message):
        read_log(saved(f"{HEAD}1,0,A,x,1,0.5,0\n{row}\n"))


@pytest.mark.parametrize("seed", range(4))
def test_small_batches_match_a_plain_walk(monkeypatch, seed):
    monkeypatch.setattr(limits, "NUMBERS_PER_BATCH", 48)
    monkeypatch.setattr(spools, "_BYTES_IN_MEMORY", 500)
    random = np.random.default_rng(seed)
    rows, expected, episodes = [], [], {}
    for episode in range(20):
        times, finished = np.flatnonzero(random.random(random.integers(1, 12)) < 0.8), random.random() < 0.5
        for t in times:
            x, ends = 100.0 * episode + t, bool(finished and t == times[-1])
            rows.append((episode, t, x, ends))
            if ends or t + 1 in times:
                expected.append((episodes.setdefault(episode, len(episodes)), [x], [x + (not ends)]))
    frame = pd.DataFrame(rows, columns=["episode", "t", "x", "terminated"]).sample(frac=1, random_state=seed)
    log = read_log(frame, features="x", reward=1, gaps="cut")
    found = [column(log, name) for name in ("episode", "features", "next_features")]
    assert list(zip(*found, strict=True)) == expected
    assert log.transitions + sum(map(len, log.dropped.values())) == len(rows)


@pytest.mark.parametrize(
    ("text", "taken"),
    [
        ("state,y,x\nA,0.25,0.75\nB,1,0\n", [0.75, 1, 0]),
        ("state,action,probability\nA,x,0.33\nA,y,0.33\nA,z,0.33\nB,y,1\n", [1 / 3, 1, 0]),
        ("state,action\nA,x\nB,x\n", [1, 0, 1]),
        ("state,action,note\nA,x,checked\nB,x,\n", [1, 0, 1]),
        ("state,y,note,x\nA,0.25,checked,0.75\nB,1,,0\n", [0.75, 1, 0]),
    ],
)
def test_policy_shapes(saved, text, taken):
    log = read_log(saved(LOG))
    assert read_policy(saved(text, "policy.csv"), log).taken(next(log.batches())) == pytest.approx(taken)


@pytest.mark.parametrize(
    ("rows", "message"),
    [("A,0.5,0.4\nB,1,0", "sum to 0.9"), ("A,1,0", "lacks 1"), ("A,1,0\nA,1,0", "same state")],
)
def test_bad_policies(saved, rows, message):
    with pytest.raises(InputError, match=message):
        read_policy(saved(f"state,x,y\n{rows}\n", "policy.csv"), read_log(saved(LOG)))


def test_labels_and_writing(saved, capsys, tmp_path):
    table = read_table(saved("id,=n\n3.0,-1\n007,=1+1\n"))
    assert next(table.batches("id"))[0].tolist() == ["3", "007"]
    table.write_with({"value": [-0.5, np.nan]})
    assert capsys.readouterr().out == "id,'=n,value\n3.0,-1,-0.5\n007,'=1+1,\n"
    table.write_with({"value": [-0.5, np.nan]}, tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet").rows() == [("3.0", "-1", -0.5), ("007", "=1+1", None)]
    with pytest.raises(InputError, match="already has"):
        table.write_with({"ID": [1, 2]})
