"""Stream's errors, bands and alarms on real data, beside the baselines; and its speed.

Run as `python benchmarks/streams.py FOLDER [errors inputs bands alarms speed]`, where FOLDER holds the files named in
`DATA`. With `simulated` for FOLDER, `errors` and `bands` use the records of worlds/sensors.py. Needs pandas.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from timing import best_times, print_table
from worlds.sensors import WORLDS

import tdlab as td
from tdlab.streams import realised_returns
from tdlab.tables import read_table

HORIZONS = [4, 16, 64]
# Each file, the columns of its signals, and the seconds between its rows.
DATA = {
    "ETT": ("ett/ETTh1.csv", slice(1, None), 3600),
    "Air quality": ("airquality/AirQualityUCI.csv", slice(2, None), 3600),
    "Critterbot": ("critterbot/wandering.crtrlog", slice(1, None), 0.01),
    "TCLab": ("tclab/mimo.txt", slice(1, 5), 1),
    "NAB taxi": ("nab/nyc_taxi.csv", slice(1, None), 1800),
    "NAB tweets": ("nab/Twitter_volume_AAPL.csv", slice(1, None), 300),
    "NAB CPU 1": ("nab/ec2_cpu_utilization_24ae8d.csv", slice(1, None), 300),
    "NAB CPU 2": ("nab/ec2_cpu_utilization_53ea38.csv", slice(1, None), 300),
    "NAB disk": ("nab/ec2_disk_write_bytes_1ef3de.csv", slice(1, None), 300),
    "NAB temperature": ("nab/machine_temperature_system_failure.csv", slice(1, None), 300),
    "NAB speed": ("nab/speed_7578.csv", slice(1, None), 300),
}


def records(folder):
    if str(folder) == "simulated":
        yield from ((name, *world(np.random.default_rng(0))) for name, world in WORLDS.items())
        return
    for name, (file, columns, interval) in DATA.items():
        table = read_table(folder / file, missing=-200 if "Air" in file else ())
        yield name, np.concatenate([numbers for _, numbers in table.batches(numbers=table.columns[columns])]), interval


def data_sets(folder):
    """Each one's signals that vary after its first fifth, and its times."""
    for name, values, interval in records(folder):
        values = values[:, np.isfinite(values).any(axis=0)]
        yield name, values[:, np.ptp(held(values)[len(values) // 5 :], axis=0) > 0], interval * np.arange(len(values))


def held(values):
    return pd.DataFrame(values).ffill().bfill().to_numpy()


def average(last, length):
    return pd.DataFrame(last).ewm(alpha=1 / length).mean().to_numpy()


def tuned_average(last, returns):
    """Of lengths from 1 to 4,096 rows, the one with the least error on the returns that were 95% complete."""
    bank = np.array([average(last, 2**power) for power in range(13)])
    tuned = []
    for k, horizon in enumerate(HORIZONS):
        errors = np.nancumsum((bank - returns[..., k]) ** 2, axis=1)
        known = np.pad(errors, ((0, 0), (3 * horizon, 0), (0, 0)))[:, : len(last)]
        tuned.append(np.take_along_axis(bank, known.argmin(axis=0)[None], 0)[0])
    return np.dstack(tuned)


def online_ridge(last, times, returns, ridge):
    """On each signal's last differences, its gaps to moving averages, and the time of day and week.

    It is refitted every 16 rows to the returns that are 95% complete. The ridge is in rows, for each horizon's length.
    """
    days = 2 * np.pi * np.outer(times / 86400, [1, 2, 3, 1 / 7, 2 / 7])
    calendar = np.hstack([np.cos(days), np.sin(days)])[:, : 10 * (times[-1] > 14 * 86400)]
    predictions, steps = np.repeat(last[..., None], len(HORIZONS), axis=2), len(last) // 16
    for s, signal in enumerate(last.T):
        differences = np.diff(signal, prepend=signal[0])
        lags = [np.pad(differences, (lag, 0))[: len(signal)] for lag in range(4)]
        gaps = [signal - average(signal, 2**power)[:, 0] for power in range(2, 13)]
        x = np.column_stack([*lags, *gaps, calendar, np.ones(len(signal))])
        blocks = x[: 16 * steps].reshape(steps, 16, -1)
        grams = np.cumsum(blocks.swapaxes(1, 2) @ blocks, axis=0)
        sizes = np.einsum("tii->ti", grams) / (16 * np.arange(1, steps + 1))[:, None] + 1e-12
        for k, horizon in enumerate(HORIZONS):
            changes = np.nan_to_num(returns[:, s, k] - signal)[: 16 * steps].reshape(steps, 16, 1)
            moments = np.cumsum(blocks.swapaxes(1, 2) @ changes, axis=0)
            weights = np.linalg.solve(grams + ridge * horizon * sizes[:, :, None] * np.eye(x.shape[1]), moments)[..., 0]
            known = (np.arange(len(x)) + 1 - 3 * horizon) // 16 - 1
            predictions[:, s, k] += np.where(known >= 0, np.sum(x * weights[known.clip(0)], axis=1), 0)
    return predictions


def scored(values):
    """The returns of the rows that count: those with a reading, after the first fifth."""
    returns = np.where(np.isnan(values)[..., None], np.nan, realised_returns(values, None, HORIZONS))
    returns[: len(values) // 5] = np.nan
    return returns


def rmse(predictions, returns):
    return np.sqrt(np.nanmean((predictions - returns) ** 2, axis=0))


def geometric(ratios):
    return np.exp(np.log(ratios).mean())


def errors(folder):
    yield ["Data", *map(str, HORIZONS), "All", "Worst", "Online ridge", "Its worst"]
    every = []
    for name, values, times in data_sets(folder):
        last, returns, complete = held(values), scored(values), realised_returns(values, None, HORIZONS)
        best = np.minimum(rmse(last[..., None], returns), rmse(tuned_average(last, complete), returns))
        ours = rmse(td.Stream(values.shape[1], HORIZONS).run(values, times), returns) / best
        ridges = (rmse(online_ridge(last, times, complete, ridge), returns) / best for ridge in (0.3, 3, 30, 300))
        ridge = min(ridges, key=geometric)
        every.append([geometric(ours), ours.max(), geometric(ridge), ridge.max()])
        yield [name, *map(geometric, ours.T), *every[-1]]
    ours, worst, ridge, its_worst = np.transpose(every)
    yield ["All", *[""] * len(HORIZONS), geometric(ours), worst.max(), geometric(ridge), its_worst.max()]


def plant(rows=6000, delay=6):
    """A first-order lag, which follows a command that steps at random after a dead time."""
    rng = np.random.default_rng(0)
    command = pd.Series(np.where(rng.random(rows) < 0.1, rng.normal(size=rows), np.nan)).ffill().fillna(0).to_numpy()
    return np.column_stack([lfilter([0] * delay + [0.2], [1, -0.8], command) + 0.01 * rng.normal(size=rows), command])


def inputs(folder):
    yield ["Data", "Horizons", "Alone", "With inputs", "With as many of noise"]
    heaters_first = next(values for name, values, _ in data_sets(folder) if name == "TCLab")
    for name, values, count, kept in (("TCLab", heaters_first[:, [2, 3, 0, 1]], 2, 3), ("Dead time", plant(), 1, 1)):
        signals, noise = values[:, :count], np.random.default_rng(0).normal(size=values[:, count:].shape).cumsum(axis=0)
        returns, names = scored(signals), [f"u{at}" for at in range(noise.shape[1])]
        averages = np.dstack([average(signals, horizon) for horizon in HORIZONS])
        best = np.minimum(rmse(signals[..., None], returns), rmse(averages, returns))
        runs = ((), signals), (names, values), (names, np.hstack([signals, noise]))
        ratios = (rmse(td.Stream(count, HORIZONS, inputs=own).run(rows), returns) / best for own, rows in runs)
        yield [name, ", ".join(map(str, HORIZONS[:kept])), *(geometric(each[:, :kept]) for each in ratios)]


def bands(folder):
    """A row is busy if its signal's last 16 differences are larger than in half of the rows."""
    yield ["Data", "90% bands hold", "When calm", "When busy"]
    for name, values, times in data_sets(folder):
        stream, returns = td.Stream(values.shape[1], HORIZONS, bands=0.9), scored(values)
        stream.run(values, times)
        activity = pd.DataFrame(np.abs(np.diff(held(values), axis=0, prepend=held(values)[:1]))).rolling(16, 1).mean()
        busy, known = (activity > activity.median()).to_numpy()[..., None], np.isfinite(returns)
        inside = (stream.low <= returns) & (returns <= stream.high)
        yield [name, *(f"{inside[known & rows].mean():.1%}" for rows in (True, ~busy, busy))]


def alarms(folder):
    """False alarms are rows outside the labelled windows. The z-score has the best of three windows, and for each
    file the lowest threshold that gives it no more false alarms."""
    yield ["Rate", "Windows", "Caught", "False alarms, of rows", "A rolling z-score catches"]
    windows = json.loads((folder / "nab/anomaly_windows.json").read_text())
    for rate in (0.0003, 0.001, 0.003, 0.01):
        caught = false = rows = 0
        rival = np.zeros(3, int)
        for file, spans in windows.items():
            frame = pd.read_csv(folder / "nab" / file, parse_dates=["timestamp"])
            stream = td.Stream(["value"], HORIZONS, alarm=rate)
            stream.run(frame, "timestamp")
            within = np.array([frame.timestamp.between(*map(pd.Timestamp, span)) for span in spans])
            raised, outside = stream.alarms[:, 0] > 0, ~within.any(axis=0)
            caught, rows = caught + (within & raised).any(axis=1).sum(), rows + outside.sum()
            false += (count := np.sum(raised & outside))
            for at, length in enumerate((64, 288, 2016)):
                before = frame.value.shift().rolling(length, 32)
                z = ((frame.value - before.mean()) / (before.std() + 1e-9)).abs().fillna(0).to_numpy()
                rival[at] += (within & (z > np.sort(z[outside])[-1 - count])).any(axis=1).sum()
        yield [rate, sum(map(len, windows.values())), int(caught), f"{false / rows:.4f}", int(rival.max())]


def speed(folder):
    yield ["Rows", "Signals", "Devices", "µs a row"]
    values = np.random.default_rng(0).normal(size=(1_000_000, 2))
    labels = {devices: np.arange(len(values)) % devices for devices in (1, 1000)}
    jobs = [lambda by=by: td.Stream(2, HORIZONS).run(values, by=by) for by in labels.values()]
    for devices, seconds in zip(labels, best_times(*jobs, repeats=2), strict=True):
        yield [*values.shape, devices, 1e6 * seconds / len(values)]


if __name__ == "__main__":
    for study in sys.argv[2:] or ("errors", "inputs", "bands", "alarms", "speed"):
        header, *table = globals()[study](Path(sys.argv[1]))
        print_table(header, table)
