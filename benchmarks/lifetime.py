"""Lifetime value from raw orders: simulated customers whose true values are known, and CDNOW's real ones.

python benchmarks/lifetime.py [--data FOLDER] [--seeds 0 1 2] [--scale]

FOLDER holds cdnow/CDNOW_master.txt.gz. The history's features were chosen on seeds 100 and up.
"""

import argparse
import logging
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import tdlab as td

AHEAD = 150
# The periods on record, those in which customers join, and the discount.
WORLDS = {"young": (39, 12, 0.9), "subscriptions": (36, 36, 0.9)} | dict.fromkeys(
    ("growing", "steady", "seasonal"), (104, 104, 0.95)
)


def world(kind, seed, customers=8000):
    """Orders, the discount, and each customer's expected value given what only the simulator knows."""
    rng = np.random.default_rng(seed)
    weeks, joining, discount = WORLDS[kind]
    start, week = rng.integers(joining, size=customers), np.arange(weeks + AHEAD)
    size, rate = rng.lognormal(3.2, 0.6, customers), rng.gamma(0.6, 1 / 9, customers)
    hazard = rng.gamma(0.6, 1 / 14, customers) * (kind != "steady")
    if kind == "subscriptions":
        size, hazard = rng.choice([10.0, 20, 50], customers), -np.log1p(-rng.beta(1, 8, customers))
    life = rng.exponential(size=customers) / np.maximum(hazard, 1e-12)
    season = 1 + 0.5 * np.sin(2 * np.pi * (week / 52 + rng.random())) * (kind == "seasonal")
    age = week[:weeks] - start[:, None]
    alive = (age >= 0) & (age <= life[:, None])
    counts = 1 * alive
    if kind != "subscriptions":
        counts = rng.poisson(alive * rate[:, None] * season[:weeks]) + (age == 0)
    who, when = (np.repeat(each, counts[counts > 0]) for each in np.nonzero(counts))
    amounts = size[who] * (1 if kind == "subscriptions" else rng.gamma(3, 1 / 3, len(who)))
    ahead = np.arange(AHEAD)
    staying = np.exp(-hazard[:, None] * (ahead + 1)) @ (discount**ahead * season[weeks:])
    truth = alive[:, -1] * size * (1 if kind == "subscriptions" else rate) * staying
    return pd.DataFrame({"episode": who, "t": when, "reward": amounts}), discount, truth


def scores(values, truth):
    return np.sqrt(np.mean((values - truth) ** 2)), truth.std(), 100 * (values.sum() / truth.sum() - 1), values.min()


def show(name, figures):
    print("{:24} RMSE {:6.2f}  best constant {:6.2f}  total {:+5.1f}%  least {:.2f}".format(name, *figures), flush=True)


def simulated(seeds):
    for kind in WORLDS:
        figures = []
        for seed in seeds:
            orders, discount, truth = world(kind, seed)
            model = td.fit(orders, period=1, discount=discount).model
            figures.append(scores(model.predict(orders)["value"], truth))
        totals = np.array(figures)[:, 2]
        show(kind, np.mean(figures, axis=0))
        print(f"{'':24} totals from {totals.min():+.1f}% to {totals.max():+.1f}%")


def cdnow(folder):
    file, until = folder / "cdnow" / "CDNOW_master.txt.gz", "1997-09-30"
    reading = {"episode": "customer_id", "time": "date", "reward": "dollar_value", "period": "1w", "until": until}
    orders = pd.read_csv(file, sep=r"\s+", parse_dates=["date"], date_format="%Y%m%d")
    week = ((orders.date - pd.Timestamp(until)).dt.days - 1) // 7
    worth = (orders.dollar_value * 0.9**week).where(week.between(0, 38), 0)
    began = time.perf_counter()
    found = td.fit(file, discount=0.9, **reading).model.predict(file)
    seconds, ids = time.perf_counter() - began, found["customer_id"].astype(int)
    show(f"cdnow ({seconds:.0f} s)", scores(found["value"], worth.groupby(orders.customer_id).sum()[ids].to_numpy()))

    # Each customer gets another's future, in the table that is read too. A leak would show as skill.
    others = pd.Series(np.random.default_rng(0).permutation(ids), ids)
    orders["customer_id"] = orders.customer_id.where(week < 0, orders.customer_id.map(others))
    values = td.fit(orders, discount=0.9, **reading).model.predict(orders)["value"]
    truth = worth.groupby(orders.customer_id).sum()[ids].to_numpy()
    show("cdnow, futures shuffled", scores(values, truth))
    print(f"{'':24} correlation {np.corrcoef(values, truth)[0, 1]:+.3f}")


def scale(customers=300_000, weeks=100):
    rng = np.random.default_rng(0)
    who = np.repeat(np.arange(customers), rng.poisson(rng.gamma(1, 5, customers)))
    when = np.append(np.zeros(customers, int), rng.integers(weeks, size=len(who)))
    orders = {"episode": np.append(np.arange(customers), who), "t": when, "reward": rng.gamma(3, 10, len(when))}
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(orders).to_csv(file := Path(folder, "orders.csv"), index=False)
        began = time.perf_counter()
        result = td.fit(file, period=1, discount=0.95)
        fitted = time.perf_counter()
        result.model.predict(file)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{result.rows:,} events, {result.transitions:,} periods: fit {fitted - began:.0f} s,", end=" ")
    print(f"predict {time.perf_counter() - fitted:.0f} s, peak {peak:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--scale", action="store_true", help="Only measure time and memory on 30 million periods.")
    options = parser.parse_args()
    logging.getLogger("tdlab").setLevel(logging.ERROR)
    if options.scale:
        scale()
    elif options.seeds:
        simulated(options.seeds)
    if options.data:
        cdnow(options.data)
