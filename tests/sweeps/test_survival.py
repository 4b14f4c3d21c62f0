import os
import signal

import numpy as np
import pytest
from distributed import Client, LocalCluster

import tdlab as td
from tdlab.cli import main
from tdlab.rules import Rule
from tdlab.rules.vocabulary import move
from tdlab.sweeps.plan import run_seed

SWEEP = {"task": "collision", "methods": "td,tdc", "steps": 500, "runs": 40, "step_size": "2^-8..2^2"}


def interrupt(done):
    if done > 0.5:
        raise KeyboardInterrupt


def restored_share(folder, **arguments):
    shares = []
    td.sweep(**arguments, checkpoint=folder, progress=shares.append)
    return shares[0]


def test_an_interrupted_sweep_carries_on_to_the_same_numbers(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        td.sweep(**SWEEP, checkpoint=tmp_path, progress=interrupt)
    shares = []
    resumed, whole = td.sweep(**SWEEP, checkpoint=tmp_path, progress=shares.append), td.sweep(**SWEEP)
    assert 0 < shares[0] < shares[-1] == 1
    assert resumed.rows == whole.rows
    assert np.array_equal(resumed.curve_standard_errors, whole.curve_standard_errors, equal_nan=True)

    resumed.checkpoint.write_bytes(resumed.checkpoint.read_bytes()[:-100])
    assert restored_share(tmp_path, **SWEEP) == 0


def test_a_checkpoint_of_another_sweep_is_never_used(tmp_path):
    usual = SWEEP | {"runs": 3}
    assert [restored_share(tmp_path, **usual) for _ in range(2)] == [0, 1]
    for change in [
        {"seed": 1},
        {"steps": 501},
        {"every": 2},
        {"discount": 0.8},
        {"measure": "unweighted"},
        {"step_size": "2^-9..2^1"},
        {"methods": "td,gtd2"},
        {"methods": [td.TD(initial_weights=np.ones(6)), "tdc"]},
        {"task": lambda seed: td.tasks.for_run("collision", seed + (seed == run_seed(0, 2)))},
    ]:
        assert restored_share(tmp_path, **usual | change) == 0, change


def test_a_checkpoint_knows_a_changed_row_rule_or_schedule(tmp_path):
    def method(scale):
        class Scaled(td.TD):
            rule = Rule(lambda step, dot: move(z=scale * step.step_size * step.td_error))

        return Scaled

    log, changed = (td.tasks.boyan().sample(3000) for _ in range(2))
    changed.rewards[1500] += 1
    for arguments in [
        {"task": log},
        {"task": changed},
        *({"methods": method(scale)} for scale in (1.0, 0.5)),
        *({"step_size": lambda t, late=late: 0.1 if t < 400 else late} for late in (0.1, 0.2)),
    ]:
        usual = {"task": "boyan", "methods": "td", "steps": 500, "runs": 1, "every": 100, "step_size": 0.1}
        assert [restored_share(tmp_path, **usual | arguments) for _ in range(2)] == [0, 1]


def test_a_dask_cluster_gives_the_same_numbers_though_a_worker_is_killed(tmp_path):
    loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"processes": True, "host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": loopback}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        workers = client.run(os.getpid)
        victims = [next(iter(workers.values()))]

        def kill_a_worker(done):
            if done > 0.2 and victims:
                os.kill(victims.pop(), signal.SIGKILL)

        result = td.sweep(**SWEEP, executor=client, progress=kill_a_worker)
        assert next(iter(workers)) not in client.nthreads()
        line = f"sweep collision --method td,tdc --steps 500 --runs 40 --step-size 2^-8..2^2 --out {tmp_path}/far.csv"
        assert main([*line.split(), "--scheduler", cluster.scheduler_address]) == 0
    assert result.rows == td.sweep(**SWEEP).rows
    result.save(tmp_path / "near.csv")
    assert (tmp_path / "far.csv").read_text() == (tmp_path / "near.csv").read_text()
