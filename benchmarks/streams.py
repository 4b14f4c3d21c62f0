"""Stream's errors on real data beside River's online linear regression on the same features, and its speed.

Needs River. Run as `python benchmarks/streams.py FOLDER`, where FOLDER holds the files named in `DATA`.
"""

import sys
from collections import deque
from pathlib import Path

import numpy as np
from river import linear_model, optim, preprocessing
from scipy.signal import lfilter
from timing import best_times, print_table

import tdlab as td
from tdlab.streams import realised_returns
from tdlab.tables.table import read_table

HORIZONS = [4, 16, 64]
# Each file, how many columns of time come first, and the seconds between its rows.
DATA = {
    "ETT": ("ett/ETTh1.csv", 1, 3600),
    "Air quality": ("airquality/AirQualityUCI.csv", 2, 3600),
    "Critterbot": ("critterbot/wandering.crtrlog", 1, 0.01),
}


def readings(path, first):
    table = read_table(path, missing=-200 if "Air" in path.name else ())
    values = np.concatenate([numbers for _, numbers in table.batches(numbers=table.columns[first:])])
    return values[:, np.isfinite(values).any(axis=0)]


def held(values):
    latest = np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))[:, None]))
    return np.take_along_axis(values, latest, axis=0)


def ratios(predictions, values):
    """RMSE over the better baseline's, on rows with a reading after the first fifth, for signals that vary there."""
    last, start = held(values), len(values) // 5
    returns = np.where(np.isnan(values)[..., None], np.nan, realised_returns(values, None, HORIZONS))
    averages = np.dstack([lfilter([1 / h], [1, 1 / h - 1], last - last[0], axis=0) + last[0] for h in HORIZONS])
    varies = np.ptp(last[start:], axis=0) > 0
    ours, *baselines = (
        np.sqrt(np.nanmean((guess - returns)[start:, varies] ** 2, axis=0))
        for guess in (predictions, last[..., None], averages)
    )
    return ours / np.minimum(*baselines)


def river_predictions(values, times, rate):
    """River's scaler, clipped, and its regression, given each change once 95% of its return has been seen."""
    stream, last = td.Stream(values.shape[1], HORIZONS), held(values)
    features = []
    for row, time in zip(values, times, strict=True):
        stream.step(row, time)
        features.append(stream.features)
    features, predictions = np.array(features), np.repeat(last[..., None], len(HORIZONS), axis=2)
    for s in np.flatnonzero(np.ptp(last[len(last) // 5 :], axis=0) > 0):
        scaler, used = preprocessing.StandardScaler(), features[:, s, features[:, s].any(axis=0)]
        learners = [
            (h, linear_model.LinearRegression(optim.SGD(rate), intercept_lr=rate), deque(maxlen=3 * h + 1))
            for h in HORIZONS
        ]
        moves = np.diff(last[:, s], prepend=last[0, s])
        changes = {h: np.convolve(moves, (1 - 1 / h) ** np.arange(3 * h)[::-1]) for h in HORIZONS}
        for t, row in enumerate(used.tolist()):
            scaler.learn_one(x := dict(enumerate(row)))
            x = {i: min(max(value, -5), 5) for i, value in scaler.transform_one(x).items()}
            for k, (h, model, waiting) in enumerate(learners):
                waiting.append(x)
                if len(waiting) == waiting.maxlen:
                    model.learn_one(waiting[0], changes[h][t])
                predictions[t, s, k] += model.predict_one(x)
    return predictions


def main(folder):
    rows = []
    for name, (file, first, interval) in DATA.items():
        values = readings(folder / file, first)
        times = interval * np.arange(len(values))
        for method, predictions in {
            "tdlab": td.Stream(values.shape[1], HORIZONS).run(values, times),
            "tdlab, no times": td.Stream(values.shape[1], HORIZONS).run(values),
            **{f"River, step {rate}": river_predictions(values, times, rate) for rate in (1e-3, 1e-4)},
        }.items():
            found = ratios(predictions, values)
            rows.append([name, method, *np.exp(np.log(found).mean(axis=0)), np.exp(np.log(found).mean()), found.max()])
    print_table(["Data", "Method", *map(str, HORIZONS), "All", "Worst"], rows)

    tables = [np.tile(values, copies) for copies in (1, 4)]
    jobs = [lambda table=table: td.Stream(table.shape[1], [*HORIZONS, 256]).run(table) for table in tables]
    seconds = best_times(*jobs, repeats=3)
    print_table(["Rows", "Signals", "Seconds"], [[*t.shape, s] for t, s in zip(tables, seconds, strict=True)])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
