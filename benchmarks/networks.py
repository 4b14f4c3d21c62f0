"""How well `fit(model="mlp")` learns values off-policy, beside least squares on the raw columns and on tiles.

The task is `Dosing`. Errors are root mean squares against Monte Carlo values, over states of another log.
"""

import argparse
import time

import numpy as np
import pandas as pd
from simulators import Dosing, draw, logged_steps, numbered
from timing import print_table

import tdlab as td

MODELS = {
    "LSTD, raw columns": {"model": "linear"},
    "LSTD, learnt features (the default)": {},
    "LSTD, tile coding": {"feature_map": "tiles"},
    **{f"Network, {method.upper()}": {"model": "mlp", "method": method} for method in ("tdrc", "tdc", "gtd2", "td")},
}


def true_values(task, policy, states, rollouts, rng):
    """Each state's mean return under the policy."""
    state, owner = states.repeat(rollouts, axis=0), np.arange(len(states)).repeat(rollouts)
    totals, weight = np.zeros(len(states)), 1.0
    while len(state):
        reward, state, ended = task.step(state, draw(task.probabilities(policy, state), rng), rng)
        totals += weight * np.bincount(owner, reward, len(states))
        state, owner, weight = state[~ended], owner[~ended], weight * task.discount
    return totals / rollouts


def scorer(task, policy, states=300, rollouts=10_000):
    """A function from a model to its error."""
    rng = np.random.default_rng(12345)
    probes = rng.choice(logged_steps(task, 1000, rng)["state"], states, replace=False)
    truth, table = true_values(task, policy, probes, rollouts, rng), pd.DataFrame(numbered("x", probes))
    return lambda model: float(np.mean((model.predict(table) - truth) ** 2) ** 0.5)


def fitted(task, target, episodes, seed, **settings):
    frame, keywords, policy = task.log(episodes, np.random.default_rng(seed))(target)
    log, start = td.read_log(frame, **keywords), time.perf_counter()
    return td.fit(log, discount=task.discount, policy=policy, **settings), time.perf_counter() - start


def main(episodes, logs):
    task, rows = Dosing(), []
    scorers = {target: scorer(task, target) for target in ("near", "far")}
    for name, settings in MODELS.items():
        fitted(task, "near", 100, 0, passes=1, **settings)
        fits = {
            target: [fitted(task, target, episodes, seed, **settings) for seed in range(logs)] for target in scorers
        }
        errors = [float(np.mean([scorers[target](fit.model) for fit, _ in fits[target]])) for target in fits]
        rows.append([name, *errors, float(np.mean([seconds for runs in fits.values() for _, seconds in runs]))])
    print_table(["Model", "Error, near policy", "Error, far policy", "Seconds a fit"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=5000)
    parser.add_argument("--logs", type=int, default=3)
    main(**vars(parser.parse_args()))
