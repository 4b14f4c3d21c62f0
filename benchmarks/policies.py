"""What the policies that `improve` learns are truly worth, and how often its certificate is wrong.

Needs pandas and Gymnasium, and for `sepsis` `pip install --no-deps icu-sepsis`.

    python benchmarks/policies.py sepsis --episodes 5000 20000
    python benchmarks/policies.py worlds --suite choices
    python benchmarks/policies.py inert --suite choices --episodes 500 --logs 40
"""

import argparse
import copy
import importlib
import time

import lightgbm
import numpy as np
import pandas as pd
import simulators
from timing import print_table

import tdlab as td

TRUTH_EPISODES = 10_000


def summary(choices, gains):
    """The mean estimate, how often the verdict is `better`, and how often the lower end is under the true gain."""
    results = [choice.evaluation for choice in choices]
    under = [result.difference_interval[0] <= gain for result, gain in zip(results, gains, strict=True)]
    better = [result.verdict == "better" for result in results]
    return f"{np.mean([r.difference for r in results]):.3g}", *(
        f"{sum(each)} of {len(each)}" for each in (better, under)
    )


def sepsis(options, seeds):
    task = simulators.icu_sepsis()
    states, logged = pd.DataFrame({"state": range(len(task.starts))}), task.value("logging")
    for episodes in options.episodes or (1000, 5000, 20_000):
        logs = (simulators.logged_steps(task, episodes, np.random.default_rng(seed)) for seed in seeds)
        choices, values = [td.improve(pd.DataFrame(log), discount=1) for log in logs], []
        for choice in choices:
            policy = np.zeros_like(task.policies["logging"])
            policy[:, choice.policy.classes_] = choice.policy.predict_proba(states)
            values.append(task.starts @ task.state_values(policy))
        error = np.std(values, ddof=1) / len(values) ** 0.5
        yield f"{episodes:,}", f"{np.mean(values):.4f} ± {error:.4f}", *summary(choices, np.array(values) - logged)


def chosen_worlds(options):
    for world in importlib.import_module(f"worlds.{options.suite}").WORLDS.values():
        if world.kind == "improve" and world.name in (options.worlds or [world.name]):
            world = copy.copy(world)
            world.episodes, world.truth_episodes = (options.episodes or [world.episodes])[0], TRUTH_EPISODES
            yield world


def drawn(world, seed, inert=False):
    frame, keywords, _ = world.sample(np.random.default_rng(seed), inert=inert)
    return frame.drop(columns=frame.filter(like="p_target_").columns), keywords | {"policy_columns": ()}


def acting(world, policy):
    def chances(state, t):
        shown = pd.DataFrame(world.columns(state))
        noise = np.random.default_rng(t).normal(size=(len(shown), world.distractors))
        return policy.predict_proba(shown.assign(**simulators.numbered("z", noise)))

    return chances


def worlds(options, seeds):
    for world in chosen_worlds(options):
        logged, start = world.value(world.logging), time.process_time()
        choices = [
            td.improve(frame, discount=world.discount, **keys) for frame, keys in (drawn(world, s) for s in seeds)
        ]
        seconds, best = (time.process_time() - start) / len(seeds), world.value(world.target) - logged
        gains = np.array([world.value(acting(world, choice.policy)) - logged for choice in choices])
        share = f"{gains.mean() / best:.0%} ({gains.min() / best:.0%} to {gains.max() / best:.0%})"
        yield world.name, f"{best:.3g}", f"{gains.mean():.3g}", share, *summary(choices, gains), f"{seconds:.0f}"


def overfitted(columns):
    """A way of making a policy: imitate the rows that earned most, by trees that learn them by heart."""

    def train(rows):
        good = rows[rows.reward > rows.reward.median()]
        settings = {"objective": "multiclass", "num_class": rows.action.max() + 1, "min_data_in_leaf": 2, "verbose": -1}
        numeric = [at for at, name in enumerate(columns) if rows[name].dtype.kind == "f"]
        data = lightgbm.Dataset(good[columns].iloc[:, numeric].to_numpy(), good.action)
        trees = lightgbm.train(settings | {"num_threads": 1}, data, 10)
        return lambda states: trees.predict(states[:, numeric].astype(float), num_threads=1).argmax(axis=1)

    return train


def inert(options, seeds):
    for world in chosen_worlds(options):
        verdicts = []
        for frame, keywords in (drawn(world, seed, inert=True) for seed in seeds):
            log = td.read_log(frame, **keywords)
            own = td.evaluate(log, train=overfitted(keywords["features"]), discount=world.discount)
            verdicts.append(
                [each.verdict == "better" for each in (td.improve(log, discount=world.discount).evaluation, own)]
            )
        yield world.name, *(f"{count} of {len(seeds)}" for count in np.sum(verdicts, axis=0))


CERTIFICATE = "Estimated gain", "`better`", "Lower end under the true gain"
STUDIES = {
    "sepsis": (sepsis, ["Episodes", "True value", *CERTIFICATE]),
    "worlds": (worlds, ["World", "Best known gain", "True gain", "Share", *CERTIFICATE, "CPU s"]),
    "inert": (inert, ["World", "`improve` says `better`", "`train=` says `better`"]),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument(
        "--suite", default="control", help="a module of benchmarks/worlds: control, decisions or choices"
    )
    parser.add_argument("--worlds", nargs="+")
    parser.add_argument("--episodes", type=int, nargs="+")
    parser.add_argument("--logs", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=100)
    given = parser.parse_args()
    study, header = STUDIES[given.study]
    print_table(header, study(given, range(given.first_seed, given.first_seed + given.logs)))
