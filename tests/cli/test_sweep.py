import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import tdlab as td

LINE = "sweep collision --method td,tdc --step-size 2^-7..2^2 --trace-decay 0,0.9 --steps 400 --runs 3"


def test_the_table_the_json_and_the_library_agree(tdlab):
    report, _ = tdlab(f"{LINE} --secondary-ratio 1,4 --out r.csv --plot r.png --json")
    grids = {"step_size": [2.0**k for k in range(-7, 3)], "trace_decay": [0, 0.9], "secondary_ratio": [1, 4]}
    result = td.sweep("collision", ["td", "tdc"], steps=400, runs=3, **grids)
    assert (report["settings"], report["best"]) == (result.records(), result.best().rows)
    assert report["settings"][-1]["mean_error"] is None
    pd.testing.assert_frame_equal(pd.read_csv("r.csv"), result.to_pandas())
    assert sorted(path.name for path in Path().iterdir()) == ["r.csv", "r.png"]


def test_the_report_names_divergence_and_a_grid_that_is_too_narrow(tdlab):
    out, _ = tdlab(LINE)
    assert "best setting" in out
    assert "of 20 settings diverged" in out
    out, _ = tdlab("sweep boyan --method td --step-size 2^-12..2^-10 --steps 50")
    assert "edge of the grid" in out
    out, _ = tdlab("sweep baird --method td --step-size 1,2 --steps 3000 --runs 1 --plot r.svg")
    assert "2 of 2 settings diverged" in out
    assert "best" not in out


def test_any_setting_can_have_a_grid(tdlab):
    report, _ = tdlab("sweep boyan --method lstd --method td --set ridge=1,10 --steps 20 --runs 1 --json")
    assert [row["ridge"] for row in report["settings"]] == [1, 10, None]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--out r.xlsx", ".csv"),
        ("--out missing/r.csv", "folder does not exist"),
        ("--plot r.gif", "png"),
        ("--set steps=3", "--set takes"),
        ("--set ridge=1", "None of these methods takes ridge"),
        ("--step-size fast", "Can't read 'fast' as step_size"),
    ],
)
def test_bad_flags_are_refused_before_any_work(tdlab, flags, message):
    _, err = tdlab(f"sweep boyan --method td --steps 10000000000 {flags}", status=2)
    assert message in err


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_the_same_command_carries_on(tdlab, stop, status):
    line = "sweep collision --method td --step-size 2^-7..2^-4 --steps 2000 --runs 100 --out r.csv"
    # The child stalls once it has a checkpoint, so that it can't finish first.
    script = """
import signal, sys, time
from tdlab.cli import main
from tdlab.sweeps.checkpoints import Checkpoint
signal.signal(signal.SIGINT, signal.default_int_handler)
Checkpoint.save_if_due = lambda self, totals: totals[0].runs == 30 and (self.save(totals), time.sleep(100))
sys.exit(main(sys.argv[1:]))
"""
    with subprocess.Popen([sys.executable, "-c", script, *line.split()]) as child:
        while child.poll() is None and not list(Path().glob("tdlab-sweep-*")):
            time.sleep(0.02)
        child.send_signal(stop)
    assert child.returncode == status
    assert not Path("r.csv").exists()
    _, err = tdlab(line)
    assert "Carrying on from a checkpoint, with 30% done" in err
    tdlab(line.replace("r.csv", "whole.csv"))
    assert Path("r.csv").read_text() == Path("whole.csv").read_text()
    assert not list(Path().glob("tdlab-sweep-*"))
