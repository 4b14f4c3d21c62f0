"""Write orders.csv: a year of a simulated shop's orders.

Each customer has a rate of ordering, a usual amount and a day of leaving for good. The table shows none of these.
"""

import csv
from pathlib import Path

import numpy as np


def orders(customers):
    rng = np.random.default_rng(0)
    for customer in range(1, customers + 1):
        day, gap, usual = rng.uniform(0, 270), 1 / rng.gamma(1, 1 / 40), rng.lognormal(3.4, 0.5)
        leaves = min(day + rng.exponential(300), 366)
        while day < leaves:
            yield customer, np.datetime64("2024-01-01") + int(day), round(usual * rng.gamma(4, 1 / 4), 2)
            day += rng.exponential(gap)


if __name__ == "__main__":
    with Path("orders.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["customer", "date", "amount"], *orders(2000)])
    print("Wrote orders.csv.")
