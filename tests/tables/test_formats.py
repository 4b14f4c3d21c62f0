"""One history in every format: 0 → 1 → 2, which terminates, and then 3 → 4 → 5, which is cut off."""

import json
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest

from tdlab.errors import InputError
from tdlab.logs import read_log
from tdlab.tables import limits, read_table

OBSERVATIONS = np.array([[0, 1, 2], [3, 4, 5]])
ROWS = {
    "actions": [0, 1, 1, 0],
    "rewards": [1.0, 4.0, 0.5, 2.0],
    "terminateds": [False, True, False, False],
    "truncateds": [False, False, False, True],
}


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(limits, "NUMBERS_PER_BATCH", 30)


@pytest.fixture(params=["labels", "vectors"])
def observe(request):
    return np.asarray if request.param == "labels" else lambda states: np.add.outer(states, [0, 0.5])


@pytest.fixture
def check(columns, observe):
    def holds_the_history(source, steps=4):
        log = read_log(source)
        if observe is np.asarray:
            seen = [[int(log.states[code]) for code in codes] for codes in columns(log, "state", "next_state")]
        else:
            seen = columns(log, "features", "next_features")
        assert seen == [observe([0, 1, 3, 4][:steps]).tolist(), observe([1, 1, 4, 5][:steps]).tolist()]
        expected = [[0, 0, 1, 1], ROWS["actions"], ROWS["rewards"], ROWS["terminateds"]]
        assert columns(log, "episode", "action", "reward", "terminated") == [values[:steps] for values in expected]
        return log

    return holds_the_history


def minari_episodes(observe):
    names = {"terminateds": "terminations", "truncateds": "truncations"}
    for at in range(2):
        fields = {names.get(name, name): np.array(values[2 * at : 2 * at + 2]) for name, values in ROWS.items()}
        yield at, fields | {"observations": observe(OBSERVATIONS[at])}


def save_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def rllib_rows(observe):
    states = {"obs": observe([0, 1, 3, 4]).tolist(), "new_obs": observe([1, 2, 4, 5]).tolist()}
    return ROWS | states | {"eps_id": ["a", "a", "b", "b"], "action_logp": np.log([0.5, 0.25, 1, 1]).tolist()}


def test_minari_in_memory_and_in_hdf5(tmp_path, observe, check):
    episodes = list(minari_episodes(observe))
    check(SimpleNamespace(iterate_episodes=lambda: (SimpleNamespace(id=at, **fields) for at, fields in episodes)))
    (tmp_path / "data").mkdir()
    arrays = {f"episode_{at}/{name}": array for at, fields in episodes for name, array in fields.items()}
    save_hdf5(tmp_path / "data/main_data.hdf5", arrays)
    check(tmp_path)


@pytest.mark.parametrize("kind", ["arrow", "parquet"])
def test_minari_padding_is_no_step(tmp_path, observe, check, kind):
    for at, fields in minari_episodes(observe):
        seen = fields.pop("observations")
        seen = seen if seen.ndim == 1 else pa.FixedSizeListArray.from_arrays(seen.ravel(), 2)
        table = pa.table({name: np.pad(array, (0, 1)) for name, array in fields.items()} | {"observations": seen})
        pyarrow.dataset.write_dataset(table, tmp_path / str(at), format=kind)
        (tmp_path / f"{at}/metadata.json").write_text("{}")
    (tmp_path / "metadata.json").write_text("{}")
    check(tmp_path)


def test_a_tuple_of_labels_is_one_state(tmp_path):
    _, fields = next(minari_episodes(np.asarray))
    seen = fields.pop("observations")
    fields |= {"observations/_index_0": seen, "observations/_index_1": 7 * seen}
    file = save_hdf5(tmp_path / "main_data.hdf5", {f"episode_0/{name}": array for name, array in fields.items()})
    assert read_log(file).states == ("0|0", "1|7", "2|14")


def test_d3rlpy(tmp_path, observe, check):
    episodes = [
        {name: fields[name][:2].reshape(2, -1).astype("float32") for name in ("observations", "actions", "rewards")}
        | {"terminated": at == 0}
        for at, fields in minari_episodes(observe)
    ]

    class Buffer:
        pass

    Buffer.episodes = [SimpleNamespace(serialize=episode.copy) for episode in episodes]
    check(Buffer(), steps=3)
    arrays = {f"{name}_{at}": array for at, episode in enumerate(episodes) for name, array in episode.items()}
    check(save_hdf5(tmp_path / "buffer.h5", arrays | {"num_episodes": 2, "version": "2.1"}), steps=3)


@pytest.mark.parametrize(
    ("more", "steps"),
    [
        ({"timeouts": [0, 0, 0, 1], "infos/goal": [1]}, 3),
        ({"episode_terminals": [0, 1, 0, 1], "version": "1.0"}, 3),
        ({}, 4),
    ],
)
def test_flat_arrays(tmp_path, observe, check, more, steps):
    arrays = {"observations": observe([0, 1, 3, 4]), "terminals": [0.0, 1, 0, 0], "actions": ROWS["actions"]}
    arrays |= {"rewards": ROWS["rewards"]} | (more or {"next_observations": observe([1, 3, 4, 5])})
    check(arrays, steps)
    check(save_hdf5(tmp_path / "d4rl.hdf5", arrays), steps)


def test_flat_arrays_must_show_their_time_limits():
    arrays = {"observations": [0, 1, 3, 4], "terminals": [0, 1, 0, 0], "rewards": [1, 2, 3, 4]}
    with pytest.raises(InputError, match="ran out of time"):
        read_log(arrays)
    assert read_log(arrays, ends="truncated").transitions == 3


def test_rllib(tmp_path, saved, observe, check, columns):
    rows = rllib_rows(observe)
    pl.DataFrame(rows | {"agent_id": [None] * 4}).write_parquet(tmp_path / "rows.parquet")
    pl.DataFrame(rows).write_ndjson(tmp_path / "rows.jsonl")
    batches = [{name: values[part] for name, values in rows.items()} for part in (slice(3), slice(3, 4))]
    old = saved("\n".join(json.dumps({"type": "SampleBatch"} | batch) for batch in batches), "output.json")
    for source in (tmp_path / "rows.parquet", tmp_path / "rows.jsonl", pd.DataFrame(rows), old):
        assert columns(check(source), "propensity")[0] == pytest.approx([0.5, 0.25, 1, 1])


def test_continuous_actions_are_left_out():
    log = read_log(
        pl.DataFrame(rllib_rows(np.asarray) | {"actions": [0, 0, 0.5, 1.0], "action_logp": [2.0] * 4}, strict=False)
    )
    assert (log.transitions, log.actions, log.has_propensities) == (4, (), False)


def test_arrays_are_numbered_columns_but_written_as_they_were(tmp_path):
    frame = pl.DataFrame({"x": [[[1, 2], [3, 4]]], "place": [{"town": "A", "at": [5.0, 6.0]}]})
    table = read_table(frame)
    labels, numbers = next(table.batches("place_town", "x,place_at_*"))
    assert (labels.tolist(), numbers.tolist()) == (["A"], [[1, 2, 3, 4, 5, 6]])
    table.write_with({"value": [1]}, tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet").drop("value").equals(frame)


@pytest.mark.parametrize(
    ("seen", "message"),
    [
        (["BCJNGGhAlQ"] * 4, "unpickling"),
        ([[1, 2], [1, 2], [1], [1, 2]], "row 3, column 'obs': 1 values, not 2"),
        ([[0] * 10_001] * 4, "at most 10,000"),
    ],
)
def test_unreadable_observations(seen, message):
    with pytest.raises(InputError, match=message):
        read_log(pl.DataFrame(ROWS | {"obs": seen}))


def test_damaged_data_sets(saved):
    with pytest.raises(InputError, match="Can't read"):
        read_log(saved("text", "log.hdf5"))
    with pytest.raises(InputError, match="5 obs"):
        read_log(ROWS | {"obs": range(5)})
