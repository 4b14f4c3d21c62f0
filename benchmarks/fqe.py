"""The whole `tdlab evaluate` command beside d3rlpy's fitted Q evaluation (FQE), each with one BLAS thread.

Run it in an environment of its own: `pip install torch==2.13.0`, then `pip install d3rlpy==2.8.1 pandas pyarrow`.
The log has the default columns, with states and actions numbered from 0 and every episode finished. The policy is
wide, with a row for each state in order. FQE is timed from data in memory; tdlab from the start of its process.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import d3rlpy
import numpy as np
import pandas as pd
import torch
from timing import print_table


class TablePolicy:
    """FQE asks an algorithm for its best action. Sampling one instead makes that right for a stochastic policy."""

    def __init__(self, observations, probabilities):
        self._states = {row.tobytes(): state for state, row in enumerate(observations)}
        self._probabilities = torch.tensor(probabilities)

    def predict_best_action(self, observations):
        # After a terminal step the observation is a dummy, and the action is not used.
        states = [self._states.get(row.tobytes(), 0) for row in observations.numpy()]
        return torch.multinomial(self._probabilities[states], 1)[:, 0]


def observations_of(states, features):
    """What the network sees of each state: its standardised features, or else a one-hot code."""
    if features is None:
        return np.eye(states, dtype=np.float32)
    table = pd.read_parquet(features).groupby("state").first().filter(regex=r"^x\d+$")
    return ((table - table.mean()) / table.std()).reindex(range(states)).fillna(0).to_numpy(np.float32)


def fitted_q(log, probabilities, observations, discount, steps):
    d3rlpy.seed(0)
    states, actions = log["state"].to_numpy(), probabilities.shape[1]
    dataset = d3rlpy.dataset.MDPDataset(
        observations[states],
        *(log[name].to_numpy() for name in ("action", "reward", "terminated")),
        action_space=d3rlpy.ActionSpace.DISCRETE,
        action_size=actions,
    )
    policy = SimpleNamespace(impl=TablePolicy(observations, probabilities))
    fqe = d3rlpy.ope.DiscreteFQE(policy, d3rlpy.ope.FQEConfig(gamma=discount))
    fqe.fit(dataset, steps, steps, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False)
    starts = log.groupby("episode")["state"].first().to_numpy()
    values = [fqe.predict_value(observations[starts], np.full(len(starts), action)) for action in range(actions)]
    return (np.column_stack(values) * probabilities[starts]).sum(axis=1).mean()


def run_tdlab(options):
    command = [options.tdlab, "evaluate", options.log, "--policy", options.policy, "--discount", str(options.discount)]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return json.loads(subprocess.run([*command, "--json"], check=True, stdout=subprocess.PIPE, env=one_thread).stdout)


def timed(job):
    """The job's result, the seconds that it took, and the processor seconds that it and its children used."""
    start, used = time.perf_counter(), sum(os.times()[:4])
    return job(), time.perf_counter() - start, sum(os.times()[:4]) - used


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", help="a CSV file")
    parser.add_argument("policy", help="a CSV file")
    parser.add_argument("--truth", type=float, required=True, help="the policy's true value")
    parser.add_argument("--discount", type=float, required=True)
    parser.add_argument("--features", help="a Parquet file with state, x0, x1...: FQE's inputs in place of one-hot")
    parser.add_argument("--steps", type=int, default=20_000, help="FQE's gradient steps")
    parser.add_argument("--tdlab", default=Path(__file__).parents[1] / ".venv/bin/tdlab", help="the command")
    options = parser.parse_args()

    run_tdlab(options)  # Fills the cache of compiled code.
    log = pd.read_csv(options.log).sort_values(["episode", "t"])
    probabilities = pd.read_csv(options.policy, index_col="state").to_numpy(float)
    observations = observations_of(len(probabilities), options.features)
    torch.set_num_threads(1)
    with contextlib.redirect_stdout(sys.stderr):
        value, *theirs = timed(lambda: fitted_q(log, probabilities, observations, options.discount, options.steps))
    report, *ours = sorted((timed(lambda: run_tdlab(options)) for _ in range(5)), key=lambda run: run[1])[2]

    interval = " to ".join(f"{end:.4f}" for end in report["interval"] or ()) or "none"
    print_table(
        ["", "Seconds", "Processor seconds", "Error", "95% interval"],
        [
            [f"d3rlpy FQE, {options.steps:,} steps", *theirs, f"{value - options.truth:+.4f}", "none"],
            ["tdlab evaluate, median of 5", *ours, f"{report['value'] - options.truth:+.4f}", interval],
            ["Ratio", *(slow / fast for slow, fast in zip(theirs, ours, strict=True)), "", ""],
        ],
    )


if __name__ == "__main__":
    main()
