import io
import sys
import tempfile

import polars as pl
import pytest

import tdlab as td
from tdlab.errors import InputError
from tdlab.logs import read_log, read_policy
from tdlab.tables import limits, read_table

FRAME = pl.DataFrame(
    {
        "episode": [1, 1, 2, 2],
        "t": [0, 1, 0, 1],
        "state": list("ABBA"),
        "reward": [1.0, 4.0, 0.5, 2.0],
        "terminated": [0, 1] * 2,
    }
)


def test_parquet_folders_and_globs(tmp_path, columns):
    for (episode,), rows in FRAME.group_by("episode"):
        (tmp_path / f"episode={episode}").mkdir()
        rows.drop("episode").reverse().write_parquet(tmp_path / f"episode={episode}/part.parquet")
    FRAME.write_parquet(tmp_path / "_record.parquet")
    for source in (tmp_path, tmp_path / "*/part.parquet"):
        assert columns(read_log(source), "episode", "reward") == [[0, 0, 1, 1], [1, 4, 0.5, 2]]


def test_files_of_whole_numbers_and_of_fractions_are_not_rounded(tmp_path, columns):
    FRAME[:2].cast({"reward": int}).write_parquet(tmp_path / "1.parquet")
    FRAME[2:].write_parquet(tmp_path / "2.parquet")
    assert columns(read_log(tmp_path), "reward") == [[1, 4, 0.5, 2]]


def test_json_lines_may_leave_out_keys(saved, columns):
    text = '{"state": "A", "reward": 1}\n\n{"reward": "0.5", "state": 3, "terminated": true, "info": {"a": 1}}\n'
    log = read_log(saved(text, "log.jsonl"))
    assert (log.states, columns(log, "reward", "terminated")) == (("3", "A"), [[1, 0.5], [False, True]])


def test_malformed_json_names_the_users_file(saved):
    file = saved('{"reward": 1}\n{"reward": oops}\n', "log.jsonl")
    with pytest.raises(InputError, match=r"Malformed.*log\.jsonl") as raised:
        read_log(file)
    assert tempfile.gettempdir() not in str(raised.value).replace(str(file), "")


@pytest.mark.parametrize(
    ("later", "earlier", "options"),
    [
        ("2024-02-01", "2024-01-31", {}),
        ("2024-01-31T09:00:00Z", "2024-01-31T10:00:00+02:00", {}),
        ("01/02/2024", "31/01/2024", {}),
        ("2/1/2024 1:00 PM", "1/31/2024 2:00 PM", {}),
        ("1 Feb 2024", "31 Jan 2024", {}),
        ("01/02/2024", "02/01/2024", {"time_format": "%d/%m/%Y"}),
    ],
)
def test_dates_order_the_rows(saved, columns, later, earlier, options):
    log = read_log(saved(f"t,state,reward,terminated\n{later},B,2,1\n{earlier},A,1,0\n"), **options)
    assert columns(log, "reward") == [[1, 2]]


def test_ambiguous_dates(saved):
    with pytest.raises(InputError, match="day first or month first"):
        read_log(saved("t,state,reward,terminated\n01/02/2024,B,2,1\n02/01/2024,A,1,0\n"))


def test_states_of_several_columns_stay_apart(saved):
    log = read_log(saved("a,b,action,reward,terminated\nx|y,z,0,1,1\nx,y|z,0,1,1\n"), state="a,b")
    asked = []
    read_policy(lambda states: asked.extend(states.tolist()) or [0, 0], log)
    assert sorted(asked) == [["x", "y|z"], ["x|y", "z"]]


@pytest.mark.parametrize(
    ("kind", "options"),
    [("states", {}), ("actions", {"action": "t"}), ("features", {"features": "t,reward"}), ("columns", {})],
)
def test_limits(saved, monkeypatch, kind, options):
    monkeypatch.setitem(limits.MOST, kind, 1)
    with pytest.raises(InputError, match=f"limit of 1 {kind}"):
        read_log(saved(FRAME.write_csv()), **options)


def test_missing_markers(saved):
    file = saved("state,reward,terminated\nA,1,1\nB,-200.0,1\n?,1,1\n")
    for source in (file, pl.read_csv(file)):
        with pytest.raises(InputError, match="row 2, column 'reward': the value is missing"):
            read_log(source, missing=-200)
        with pytest.raises(InputError, match="row 3, column 'state': the value is missing"):
            read_log(source, missing=["?"])


@pytest.mark.parametrize("cells", ["−2.5;1,200.25", "-2,5;1.200,25", "-2,5;1\u00a0200,25"])
def test_typeset_numbers(saved, cells):
    assert next(read_table(saved(f"a;b\n{cells}\n")).batches(numbers="a,b"))[1].tolist() == [[-2.5, 1200.25]]


@pytest.mark.parametrize("cells", ["2.5;1,200", "2,5;1.200"])
def test_a_lone_thousands_mark_is_not_guessed(saved, cells):
    with pytest.raises(InputError, match="thousands"):
        next(read_table(saved(f"a;b\n{cells}\n")).batches(numbers="b"))


def test_output_is_utf8_in_any_locale(saved, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), encoding="ascii", write_through=True))
    read_table(saved("state\ncafé\n")).write_with({"value": [1.0]})
    assert written.getvalue().decode() == "state,value\ncafé,1.0\n"


def values(log, discount):
    states = pl.DataFrame({"state": log.states})
    return td.fit(log, discount=discount, ridge=0).model.predict(read_table(states)).tolist()


def test_one_step_episodes_are_kept(saved):
    log = read_log(saved("episode,state,reward,terminated\n1,A,1,true\n2,A,0,true\n"))
    assert (log.transitions, values(log, 0.9)) == (2, pytest.approx([0.5]))


def test_one_more_observation_than_rewards(saved):
    log = read_log(saved("episode,state,reward,terminated\n1,0,1,0\n1,1,4,1\n1,2,,\n2,9,100,1\n"))
    assert values(log, 0.5)[:2] == pytest.approx([3, 4])


def test_a_late_fraction_in_a_log(saved, columns):
    [rewards] = columns(read_log(saved("reward\n" + "1\n" * 700_000 + "0.5\n")), "reward")
    assert (len(rewards), rewards[-1]) == (700_001, 0.5)
