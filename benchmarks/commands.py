"""Each command from start to finish, at a usual size and at ten times that, with its peak memory."""

import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from scale import measure, write_log, write_policy
from timing import print_table

TDLAB = str(Path(sys.executable).with_name("tdlab"))
LOG = "log{rows}.csv --policy policy.csv --discount 1"
COMMANDS = [
    ("--help", 0),
    ("analyze baird", 0),
    (f"evaluate {LOG}", 50_000),
    (f"fit {LOG} --out model.npz", 50_000),
    (f"fit {LOG} --method tdc", 50_000),
    ("predict model.npz log{rows}.csv --out values.csv", 50_000),
    ("stream sensors{rows}.csv --horizons 4,16,64,256 --out predictions.csv", 10_000),
    ("sweep collision --method td,tdc --step-size 2^-12..2^-2 --trace-decay 0,0.9 --steps {rows} --runs 50", 20_000),
    ("reproduce collision --out collision.png", 0),
]


def write_inputs():
    import numpy as np

    write_policy(Path("policy.csv"))
    for times in (1, 10):
        write_log(Path(f"log{50_000 * times}.csv"), 50_000 * times)
        readings = np.random.default_rng(0).normal(size=(10_000 * times, 60)).cumsum(axis=0)
        names = ",".join(f"s{k}" for k in range(60))
        np.savetxt(f"sensors{10_000 * times}.csv", readings, "%.2f", ",", header=names, comments="")


def timed(line, rows):
    def run(size):
        return measure([TDLAB, *line.format(rows=size).split()], quiet=True)

    with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
        first = run(rows)[0]
        seconds, peak = min(run(rows) for _ in range(3 if first < 10 else 1))
        larger = run(10 * rows) if rows else None
    name = " ".join(
        word for word in line.split() if word in ("--help", "--method", "tdc", "collision") or word == line.split()[0]
    )
    sizes = (larger[0], larger[1] * 1000) if larger else ("", "")
    return f"`{name.removesuffix(' --method')}`", rows or "", first, seconds, peak * 1000, *sizes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        # A child starts with its parent's peak memory, so the parent must stay small.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_inputs).result()
        header = ["Command", "Rows", "First ever run, s", "Later, s", "Peak MB", "Ten times the rows, s", "Peak MB"]
        print_table(header, (timed(*command) for command in COMMANDS), "Commands")
