"""Write sensors.csv: two simulated weeks of a cooling plant, read about every five minutes.

The load follows the day, the pump cycles, and the oil warms slowly under load. Some readings are lost, the
logger is off for an hour, and on the twelfth day the pressure drops.
"""

import csv
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

START, DAY = datetime(2025, 3, 3), 86_400


def rows():
    rng = np.random.default_rng(0)
    weather, oil = 0.0, 45.0
    for step in range(14 * 288):
        seconds = 300 * step + int(rng.integers(20))
        weather = 0.98 * weather + rng.normal(0, 0.8)
        load = 60 - 20 * np.cos(2 * np.pi * seconds / DAY) + weather + rng.normal(0, 1.5)
        oil += 0.03 * (15 + load / 2 - oil)
        pressure = 4 + 0.5 * np.sin(2 * np.pi * seconds / 9_000) + rng.normal(0, 0.05) - (seconds > 11.5 * DAY)
        if not 1_000 <= step < 1_012:
            reading = "" if rng.random() < 0.02 else f"{oil + rng.normal(0, 0.1):.2f}"
            yield START + timedelta(seconds=seconds), f"{load:.1f}", reading, f"{pressure:.2f}"


if __name__ == "__main__":
    with Path("sensors.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["time", "load", "oil", "pressure"], *rows()])
    print("Wrote sensors.csv.")
