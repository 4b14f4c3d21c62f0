"""One log, written in many forms, gives one answer, and every row is accounted for."""

import numpy as np
import pandas as pd
import pytest

import tdlab as td

DAYS = pd.date_range("2024-01-27", periods=8)
TIMES = [
    lambda t: t,
    lambda t: t.astype(float),
    lambda t: DAYS[t],
    lambda t: DAYS[t].strftime("%Y-%m-%d"),
    lambda t: DAYS[t].strftime("%d/%m/%Y"),
    lambda t: DAYS[t].strftime("%Y%m%d").astype(int),
    lambda t: DAYS[t].strftime("%Y-%m-%dT21:00:00+01:00"),
]
FLAGS = [lambda flags: flags, lambda flags: flags.astype(int), lambda flags: flags.map({True: "yes", False: "no"})]
LABELS = [lambda labels: labels, lambda labels: labels.astype(str), lambda labels: labels.astype(float)]


def partitioned(frame, folder):
    frame.assign(part=np.arange(len(frame)) % 3).to_parquet(folder / "log", partition_cols=["part"], index=False)
    return folder / "log"


def written(method, name, **options):
    return lambda frame, folder: getattr(frame, method)(folder / name, **options) or folder / name


FORMATS = [
    lambda frame, folder: frame,
    partitioned,
    written("to_csv", "log.csv", index=False),
    written("to_csv", "log.csv.gz", sep=";", decimal=",", index=False),
    written("to_csv", "log.tsv", sep="\t"),
    written("to_json", "log.jsonl", orient="records", lines=True, date_format="iso", double_precision=15),
    written("to_parquet", "log.parquet"),
    written("to_feather", "log.feather"),
    written("to_excel", "log.xlsx", index=False),
]


@pytest.fixture(scope="module")
def plain():
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 9, 40)
    t = np.concatenate([np.arange(length) for length in lengths])
    episode = np.repeat(np.arange(40), lengths)
    rows = {"episode": episode, "t": t, "state": rng.integers(0, 3, len(t)), "reward": rng.integers(0, 40, len(t)) / 4}
    frame = pd.DataFrame(rows | {"terminated": (t == lengths[episode] - 1) & (episode % 4 > 0), "note": 'a, "b"\nc'})
    return frame, td.fit(frame, discount=0.9, model="linear")


@pytest.mark.parametrize("seed", range(3 * len(FORMATS)))
def test_many_forms_give_one_answer(plain, tmp_path, seed):
    (frame, expected), rng = plain, np.random.default_rng(seed)
    time, flag, label, case = (rng.choice(each) for each in (TIMES, FLAGS, LABELS, [str.lower, str.upper, str.title]))
    frame = frame.assign(t=time(frame.t), terminated=flag(frame.terminated), state=label(frame.state))
    frame = frame.sample(frac=1, random_state=seed, ignore_index=True)[rng.permutation(frame.columns)]
    (folder := tmp_path / rng.choice(["plain", "reward=5", "a [b] 'c'", "x.parquet"])).mkdir()
    found = td.fit(FORMATS[seed % len(FORMATS)](frame.rename(columns=case), folder), discount=0.9, model="linear")
    assert found.rows == len(frame) == found.transitions + sum(found.dropped.values())
    assert (found.dropped, found.model.labels) == (expected.dropped, expected.model.labels)
    assert found.model.weights == pytest.approx(expected.model.weights)
