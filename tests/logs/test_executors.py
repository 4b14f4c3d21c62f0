"""Wherever a log is read and passed over, the steps and the answers are those of one machine."""

import json
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import fields

import cloudpickle
import duckdb
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import tdlab as td
from tdlab import parallel
from tdlab.cli import main
from tdlab.logs import Steps, read_policy, shards
from tdlab.logs.spools import Remote
from tdlab.logs.subsets import halves
from tdlab.tables import limits

POLICY = pd.DataFrame({"state": range(0, 30, 3), "action": ["wait", "call"] * 5})


def table(episodes=600):
    """Shuffled, with cut-off episodes, unused clusters, and labels that only some ranges of episodes have."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 8, episodes)
    episode, t = np.repeat(np.arange(episodes), lengths), np.concatenate([np.arange(n) for n in lengths])
    rows, calls = len(t), rng.random(len(t)) < 0.5
    frame = pd.DataFrame({"episode": episode - 20, "t": t, "action": np.where(calls, "call", "wait")})
    frame["state"] = 3 * (rng.integers(0, 6, rows) + 4 * (episode < episodes / 3))
    frame["reward"], frame["propensity"] = rng.random(rows) + calls, 0.5
    frame["terminated"] = (t == lengths[episode] - 1) & (episode % 5 > 0)
    frame["shop"], frame["region"] = episode * 7 % 400, np.where(episode % 2, "north", "south")
    frame["plan"] = np.where(t == 2, None, np.where(episode > episodes / 2, "basic", "plus"))
    return frame.sample(frac=1, random_state=0, ignore_index=True)


def saved(frame, folder, files=3):
    for k, rows in enumerate(np.array_split(np.arange(len(frame)), files)):
        duckdb.from_df(frame.iloc[rows]).write_parquet(str(folder / f"part{k}.parquet"))
    return folder


@pytest.fixture(scope="module")
def client():
    loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"processes": True, "host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": loopback}
    with (
        LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(limits, "NUMBERS_PER_BATCH", 3000)


def assert_same_log(log, expected):
    for name in {each.name for each in fields(log)} - {"name", "table", "executor", "_spool", "timing", "counter"}:
        assert_equal(getattr(log, name), getattr(expected, name), name)
    assert_equal((log.visits, log.choices), (expected.visits, expected.choices))
    assert (log.timing.step, log.counter) == (expected.timing.step, expected.counter)
    steps, wanted = (Steps.concatenate(list(each.partitions())).arrays() for each in (log, expected))
    assert_equal(steps, wanted)


def numbers(result):
    """Every float in a result, however deep."""
    if hasattr(result, "__dataclass_fields__"):
        result = vars(result)
    if isinstance(result, dict | list | tuple):
        return [x for each in (result.values() if isinstance(result, dict) else result) for x in numbers(each)]
    return [result] if isinstance(result, float) else []


@pytest.mark.usefixtures("small_batches")
def test_threads_add_in_order_and_pass_on_errors(monkeypatch):
    monkeypatch.setattr(parallel, "cores", lambda: 3)
    log, threads = td.read_log(table()), threading.active_count()
    assert log.reduce(lambda steps: [steps.row[0]]) == [steps.row[0] for steps in log.partitions()]
    assert threading.get_ident() not in log.reduce(lambda steps: [threading.get_ident()])
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        log.reduce(lambda steps: steps.reward.sum() / 0)
    assert threading.active_count() == threads


def test_a_log_and_its_policies_pickle_without_the_rows():
    log = td.read_log(table(5000), features="plan")
    by_text = pd.DataFrame({"plan": ["basic", "plus"], "action": ["wait", "call"]})
    for policy in (POLICY, by_text, lambda rows: ["call"] * len(rows)):
        assert len(cloudpickle.dumps(read_policy(policy, log))) < 20_000


def test_clusters_are_numbered_alike_in_batches_of_any_size(monkeypatch):
    whole = td.read_log(table(), cluster="shop")
    monkeypatch.setattr(limits, "NUMBERS_PER_BATCH", 3000)
    assert_same_log(td.read_log(table(), cluster="shop"), whole)


def test_rows_in_order_give_the_steps_that_shuffled_ones_do():
    shuffled = table()
    ordered = shuffled.sort_values(["episode", "t"])
    steps, wanted = (next(td.read_log(each).batches()).arrays() for each in (ordered, shuffled))
    assert_array_equal(ordered.index[steps.pop("row") - 1], wanted.pop("row") - 1)
    assert_equal(steps, wanted)


@pytest.mark.parametrize(("files", "text_keys"), [(1, False), (5, True)])
def test_workers_read_the_steps_that_one_machine_does(client, tmp_path, monkeypatch, files, text_keys):
    frame, columns = table(), {"cluster": "shop", "features": "plan"}
    if text_keys:
        frame["episode"] = [f"e{key}" if key % 3 else str(key) for key in frame["episode"]]
        monkeypatch.setattr(shards, "_WINDOWS_IN_SHARD", 1)
        monkeypatch.setattr(limits, "NUMBERS_PER_BATCH", 6000)
    log = td.read_log(saved(frame, tmp_path, files), executor=client, **columns)
    expected = td.read_log(tmp_path, **columns)
    assert_array_equal(next(expected.batches()).row, next(td.read_log(frame, **columns).batches()).row)
    for far, near in zip((log, *halves(log)), (expected, *halves(expected)), strict=True):
        assert isinstance(far._spool, Remote)
        assert_same_log(far, near)
    assert os.getpid() not in log.reduce(lambda steps: [os.getpid()])


def test_a_cluster_gives_the_same_answers(client, tmp_path, monkeypatch):
    monkeypatch.setattr("tdlab.fitting.folds._SAMPLE_ROWS", 1000)
    saved(table(), tmp_path)
    for run in (
        lambda **where: td.evaluate(tmp_path, policy=POLICY, discount=0.9, by="region", **where),
        lambda **where: td.fit(tmp_path, discount=0.9, cluster="shop", **where).model.weights.tolist(),
        lambda **where: td.improve(tmp_path, discount=0.9, **where).evaluation,
    ):
        assert_allclose(numbers(run(executor=client)), numbers(run()), rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("aim", [{"discount": 0.9}, {"discount": 0.9, "discount_per": 2}, {"average": True}])
def test_a_cluster_agrees_where_earlier_rewards_are_features(client, tmp_path, monkeypatch, aim):
    monkeypatch.setattr("tdlab.fitting.folds._SAMPLE_ROWS", 1500)
    monkeypatch.setattr("tdlab.evaluation.evaluator.predicts_td_errors", lambda *_: True)
    frame = table().drop(columns="terminated")
    saved(frame.assign(reward=frame.reward + frame.episode % 7, t=frame.t**2), tmp_path)
    options = {"policy": POLICY, "ends": "truncated", "gaps": "join", **aim}
    here, there = (td.evaluate(tmp_path, executor=each, **options) for each in (None, client))
    assert_allclose(numbers(there), numbers(here), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("command", ["fit", "evaluate --policy policy.csv", "improve"])
def test_commands_take_a_scheduler(client, tmp_path, monkeypatch, capfd, command):
    monkeypatch.chdir(saved(table(), tmp_path))
    POLICY.to_csv("policy.csv", index=False)
    name, *more = command.split()
    answers = []
    for where in ([], ["--scheduler", client.scheduler.address]):
        assert main([name, "part*.parquet", *more, "--discount", "0.9", "--json", *where]) == 0
        answers.append(numbers(json.loads(capfd.readouterr().out)))
    assert_allclose(*answers, rtol=1e-7, atol=1e-10)


@pytest.mark.usefixtures("small_batches")
def test_any_executor_is_sent_the_partitions_of_a_log_that_is_read_here(client, monkeypatch):
    monkeypatch.setattr("tdlab.fitting.folds._SAMPLE_ROWS", 1000)
    log = td.read_log(table())
    policy = read_policy(POLICY, log)
    expected = numbers(td.evaluate(log, policy=policy, discount=0.9))
    with ThreadPoolExecutor(2) as threads, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as processes:
        for executor in (threads, processes, client):
            assert_allclose(numbers(td.evaluate(log, policy=policy, discount=0.9, executor=executor)), expected)
        assert os.getpid() not in td.read_log(table(), executor=processes).reduce(lambda steps: [os.getpid()])
    with pytest.raises(td.InputError, match="executor is 4"):
        td.fit(log, discount=0.9, executor=4)


@pytest.mark.parametrize(("column", "value"), [("reward", None), ("episode", None), ("t", 40), ("propensity", 2)])
def test_workers_refuse_what_one_machine_does(client, tmp_path, column, value):
    frame = table().convert_dtypes()
    frame.loc[frame.index[frame["terminated"] & (frame["t"] > 2)][-1], column] = value
    messages = []
    for executor in (None, client):
        with pytest.raises(td.InputError, match=f"column '{column}'") as refusal:
            td.read_log(saved(frame, tmp_path), executor=executor)
        messages.append(str(refusal.value))
    assert messages[0] == messages[1]


def test_a_log_needs_its_client(client, tmp_path):
    with Client(client.scheduler.address, set_as_default=False) as other:
        log = td.read_log(saved(table(), tmp_path), executor=other)
    with pytest.raises(td.InputError, match="has been closed"):
        td.fit(log, discount=0.9)


@pytest.mark.skipif(os.name != "posix", reason="SIGKILL is POSIX's.")
def test_the_shards_of_a_lost_worker_are_read_again(client, tmp_path):
    far, near = (halves(td.read_log(saved(table(), tmp_path), executor=each))[0] for each in (client, None))
    victim = far.reduce(lambda steps: [os.getpid()])[0]
    os.kill(victim, signal.SIGKILL)
    assert victim not in far.reduce(lambda steps: [os.getpid()])
    assert_same_log(far, near)
