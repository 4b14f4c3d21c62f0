"""Time and peak memory of whole commands on logs at the documented limits.

python benchmarks/limits.py                  # every log
python benchmarks/limits.py grid4 labels     # some of them
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

ACTIONS = 4
WITH_COLUMNS = ("actions-and-columns", "texts", "features")
TDLAB = [sys.executable, "-c", "import sys, tdlab.cli; sys.exit(tdlab.cli.main())"]


def episodes(rng, count, steps, actions=ACTIONS):
    """All the columns but the state's."""
    episode, t = np.divmod(np.arange(count * steps), steps)
    action = rng.integers(actions, size=len(t))
    reward, chance = rng.normal(action % 2), np.full(len(t), 1 / actions)
    return {
        "episode": episode,
        "t": t,
        "action": action,
        "reward": reward,
        "propensity": chance,
        "terminated": t == steps - 1,
    }


def grid(rng, side, dimensions, count=15_000, steps=100):
    """Random walks between neighbouring cells, which never terminate."""
    places = [rng.integers(side, size=(count, dimensions))]
    moves = np.vstack([np.eye(dimensions, dtype=int), -np.eye(dimensions, dtype=int)])
    for _ in range(steps):
        places.append(np.clip(places[-1] + rng.choice(moves, count), 0, side - 1))
    cells = (np.array(places) @ side ** np.arange(dimensions)).T
    log = episodes(rng, count, steps) | {"state": cells[:, :-1].ravel(), "next_state": cells[:, 1:].ravel()}
    log["reward"] += log["state"] % side / side
    return log | {"terminated": np.zeros(count * steps, bool), "truncated": log["terminated"]}


def labels(rng, count=2_000_000):
    return episodes(rng, count // 10, 20) | {"state": rng.permutation(2 * count) % count}


def actions(rng):
    return episodes(rng, 100_000, 10, 10_000) | {"state": rng.integers(100, size=1_000_000)}


def actions_and_columns(rng):
    return episodes(rng, 100_000, 10, 10_000) | {f"x{at}": rng.normal(size=1_000_000) for at in range(3)}


def clusters(rng):
    log = episodes(rng, 2_000_000, 2)
    return log | {"state": rng.integers(100, size=4_000_000), "cluster": log["episode"]}


def texts(rng, count):
    rows = max(2 * count, 1_000_000)
    names = np.char.add("n", (rng.permutation(rows) % count).astype(str))
    return episodes(rng, rows // 20, 20) | {"x0": rng.normal(size=rows), "x1": names}


def features(rng, count):
    return episodes(rng, 1000, 20) | {f"x{at}": rng.standard_normal(20_000, np.float32) for at in range(count)}


LOGS = {
    "chain": (partial(grid, side=105_000, dimensions=1), 0.999),
    "grid2": (partial(grid, side=324, dimensions=2), 0.999),
    "grid3": (partial(grid, side=47, dimensions=3), 0.999),
    "grid4": (partial(grid, side=18, dimensions=4), 0.999),
    "labels": (labels, 0.99),
    "actions": (actions, 0.99),
    "actions-and-columns": (actions_and_columns, 0.99),
    "clusters": (clusters, 0.99),
    "texts-19k": (partial(texts, count=19_000), 0.99),
    "texts-2m": (partial(texts, count=2_000_000), 0.99),
    "features-2k": (partial(features, count=2000), 0.99),
    "features-8k": (partial(features, count=8000), 0.99),
}


def write(name, folder):
    import pyarrow as pa
    from pyarrow import parquet

    log = LOGS[name][0](np.random.default_rng(0))
    parquet.write_table(pa.table(log), folder / f"{name}.parquet")
    if "state" in log:
        states = np.unique(np.append(log["state"], log.get("next_state", log["state"])))
        policy = {"state": states, "action": states % ACTIONS}
    else:
        policy = {"action": np.arange(ACTIONS), "probability": np.full(ACTIONS, 1 / ACTIONS)}
    parquet.write_table(pa.table(policy), folder / f"{name}-policy.parquet")


def measure(words):
    """A table's cells: wall seconds, CPU seconds, the peak resident memory in GB, and any refusal."""
    start = time.perf_counter()
    process = subprocess.Popen([*TDLAB, *map(str, words)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    message = " ".join(process.stderr.read().split())
    _, status, usage = os.wait4(process.pid, 0)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    seconds = f"{time.perf_counter() - start:.1f} | {usage.ru_utime + usage.ru_stime:.1f}"
    return f"{seconds} | {peak:.2f} | {message[-300:] if status else ''}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("logs", nargs="*", default=list(LOGS), help=", ".join(LOGS))
    parser.add_argument("--commands", default="fit,predict,evaluate")
    parser.add_argument("--folder", type=Path, help="keep the logs here, and reuse them")
    given = parser.parse_args()
    print("| Log | Command | Wall s | CPU s | Peak GB | Refusal |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.folder or Path(scratch)
        for name in given.logs:
            log, model = folder / f"{name}.parquet", folder / f"{name}.npz"
            if not log.exists():
                # A child starts with its parent's peak, so the parent must stay small.
                with ProcessPoolExecutor(1) as pool:
                    pool.submit(write, name, folder).result()
            options = ["--discount", LOGS[name][1], *["--features", "x*"] * name.startswith(WITH_COLUMNS)]
            words = {
                "fit": [log, *options, "--out", model],
                "predict": [model, log, "--out", Path(scratch) / "values.parquet"],
                "evaluate": [log, *options, "--policy", folder / f"{name}-policy.parquet"],
            }
            for command in given.commands.split(","):
                print(f"| {name} | `{command}` | {measure([command, *words[command]])} |", flush=True)


if __name__ == "__main__":
    main()
