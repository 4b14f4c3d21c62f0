"""Peak memory and time on a very long Parquet log.

    python benchmarks/scale.py                          # read the log, and pass over it once
    python benchmarks/scale.py fit --discount 1         # any tdlab command; the log is put after its name
    python benchmarks/scale.py evaluate --policy POLICY --discount 1
    python benchmarks/scale.py --against script         # that evaluation, beside evaluation_script.py
    python benchmarks/scale.py --against worker         # on two Dask workers of one thread, beside one

The log has episodes of 20 steps, 1,000 states and 5 actions. Its rows are in order of time, so that every
episode is scattered over the whole file. POLICY stands for a policy file that is written with it.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

STEPS, STATES, ACTIONS = 20, 1000, 5
READ = "import sys, tdlab; log = tdlab.read_log(sys.argv[1]); print(log, sum(map(len, log.batches())))"
TDLAB = [sys.executable, "-c", "import sys, tdlab.cli; sys.exit(tdlab.cli.main())"]
REPEATS = 3


def write_log(path: Path, rows: int) -> None:
    import duckdb

    episodes = rows // STEPS
    duckdb.execute(
        f"""COPY (
            SELECT i % {episodes} AS episode, i // {episodes} AS t, (hash(i) % {STATES})::INTEGER AS state,
                (hash(-i) % {ACTIONS})::INTEGER AS action, (hash(i + 0.5) % 1000) / 1000 + action / 10 AS reward,
                1 / {ACTIONS} AS propensity, t = {STEPS - 1} AS terminated
            FROM range({episodes * STEPS}) AS rows(i)
        ) TO ? (FORMAT {path.suffix[1:]})""",
        [str(path)],
    )


def write_policy(path: Path) -> None:
    path.write_text("state,action\n" + "".join(f"{state},{state % ACTIONS}\n" for state in range(STATES)))


def measure(command: list[str], quiet: bool = False) -> tuple[float, float]:
    """Seconds, and the peak resident memory in GB."""
    start = time.perf_counter()
    process = subprocess.Popen(command, **dict.fromkeys(["stdout", "stderr"] if quiet else [], subprocess.DEVNULL))
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed.")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def on_workers(command: list[str], workers: int) -> tuple[float, float]:
    """The cluster is started and warmed beforehand. The memory is the driver's."""
    from distributed import LocalCluster

    loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"processes": True, "host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": loopback}
    with LocalCluster(n_workers=workers, threads_per_worker=1, **options) as cluster:
        return typical([*command, "--scheduler", cluster.scheduler_address])


def typical(command: list[str]) -> tuple[float, float]:
    """The median time and the greatest peak, after one run that fills the caches."""
    seconds, peaks = zip(*[measure(command, quiet=True) for _ in range(REPEATS + 1)][1:], strict=True)
    return statistics.median(seconds), max(peaks)


def compare(against: str, log: Path, policy: Path) -> None:
    ours = [*TDLAB, "evaluate", str(log), "--policy", str(policy), "--discount", "1"]
    if against == "script":
        script = [sys.executable, str(Path(__file__).with_name("evaluation_script.py")), str(log), str(policy)]
        results = {"the script": typical(script), "tdlab": typical(ours)}
    else:
        results = {"one worker": on_workers(ours, 1), "two workers": on_workers(ours, 2)}
    for name, (seconds, peak) in results.items():
        print(f"{name}: {seconds:.1f} s, peak memory {peak:.2f} GB")
    (baseline, _), (seconds, _) = results.values()
    print(f"{baseline / seconds:.2f} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--folder", type=Path, help="keep the log here, and reuse it")
    parser.add_argument("--against", choices=["script", "worker"], help="time evaluate beside this baseline")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.folder or Path(scratch)
        log, policy = folder / f"log{given.rows}.parquet", folder / "policy.csv"
        write_policy(policy)
        if not log.exists():
            # A child starts with its parent's peak, so the parent must stay small.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_log, log, given.rows).result()
        if given.against:
            compare(given.against, log, policy)
            return
        words = [str(policy) if word == "POLICY" else word for word in given.command]
        program = [*TDLAB, words[0]] if words else [sys.executable, "-c", READ]
        seconds, peak = measure([*program, str(log), *words[1:]])
    print(f"{given.rows:,} rows: {seconds:.1f} s, peak memory {peak:.2f} GB")


if __name__ == "__main__":
    main()
