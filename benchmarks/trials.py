"""`evaluate` on two real experiments, and on placebo logs in which one's actions are drawn again.

The folder must hold drinkless/log.csv (the Drink Less trial) and hillstrom/hillstrom.csv.gz (the MineThatData test).
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from timing import print_table

import tdlab as td

CONTEXT = "before_8pm,already_engaged,habituation"
STATES = {"None": {}, "Labels": {"state": CONTEXT}, "Numeric columns": {"features": CONTEXT}}
NOTIFIED = 0.6


def always_notify(frame, reward, states):
    log = td.read_log(frame, episode="user", time="day", action="notified", ends="terminated", reward=reward, **states)
    return td.evaluate(log, pd.DataFrame({"action": [1]}), discount=0.9)


def placebo(frame, seed):
    notified = np.random.default_rng(seed).random(len(frame)) < NOTIFIED
    return frame.assign(notified=1 * notified, propensity=np.where(notified, NOTIFIED, 1 - NOTIFIED))


def drink_less(frame, placebos):
    for reward in ("opened_1h", "opened_24h"):
        for name, states in STATES.items():
            result = always_notify(frame, reward, states)
            verdicts = [always_notify(placebo(frame, seed), reward, states).verdict for seed in range(placebos)]
            gain = "{:+.2f} ({:+.2f} to {:+.2f})".format(result.difference, *result.difference_interval)
            yield [f"`{reward}`", name, gain, result.verdict, f"{np.mean(np.array(verdicts) != 'cannot tell'):.1%}"]


def e_mail(frame):
    columns = list(frame.columns.drop(["segment", "visit", "conversion", "spend"]))
    log, means = (
        td.read_log(frame, features=columns, action="segment", reward="spend", one_step=True),
        frame.groupby("segment"),
    )
    for result in td.evaluate(log, {arm: pd.DataFrame({"action": [arm]}) for arm in log.actions}, discount=1):
        value = "{:.3f} ({:.2f} to {:.2f})".format(result.value, *result.interval)
        yield [result.policy, value, f"{means.spend.mean()[result.policy]:.3f}", result.verdict]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--placebos", type=int, default=200)
    options = parser.parse_args()
    rows = drink_less(pd.read_csv(options.folder / "drinkless/log.csv"), options.placebos)
    print_table(["Reward", "State", "Gain", "Verdict", "Placebos with a verdict"], rows)
    rows = e_mail(pd.read_csv(options.folder / "hillstrom/hillstrom.csv.gz"))
    print_table(["Policy", "Value", "Its arm's mean", "Verdict"], rows)
