"""How near `fit` comes to the true values of simulated states, beside λ = 0 and boosted trees fitted to λ-returns.

Each figure is the root mean squared error over 300 states that the logging policy visits, against Monte Carlo returns
from each. It is a mean over logs; the last column is from the worst log.
"""

import argparse
import copy
import importlib
import itertools
import zlib

import lightgbm
import numpy as np
import pandas as pd
from timing import print_table

import tdlab as td

STATES, RETURNS_PER_STATE = 300, 1000
TRACE_DECAYS, ROUNDS = (0.5, 0.8, 1.0), 4


def test_states(world):
    """Some states of the third step, as the world has them and as a table shows them."""
    rng = np.random.default_rng(1)
    _, alive, state, *_ = next(itertools.islice(world.rollout(world.logging, 10 * STATES, rng), 2, None))
    state = state[..., np.flatnonzero(alive)[:STATES]]
    distractors = {f"z{at}": rng.normal(size=STATES) for at in range(world.distractors)}
    return state, pd.DataFrame(world.columns(state) | distractors)


def true_values(world, policy, state):
    world = copy.copy(world)
    world.start = lambda n, rng: np.repeat(state, RETURNS_PER_STATE, axis=-1)
    world.truth_episodes = STATES * RETURNS_PER_STATE
    return world.returns(policy).reshape(STATES, -1).mean(axis=1)


def boosted(frame, table, discount, trace_decay):
    """Fitted λ-return iteration from Monte Carlo returns. Each fit stops early on a fifth of the episodes."""
    frame = frame.sort_values(["episode", "t"])
    inputs = pd.concat([frame[table.columns], table])
    inputs = inputs.astype({name: "category" for name in inputs if not pd.api.types.is_numeric_dtype(inputs[name])})
    logged, held_out = inputs[: len(frame)], (frame.episode % 5 == 0).to_numpy()
    rewards, continuation = frame.reward.to_numpy(), discount * ~frame.terminated.to_numpy()
    values = np.zeros(len(frame))
    for decay in (1.0, *[trace_decay] * (ROUNDS - 1) * (trace_decay < 1)):
        returns, later = np.zeros(len(frame)), 0.0
        for at in reversed(range(len(frame))):
            returns[at] = rewards[at] + continuation[at] * later
            later = decay * returns[at] + (1 - decay) * values[at]
        training, judging = (lightgbm.Dataset(logged[rows], returns[rows]) for rows in (~held_out, held_out))
        settings = {
            "learning_rate": 0.05,
            "num_leaves": 15,
            "verbose": -1,
            "num_threads": 1,
            "early_stopping_round": 20,
        }
        trees = lightgbm.train(settings, training, 1000, [judging])
        values = trees.predict(logged, num_threads=1)
    return trees.predict(inputs[len(frame) :], num_threads=1)


def errors(world, seed, table, truths):
    """On-policy: of `fit`, and of the boosted trees at each λ. Off-policy: of `fit`, and of a linear fit at λ = 0."""
    frame, keywords, policy = world.sample(np.random.default_rng([zlib.crc32(world.name.encode()), seed]))
    log = td.read_log(frame, **keywords)
    fits = [{}, {"policy": policy}, {"policy": policy, "model": "linear", "trace_decay": 0}]
    on, *off = (td.fit(log, discount=world.discount, **each).model.predict(table) for each in fits)
    others = [boosted(frame, table, world.discount, decay) for decay in TRACE_DECAYS]
    misses = [*(each - truths[0] for each in (on, *others)), *(each - truths[1] for each in off)]
    return [np.sqrt(np.nanmean(miss**2)) for miss in misses]


def study(worlds, logs):
    for world in worlds:
        state, table = test_states(world)
        truths = [true_values(world, policy, state) for policy in (world.logging, world.target)]
        found = np.array([errors(world, seed, table, truths) for seed in range(logs)])
        on, *trees, off, plain = found.mean(axis=0)
        yield [world.name, on, min(trees), on / min(trees), off, plain, (found[:, -2] / found[:, -1]).max()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", default="tuning", help="a module of benchmarks/worlds")
    parser.add_argument("--logs", type=int, default=8, help="logs of each world")
    options = parser.parse_args()
    suite = importlib.import_module(f"worlds.{options.suite}")
    header = ["World", "On-policy", "Boosted, best λ", "Ratio", "Off-policy", "Linear, λ = 0", "Worst ratio"]
    print_table(header, study([suite.WORLDS[name] for name in suite.MARKOV], options.logs))


if __name__ == "__main__":
    main()
