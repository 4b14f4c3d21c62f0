"""The whole `tdlab evaluate` command beside d3rlpy's fitted Q evaluation (FQE), each with one BLAS thread.

Run it in an environment of its own: `pip install torch==2.13.0`, then `pip install d3rlpy==2.8.1 pandas pyarrow` and
`pip install --no-deps icu-sepsis`. FQE is timed from data in memory; tdlab from the start of its process.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import d3rlpy
import numpy as np
import pandas as pd
import torch
from timing import print_table
from worlds import classic, tuning


class TablePolicy:
    """FQE asks an algorithm for its best action. Sampling one instead makes that right for a stochastic policy."""

    def __init__(self, observations, probabilities):
        self._states = {row.tobytes(): state for state, row in enumerate(observations)}
        self._probabilities = torch.tensor(probabilities)

    def predict_best_action(self, observations):
        # After a terminal step the observation is a dummy, and the action is not used.
        states = [self._states.get(row.tobytes(), 0) for row in observations.numpy()]
        return torch.multinomial(self._probabilities[states], 1)[:, 0]


def observations_of(states):
    """What the network sees: numbers standardised, and labels, text and blanks one-hot."""
    numbers = states.drop(columns="state").select_dtypes(["number", "bool"]).astype(float)
    labels = pd.get_dummies(states.drop(columns=numbers.columns).astype(str))
    scaled = ((numbers - numbers.mean()) / numbers.std()).fillna(0)
    return pd.concat([scaled, labels, numbers.isna().loc[:, numbers.isna().any()]], axis=1).to_numpy(np.float32)


def fitted_q(log, probabilities, observations, discount, steps):
    d3rlpy.seed(0)
    actions, first = probabilities.shape[1], (log.t == 0).to_numpy()
    dataset = d3rlpy.dataset.MDPDataset(
        observations,
        *(log[name].to_numpy() for name in ("action", "reward", "terminated")),
        action_space=d3rlpy.ActionSpace.DISCRETE,
        action_size=actions,
    )
    policy = SimpleNamespace(impl=TablePolicy(observations, probabilities))
    fqe = d3rlpy.ope.DiscreteFQE(policy, d3rlpy.ope.FQEConfig(gamma=discount))
    fqe.fit(dataset, steps, steps, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False)
    values = [fqe.predict_value(observations[first], np.full(first.sum(), action)) for action in range(actions)]
    return (np.column_stack(values) * probabilities[first]).sum(axis=1).mean()


def run_tdlab(command):
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return json.loads(subprocess.run([*command, "--json"], check=True, stdout=subprocess.PIPE, env=one_thread).stdout)


def timed(job):
    start = time.perf_counter()
    return job(), time.perf_counter() - start


def compare(name, world, propensities, folder, options):
    log, keywords, policy = world.sample(np.random.default_rng(0), propensities)
    log, features = log.sort_values(["episode", "t"]), keywords.get("features", [])
    log.to_csv(folder / "log.csv", index=False)
    command = [options.tdlab, "evaluate", folder / "log.csv", "--discount", str(world.discount)]
    if features:
        command += ["--features", ",".join(features), "--policy-columns", policy]
        probabilities = log.filter(like=policy[:-1]).to_numpy()
    else:
        policy.to_csv(folder / "policy.csv", index=False)
        command += ["--policy", folder / "policy.csv"]
        probabilities = policy.set_index("state").to_numpy()[log.state]
    observations, truth = observations_of(log[["state", *features]]), world.truth()[1]["target"]
    with contextlib.redirect_stdout(sys.stderr):
        value, theirs = timed(lambda: fitted_q(log, probabilities, observations, world.discount, options.steps))
    report, ours = sorted((timed(lambda: run_tdlab(command)) for _ in range(5)), key=lambda run: run[1])[2]
    return [name, len(log), ours, theirs, theirs / ours, f"{report['value'] - truth:+.3g}", f"{value - truth:+.3g}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000, help="FQE's gradient steps")
    parser.add_argument("--tdlab", default=Path(__file__).parents[1] / ".venv/bin/tdlab", help="the command")
    options = parser.parse_args()
    torch.set_num_threads(1)
    mixed = tuning.Accounts("mixed", distractors=26, episodes=7200, truth_episodes=200_000)
    logs = [
        ("Labels (ICU-Sepsis)", classic.WORLDS["icu-sepsis-near-5000"], True),
        ("30 mixed columns", mixed, True),
        ("The same, no propensities", mixed, False),
    ]
    with tempfile.TemporaryDirectory() as folder:
        header = ["Log", "Rows", "tdlab, s", "FQE, s", "Ratio", "tdlab's error", "FQE's error"]
        print_table(header, (compare(*log, Path(folder), options) for log in logs))


if __name__ == "__main__":
    main()
